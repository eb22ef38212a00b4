//! The result of a run, from which its text, JSON and HTML are rendered.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_domain::duration::stepped;
use ebbtide_domain::{Explanation, NodeRun, NodeStage, RunEnd, RunHeader, StageStart, StatusReason, Verdict};
use ebbtide_drain::NodeWait;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::node::NodeWork;
use super::request::{RequestKind, Requests};
use super::survey::Survey;
use super::{MaintenanceOptions, MaintenanceReason, MaintenanceResponse};

/// The result of `ebbtide maintain`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceReport {
    pub run: String,
    pub action: String,
    /// Null while the run goes on.
    pub outcome: Option<RunEnd>,
    /// Every node is done, with a verified drain and a verified restore.
    pub verified: bool,
    /// When the run first began, in any process.
    pub started: Timestamp,
    pub finished: Timestamp,
    /// Those that concern no single node.
    pub problems: Vec<Explanation>,
    /// Why no further node is being begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<StatusReason>,
    /// In the order in which they were begun.
    pub nodes: Vec<NodeResult>,
    /// For `--dry-run`, where the rest of the report tells of the simulated run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<MaintenanceForecast>,
    #[serde(skip)]
    pub header: Option<RunHeader>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct MaintenanceForecast {
    /// The nodes that would be out of service at the same time.
    pub rounds: Vec<Vec<String>>,
    pub seconds: f64,
    pub assumptions: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub name: String,
    /// Its value of the `--by` label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    pub outcome: NodeOutcome,
    /// Each stage lasts until the next begins.
    pub stages: Vec<StageStart>,
    /// Its boot ID before the action, and any new one after it.
    pub boots: Vec<String>,
    /// The verdict of its drain.
    pub drained: Option<Verdict>,
    /// The verdict of its restore.
    pub restored: Option<Verdict>,
    pub unverified: Vec<StatusReason>,
    /// The longest waits that have ended.
    pub waits: Vec<StatusReason>,
    /// Why it failed or was skipped, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<StatusReason>,
    pub warnings: Vec<StatusReason>,
    /// The last 64 KiB that the action printed, or the last 2 KiB if another process ran it.
    pub output: String,
}

impl NodeResult {
    pub fn is_verified(&self) -> bool {
        [self.drained, self.restored] == [Some(Verdict::Verified); 2]
    }

    /// Whether the run has done anything to it. A deleted Node may have taken its stages with it.
    pub fn was_begun(&self) -> bool {
        !self.stages.is_empty() || self.outcome == NodeOutcome::Failed
    }

    /// Each stage with its end, where that is known.
    pub fn spans(&self, now: Timestamp) -> impl Iterator<Item = (&StageStart, Timestamp)> {
        let end =
            if self.outcome == NodeOutcome::Failed { self.reason.as_ref().and_then(|why| why.from) } else { Some(now) };
        self.stages.iter().zip(self.stages.iter().skip(1).map(|next| next.at).chain(end))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum NodeOutcome {
    Done,
    InProgress,
    Failed,
    Skipped,
    #[default]
    Pending,
}

impl NodeOutcome {
    pub const ALL: [Self; 5] = [Self::Done, Self::InProgress, Self::Failed, Self::Skipped, Self::Pending];
}

pub(super) struct ReportInput<'a> {
    pub options: &'a MaintenanceOptions,
    pub survey: &'a Survey<'a>,
    pub work: &'a BTreeMap<String, NodeWork>,
    pub requests: &'a Requests,
    pub waiting: &'a BTreeMap<NodeWait, Timestamp>,
    pub warnings: &'a BTreeSet<NodeWait>,
    pub problems: Vec<MaintenanceReason>,
    pub end: Option<RunEnd>,
    pub offset: SignedDuration,
    pub now: Timestamp,
}

impl ReportInput<'_> {
    fn main_wait(&self, node: Option<&str>) -> Option<StatusReason> {
        let waits = self.waiting.iter().filter(|((of, _), _)| of.as_deref() == node);
        StatusReason::main(waits.map(|((_, wait), since)| (wait, stepped(*since, self.offset))))
    }

    fn output(&self, node: &str) -> Option<String> {
        match self.requests.last(node, RequestKind::RunCommand).map(|last| &last.response) {
            Some(MaintenanceResponse::Ran { output, .. }) => Some(output.clone()),
            _ => self.work.get(node)?.output.clone(),
        }
    }

    fn begun(&self, name: &str, run: &NodeRun) -> NodeResult {
        let skipped = |reason: MaintenanceReason| (NodeOutcome::Skipped, Some((&reason.explain()).into()));
        let is_back = || self.survey.begun.iter().any(|(node, _)| node.name == name && node.undo.is_absent());
        let (outcome, reason) = match (&run.failure, run.stage()) {
            // A restore deals with a failed drain or action, but not with workloads that are still short.
            (Some(failure), _)
                if self.end == Some(RunEnd::Cancelled) && is_back() && failure.reason.code != "NotRecovered" =>
            {
                (NodeOutcome::Skipped, Some(StatusReason { fix: None, ..failure.reason.clone() }))
            }
            (Some(failure), _) => (NodeOutcome::Failed, Some(failure.reason.clone())),
            _ if self.options.was_done_otherwise(run) => skipped(MaintenanceReason::DoneOtherwise),
            (None, NodeStage::Done) => (NodeOutcome::Done, None),
            (None, NodeStage::Released) => skipped(MaintenanceReason::PutBack),
            (None, _) => (NodeOutcome::InProgress, self.main_wait(Some(name))),
        };
        let warnings = self.warnings.iter().filter(|(node, _)| node.as_deref() == Some(name));
        NodeResult {
            name: name.into(),
            group: None,
            outcome,
            stages: run.stages.clone(),
            boots: [&run.boot_before, &run.boot_after].into_iter().filter(|id| !id.is_empty()).cloned().collect(),
            drained: run.drained,
            restored: run.restored,
            unverified: run.unverified.clone(),
            waits: run.waits.clone(),
            reason,
            warnings: run.warnings.iter().cloned().chain(warnings.map(|(_, warning)| warning.into())).collect(),
            output: self.output(name).unwrap_or_else(|| run.output.clone()),
        }
    }
}

impl MaintenanceReport {
    pub(super) fn new(input: &ReportInput) -> Self {
        let ReportInput { options, survey, .. } = input;
        let failed = |reason: &MaintenanceReason| Some(StatusReason::from(&reason.explain()));
        let begun = survey.begun.iter().map(|(node, run)| (*node, input.begun(&node.name, run)));
        let skipped = survey.skipped.iter().map(|(node, reason)| {
            (*node, NodeResult { outcome: NodeOutcome::Skipped, reason: failed(reason), ..NodeResult::default() })
        });
        let others = skipped.chain(survey.pending.iter().map(|node| (*node, NodeResult::default())));
        let mut nodes = Vec::from_iter(begun.chain(others).map(|(node, result)| NodeResult {
            name: node.name.clone(),
            group: options.group(node).cloned(),
            ..result
        }));
        nodes.extend(survey.gone.iter().map(|name| NodeResult {
            name: name.clone(),
            group: input.work.get(name).and_then(|work| work.group.clone()),
            outcome: NodeOutcome::Failed,
            reason: failed(&MaintenanceReason::NodeGone),
            ..input.work.get(name).map(|work| input.begun(name, &work.run)).unwrap_or_default()
        }));
        nodes.sort_by_key(|node| node.stages.first().map_or(Timestamp::MAX, |start| start.at));

        let (header, finished) = (survey.header.as_ref(), stepped(input.now, input.offset));
        Self {
            run: options.name.clone(),
            action: options
                .action
                .as_ref()
                .map(|it| &it.name)
                .or(header.map(|it| &it.action))
                .cloned()
                .unwrap_or_default(),
            outcome: input.end,
            verified: input.end == Some(RunEnd::Done) && nodes.iter().all(NodeResult::is_verified),
            started: header.map_or(finished, |header| header.began),
            finished,
            problems: input.problems.iter().map(MaintenanceReason::explain).collect(),
            wait: input.main_wait(None),
            nodes,
            forecast: None,
            header: header.cloned(),
        }
    }

    pub fn count(&self, outcome: NodeOutcome) -> usize {
        self.nodes.iter().filter(|node| node.outcome == outcome).count()
    }

    /// Such as `3 of 12 nodes done, 1 failed`.
    pub fn tally(&self) -> String {
        let others = [
            (NodeOutcome::InProgress, "in progress"),
            (NodeOutcome::Failed, "failed"),
            (NodeOutcome::Skipped, "skipped"),
        ];
        let others =
            others.map(|(outcome, word)| (self.count(outcome), word)).into_iter().filter(|(count, _)| *count > 0);
        let others: String = others.map(|(count, word)| format!(", {count} {word}")).collect();
        format!("{} of {} nodes done{others}", self.count(NodeOutcome::Done), self.nodes.len())
    }

    /// Why the run does not go on without a person: a failure, or a closed gate.
    pub fn stall(&self) -> Option<StatusReason> {
        let failed = self.nodes.iter().filter(|node| node.outcome == NodeOutcome::Failed);
        let failure = failed.filter_map(|node| {
            let reason = node.reason.clone()?;
            Some(StatusReason {
                message: format!("{}: {}", node.name, reason.message),
                object: Some(node.name.clone()),
                ..reason
            })
        });
        let gate = self.wait.clone().filter(|wait| MaintenanceReason::is_gate(&wait.code));
        failure.chain(self.problems.iter().map(StatusReason::from)).chain(gate).next()
    }
}
