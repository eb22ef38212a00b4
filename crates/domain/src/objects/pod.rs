use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::Speaker;
use super::{Node, Placement, Timing};
use crate::metadata::{Key, Labels, Owner, Uid, WorkloadRef};
use crate::record::{PodRecord, Stored};
use crate::taint::Taint;

/// Set to `"false"` on a PDB, its namespace, one of its pods or anything that controls one.
pub const OPT_OUT_KEY: &str = "ebbtide.dev/repair";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Uid,
    /// `resourceVersion`, compared for equality only.
    pub version: String,
    pub node: Option<String>,
    pub labels: Labels,
    /// Only those named in [`Pod::ANNOTATIONS`].
    pub annotations: BTreeMap<String, String>,
    /// The controlling owner.
    pub owner: Option<Owner>,
    pub phase: PodPhase,
    pub ready: bool,
    /// It is unready only because ebbtide has written so, with [`Pod::LEFT_SERVICES_REASON`].
    pub left_services: bool,
    pub started: Option<Timestamp>,
    /// When the oldest of its running containers started, by its node's clock.
    pub running_since: Option<Timestamp>,
    /// `deletionTimestamp`, which is the end of the grace period.
    pub deleting: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub grace_seconds: u32,
    pub mirror: bool,
    /// Its `restartPolicy` is not Always.
    pub runs_to_completion: bool,
    pub empty_dir: bool,
    pub host_network: bool,
    /// It shares the host's processes, or has a hostPath volume.
    pub uses_host: bool,
    /// A readiness gate shows that a load balancer of AWS or GKE has it as an IP target.
    pub is_ip_target: bool,
    /// The announcer of routes that it looks like.
    pub speaker: Option<Speaker>,
    pub addresses: Vec<IpAddr>,
    pub priority: i32,
    pub tolerations: Vec<Toleration>,
    pub placement: Arc<Placement>,
    pub timing: Timing,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// The scheduler's message, while it finds no node for the pod.
    pub unschedulable: Option<String>,
    pub undo: Stored<PodRecord>,
}

/// One pod, and never a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodRef {
    pub key: Key,
    pub uid: Uid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

/// An empty key or effect matches all; no value means the operator `Exists`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: String,
    /// For the operators `Gt` and `Lt`: how the taint's number must compare with this one's.
    pub comparison: Option<Ordering>,
}

impl Pod {
    pub const DRAIN_ORDER: &str = "ebbtide.dev/drain-order";
    pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
    pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
    pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    pub const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
    pub const ANNOTATIONS: &[&str] = &[
        Self::DRAIN_ORDER,
        Self::DO_NOT_DISRUPT,
        Self::DELETION_COST,
        Self::SAFE_TO_EVICT,
        Self::INDEX_FAILURES,
        OPT_OUT_KEY,
    ];
    pub const TEMPLATE_HASH: &str = "pod-template-hash";
    /// The reason of the Ready=False that takes a pod out of its Services before its eviction.
    pub const LEFT_SERVICES_REASON: &str = "EvictionByEbbtide";

    /// The priority of `system-cluster-critical`.
    pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;

    pub fn reference(&self) -> PodRef {
        PodRef { key: self.key.clone(), uid: self.uid.clone() }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// Ready, and not on its way out.
    pub fn is_healthy(&self) -> bool {
        self.ready && self.deleting.is_none()
    }

    /// Whether it would be ready, had ebbtide not taken it out of its Services.
    pub fn can_serve(&self) -> bool {
        self.ready || self.left_services
    }

    /// Whether it is a DaemonSet's or a static pod, which has no replacement on another node.
    pub fn belongs_to_node(&self) -> bool {
        self.mirror || self.daemon_set().is_some()
    }

    /// Whether it is a DaemonSet's or a static pod that works on its node, and not for the clients of a cluster IP.
    pub fn is_node_agent(&self) -> bool {
        self.belongs_to_node() && (self.host_network || self.uses_host)
    }

    /// For a pod that belongs to its node, the name that it keeps when it is replaced: its DaemonSet's, or a static
    /// pod's own.
    pub fn name_on_node(&self) -> Option<Key> {
        self.daemon_set().or_else(|| self.mirror.then(|| self.key.clone()))
    }

    pub fn is_critical(&self) -> bool {
        self.priority >= Self::CRITICAL_PRIORITY
    }

    /// Whether a node may be unable to carry traffic without it.
    pub fn is_infrastructure(&self) -> bool {
        self.host_network || self.is_critical()
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && toleration.value.as_ref().is_none_or(|value| {
                    match (value.parse::<i64>(), taint.value.parse::<i64>()) {
                        _ if toleration.comparison.is_none() => *value == taint.value,
                        (Ok(bound), Ok(number)) => toleration.comparison == Some(number.cmp(&bound)),
                        _ => false,
                    }
                })
        })
    }

    /// Its controlling owner, if that is one of the built-in kinds that keep a set of pods running.
    pub fn workload(&self) -> Option<WorkloadRef> {
        WorkloadRef::of(&self.key, self.owner.as_ref()?)
    }

    /// The Job that controls it.
    pub fn job(&self) -> Option<Key> {
        let owner = self.owner.as_ref().filter(|owner| owner.api_version == "batch/v1" && owner.kind == "Job")?;
        Some(self.key.sibling(&owner.name))
    }

    /// The PersistentVolumeClaims that its replacement would have too.
    pub fn lasting_claims(&self) -> impl Iterator<Item = Key> {
        let is_ephemeral = |claim: &str| {
            let volume = claim.strip_prefix(&self.key.name).and_then(|rest| rest.strip_prefix('-'));
            volume.is_some_and(|volume| self.placement.ephemeral_volumes.iter().any(|name| name == volume))
        };
        self.claims.iter().filter(move |claim| !is_ephemeral(claim)).map(|claim| self.key.sibling(claim))
    }

    /// Only a DaemonSet's or a static pod counts, so that no tenant's pod can pass for a speaker.
    pub fn trusted_speaker(&self) -> Option<Speaker> {
        self.speaker.filter(|_| self.host_network && !self.is_finished() && self.belongs_to_node())
    }

    pub fn daemon_set(&self) -> Option<Key> {
        match self.workload()? {
            WorkloadRef::DaemonSet(key) => Some(key),
            _ => None,
        }
    }

    /// Whether it is not healthy, and the state of some node could be the reason.
    pub fn may_wait_for_node(&self) -> bool {
        !self.is_healthy() && !self.is_finished() && (self.node.is_some() || self.unschedulable.is_some())
    }

    /// Whether its node selector and required node affinity admit `node`.
    pub fn selects_node(&self, node: &Node) -> bool {
        self.placement.node_selector.matches(&node.labels) && self.placement.node_affinity.matches(node)
    }

    /// The taints that keep it off `node`.
    pub fn repelled_by<'n>(&self, node: &'n Node) -> impl Iterator<Item = &'n Taint> {
        node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule" && !self.tolerates(taint))
    }
}
