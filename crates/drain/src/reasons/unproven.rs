use ebbtide_domain::{EarlyStop, Explanation, Key, NodeRecord, RecordList, listed, quoted};

use super::causes::early_stop_fix;
use super::risk::Risk;

/// Why a node is unverified, though nothing is known to be wrong with it now.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
pub enum Unproven {
    /// Nothing watched the withdrawal. Configure a witness.
    #[error("no witness is configured, so the withdrawal is only timed")]
    NoWitness,
    /// The witness may not recognise the node's paths. Run `ebbtide routes` for a node in service.
    #[error(
        "witness {0} never saw a route lead to the node: the node announced nothing, or the witness reads another VRF or router"
    )]
    BlindWitness(String),
    /// The node had no steady traffic before the drain. Raise `traffic.quiet` for Services that are seldom called.
    #[error("witness {0} saw no steady traffic reach the node, so its silence has verified nothing")]
    NoTraffic(String),
    /// The router sends only its best path. Turn on ADD-PATH.
    #[error("witness {0} sees best paths only, so another node's path may be hiding this node's")]
    BestPathsOnly(String),
    /// No witness covers these Services. Add one that does.
    #[error("no witness sees steady traffic or the routes to every address of service {}, so their withdrawal was only timed", listed(.0))]
    Unwitnessed(Vec<Key>),
    /// An earlier process evicted pods after a withdrawal that nothing confirmed.
    #[error("pods behind an external Service were evicted after a withdrawal that was only timed")]
    TimedEarlier,
    /// A pod could not leave its Services first. Give it a preStop sleep, or grant `patch` on `pods/status`.
    #[error("pods with no preStop sleep stop while traffic may still be sent to them: {0}")]
    StoppedAsEndpoint(EarlyStop),
    /// Nothing shows whether a balancer has dropped the node. Add a `traffic` witness.
    #[error("a balancer may still send to the node ports of service {}, which only a traffic witness would see", listed(.0))]
    NodePorts(Vec<Key>),
    /// With `--pod-selector`, a lever that would harm the other pods is not pulled.
    #[error("the node may still announce: its lever ({0}) would also hit the pods that this drain leaves")]
    LeverSpared(String),
    /// `--pod-selector` leaves other pods running, which stop if the machine goes off. Check the selector.
    #[error("the pod selector leaves {count} pod(s) running on the node, such as {first}")]
    PodsNotSelected { count: usize, first: Key },
    /// `--skip-witness` left a witness out.
    #[error("witness {0} was skipped")]
    SkippedWitness(String),
    /// `withdraw.onWitnessTimeout: continue` passed over a witness. Fix what it names.
    #[error("witness {witness} was given up on: {why}")]
    SilentWitness { witness: String, why: String },
    /// The deadline came before the evidence. `ebbtide plan --deadline` shows what takes the time.
    #[error("the deadline left no time to confirm {0}")]
    OutOfTime(String),
    /// The deadline overrode a PDB or a webhook.
    #[error("the deadline deleted pods whose eviction was refused")]
    DeletedAtDeadline,
    /// An external Service lost its last path, with consent.
    #[error("the drain takes service {0} down, as it was allowed to")]
    ServiceDown(Key),
    /// A StatefulSet lost its majority, with consent.
    #[error("the drain leaves statefulset {0} without a majority, as it was allowed to")]
    QuorumLost(Key),
    /// The caller may not read StatefulSets. Grant `get`, `list` and `watch` on them.
    #[error("ebbtide may not watch a StatefulSet that has no PDB, to see whether it keeps its majority")]
    QuorumUnknown,
    /// The command runs in a pod on the node. Run it on another node.
    #[error("pod {pod} is left on the node, because the drain runs in it")]
    OwnPod { pod: Key },
    /// It has the risk's own code.
    #[error("{0}")]
    Accepted(Risk),
    /// `--skip-wait-for-delete-timeout` ended the wait for a pod. Make sure that the machine is off.
    #[error("pod {pod} is not confirmed stopped")]
    NotConfirmedStopped { pod: Key },
    /// The pod's replacement was put on the same node. Narrow its tolerations, or remove its `nodeName`.
    #[error("pod {pod} came back to the node in spite of the cordon, and is left there")]
    CameBack { pod: Key },
    /// The caller may not read which pods the attached volumes belong to. Grant `get` on claims and volumes.
    #[error("volumes are still attached, and ebbtide may not read whether the pods that stay use them: {}", listed(.0))]
    VolumesAttached(Vec<String>),
    /// The Node object is gone.
    #[error("the node was deleted meanwhile")]
    NodeDeleted,
    /// The node's annotation had no room for a list, so a part could not be checked.
    #[error("the node's record had no room for all of its {}, so what was left out is not confirmed", listed(.0))]
    RecordIncomplete(Vec<RecordList>),

    /// The node has no undo record. Use `kubectl uncordon` for a cordon that is not ebbtide's.
    #[error("ebbtide has not drained this node, so there is nothing to undo")]
    NotDrained,
    /// A person or an earlier process restored the node during its maintenance. Its workloads were still waited for.
    #[error("it had been restored already, so the return of its routes was not seen")]
    RestoredAlready,
    /// Another user or a Drain still has the node. Ask them, or pass `--force`.
    #[error("node {node} is still out of service, as it is held by {}", listed(.holders))]
    StillHeld { node: String, holders: Vec<String> },
    /// The cordon is not ebbtide's. Ask whoever set it before you run `kubectl uncordon`.
    #[error("node {node} is still cordoned, because {why}")]
    CordonKept { node: String, why: String },
    /// `--no-wait` skipped every check of the restore.
    #[error("--no-wait did not wait for the node's kubelet, pods and routes")]
    NotAwaited,
    /// The kubelet's Lease could not be watched. Grant `list` and `watch` on leases in `kube-node-lease`.
    #[error("the kubelet was not seen to be alive, because {0}")]
    NoLease(String),
    /// Nothing watched the routes return. Configure a witness.
    #[error("no witness has seen the node's routes return")]
    ReturnUnseen,
    /// No connection arrived within `withdraw.timeout`. Check the load balancer's pool.
    #[error("witness {0} has not seen connections return to the node")]
    TrafficNotBack(String),
    /// The restore lacks a witness that the drain had. Pass the same `--config`.
    #[error("witness {0} saw the routes go, and is not in this configuration to see them return")]
    AbsentWitness(String),
}

impl Unproven {
    /// The lists that were cut from `record`, if a verdict `needs` any of them.
    pub(crate) fn cut_from(record: &NodeRecord, needs: impl Fn(RecordList) -> bool) -> Option<Self> {
        let lists = Vec::from_iter(record.incomplete.iter().copied().filter(|list| needs(*list)));
        (!lists.is_empty()).then_some(Self::RecordIncomplete(lists))
    }

    /// Whether an explanation with this `code` says that a restore has left its node out of service.
    pub fn keeps_node_out(code: &str) -> bool {
        matches!(code, "StillHeld" | "CordonKept")
    }

    pub fn explain(&self) -> Explanation {
        let fix = |text: &str| Some(text.to_string());
        let (object, fix) = match self {
            Self::Accepted(risk) => return risk.explain(),
            Self::NoWitness => (None, fix("name a router or the traffic witness under witnesses in the --config file")),
            Self::BlindWitness(witness)
            | Self::SkippedWitness(witness)
            | Self::SilentWitness { witness, .. }
            | Self::TrafficNotBack(witness) => (Some(witness.clone()), None),
            Self::NoTraffic(witness) => {
                (Some(witness.clone()), fix("if the node does get traffic, but seldom, raise traffic.quiet"))
            }
            Self::BestPathsOnly(witness) => {
                (Some(witness.clone()), fix("have the router send it all paths, with ADD-PATH"))
            }
            Self::ServiceDown(key) | Self::QuorumLost(key) | Self::NotConfirmedStopped { pod: key } => {
                (Some(key.to_string()), None)
            }
            Self::QuorumUnknown => (None, fix("grant get, list and watch on statefulsets")),
            Self::OwnPod { pod } => {
                (Some(pod.to_string()), fix("let it end before the machine goes off, or run it on another node"))
            }
            Self::StoppedAsEndpoint(why) => (None, Some(early_stop_fix(*why))),
            Self::NodePorts(_) => (None, fix("add a traffic witness to the configuration")),
            Self::CameBack { pod } => {
                (Some(pod.to_string()), fix("narrow its tolerations, or take nodeName out of its template"))
            }
            Self::StillHeld { node, .. } => {
                (Some(node.clone()), fix("the last holder's restore puts it back; --force takes it from all of them"))
            }
            Self::CordonKept { node, .. } => (Some(node.clone()), Some(format!("kubectl uncordon {}", quoted(node)))),
            Self::NoLease(_) => (None, fix("grant list and watch on leases in the namespace kube-node-lease")),
            _ => (None, None),
        };
        Explanation { code: self.into(), object, message: self.to_string(), waiting_helps: None, fix }
    }
}
