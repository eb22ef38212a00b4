//! Finds the nodes whose drain has to be simulated, in time that is linear in the cluster's size.
//!
//! It errs on one side only: a node that it passes has nothing on which a drain could stop, beyond what it shares with
//! the other nodes of its group. A new reason for a drain to wait or refuse needs a line here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_domain::disruption::{EvictionAnswer, eviction_answer};
use ebbtide_domain::{ExcludeRule, Key, Node, Pod, Service, Snapshot, WorkloadRef};
use ebbtide_drain::{PodHold, Settings};

use crate::World;

/// Each simulation copies the cluster. This limits the pods and nodes copied, where there is a choice.
const MAX_COPIED_OBJECTS: usize = 1_000_000;
const MIN_NODES: usize = 10;

pub fn affordable_nodes(state: &Snapshot) -> usize {
    (MAX_COPIED_OBJECTS / (state.pods.len() + state.nodes.len()).max(1)).max(MIN_NODES)
}

pub struct Screened<'a> {
    pub suspects: Vec<&'a Node>,
    /// The other nodes, grouped by the speakers, agents and labels that decide how they leave the network.
    pub groups: Vec<Vec<&'a Node>>,
}

pub fn screen<'a>(world: &World, nodes: Vec<&'a Node>, settings: &Settings) -> Screened<'a> {
    let needed = needed_by_services(world.state());
    let (mut suspects, mut groups) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for node in nodes {
        let pods = Vec::from_iter(world.pods_on(&node.name).map(Arc::as_ref).filter(|pod| !pod.is_finished()));
        let is_unusual = !node.is_ready()
            || !node.undo.is_absent()
            || node.is_control_plane()
            || node.volumes_attached.len() > pods.iter().map(|pod| pod.claims.len()).sum();
        if is_unusual || needed.contains(&node.name) || pods.iter().any(|pod| may_block(world, settings, pod, &pods)) {
            suspects.push(node);
        } else {
            groups.entry(group_of(world.state(), node, &pods)).or_default().push(node);
        }
    }
    Screened { suspects, groups: groups.into_values().collect() }
}

/// The nodes that an outside Service may have no other path than, or that a speaker names.
fn needed_by_services(state: &Snapshot) -> BTreeSet<&String> {
    let announcers = state.announcers.values().flat_map(|named| named.values()).filter(|nodes| nodes.len() == 1);
    let mut needed = BTreeSet::from_iter(announcers.flatten());
    for service in state.services.values().filter(|service| service.takes_outside_traffic()) {
        let nodes = BTreeSet::from_iter(state.ready_endpoints(&service.key).filter_map(|it| it.node.as_ref()));
        let is_path = |node: &Node| {
            node.is_ready() && !node.is_claimed() && (service.is_forwarded() || !ExcludeRule::AnyValue.excludes(node))
        };
        if nodes.iter().filter_map(|name| state.nodes.get(*name)).filter(|node| is_path(node)).count() < 2 {
            needed.extend(nodes);
        }
        needed.extend(&service.vip_host);
    }
    needed
}

/// `here` are the running pods of its node.
fn may_block(world: &World, settings: &Settings, pod: &Pod, here: &[&Pod]) -> bool {
    let state = world.state();
    let workload = pod.workload().map(|name| (state.workloads.get(&name), name));
    if pod.belongs_to_node() {
        return workload.is_some_and(|(found, _)| found.is_none());
    }
    let is_marked = !pod.finalizers.is_empty() && pod.job().is_none();
    if pod.owner.is_none() || pod.deleting.is_some() || !pod.undo.is_absent() || is_marked || PodHold::of(pod).is_some()
    {
        return true;
    }
    let siblings_here = || here.iter().filter(|other| other.owner == pod.owner).count();
    if let Some(job) = pod.job().and_then(|key| state.jobs.get(&key))
        && (pod.annotations.contains_key(Pod::SAFE_TO_EVICT)
            || job.failure_without(pod, siblings_here() as u32, true).is_some())
    {
        return true;
    }
    if !settings.withdraw.pinned_to_zone.is_empty() && state.services_of(pod).any(Service::is_external) {
        return true;
    }
    let pdb = match eviction_answer(pod, state.pdbs_of(pod)) {
        EvictionAnswer::Blocked(_) | EvictionAnswer::Overlap => return true,
        EvictionAnswer::UsesDisruption(pdb) => Some(pdb),
        EvictionAnswer::Free => None,
    };
    let set = workload.as_ref().and_then(|(found, name)| found.filter(|_| matches!(name, WorkloadRef::StatefulSet(_))));
    if settings.hand_offs.of(pod).is_some() || set.is_some_and(|set| set.replicas > 2 && pdb.is_none()) {
        let ready = world.siblings(pod.owner.as_ref()).filter(|other| other.is_healthy()).count();
        let all = set.map_or_else(|| world.siblings(pod.owner.as_ref()).count(), |set| set.replicas as usize);
        return siblings_here() > 1 || ready < all;
    }
    // Where pods queue for one PDB, each depends on the replacement of the one before.
    let is_queued = pdb.is_some_and(|pdb| {
        here.iter().filter(|other| !other.belongs_to_node() && pdb.selects(other)).count() > pdb.status.allowed as usize
    });
    let depends_on_others = set.is_some() || !pod.placement.spread.is_empty() || !pod.placement.affinity.is_empty();
    is_queued && (depends_on_others || workload.is_none() || !world.has_room_for(pod, here.len()))
}

fn group_of(state: &Snapshot, node: &Node, pods: &[&Pod]) -> impl Ord + use<> {
    let agents = pods.iter().filter(|pod| pod.belongs_to_node()).map(|pod| {
        let services = Vec::from_iter(state.services_of(pod).map(|service| service.key.clone()));
        (pod.daemon_set(), pod.trusted_speaker(), pod.ready, pod.tolerations.len(), services)
    });
    // A lever that comes after the evictions is a risk for these.
    let is_local = |service: &&Service| service.is_external() && !service.is_forwarded();
    let local =
        pods.iter().flat_map(|pod| state.services_of(pod).filter(is_local).map(|_| pod.timing.shortest_pre_stop_sleep));
    let selectors = state.cilium_selectors.iter().chain(state.speaker_config.cilium_layer2.iter().flatten());
    (
        BTreeSet::<(Option<Key>, _, _, _, _)>::from_iter(agents),
        local.min(),
        Vec::from_iter(selectors.map(|selector| selector.matches(&node.labels))),
        (node.labels.get(Node::EXCLUDE_LABEL).cloned(), node.in_cloud, node.unschedulable),
    )
}
