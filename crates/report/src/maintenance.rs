//! A maintenance run as text: while it goes on, and at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_control::maintenance::{MaintenanceForecast, MaintenanceReport, NodeOutcome, NodeResult};
use ebbtide_domain::duration::{between, show};
use ebbtide_domain::{NodeStage, RunEnd, StatusReason};
use ebbtide_drain::Unproven;
use indicatif::ProgressBar;
use jiff::Timestamp;

use crate::lines::{elapsed, explained, explanation};
use crate::progress::live_area;
use crate::{ERROR, WARNING, columns, plain, to_stderr};

/// Shorter waits are part of every node's turn.
const MIN_LOGGED_WAIT: Duration = Duration::from_secs(10);
const ALWAYS_LOGGED: [&str; 3] = ["Paused", "WindowClosed", "GateClosed"];
const FAILED_OUTPUT_LINES: usize = 10;

/// Where a node stands, in a few words.
pub(crate) fn state(node: &NodeResult, is_forecast: bool) -> String {
    match (node.outcome, node.stages.last()) {
        (NodeOutcome::Done, _) if is_forecast => "nothing in the way".into(),
        (NodeOutcome::Done, _) if node.is_verified() => "done, verified".into(),
        (NodeOutcome::Done, _) => "done, unverified".into(),
        (NodeOutcome::Failed, _) if is_forecast => "would fail".into(),
        (NodeOutcome::Failed, _) => "failed".into(),
        (NodeOutcome::Skipped, _) => "skipped".into(),
        (NodeOutcome::InProgress, Some(start)) => start.stage.to_string(),
        (NodeOutcome::InProgress | NodeOutcome::Pending, _) => "not begun".into(),
    }
}

/// What is worth a line in a log, by node. The run as a whole has an empty name.
fn log_lines(report: &MaintenanceReport) -> BTreeMap<(&str, bool), String> {
    let is_long = |wait: &&StatusReason| {
        ALWAYS_LOGGED.contains(&wait.code.as_str())
            || wait.from.is_some_and(|from| between(from, report.finished) >= MIN_LOGGED_WAIT)
    };
    let mut lines = BTreeMap::new();
    lines.extend(report.wait.iter().filter(is_long).map(|wait| (("", true), format!("waiting: {}", wait.message))));
    for node in report.nodes.iter().filter(|node| node.outcome != NodeOutcome::Pending) {
        let (name, is_working) = (node.name.as_str(), node.outcome == NodeOutcome::InProgress);
        let why = node.reason.as_ref().filter(|_| !is_working).map(|why| format!(": {}", why.message));
        lines.insert((name, false), format!("{name}: {}{}", state(node, false), why.unwrap_or_default()));
        let wait = node.reason.iter().filter(|_| is_working).filter(is_long);
        lines.extend(wait.map(|wait| ((name, true), format!("{name}: waiting: {}", wait.message))));
    }
    lines
}

/// One line for each change since `before`.
pub fn changes(before: Option<&MaintenanceReport>, now: &MaintenanceReport) -> Vec<String> {
    let known = before.map(log_lines).unwrap_or_default();
    // What an earlier process has ended is no news.
    let is_first = before.is_none_or(|before| before.nodes.is_empty());
    let ended = now.nodes.iter().filter(|node| is_first && node.was_begun());
    let ended =
        BTreeSet::from_iter(ended.filter(|node| node.outcome != NodeOutcome::InProgress).map(|node| &*node.name));
    log_lines(now)
        .into_iter()
        .filter(|(key, line)| known.get(key) != Some(line) && !ended.contains(key.0))
        .map(|(_, line)| plain(&line))
        .collect()
}

/// A live view on a terminal, and a line for each change.
pub struct RunView {
    live: Option<ProgressBar>,
    last: Option<MaintenanceReport>,
}

impl Default for RunView {
    fn default() -> Self {
        Self { live: live_area(), last: None }
    }
}

impl RunView {
    pub fn show(&mut self, report: MaintenanceReport) {
        let lines = changes(self.last.as_ref(), &report);
        let print =
            || lines.iter().for_each(|line| to_stderr(&format!("{} {line}", report.finished.strftime("%H:%M:%SZ"))));
        match &self.live {
            Some(bar) => {
                if !lines.is_empty() {
                    bar.suspend(print);
                }
                bar.set_message(live_view(&report));
            }
            None => print(),
        }
        self.last = Some(report);
    }
}

fn live_view(report: &MaintenanceReport) -> String {
    let row = |node: &NodeResult| {
        let since = node.stages.last().map(|start| elapsed(start.at, report.finished)).unwrap_or_default();
        let wait = node.reason.as_ref().map(|wait| plain(&wait.message)).unwrap_or_default();
        vec![format!("  {}", plain(&node.name)), state(node, false), since, wait]
    };
    let rows = Vec::from_iter(report.nodes.iter().filter(|node| node.outcome == NodeOutcome::InProgress).map(row));
    let head = format!("{}: {}, after {}", report.run, report.tally(), elapsed(report.started, report.finished));
    let wait = report.wait.iter().map(|wait| format!("  waiting: {}", plain(&wait.message)));
    Vec::from_iter([head].into_iter().chain(columns(&rows)).chain(wait)).join("\n")
}

/// How long the node spent in these stages.
fn time_in(node: &NodeResult, stages: &[NodeStage], end: Timestamp) -> String {
    let total = node
        .spans(end)
        .filter(|(start, _)| stages.contains(&start.stage) && node.outcome != NodeOutcome::Skipped)
        .map(|(start, to)| between(start.at, to))
        .reduce(Duration::saturating_add);
    total.map_or("-".into(), |total| show(Duration::from_secs(total.as_secs())))
}

/// For standard output: a row for each node, or the rounds of a dry run.
pub fn table(report: &MaintenanceReport) -> Vec<String> {
    if let Some(forecast) = &report.forecast {
        return rounds(forecast);
    }
    let row = |node: &NodeResult| {
        let time = |stages: &[NodeStage]| time_in(node, stages, report.finished);
        let began = node.stages.first().map_or("-".into(), |start| start.at.strftime("%m-%d %H:%M:%SZ").to_string());
        let boot = node.boots.get(1).map_or("-".into(), |id| plain(id).chars().take(8).collect());
        let [drain, action] = [time(&[NodeStage::Draining]), time(&[NodeStage::Acting, NodeStage::Rebooting])];
        vec![
            plain(&node.name),
            began,
            drain,
            action,
            time(&[NodeStage::Restoring, NodeStage::Recovering]),
            boot,
            state(node, false),
        ]
    };
    let head = ["NODE", "BEGAN", "DRAIN", "ACTION", "RECOVERY", "NEW BOOT", "RESULT"].map(String::from).to_vec();
    let rows = Vec::from_iter([head].into_iter().chain(report.nodes.iter().map(row)));
    if report.nodes.is_empty() { Vec::new() } else { columns(&rows) }
}

fn rounds(forecast: &MaintenanceForecast) -> Vec<String> {
    let rounds =
        forecast.rounds.iter().zip(1..).map(|(nodes, number)| plain(&format!("Round {number}: {}", nodes.join(", "))));
    rounds.chain([format!("Assumed: {}.", forecast.assumptions.join("; "))]).collect()
}

/// For standard error: what went wrong, and a last line with the outcome.
pub fn summary(report: &MaintenanceReport) -> Vec<String> {
    let is_forecast = report.forecast.is_some();
    let (mut texts, mut outputs) = (Vec::new(), Vec::new());
    for node in &report.nodes {
        let mut add =
            |rank: u8, label: &'static str, text: String| texts.push((node.name.as_str(), (rank, label, text)));
        node.warnings.iter().for_each(|why| add(0, WARNING, plain(&why.message)));
        let unverified = if is_forecast { "would be unverified" } else { "unverified" };
        for why in &node.unverified {
            let no_witness = Some(Unproven::NoWitness.explain()).filter(|it| it.code == why.code);
            add(1, "", format!("{unverified}: {}", explained(&no_witness.unwrap_or_else(|| explanation(why)))));
        }
        let why = node.reason.as_ref().map(|why| explained(&explanation(why))).unwrap_or_default();
        match node.outcome {
            NodeOutcome::Skipped => add(2, "", format!("skipped: {why}")),
            NodeOutcome::Failed if is_forecast => add(
                3,
                ERROR,
                why.replacen("the drain failed", "the drain would fail", 1).replacen("did not", "would not", 1),
            ),
            NodeOutcome::Failed if node.output.is_empty() => add(3, ERROR, why),
            NodeOutcome::Failed => {
                let output = Vec::from_iter(node.output.lines().map(|line| format!("    | {}", plain(line))));
                outputs.push(format!("{ERROR} {}: {why}", plain(&node.name)));
                outputs.extend_from_slice(&output[output.len().saturating_sub(FAILED_OUTPUT_LINES)..]);
            }
            _ => {}
        }
    }
    texts.sort_by(|(_, a), (_, b)| a.cmp(b));
    let line = |(mut nodes, (_, label, text)): (Vec<&str>, (u8, &str, String))| {
        nodes.dedup();
        format!("{label} {}: {text}", plain(&nodes.join(", "))).trim_start().to_owned()
    };
    let mut lines = Vec::from_iter(crate::waits::shared(texts).into_iter().map(line).chain(outputs));
    lines.extend(report.problems.iter().map(|problem| format!("{ERROR} {}", explained(problem))));
    let blocker = report.wait.iter().filter(|_| report.forecast.is_some() && report.outcome == Some(RunEnd::Failed));
    lines.extend(blocker.map(|wait| format!("{ERROR} it would wait: {}", explained(&explanation(wait)))));
    lines.push(outcome(report));
    lines
}

pub(crate) fn outcome(report: &MaintenanceReport) -> String {
    let (run, tally, took) = (&report.run, report.tally(), elapsed(report.started, report.finished));
    let again = format!("To go on, run the command again with --name {run}.");
    match (report.outcome, &report.forecast) {
        (Some(RunEnd::Done | RunEnd::Incomplete), Some(MaintenanceForecast { seconds, .. })) => {
            let nodes = report.nodes.len() - report.count(NodeOutcome::Skipped);
            let begins = report.nodes.iter().filter_map(|node| node.stages.first()).map(|start| start.at).min();
            let idle = begins.map(|begins| between(report.started, begins)).filter(|idle| *idle >= MIN_LOGGED_WAIT);
            let took = show(Duration::from_secs((*seconds as u64).saturating_sub(idle.unwrap_or_default().as_secs())));
            let wait = idle.and(begins).map(|begins| format!("wait until {begins:.0}, and ")).unwrap_or_default();
            format!("The run would {wait}take about {took} for {nodes} node(s). Nothing was changed.")
        }
        (_, Some(_)) => "The run would not finish. Nothing was changed.".into(),
        (Some(RunEnd::Done), _) => {
            format!("Run {run}: {tally} in {took}, {}.", if report.verified { "verified" } else { "unverified" })
        }
        (Some(RunEnd::Incomplete), _) if !report.nodes.iter().all(NodeResult::was_begun) => {
            format!("Run {run} is incomplete: {tally}. {again}")
        }
        (Some(RunEnd::Incomplete), _) => format!("Run {run} is incomplete: {tally}."),
        (Some(RunEnd::Cancelled), _) => {
            format!("Run {run} was cancelled, with {} node(s) done.", report.count(NodeOutcome::Done))
        }
        (Some(RunEnd::Failed), _) if report.problems.iter().any(|problem| problem.code == "RunTaken") => {
            format!("Run {run} goes on in another process: {tally}. ebbtide status shows it.")
        }
        (Some(RunEnd::Failed), _)
            if !report.nodes.iter().any(NodeResult::was_begun)
                && report.problems.iter().all(|problem| problem.code != "GateTimeout") =>
        {
            "The run was refused. No node was touched.".into()
        }
        (Some(RunEnd::Failed), _) => format!("Run {run} failed: {tally}. {again}"),
        (Some(RunEnd::Interrupted) | None, _) => format!("Run {run} was interrupted: {tally}. {again}"),
    }
}
