//! `--wait-ready`: waits until the workloads that lost a pod have as many ready ones as before.

use ebbtide_domain::{Need, Node, NodeRecord, Pin, Pod, Recovery, Serving, WorkloadRef};

use crate::job::{StepContext, StepResult, all};
use crate::pinned::pinned;
use crate::reasons::{Note, Wait};

/// Names the workload of a pod that goes. With `counts`, it also reads how many ready pods that has, which a later
/// restore could only estimate.
pub(crate) fn record_workload(job: &mut StepContext, pod: &Pod, counts: bool, record: &mut NodeRecord) -> StepResult {
    let Some(mut workload) = pod.workload().filter(|_| counts || pod.can_serve()) else { return Ok(()) };
    if counts {
        workload = top_workload(job, &workload)?;
    }
    if !record.serving.iter().any(|serving| serving.workload == workload) {
        let ready = counts.then(|| count_ready(job, &workload)).transpose()?;
        record.serving.push(Serving { workload, ready });
    }
    Ok(())
}

/// The pods that others in progress have taken count too, or each of a series would settle for fewer than the one before.
fn count_ready(job: &mut StepContext, name: &WorkloadRef) -> StepResult<u32> {
    job.require(Need::Replicas(name.clone()))?;
    let ready = job.snapshot.own_replicas(name).filter(|pod| pod.can_serve() && pod.deleting.is_none()).count() as u32;
    let is_in_progress =
        |node: &&Node| node.driver.is_some() || node.maintenance_runs().any(|(_, run)| run.is_in_progress());
    let recorded = job
        .snapshot
        .nodes
        .values()
        .filter(is_in_progress)
        .filter_map(|node| node.undo.get())
        .flat_map(|record| &record.serving);
    Ok(recorded.filter(|serving| serving.workload == *name).filter_map(|serving| serving.ready).fold(ready, u32::max))
}

/// A pod is not waited for if it can only run on a drained node, or its volume's node is out of service.
pub(crate) fn await_recovery(job: &mut StepContext, recovery: &Recovery) -> StepResult {
    let (snapshot, began) = (job.snapshot, recovery.since);
    all(recovery.serving.iter().map(|Serving { workload, ready: before }| {
        let name = &top_workload(job, workload)?;
        job.require(Need::Replicas(name.clone()))?;
        let Some(workload) = snapshot.workloads.get(name) else { return Ok(()) };
        let pods = || snapshot.own_replicas(name);
        let count = |counts: &dyn Fn(&Pod) -> bool| pods().filter(|pod| counts(pod)).count() as u32;
        let was_unready = |pod: &Pod| {
            !pod.ready && pod.deleting.is_none() && !pod.is_finished() && pod.started.is_some_and(|at| Some(at) < began)
        };
        let before = before.unwrap_or_else(|| workload.replicas.saturating_sub(count(&was_unready)));

        let mut pinned = pinned(job, pods())?;
        let is_undrained = |node: &Node| !(node.is_out_of_service() && node.is_claimed());
        pinned.retain(|(pod, why)| matches!(why, Pin::Volume { .. }) || snapshot.pin(pod, is_undrained).is_some());
        // An ordered StatefulSet makes no later pod while one is pending.
        let to_come = if workload.is_ordered && !pinned.is_empty() { count(&|_| true) } else { workload.replicas };
        let wanted = before.min(workload.replicas.min(to_come).saturating_sub(pinned.len() as u32));
        for (pod, why) in pinned {
            job.note(Note::AwaitsNode { pod: pod.key.clone(), why });
        }
        let ready = count(&Pod::is_healthy);
        if ready >= wanted { Ok(()) } else { job.wait(Wait::Serving { workload: name.clone(), ready, wanted }) }
    }))
}

/// A rollout moves a Deployment's pods to another ReplicaSet, and may delete the one that was recorded.
fn top_workload(job: &mut StepContext, name: &WorkloadRef) -> StepResult<WorkloadRef> {
    let WorkloadRef::ReplicaSet(key) = name else { return Ok(name.clone()) };
    job.require(Need::Workload(name.clone()))?;
    let deployment = match job.snapshot.workloads.get(name) {
        Some(set) => set.deployment(name),
        // Its name is its Deployment's, with a hash.
        None => key.name.rsplit_once('-').map(|(above, _)| WorkloadRef::Deployment(key.sibling(above))),
    };
    Ok(deployment.unwrap_or_else(|| name.clone()))
}
