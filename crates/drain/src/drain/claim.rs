//! A drain's claim on one node: the cordon, the holder in the record, and the lease.

use ebbtide_domain::{
    Action, Boot, Change, Conditions, GUARD_HOLDER, Holder, Node, NodeRecord, NodeWrite, Outcome, Snapshot, Stage,
    Taint, Verdict, is_command,
};

use super::context::NodeContext;
use super::options::Extent;
use crate::job::{StepContext, StepResult, all};
use crate::levers::add_taint;
use crate::reasons::Problem;
use crate::surge::{SurgeSet, undo_surge};

/// The node as it was before the claim.
pub(super) struct NodeBeforeClaim {
    pub unschedulable: bool,
    record: Option<NodeRecord>,
}

impl NodeBeforeClaim {
    /// Whether an earlier drain by `holder` had finished with the node.
    pub fn was_drained_by(&self, holder: &str) -> bool {
        let is_finished = |record: &NodeRecord| {
            (record.reported || record.stage == Stage::Drained)
                && !record.withdraw_only
                && record.holders.contains_key(holder)
        };
        self.unschedulable && self.record.as_ref().is_some_and(is_finished)
    }
}

/// Waits while another process has the node's lease. Meanwhile the record tells that process of this drain's
/// deadline, and of the guard, whose presence means that another tool is evicting.
pub(super) fn await_lease(cx: &mut NodeContext) -> StepResult {
    let waiting = cx.job.await_other_lease_holder(cx.node);
    let Some(record) = cx.node.undo.get() else { return waiting };
    // An earlier attempt may have left a deadline that the options no longer have.
    if waiting.is_err() || record.deadlines.iter().any(|deadline| deadline.holder == cx.options.holder) {
        let mut record = record.clone();
        cx.add_own_deadline(&mut record);
        if cx.options.holder == GUARD_HOLDER && waiting.is_err() && !cx.node.is_stale() {
            add_holder(cx, &mut record);
        }
        cx.store(record, NodeWrite::default())?;
    }
    waiting
}

fn add_holder(cx: &NodeContext, record: &mut NodeRecord) {
    let since = cx.job.to_wall(cx.job.now);
    let holder = record.holders.entry(cx.options.holder.clone()).or_insert(Holder { since, ..Holder::default() });
    if !cx.options.reason.is_empty() {
        holder.reason.clone_from(&cx.options.reason);
    }
}

/// With `adds_taint`, pods that tolerate the cordon are kept away too.
pub(super) fn claim(cx: &mut NodeContext, before: &mut Option<NodeBeforeClaim>, adds_taint: bool) -> StepResult {
    let node = cx.node;
    if cx.job.holds_lease(node) {
        return cx.job.keep_lease(node);
    }
    let mut record = node.undo.get().cloned().unwrap_or_else(|| NodeRecord::recovered_from(node, cx.job.snapshot));
    if node.is_stale() {
        // It has been in service since, so all that still counts is what there is to undo.
        let NodeRecord { cordoned, labels, taints, commands, paths, traffic, daemon_sets, boot, lifted, .. } = record;
        let incomplete = record.incomplete.into_iter().filter(|list| list.is_needed_by_restore()).collect();
        let rest = NodeRecord { incomplete, ..NodeRecord::default() };
        record = NodeRecord { cordoned, labels, taints, commands, paths, traffic, daemon_sets, boot, lifted, ..rest };
    }
    cx.inherit_deadlines(&mut record);
    cx.add_own_deadline(&mut record);
    add_holder(cx, &mut record);
    record.cleared &= record.stage == Stage::Drained;
    record.boot = current_boot(cx.job.snapshot, node).or(record.boot);
    if cx.options.extent == Extent::Drain {
        record.verdict = None;
        record.returned.clear();
    }
    record.served.extend(cx.unsaved.served.iter().cloned());
    *before = Some(NodeBeforeClaim { unschedulable: node.unschedulable, record: node.undo.get().cloned() });

    let mut write =
        NodeWrite { unschedulable: cordon(cx, &mut record), driver: cx.job.new_lease(), ..NodeWrite::default() };
    if adds_taint && cx.extent() == Extent::Drain {
        add_taint(&Taint::drained(), node, &mut record, &mut write);
    }
    cx.store(record, write)
}

fn current_boot(snapshot: &Snapshot, node: &Node) -> Option<Boot> {
    let pods = snapshot.pods_on(&node.name).filter(|pod| pod.belongs_to_node());
    let pods = pods.filter_map(|pod| Some((pod.uid.clone(), pod.running_since?))).collect();
    Some(Boot { id: node.machine.boot_id.clone(), pods }).filter(|boot| !boot.id.is_empty() && !boot.pods.is_empty())
}

/// The write that cordons the node if that is wanted, with its undo in `record`.
fn cordon(cx: &NodeContext, record: &mut NodeRecord) -> Option<bool> {
    if cx.extent() == Extent::Withdraw {
        record.withdraw_only |= !cx.node.is_claimed() || cx.node.is_stale();
        return None;
    }
    record.withdraw_only = false;
    record.cordoned |= !cx.node.unschedulable;
    (!cx.node.unschedulable).then_some(true)
}

/// For `--dry-run=server`.
pub(super) fn dry_run_cordon(job: &mut StepContext, node: &Node) -> StepResult {
    let write = Box::new(NodeWrite { unschedulable: Some(true), ..NodeWrite::default() });
    let action = Action::WriteNode { node: node.name.clone(), version: node.version.clone(), write, dry_run: true };
    match job.perform(action)? {
        Outcome::Rejected(why) => Err(Problem::Rejected { action: format!("patch node {}", node.name), why }.into()),
        _ => Ok(()),
    }
}

/// Takes back the claim, or the deadline that was left for another process.
pub(super) fn unclaim(cx: &mut NodeContext, before: Option<&NodeBeforeClaim>) -> StepResult {
    cx.job.await_own_writes(cx.node)?;
    let Some(mut record) = cx.node.undo.get().cloned() else { return cx.job.release_lease(cx.node) };
    cx.remove_deadlines(&mut record);
    let Some(before) = before.filter(|_| cx.job.holds_lease(cx.node)) else {
        return cx.store(record, NodeWrite::default());
    };
    let had = |taint: &&Taint| before.record.as_ref().is_some_and(|earlier| earlier.taints.contains(taint));
    let added = Vec::from_iter(record.taints.iter().filter(|taint| !had(taint)).cloned());
    // Other holders and their deadlines may have come or gone meanwhile.
    let earlier = before.record.clone().map(|mut earlier| {
        earlier.holders.retain(|name, _| record.holders.contains_key(name));
        NodeRecord { deadlines: record.deadlines, ..earlier }
    });
    let is_own_cordon = !before.unschedulable && cx.extent() != Extent::Withdraw && cx.node.has_own_cordon();
    let write = NodeWrite {
        unschedulable: is_own_cordon.then_some(false),
        taints: crate::levers::undo::without(cx.node, &added),
        undo: earlier.map_or(Change::Clear, Change::Set),
        driver: Change::Clear,
        ..NodeWrite::default()
    };
    cx.job.write_node(cx.node, write)
}

/// Halts unless the node is still this drain's, and other drains can see that it is going ahead.
pub(super) fn keep_claim(cx: &mut NodeContext) -> StepResult {
    cx.job.keep_lease(cx.node)?;
    if let Some(problem) = lost_claim(cx) {
        return Err(problem.into());
    }
    let mut record = cx.updated_record()?;
    if cx.extent() != Extent::Cordon {
        record.stage = Stage::Draining;
    }
    // A node that Karpenter has stopped draining has no cordon yet.
    let unschedulable = cordon(cx, &mut record);
    cx.store(record, NodeWrite { unschedulable, ..NodeWrite::default() })
}

/// Why the node is no longer out of service for this drain.
pub(super) fn lost_claim(cx: &NodeContext) -> Option<Problem> {
    let is_held =
        |record: &NodeRecord| record.stage != Stage::Restoring && record.holders.contains_key(&cx.options.holder);
    if !cx.node.undo.get().is_some_and(is_held) {
        return Some(Problem::Released);
    }
    let needs_cordon = cx.extent() != Extent::Withdraw && !cx.job.holds_lease(cx.node);
    (!cx.node.is_claimed() || (needs_cordon && !cx.node.unschedulable)).then_some(Problem::Uncordoned)
}

/// Stores the verdict and gives up the lease. Each write is a compare-and-swap on the node that was judged.
pub(super) fn release_drained(cx: &mut NodeContext, verdict: Verdict) -> StepResult {
    let (mut record, options) = (cx.updated_record()?, cx.options);
    if is_command(&options.holder) {
        cx.remove_deadlines(&mut record);
    }
    if options.extent != Extent::Cordon {
        record.stage = Stage::Drained;
    }
    record.cleared |= options.extent == Extent::Withdraw;
    if options.extent == Extent::Drain && options.pod_selector.is_none() {
        (record.verdict, record.reported) = (Some(verdict), true);
    }
    let (drained, unverified) = (record.verdict.is_some(), record.verdict == Some(Verdict::Unverified));
    publish_conditions(cx, Conditions { drained, unverified, ..Conditions::PLANNED })?;
    cx.store(record, NodeWrite { driver: Change::Clear, ..NodeWrite::default() })
}

/// A failed node stays cordoned, as with kubectl. Its surges, its lease and `Drained` are removed. With
/// `revokes_verdict`, so is the verdict of a drain that had finished.
pub(super) fn release_failed(cx: &mut NodeContext, surges: &mut SurgeSet, revokes_verdict: bool) -> StepResult {
    let node = cx.node;
    cx.job.await_own_writes(node)?;
    let holds_lease = cx.job.holds_lease(node);
    if holds_lease {
        // A process that was suspended may see a lease that it has lost since.
        cx.job.keep_lease(node)?;
    }
    // Where someone has removed the record, no other process is going to undo this drain's surges.
    if holds_lease || (node.undo.is_absent() && node.driver.is_none()) {
        all(cx.job.snapshot.pods_on(&node.name).map(|pod| undo_surge(cx.job, surges, pod)))?;
    }
    let Some(stored) = node.undo.get() else { return cx.job.release_lease(node) };
    let can_revoke = revokes_verdict && node.driver.is_none() && stored.stage == Stage::Drained;
    if !holds_lease && !can_revoke {
        // The process that has taken over must not go on with the deadline of a drain that has ended.
        let mut record = stored.clone();
        cx.remove_deadlines(&mut record);
        return if is_command(&cx.options.holder) { cx.store(record, NodeWrite::default()) } else { Ok(()) };
    }
    let mut record = cx.updated_record()?;
    if cx.options.extent == Extent::Drain || revokes_verdict {
        let maintenance_planned = cx.options.extent == Extent::Drain || node.conditions.maintenance_planned;
        cx.job.set_conditions(node, Conditions { maintenance_planned, ..Conditions::default() })?;
        (record.stage, record.verdict, record.cleared) = (Stage::Draining, None, false);
    }
    // Its own deadline ends with it, or the next drain would override PDBs unasked.
    cx.remove_deadlines(&mut record);
    cx.store(record, NodeWrite { driver: Change::Clear, ..NodeWrite::default() })
}

/// Only a whole drain sets node conditions.
pub(super) fn publish_conditions(cx: &mut NodeContext, conditions: Conditions) -> StepResult {
    let is_published = cx.options.dry_run.is_none() && cx.options.extent == Extent::Drain;
    if is_published { cx.job.set_conditions(cx.node, conditions) } else { Ok(()) }
}
