//! Waits until a node's pods are ready again.

use ebbtide_domain::{Endpoint, Key, Need, Node, NodeRecord, Pod, Recovery, Snapshot, Workload, WorkloadRef};
use jiff::Timestamp;

use crate::job::{StepContext, StepResult, all};
use crate::levers::When;
use crate::reasons::Wait;
use crate::recovery::await_recovery;

/// Halts until the node has the pods that it needs before it announces.
pub(super) fn await_readiness(job: &mut StepContext, node: &Node, record: &NodeRecord) -> StepResult {
    let snapshot = job.snapshot;
    await_status_after_reboot(job, node, record)?;
    // A network pod may not be ready without the pod routes.
    let late = job.settings.withdraw.levers.iter().rev().filter(|lever| lever.when != When::BeforeEvictions);
    for lever in late.filter(|lever| record.commands.contains(&lever.name)) {
        job.run_lever(node, &lever.name, true)?;
    }
    // A lever that is still pulled may be what keeps a pod away.
    let may_keep_away = !record.taints.is_empty() || record.labels.keys().any(|key| key != Node::EXCLUDE_LABEL);
    let is_kept_away = |key: &Key| may_keep_away && pods_named(snapshot, node, key).next().is_none();
    all(record.daemon_sets.iter().filter(|key| !is_kept_away(key)).map(|key| await_pod(job, node, key)))
}

/// Halts until the workloads that lost a pod are ready, and the pods that stayed, which a reboot or a patch may break.
/// The node is schedulable by now, because those may depend on a pod that had to wait for it.
pub(super) fn await_workloads(job: &mut StepContext, node: &Node, recovery: &Recovery) -> StepResult {
    job.require(Need::PodsOn(node.name.clone()))?;
    // Whoever still holds the node may have switched it off.
    let staying = recovery.staying.iter().filter(|_| !node.is_claimed() || node.is_stale());
    let staying = all(staying.map(|key| await_pod(job, node, key)));
    all([await_recovery(job, recovery), staying])
}

fn pods_named<'a>(snapshot: &'a Snapshot, node: &'a Node, key: &'a Key) -> impl Iterator<Item = &'a Pod> {
    snapshot.pods_on(&node.name).filter(move |pod| pod.name_on_node().as_ref() == Some(key))
}

/// Halts until the DaemonSet or the static pod of this name is ready on the node, or is no longer meant to run there.
fn await_pod(job: &mut StepContext, node: &Node, key: &Key) -> StepResult {
    let snapshot = job.snapshot;
    let own = Vec::from_iter(pods_named(snapshot, node, key));
    if own.iter().any(|pod| pod.is_healthy()) {
        return Ok(());
    }
    if own.iter().any(|pod| pod.mirror) {
        return job.wait(Wait::StaticPod(key.clone()));
    }
    let name = WorkloadRef::DaemonSet(key.clone());
    let wants_node =
        |set: &Workload| !own.is_empty() || set.template.as_ref().is_none_or(|template| template.selects_node(node));
    let is_unwanted =
        job.request(Need::Workload(name.clone()))? && !snapshot.workloads.get(&name).is_some_and(wants_node);
    if is_unwanted { Ok(()) } else { job.wait(Wait::DaemonSetPod(key.clone())) }
}

/// After a reboot too quick for the cluster to notice, pods and their endpoints go on saying Ready at addresses that
/// are gone. A speaker would announce because of them.
fn await_status_after_reboot(job: &mut StepContext, node: &Node, record: &NodeRecord) -> StepResult {
    let Some(boot) = record.boot.as_ref().filter(|boot| boot.id != node.machine.boot_id) else { return Ok(()) };
    let snapshot = job.snapshot;
    job.request(Need::Services)?;
    let recorded = snapshot.pods_on(&node.name).filter_map(|pod| Some((pod, *boot.pods.get(&pod.uid)?)));
    all(recorded.map(|(pod, old_run)| {
        let services = || snapshot.services_of(pod).filter(|service| service.is_external());
        all(services().map(|service| job.request(Need::Endpoints(service.key.clone())).map(drop)))?;
        let endpoints = services().flat_map(|service| snapshot.ready_endpoints(&service.key));
        match is_outdated(pod, old_run, endpoints) {
            true => job.wait(Wait::ListedBeforeReboot(pod.key.clone())),
            false => Ok(()),
        }
    }))
}

/// Whether the pod, or one of the `ready` endpoints, still reports as ready the run that began at `old_run`.
fn is_outdated<'e>(pod: &Pod, old_run: Timestamp, mut ready: impl Iterator<Item = &'e Endpoint>) -> bool {
    let is_current =
        |endpoint: &Endpoint| pod.ready && endpoint.addresses.iter().all(|one| pod.addresses.contains(one));
    (pod.ready && pod.running_since.is_none_or(|since| since == old_run))
        || ready.any(|endpoint| endpoint.pod.as_ref() == Some(&pod.uid) && !is_current(endpoint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_from_the_new_boot_is_believed() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let host = |last: u8| vec![[10, 0, 0, last].into()];
        for (case, ready, running_since, listed, want) in [
            ("the kubelet has not reported", true, 100, Some(("web", 2)), true),
            ("the same, with no Service", true, 100, None, true),
            ("unready, and still listed", false, 200, Some(("web", 2)), true),
            ("ready, and listed at its old address", true, 200, Some(("web", 1)), true),
            ("unready, and not listed", false, 100, Some(("other", 9)), false),
            ("ready, and listed at its new address", true, 200, Some(("web", 2)), false),
            ("the same, and the clock went back", true, 5, Some(("web", 2)), false),
        ] {
            let running_since = Some(at(running_since));
            let pod = Pod { uid: "web".into(), ready, running_since, addresses: host(2), ..Pod::default() };
            let listed = listed.map(|(uid, last)| Endpoint {
                pod: Some(uid.into()),
                node: None,
                addresses: host(last),
                ready: true,
            });
            assert_eq!(is_outdated(&pod, at(100), listed.iter()), want, "{case}");
        }
    }
}
