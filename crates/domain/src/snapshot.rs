//! The cached Kubernetes objects that a job reads in one step.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::SignedDuration;

use crate::metadata::FIELD_MANAGER;
use crate::metadata::{Key, Selector, Uid, WorkloadRef};
use crate::need::Need;
use crate::objects::{
    Announcers, BatchJob, CopyOnWrite, Endpoint, Node, Pdb, Pod, Service, SpeakerConfig, StatusSource, Volume, Workload,
};
use crate::record::NodeRecord;
use crate::taint::Taint;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The jobs of one process share the nodes, the Services and the PDBs.
    pub nodes: CopyOnWrite<BTreeMap<String, Node>>,
    /// Where both cover a pod, [`Need::PodsOn`] supplies it, and not [`Need::Replicas`].
    pub pods: BTreeMap<Uid, Arc<Pod>>,
    pub services: CopyOnWrite<BTreeMap<Key, Service>>,
    pub endpoints: BTreeMap<Key, Vec<Endpoint>>,
    pub pdbs: CopyOnWrite<BTreeMap<Key, Pdb>>,
    pub workloads: BTreeMap<WorkloadRef, Workload>,
    pub jobs: BTreeMap<Key, BatchJob>,
    pub volumes: BTreeMap<Key, Volume>,
    pub ingress_backends: BTreeSet<Key>,
    pub cilium_selectors: Vec<Selector>,
    pub speaker_config: SpeakerConfig,
    pub announcers: BTreeMap<StatusSource, Announcers>,
    /// By node, its Lease's `renewTime`. It is another machine's clock, and so compared for equality only.
    pub node_leases: BTreeMap<String, String>,
    /// How far the wall clock has been stepped away from the monotonic one that jobs are run by.
    pub clock_offset: SignedDuration,
    /// The needs whose objects are all here. For any other, a missing object proves nothing.
    pub met: BTreeSet<Need>,
    /// The needs that the API server refused permanently, with its reason.
    pub unavailable: BTreeMap<Need, String>,
    /// Why the snapshot may be behind right now, such as an API server that cannot be reached.
    pub stale_reason: Option<String>,
}

impl Snapshot {
    /// Whether the API server has answered for `need`, either way.
    pub fn has_answer(&self, need: &Need) -> bool {
        self.met.contains(need) || self.unavailable.contains_key(need)
    }

    pub fn pods_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().map(Arc::as_ref).filter(move |pod| pod.is_on(node))
    }

    /// A pod on `node` that still has an undo record, readable or not, and is not on its way out.
    pub fn surged_pod_on<'a>(&'a self, node: &'a str) -> Option<&'a Pod> {
        self.pods_on(node).find(|pod| !pod.undo.is_absent() && pod.deleting.is_none())
    }

    /// Complete once [`Need::SurgedPods`] is met.
    pub fn nodes_with_surged_pods(&self) -> BTreeSet<&String> {
        let surged = self.pods.values().filter(|pod| pod.undo.get().is_some() && pod.deleting.is_none());
        surged.filter_map(|pod| pod.node.as_ref()).collect()
    }

    pub fn services_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Service> {
        in_namespace(&self.services, &pod.key).filter(|service| service.selects(pod))
    }

    pub fn pdbs_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Pdb> {
        in_namespace(&self.pdbs, &pod.key).filter(|pdb| pdb.selects(pod))
    }

    pub fn service_addresses(&self) -> BTreeSet<IpAddr> {
        self.services.values().flat_map(Service::addresses).collect()
    }

    pub fn external_services(&self) -> impl Iterator<Item = &Service> {
        self.services.values().filter(|service| service.is_external())
    }

    pub fn ready_endpoints<'a>(&'a self, service: &Key) -> impl Iterator<Item = &'a Endpoint> + use<'a> {
        self.endpoints.get(service).into_iter().flatten().filter(|endpoint| endpoint.ready)
    }

    /// The workload that decides how many of `pod` there are: the Deployment above a ReplicaSet, else its owner.
    pub fn top_workload(&self, pod: &Pod) -> Option<WorkloadRef> {
        let direct = pod.workload()?;
        self.workloads.get(&direct).and_then(|workload| workload.deployment(&direct)).or(Some(direct))
    }

    /// The pods that a workload selects. Complete once [`Need::Replicas`] is met.
    pub fn replicas<'a>(&'a self, name: &WorkloadRef) -> impl Iterator<Item = &'a Pod> {
        let selector = self.workloads.get(name).map(|workload| &workload.selector);
        self.pods.values().map(Arc::as_ref).filter(move |pod| {
            pod.key.namespace == name.key().namespace && selector.is_some_and(|selector| selector.matches(&pod.labels))
        })
    }

    /// Those of them that are its own. A selector may match another workload's pods too, such as a canary's.
    pub fn own_replicas<'a>(&'a self, name: &WorkloadRef) -> impl Iterator<Item = &'a Pod> {
        self.replicas(name).filter(move |pod| self.top_workload(pod).as_ref() == Some(name))
    }
}

fn in_namespace<'a, T>(objects: &'a BTreeMap<Key, T>, beside: &Key) -> impl Iterator<Item = &'a T> {
    objects
        .range(beside.sibling("")..)
        .take_while(|(key, _)| key.namespace == beside.namespace)
        .map(|(_, object)| object)
}

impl NodeRecord {
    /// Rebuilds a record that was removed, as by `kubectl replace`, from ebbtide's cordon, taint and surged pods.
    pub fn recovered_from(node: &Node, snapshot: &Snapshot) -> Self {
        let has_surge = snapshot.surged_pod_on(&node.name).is_some();
        Self {
            cordoned: node.unschedulable && node.cordoned_by.as_deref() == Some(FIELD_MANAGER),
            taints: node.taints.iter().filter(|taint| taint.same_slot(&Taint::drained())).cloned().collect(),
            // Whether the node announces is not known.
            lifted: has_surge && snapshot.external_services().next().is_some(),
            ..Self::default()
        }
    }
}
