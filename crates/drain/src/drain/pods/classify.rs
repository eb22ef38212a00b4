//! Which pods are evicted: kubectl's filters, and the few places where ebbtide differs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_domain::disruption::{EvictionAnswer, eviction_answer};
use ebbtide_domain::{Amount, Key, Need, PdbRule, Pod, Service, Snapshot, Taint, TrafficPolicy, Uid, WorkloadRef};

use crate::drain::Extent;
use crate::drain::context::NodeContext;
use crate::job::{StepResult, all};
use crate::reasons::{CLUSTER_API_DRAIN, Immovable, Problem, Unproven};

/// The pods on a node. Those that `--pod-selector` leaves out are in neither list.
#[derive(Clone, Default)]
pub(crate) struct NodePods<'a> {
    pub leaving: Vec<&'a Pod>,
    pub staying: Vec<(&'a Pod, StayReason)>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StayReason {
    LongDeleted,
    /// With the reason why it cannot be evicted, if it should be.
    DaemonSet(Option<Immovable>),
    Mirror,
    Skipped,
    CameBack,
    /// The drain runs in it.
    Own,
}

impl<'a> NodePods<'a> {
    pub fn running(&self) -> impl Iterator<Item = &'a Pod> {
        self.leaving.iter().copied().filter(|pod| !pod.is_finished())
    }

    pub fn longest_grace(&self, cx: &NodeContext) -> u32 {
        self.running().map(|pod| cx.grace_of(pod)).max().unwrap_or(0)
    }

    /// The pods that a whole drain would have evicted, and `--pod-selector` leaves.
    pub fn not_selected(cx: &NodeContext) -> Option<Unproven> {
        let left = cx.job.snapshot.pods_on(&cx.node.name).filter(|pod| !cx.options.selects(pod));
        let left = left.filter(|pod| !(pod.is_finished() || pod.belongs_to_node()));
        let keys = BTreeSet::from_iter(left.map(|pod| &pod.key));
        keys.first().map(|first| Unproven::PodsNotSelected { count: keys.len(), first: (*first).clone() })
    }

    /// All of them, unless another tool drains the node and ebbtide only withdraws it.
    pub fn evicted_by_ebbtide(&self, cx: &NodeContext) -> Cow<'_, Self> {
        if cx.extent() != Extent::Withdraw {
            return Cow::Borrowed(self);
        }
        let leaving = self.leaving.iter().copied().filter(|pod| is_live_daemon_set_pod(cx, pod)).collect();
        Cow::Owned(Self { leaving, ..Self::default() })
    }
}

/// Tells the pods that a controller keeps putting back from those that were there before.
#[derive(Default)]
pub(super) struct NewPods {
    seen: BTreeSet<Uid>,
    /// By owner, how many new pods a scheduler may still bind because it has not seen the cordon yet.
    allowed: BTreeMap<Uid, usize>,
}

impl NewPods {
    fn came_back(&mut self, cx: &mut NodeContext, pod: &Pod) -> bool {
        let evicting = cx.milestones.evicting;
        if let Some(owner) = &pod.owner
            && self.seen.insert(pod.uid.clone())
        {
            match self.allowed.get_mut(&owner.uid) {
                Some(left) if evicting && (*left == 0 || pod.tolerates(&Taint::drained())) => {
                    cx.unsaved.returned.insert(pod.uid.clone());
                }
                Some(left) if evicting => *left -= 1,
                _ => *self.allowed.entry(owner.uid.clone()).or_default() += 1,
            }
        }
        cx.unsaved.returned.contains(&pod.uid)
    }
}

pub(super) fn classify<'a>(cx: &mut NodeContext<'_, 'a>, new_pods: &mut NewPods) -> StepResult<NodePods<'a>> {
    let (snapshot, options) = (cx.job.snapshot, cx.options);
    cx.job.require(Need::PodsOn(cx.node.name.clone()))?;
    let mut on_node = Vec::from_iter(snapshot.pods_on(&cx.node.name).filter(|pod| options.selects(pod)));
    on_node.sort_by_key(|pod| &pod.key);
    let daemon_sets = on_node.iter().filter_map(|pod| pod.daemon_set());
    all(daemon_sets.map(|key| cx.job.request(Need::Workload(WorkloadRef::DaemonSet(key))).map(drop)))?;

    let mut pods = NodePods::default();
    let [mut managed, mut orphaned, mut local, mut unmanaged] = [const { Vec::new() }; 4];
    for pod in on_node {
        if let Some(stay) = reason_to_stay(cx, new_pods, pod) {
            if matches!(stay, StayReason::DaemonSet(_)) && !options.ignore_daemon_sets {
                managed.push(pod.key.clone());
            }
            pods.staying.push((pod, stay));
            continue;
        }
        pods.leaving.push(pod);
        let is_orphan = is_orphan(cx, pod);
        // A DaemonSet pod that kubectl would have left must not make the drain fail.
        let is_exception = pod.daemon_set().is_some() && !is_orphan;
        for (list, refused) in [
            (&mut orphaned, is_orphan && !options.force),
            (&mut local, pod.empty_dir && !options.delete_empty_dir && !is_exception),
            (&mut unmanaged, pod.owner.is_none() && !options.force),
        ] {
            list.extend((refused && !pod.is_finished()).then(|| pod.key.clone()));
        }
    }

    let refusal = |problem: fn(Vec<Key>) -> Problem, keys: Vec<Key>| (!keys.is_empty()).then(|| problem(keys));
    pods.problems.extend(refusal(Problem::DaemonSetPods, managed));
    pods.problems.extend(refusal(Problem::OrphanedPods, orphaned));
    pods.problems.extend(refusal(Problem::LocalStorage, local));
    pods.problems.extend(refusal(Problem::UnmanagedPods, unmanaged));
    Ok(pods)
}

fn reason_to_stay(cx: &mut NodeContext, new_pods: &mut NewPods, pod: &Pod) -> Option<StayReason> {
    if is_long_deleted(cx, pod) {
        return Some(StayReason::LongDeleted);
    }
    if is_live_daemon_set_pod(cx, pod) {
        // A withdrawal leaves the node's other pods running, and they may be clients of this one.
        let counts = |service: &Service| cx.options.extent == Extent::Drain || service.takes_outside_traffic();
        let must_leave = cx.options.ignore_daemon_sets && forwarding_service(cx.job.snapshot, pod).is_some_and(counts);
        let immovable = must_leave.then(|| immovable(cx, pod)).flatten();
        if !must_leave || immovable.is_some() {
            return Some(StayReason::DaemonSet(immovable));
        }
    }
    if pod.mirror {
        Some(StayReason::Mirror)
    } else if cx.options.own_pod.is(pod) {
        Some(StayReason::Own)
    } else if pod.labels.get(CLUSTER_API_DRAIN).is_some_and(|value| value == "skip") {
        Some(StayReason::Skipped)
    } else {
        let is_recorded = cx.only_judges && cx.node.undo.get().is_some_and(|it| it.returned.contains(&pod.uid));
        (is_recorded || new_pods.came_back(cx, pod)).then_some(StayReason::CameBack)
    }
}

fn immovable(cx: &NodeContext, pod: &Pod) -> Option<Immovable> {
    if !cx.job.settings.withdraw.evict_daemon_sets {
        return Some(Immovable::SwitchedOff);
    }
    if pod.tolerates(&Taint::drained()) {
        return Some(Immovable::ToleratesTaint);
    }
    let pdbs = || cx.job.snapshot.pdbs_of(pod);
    let always_blocking = match eviction_answer(pod, pdbs()) {
        EvictionAnswer::Free | EvictionAnswer::UsesDisruption(_) => None,
        EvictionAnswer::Overlap => pdbs().next(),
        // A DaemonSet has no scale, so only an integer minAvailable is ever met, and no pod of it is replaced.
        EvictionAnswer::Blocked(pdb) => Some(pdb).filter(|pdb| match pdb.rule {
            _ if pdb.status.disrupted.contains(&pod.key.name) => false,
            Some(PdbRule::MinAvailable(Amount::Count(needed))) => !pdb.status.outdated && pdb.status.expected <= needed,
            _ => true,
        }),
    };
    always_blocking.filter(|_| cx.obeys_pdbs()).map(|pdb| Immovable::Budget(pdb.key.clone()))
}

/// Whether `--skip-wait-for-delete-timeout` applies to `pod`.
pub(crate) fn is_long_deleted(cx: &mut NodeContext, pod: &Pod) -> bool {
    pod.deleting.zip(cx.options.skip_wait_for_delete).is_some_and(|(due, wait)| cx.job.elapsed_since_stored(due, wait))
}

/// Whether `pod` belongs to a DaemonSet that no longer exists.
pub(super) fn is_orphan(cx: &NodeContext, pod: &Pod) -> bool {
    let snapshot = cx.job.snapshot;
    pod.daemon_set().map(WorkloadRef::DaemonSet).is_some_and(|daemon_set| {
        !snapshot.workloads.contains_key(&daemon_set) && snapshot.met.contains(&Need::Workload(daemon_set))
    })
}

/// Whether `pod` is a running DaemonSet pod, which no other tool evicts.
pub(crate) fn is_live_daemon_set_pod(cx: &NodeContext, pod: &Pod) -> bool {
    pod.daemon_set().is_some() && !pod.is_finished() && !is_orphan(cx, pod)
}

/// The Services whose traffic reaches `pod` through other nodes.
pub(crate) fn forwarding_services<'a>(snapshot: &'a Snapshot, pod: &Pod) -> impl Iterator<Item = &'a Service> {
    snapshot.services_of(pod).filter(|service| match service.is_external() {
        _ if pod.is_ip_target => true,
        true => service.is_forwarded(),
        false if service.has_node_ports => true,
        false => {
            !service.cluster_addresses.is_empty()
                && service.internal_policy == TrafficPolicy::Cluster
                && !pod.is_node_agent()
        }
    })
}

/// The one of them that matters most.
pub(crate) fn forwarding_service<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<&'a Service> {
    forwarding_services(snapshot, pod).min_by_key(|service| (!service.is_external(), !service.has_node_ports))
}

/// Whether its controller could put a replacement on a cordoned node, and ebbtide's taint would prevent that.
pub(crate) fn replacement_bypasses_cordon(pod: &Pod) -> bool {
    let is_replaced = pod.owner.is_some() && !pod.belongs_to_node() && !pod.is_finished();
    is_replaced && pod.tolerates(&Taint::cordon()) && !pod.tolerates(&Taint::drained())
}
