//! `ebbtide maintain pause`, `resume` and `cancel`: a change of the run's header, which its process then sees.

use std::collections::BTreeMap;

use ebbtide_domain::{Action, Change, Node, NodeWrite, RunControl, RunEnd, find_header};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ControlError {
    #[error("no node has a run named {0}; ebbtide status lists the runs")]
    NoSuchRun(String),
    #[error("run {0} has already ended")]
    Ended(String),
}

/// `resume` also has the failed nodes tried again.
pub fn control_write(nodes: &BTreeMap<String, Node>, run: &str, control: RunControl) -> Result<Action, ControlError> {
    let (node, header) = find_header(nodes, run).ok_or_else(|| ControlError::NoSuchRun(run.into()))?;
    // A Maintenance may have more to do later.
    if header.resource.is_empty() && matches!(header.end, Some(RunEnd::Done | RunEnd::Incomplete)) {
        return Err(ControlError::Ended(run.into()));
    }
    let mut record = node.maintenance.get().cloned().unwrap_or_default();
    record.runs.entry(run.into()).and_modify(|header| {
        (header.control, header.attempt) =
            (control, header.attempt.saturating_add((control == RunControl::Run).into()));
    });
    let write = Box::new(NodeWrite { maintenance: Change::Set(record), ..NodeWrite::default() });
    Ok(Action::WriteNode { node: node.name.clone(), version: node.version.clone(), write, dry_run: false })
}
