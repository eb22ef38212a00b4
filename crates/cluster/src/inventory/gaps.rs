//! What a saved cluster lacks, although it has objects of every kind.

use std::collections::BTreeSet;
use std::path::Path;

use ebbtide_domain::{Inventory, PodPhase, Snapshot, WorkloadRef, listed};

/// As a support bundle names the kinds that decide a drain.
const BUNDLE_KINDS: [&str; 10] = [
    "deployments",
    "jobs",
    "nodes",
    "pod-disruption-budgets",
    "pods",
    "pvcs",
    "pvs",
    "replicasets",
    "services",
    "statefulsets",
];

/// Why the input is incomplete, if `file` holds a support bundle's errors for a kind that is needed.
pub fn collection_error(file: &Path) -> Option<String> {
    let kind = file.file_name()?.to_str()?.strip_suffix("-errors.json").filter(|kind| BUNDLE_KINDS.contains(kind))?;
    // `{}` and `null` say that there were none.
    let has_errors = file.metadata().ok()?.len() > "null\r\n".len() as u64;
    has_errors.then(|| format!("the bundle lacks some {kind}; collect it again, or delete this file to go on without"))
}

/// Whether an empty list that names no kind can stand for the PDBs, in a folder that has a file for each kind.
pub fn is_named_for_pdbs(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains("pdb") || name.contains("budget")
}

pub fn missing_objects(inventory: &Inventory, needs_claims: bool) -> Vec<String> {
    let (namespaces, owners) = (namespaces_without_pods(&inventory.snapshot), missing_owners(inventory));
    let pods = (!namespaces.is_empty()).then(|| format!("the pods of namespace {}", listed(namespaces)));
    let owners = (!owners.is_empty()).then(|| format!("{}, whose pods it holds", listed(owners)));
    let claims = if needs_claims { namespaces_without_claims(&inventory.snapshot) } else { BTreeSet::new() };
    let claims = (!claims.is_empty()).then(|| format!("PersistentVolumeClaims of namespace {}", listed(claims)));
    pods.into_iter()
        .chain(owners)
        .chain(claims)
        .map(|what| format!("the input lacks {what}; save them too, with -A"))
        .collect()
}

/// The StatefulSets and Jobs, which decide whether their pods may go.
fn missing_owners(Inventory { snapshot, unread, .. }: &Inventory) -> BTreeSet<String> {
    let has_jobs = !unread.iter().any(|resource| resource == "jobs");
    let running = snapshot.pods.values().filter(|pod| pod.deleting.is_none() && !pod.is_finished());
    let missing = running.filter_map(|pod| match (pod.workload(), pod.job()) {
        (Some(set @ WorkloadRef::StatefulSet(_)), _) if !snapshot.workloads.contains_key(&set) => Some(set.to_string()),
        (_, Some(job)) if has_jobs && !snapshot.jobs.contains_key(&job) => Some(format!("job {job}")),
        _ => None,
    });
    missing.collect()
}

/// A claim cannot be deleted while a pod runs with it, and it decides where the pod's replacement can go.
fn namespaces_without_claims(snapshot: &Snapshot) -> BTreeSet<String> {
    let running = snapshot.pods.values().filter(|pod| pod.phase == PodPhase::Running && pod.deleting.is_none());
    // A manifest's pods are on no node, and may name a claim that it does not create.
    let missing = running
        .filter(|pod| pod.node.is_some())
        .flat_map(|pod| pod.lasting_claims())
        .filter(|claim| !snapshot.volumes.contains_key(claim));
    // An input with no claim at all is reported as lacking the kind.
    missing.filter(|_| !snapshot.volumes.is_empty()).map(|claim| claim.namespace).collect()
}

/// The namespaces in which a PDB or a workload counts ready pods, and of which there is no pod at all.
fn namespaces_without_pods(snapshot: &Snapshot) -> BTreeSet<&String> {
    let pdbs = snapshot.pdbs.values().filter(|pdb| pdb.status.healthy > 0).map(|pdb| &pdb.key);
    let workloads = snapshot.workloads.iter().filter(|(_, it)| it.ready_replicas > 0).map(|(name, _)| name.key());
    let mut namespaces = BTreeSet::from_iter(pdbs.chain(workloads).map(|key| &key.namespace));
    snapshot.pods.values().for_each(|pod| _ = namespaces.remove(&pod.key.namespace));
    namespaces
}
