//! The workloads of a node whose Node was deleted. They must recover before the run goes on, like any other node's.

use std::collections::BTreeMap;

use ebbtide_domain::{Need, NodeRun, ReadyCounts, RunHeader, Serving};

use super::context::RunContext;
use super::survey::Survey;
use super::{MaintenanceReason, operators};

/// How many workloads a header counts, so that its annotation stays small.
const MAX_COUNTS: usize = 256;

/// Brings [`RunHeader::counts`] up to date in `next`. Returns `None` if the run may go on, and otherwise its waits,
/// which are none while something is yet to be read.
pub(super) fn check(
    cx: &mut RunContext,
    survey: &Survey,
    header: &RunHeader,
    next: &mut RunHeader,
) -> Option<Vec<MaintenanceReason>> {
    let (mut waits, mut failures) = (Vec::new(), survey.failures());
    next.counts = BTreeMap::new();
    for (node, counts) in &header.counts {
        if survey.begun.iter().any(|(begun, _)| begun.name == *node) {
            continue;
        }
        let short = shortfalls(cx, header, counts);
        if short.as_ref().is_none_or(|short| !short.is_empty()) {
            next.counts.insert(node.clone(), counts.clone());
            failures += usize::from(!survey.gone.contains(node));
            let first = short.into_iter().flatten().next();
            waits.extend(first.map(|why| MaintenanceReason::AwaitingDeletedNode { node: node.clone(), why }));
        }
    }
    let is_held_up = !next.counts.is_empty() && failures > cx.options.max_failures;

    let size = |counts: &ReadyCounts| counts.serving.len() + counts.healthy.len() + counts.owned.len();
    let mut total: usize = next.counts.values().map(size).sum();
    let mut unfinished = Vec::from_iter(survey.begun.iter().filter(|(_, run)| run.is_unfinished()));
    // A node that has failed is the likeliest to be deleted.
    unfinished.sort_by_key(|(_, run)| run.failure.is_none());
    for (node, counts) in unfinished.into_iter().map(|(node, run)| (node, counts_of(run))) {
        if size(&counts) > 0 && total + size(&counts) <= MAX_COUNTS {
            total += size(&counts);
            next.counts.insert(node.name.clone(), counts);
        }
    }
    is_held_up.then_some(waits)
}

fn counts_of(run: &NodeRun) -> ReadyCounts {
    let serving = run.recovery.as_ref().map(|recovery| recovery.serving.clone()).unwrap_or_default();
    ReadyCounts { serving, healthy: run.healthy.clone(), owned: run.owned.clone() }
}

/// `None` until all is read. A pod that could only run on the deleted node counts as missing.
fn shortfalls(cx: &mut RunContext, header: &RunHeader, counts: &ReadyCounts) -> Option<Vec<String>> {
    let snapshot = cx.snapshot;
    let is_read = cx.need_all(counts.serving.iter().map(|serving| Need::Replicas(serving.workload.clone())));
    let (operators, _) =
        operators::shortfalls(cx, (&counts.healthy, &counts.owned), header.began).filter(|_| is_read)?;
    let built_in = counts.serving.iter().filter_map(|Serving { workload, ready: before }| {
        let wanted = snapshot.workloads.get(workload)?.replicas.min((*before)?) as usize;
        let ready = snapshot.own_replicas(workload).filter(|pod| pod.is_healthy()).count();
        (ready < wanted).then(|| format!("{workload} has {ready} of {wanted} pods ready"))
    });
    Some(built_in.chain(operators.iter().map(ToString::to_string)).collect())
}
