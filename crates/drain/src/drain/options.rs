//! The options of one drain.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_domain::{CLI_HOLDER, DryRun, Identity, Key, Pod, Selector, Service, Uid};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::surge::SurgeMode;
use crate::targets::Targets;

#[derive(Clone, Debug)]
pub struct DrainOptions {
    pub targets: Targets,
    pub extent: Extent,
    /// Whether a node that Karpenter is draining is only withdrawn, and its evictions left to Karpenter.
    pub yields_to_karpenter: bool,
    pub force: bool,
    pub ignore_daemon_sets: bool,
    pub delete_empty_dir: bool,
    /// Whether pods that only `force` or `delete_empty_dir` allows to be evicted stay as long as they safely can.
    pub spares_pods: bool,
    pub grace_seconds: Option<u32>,
    pub timeout: Option<Duration>,
    pub pod_selector: Option<Selector>,
    pub disable_eviction: bool,
    pub skip_wait_for_delete: Option<Duration>,
    pub dry_run: Option<DryRun>,
    pub allow_outage: AllowOutage,
    pub wait_ready: bool,
    /// Record how many ready pods each workload has, for a restore that waits for them.
    pub counts_ready: bool,
    pub jobs: JobMode,
    /// Whether the other pods are evicted while one can never be: when the machine may stop at any moment, and in a
    /// forecast, to see what comes next.
    pub passes_blocked_pods: bool,
    pub own_pod: OwnPod,
    /// How routes show those of the targets whose Node is deleted already.
    pub deleted_nodes: BTreeMap<String, Identity>,
    pub surge: SurgeMode,
    pub max_surge: usize,
    pub max_parallel: usize,
    pub deadline: Option<Timestamp>,
    pub isolate: bool,
    pub skipped_witnesses: Vec<String>,
    /// Whether an unverified result is a failure.
    pub require_verified: bool,
    /// For whom, and why, the nodes are drained. Both go into the undo record.
    pub holder: String,
    pub reason: String,
}

/// How much of a drain is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Extent {
    #[default]
    Drain,
    Withdraw,
    Cordon,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum JobMode {
    // Waits for the pods whose eviction would fail their Job, and for those that are not safe to evict.
    #[default]
    Auto,
    Wait,
    Evict,
}

/// What is known of the pod in which this process runs.
#[derive(Clone, Debug, Default)]
pub struct OwnPod {
    pub uid: Option<Uid>,
    pub name: Option<String>,
    pub namespace: Option<String>,
}

impl OwnPod {
    pub fn is(&self, pod: &Pod) -> bool {
        self.uid.as_ref() == Some(&pod.uid)
            || (self.name.as_ref() == Some(&pod.key.name)
                && self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.key.namespace))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AllowOutage {
    Everything,
    /// These Services and StatefulSets.
    Named(BTreeSet<Key>),
}

impl DrainOptions {
    pub const DEFAULT_MAX_SURGE: usize = 10;
    pub const MAX_REASON_CHARACTERS: usize = 500;

    /// With every option at its default.
    pub fn new(targets: Targets) -> Self {
        Self {
            targets,
            extent: Extent::Drain,
            yields_to_karpenter: false,
            force: false,
            ignore_daemon_sets: false,
            delete_empty_dir: false,
            spares_pods: false,
            grace_seconds: None,
            timeout: None,
            pod_selector: None,
            disable_eviction: false,
            skip_wait_for_delete: None,
            dry_run: None,
            allow_outage: AllowOutage::Named(BTreeSet::new()),
            wait_ready: false,
            counts_ready: false,
            jobs: JobMode::Auto,
            passes_blocked_pods: false,
            own_pod: OwnPod::default(),
            deleted_nodes: BTreeMap::new(),
            surge: SurgeMode::Auto,
            max_surge: Self::DEFAULT_MAX_SURGE,
            max_parallel: 1,
            deadline: None,
            isolate: false,
            skipped_witnesses: Vec::new(),
            require_verified: false,
            holder: CLI_HOLDER.into(),
            reason: String::new(),
        }
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.pod_selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
    }

    /// Whether the drain must fail rather than take `service` down.
    pub(crate) fn protects(&self, service: &Service) -> bool {
        let allowed = match &self.allow_outage {
            AllowOutage::Everything => true,
            AllowOutage::Named(services) => services.contains(&service.key),
        };
        service.is_external() && !allowed && !service.allows_outage
    }
}
