//! When the next node may begin, and which nodes come into question.

use std::time::Duration;

use ebbtide_domain::duration::{after, between};
use ebbtide_domain::{Node, NodeRun, NodeStage};
use ebbtide_pdb::Window;
use jiff::Timestamp;

use super::survey::Survey;
use super::{MaintenanceOptions, MaintenanceReason};

/// What a node is expected to take before any has been timed.
const FIRST_ESTIMATE: Duration = Duration::from_mins(10);

/// The longest that a node of this run has taken. The error is the shortest, if no window is long enough for any.
fn estimate(survey: &Survey, windows: &[Window]) -> Result<Duration, Duration> {
    let took = |run: &NodeRun| {
        // A node that was tried again began its last attempt with a new drain, or not at all.
        let began = run.stages.iter().rfind(|start| start.stage == NodeStage::Draining).map(|start| start.at);
        between(began.unwrap_or(run.began()), run.stage_since())
    };
    let longest_window = windows.iter().map(Window::duration).max().unwrap_or_default();
    // One slow node, or one that stood failed for a day, must not stop the run for ever.
    let fitting = survey.done().map(|(_, run)| took(run)).filter(|took| *took < longest_window).max();
    match (fitting, survey.done().filter(|(_, run)| run.timed).map(|(_, run)| took(run)).min()) {
        (Some(longest), _) => Ok(longest),
        (None, Some(shortest)) => Err(shortest),
        (None, None) => Ok(FIRST_ESTIMATE.min(longest_window / 2)),
    }
}

/// Why no node may begin at `now`, and when to look again.
pub(super) fn closed_window(
    survey: &Survey,
    windows: &[Window],
    now: Timestamp,
) -> Option<(MaintenanceReason, Option<Timestamp>)> {
    if windows.is_empty() {
        return None;
    }
    let estimate = match estimate(survey, windows) {
        Ok(estimate) => estimate,
        Err(took) => return Some((MaintenanceReason::WindowTooShort(Duration::from_secs(took.as_secs())), None)),
    };
    if windows.iter().any(|window| window.closes(now).is_some_and(|end| after(now, estimate) <= end)) {
        return None;
    }
    let opens = windows.iter().filter_map(|window| window.opens_after(now)).min();
    Some((MaintenanceReason::WindowClosed { estimate: Duration::from_secs(estimate.as_secs()), opens }, opens))
}

/// The pending nodes of the group that is being worked on, with the control plane last.
pub(super) fn candidates<'a>(survey: &Survey<'a>, options: &MaintenanceOptions) -> Vec<&'a Node> {
    let group = |node: &'a Node| options.group(node);
    let is_left = |value: &Option<&String>| survey.pending.iter().any(|node| group(node) == *value);
    let latest = survey.begun.iter().max_by_key(|(_, run)| run.began()).map(|(node, _)| group(node)).filter(is_left);
    // The nodes without the label are the last group.
    let first = || survey.pending.iter().map(|node| group(node)).min_by_key(|value| (value.is_none(), *value));
    let current = survey.in_progress().map(|(node, _)| group(node)).next().or(latest).or_else(first);
    let mut nodes = Vec::from_iter(survey.pending.iter().copied().filter(|node| Some(group(node)) == current));
    nodes.sort_by_key(|node| node.is_control_plane());
    nodes
}
