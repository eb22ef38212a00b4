//! The judgement of a restored node: its kubelet is alive, it is schedulable, and its routes are back.

use std::collections::BTreeMap;

use ebbtide_domain::{FIELD_MANAGER, Node, NodeRecord, RecordList};
use jiff::Timestamp;

use super::kubelet::KubeletLiveness;
use super::options::RestoreOptions;
use super::readiness::await_workloads;
use super::{routes, traffic};
use crate::job::{StepContext, StepResult};
use crate::reasons::Unproven;
use crate::report::WitnessReport;
use crate::verdict::Judgement;

/// What has been put back on a node, and when.
pub(super) struct Undone {
    /// As the restore found it.
    pub record: NodeRecord,
    pub at: Timestamp,
}

/// Halts while the node is not back. What each witness sees goes into `reports`.
pub(super) fn judge(
    job: &mut StepContext,
    options: &RestoreOptions,
    node: &Node,
    undone: &Undone,
    kubelet: &KubeletLiveness,
    reports: &mut BTreeMap<String, WitnessReport>,
) -> StepResult<Judgement> {
    let mut unproven = Vec::from_iter(kept_cordon(node));
    if !options.wait {
        unproven.push(Unproven::NotAwaited);
        return Ok(Judgement::unproven(unproven));
    }
    unproven.extend(kubelet.await_alive(job, node)?);
    // Another drain may have the node by now, and then no route is going to return.
    if node.is_claimed() && !job.holds_lease(node) {
        let holders = node.undo.get().map(NodeRecord::describe_holders).unwrap_or_default();
        return Ok(Judgement::unproven([Unproven::StillHeld { node: node.name.clone(), holders }]));
    }
    let Undone { record, at } = undone;
    for await_return in [routes::await_return, traffic::await_return] {
        unproven.extend(await_return(job, options, node, record, *at, reports)?);
    }
    if options.wait_ready {
        await_workloads(job, node, &record.recovery())?;
    }
    let is_needed = |list: RecordList| {
        list.is_needed_by_restore() || (options.wait_ready && matches!(list, RecordList::Serving | RecordList::Staying))
    };
    unproven.extend(Unproven::cut_from(record, is_needed));
    // A witness that showed the node to announce nothing has nothing to see return.
    if record.was_withdrawn() && reports.is_empty() && (record.witnesses.is_empty() || !record.paths.is_empty()) {
        unproven.push(Unproven::ReturnUnseen);
    }
    Ok(Judgement::unproven(unproven))
}

/// The cordon that is on the node, though ebbtide has lifted its own.
pub(super) fn kept_cordon(node: &Node) -> Option<Unproven> {
    let why = match node.cordoned_by.as_deref().filter(|manager| *manager != FIELD_MANAGER) {
        Some(manager) => format!("{manager} set that, not ebbtide"),
        None => "the drain that is undone did not set that".into(),
    };
    node.unschedulable.then(|| Unproven::CordonKept { node: node.name.clone(), why })
}
