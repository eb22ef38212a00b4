//! What would block the nodes that the simulation of a large run did not reach. Each is drained alone, from the
//! cluster as it is now.

use std::collections::BTreeMap;

use ebbtide_control::maintenance::MaintenanceReason;
use ebbtide_domain::{Inventory, Node, Pod, listed};
use ebbtide_drain::{DrainOptions, Settings, Targets};
use jiff::Timestamp;

use crate::World;
use crate::doctor::screen::{Screened, affordable_nodes, screen};
use crate::forecast::forecast;

#[derive(Default)]
pub(super) struct Rest {
    pub blocked: BTreeMap<String, MaintenanceReason>,
    /// How many nodes were left out, once it was clear that the run would not finish.
    pub unseen: usize,
}

pub(super) fn check(
    inventory: &Inventory,
    names: &[&String],
    (spec, settings): (&DrainOptions, &Settings),
    witnesses: &[String],
    now: Timestamp,
) -> Rest {
    let (state, world) = (&inventory.snapshot, World::new(inventory.clone(), now));
    // The screen is for a drain that may delete local data.
    let loses_data = |pod: &Pod| pod.empty_dir && !spec.delete_empty_dir && !pod.belongs_to_node();
    let nodes = names.iter().filter_map(|name| state.nodes.get(*name));
    let (with_data, others): (Vec<&Node>, _) =
        nodes.partition(|node| world.pods_on(&node.name).any(|pod| loses_data(pod)));
    let Screened { suspects, groups } = screen(&world, others, settings);
    let groups = suspects.into_iter().chain(with_data).map(|node| vec![node]).chain(groups);

    let mut rest = Rest::default();
    for (index, group) in groups.enumerate() {
        if index >= affordable_nodes(state) && !rest.blocked.is_empty() {
            rest.unseen += group.len();
            continue;
        }
        let first = Vec::from_iter(group.iter().take(1).map(|node| node.name.clone()));
        let spec = DrainOptions { targets: Targets::Names(first), ..spec.clone() };
        let plan = forecast(inventory.clone(), spec, settings, witnesses, now);
        let Some(found) = plan.forecast.filter(|found| !found.finishes) else { continue };
        let reasons = || found.blockers.iter().map(|blocker| &blocker.reason);
        let (why, fix) = (listed(reasons().map(|it| &it.message)), reasons().find_map(|it| it.fix.clone()));
        let reason = MaintenanceReason::DrainFailed { why, fix };
        rest.blocked.extend(group.iter().map(|node| (node.name.clone(), reason.clone())));
    }
    rest
}
