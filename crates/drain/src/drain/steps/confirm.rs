//! After the evictions, waits until the node's pods, routes, endpoints and volume attachments are gone.

use ebbtide_domain::{Action, ActionTarget, Node, Outcome};
use jiff::Timestamp;

use super::interface::{DrainStep, StepInput};
use crate::drain::NodeStep;
use crate::drain::context::NodeContext;
use crate::drain::pods::UnusedVolumes;
use crate::job::{StepContext, StepResult, all};
use crate::reasons::{Problem, Wait};
use crate::recovery::await_recovery;

pub(super) struct Confirm;

impl DrainStep for Confirm {
    fn name(&self) -> NodeStep {
        NodeStep::Confirm
    }

    fn run(&mut self, cx: &mut NodeContext, StepInput { tracker, network, .. }: &mut StepInput) -> StepResult {
        let emptied = cx.milestones.emptied.unwrap_or(cx.job.now);
        let witnessed = all(network.witnesses.iter_mut().map(|witness| witness.confirm(cx, emptied)));
        let parts = [
            ("that the node is empty", list_pods_again(cx.job, cx.node, emptied)),
            ("that the endpoints are gone", tracker.await_endpoints_removed(cx.job, emptied)),
            ("that the volumes are detached", await_volumes_detached(cx.job, cx.node, emptied)),
            ("that the replacements are ready", await_replacements(cx)),
        ];
        all([witnessed, all(parts.map(|(what, result)| cx.confirm_before_deadline(what, result)))])
    }
}

/// A watch can be behind, so the API server is asked whether it has a pod that the snapshot lacks.
fn list_pods_again(job: &mut StepContext, node: &Node, emptied: Timestamp) -> StepResult {
    let action = Action::ListPods { node: node.name.clone() };
    let target = ActionTarget::of(&action);
    if job.last_result(&target).is_some_and(|last| last.at < emptied) {
        job.state.attempts.forget(&target);
    }
    match (job.perform(action.clone())?, job.last_result(&target)) {
        (Outcome::Listed(uids), _) if uids.iter().all(|uid| job.snapshot.pods.contains_key(uid)) => Ok(()),
        (Outcome::Rejected(why), _) => Err(Problem::Rejected { action: "list the node's pods".into(), why }.into()),
        (_, Some(last)) => job.retry(&last, action),
        (_, None) => job.start(action),
    }
}

/// A volume that is attached to a machine when it is switched off takes minutes to be released.
fn await_volumes_detached(job: &mut StepContext, node: &Node, emptied: Timestamp) -> StepResult {
    let UnusedVolumes { attached, .. } = UnusedVolumes::on(job, node)?;
    if attached.is_empty() || job.elapsed(emptied, job.settings.drain.volume_timeout.0) {
        return Ok(());
    }
    job.wait(Wait::Volumes(attached))
}

/// For `--wait-ready`.
fn await_replacements(cx: &mut NodeContext) -> StepResult {
    let record = cx.record()?;
    if cx.options.wait_ready { await_recovery(cx.job, &record.recovery()) } else { Ok(()) }
}
