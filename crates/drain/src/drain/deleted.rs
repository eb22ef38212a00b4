//! Handles a Node that is deleted during the drain. Its machine and pods may still be running.

use std::time::Duration;

use ebbtide_domain::{Identity, Need, Pod, covers_any};
use jiff::Timestamp;

use super::options::DrainOptions;
use super::pods::forwarding_service;
use crate::job::{StepContext, StepResult};
use crate::reasons::Wait;

/// Halts, for `limit` from `since` at most, while a pod is bound to the node or a route leads to it.
pub(super) fn await_unused(
    job: &mut StepContext,
    options: &DrainOptions,
    (name, identity): (&str, &Identity),
    (since, limit): (Timestamp, Duration),
) -> StepResult {
    let snapshot = job.snapshot;
    job.await_fresh_snapshot()?;
    job.require(Need::PodsOn(name.into()))?;
    let is_agent = |pod: &Pod| pod.belongs_to_node() && forwarding_service(snapshot, pod).is_none();
    let bound = snapshot.pods_on(name).filter(|pod| options.selects(pod) && !is_agent(pod) && !pod.is_finished());
    let bound = Vec::from_iter(bound.map(|pod| pod.key.clone()));
    if !bound.is_empty() {
        return job.wait_at_most(since, limit, Wait::PodsBound(bound));
    }
    if *identity != Identity::default() && !job.routes.is_empty() {
        job.require(Need::Services)?;
        job.await_readings(since)?;
    }
    let addresses = snapshot.service_addresses();
    for (witness, table) in job.tables() {
        let prefixes = table.paths_to(identity).map(|(prefix, _)| prefix);
        let routes = Vec::from_iter(prefixes.filter(|prefix| covers_any(*prefix, &addresses)));
        if !routes.is_empty() {
            return job.wait_at_most(since, limit, Wait::RoutePresent { witness: witness.into(), routes });
        }
    }
    Ok(())
}
