//! The next attempt at a run's failed nodes, once a person has asked for one.

use ebbtide_domain::{ActionRecord, Node, NodeRun, NodeStage, RunControl, RunHeader};

use super::action::{self, has_rebooted};
use super::context::RunContext;
use super::node::enter;
use super::run::RunState;
use super::survey::{Survey, skip_reason};

/// The record of a failed node for its next attempt, if it is to have one. An action that may have run never has.
/// One that the run may no longer take is released in place of another drain.
pub(super) fn retried(
    cx: &RunContext,
    (node, run): (&Node, &NodeRun),
    attempt: u32,
    is_chosen: bool,
) -> Option<NodeRun> {
    let failure = run.failure.as_ref().filter(|failure| failure.attempt != attempt && !run.is_in_progress())?;
    let (record, is_held) = (run.action.clone().unwrap_or_default(), node.is_held_by(&cx.options.holder()));
    let has_not_run = ["ActionNotStarted", "NoLongerDrained"].contains(&failure.reason.code.as_str());
    let mut next = NodeRun { failure: None, ..run.clone() };
    let stage = match run.stage() {
        NodeStage::Restoring | NodeStage::Recovering => run.stage(),
        NodeStage::Draining | NodeStage::Undoing | NodeStage::Released | NodeStage::Done => NodeStage::Draining,
        NodeStage::Acting if has_not_run => NodeStage::Draining,
        NodeStage::Acting | NodeStage::Rebooting
            if has_rebooted(node, run) && (record.is_reboot || failure.reason.code == "NotRebooted") =>
        {
            NodeStage::Restoring
        }
        NodeStage::Acting | NodeStage::Rebooting if record.is_reboot && node.is_ready() => NodeStage::Draining,
        NodeStage::Acting | NodeStage::Rebooting if is_held => return None,
        NodeStage::Acting | NodeStage::Rebooting => {
            next.action = Some(ActionRecord { abandoned: true, ..record });
            NodeStage::Restoring
        }
    };
    if stage == NodeStage::Draining {
        next.action = None;
        next.unverified.clear();
    }
    enter(&mut next, if stage == NodeStage::Draining && !is_chosen { NodeStage::Undoing } else { stage }, cx.wall);
    Some(next)
}

impl RunState {
    /// Returns whether a failed node is to be tried again, and whether one's pod is yet to be deleted.
    pub(super) fn retry_failed<'a>(
        &self,
        cx: &mut RunContext<'a>,
        survey: &Survey<'a>,
        header: &RunHeader,
        control: RunControl,
        is_held_up: bool,
    ) -> (bool, bool) {
        let (options, mut retries, mut is_cleaning) = (cx.options, Vec::new(), false);
        let may_retry =
            control == RunControl::Run && options.action.is_some() && !self.is_interrupted && self.stop.is_none();
        for (node, run) in survey.failed().filter(|(_, run)| !run.is_in_progress()) {
            let has_no_pod = action::delete_pod(cx, node, run);
            is_cleaning |= !has_no_pod;
            let is_free = skip_reason(node, options, &self.selection.own_nodes).is_none();
            let next = retried(cx, (node, run), header.attempt, is_free && survey.chosen.contains(&node.name));
            retries.extend(next.filter(|_| may_retry).map(|next| (node, next, has_no_pod)));
        }
        // Nodes that failed at different times may not be able to go together, so they are tried one at a time. Those
        // that return to service go first, because a drain may have to wait for them.
        let drains = |run: &NodeRun| run.stage() == NodeStage::Draining;
        let Some((node, next, has_no_pod)) = retries.into_iter().min_by_key(|(_, next, _)| drains(next)) else {
            return (false, is_cleaning);
        };
        let may_drain = |cx: &mut RunContext| {
            self.in_progress.is_empty()
                && !is_held_up
                && !self.rests(cx, survey, control)
                && self.selection.may_drain(cx, survey, header, node)
        };
        if has_no_pod && (!drains(&next) || may_drain(cx)) {
            cx.record(node).nodes.insert(options.name.clone(), next);
        }
        (true, is_cleaning)
    }
}
