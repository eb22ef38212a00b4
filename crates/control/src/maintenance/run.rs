//! The run as a [`Job`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_domain::duration::between;
use ebbtide_domain::{
    Job, Need, NodeStage, RouteView, RunControl, RunEnd, RunHeader, Snapshot, StatusReason, Step, WaitingHelps,
};
use ebbtide_drain::{NodeWait, Settings};
use jiff::Timestamp;

use super::context::{RunConfig, RunContext};
use super::ending::{control, too_many_failures};
use super::header::{RunLease, renewed};
use super::kubelet::KubeletLease;
use super::node::{NodeTurn, NodeWork};
use super::report::{MaintenanceReport, ReportInput};
use super::request::{RequestKind, Requests};
use super::selection::NodeSelection;
use super::survey::Survey;
use super::{
    MaintenanceOptions, MaintenanceReason, MaintenanceRequest, MaintenanceResponse, MaintenanceSettings, RunOwner,
    action, deleted, pacing,
};
use crate::controller::{Assignment, ControllerSettings, JobProgress};

/// How long a `Maintenance` rests after an error that would end a command.
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(30);

pub struct MaintenanceRun {
    config: RunConfig,
    requests: Requests,
    state: RunState,
    waiting: BTreeMap<NodeWait, Timestamp>,
}

#[derive(Default)]
pub(super) struct RunState {
    lease: RunLease,
    pub selection: NodeSelection,
    pub nodes: BTreeMap<String, NodeWork>,
    /// The stage of each node that was in progress at the last step.
    pub in_progress: BTreeMap<String, NodeStage>,
    /// The header as it was last stored, for when its Node is deleted.
    last_header: Option<RunHeader>,
    next_assignment: u64,
    is_checked: bool,
    pub is_interrupted: bool,
    stale_since: Option<Timestamp>,
    gate_closed_since: Option<Timestamp>,
    /// Why no further node is begun, though none has failed.
    pub stop: Option<MaintenanceReason>,
    /// Why this process can do nothing more, and since when.
    error: Option<(MaintenanceReason, Timestamp)>,
    pub warnings: BTreeSet<NodeWait>,
    end: Option<RunEnd>,
}

impl MaintenanceRun {
    /// `driver` must be unique to this run in this process.
    pub fn new(
        options: MaintenanceOptions,
        settings: MaintenanceSettings,
        drain_settings: Settings,
        limits: ControllerSettings,
        driver: String,
    ) -> Self {
        let config = RunConfig { options, settings, drain_settings, limits, driver };
        Self { config, requests: Requests::default(), state: RunState::default(), waiting: BTreeMap::new() }
    }

    /// For a `Maintenance` whose spec has changed.
    pub fn set_options(&mut self, options: MaintenanceOptions) {
        self.state.is_checked &= options.action == self.config.options.action;
        // The change may have cleared the error, so there is no need to rest.
        if let Some((_, since)) = self.state.error.as_mut().filter(|_| options.owner != self.config.options.owner) {
            *since = Timestamp::UNIX_EPOCH;
        }
        self.config.options = options;
    }

    pub fn options(&self) -> &MaintenanceOptions {
        &self.config.options
    }

    pub fn settings(&self) -> &MaintenanceSettings {
        &self.config.settings
    }

    /// The drains and restores that should be running. The caller aborts any other.
    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.state.nodes.values().filter_map(|work| work.assignment.as_ref())
    }

    pub fn record_progress(&mut self, attempt: u64, progress: JobProgress) {
        let mut nodes = self.state.nodes.values_mut();
        if let Some(work) = nodes.find(|work| work.assignment.as_ref().is_some_and(|it| it.attempt == attempt)) {
            work.progress = Some(progress);
        }
    }

    /// The current waits, each with the time at which it began.
    pub fn waiting(&self) -> &BTreeMap<NodeWait, Timestamp> {
        &self.waiting
    }

    pub fn report(&self, snapshot: &Snapshot, now: Timestamp) -> MaintenanceReport {
        let RunState { selection, last_header, stop, error, warnings, end, nodes, .. } = &self.state;
        let survey = Survey::of(&snapshot.nodes, &self.config.options, &selection.own_nodes, last_header.as_ref());
        let problems = error.iter().map(|(error, _)| error.clone()).chain(stop.clone());
        let failures = too_many_failures(&self.config.options, &survey);
        MaintenanceReport::new(&ReportInput {
            options: &self.config.options,
            problems: problems.chain(failures.filter(|_| *end != Some(RunEnd::Cancelled))).collect(),
            survey: &survey,
            work: nodes,
            requests: &self.requests,
            waiting: &self.waiting,
            warnings,
            end: *end,
            offset: snapshot.clock_offset,
            now,
        })
    }
}

impl Job<MaintenanceRequest, MaintenanceResponse> for MaintenanceRun {
    /// A `Maintenance` finishes only once it is being deleted. Until then it rests, and may have more to do later.
    fn step(&mut self, snapshot: &Snapshot, _: &RouteView, now: Timestamp) -> Step<MaintenanceRequest> {
        let (mut cx, state) = (RunContext::new(&self.config, snapshot, &mut self.requests, now), &mut self.state);
        let is_command = cx.options.is_command();
        if !is_command && state.error.as_ref().is_some_and(|(_, since)| cx.elapsed(*since, RETRY_AFTER_ERROR)) {
            (state.error, state.is_checked, *cx.requests) = (None, false, std::mem::take(cx.requests).only_in_flight());
            state.lease.forget();
        }
        cx.need(Need::Nodes);
        if state.error.is_none() && !(is_command && state.end.is_some()) {
            let stepped = state.advance(&mut cx);
            match stepped.and_then(|end| cx.write_nodes().map(|()| end).map_err(MaintenanceReason::StateUnavailable)) {
                Ok(end) => state.end = end,
                Err(error) => {
                    state.nodes.values_mut().for_each(NodeWork::stop_job);
                    (state.error, state.end) = (Some((error, now)), Some(RunEnd::Failed));
                    cx.elapsed(now, RETRY_AFTER_ERROR);
                }
            }
        }
        // A command that has deleted its Node may be about to join the machine again.
        let is_acting = state.error.is_none()
            && state.nodes.keys().any(|node| cx.requests.is_in_flight(node, RequestKind::RunCommand));
        if is_acting && state.end.is_some() {
            cx.wait(None, &MaintenanceReason::ActionRunning(String::new()));
        }
        cx.step.finished =
            state.end.is_some() && !is_acting && (is_command || (cx.options.is_deleted() && state.error.is_none()));
        let since = |wait: NodeWait| {
            let since = self.waiting.get(&wait).copied().unwrap_or(now);
            (wait, since)
        };
        self.waiting = cx.waits.into_iter().map(since).collect();
        cx.step
    }

    fn record_outcome(&mut self, request: &MaintenanceRequest, response: MaintenanceResponse, now: Timestamp) {
        self.requests.end(request, response, now);
    }

    fn interrupt(&mut self) {
        self.state.is_interrupted = true;
    }
}

impl RunState {
    /// Returns how the run has ended, once nothing is left to do.
    fn advance(&mut self, cx: &mut RunContext) -> Result<Option<RunEnd>, MaintenanceReason> {
        if !self.has_current_nodes(cx)? {
            return Ok(None);
        }
        let (snapshot, options) = (cx.snapshot, cx.options);
        let survey = Survey::of(&snapshot.nodes, options, &self.selection.own_nodes, self.last_header.as_ref());
        self.note_changes(cx, &survey);
        let holder = survey.place_for_header(&snapshot.nodes);
        if !self.lease.was_held() {
            if let Some(end) = self.resting_end(cx, &survey)? {
                // `status` and `maintain resume` read the header from a Node.
                let lost = survey.header.as_ref().filter(|_| survey.holder.is_none() && end != RunEnd::Done);
                if let Some((node, header)) = holder.zip(lost).filter(|(node, _)| cx.record(node).has_room()) {
                    cx.record(node).runs.insert(options.name.clone(), header.clone());
                }
                return Ok(Some(end));
            }
            let is_cancelled = control(options, survey.header.as_ref()) == RunControl::Cancel && !options.is_command();
            let needs_check = !self.is_checked && !is_cancelled && survey.in_progress().next().is_none();
            if let Some(node) = survey.pending.first().filter(|_| needs_check) {
                let Some(checked) = action::check(cx, node) else { return Ok(None) };
                self.is_checked = checked.map(|()| true)?;
            }
        } else if let Some(end) = survey.header.as_ref().and_then(|header| header.end) {
            self.lease.forget();
            return Ok(Some(end));
        }
        let acquired = holder.map(|node| self.lease.acquire(cx, &survey, node)).transpose()?.flatten();
        let Some((holder, header)) = holder.zip(acquired) else {
            self.nodes.values_mut().for_each(NodeWork::stop_job);
            if holder.is_none() && survey.failures() > 0 {
                return Ok(Some(RunEnd::Failed));
            }
            let has_ended = holder.is_none() || (self.is_interrupted && !cx.waits.is_empty());
            return Ok(has_ended.then_some(RunEnd::Interrupted));
        };
        let mut next = header.clone();
        if let RunOwner::Resource { generation, .. } = options.owner
            && generation != header.generation
        {
            (next.generation, next.attempt) = (generation, header.attempt.saturating_add(1));
        } else {
            self.work(cx, &survey, header, &mut next);
        }
        cx.record(holder).runs.insert(options.name.clone(), next);
        Ok(None)
    }

    fn has_current_nodes(&mut self, cx: &mut RunContext) -> Result<bool, MaintenanceReason> {
        if let Some(why) = cx.snapshot.unavailable.get(&Need::Nodes) {
            return Err(MaintenanceReason::StateUnavailable(format!("{}: {why}", Need::Nodes)));
        }
        let Some(why) = cx.snapshot.stale_reason.clone() else {
            self.stale_since = None;
            return Ok(cx.snapshot.met.contains(&Need::Nodes));
        };
        // A renewal that shows after the gap may be old.
        self.nodes.values_mut().for_each(|work| work.lease = KubeletLease::default());
        // The action may be rebooting the only control-plane node.
        let action_time = cx.options.action.as_ref().filter(|_| !self.in_progress.is_empty()).map(|it| it.timeout);
        let limit = cx.config.drain_settings.drain.api_timeout.0 + action_time.unwrap_or_default();
        if cx.elapsed(*self.stale_since.get_or_insert(cx.now), limit) && cx.options.is_command() {
            return Err(MaintenanceReason::StateUnavailable(why));
        }
        cx.wait(None, &MaintenanceReason::ApiServerNotReady(why));
        Ok(false)
    }

    fn note_changes(&mut self, cx: &RunContext, survey: &Survey) {
        if survey.holder.is_some() {
            self.last_header = survey.header.clone().filter(|header| cx.options.owns(header));
        }
        let now = BTreeMap::from_iter(survey.in_progress().map(|(node, run)| (node.name.clone(), run.stage())));
        for name in std::mem::replace(&mut self.in_progress, now).into_keys() {
            if !self.in_progress.contains_key(&name) {
                self.selection.last_change = cx.now;
                self.nodes.get_mut(&name).into_iter().for_each(NodeWork::stop_job);
            }
        }
    }

    /// One step with the lease. `next` becomes the header as it should be.
    fn work<'a>(&mut self, cx: &mut RunContext<'a>, survey: &Survey<'a>, header: &RunHeader, next: &mut RunHeader) {
        let (options, control) = (cx.options, control(cx.options, Some(header)));
        let mut is_busy = self.selection.is_beginning(cx);
        let held_up = deleted::check(cx, survey, header, next);
        let (is_retrying, is_cleaning) = self.retry_failed(cx, survey, header, control, held_up.is_some());
        is_busy |= is_retrying || is_cleaning;
        let is_success = |end: &RunEnd| matches!(end, RunEnd::Done | RunEnd::Incomplete);
        let verdict = match self.verdict(cx, survey) {
            Some(end) if is_success(&end) && held_up.is_some() => self.is_interrupted.then_some(RunEnd::Interrupted),
            verdict => verdict,
        };
        let is_stopping = verdict == Some(RunEnd::Failed)
            && !is_retrying
            && (self.stop.is_some() || too_many_failures(options, survey).is_some());
        let may_start = header.driver.as_ref().is_some_and(|lease| !cx.reached(lease.expires));
        for (node, run) in survey.in_progress() {
            let mut turn = NodeTurn {
                attempt: header.attempt,
                is_called_off: is_stopping || self.is_interrupted || control == RunControl::Cancel,
                // The header must show an action's node first, so that any process would miss it.
                may_start: may_start && (run.action.is_none() || header.unfinished.contains_key(&node.name)),
                has_company: self.in_progress.len() > 1,
                next_assignment: &mut self.next_assignment,
                deferred: &mut self.selection.deferred,
                timed: &mut self.selection.timed,
            };
            self.nodes.entry(node.name.clone()).or_default().advance(cx, node, run, &mut turn);
        }
        let is_resting = verdict.is_some() || self.rests(cx, survey, control);
        match held_up {
            Some(waits) if !is_resting || is_retrying => waits.iter().for_each(|wait| cx.wait(None, wait)),
            None if !is_resting && !is_busy && may_start => self.selection.begin_next(cx, survey, header),
            _ => {}
        }
        self.limit_gate_wait(cx);
        is_busy |= !self.mark_nodes(cx, survey, !is_resting) || !self.in_progress.is_empty();

        let wait = cx.waits.iter().find(|(node, _)| node.is_none()).map(|(_, wait)| wait.clone());
        let is_same = |stored: &StatusReason| {
            wait.as_ref().is_some_and(|wait| StatusReason { from: stored.from, ..wait.into() } == *stored)
        };
        next.wait = header.wait.clone().filter(is_same).or_else(|| Some(StatusReason::since(wait.as_ref()?, cx.wall)));
        next.unfinished = survey.unfinished(header.attempt);
        next.pending = if options.action.is_some() { survey.pending.len() } else { header.pending };
        let awaits_window = self.in_progress.is_empty()
            && wait.is_some_and(|wait| ["WindowClosed", "WindowTooShort"].contains(&wait.code));
        next.driver = Some(renewed(cx, header, (is_resting && !is_busy) || awaits_window));
        if verdict.is_some() && !is_busy {
            (next.end, next.driver) = (verdict, None);
            next.wait = self.stop.as_ref().map(|stop| StatusReason::since(&stop.explain(), cx.wall));
        }
    }

    /// Whether the run is paused or outside its windows.
    pub(super) fn rests(&self, cx: &mut RunContext, survey: &Survey, control: RunControl) -> bool {
        let options = cx.options;
        if control == RunControl::Pause {
            cx.wait(None, &MaintenanceReason::Paused { run: options.name.clone(), is_resource: !options.is_command() });
        } else if let Some((reason, opens)) = pacing::closed_window(survey, &options.windows, cx.wall) {
            cx.wait(None, &reason);
            opens.into_iter().for_each(|opens| _ = cx.reached(opens));
        } else {
            return false;
        }
        true
    }

    fn limit_gate_wait(&mut self, cx: &mut RunContext) {
        let closed = cx.waits.iter().map(|(_, wait)| wait).find(|wait| MaintenanceReason::is_gate(wait.code)).cloned();
        self.gate_closed_since = closed.as_ref().map(|_| self.gate_closed_since.unwrap_or(cx.now));
        if let Some((wait, since)) = closed.zip(self.gate_closed_since).filter(|_| cx.options.is_command())
            && (wait.waiting_helps == Some(WaitingHelps::No) || cx.elapsed(since, cx.config.settings.gate_timeout.0))
        {
            let waited = Duration::from_secs(between(since, cx.now).as_secs());
            self.stop = Some(MaintenanceReason::GateTimeout { waited, why: wait.message });
            cx.elapsed(cx.now, Duration::from_millis(1));
        }
    }
}
