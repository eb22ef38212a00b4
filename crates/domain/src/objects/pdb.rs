use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pod;
use crate::metadata::{Key, Owner, Selector};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pdb {
    pub key: Key,
    /// `resourceVersion`, compared for equality only.
    pub version: String,
    /// The controlling owner.
    pub owner: Option<Owner>,
    /// `None` selects nothing, and an empty selector the whole namespace.
    pub selector: Option<Selector>,
    /// `None` when neither field is set.
    pub rule: Option<PdbRule>,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allow_unhealthy: bool,
    pub status: PdbStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PdbRule {
    MinAvailable(Amount),
    MaxUnavailable(Amount),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PdbStatus {
    /// `observedGeneration` is behind `generation`.
    pub outdated: bool,
    pub allowed: i32,
    pub healthy: u32,
    pub desired: u32,
    pub expected: u32,
    /// The names in `disruptedPods`.
    pub disrupted: BTreeSet<String>,
    /// The message of a `DisruptionAllowed` condition whose reason is `SyncFailed`.
    pub sync_failure: Option<String>,
}

impl Pdb {
    /// Whether it would refuse a healthy pod's eviction, if it selected one.
    pub fn is_closed(&self) -> bool {
        self.status.outdated || self.status.allowed <= 0
    }

    /// Whether `expected` comes from its pods' owner. Under a whole `minAvailable`, it only counts the pods that exist.
    pub fn knows_replicas(&self) -> bool {
        !matches!(self.rule, None | Some(PdbRule::MinAvailable(Amount::Count(_)))) && self.status.expected > 0
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.key.namespace == pod.key.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

impl Amount {
    /// PDBs and `maxSurge` both round a percentage up.
    pub fn of(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl fmt::Display for PdbRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MinAvailable(amount) => write!(f, "minAvailable: {amount}"),
            Self::MaxUnavailable(amount) => write!(f, "maxUnavailable: {amount}"),
        }
    }
}
