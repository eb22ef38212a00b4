//! The undo record in a Node's `ebbtide.dev/undo` annotation.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Deadline, Holder, RecordList};
use crate::metadata::{Key, Uid, WorkloadRef};
use crate::objects::KubeVipMode;
use crate::taint::Taint;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    /// For whom the node is drained, by name.
    pub holders: BTreeMap<String, Holder>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deadlines: Vec<Deadline>,
    pub stage: Stage,
    /// Whether ebbtide set the cordon, and did not find it there.
    pub cordoned: bool,
    /// Whether the node is only withdrawn, and so is out of service with or without a cordon.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdraw_only: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, LabelUndo>,
    /// The taints that ebbtide added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// The configured levers whose command may have run.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub commands: BTreeSet<String>,
    /// By witness, the service prefixes that led to the node before it was withdrawn.
    #[serde(flatten, with = "super::paths")]
    pub paths: BTreeMap<String, BTreeSet<IpNet>>,
    /// By `traffic` witness, the Services whose steady traffic it saw stop.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub traffic: BTreeMap<String, BTreeSet<Key>>,
    /// The mode of a kube-vip that elects, kept because its lever removes the pod that shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kube_vip: Option<KubeVipMode>,
    /// The node's speaker ignores the exclude label. Kept for the same reason.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_label: bool,
    /// When the withdrawal was confirmed, or its timer ran out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<Timestamp>,
    /// The levers were pulled for NodePort Services alone, and the node announced nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_node_ports: bool,
    /// For the guard: the node is withdrawn, so other tools may evict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cleared: bool,
    /// The verdict of the last drain of the whole node, until a drain begins again or takes it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// Whether anyone was ever told that the machine may go off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reported: bool,
    /// The levers were lifted, and no witness has confirmed since which routes lead to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lifted: bool,
    /// The witnesses that have shown that they would see a route to the node.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub witnesses: BTreeSet<String>,
    /// The external and NodePort Services that have had a ready endpoint on the node.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub served: BTreeSet<Key>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub losses: BTreeSet<Loss>,
    /// The pods that came back in spite of the cordon, and are left there.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub returned: BTreeSet<Uid>,
    /// The addresses of the pods that go.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pod_addresses: BTreeSet<IpAddr>,
    /// The DaemonSets whose pod goes, and is awaited on restore.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub daemon_sets: BTreeSet<Key>,
    /// The StatefulSet members that this drain is taking. While one exists, no drain takes another of its set.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub members: BTreeSet<Uid>,
    /// The workloads that lose a pod, which `--wait-ready` waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serving: Vec<Serving>,
    /// The DaemonSets and static pods that were ready on the node, which a restore with `--wait-ready` waits for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub staying: BTreeSet<Key>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    /// The lists that were cut to fit. That something is not in one of them proves nothing.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub incomplete: BTreeSet<RecordList>,
}

impl NodeRecord {
    /// What a plain `kubectl uncordon` leaves behind.
    pub fn leftovers(&self) -> Vec<String> {
        let labels = self.labels.keys().map(|key| format!("label {key}"));
        let taints = self.taints.iter().map(|taint| format!("taint {}", taint.key));
        labels.chain(taints).chain(self.commands.iter().map(|name| format!("lever {name}"))).collect()
    }

    /// Whether a lever has been pulled, confirmed or not.
    pub fn has_lever(&self) -> bool {
        !self.labels.is_empty() || !self.commands.is_empty() || self.withdrawn.is_some()
    }

    /// Whether the node has routes to get back: a lever is in place, or was lifted and nobody has seen them since.
    pub fn was_withdrawn(&self) -> bool {
        self.lifted || !self.labels.is_empty() || !self.commands.is_empty()
    }

    /// The holders, and the owners of deadlines, who may still be waiting for the lease.
    pub fn owners(&self) -> impl Iterator<Item = &String> {
        self.holders.keys().chain(self.deadlines.iter().map(|deadline| &deadline.holder))
    }

    pub fn recovery(&self) -> Recovery {
        let since = self.holders.values().map(|holder| holder.since).min();
        Recovery { since, serving: self.serving.clone(), staying: self.staying.clone() }
    }

    /// Why its holders have it out of service.
    pub fn reasons(&self) -> String {
        let reasons = self.holders.values().map(|holder| holder.reason.as_str()).filter(|reason| !reason.is_empty());
        Vec::from_iter(reasons).join("; ")
    }

    pub fn describe_holders(&self) -> Vec<String> {
        self.holders.iter().map(|(name, holder)| holder.describe(name)).collect()
    }
}

/// A guarantee that a drain did not keep, recorded because the cluster's state no longer shows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Loss {
    /// This external Service was taken down, with consent.
    Outage(Key),
    /// Pods of this Service went while the node still announced it, with consent.
    LateLever(Key),
    /// This StatefulSet was left without a majority, with consent.
    Majority(Key),
    /// A member of a StatefulSet went, and the others could not be read.
    UncountedMembers,
    /// A deadline deleted pods whose eviction was refused.
    Override,
    /// A deadline left no time to confirm this.
    OutOfTime(String),
    /// Pods behind an external Service went after a withdrawal that was only timed.
    Timed,
    /// Pods were told to stop while traffic was still sent to them.
    EarlyStop(EarlyStop),
}

/// Why a pod without a preStop sleep could not leave its Services before it was told to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum EarlyStop {
    #[error("ebbtide may not write pods/status and poddisruptionbudgets/status, or read the endpoints")]
    Forbidden,
    #[error("another Service had no other ready endpoint")]
    LastEndpoint,
    #[error("under externalTrafficPolicy: Local, the node may still have had routes")]
    StillRouted,
    #[error("a PDB that needs no healthy pod refuses an unready one when it has no other")]
    OnlyHealthyPod,
    #[error("the deadline left no time")]
    Deadline,
    #[error("a cloud load balancer keeps an IP target registered until the pod is deleted")]
    IpTarget,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Cordoned, but not yet checked against other drains' claims.
    #[default]
    Claimed,
    Draining,
    Drained,
    Restoring,
}

/// `None` means that the label is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelUndo {
    pub was: Option<String>,
    pub wrote: Option<String>,
}

/// How many ready pods a workload had before the drain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serving {
    pub workload: WorkloadRef,
    /// `None` where the drain had no reason to read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<u32>,
}

/// The part of a node's record that says when its workloads have recovered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    /// When the drain began.
    pub since: Option<Timestamp>,
    pub serving: Vec<Serving>,
    pub staying: BTreeSet<Key>,
}

impl Recovery {
    /// Adds what a later drain of the node has found, which lacks the pods that the earlier one took.
    pub fn add(&mut self, later: Self) {
        self.since = self.since.or(later.since);
        self.staying.extend(later.staying);
        for new in later.serving {
            match self.serving.iter_mut().find(|known| known.workload == new.workload) {
                Some(known) => known.ready = known.ready.max(new.ready),
                None => self.serving.push(new),
            }
        }
    }
}

/// The boot in which the node was drained. After another, it tells a pod's old status from a new one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    pub id: String,
    /// Since when each DaemonSet pod and static pod had been running. Compared for equality only, because a clock can
    /// jump at a reboot.
    pub pods: BTreeMap<Uid, Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// Evidence shows that it is so.
    Verified,
    /// Nothing is known to be wrong, but a step was only timed, could not be seen, or cost something with consent.
    Unverified,
    /// After a drain, something still reaches the node or needs it. After a restore, the node is not back.
    Unsafe,
}
