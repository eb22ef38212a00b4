//! The options of one restore.

use std::time::Duration;

use ebbtide_domain::{CLI_HOLDER, DryRun, Recovery};

use crate::reasons::Unproven;
use crate::targets::Targets;

#[derive(Clone, Debug)]
pub struct RestoreOptions {
    pub nodes: Selection,
    /// Whether to wait for the node and its network pods to be ready, and for the routes to return.
    pub wait: bool,
    /// Whether to wait for the workloads that lost a pod, too.
    pub wait_ready: bool,
    /// What the caller has kept of the only node's record. It is waited for even if the record is gone.
    pub recovery: Option<Recovery>,
    pub timeout: Option<Duration>,
    pub dry_run: Option<DryRun>,
    pub skipped_witnesses: Vec<String>,
    /// The holder to remove from each node's record. A node is restored when its last holder is removed.
    pub holder: String,
    pub release: Release,
    /// Whether an unverified result is a failure.
    pub require_verified: bool,
    /// A `renewTime` that the caller has just seen in the Lease of the only node. Any other shows a running kubelet.
    pub lease_seen: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Restore a node unless another drain holds it.
    Own,
    /// The same, and a single other user's drain is ended too, as is that of a user who is not known.
    OwnOrSole,
    /// Restore it whoever holds it.
    All,
    /// Restore nothing, and leave that to a later `ebbtide restore`.
    HandOver,
    /// Only take back the holder's deadline.
    Deadline,
}

#[derive(Clone, Debug)]
pub enum Selection {
    These(Targets),
    /// Every node with an undo record, or with a pod that has one.
    All,
    /// Those that someone has uncordoned without restoring them, or whose restore was cut short.
    Stale,
}

impl RestoreOptions {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

    /// With every option at its default.
    pub fn new(nodes: Selection) -> Self {
        Self {
            nodes,
            wait: true,
            wait_ready: false,
            recovery: None,
            timeout: Some(Self::DEFAULT_TIMEOUT),
            dry_run: None,
            skipped_witnesses: Vec::new(),
            holder: CLI_HOLDER.into(),
            release: Release::Own,
            require_verified: false,
            lease_seen: None,
        }
    }

    /// Why a witness that saw the withdrawal is not asked now.
    pub(super) fn missing_witness(&self, witness: &String) -> Unproven {
        if self.skipped_witnesses.contains(witness) {
            Unproven::SkippedWitness(witness.clone())
        } else {
            Unproven::AbsentWitness(witness.clone())
        }
    }
}
