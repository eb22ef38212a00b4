//! Whether a run has ended, and how.

use ebbtide_domain::{NodeRun, RunControl, RunEnd, RunHeader, listed};

use super::context::RunContext;
use super::retry::retried;
use super::run::RunState;
use super::survey::Survey;
use super::{MaintenanceOptions, MaintenanceReason, RunOwner};

pub(super) fn too_many_failures(options: &MaintenanceOptions, survey: &Survey) -> Option<MaintenanceReason> {
    let (failed, allowed) = (survey.failures(), options.max_failures);
    (failed > allowed).then_some(MaintenanceReason::TooManyFailures { failed, allowed })
}

/// The stricter of what the resource and the header say.
pub(super) fn control(options: &MaintenanceOptions, header: Option<&RunHeader>) -> RunControl {
    let stored = header.filter(|it| options.owns(it)).map(|it| it.control);
    match (&options.owner, stored.unwrap_or_default()) {
        (RunOwner::Resource { control: RunControl::Cancel, .. }, _) => RunControl::Cancel,
        (RunOwner::Resource { control, .. }, RunControl::Run) => *control,
        (_, stored) => stored,
    }
}

/// A `Maintenance` that is done takes no node again until its spec changes, whatever becomes of the Nodes.
fn is_done_for_good(options: &MaintenanceOptions, header: &RunHeader) -> bool {
    let is_current = matches!(options.owner, RunOwner::Resource { generation, .. } if generation == header.generation);
    is_current && header.end == Some(RunEnd::Done) && !options.when_reboot_required
}

/// Once a run has begun, its nodes may be deleted.
fn check_nodes(cx: &RunContext, survey: &Survey, has_begun: bool) -> Result<(), MaintenanceReason> {
    let (options, invalid) = (cx.options, |why| Err(MaintenanceReason::InvalidRun(why)));
    let is_known = |label: &String| cx.snapshot.nodes.values().any(|node| node.labels.contains_key(label));
    match (options.drain.targets.resolve(cx.snapshot), &options.by) {
        (Err(problems), _) if !has_begun => invalid(listed(problems)),
        (_, Some(label)) if survey.begun.is_empty() && !is_known(label) => {
            invalid(format!("no node has the label {label:?} to go by"))
        }
        _ if !has_begun && survey.total() == 0 && !options.when_reboot_required => {
            invalid("no node has these labels".into())
        }
        _ => Ok(()),
    }
}

impl RunState {
    /// How the run ends if no node is in progress, or `None` if another is to be begun.
    pub(super) fn verdict(&self, cx: &RunContext, survey: &Survey) -> Option<RunEnd> {
        let is_proven = |run: &NodeRun| run.is_verified() || !cx.options.drain.require_verified;
        let done = survey.done().filter(|(_, run)| !cx.options.was_done_otherwise(run) && is_proven(run));
        let is_short = !survey.skipped.is_empty() || done.count() < survey.begun.len();
        match control(cx.options, survey.header.as_ref()) {
            RunControl::Cancel => Some(RunEnd::Cancelled),
            _ if self.stop.is_some() || too_many_failures(cx.options, survey).is_some() => Some(RunEnd::Failed),
            _ if !survey.pending.is_empty() => self.is_interrupted.then_some(RunEnd::Interrupted),
            // A resource whose spec gives no options knows nothing of the nodes that are left.
            _ if survey.failures() > 0 || (cx.options.action.is_none() && !cx.options.is_command()) => {
                Some(RunEnd::Failed)
            }
            _ => Some(if is_short { RunEnd::Incomplete } else { RunEnd::Done }),
        }
    }

    /// How the run has ended, if there is no reason to take its lease.
    pub(super) fn resting_end(&self, cx: &RunContext, survey: &Survey) -> Result<Option<RunEnd>, MaintenanceReason> {
        let (options, header) = (cx.options, survey.header.as_ref().filter(|header| cx.options.owns(header)));
        if !options.is_deleted() {
            if header.is_some_and(|header| is_done_for_good(options, header)) {
                return Ok(Some(RunEnd::Done));
            }
            check_nodes(cx, survey, header.is_some())?;
        }
        let Some(header) = header else {
            let is_idle = survey.in_progress().next().is_none() && survey.failed().next().is_none();
            return Ok(self.verdict(cx, survey).filter(|_| is_idle));
        };
        let is_asked_again = match &options.owner {
            RunOwner::Command { .. } => options.action.is_some() && header.end != Some(RunEnd::Done),
            RunOwner::Resource { generation, .. } => {
                let is_due = |failed| retried(cx, failed, header.attempt, true).is_some();
                *generation != header.generation
                    || (control(options, Some(header)) == RunControl::Run && survey.failed().any(is_due))
            }
        };
        let is_idle = !is_asked_again && survey.in_progress().next().is_none();
        Ok(self.verdict(cx, survey).filter(|end| is_idle && header.end == Some(*end)))
    }
}
