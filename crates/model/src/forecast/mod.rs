//! The forecast: the drain's own steps, run against the model.

mod bypass;
mod caveats;
mod findings;
mod fit;
mod simulate;
mod stall;

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_domain::duration::between;
use ebbtide_domain::{Ending, Explanation, Inventory, Pod};
use ebbtide_drain::forecast::{Blocker, Forecast};
use ebbtide_drain::{AllowOutage, Command, DrainOptions, Event, NodeReport, Report, Settings, Targets};
use jiff::Timestamp;

pub use self::fit::{slow_workloads, workload_name, worst_of_each};
pub(crate) use self::simulate::build_world;
use self::simulate::simulate;
use crate::World;

/// What `ebbtide drain` would report, with these witnesses, if it began `now`.
pub fn forecast(
    mut inventory: Inventory,
    spec: DrainOptions,
    settings: &Settings,
    witnesses: &[String],
    now: Timestamp,
) -> Report {
    let spec = DrainOptions { dry_run: None, ..spec };
    let unread = std::mem::take(&mut inventory.unread);
    let (mut world, pods) = build_world(inventory, &spec, witnesses, now);
    let movable: Vec<_> = pods.iter().filter(|pod| is_movable(pod)).map(Arc::as_ref).collect();
    let evicted = movable.iter().copied().filter(|pod| !spec.disable_eviction && settings.hand_offs.of(pod).is_none());
    let queues = findings::queues(world.state(), &Vec::from_iter(evicted));
    let unjudged = caveats::unjudged(&world, &movable, &unread);

    let mut report = simulate(&mut world, &spec, settings, &pods);
    let finishes = report.outcome == Ending::Done;
    let mut forecast = Forecast {
        finishes,
        seconds: finishes.then(|| between(report.started, report.finished).as_secs_f64()),
        moves: findings::moves(&world),
        queues,
        outages: findings::outages(&world, 0, false),
        blockers: blockers(&report, false),
        without_room: Vec::new(),
        misfits: Vec::new(),
        assumptions: caveats::assumptions(&world, &movable, &report, witnesses),
        unjudged,
    };
    if !finishes {
        look_past_blockers(&mut world, &report, spec, settings, &pods, &mut forecast);
    }
    forecast.without_room = findings::without_room(&world);
    (report.command, report.verified, report.forecast) = (Command::Plan, false, Some(Box::new(forecast)));
    report
}

fn is_movable(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.belongs_to_node()
}

fn blockers(report: &Report, later: bool) -> Vec<Blocker> {
    // These waits are consequences of another blocker.
    let is_cause = |reason: &&Explanation| !["Order", "SurgeSlot", "Stopped"].contains(&reason.code);
    let general = report.problems.iter().map(|problem| (None, problem));
    let by_node = report.nodes.iter().flat_map(|node| {
        node.problems.iter().chain(&node.blockers).filter(is_cause).map(|reason| (Some(node.name.clone()), reason))
    });
    general.chain(by_node).map(|(node, reason)| Blocker { node, later, reason: reason.clone() }).collect()
}

/// A refusal or a stuck node hides later blockers. To report them all at once, this simulates the nodes that never
/// started or that one pod held back, with every refusal bypassed.
fn look_past_blockers(
    world: &mut World,
    first: &Report,
    spec: DrainOptions,
    settings: &Settings,
    pods: &[Arc<Pod>],
    forecast: &mut Forecast,
) {
    let started = first.timeline.iter().filter(|happening| happening.event == Event::Started);
    let started: BTreeSet<_> = started.filter_map(|happening| happening.node.as_ref()).collect();
    let is_left =
        |node: &&NodeReport| !started.contains(&node.name) || node.warnings.iter().any(|it| it.code == "HeldBack");
    let rest: Vec<_> = first.nodes.iter().filter(is_left).map(|node| node.name.clone()).collect();
    if rest.is_empty() {
        return;
    }
    bypass::drop_overlapping_pdbs(world, pods);
    let spec = bypass::bypass_refusals(world, spec);
    let spec = DrainOptions {
        allow_outage: AllowOutage::Everything,
        passes_blocked_pods: true,
        max_parallel: rest.len(),
        targets: Targets::Names(rest),
        ..spec
    };
    let logged = world.log().len();
    let report = simulate(world, &spec, settings, pods);
    let mut later = blockers(&report, true);
    let known = BTreeSet::from_iter(forecast.blockers.iter().map(|blocker| &blocker.reason));
    later.retain(|new| !known.contains(&new.reason));
    forecast.blockers.extend(later);
    forecast.outages.extend(findings::outages(world, logged, true));
}
