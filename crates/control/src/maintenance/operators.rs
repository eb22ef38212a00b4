//! The recovery of the pods that operators own. A restore knows only the built-in workloads.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_domain::duration::after;
use ebbtide_domain::{Key, Need, Node, NodeRun, NodeStage, OwnedPods, Pdb, Pod, Selector, Snapshot, Verdict};
use jiff::Timestamp;

use super::MaintenanceReason;
use super::context::RunContext;
use super::node::StageEnd;

/// How long a resource may take to make a new pod, before it is taken to have ended with its only one.
const REPLACEMENT_TIME: Duration = Duration::from_mins(2);

fn operators_pods<'a>(snapshot: &'a Snapshot, node: &'a Node) -> impl Iterator<Item = &'a Pod> {
    let is_operators =
        |pod: &&Pod| pod.owner.is_some() && pod.workload().is_none() && pod.job().is_none() && !pod.mirror;
    snapshot.pods_on(&node.name).filter(is_operators).filter(|pod| !pod.is_finished() && pod.deleting.is_none())
}

/// Those for which no PDB says how many there should be, and that are meant to run for ever.
fn uncovered<'a>(snapshot: &'a Snapshot, node: &'a Node) -> impl Iterator<Item = &'a Pod> {
    operators_pods(snapshot, node)
        .filter(|pod| !pod.runs_to_completion && !snapshot.pdbs_of(pod).any(Pdb::knows_replicas))
}

fn pods_beside(key: &Key) -> Need {
    Need::Pods { namespace: key.namespace.clone(), selector: Selector::default() }
}

/// What [`count`] reads, beyond the node's pods and the PDBs.
pub(super) fn needs<'a>(snapshot: &'a Snapshot, node: &'a Node) -> impl Iterator<Item = Need> {
    uncovered(snapshot, node).map(|pod| pods_beside(&pod.key))
}

/// [`NodeRun::healthy`] and [`NodeRun::owned`]. The pods that the `others` in progress have taken count too.
pub(super) fn count(snapshot: &Snapshot, node: &Node, others: &[&NodeRun]) -> (BTreeMap<Key, u32>, Vec<OwnedPods>) {
    let healthy = operators_pods(snapshot, node).flat_map(|pod| snapshot.pdbs_of(pod)).map(|pdb| {
        let earlier = others.iter().filter_map(|run| run.healthy.get(&pdb.key).copied());
        (pdb.key.clone(), earlier.fold(pdb.status.healthy, u32::max))
    });
    let mut owned = Vec::new();
    for (pod, owner) in uncovered(snapshot, node).filter_map(|pod| Some((pod, pod.owner.as_ref()?))) {
        let mut entry = OwnedPods { kind: owner.kind.clone(), name: pod.key.sibling(&owner.name), ready: 0 };
        let earlier =
            others.iter().flat_map(|run| &run.owned).filter(|it| it.kind == entry.kind && it.name == entry.name);
        entry.ready = earlier.map(|it| it.ready).fold(ready(&entry, snapshot), u32::max);
        owned.extend((!owned.contains(&entry)).then_some(entry));
    }
    (healthy.collect(), owned)
}

fn ready(owned: &OwnedPods, snapshot: &Snapshot) -> u32 {
    owned.pods(snapshot).filter(|pod| pod.is_healthy()).count() as u32
}

/// What has fewer ready pods than before, and the owners of which that cannot be known. `None` until all is read.
///
/// An owner that has not replaced its only pod by `patience` is taken to have ended.
pub(super) fn shortfalls(
    cx: &mut RunContext,
    (healthy, owned): (&BTreeMap<Key, u32>, &[OwnedPods]),
    patience: Timestamp,
) -> Option<(Vec<MaintenanceReason>, Vec<MaintenanceReason>)> {
    let snapshot = cx.snapshot;
    cx.need_all(owned.iter().map(|owned| pods_beside(&owned.name)).chain([Need::Pdbs])).then_some(())?;
    let mut waits = Vec::from_iter(healthy.iter().filter_map(|(key, before)| {
        let status = &snapshot.pdbs.get(key)?.status;
        let (healthy, wanted) = (status.healthy, status.expected.min(*before));
        (healthy < wanted).then(|| MaintenanceReason::AwaitingPdb { pdb: key.clone(), healthy, wanted })
    }));
    let mut unproven = Vec::new();
    for owned in owned {
        let (owner, ready) = (owned.owner(), ready(owned, snapshot));
        let has_ended = owned.ready == 1 && owned.pods(snapshot).next().is_none() && cx.reached(patience);
        if has_ended || snapshot.unavailable.contains_key(&pods_beside(&owned.name)) {
            unproven.push(MaintenanceReason::NoReplacement(owner));
        } else if ready < owned.ready {
            waits.push(MaintenanceReason::AwaitingOwner { owner, ready, wanted: owned.ready });
        }
    }
    Some((waits, unproven))
}

/// The node is done after that if its action has succeeded. Otherwise it is released, and may be off for a repair.
pub(super) fn await_recovery(cx: &mut RunContext, node: &Node, run: &mut NodeRun) -> StageEnd {
    let timeout = cx.config.settings.recovery_timeout.0;
    let patience = after(run.stage_since(), REPLACEMENT_TIME.min(timeout));
    let (waits, unproven) = shortfalls(cx, (&run.healthy, &run.owned), patience)?;
    let has_acted = run.has_acted();
    let Some(reason) =
        waits.into_iter().next().or((has_acted && !node.is_ready()).then_some(MaintenanceReason::NotReady))
    else {
        if let Some(why) = unproven.first() {
            run.unverified.push((&why.explain()).into());
            run.restored = Some(Verdict::Unverified);
        }
        return Some(Ok(if has_acted { NodeStage::Done } else { NodeStage::Released }));
    };
    cx.wait(Some(node), &reason);
    let is_late = cx.reached(after(run.stage_since(), timeout));
    is_late.then(|| Err(MaintenanceReason::NotRecovered { why: reason.to_string(), fix: None }))
}
