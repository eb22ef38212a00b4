//! What shows a run to others: the taints of its pending nodes, and the conditions and silences of those in progress.

use std::collections::BTreeSet;

use ebbtide_domain::{Node, Outcome};

use super::context::RunContext;
use super::request::RequestKind;
use super::run::RunState;
use super::survey::{PENDING_TAINT, Survey, pending_taint};
use super::{MaintenanceRequest, MaintenanceResponse, gates};

/// How many requests may be in flight before no more taints are written.
const MAX_TAINT_WRITES: usize = 32;

impl RunState {
    /// Keeps the taints, conditions and silences as they should be, and returns whether they are.
    pub(super) fn mark_nodes<'a>(&mut self, cx: &mut RunContext<'a>, survey: &Survey<'a>, is_active: bool) -> bool {
        let (snapshot, name, mut is_settled) = (cx.snapshot, &cx.options.name, true);
        let wants_taints = is_active && !survey.begun.is_empty();
        let pending = BTreeSet::from_iter(survey.pending.iter().filter(|_| wants_taints).map(|node| &node.name));
        let (prefix, mut writes) = (format!("ebbtide maintenance {name}:"), cx.requests.count_in_flight());
        for node in snapshot.nodes.values() {
            let taint = node.taints.iter().find(|taint| taint.key == PENDING_TAINT);
            let is_wanted = pending.contains(&node.name) && !self.selection.is_beginning_on(node);
            if taint.map_or(is_wanted, |taint| taint.value == *name && !is_wanted) {
                (is_settled, writes) = (false, writes + 1);
                match (writes <= MAX_TAINT_WRITES, is_wanted) {
                    (true, true) => cx.taints(node).push(pending_taint(name)),
                    (true, false) => cx.taints(node).retain(|taint| taint.key != PENDING_TAINT),
                    (false, _) => {}
                }
            }
            let message = self.in_progress.get(&node.name).map(|stage| format!("{prefix} {stage}"));
            if node.maintenance_condition.as_ref().is_none_or(|it| it.starts_with(&prefix)) {
                is_settled &= set_condition(cx, node, message);
            }
            if self.nodes.contains_key(&node.name) {
                let (is_asked, failures) = gates::silence(cx, node, self.in_progress.contains_key(&node.name));
                self.warnings.extend(failures.iter().map(|it| (Some(node.name.clone()), it.explain())));
                is_settled &= is_asked;
            }
        }
        is_settled
    }
}

/// Returns whether the node has the condition, or cannot be given it. kubectl's users may lack the permission.
fn set_condition(cx: &mut RunContext, node: &Node, message: Option<String>) -> bool {
    if node.maintenance_condition == message {
        return true;
    }
    let last = cx.requests.last(&node.name, RequestKind::SetCondition);
    if last.is_some_and(|last| matches!(last.response, MaintenanceResponse::Api(Outcome::Rejected(_)))) {
        return true;
    }
    let request = MaintenanceRequest::SetCondition { node: node.name.clone(), message };
    cx.send_unless_recent(request.clone(), |earlier| *earlier == request);
    false
}
