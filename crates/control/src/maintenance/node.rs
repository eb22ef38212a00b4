//! One node's way through the stages of a run.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_domain::duration::{between, stepped};
use ebbtide_domain::{
    ActionRecord, Ending, Node, NodeRun, NodeStage, Recovery, RunFailure, StageStart, StatusReason, Verdict,
};
use ebbtide_drain::{DrainOptions, Report, RestoreOptions, Selection, Targets};
use jiff::Timestamp;

use super::action::{self, ActionEnd, has_rebooted};
use super::context::RunContext;
use super::kubelet::KubeletLease;
use super::{MaintenanceReason, operators};
use crate::controller::{Assignment, JobProgress, JobRequest, OnFailure};

/// The end of an action's output that a Node keeps.
const STORED_OUTPUT_BYTES: usize = 2048;
const STORED_REASONS: usize = 4;
const STORED_STAGES: usize = 24;
const SHORTEST_STORED_WAIT: Duration = Duration::from_secs(1);

/// What the rest of the run means for one node.
pub(super) struct NodeTurn<'t> {
    pub attempt: u32,
    /// No further action is to start.
    pub is_called_off: bool,
    /// This process's lease on the run is good.
    pub may_start: bool,
    pub has_company: bool,
    pub next_assignment: &'t mut u64,
    pub deferred: &'t mut BTreeSet<String>,
    pub timed: &'t mut BTreeSet<String>,
}

/// What this process remembers of a node in its present stage.
#[derive(Default)]
pub(super) struct NodeWork {
    /// The stage that the rest is about.
    stage: Option<StageStart>,
    pub assignment: Option<Assignment>,
    pub progress: Option<JobProgress>,
    pod_failed_since: Option<Timestamp>,
    pub lease: KubeletLease,
    /// All that the action printed, of which the Node has only the end.
    pub output: Option<String>,
    /// Its record as the stage began, for when its Node is deleted.
    pub run: NodeRun,
    /// Its value of the `--by` label then.
    pub group: Option<String>,
}

pub(super) fn enter(run: &mut NodeRun, stage: NodeStage, at: Timestamp) {
    run.stages.push(StageStart { stage, at });
    if run.stages.len() > STORED_STAGES {
        run.stages.remove(1);
    }
}

impl NodeWork {
    pub fn stop_job(&mut self) {
        (self.stage, self.assignment, self.progress, self.lease) = Default::default();
    }

    pub fn advance<'a>(&mut self, cx: &mut RunContext<'a>, node: &'a Node, stored: &NodeRun, turn: &mut NodeTurn) {
        if self.stage.as_ref() != stored.stages.last() {
            (self.assignment, self.progress) = (None, None);
            (self.stage, self.pod_failed_since) = (stored.stages.last().copied(), None);
            (self.run, self.group) = (stored.clone(), cx.options.group(node).cloned());
            if stored.stage() == NodeStage::Draining {
                cx.requests.forget_action(&node.name);
            }
        }
        let is_action_due = matches!(stored.stage(), NodeStage::Acting | NodeStage::Rebooting | NodeStage::Restoring);
        if is_action_due && self.assignment.is_none() && stored.action.as_ref().is_some_and(|it| it.reboots) {
            self.lease.observe(cx, node);
        }
        let mut run = stored.clone();
        if stored.is_in_action() && !action::is_drained(cx, node) {
            note_put_back(&mut run);
            let name = cx.options.name.clone();
            cx.record(node).nodes.insert(name, run.clone());
        }
        let next = match stored.stage() {
            NodeStage::Draining => self.drain(cx, node, &mut run, turn),
            NodeStage::Acting => self.act(cx, node, &mut run, turn),
            NodeStage::Rebooting => await_boot(cx, node, stored, turn),
            NodeStage::Restoring if !action::delete_pod(cx, node, stored) => None,
            NodeStage::Restoring => self.restore(cx, node, &mut run, turn),
            NodeStage::Recovering => operators::await_recovery(cx, node, &mut run),
            NodeStage::Undoing => self.undo(cx, node, &mut run, turn),
            NodeStage::Done | NodeStage::Released => None,
        };
        let name = cx.options.name.clone();
        match next {
            None => return,
            // It was called off before its action, so it is pending again.
            Some(Ok(NodeStage::Released)) if run.failure.is_none() && run.action.is_none() => {
                return drop(cx.record(node).nodes.remove(&name));
            }
            Some(Ok(stage)) => enter(&mut run, stage, cx.wall),
            Some(Err(reason)) => {
                turn.timed.remove(&node.name);
                run.failure =
                    Some(RunFailure { attempt: turn.attempt, reason: StatusReason::since(&reason.explain(), cx.wall) });
                match stored.stage() {
                    NodeStage::Undoing => enter(&mut run, NodeStage::Draining, cx.wall),
                    NodeStage::Draining if cx.options.on_failure == OnFailure::Restore => {
                        enter(&mut run, NodeStage::Undoing, cx.wall)
                    }
                    _ => {}
                }
            }
        }
        if run.is_over() && run.failure.is_none() {
            (run.recovery, run.timed) = (None, turn.timed.contains(&node.name));
        }
        if has_rebooted(node, &run) {
            run.boot_after.clone_from(&node.machine.boot_id);
        }
        cx.record(node).nodes.insert(name, run);
    }

    /// Has the job run, and returns its report once it has ended.
    fn job(&mut self, cx: &mut RunContext, node: &Node, turn: &mut NodeTurn, task: JobRequest) -> Option<&Report> {
        if self.assignment.is_none() {
            *turn.next_assignment += 1;
            let job_name = format!("{}/{}", cx.options.holder(), node.name);
            self.assignment = Some(Assignment { job_name, attempt: *turn.next_assignment, task });
        }
        let progress = self.progress.as_ref()?;
        progress.waiting.keys().for_each(|(_, wait)| cx.wait_for(Some(node), wait.clone()));
        progress.finished.then_some(&progress.report)
    }

    fn drain(&mut self, cx: &mut RunContext, node: &Node, run: &mut NodeRun, turn: &mut NodeTurn) -> StageEnd {
        let (options, settings) = (cx.options, &cx.config.settings);
        let Some(action) = options.action.as_ref().filter(|_| !turn.is_called_off) else {
            return Some(Ok(NodeStage::Undoing));
        };
        // Someone else came between the choice of the node and its cordon, or between a failure and this attempt.
        if self.assignment.is_none() && node.is_marked_by_others() {
            return Some(Ok(NodeStage::Undoing));
        }
        let reason = Some(options.drain.reason.clone()).filter(|reason| !reason.is_empty());
        let spec = DrainOptions {
            targets: Targets::Names(vec![node.name.clone()]),
            holder: options.holder(),
            reason: reason.unwrap_or_else(|| format!("maintenance: {}", action.name)),
            timeout: options.drain.timeout.or(Some(settings.drain_timeout.0)),
            counts_ready: true,
            // The controller evicts its own pod, and the next leader goes on.
            own_pod: if options.is_command() { options.drain.own_pod.clone() } else { Default::default() },
            ..options.drain.clone()
        };
        let report = self.job(cx, node, turn, JobRequest::Drain { spec, override_budgets: None })?;
        run.drained = note_report(cx, run, report);
        if let Some(record) = node.undo.get().filter(|_| node.is_held_by(&options.holder())) {
            run.recovery.get_or_insert_default().add(record.recovery());
        }
        match report.outcome {
            Ending::Refused if turn.has_company => {
                turn.deferred.insert(node.name.clone());
                Some(Ok(NodeStage::Undoing))
            }
            Ending::Refused | Ending::Failed => {
                let (why, fix) = cause(report, "its timeout");
                Some(Err(MaintenanceReason::DrainFailed { why, fix }))
            }
            Ending::Done if !action::is_drained(cx, node) => Some(Err(MaintenanceReason::NoLongerDrained)),
            Ending::Done => {
                run.boot_before.clone_from(&node.machine.boot_id);
                run.action = Some(action::new_record(cx, node, action));
                turn.may_start.then_some(Ok(NodeStage::Acting))
            }
        }
    }

    fn act<'a>(&mut self, cx: &mut RunContext<'a>, node: &'a Node, run: &mut NodeRun, turn: &NodeTurn) -> StageEnd {
        let record = run.action.clone().unwrap_or_default();
        let ActionEnd { next, output, succeeded } = match &record.pod {
            Some(key) => action::run_pod(cx, (node, run), (&record, key), &mut self.pod_failed_since, turn.may_start),
            None => action::run_command(cx, node, &record, turn.may_start),
        }?;
        run.action = Some(ActionRecord { succeeded, ..record });
        if let Some(text) = output {
            run.output = text[text.ceil_char_boundary(text.len().saturating_sub(STORED_OUTPUT_BYTES))..].into();
            self.output = Some(text);
        }
        Some(next)
    }

    fn restore_job(&mut self, cx: &mut RunContext, node: &Node, turn: &mut NodeTurn, run: &NodeRun) -> Option<&Report> {
        let spec = RestoreOptions {
            holder: cx.options.holder(),
            // A drain that was called off may have evicted pods too, and the next drain would not know of them.
            wait_ready: run.failure.is_none(),
            recovery: run.recovery.clone().filter(|_| run.failure.is_none()).map(|recovery| Recovery {
                // Without the action, the machine may be off for a repair.
                staying: if run.has_acted() { recovery.staying } else { BTreeSet::new() },
                ..recovery
            }),
            timeout: Some(cx.config.settings.recovery_timeout.0),
            skipped_witnesses: cx.options.drain.skipped_witnesses.clone(),
            // An earlier process may have finished the restore, and not have recorded that.
            require_verified: run.has_acted() && cx.options.drain.require_verified && !node.undo.is_absent(),
            lease_seen: self.lease.recent(cx.now).filter(|_| run.has_acted()),
            ..RestoreOptions::new(Selection::These(Targets::Names(vec![node.name.clone()])))
        };
        self.job(cx, node, turn, JobRequest::Restore(spec))
    }

    fn restore(&mut self, cx: &mut RunContext, node: &Node, run: &mut NodeRun, turn: &mut NodeTurn) -> StageEnd {
        let report = self.restore_job(cx, node, turn, run)?;
        run.restored = note_report(cx, run, report);
        Some(match report.outcome {
            Ending::Done if run.healthy.is_empty() && run.owned.is_empty() && node.is_ready() && run.has_acted() => {
                Ok(NodeStage::Done)
            }
            Ending::Done => Ok(NodeStage::Recovering),
            Ending::Refused | Ending::Failed => Err(not_recovered(report)),
        })
    }

    fn undo(&mut self, cx: &mut RunContext, node: &Node, run: &mut NodeRun, turn: &mut NodeTurn) -> StageEnd {
        // A drain that was stopped may have a write in flight, which the record's own write has made conflict.
        let is_held = node.undo.get().is_some_and(|record| record.holders.contains_key(&cx.options.holder()));
        let is_retry = run.recovery.is_some() && run.failure.is_none();
        if self.assignment.is_none() && !is_held && !is_retry {
            return Some(Ok(NodeStage::Released));
        }
        let report = self.restore_job(cx, node, turn, run)?;
        match report.outcome {
            Ending::Done if is_retry => operators::await_recovery(cx, node, run),
            Ending::Done => Some(Ok(NodeStage::Released)),
            Ending::Refused | Ending::Failed => Some(Err(not_recovered(report))),
        }
    }
}

/// `None` while the stage goes on, and then the next stage or the failure.
pub(super) type StageEnd = Option<Result<NodeStage, MaintenanceReason>>;

/// Pods and traffic may have come back to a machine that its action then took down.
fn note_put_back(run: &mut NodeRun) {
    let reason = StatusReason::from(&MaintenanceReason::PutBackEarly.explain());
    run.unverified.retain(|why| why.code != reason.code);
    run.unverified.insert(0, reason);
    run.drained = Some(Verdict::Unverified);
}

fn await_boot(cx: &mut RunContext, node: &Node, run: &NodeRun, turn: &NodeTurn) -> StageEnd {
    if has_rebooted(node, run) {
        return Some(Ok(NodeStage::Restoring));
    }
    cx.wait(Some(node), &MaintenanceReason::AwaitingBoot);
    let record = run.action.clone().unwrap_or_default();
    // A person who has restored the node and called the run off has given up on the reboot.
    let is_given_up = turn.is_called_off && node.undo.is_absent() && node.is_ready();
    (is_given_up || cx.reached(record.time_limit)).then(|| Err(action::not_rebooted(node, &record)))
}

/// Keeps a job's longest waits, its warnings and why it is unverified, and returns its verdict.
fn note_report(cx: &RunContext, run: &mut NodeRun, report: &Report) -> Option<Verdict> {
    let wall = |time| Some(stepped(time, cx.snapshot.clock_offset));
    let long = report.waits.iter().filter(|span| between(span.from, span.to) >= SHORTEST_STORED_WAIT);
    run.waits.extend(long.map(|span| StatusReason {
        from: wall(span.from),
        to: wall(span.to),
        fix: None,
        ..(&span.wait).into()
    }));
    run.waits.sort_by_key(|wait| Reverse(wait.from.zip(wait.to).map(|(from, to)| between(from, to))));
    run.waits.truncate(STORED_REASONS);
    let node = report.nodes.first()?;
    for (stored, new) in [(&mut run.unverified, &node.unverified), (&mut run.warnings, &node.warnings)] {
        // Traffic follows the pods from zone to zone in any run, and a drain that was held back fails or goes on.
        let kept = new.iter().filter(|why| !["LeavesZone", "HeldBack"].contains(&why.code));
        stored.extend(kept.map(|why| StatusReason { fix: None, ..why.into() }));
        stored.dedup();
        stored.truncate(STORED_REASONS);
    }
    node.verdict
}

/// Why a job failed, with what it was waiting for, and the first fix that is known.
fn cause(report: &Report, timeout: &str) -> (String, Option<String>) {
    let reasons = || {
        report.problems.iter().chain(report.nodes.iter().flat_map(|node| node.problems.iter().chain(&node.blockers)))
    };
    let more = reasons().count().saturating_sub(STORED_REASONS);
    // kubectl's words for a timeout do not say which.
    let named = reasons().take(STORED_REASONS).map(|reason| reason.message.replace("global timeout", timeout));
    let why = Vec::from_iter(named.chain((more > 0).then(|| format!("and {more} more")))).join("; ");
    (why, reasons().find_map(|reason| reason.fix.as_ref()).cloned())
}

fn not_recovered(report: &Report) -> MaintenanceReason {
    let (why, fix) = cause(report, "maintenance.recoveryTimeout");
    MaintenanceReason::NotRecovered { why, fix }
}
