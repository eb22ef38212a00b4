use std::net::IpAddr;
use std::time::Duration;

use ebbtide_domain::disruption::BlockCause;
use ebbtide_domain::duration::show;
use ebbtide_domain::{
    Explanation, Key, Speaker, StuckCause, StuckRoute, WaitingHelps, WorkloadRef, kubectl, listed, quoted,
};
use ipnet::IpNet;

use super::causes::{
    JobHold, LostMember, MissingPath, NoSurge, PodHold, WEBHOOK_FIX, consent_to_lost_quorum, some_prefixes,
    without_surge,
};

/// What a command is waiting for.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
pub enum Wait {
    /// The API server is down or is throttling. The command waits for `drain.apiTimeout`.
    #[error("the API server is unavailable: {0}")]
    ApiServer(String),
    /// An admission webhook with `failurePolicy: Fail` is down. Bring its pods back.
    #[error("admission webhook {webhook} does not answer the API server, which therefore refuses the request: {why}")]
    Webhook { webhook: String, why: String },
    /// Another ebbtide process has the node. Wait; a dead one's lease ends in 15 s.
    #[error("another process ({0}) is working on the node; if it has died, its lease will run out")]
    OtherDriver(String),
    /// Two drains began at once, and one has to give way. Wait.
    #[error("another drain has just claimed node {0}, and only one of the two can go on")]
    RivalClaim(String),
    /// Karpenter evicts this node's pods, and ebbtide only withdraws it. Wait.
    #[error("Karpenter is draining the node, and has yet to evict its pods")]
    Karpenter,
    /// A witness has no usable reading. Fix what it names, or pass `--skip-witness`.
    #[error("witness {witness} cannot tell: {why}")]
    Witness { witness: String, why: String, has_answered: bool },
    /// An external Service has no route through another node yet. Check its pods on other nodes.
    #[error("service {service} needs another path first: {lack}")]
    OtherPath { service: Key, lack: MissingPath },
    /// A surged pod's replacement is starting. Wait.
    #[error("pod {pod} stays until its replacement is ready")]
    Replacement { pod: Key },
    /// A surged pod's replacement is slow to become ready. Describe it, or pass `--surge never`.
    #[error("pod {pod} stays, as its replacement {replacement} is still not ready")]
    ReplacementUnready { pod: Key, replacement: Key },
    /// The scheduler finds no node for a replacement. Add a node, or make room.
    #[error("pod {pod} stays, as there is no room for its replacement: {why}")]
    NoRoom { pod: Key, why: String },
    /// `--max-surge` or the Deployment's `maxSurge` is used up. Wait.
    #[error("pod {pod} waits for its turn to surge")]
    SurgeSlot { pod: Key },
    /// A rollout is moving a Service onto the node. Wait until its pod is ready.
    #[error("pod {pod} is starting, and a rollout makes service {service} depend on it")]
    Rollout { pod: Key, service: Key },
    /// A surged pod still serves while a rollout replaces it. Let the rollout finish.
    #[error("a rollout has given up the ReplicaSet of pod {pod}, which stays until newer pods take its traffic")]
    Superseded { pod: Key },
    /// A surge is being undone. Wait.
    #[error("pod {pod} is being put back into its ReplicaSet")]
    SurgeUndo { pod: Key },
    /// A configured lever's command is running. Wait; it has 2 minutes.
    #[error("the command of lever {0} is running")]
    LeverCommand(String),
    /// The withdrawal has not reached this router yet. Wait.
    #[error("witness {witness} still sees {} lead to the node", some_prefixes(.routes))]
    RoutePresent { witness: String, routes: Vec<IpNet> },
    /// A route is held somewhere. Run `ebbtide routes NODE`, and the command that it shows.
    #[error("{0}")]
    RouteStuck(StuckRoute),
    /// The speaker still announces the node. Configure a lever that it obeys.
    #[error("the lever ({levers}) has had no effect so far: witness {witness} still sees {} lead to the node", some_prefixes(.routes))]
    LeverIneffective { witness: String, routes: Vec<IpNet>, levers: String, advice: Option<&'static str> },
    /// The speaker's own status still names the node. Read the speaker's log.
    #[error("{speaker} says that the node still announces service {}{}", listed(.services), if *.is_slow { ": the lever has had no effect so far" } else { "" })]
    SpeakerAnnounces { speaker: Speaker, services: Vec<Key>, is_slow: bool },
    /// No node holds a layer-2 address that this one gave up. Check that the speaker runs on another node.
    #[error("no other node has taken over the address of service {0} yet")]
    Takeover(Key),
    /// A restored node's routes have not returned yet. Check its speaker and BGP session.
    #[error("witness {witness} does not see {} lead to the node yet", some_prefixes(.routes))]
    RouteMissing { witness: String, routes: Vec<IpNet> },
    /// The load balancer has not stopped sending yet. Wait.
    #[error("witness {witness} has seen a new connection reach the node within the last {}", show(*.quiet))]
    TrafficPresent { witness: String, quiet: Duration },
    /// Connections keep arriving. Configure a lever, or list the source in `healthCheckSources` or `ignoreSources`.
    #[error("witness {witness} still sees new connections reach the node, such as from {from} to service {service}")]
    TrafficStays { witness: String, service: Key, from: IpAddr },
    /// A restored node gets no connections yet. Check the load balancer's pool.
    #[error("witness {0} does not see connections reach the node yet")]
    TrafficMissing(String),
    /// The `traffic` witness is counting its quiet time. Wait.
    #[error("no new connection may reach the node for {}", show(*.0))]
    Quiet(Duration),
    /// Open connections are getting `traffic.waitForOpen`. Wait.
    #[error("connections are still open, and get up to {} to end", show(*.0))]
    OpenConnections(Duration),
    /// The routes are gone, and `withdraw.settle` is running. Wait.
    #[error("the routes are gone, and must stay away for {}", show(*.0))]
    Settling(Duration),
    /// Nothing can confirm the withdrawal, so it is timed. Configure a witness to shorten and verify it.
    #[error("no witness can see the change, so it gets {} (unverified)", show(*.0))]
    Timer(Duration),
    /// Open connections are getting `withdraw.linger`. Wait.
    #[error("open connections get {} to end", show(*.0))]
    Lingering(Duration),
    /// Too many pod routes are unconfirmed, by `withdraw.maxUnconfirmed`. Wait.
    #[error("pod {pod} stays until fewer than {limit} pod routes are unconfirmed")]
    Pace { pod: Key, limit: usize },
    /// A label or annotation asks that the pod is not disrupted. Let it end, or remove the marker.
    #[error("pod {pod} is blocked by {hold}")]
    Held { pod: Key, hold: PodHold },
    /// An eviction would fail the Job. Wait, or pass `--jobs evict`.
    #[error("pod {pod} stays until it ends, as {why}; job {job} had run for {} when the wait began", show(*.age))]
    Job { pod: Key, job: Key, age: Duration, why: JobHold },
    /// A StatefulSet with no PDB loses one member at a time. Wait.
    #[error("pod {pod} stays until {other}, of the same StatefulSet, is gone")]
    OtherMember { pod: Key, other: Key },
    /// A StatefulSet with no PDB has no member to spare. Get its other pods ready.
    #[error("pod {pod} stays, as statefulset {set} has no PDB, and would have {ready} ready of the {needed} pods that are its majority{}", .lost.as_ref().map(|lost| format!("; {lost}")).unwrap_or_default())]
    Quorum { pod: Key, set: Key, ready: u32, needed: u32, lost: Option<LostMember> },
    /// A cloud notice's drain lets the pod work for as long as it can. Delete the pod to end the wait.
    #[error("pod {pod} has no controller or has an emptyDir, and stays until its last safe moment")]
    Spared { pod: Key },
    /// Other pods go first. Wait.
    #[error(
        "pod {pod} is a DaemonSet's, is critical or has a later drain-order, and stays until the pods before it are gone"
    )]
    Order { pod: Key },
    /// The Service's other replicas are not ready yet. Check them.
    #[error("pod {pod} is the last ready endpoint of service {service}, and stays until there is another")]
    LastEndpoint { pod: Key, service: Key },
    /// A PDB allows no disruption. Run `ebbtide budgets` for the cause and the remedy.
    #[error("pod {pod} is blocked by PDB {pdb}: {cause}{}", without_surge(.no_surge))]
    Budget { pod: Key, pdb: Key, cause: BlockCause, no_surge: Option<NoSurge> },
    /// The pod is unready on purpose, for `drain.endpointSettle`. Wait.
    #[error("pod {pod} is out of its Services, and the proxies get {} to drop it", show(*.settle))]
    LeavingServices { pod: Key, settle: Duration },
    /// The EndpointSlice controller is behind. Check kube-controller-manager.
    #[error("pod {pod} is unready, and service {service} still lists it as an endpoint")]
    StillEndpoint { pod: Key, service: Key },
    /// The pod could not be evicted, so it serves again until the next try. Wait.
    #[error("pod {pod} is back in its Services for a while, because {why}")]
    Rejoined { pod: Key, why: String },
    /// The PDB would refuse this pod once it is unready. Wait for its sibling.
    #[error("pod {pod} is the only healthy pod of PDB {pdb}, and can leave its Services once there is another")]
    OtherHealthyPod { pod: Key, pdb: Key },
    /// An admission webhook answered 429, or the namespace is terminating. Read the reason that is quoted.
    #[error("the eviction of pod {pod} was put off: {why}")]
    Deferred { pod: Key, why: String },
    /// The pod was annotated for its operator to move. Read the operator's log if it stays.
    #[error("pod {pod} is left to its operator to move, by hand-off rule {rule}")]
    Operator { pod: Key, rule: String },
    /// The pod is in its grace period. Wait.
    #[error("pod {pod} is stopping")]
    Stopping { pod: Key },
    /// A controller has not removed its finalizer. Check that controller.
    #[error("pod {pod} is past its grace period, and has finalizers: {}", listed(.finalizers))]
    Finalizers { pod: Key, finalizers: Vec<String> },
    /// Nobody can confirm that the pod has stopped. Bring the node back, or if it is off, pass
    /// `--skip-wait-for-delete-timeout=1`.
    #[error("pod {pod} cannot be confirmed stopped: the node is unreachable, its kubelet has stopped reporting")]
    KubeletDead { pod: Key },
    /// An EndpointSlice still lists a pod that is gone. Wait.
    #[error("service {0} still lists an evicted pod as an endpoint")]
    EndpointLeft(Key),
    /// The evicted pods' volumes are being detached. Wait.
    #[error("volumes are still attached: {}", listed(.0))]
    Volumes(Vec<String>),
    /// A workload has fewer ready pods than before the drain. Describe it.
    #[error("{workload} has {ready} of {wanted} pods ready")]
    Serving { workload: WorkloadRef, ready: u32, wanted: u32 },
    /// The node to restore is not Ready. Check the machine and its kubelet.
    #[error("node {0} is not ready")]
    NodeNotReady(String),
    /// A restore waits for proof that the machine is on, which takes up to 10 s. Check the machine if it lasts.
    #[error("the kubelet of node {0} has yet to renew its Lease, which shows that it is running")]
    Kubelet(String),
    /// Pods outlive their deleted Node until they are garbage-collected. Wait.
    #[error("the Node was deleted, and these pods are still bound to it: {}", listed(.0))]
    PodsBound(Vec<Key>),
    /// A DaemonSet pod that was ready before the drain is not ready again. Describe the DaemonSet.
    #[error("daemonset {0} has no ready pod on the node")]
    DaemonSetPod(Key),
    /// A static pod that was ready before the drain is not ready again. Describe the pod.
    #[error("static pod {0} is not ready")]
    StaticPod(Key),
    /// The cluster has not caught up with a quick reboot. Wait.
    #[error("pod {0} is still listed as it was before the node's reboot")]
    ListedBeforeReboot(Key),
}

impl Wait {
    pub fn explain(&self) -> Explanation {
        use WaitingHelps::{Maybe, No, Yes};
        let (prospect, fix) = match self {
            Self::Witness { witness, has_answered, .. } => {
                // One that has yet to answer may only be starting.
                (
                    Maybe,
                    has_answered
                        .then(|| format!("fix it, or go on unverified with --skip-witness {}", quoted(witness))),
                )
            }
            Self::OtherPath { service, .. } | Self::LastEndpoint { service, .. } => {
                (Maybe, Some(kubectl("describe", "service", service)))
            }
            Self::ReplacementUnready { replacement, .. } => {
                let see = kubectl("describe", "pod", replacement);
                (Maybe, Some(format!("{see}; if only one replica can be ready at a time, pass --surge never")))
            }
            Self::Job { .. } => (Maybe, Some("wait, or pass --jobs evict if the Job may fail".into())),
            Self::Quorum { set, lost: Some(lost), .. } => (No, Some(lost.fix(set))),
            Self::Quorum { set, .. } => {
                let see = format!("kubectl -n {} get pods shows which is not ready", quoted(&set.namespace));
                (Maybe, Some(format!("{see}; {}", consent_to_lost_quorum(set))))
            }
            Self::NoRoom { .. } => (Maybe, Some("add a node, or make room on one".into())),
            Self::RouteStuck(finding) => {
                let prospect = if matches!(finding.cause, StuckCause::PinnedByPolicy(_)) { No } else { Maybe };
                (prospect, finding.next.as_ref().map(|command| format!("on {}, try {command}", finding.witness)))
            }
            Self::LeverIneffective { advice: Some(advice), .. } => (Maybe, Some((*advice).into())),
            Self::LeverIneffective { .. } => {
                (Maybe, Some("unless the fabric is slow, give withdraw.levers a lever that this speaker obeys".into()))
            }
            Self::SpeakerAnnounces { is_slow: true, .. } => {
                (Maybe, Some("see the speaker's log, or give withdraw.levers a lever that it obeys".into()))
            }
            Self::Takeover(_) => {
                (Maybe, Some("see that the speaker runs on another node, and may announce there".into()))
            }
            Self::TrafficStays { .. } => {
                let fix = "unless the load balancer is slow, give withdraw.levers a lever that it obeys; list health \
                           checks in traffic.healthCheckSources, and pods in traffic.ignoreSources";
                (Maybe, Some(fix.into()))
            }
            Self::TrafficMissing(_) => {
                (Maybe, Some("check that the load balancer has the node in its pool again".into()))
            }
            Self::Webhook { .. } => (Maybe, Some(WEBHOOK_FIX.into())),
            Self::Serving { workload, .. } => (Yes, Some(kubectl("describe", workload.resource(), workload.key()))),
            Self::Held { pod, hold } => (hold.waiting_helps(), Some(hold.fix(|verb| kubectl(verb, "pod", pod)))),
            Self::Spared { pod } => (Maybe, Some(kubectl("delete", "pod", pod))),
            // Once it was ready, it would need the surge that it cannot have.
            Self::Budget { pdb, cause, no_surge: Some(_), .. } if cause.is_about_unready_pod() => (No, cause.fix(pdb)),
            Self::Budget { pdb, cause, .. } => (cause.waiting_helps(), cause.fix(pdb)),
            Self::Operator { .. } => (
                Maybe,
                Some("if it stays, see the operator's log, or delete the pod yourself when that is safe".into()),
            ),
            Self::Superseded { pod } => {
                (Maybe, Some(format!("get one ready on a node that announces, or {}", kubectl("delete", "pod", pod))))
            }
            Self::Finalizers { pod, .. } => (Maybe, Some(kubectl("describe", "pod", pod))),
            Self::KubeletDead { .. } => (
                No,
                Some("bring the node back; or, if the machine is off, pass --skip-wait-for-delete-timeout=1".into()),
            ),
            Self::NodeNotReady(node) => (Maybe, Some(format!("kubectl describe node {}", quoted(node)))),
            Self::DaemonSetPod(set) => (Maybe, Some(kubectl("describe", "daemonset", set))),
            Self::StaticPod(pod) | Self::ListedBeforeReboot(pod) => (Maybe, Some(kubectl("describe", "pod", pod))),
            Self::StillEndpoint { .. } => (Maybe, Some("see whether kube-controller-manager is running".into())),
            Self::Kubelet(_) | Self::PodsBound(_) | Self::Rejoined { .. } => (Maybe, None),
            Self::ApiServer(_) | Self::Deferred { .. } | Self::RouteMissing { .. } => (Maybe, None),
            _ => (Yes, None),
        };
        Explanation {
            code: self.into(),
            object: self.object(),
            message: self.to_string(),
            waiting_helps: Some(prospect),
            fix,
        }
    }

    fn object(&self) -> Option<String> {
        match self {
            Self::Replacement { pod: key }
            | Self::ReplacementUnready { pod: key, .. }
            | Self::Job { pod: key, .. }
            | Self::OtherMember { pod: key, .. }
            | Self::Quorum { pod: key, .. }
            | Self::NoRoom { pod: key, .. }
            | Self::SurgeSlot { pod: key }
            | Self::Rollout { pod: key, .. }
            | Self::Superseded { pod: key }
            | Self::SurgeUndo { pod: key }
            | Self::Pace { pod: key, .. }
            | Self::Held { pod: key, .. }
            | Self::Spared { pod: key }
            | Self::Order { pod: key, .. }
            | Self::LastEndpoint { pod: key, .. }
            | Self::Budget { pod: key, .. }
            | Self::LeavingServices { pod: key, .. }
            | Self::StillEndpoint { pod: key, .. }
            | Self::Rejoined { pod: key, .. }
            | Self::OtherHealthyPod { pod: key, .. }
            | Self::Deferred { pod: key, .. }
            | Self::Operator { pod: key, .. }
            | Self::Stopping { pod: key }
            | Self::Finalizers { pod: key, .. }
            | Self::KubeletDead { pod: key }
            | Self::OtherPath { service: key, .. }
            | Self::Takeover(key)
            | Self::EndpointLeft(key)
            | Self::ListedBeforeReboot(key)
            | Self::StaticPod(key)
            | Self::DaemonSetPod(key) => Some(key.to_string()),
            Self::SpeakerAnnounces { services, .. } => services.first().map(Key::to_string),
            Self::Serving { workload, .. } => Some(workload.key().to_string()),
            Self::Witness { witness: name, .. }
            | Self::RoutePresent { witness: name, .. }
            | Self::RouteStuck(StuckRoute { witness: name, .. })
            | Self::LeverIneffective { witness: name, .. }
            | Self::RouteMissing { witness: name, .. }
            | Self::TrafficPresent { witness: name, .. }
            | Self::TrafficStays { witness: name, .. }
            | Self::TrafficMissing(name)
            | Self::Webhook { webhook: name, .. }
            | Self::RivalClaim(name)
            | Self::LeverCommand(name)
            | Self::Kubelet(name)
            | Self::NodeNotReady(name) => Some(name.clone()),
            Self::ApiServer(_)
            | Self::OtherDriver(_)
            | Self::Karpenter
            | Self::Settling(_)
            | Self::Timer(_)
            | Self::Quiet(_)
            | Self::OpenConnections(_)
            | Self::Lingering(_)
            | Self::PodsBound(_)
            | Self::Volumes(_) => None,
        }
    }
}
