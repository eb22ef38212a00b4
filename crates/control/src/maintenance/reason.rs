//! Every wait, skip and failure of a maintenance run. A variant's name is its `code` in the output.

use std::time::Duration;

use ebbtide_domain::duration::show;
use ebbtide_domain::{Explanation, Key, WaitingHelps, listed, quoted};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames, thiserror::Error)]
pub enum MaintenanceReason {
    /// The run is paused, so no further node is begun. Resume it.
    #[error("the run is paused")]
    Paused { run: String, is_resource: bool },
    /// No window is open for long enough to do another node. The run goes on in the next one.
    #[error("no window is open for the {} that a node is expected to take{}", show(*.estimate), next_window(.opens))]
    WindowClosed { estimate: Duration, opens: Option<Timestamp> },
    /// Every node so far has taken longer than the longest window. Make the window longer.
    #[error("a node takes {}, and no window is that long", show(*.0))]
    WindowTooShort(Duration),
    /// A configured gate is closed, or cannot be read. Clear the cause, or silence the alert.
    #[error("gate {gate} is closed: {why}")]
    GateClosed { gate: String, why: String },
    /// The API server's `/readyz` fails, or it does not answer. Check the control plane.
    #[error("the API server is not ready: {0}")]
    ApiServerNotReady(String),
    /// A node has become NotReady since the run began. Repair or delete it, or start a run with a new name.
    #[error("these nodes have become NotReady since the run began: {}", listed(.0))]
    NodesNotReady(Vec<String>),
    /// Another process had the run, and its lease has not expired yet. Wait.
    #[error("process {0} may still be running it")]
    AwaitingLease(String),
    /// The action is running. Wait.
    #[error("the action is running{0}")]
    ActionRunning(String),
    /// The node has not reported a new boot ID yet. Wait.
    #[error("the node has not reported a new boot yet")]
    AwaitingBoot,
    /// A PDB over an operator's pods has fewer healthy pods than before the node's drain. Check those pods.
    #[error("PDB {pdb} has {healthy} of {wanted} healthy pods")]
    AwaitingPdb { pdb: Key, healthy: u32, wanted: u32 },
    /// A custom resource has fewer ready pods than before the node's drain. Check those pods, and their operator.
    #[error("{owner} has {ready} of {wanted} pods ready")]
    AwaitingOwner { owner: String, ready: u32, wanted: u32 },
    /// The node is back in service, and the pods that operators had on it may not be ready yet. Wait.
    #[error("not every pod is ready again of {}", listed(.0))]
    AwaitingOperators(Vec<String>),
    /// The workloads of a node whose Node was deleted are not back. Repair them, or raise `--max-failures`.
    #[error("the workloads of the deleted node {node} have not recovered: {why}")]
    AwaitingDeletedNode { node: String, why: String },

    /// The node was skipped, because someone else has cordoned or holds it. Run again once it is back in service.
    #[error("it is out of service for someone else: {0}")]
    HeldByOthers(String),
    /// The node was skipped, because it is not Ready. Run again once it is.
    #[error("it is not Ready")]
    NotReady,
    /// The node was skipped, because the command runs on it. Run it from elsewhere, or use a Maintenance.
    #[error("this command runs on it")]
    OwnNode,
    /// The node was skipped, because its record is damaged or from a newer release. Upgrade, or remove the annotation.
    #[error("its annotation ebbtide.dev/maintenance is left as it is, because {0}")]
    UnreadableRun(String),
    /// A person put the node back after its action had failed. A run with a new name does the action again.
    #[error("it was restored by hand after its action had failed")]
    PutBack,
    /// The run's name was used before with another action, and no node is done twice in a run. Choose a new name.
    #[error("this run has done it with another action")]
    DoneOtherwise,
    /// The node was skipped, because it remembers only its last eight runs, and this one is older. Choose a new name.
    #[error("it no longer remembers whether this run has done it")]
    Forgotten,

    /// The node's drain was refused or failed, and no action ran. Clear the cause, and run again.
    #[error("the drain failed: {why}")]
    DrainFailed { why: String, fix: Option<String> },
    /// The node was restored or changed between its drain and its action, which did not run. Run again.
    #[error("the node was no longer drained when its action was due")]
    NoLongerDrained,
    /// The action's command or pod could not be started, so nothing ran. Correct it, and run again.
    #[error("the action could not be started: {0}")]
    ActionNotStarted(String),
    /// The action exited with an error or timed out, and is never repeated in this run. Check the node, and restore it.
    #[error("the action {why}")]
    ActionFailed { node: String, why: String },
    /// The process or pod that ran the action ended with no proof of its result. Check the node, and restore it.
    #[error("the action was cut off, and nothing shows how it ended")]
    ActionCutOff { node: String },
    /// The node did not report a new boot ID in time. Check its console, and run again once it is back.
    #[error("the node did not come back with a new boot ID in time")]
    NotRebooted,
    /// The node, its routes or its workloads were not back in time. Clear the cause, or raise `--max-failures`, and run again.
    #[error("the node or its workloads did not recover: {why}")]
    NotRecovered { why: String, fix: Option<String> },
    /// The Node was deleted or replaced during its action, or after it had failed. Check the machine, and run again.
    #[error("the Node was deleted or replaced during its maintenance")]
    NodeGone,

    /// More nodes have failed than `--max-failures` allows. Each of them says why.
    #[error("{failed} node(s) failed, and the run allows {allowed}")]
    TooManyFailures { failed: usize, allowed: usize },
    /// A gate stayed closed for `maintenance.gateTimeout`, or no window is long enough. Clear the cause, and run again.
    #[error("gave up{}: {why}", if .waited.is_zero() { String::new() } else { format!(" after {}", show(*.waited)) })]
    GateTimeout { waited: Duration, why: String },
    /// The API server would refuse the action's pod. Allow it, or set `maintenance.namespace`.
    #[error("the action's pod would be refused: {0}")]
    PodRefused(String),
    /// Another process, or a Maintenance, has a run of this name. Let it finish, or choose another name.
    #[error("{0} is running it")]
    RunTaken(String),
    /// The run's nodes or options are not valid. The message says what to change.
    #[error("{0}")]
    InvalidRun(String),
    /// The run's state cannot be read from or written to the Nodes. Check the RBAC permissions and the API server.
    #[error("the run's state cannot be kept: {0}")]
    StateUnavailable(String),
    /// The node was uncordoned or restored during its action, so it may have had pods and traffic when it went down.
    #[error("it was put back into service during its action")]
    PutBackEarly,
    /// A custom resource made no pod in place of its only one, or its pods cannot be listed. The run goes on.
    #[error("no replacement was seen for the pod of {0}")]
    NoReplacement(String),
    /// Alertmanager did not take a node's silence, so its alerts may fire. The run goes on.
    #[error("its alerts could not be silenced at gate {gate}: {why}")]
    NotSilenced { gate: String, why: String },
}

fn next_window(opens: &Option<Timestamp>) -> String {
    opens.map(|opens| format!("; the next opens at {opens:.0}")).unwrap_or_default()
}

impl MaintenanceReason {
    pub fn explain(&self) -> Explanation {
        let waiting_helps = match self {
            Self::Paused { .. } | Self::WindowTooShort(_) => Some(WaitingHelps::No),
            Self::GateClosed { .. }
            | Self::ApiServerNotReady(_)
            | Self::NodesNotReady(_)
            | Self::AwaitingOwner { .. }
            | Self::AwaitingDeletedNode { .. }
            | Self::AwaitingOperators(_)
            | Self::AwaitingPdb { .. } => Some(WaitingHelps::Maybe),
            Self::WindowClosed { .. } | Self::AwaitingLease(_) | Self::ActionRunning(_) | Self::AwaitingBoot => {
                Some(WaitingHelps::Yes)
            }
            _ => None,
        };
        Explanation { waiting_helps, fix: self.fix(), ..Explanation::plain(self.into(), self) }
    }

    /// Whether a wait with this code is a closed gate, or stalls the run as one does.
    pub fn is_gate(code: &str) -> bool {
        ["GateClosed", "ApiServerNotReady", "NodesNotReady", "AwaitingDeletedNode", "WindowTooShort"].contains(&code)
    }

    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Paused { run, is_resource: false } => format!("ebbtide maintain resume {run}"),
            Self::Paused { run, .. } => format!("set spec.suspend to false, or run ebbtide maintain resume {run}"),
            Self::NodesNotReady(_) => "repair or delete them; a run with a new name accepts them as they are".into(),
            Self::OwnNode => "run it from another machine, or create a Maintenance".into(),
            Self::DrainFailed { fix, .. } | Self::NotRecovered { fix: fix @ Some(_), .. } => return fix.clone(),
            Self::NotRecovered { .. } | Self::AwaitingDeletedNode { .. } => {
                "repair what has not recovered, or raise --max-failures to go on without it".into()
            }
            Self::NodeGone => "check the machine; when the run is tried again, it goes on without this node".into(),
            Self::ActionFailed { node, .. } | Self::ActionCutOff { node } => {
                format!(
                    "check the machine, then run ebbtide restore {} --wait-ready; only a run with a new name repeats the action",
                    quoted(node)
                )
            }
            Self::PutBack | Self::DoneOtherwise | Self::Forgotten => {
                "to do it again, give it a run with a new name".into()
            }
            Self::NotRebooted => "check the machine's console".into(),
            Self::PodRefused(_) => {
                "allow pods with host access in maintenance.namespace; in the chart, keep maintenance.pods on".into()
            }
            _ => return None,
        })
    }
}
