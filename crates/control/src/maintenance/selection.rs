//! Chooses the next node, and begins it once the gates are open.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_domain::{Need, Node, NodeRun, NodeStage, RunHeader, StageStart};
use ebbtide_drain::Targets;
use jiff::Timestamp;

use super::context::RunContext;
use super::placement::Destinations;
use super::survey::{PENDING_TAINT, Survey};
use super::together::{NodeLoad, is_read};
use super::{gates, operators, pacing};
use crate::controller::NodeLimits;

/// How many pending nodes are tried beside those that are out. Each costs a watch.
const MAX_CANDIDATES: usize = 12;
/// How many nodes are searched for room, beyond two for each that is out.
const MAX_DESTINATIONS: usize = 48;

#[derive(Default)]
pub(super) struct NodeSelection {
    /// The node whose first record is being written, with its `resourceVersion` before that.
    beginning: Option<(String, String, NodeRun)>,
    /// The nodes whose drain was refused beside others. They wait until they can go alone.
    pub deferred: BTreeSet<String>,
    /// The nodes that this process has begun, and that have not failed.
    pub timed: BTreeSet<String>,
    /// The nodes on which this process has been found to run.
    pub own_nodes: BTreeSet<String>,
    /// When the last node stopped being in progress.
    pub last_change: Timestamp,
}

impl NodeSelection {
    /// Whether a node's first record may yet show up, in which case nothing else is decided.
    pub fn is_beginning(&mut self, cx: &mut RunContext) -> bool {
        let snapshot = cx.snapshot;
        self.beginning
            .take_if(|(name, version, _)| snapshot.nodes.get(name).is_none_or(|node| node.version != *version));
        let Some((name, _, run)) = &self.beginning else { return false };
        let (node, name) = (&snapshot.nodes[name], cx.options.name.clone());
        cx.taints(node).retain(|taint| taint.key != PENDING_TAINT || taint.value != name);
        cx.record(node).nodes.insert(name, run.clone());
        true
    }

    pub fn is_beginning_on(&self, node: &Node) -> bool {
        self.beginning.as_ref().is_some_and(|(name, ..)| *name == node.name)
    }

    pub fn begin_next<'a>(&mut self, cx: &mut RunContext<'a>, survey: &Survey<'a>, header: &RunHeader) {
        let (snapshot, options, busy) = (cx.snapshot, cx.options, survey.in_progress().count());
        let has_first = survey.done().any(|(_, run)| run.began() >= header.began);
        let slots = if has_first { options.max_parallel.of(survey.total()) } else { 1 };
        // The controller's own node goes alone, because its drain ends any command that is running for another.
        let is_own = |node: &Node| self.own_nodes.contains(&node.name);
        if busy >= slots || survey.in_progress().any(|(node, _)| is_own(node)) {
            return;
        }
        let mut candidates = pacing::candidates(survey, options);
        candidates.retain(|node| busy == 0 || !(self.deferred.contains(&node.name) || is_own(node)));
        let mut over_limit = None;
        let mut limits = NodeLimits::new(&cx.config.limits, &snapshot.nodes);
        let fitting = candidates.into_iter().filter(|node| {
            let checked = limits.check(std::slice::from_ref(&node.name));
            checked.map_err(|blocker| _ = over_limit.get_or_insert(blocker)).is_ok()
        });
        let is_ordered = matches!(options.drain.targets, Targets::Names(_));
        let mut candidates = Vec::from_iter(fitting.take(if busy == 0 && is_ordered { 1 } else { MAX_CANDIDATES }));
        // A Job that is left running now may have ended when its node's turn comes.
        let has_job = |node: &Node| snapshot.pods_on(&node.name).any(|pod| pod.job().is_some() && !pod.is_finished());
        candidates.sort_by_key(|node| (node.is_control_plane(), !is_ordered && has_job(node)));
        if let Some(blocker) = over_limit.filter(|_| busy == 0 && candidates.is_empty()) {
            cx.wait_for(None, blocker.explain());
        }
        let Some((node, load)) = self.choose(cx, survey, &limits, &candidates, slots) else { return };
        if self.may_drain(cx, survey, header, node) {
            let others = Vec::from_iter(survey.in_progress().map(|(_, run)| run));
            let (healthy, owned) = operators::count(snapshot, node, &others);
            let run = NodeRun {
                resource: options.resource().into(),
                stages: vec![StageStart { stage: NodeStage::Draining, at: cx.wall }],
                pinned: load.pinned,
                healthy,
                owned,
                boot_before: node.machine.boot_id.clone(),
                ..NodeRun::default()
            };
            self.beginning = Some((node.name.clone(), node.version.clone(), run));
            self.timed.insert(node.name.clone());
            self.is_beginning(cx);
        }
    }

    /// Whether the limits and the gates let this node go now.
    pub fn may_drain(&self, cx: &mut RunContext, survey: &Survey, header: &RunHeader, node: &Node) -> bool {
        let limit = NodeLimits::new(&cx.config.limits, &cx.snapshot.nodes).check(std::slice::from_ref(&node.name));
        let not_ready = || gates::newly_not_ready(cx, survey, header).map(|reason| reason.explain());
        match limit.err().map(|blocker| blocker.explain()).or_else(not_ready) {
            Some(wait) => cx.wait_for(None, wait),
            None => return gates::are_open(cx, node, self.last_change),
        }
        false
    }

    fn choose<'a>(
        &mut self,
        cx: &mut RunContext<'a>,
        survey: &Survey<'a>,
        limits: &NodeLimits,
        candidates: &[&'a Node],
        slots: usize,
    ) -> Option<(&'a Node, NodeLoad<'a>)> {
        let snapshot = cx.snapshot;
        let out = Vec::from_iter(survey.begun.iter().copied().filter(|(_, run)| !run.is_over()));
        let others = if slots > 1 && !candidates.is_empty() {
            destinations(snapshot, survey, MAX_DESTINATIONS + 2 * slots)
        } else {
            Vec::new()
        };
        let watched = others.iter().copied().chain(out.iter().map(|(node, _)| *node));
        let mut is_known = cx.need_all(watched.map(|node| Need::PodsOn(node.name.clone())));
        for node in candidates {
            is_known &= is_read(cx, node);
        }
        let is_alone = survey.in_progress().next().is_none();
        for node in candidates.iter().copied().filter(|_| is_known) {
            let own_pod = snapshot.pods_on(&node.name).find(|pod| cx.options.drain.own_pod.is(pod));
            if own_pod.is_some() && self.own_nodes.insert(node.name.clone()) {
                cx.elapsed(cx.now, std::time::Duration::from_millis(1));
                return None;
            }
            if let Some(Err(blocker)) =
                own_pod.map(|pod| limits.check_controller(pod, std::slice::from_ref(&node.name)))
            {
                cx.wait_for(None, blocker.explain());
                continue;
            }
            let staying = Vec::from_iter(others.iter().copied().filter(|other| other.name != node.name));
            let destinations = Destinations::new(snapshot, &staying);
            let load = NodeLoad::of(snapshot, node, &destinations);
            if is_alone || load.can_join(snapshot, &out, destinations) {
                return Some((node, load));
            }
        }
        None
    }
}

/// The nodes in service that evicted pods will prefer: those that are done, then the run's others, then any.
fn destinations<'a>(snapshot: &'a ebbtide_domain::Snapshot, survey: &Survey<'a>, most: usize) -> Vec<&'a Node> {
    let mut ranks = BTreeMap::from_iter(survey.pending.iter().map(|node| (&node.name, Some(1))));
    ranks.extend(survey.begun.iter().map(|(node, run)| (&node.name, run.is_over().then_some(0))));
    let in_service = snapshot.nodes.values().filter(|node| !node.is_out_of_service());
    let mut nodes =
        Vec::from_iter(in_service.filter_map(|node| Some((ranks.get(&node.name).copied().unwrap_or(Some(2))?, node))));
    nodes.sort_by_key(|(rank, _)| *rank);
    nodes.into_iter().take(most).map(|(_, node)| node).collect()
}
