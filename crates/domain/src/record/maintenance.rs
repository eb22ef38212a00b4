//! The state of maintenance runs, in a Node's `ebbtide.dev/maintenance` annotation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Driver, Record, Recovery, Serving, Verdict};
use crate::explanation::StatusReason;
use crate::metadata::Key;
use crate::objects::{Node, Pod};
use crate::snapshot::Snapshot;

pub const MAINTENANCE_KEY: &str = "ebbtide.dev/maintenance";
/// The agent's annotation, with the ID of the boot in which it saw the sentinel file.
pub const REBOOT_REQUIRED_KEY: &str = "ebbtide.dev/reboot-required";
/// How many runs that are over a node remembers.
const KEPT_RUNS: usize = 8;

/// Both maps are by the name of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MaintenanceRecord {
    /// What each run has done to this node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<String, NodeRun>,
    /// The state of a run as a whole, which one of its nodes holds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub runs: BTreeMap<String, RunHeader>,
    /// When the newest entry that was pruned from `nodes` had ended. A run that began earlier may have done this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forgotten: Option<Timestamp>,
}

impl Record for MaintenanceRecord {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunHeader {
    /// The UID of its `Maintenance`, or empty for a command.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    /// The user or the resource that runs it.
    pub by: String,
    pub action: String,
    pub began: Timestamp,
    /// When the newest Node was created, as the run began. Later ones do not join it.
    pub newest_node: Option<Timestamp>,
    /// The nodes that were not Ready as the run began.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub not_ready: BTreeSet<String>,
    /// The nodes whose deletion counts as a failure: those whose action is due or has begun, and those that have
    /// failed, with the attempt in which they did.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unfinished: BTreeMap<String, Option<u32>>,
    /// What those nodes' workloads had, because a deleted Node takes its record with it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, ReadyCounts>,
    /// Grows whenever a person asks for the failed nodes to be tried again.
    pub attempt: u32,
    /// The generation of the resource that `attempt` was last raised for.
    pub generation: i64,
    pub control: RunControl,
    /// How many of its nodes have not been begun.
    pub pending: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    /// Why no further node is being taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<StatusReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<RunEnd>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RunControl {
    #[default]
    Run,
    Pause,
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum RunEnd {
    /// Every node is done.
    Done,
    /// Every node is done but those that were skipped.
    Incomplete,
    /// A node has failed, or the run could not go on.
    Failed,
    Cancelled,
    Interrupted,
}

/// One node's way through one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRun {
    /// As in [`RunHeader`], so that a new resource of the same name starts afresh.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    pub stages: Vec<StageStart>,
    /// The workloads and PDBs that have a pod which can only run on this node.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pinned: BTreeSet<String>,
    /// How many healthy pods each PDB had that covers an operator's pod here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub healthy: BTreeMap<Key, u32>,
    /// The operators' workloads that have a pod here for which no PDB knows how many there should be.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owned: Vec<OwnedPods>,
    /// A copy from its drains' records until the node is done, because anyone's restore removes those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    /// One process took it from its drain to its end with no failure, so its time says how long a node takes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub timed: bool,
    pub boot_before: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub boot_after: String,
    /// It is written before the action starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<ActionRecord>,
    /// The end of what the action printed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Verdict>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<StatusReason>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<StatusReason>,
    /// The longest waits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<StatusReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<RunFailure>,
}

/// How many ready pods a node's workloads had before its drain, as in [`NodeRun`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadyCounts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub serving: Vec<Serving>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub healthy: BTreeMap<Key, u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owned: Vec<OwnedPods>,
}

/// How many ready pods a custom resource had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnedPods {
    pub kind: String,
    pub name: Key,
    pub ready: u32,
}

impl OwnedPods {
    /// Such as `Cluster shop/db`.
    pub fn owner(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    /// Complete once every pod of its namespace is in `snapshot`.
    pub fn pods<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Pod> {
        let is_its = |pod: &&Pod| {
            pod.key.namespace == self.name.namespace
                && pod.owner.as_ref().is_some_and(|owner| owner.kind == self.kind && owner.name == self.name.name)
        };
        snapshot.pods.values().map(AsRef::as_ref).filter(is_its).filter(|pod| !pod.is_finished())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageStart {
    pub stage: NodeStage,
    pub at: Timestamp,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum NodeStage {
    Draining,
    Acting,
    Rebooting,
    Restoring,
    Recovering,
    Done,
    /// The drain is being undone, before any action.
    Undoing,
    /// Back in service without its action having succeeded.
    Released,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ActionRecord {
    /// The only process that may start a command.
    pub driver: String,
    /// Tells this action from another that is later given the same run's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fingerprint: String,
    pub time_limit: Timestamp,
    /// Only a new boot ID proves it.
    pub reboots: bool,
    /// It is ebbtide's own reboot, which does nothing in another boot than the recorded one.
    pub is_reboot: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Key>,
    /// The pod has been seen, so it is never created again.
    pub pod_seen: bool,
    pub pod_deleted: bool,
    /// The command exited with 0, or the pod succeeded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub succeeded: bool,
    /// It failed and a person restored the node, which is released once its workloads have recovered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunFailure {
    /// As in [`RunHeader`], when it failed.
    pub attempt: u32,
    #[serde(flatten)]
    pub reason: StatusReason,
}

/// If two processes began a run at once on different nodes, the first node by name counts.
pub fn find_header<'a>(nodes: &'a BTreeMap<String, Node>, run: &str) -> Option<(&'a Node, &'a RunHeader)> {
    nodes.values().find_map(|node| Some((node, node.maintenance.get()?.runs.get(run)?)))
}

impl RunHeader {
    /// The unfinished nodes that were deleted or replaced. One counts until a person asks for another attempt.
    pub fn gone_nodes(&self, run: &str, nodes: &BTreeMap<String, Node>) -> BTreeSet<String> {
        let has_record = |node: &Node| node.maintenance_runs().any(|(name, _)| name == run);
        let counted = self.unfinished.iter().filter(|(_, failed_in)| failed_in.is_none_or(|it| it == self.attempt));
        counted.map(|(name, _)| name).filter(|name| !nodes.get(*name).is_some_and(has_record)).cloned().collect()
    }
}

impl NodeRun {
    pub fn stage(&self) -> NodeStage {
        self.stages.last().map_or(NodeStage::Draining, |start| start.stage)
    }

    pub fn stage_since(&self) -> Timestamp {
        self.stages.last().map(|start| start.at).unwrap_or_default()
    }

    pub fn began(&self) -> Timestamp {
        self.stages.first().map(|start| start.at).unwrap_or_default()
    }

    /// Whether the node is back in service, with nothing left to do.
    pub fn is_over(&self) -> bool {
        matches!(self.stage(), NodeStage::Done | NodeStage::Released)
    }

    pub fn is_verified(&self) -> bool {
        [self.drained, self.restored] == [Some(Verdict::Verified); 2]
    }

    /// Whether its action has begun, and has not been given up.
    pub fn has_acted(&self) -> bool {
        self.action.as_ref().is_some_and(|action| !action.abandoned)
    }

    /// Whether the deletion of its Node counts as a failure.
    pub fn is_unfinished(&self) -> bool {
        self.failure.is_some() || (self.action.is_some() && !self.is_over())
    }

    /// Whether the machine may go off at any moment.
    pub fn is_in_action(&self) -> bool {
        self.failure.is_none() && matches!(self.stage(), NodeStage::Acting | NodeStage::Rebooting)
    }

    /// Whether a process should be working on the node.
    pub fn is_in_progress(&self) -> bool {
        !self.is_over() && (self.failure.is_none() || self.stage() == NodeStage::Undoing)
    }
}

impl MaintenanceRecord {
    /// Whether one more header would push no other out.
    pub fn has_room(&self) -> bool {
        self.runs.len() < KEPT_RUNS
    }

    /// Forgets the oldest runs that are over, so that the annotation stays small. The header of `writer` stays, because
    /// that run must see its own end.
    pub fn prune(&mut self, writer: &str) {
        /// Returns the time of the newest entry that it drops.
        fn drop_oldest<T>(entries: &mut BTreeMap<String, T>, ended: fn(&T) -> Option<Timestamp>) -> Option<Timestamp> {
            let mut over = Vec::from_iter(entries.iter().filter_map(|(name, it)| Some((ended(it)?, name.clone()))));
            over.sort();
            over.truncate(over.len().saturating_sub(KEPT_RUNS));
            over.iter().for_each(|(_, name)| drop(entries.remove(name)));
            over.last().map(|(time, _)| *time)
        }
        let dropped = drop_oldest(&mut self.nodes, |run| (!run.is_in_progress()).then(|| run.stage_since()));
        self.forgotten = self.forgotten.max(dropped);
        let own = self.runs.remove_entry(writer);
        drop_oldest(&mut self.runs, |header| header.end.map(|_| header.began));
        self.runs.extend(own);
    }
}
