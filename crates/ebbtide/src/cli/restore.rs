use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use ebbtide_domain::duration;
use ebbtide_drain::{Release, RestoreOptions, Selection};

use super::nodes::NodeFlags;
use super::values::{self, DryRunFlag, GoSwitch};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct RestoreFlags {
    #[command(flatten)]
    nodes: NodeFlags,
    /// The nodes that were uncordoned without a restore, or whose restore was interrupted
    #[arg(long, group = "which")]
    stale: bool,
    /// Every node that ebbtide has drained
    #[arg(long, group = "which")]
    all: bool,
    /// Restore the nodes even where another user or a Drain resource still holds them
    #[arg(long, go_switch = false)]
    force: bool,
    /// Do not wait for the node's kubelet and network pods, nor for its routes to return
    #[arg(long, go_switch = false)]
    no_wait: bool,
    /// Also wait until the workloads that lost a pod are ready, and the node's DaemonSet pods and static pods
    #[arg(long, go_switch = false, conflicts_with = "no_wait")]
    wait_ready: bool,
    /// Fail if the result is unverified
    #[arg(long, go_switch = false)]
    require_verified: bool,
    /// Give up after this long; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
    /// Continue without this witness, unverified; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip_witness: Vec<String>,
    /// Also write the result as one self-contained page
    #[arg(long, value_name = "FILE.html", value_parser = values::path)]
    pub report: Option<PathBuf>,
    /// Show what would be undone, and change nothing: client sends no write, and server has each one validated
    #[arg(long, value_name = "none|client|server", default_value = "none", value_parser = values::dry_run)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: DryRunFlag,
}

impl RestoreFlags {
    pub fn spec(&self) -> RestoreOptions {
        RestoreOptions {
            wait: !self.no_wait,
            wait_ready: self.wait_ready,
            timeout: Some(self.timeout).filter(|timeout| !timeout.is_zero()),
            dry_run: self.dry_run.0,
            skipped_witnesses: self.skip_witness.clone(),
            release: if self.force { Release::All } else { Release::OwnOrSole },
            require_verified: self.require_verified,
            ..RestoreOptions::new(match (self.stale, self.all) {
                (true, _) => Selection::Stale,
                (_, true) => Selection::All,
                _ => Selection::These(self.nodes.targets()),
            })
        }
    }
}
