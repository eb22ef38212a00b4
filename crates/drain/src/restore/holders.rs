//! Removes holders from a node's record. The node is restored only when no holder remains.

use std::collections::BTreeSet;

use ebbtide_domain::{
    ActionTarget, CLI_HOLDER, Change, GUARD_HOLDER, Node, NodeRecord, NodeWrite, Outcome, find_header, is_command,
    maintenance_holder,
};

use super::options::{Release, RestoreOptions};
use crate::job::{StepContext, StepResult};

/// The holders whose drain a restore ends. They are chosen once, or each would in turn become the sole holder.
pub(super) struct EndingHolders(BTreeSet<String>);

impl EndingHolders {
    pub fn of(job: &StepContext, options: &RestoreOptions, node: &Node, record: &NodeRecord) -> Self {
        let mut names = BTreeSet::from([options.holder.clone()]);
        if options.release == Release::OwnOrSole {
            names.insert(CLI_HOLDER.into());
            let holders = Vec::from_iter(record.holders.keys().filter(|name| *name != GUARD_HOLDER));
            if let [sole] = holders[..]
                && is_command(sole)
                && !is_working_run(job, node, sole)
            {
                names.insert(sole.clone());
            }
        }
        Self(names)
    }

    /// The record once they have left, if the node stays out of service then.
    pub fn remaining_record(&self, options: &RestoreOptions, node: &Node, record: &NodeRecord) -> Option<NodeRecord> {
        let mut left = record.clone();
        left.deadlines.retain(|deadline| !self.0.contains(&deadline.holder));
        match options.release {
            Release::All => return None,
            Release::Deadline => return Some(left),
            Release::Own | Release::OwnOrSole => left.holders.retain(|name, _| !self.0.contains(name)),
            Release::HandOver => {
                let own = left.holders.remove(&options.holder);
                left.holders.extend(own.map(|holder| (CLI_HOLDER.into(), holder)));
            }
        }
        // The guard's hold ends with the other tool's cordon or taint.
        let is_held = left.holders.keys().any(|holder| holder != GUARD_HOLDER || node.is_marked_by_others());
        (is_held && !node.is_stale()).then_some(left)
    }
}

/// Whether `holder` is a maintenance run whose process is at work on the node, and may reboot it at any moment.
fn is_working_run(job: &StepContext, node: &Node, holder: &str) -> bool {
    let mut runs =
        node.maintenance_runs().filter(|(name, run)| maintenance_holder(name) == holder && run.is_in_progress());
    let Some((name, _)) = runs.next() else { return false };
    let lease = find_header(&job.snapshot.nodes, name).and_then(|(_, header)| header.driver.as_ref());
    lease.is_some_and(|lease| job.to_monotonic(lease.expires) > job.now)
}

/// It takes no lease, so that it need not wait for the drain that stays.
pub(super) fn leave(job: &mut StepContext, options: &RestoreOptions, node: &Node, left: &NodeRecord) -> StepResult {
    let is_own = node.driver.as_ref().is_some_and(|driver| driver.is_attempt_at_same_work(job.driver));
    if options.dry_run.is_some() || (node.undo.get() == Some(left) && !is_own) {
        return Ok(());
    }
    // If the holder is in the record again after a successful write, a drain that is still running added it.
    if job.last_result(&ActionTarget::Node(node.name.clone())).is_some_and(|last| last.outcome == Outcome::Done) {
        return job.await_own_writes(node);
    }
    let driver = if is_own { Change::Clear } else { Change::Keep };
    job.write_node(node, NodeWrite { undo: Change::Set(left.clone()), driver, ..NodeWrite::default() })
}

/// The other users, `Drain`s and notices whose drain a restore with these `options` ends.
pub(super) fn others(options: &RestoreOptions, node: &Node, record: &NodeRecord) -> Vec<String> {
    // A run that has failed on the node asks for this restore.
    let failed = node.maintenance_runs().filter(|(_, run)| run.failure.is_some());
    let mut expected = Vec::from_iter(failed.map(|(name, _)| maintenance_holder(name)));
    expected.extend([options.holder.clone(), GUARD_HOLDER.into()]);
    let others = record.holders.iter().filter(|(name, _)| is_command(&options.holder) && !expected.contains(name));
    others.map(|(name, holder)| holder.describe(name)).collect()
}
