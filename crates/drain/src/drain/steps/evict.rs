//! Evicts each pod as soon as nothing blocks it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_domain::duration::after;
use ebbtide_domain::{ActionTarget, Key, Loss, Need, NodeWrite, Pod, Service, Taint};
use jiff::Timestamp;

use super::interface::{DrainStep, StepInput};
use crate::drain::context::NodeContext;
use crate::drain::eviction::{
    Evictions, accept_outage, await_stop, best_other_endpoint, delete_despite_operator, is_replacement_coming, remove,
    remove_at_last_moment,
};
use crate::drain::pods::{
    JobWaits, NodePods, RemovalState, Wave, await_place_in_order, current_wave, is_live_daemon_set_pod,
    replacement_bypasses_cordon,
};
use crate::drain::quorum::{await_member_turn, record_lost_majority};
use crate::drain::witness::RouteEvidence;
use crate::drain::{Extent, NodeStep};
use crate::job::{Halt, StepResult, all};
use crate::levers::add_taint;
use crate::reasons::Wait;
use crate::recovery::record_workload;
use crate::surge::{SurgeMode, SurgePurpose, undo_surge};

/// How long a deadline lets the write before the first eviction take.
const RECORD_WRITE_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Evict {
    /// When the write before the first eviction was first tried.
    began: Option<Timestamp>,
    /// Since when each Service has been down to its last endpoint.
    last_endpoint_since: BTreeMap<Key, Timestamp>,
    /// Since when no pod has fitted under `withdraw.maxUnconfirmed`.
    throttled_since: Option<Timestamp>,
    jobs: JobWaits,
}

impl DrainStep for Evict {
    fn name(&self) -> NodeStep {
        NodeStep::Evict
    }

    fn run(
        &mut self,
        cx: &mut NodeContext,
        StepInput { pods, tracker, network, evictions }: &mut StepInput,
    ) -> StepResult {
        let (pods, routes) = (pods.evicted_by_ebbtide(cx), &network.witnesses.routes);
        let (recorded, began) = (record_pods(cx, &pods), *self.began.get_or_insert(cx.job.now));
        cx.give_up_at(cx.schedule().map(|_| after(began, RECORD_WRITE_LIMIT)), "the undo record", recorded)?;
        if !std::mem::replace(&mut cx.milestones.evicting, true) {
            cx.milestones.timeout_from = cx.job.now;
        }
        let unconfirmed =
            BTreeSet::from_iter(routes.unconfirmed_pod_routes(cx).into_iter().flat_map(|(_, routes)| routes));
        evictions.unconfirmed_routes.insert(cx.node.name.clone(), unconfirmed.len());

        let wave = current_wave(cx, &pods);
        let result = all(pods.leaving.iter().map(|pod| self.evict(cx, evictions, routes, pod, wave)));
        if result.is_err() || tracker.has_removal_in_flight(cx.job) {
            cx.milestones.emptied = None;
            return result.and(Err(Halt::Waiting));
        }
        cx.milestones.emptied.get_or_insert(cx.job.now);
        Ok(())
    }
}

/// Stores what cannot be read again once the pods are gone, and keeps out the pods that the cordon does not.
fn record_pods(cx: &mut NodeContext, pods: &NodePods) -> StepResult {
    let (mut record, mut write) = (cx.updated_record()?, NodeWrite::default());
    if pods.running().any(|pod| {
        replacement_bypasses_cordon(pod) || (is_live_daemon_set_pod(cx, pod) && !pod.tolerates(&Taint::drained()))
    }) {
        add_taint(&Taint::drained(), cx.node, &mut record, &mut write);
    }
    let infrastructure = pods.staying.iter().map(|(pod, _)| *pod).filter(|pod| pod.is_infrastructure());
    record
        .daemon_sets
        .extend(pods.running().chain(infrastructure).filter(|pod| pod.can_serve()).filter_map(Pod::daemon_set));
    let on_node = cx.job.snapshot.pods_on(&cx.node.name).filter(|pod| pod.can_serve() && pod.deleting.is_none());
    record.staying.extend(on_node.filter_map(Pod::name_on_node));
    if !cx.job.routes.is_empty() {
        record.pod_addresses.extend(pods.running().filter(|pod| !pod.host_network).flat_map(|pod| &pod.addresses));
    }
    let withdrawal = cx.milestones.early_withdrawal;
    record.cleared |= cx.extent() == Extent::Drain && withdrawal.pulled.is_some();
    if withdrawal.is_timed && pods.running().any(|pod| cx.job.snapshot.services_of(pod).any(Service::is_external)) {
        record.losses.insert(Loss::Timed);
    }
    let counts = cx.options.wait_ready || cx.options.counts_ready;
    let replaced = pods.running().filter(|pod| pod.daemon_set().is_none());
    all(replaced.map(|pod| record_workload(cx.job, pod, counts, &mut record)))?;
    cx.store(record, write)
}

impl Evict {
    /// Always halts: a pod is done only when it is no longer in the snapshot.
    fn evict(
        &mut self,
        cx: &mut NodeContext,
        evictions: &mut Evictions,
        routes: &RouteEvidence,
        pod: &Pod,
        wave: Option<Wave>,
    ) -> StepResult {
        let target = ActionTarget::Removal(pod.uid.clone());
        if cx.job.is_in_flight(&target) {
            return evictions.refusals.get(&pod.uid).map_or(Err(Halt::Waiting), |wait| cx.job.wait(wait.clone()));
        }
        let rule = cx.hand_off_of(pod);
        if rule.is_none() && cx.job.has_removed(pod) {
            return await_stop(cx, pod);
        }
        let overdue = cx.schedule().filter(|schedule| cx.job.reached(schedule.last_moment(cx.grace_of(pod))));
        let may_leave = match (rule, overdue) {
            (None, Some(schedule)) => {
                record_lost_majority(cx, evictions, pod);
                return remove_at_last_moment(cx, evictions, routes, schedule, pod);
            }
            (Some(hand_off), Some(_)) if cx.may_override(pod)? => {
                return delete_despite_operator(cx, evictions, routes, pod, hand_off.rule);
            }
            // Its operator has been told, or has to be told now.
            (Some(_), _) if overdue.is_some() || cx.job.last_result(&target).is_some() => Ok(()),
            _ => self.await_eviction_preconditions(cx, evictions, routes, pod, wave),
        };
        match may_leave.and_then(|()| remove(cx, evictions, routes, pod)) {
            // It is removed at its last safe moment.
            Err(Halt::Failed(_)) if cx.schedule().is_some() => Err(Halt::Waiting),
            result => result,
        }
    }

    /// Halts until the eviction order, the pod's Job, Services and StatefulSet, and `withdraw.maxUnconfirmed` allow its eviction.
    fn await_eviction_preconditions(
        &mut self,
        cx: &mut NodeContext,
        evictions: &mut Evictions,
        routes: &RouteEvidence,
        pod: &Pod,
        wave: Option<Wave>,
    ) -> StepResult {
        if pod.deleting.is_some() || pod.is_finished() {
            return Ok(());
        }
        if evictions.surges.is_to_be_undone(pod) {
            undo_surge(cx.job, &mut evictions.surges, pod)?;
        }
        await_place_in_order(cx, pod, wave)?;
        self.jobs.await_end(cx, pod)?;
        let always_surges = cx.options.surge == SurgeMode::Always && pod.ready;
        if evictions.surges.is_surging(cx.job, pod) || (always_surges && evictions.no_surge(cx, pod)?.is_none()) {
            evictions.surge(cx, pod, SurgePurpose::Pod)?;
        }
        let services = cx.job.snapshot.services_of(pod).filter(|_| pod.can_serve());
        all(services.map(|service| self.await_other_endpoint(cx, evictions, pod, service)))?;
        self.throttle(cx, evictions, pod, routes.count_pod_routes(pod))?;
        await_member_turn(cx, evictions, pod)
    }

    /// Halts while `pod` is the last endpoint of `service`, and the Service can get another.
    fn await_other_endpoint(
        &mut self,
        cx: &mut NodeContext,
        evictions: &mut Evictions,
        pod: &Pod,
        service: &Service,
    ) -> StepResult {
        let is_readable = cx.job.request(Need::Endpoints(service.key.clone()))?;
        match best_other_endpoint(cx, evictions, service, pod) {
            Some(RemovalState::Staying) => {
                self.last_endpoint_since.remove(&service.key);
                return Ok(());
            }
            Some(RemovalState::Requested) => return Err(Halt::Waiting),
            Some(RemovalState::Leaving) | None if !is_readable => return Ok(()),
            Some(RemovalState::Leaving) | None => {}
        }
        let since = *self.last_endpoint_since.entry(service.key.clone()).or_insert(cx.job.now);
        let mut no_surge = None;
        let is_surging = evictions.surges.is_surging(cx.job, pod);
        if is_surging || !is_replacement_coming(cx, evictions, pod, service)? {
            no_surge = if is_surging { None } else { evictions.no_surge(cx, pod)? };
            if no_surge.is_none() {
                evictions.surge(cx, pod, SurgePurpose::Pod)?;
            }
        }
        let limit = cx.job.settings.drain.replace_timeout.0;
        if !cx.options.protects(service) && (no_surge.is_some() || cx.job.elapsed(since, limit)) {
            return accept_outage(cx, service, no_surge);
        }
        cx.job.wait_at_most(since, limit, Wait::LastEndpoint { pod: pod.key.clone(), service: service.key.clone() })
    }

    /// Halts while the pod's host `routes` would put the unconfirmed ones over `withdraw.maxUnconfirmed`.
    fn throttle(&mut self, cx: &mut NodeContext, evictions: &Evictions, pod: &Pod, routes: usize) -> StepResult {
        if routes == 0 {
            return Ok(());
        }
        cx.job.await_readings(Timestamp::MIN)?;
        let (settings, unconfirmed) = (&cx.job.settings.withdraw, evictions.unconfirmed_routes.values().sum::<usize>());
        let limit = settings.max_unconfirmed.get();
        if unconfirmed > 0 && unconfirmed + routes > limit {
            let since = *self.throttled_since.get_or_insert(cx.job.now);
            return cx.job.wait_at_most(since, settings.timeout.0, Wait::Pace { pod: pod.key.clone(), limit });
        }
        self.throttled_since = None;
        Ok(())
    }
}
