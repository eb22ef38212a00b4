//! The options of one run, from the command line or from a `Maintenance`.

use std::str::FromStr;
use std::time::Duration;

use ebbtide_domain::{Amount, Node, NodeRun, NodeStage, RunControl, RunHeader, Uid, maintenance_holder};
use ebbtide_drain::{DrainOptions, Targets};
use ebbtide_pdb::Window;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::settings::PodAction;
use crate::controller::OnFailure;

#[derive(Clone, Debug)]
pub struct MaintenanceOptions {
    pub name: String,
    pub owner: RunOwner,
    /// The nodes, and how each is drained.
    pub drain: DrainOptions,
    pub on_failure: OnFailure,
    /// `None` for a process that only finishes the nodes that another has left, and starts no action.
    pub action: Option<NodeAction>,
    /// Only the nodes whose agent sees the sentinel file, as often as it does.
    pub when_reboot_required: bool,
    /// A label, of which one value is worked on at a time.
    pub by: Option<String>,
    pub max_parallel: MaxParallel,
    pub max_failures: usize,
    /// With none, at any time.
    pub windows: Vec<Window>,
    /// The copy in a `Maintenance`'s status, for when no Node has the header.
    pub saved_header: Option<RunHeader>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunOwner {
    Command {
        user: String,
        /// The host name and the boot ID of the machine that runs it.
        machine: Option<(String, String)>,
    },
    Resource {
        uid: Uid,
        generation: i64,
        control: RunControl,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeAction {
    pub name: String,
    pub(super) kind: ActionKind,
    pub reboots: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ActionKind {
    Reboot,
    Command(Vec<String>),
    Pod(PodAction),
}

/// A number of nodes, or a percentage of the run's.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct MaxParallel(Amount);

impl NodeAction {
    pub const REBOOT: &str = "reboot";
    /// The name of an action from the command line.
    pub(super) const COMMAND: &str = "command";

    /// The command that it runs where ebbtide does.
    pub fn command(&self) -> Option<&[String]> {
        if let ActionKind::Command(command) = &self.kind { Some(command) } else { None }
    }
}

impl MaintenanceOptions {
    /// Options that begin no node, and finish those that are in progress.
    pub fn finishing(name: String, owner: RunOwner) -> Self {
        Self {
            name,
            owner,
            drain: DrainOptions::new(Targets::Names(Vec::new())),
            on_failure: OnFailure::Keep,
            action: None,
            when_reboot_required: false,
            by: None,
            max_parallel: MaxParallel::default(),
            max_failures: 0,
            windows: Vec::new(),
            saved_header: None,
        }
    }

    /// The action's name, and for a command line a digest that is too short to give a secret in it away.
    pub(super) fn fingerprint(&self) -> Option<String> {
        let action = self.action.as_ref()?;
        Some(match &action.kind {
            ActionKind::Command(words) if action.name == NodeAction::COMMAND => {
                let digest = Sha256::digest(words.join("\0"));
                format!("{}-{:02x}{:02x}", action.name, digest[0], digest[1])
            }
            _ => action.name.clone(),
        })
    }

    /// Whether the node is done, but not with the action that is asked for now.
    pub(super) fn was_done_otherwise(&self, run: &NodeRun) -> bool {
        let both = run.action.as_ref().zip(self.fingerprint());
        run.stage() == NodeStage::Done
            && !self.when_reboot_required
            && both.is_some_and(|(done, asked)| done.fingerprint != asked)
    }

    pub(super) fn holder(&self) -> String {
        maintenance_holder(&self.name)
    }

    /// Empty for a command.
    pub(super) fn resource(&self) -> &str {
        if let RunOwner::Resource { uid, .. } = &self.owner { uid } else { "" }
    }

    /// Whether `header` is this run's, and not that of an earlier one of the same name.
    pub(super) fn owns(&self, header: &RunHeader) -> bool {
        header.resource == self.resource() || self.action.is_none()
    }

    /// The node's value of the `--by` label.
    pub(super) fn group<'a>(&self, node: &'a Node) -> Option<&'a String> {
        node.labels.get(self.by.as_ref()?)
    }

    pub(super) fn is_deleted(&self) -> bool {
        matches!(self.owner, RunOwner::Resource { control: RunControl::Cancel, .. })
    }

    pub(super) fn is_command(&self) -> bool {
        matches!(self.owner, RunOwner::Command { .. })
    }
}

impl MaxParallel {
    /// A percentage is rounded down, to no less than one node.
    pub(super) fn of(self, total: usize) -> usize {
        match self.0 {
            Amount::Count(count) => count as usize,
            Amount::Percent(percent) => (total * percent as usize / 100).max(1),
        }
    }
}

impl Default for MaxParallel {
    fn default() -> Self {
        Self(Amount::Count(1))
    }
}

impl FromStr for MaxParallel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|it| (1..=100).contains(it)).map(Amount::Percent),
            None => text.parse().ok().filter(|count| *count > 0).map(Amount::Count),
        };
        amount.map(Self).ok_or_else(|| "it is a number from 1 up, or a percentage from 1% to 100%".into())
    }
}

impl TryFrom<serde_json::Value> for MaxParallel {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
            .map_err(|why| format!("maxParallel: {why}"))
    }
}
