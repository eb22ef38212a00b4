//! Where each of a run's nodes stands, from the Nodes alone.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_domain::{Node, NodeRun, NodeStage, RunHeader, Stored, Taint, find_header, listed};
use ebbtide_drain::Targets;

use super::{MaintenanceOptions, MaintenanceReason, RunOwner};

/// On the nodes that a run has yet to do, so that evicted pods prefer those that are done. Its value is the run's name.
pub const PENDING_TAINT: &str = "ebbtide.dev/maintenance-pending";

#[derive(Default)]
pub(super) struct Survey<'a> {
    /// The run's state as it is stored, or else as it was last known.
    pub header: Option<RunHeader>,
    /// The node that stores it.
    pub holder: Option<&'a Node>,
    /// The nodes that were deleted or replaced while they were unfinished.
    pub gone: BTreeSet<String>,
    /// Those that were, with the attempt, whether or not a person has asked for another since.
    replaced: BTreeMap<String, Option<u32>>,
    /// The nodes that the run is asked to do.
    pub chosen: BTreeSet<&'a String>,
    /// The nodes that have been begun.
    pub begun: Vec<(&'a Node, &'a NodeRun)>,
    /// The others that can be, in the order given or by name.
    pub pending: Vec<&'a Node>,
    pub skipped: Vec<(&'a Node, MaintenanceReason)>,
}

pub(super) fn pending_taint(run: &str) -> Taint {
    Taint { key: PENDING_TAINT.into(), value: run.into(), effect: "PreferNoSchedule".into(), time_added: None }
}

impl<'a> Survey<'a> {
    /// `own_nodes` are those on which this process has been found to run.
    pub fn of(
        nodes: &'a BTreeMap<String, Node>,
        options: &MaintenanceOptions,
        own_nodes: &BTreeSet<String>,
        last_header: Option<&RunHeader>,
    ) -> Self {
        let (holder, stored) = find_header(nodes, &options.name).unzip();
        let header = stored.or(last_header).or(options.saved_header.as_ref());
        let mut survey = Self { header: header.cloned(), holder, ..Self::default() };
        // What an earlier run of this name has left unfinished is this one's to finish.
        let own_run = |node: &'a Node| {
            let run = node.maintenance.get()?.nodes.get(&options.name)?;
            let is_due_again = options.when_reboot_required
                && run.is_over()
                && run.failure.is_none()
                && node.needs_reboot
                && run.boot_before != node.machine.boot_id;
            Some(run).filter(|_| (run.resource == options.resource() || run.is_in_progress()) && !is_due_again)
        };
        survey.begun = nodes.values().filter_map(|node| Some((node, own_run(node)?))).collect();

        let header = header.filter(|header| options.owns(header));
        survey.gone = header.map(|header| header.gone_nodes(&options.name, nodes)).unwrap_or_default();
        let once = header.filter(|_| !options.when_reboot_required);
        let newest = once.and_then(|header| header.newest_node);
        let is_replaced =
            |name: &String| nodes.get(name).is_none_or(|it| own_run(it).is_none() && it.machine.created > newest);
        let unfinished = once.into_iter().flat_map(|header| header.unfinished.clone());
        survey.replaced = unfinished.filter(|(name, _)| is_replaced(name)).collect();
        let named = match &options.drain.targets {
            Targets::Names(names) | Targets::Chosen(names) => Some(names),
            Targets::Labels(_) | Targets::Zone(_) => None,
        };
        let names = named.cloned().or_else(|| options.drain.targets.among(nodes).ok());
        for node in names.iter().flatten().filter_map(|name| nodes.get(name)) {
            let is_new = named.is_none() && newest.is_some() && node.machine.created > newest;
            let is_due = !options.when_reboot_required || node.needs_reboot;
            let is_known = !survey.chosen.insert(&node.name) || survey.gone.contains(&node.name);
            if is_known || own_run(node).is_some() || is_new || !is_due {
                continue;
            }
            let forgotten = node.maintenance.get().and_then(|record| record.forgotten);
            let is_forgotten = once.is_some_and(|header| forgotten >= Some(header.began));
            let replaced = survey.replaced.get(&node.name).map(|_| MaintenanceReason::NodeGone);
            let maybe_done = replaced.or(is_forgotten.then_some(MaintenanceReason::Forgotten));
            match maybe_done.or(skip_reason(node, options, own_nodes)) {
                Some(reason) => survey.skipped.push((node, reason)),
                None => survey.pending.push(node),
            }
        }
        survey
    }

    pub fn in_progress(&self) -> impl Iterator<Item = (&'a Node, &'a NodeRun)> {
        self.begun.iter().copied().filter(|(_, run)| run.is_in_progress())
    }

    pub fn failed(&self) -> impl Iterator<Item = (&'a Node, &'a NodeRun)> {
        self.begun.iter().copied().filter(|(_, run)| run.failure.is_some())
    }

    pub fn done(&self) -> impl Iterator<Item = (&'a Node, &'a NodeRun)> {
        self.begun.iter().copied().filter(|(_, run)| run.stage() == NodeStage::Done)
    }

    pub fn failures(&self) -> usize {
        self.failed().count() + self.gone.len()
    }

    pub fn total(&self) -> usize {
        self.begun.len() + self.pending.len() + self.skipped.len() + self.gone.len()
    }

    /// [`RunHeader::unfinished`] as it should be.
    pub fn unfinished(&self, attempt: u32) -> BTreeMap<String, Option<u32>> {
        let begun = self.begun.iter().filter(|(_, run)| run.is_unfinished());
        let begun = begun.map(|(node, run)| (node.name.clone(), run.failure.as_ref().map(|failure| failure.attempt)));
        let gone = self.gone.iter().map(|name| (name.clone(), Some(attempt)));
        self.replaced.clone().into_iter().chain(begun).chain(gone).collect()
    }

    /// The node that stores the header, or the one to write it to: the last of the run's, if any is left. A bad patch
    /// breaks the first, which a person may then delete.
    pub fn place_for_header(&self, nodes: &'a BTreeMap<String, Node>) -> Option<&'a Node> {
        let is_readable = |node: &&Node| !matches!(node.maintenance, Stored::Unreadable(_));
        let own = self.pending.iter().copied().chain(self.begun.iter().map(|(node, _)| *node));
        let last = || own.filter(is_readable).max_by_key(|node| &node.name);
        self.holder.or_else(last).or_else(|| nodes.values().find(is_readable).filter(|_| self.header.is_some()))
    }
}

/// Why the run must leave the node alone for now.
pub(super) fn skip_reason(
    node: &Node,
    options: &MaintenanceOptions,
    own_nodes: &BTreeSet<String>,
) -> Option<MaintenanceReason> {
    if let Stored::Unreadable(why) = &node.maintenance {
        return Some(MaintenanceReason::UnreadableRun(why.clone()));
    }
    let holder = options.holder();
    let holders = node.undo.get().filter(|_| !node.is_stale()).into_iter().flat_map(|record| &record.holders);
    let mut others = Vec::from_iter(holders.filter(|(name, _)| **name != holder).map(|(name, it)| it.describe(name)));
    if others.is_empty() {
        let runs = node.maintenance_runs().filter(|(name, run)| **name != options.name && run.is_in_progress());
        others.extend(runs.map(|(name, _)| format!("maintenance {name}")));
    }
    if others.is_empty() && node.is_marked_by_others() {
        others.push(match (node.unschedulable, &node.cordoned_by) {
            (true, Some(manager)) => format!("cordoned by {manager}"),
            (true, None) => "cordoned".into(),
            (false, _) => "an autoscaler is removing it".into(),
        });
    }
    let RunOwner::Command { machine, .. } = &options.owner else { return held_or_not_ready(node, &others) };
    // Nodes in containers, as in kind, have their host's boot ID and names of their own.
    let is_this_machine = |(host, boot): &(String, String)| {
        *boot == node.machine.boot_id
            && host.split('.').next().zip(node.name.split('.').next()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    match own_nodes.contains(&node.name) || machine.as_ref().is_some_and(is_this_machine) {
        true => Some(MaintenanceReason::OwnNode),
        false => held_or_not_ready(node, &others),
    }
}

fn held_or_not_ready(node: &Node, others: &[String]) -> Option<MaintenanceReason> {
    match others {
        [] => (!node.is_ready()).then_some(MaintenanceReason::NotReady),
        _ => Some(MaintenanceReason::HeldByOthers(listed(others))),
    }
}
