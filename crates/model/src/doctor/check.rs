//! `doctor`: simulates the drain of each node separately. In a large cluster, it leaves out those that cannot block.
//!
//! - `LikeOtherNode`: The node has the same obstacle as the one that is named.
//! - `UnknownCloud`: The length of a spot node's notice is not known. Run `ebbtide plan --deadline`.
//! - `NotSimulated`: `--max-nodes` left nodes out. Raise it.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_domain::duration::after;
use ebbtide_domain::{Explanation, Inventory, Node, Pod, Snapshot};
use ebbtide_drain::forecast::Blocker;
use ebbtide_drain::{AllowOutage, DrainOptions, Settings, Targets};
use ebbtide_pdb::{FindOptions, blocking};
use jiff::Timestamp;

use super::leftovers::leftovers;
use super::screen::{Screened, affordable_nodes, screen};
use super::witnesses::{missing_agents, suggest};
use super::{DoctorReport, SpotTiming, few, finding, kafka};
use crate::World;
use crate::forecast::{forecast, slow_workloads, workload_name, worst_of_each};

pub struct Doctor<'a> {
    pub settings: &'a Settings,
    pub witnesses: &'a [String],
    pub notices: SpotTiming,
    pub team_key: &'a str,
    pub ignore_by_design: bool,
    /// How many nodes to simulate, in place of what the cluster's size allows.
    pub max_nodes: Option<usize>,
    pub now: Timestamp,
}

impl Doctor<'_> {
    /// Runs every check that needs only the cluster's objects.
    pub fn run(&self, inventory: &Inventory) -> DoctorReport {
        let mut report = DoctorReport { nodes: inventory.snapshot.nodes.len(), ..DoctorReport::default() };
        let is_aks =
            inventory.snapshot.nodes.values().any(|node| node.labels.contains_key("kubernetes.azure.com/cluster"));
        report.budgets = blocking(
            inventory,
            FindOptions { team_key: self.team_key, upgrade: is_aks, operators: &self.settings.operators },
        );
        report.leftovers = leftovers(&inventory.snapshot, self.now);
        (report.kafka, report.unjudged) = kafka::judge(inventory);

        match &self.settings.traffic {
            Some(witness) => report.witnesses.extend(missing_agents(&inventory.snapshot, &witness.name)),
            None if self.witnesses.is_empty() => suggest(&inventory.snapshot, &mut report),
            None => {}
        }

        let Inventory { snapshot, quotas, unread, .. } = inventory;
        let (snapshot, quotas, unread) = (snapshot.clone(), quotas.clone(), unread.clone());
        let mut lean = Inventory { snapshot, quotas, unread, ..Inventory::default() };
        for ignored in report.budgets.extract_if(.., |found| self.ignore_by_design && found.by_design) {
            lean.snapshot.pdbs.remove(&ignored.pdb);
        }
        self.drain_each(&lean, &mut report);
        self.reclaim_each(&lean, &mut report);
        if !lean.unread.is_empty() {
            let fix =
                format!("grant read access, or add the output of kubectl get {} -A -o yaml", lean.unread.join(","));
            report.unjudged.push(finding("Unread", None, format!("not read: {}", lean.unread.join(", ")), Some(fix)));
            report.incomplete |= lean.unread.iter().any(|resource| resource != "resourcequotas");
        }
        report.upgradable = !report.has_blockers();
        report
    }

    fn drain_each(&self, inventory: &Inventory, report: &mut DoctorReport) {
        let state = &inventory.snapshot;
        let nodes = Vec::from_iter(state.nodes.values().filter(|node| !(node.is_claimed() && node.conditions.drained)));
        report.undrainable.extend(nodes.iter().filter(|node| !node.is_ready()).map(|node| {
            let fix = "bring it back, or delete its Node if it is gone for good".into();
            blocker(node, "NodeNotReady", format!("node {} is not ready", node.name), Some(fix))
        }));
        let mut groups = match nodes.len() <= self.affordable_nodes(state) {
            true => Vec::from_iter(nodes.into_iter().map(|node| vec![node])),
            false => {
                let Screened { suspects, groups } =
                    screen(&World::new(inventory.clone(), self.now), nodes, self.settings);
                suspects.into_iter().map(|node| vec![node]).chain(groups).collect()
            }
        };
        let rest = groups.split_off(groups.len().min(self.max_nodes.unwrap_or(usize::MAX))).concat();
        if !rest.is_empty() {
            report.incomplete = true;
            report.unjudged.push(not_simulated("drain", &rest, "leave out --max-nodes".into()));
        }
        groups
            .iter()
            .filter_map(|group| group.split_first())
            .for_each(|(node, alike)| self.drain(inventory, node, alike, report));
        report.undrainable.sort_by(|one, other| one.node.cmp(&other.node));
    }

    /// What blocks `node` is taken to block those that are `alike`.
    fn drain(&self, inventory: &Inventory, node: &Node, alike: &[&Node], report: &mut DoctorReport) {
        let plan = forecast(inventory.clone(), upgrade(node), self.settings, self.witnesses, self.now);
        let Some(found) = plan.forecast else { return };
        let message = || format!("it has the speakers and DaemonSets of node {}, which cannot be drained", node.name);
        let alike = alike.iter().filter(|_| !found.blockers.is_empty());
        report.undrainable.extend(alike.map(|other| blocker(other, "LikeOtherNode", message(), None)));
        report.undrainable.extend(found.blockers.into_iter().map(|it| Blocker { node: Some(node.name.clone()), ..it }));
        report.without_room.extend(found.without_room);
    }

    fn affordable_nodes(&self, state: &Snapshot) -> usize {
        self.max_nodes.unwrap_or(affordable_nodes(state))
    }

    fn reclaim_each(&self, inventory: &Inventory, report: &mut DoctorReport) {
        let spot = inventory.snapshot.nodes.values().filter(|node| node.is_spot());
        let (known, unknown): (Vec<_>, Vec<_>) = spot.partition(|node| self.notices.length(node).is_some());
        report.spot_nodes = known.len() + unknown.len();
        if !unknown.is_empty() {
            let message = format!("the cloud, and so the notice, of spot nodes is unknown: {}", names(&unknown));
            report.unjudged.push(finding("UnknownCloud", None, message, Some("ebbtide plan --deadline TIME".into())));
        }
        let sums = self.choose(&inventory.snapshot, known, report).into_iter().flat_map(|node| {
            let spec = DrainOptions {
                force: true,
                allow_outage: AllowOutage::Everything,
                grace_seconds: self.notices.grace_seconds,
                deadline: self.notices.length(node).map(|notice| after(self.now, notice)),
                ..upgrade(node)
            };
            slow_workloads(inventory.clone(), &spec, self.settings, self.witnesses, self.notices.detection, self.now)
        });
        report.misfits = worst_of_each(sums);
    }

    /// Limits the spot nodes to simulate. It prefers those that add a workload that may block, then those that add any
    /// workload.
    fn choose<'a>(&self, state: &Snapshot, nodes: Vec<&'a Node>, to: &mut DoctorReport) -> Vec<&'a Node> {
        let most = self.affordable_nodes(state);
        if nodes.len() <= most {
            return nodes;
        }
        let closed: BTreeSet<_> = to.budgets.iter().map(|found| &found.pdb).collect();
        let is_suspect = |pod: &Pod| pod.owner.is_none() || state.pdbs_of(pod).any(|one| closed.contains(&one.key));
        let mut pods = BTreeMap::<&str, Vec<&Pod>>::new();
        for pod in state.pods.values().filter(|pod| !pod.belongs_to_node()) {
            pods.entry(pod.node.as_deref().unwrap_or_default()).or_default().push(pod);
        }
        let mut seen = BTreeSet::new();
        let mut ranked = Vec::from_iter(nodes.into_iter().map(|node| {
            let here = pods.get(node.name.as_str()).into_iter().flatten();
            let new = Vec::from_iter(here.filter(|pod| seen.insert(workload_name(state, pod))));
            let possibly_blocking = new.iter().filter(|pod| is_suspect(pod)).count() + usize::from(!node.is_ready());
            (std::cmp::Reverse((possibly_blocking, new.len())), node)
        }));
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut nodes = Vec::from_iter(ranked.into_iter().map(|(_, node)| node));
        let rest = nodes.split_off(most);
        to.unjudged.push(not_simulated("reclaim", &rest, format!("--max-nodes {}", most + rest.len())));
        nodes
    }
}

fn not_simulated(what: &str, nodes: &[&Node], fix: String) -> Explanation {
    let message = format!("the {what} of {} nodes was not simulated: {}", nodes.len(), names(nodes));
    finding("NotSimulated", None, message, Some(fix))
}

fn blocker(node: &Node, code: &'static str, message: String, fix: Option<String>) -> Blocker {
    Blocker {
        node: Some(node.name.clone()),
        later: false,
        reason: finding(code, Some(node.name.clone()), message, fix),
    }
}

/// The drain that an upgrade makes.
fn upgrade(node: &Node) -> DrainOptions {
    DrainOptions {
        ignore_daemon_sets: true,
        delete_empty_dir: true,
        ..DrainOptions::new(Targets::Names(vec![node.name.clone()]))
    }
}

fn names(nodes: &[&Node]) -> String {
    few(&Vec::from_iter(nodes.iter().map(|node| &node.name)))
}
