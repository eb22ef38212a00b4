//! `ebbtide status`: what is out of service in a cluster, and whether any of it needs a person.

use std::collections::BTreeMap;

use ebbtide_domain::{
    Driver, Explanation, Node, NodeRecord, NodeRun, NodeStage, RunControl, RunEnd, RunHeader, Stage, StatusReason,
    Stored, Verdict, WaitingHelps, is_command, maintenance_holder, quoted,
};
use ebbtide_drain::NodeStep;
use ebbtide_pdb::{Repair, RepairSummary};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::controller::{DrainPhase, DrainResource};
use crate::maintenance::{MaintenanceReason, MaintenanceResource};

/// The result of `ebbtide status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub needs_person: bool,
    /// How many nodes were looked at.
    pub total_nodes: usize,
    /// The nodes that ebbtide has out of service, or has left unfinished.
    pub nodes: Vec<NodeOut>,
    /// The nodes that someone else has cordoned, or that are not Ready.
    pub others: Vec<NodeOut>,
    /// The maintenance runs that have not ended well.
    pub runs: Vec<RunState>,
    /// The Drains that have no node out of service, and are not over.
    pub drains: Vec<WaitingDrain>,
    pub repairs: Vec<RepairState>,
    /// What could not be read, and so is missing here.
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOut {
    pub name: String,
    pub ready: bool,
    /// It has been restored, and is listed because its run has not finished with it.
    pub in_service: bool,
    /// The users, Drains, notices and runs that hold it, or the field manager of someone else's cordon.
    pub by: Vec<String>,
    pub reason: String,
    pub since: Option<Timestamp>,
    pub step: String,
    /// What it waits for, or why it is stuck.
    pub wait: Option<StatusReason>,
    pub needs_person: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunState {
    pub name: String,
    pub by: String,
    pub action: String,
    pub since: Option<Timestamp>,
    /// `running`, `paused`, `abandoned`, `interrupted` or `failed`.
    pub state: String,
    pub done: usize,
    pub total: usize,
    pub wait: Option<StatusReason>,
    pub needs_person: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingDrain {
    pub name: String,
    pub phase: DrainPhase,
    pub wait: Option<StatusReason>,
    pub needs_person: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairState {
    #[serde(flatten)]
    pub repair: RepairSummary,
    /// It has suspended Flux or Argo CD for the application.
    pub holds_git_ops: bool,
    /// It is past its end.
    pub needs_person: bool,
}

/// What `status` itself finds. A variant's name is its `code` in the output.
#[derive(Clone, Debug, strum::IntoStaticStr, strum::VariantNames, thiserror::Error)]
pub enum StatusFinding {
    /// A drain failed or its process died, and the node is still cordoned. Drain it again, or restore it.
    #[error("its drain has failed or was interrupted, and no process is working on it")]
    DrainAbandoned(String),
    /// A restore was cut short, or the node was uncordoned without one. Run `ebbtide restore`.
    #[error("it still has ebbtide's labels, taints or record")]
    RestoreUnfinished(String),
    /// No process is working on a run that has not ended. Start it again under its name, or cancel it.
    #[error("no process is working on it")]
    RunAbandoned { run: String, is_resource: bool },
    /// A node's record is damaged or from a newer release. Use that release.
    #[error("its record cannot be read: {0}")]
    RecordUnreadable(String),
    /// No controller has taken up a Drain or a Maintenance. Check that it runs, and may read the resource.
    #[error("no controller has taken it up")]
    NoController,
}

impl StatusFinding {
    fn reason(&self) -> Option<StatusReason> {
        let fix = match self {
            Self::DrainAbandoned(node) => Some(format!("drain it again, or run ebbtide restore {}", quoted(node))),
            Self::RestoreUnfinished(node) => Some(format!("ebbtide restore {}", quoted(node))),
            Self::RunAbandoned { run, is_resource: false } => {
                Some(format!("run it again with --name {run}, or run ebbtide maintain cancel {run}"))
            }
            Self::RunAbandoned { .. } | Self::NoController => {
                Some("check the controller; a Maintenance needs maintenance.enabled in the chart".into())
            }
            Self::RecordUnreadable(_) => None,
        };
        Some((&Explanation { fix, ..Explanation::plain(self.into(), self) }).into())
    }
}

pub struct StatusInput<'a> {
    pub nodes: &'a BTreeMap<String, Node>,
    pub drains: Vec<&'a DrainResource>,
    pub maintenances: Vec<&'a MaintenanceResource>,
    pub repairs: Vec<Repair>,
    /// With none, the whole cluster.
    pub only: &'a [String],
    pub now: Timestamp,
}

fn is_blocked(wait: &Option<StatusReason>) -> bool {
    wait.as_ref().is_some_and(|wait| wait.waiting_helps == Some(WaitingHelps::No))
}

impl StatusInput<'_> {
    pub fn status(&self) -> ClusterStatus {
        let is_chosen = |name: &String| self.only.is_empty() || self.only.contains(name);
        let headers = self.nodes.values().filter_map(|node| node.maintenance.get()).flat_map(|record| &record.runs);
        // The first node by name counts.
        let headers = BTreeMap::from_iter(headers.rev());
        let mut status = ClusterStatus::default();
        for node in self.nodes.values().filter(|node| is_chosen(&node.name)) {
            status.total_nodes += 1;
            match self.own_node(node, &headers) {
                Some(out) => status.nodes.push(out),
                None => status.others.extend(other_node(node)),
            }
        }
        let holds_chosen = |holder: String| status.nodes.iter().any(|node| node.by.contains(&holder));
        status.runs.extend(headers.iter().filter_map(|(name, header)| self.run(name, header)));
        let unseen = self.maintenances.iter().filter(|it| !status.runs.iter().any(|run| run.name == it.name));
        status.runs.extend(Vec::from_iter(unseen.filter_map(|resource| unstarted_run(resource))));
        status.runs.retain(|run| self.only.is_empty() || holds_chosen(maintenance_holder(&run.name)));
        let is_about_chosen = |drain: &DrainResource| {
            self.only.is_empty() || drain.spec.iter().flat_map(|spec| &spec.nodes).any(is_chosen)
        };
        let drains = self.drains.iter().filter(|drain| !holds_chosen(drain.holder()) && is_about_chosen(drain));
        status.drains = drains.filter_map(|drain| waiting_drain(drain)).collect();
        let repairs = self.repairs.iter().filter(|repair| repair.is_in_force() && self.only.is_empty());
        status.repairs.extend(repairs.map(|repair| RepairState {
            repair: repair.summary(),
            holds_git_ops: repair.has_holds(),
            needs_person: repair.is_overdue(self.now),
        }));
        status.needs_person = status.nodes.iter().chain(&status.others).any(|it| it.needs_person)
            || status.runs.iter().any(|it| it.needs_person)
            || status.drains.iter().any(|it| it.needs_person)
            || status.repairs.iter().any(|it| it.needs_person);
        status
    }

    fn live<'d>(&self, driver: &'d Option<Driver>) -> Option<&'d Driver> {
        driver.as_ref().filter(|driver| driver.expires > self.now)
    }

    fn own_node(&self, node: &Node, headers: &BTreeMap<&String, &RunHeader>) -> Option<NodeOut> {
        let mut out = NodeOut { name: node.name.clone(), ready: node.is_ready(), ..NodeOut::default() };
        // A person has dealt with a failed node by restoring it, or by calling its run off.
        let is_open = |name: &String, run: &NodeRun| {
            let awaits_retry = headers.get(name).is_some_and(|it| it.control != RunControl::Cancel);
            let is_out = is_left_out_by(node, name) || (awaits_retry && run.stage() == NodeStage::Recovering);
            run.is_in_progress() || (run.failure.is_some() && is_out)
        };
        let run = node.maintenance_runs().filter(|(name, run)| is_open(name, run)).max_by_key(|(_, run)| run.began());
        match &node.undo {
            Stored::Present(record) => self.describe_drain(node, record, &mut out),
            Stored::Unreadable(why) => {
                (out.step, out.wait, out.needs_person) =
                    ("unknown".into(), StatusFinding::RecordUnreadable(why.clone()).reason(), true);
            }
            Stored::Absent => out.in_service = run.map(|_| !node.is_out_of_service())?,
        }
        if let Some((name, run)) = run {
            let (holder, driver) = (maintenance_holder(name), self.live(&node.driver));
            out.by.extend((!out.by.contains(&holder)).then_some(holder));
            out.since = Some(run.began());
            out.step = match (&run.failure, driver.and_then(|driver| driver.step.as_ref())) {
                (Some(_), _) => format!("failed while {}", run.stage()),
                (None, Some(step)) if run.stage() == NodeStage::Draining => {
                    format!("draining: {}", step.to_lowercase())
                }
                (None, _) => run.stage().to_string(),
            };
            let own_wait = stage_wait(run).map(|wait| StatusReason::since(&wait.explain(), run.stage_since()));
            // A run that was called off does nothing more for a node that has failed.
            let is_left = headers
                .get(name)
                .is_some_and(|it| it.control == RunControl::Cancel || it.end == Some(RunEnd::Cancelled));
            let restore = is_left.then(|| format!("once it is well, run ebbtide restore {}", quoted(&node.name)));
            let failure = run.failure.as_ref().map(|failure| failure.reason.clone());
            let failure = failure.map(|reason| StatusReason { fix: restore.or(reason.fix), ..reason });
            let is_put_back = run.is_in_action() && node.intact_record().is_none();
            let trouble = failure.or(is_put_back.then(|| (&MaintenanceReason::PutBackEarly.explain()).into()));
            out.needs_person = trouble.is_some();
            out.wait = trouble.or(driver.and_then(|driver| driver.wait.as_deref().cloned())).or(own_wait);
            out.needs_person |= is_blocked(&out.wait);
        }
        Some(out)
    }

    fn describe_drain(&self, node: &Node, record: &NodeRecord, out: &mut NodeOut) {
        out.by = record.holders.keys().cloned().collect();
        out.reason = record.reasons();
        out.since = record.holders.values().map(|holder| holder.since).min();
        let resources = self.drains.iter().filter(|drain| record.holders.contains_key(&drain.holder()));
        let resource =
            resources.map(|it| &it.status).find_map(|it| Some((it, it.nodes.iter().find(|it| it.name == node.name)?)));
        let (step, finding) = match (self.live(&node.driver), record.stage) {
            (Some(_), Stage::Restoring) => ("restoring".into(), None),
            (Some(driver), _) => {
                (format!("draining: {}", driver.step.as_deref().unwrap_or("claim").to_lowercase()), None)
            }
            (None, _) if node.is_stale() => {
                ("not restored".into(), Some(StatusFinding::RestoreUnfinished(node.name.clone())))
            }
            (None, _) if node.is_drained() && record.verdict == Some(Verdict::Verified) => {
                ("drained, verified".into(), None)
            }
            (None, _) if node.is_drained() => ("drained, unverified".into(), None),
            (None, Stage::Drained) if record.withdraw_only => ("withdrawn".into(), None),
            (None, Stage::Drained) if record.undone_on(node).is_none() => ("partly drained".into(), None),
            (None, Stage::Claimed) if !record.holders.keys().all(|it| is_command(it)) => ("cordoned".into(), None),
            (None, _) => ("not drained".into(), Some(StatusFinding::DrainAbandoned(node.name.clone()))),
        };
        let leased_wait = self.live(&node.driver).and_then(|driver| driver.wait.as_deref().cloned());
        (out.step, out.needs_person) = (step, finding.is_some());
        out.wait = finding.and_then(|finding| finding.reason()).or(leased_wait);
        if let Some((status, of_node)) = resource.filter(|(_, of_node)| of_node.step != NodeStep::Done) {
            let failure = of_node.problems.first().or(status.failure.as_ref());
            out.wait = failure.or(of_node.waits.first()).cloned().or(out.wait.take());
            out.needs_person |= status.is_stalled();
        }
        out.needs_person |= is_blocked(&out.wait);
    }

    fn run(&self, name: &String, header: &RunHeader) -> Option<RunState> {
        let runs = self.nodes.values().filter_map(|node| Some((node, node.maintenance.get()?.nodes.get(name)?)));
        let runs = Vec::from_iter(runs.filter(|(_, run)| run.resource == header.resource));
        let go_on = Some(match header.resource.is_empty() {
            true => format!(
                "once that is dealt with, run it again with --name {name}, or run ebbtide maintain cancel {name}"
            ),
            false => format!("once that is dealt with, run ebbtide maintain resume {name}"),
        });
        let failure = runs.iter().find_map(|(node, run)| {
            let reason = run.failure.as_ref()?.reason.clone();
            // A node that is out of service has a row of its own, which says why.
            let why = if is_left_out_by(node, name) { String::new() } else { format!(": {}", reason.message) };
            Some(StatusReason { message: format!("node {} has failed{why}", node.name), fix: go_on.clone(), ..reason })
        });
        let gone = header.gone_nodes(name, self.nodes);
        let failure = failure.or_else(|| {
            let reason = StatusReason::from(&MaintenanceReason::NodeGone.explain());
            let message = format!("node {} has failed: {}", gone.first()?, reason.message);
            Some(StatusReason { message, fix: go_on.clone(), ..reason })
        });
        let stop = header.wait.clone().map(|wait| StatusReason { fix: go_on.clone(), ..wait });
        let abandoned = StatusFinding::RunAbandoned { run: name.clone(), is_resource: !header.resource.is_empty() };
        let is_gated = header.wait.as_ref().is_some_and(|wait| MaintenanceReason::is_gate(&wait.code));
        let (state, wait, needs_person) = match (header.end, self.live(&header.driver)) {
            (Some(RunEnd::Done | RunEnd::Incomplete | RunEnd::Cancelled), _) => return None,
            (Some(RunEnd::Failed), _) => ("failed", failure.or(stop), true),
            (Some(RunEnd::Interrupted), _) => ("interrupted", abandoned.reason(), false),
            (None, None) => ("abandoned", abandoned.reason(), true),
            (None, Some(_)) if header.wait.as_ref().is_some_and(|wait| wait.code == "Paused") => {
                ("paused", header.wait.clone(), false)
            }
            (None, Some(_)) => ("running", header.wait.clone().or(failure.clone()), is_gated || failure.is_some()),
        };
        Some(RunState {
            name: name.clone(),
            by: header.by.clone(),
            action: header.action.clone(),
            since: Some(header.began),
            state: state.into(),
            done: runs.iter().filter(|(_, run)| run.stage() == NodeStage::Done).count(),
            total: runs.len() + gone.len() + header.pending,
            wait,
            needs_person,
        })
    }
}

/// Whether the run's drain of the node is yet to be restored. A later drain is someone else's.
fn is_left_out_by(node: &Node, run: &str) -> bool {
    node.undo.get().is_some_and(|record| record.holders.contains_key(&maintenance_holder(run)))
}

/// What a node waits for in the stages that have no drain or restore to say so.
fn stage_wait(run: &NodeRun) -> Option<MaintenanceReason> {
    match run.stage() {
        NodeStage::Rebooting => Some(MaintenanceReason::AwaitingBoot),
        NodeStage::Recovering => {
            let pdbs = run.healthy.keys().map(|pdb| format!("PDB {pdb}"));
            let operators = Vec::from_iter(pdbs.chain(run.owned.iter().map(|owned| owned.owner())));
            (!operators.is_empty()).then_some(MaintenanceReason::AwaitingOperators(operators))
        }
        _ => None,
    }
}

/// Someone's cordon is their business, but a node that is down and that nobody has taken out is not.
fn other_node(node: &Node) -> Option<NodeOut> {
    let step = match (node.unschedulable, node.is_marked_by_others()) {
        (true, _) => "cordoned",
        (false, true) => "being removed by an autoscaler",
        (false, false) if node.is_ready() => return None,
        (false, false) => "not ready",
    };
    Some(NodeOut {
        name: node.name.clone(),
        ready: node.is_ready(),
        by: node.cordoned_by.iter().filter(|_| node.unschedulable).cloned().collect(),
        since: node.machine.ready_changed.filter(|_| !node.is_ready()),
        step: step.into(),
        needs_person: !node.is_on_its_way_out(),
        ..NodeOut::default()
    })
}

/// A `Maintenance` that needs a person though no header says so: it is invalid, has no controller or leaves a node out.
fn unstarted_run(resource: &MaintenanceResource) -> Option<RunState> {
    let wait = match resource.status.conditions.iter().find(|it| it.r#type == "Ready") {
        None => StatusFinding::NoController.reason(),
        Some(ready) if resource.status.phase == "Failed" => {
            Some(StatusReason { code: ready.reason.clone(), ..(&Explanation::plain("", &ready.message)).into() })
        }
        Some(_) => Some(resource.left_out()?),
    };
    let (name, by) = (resource.name.clone(), format!("Maintenance {}", resource.name));
    Some(RunState {
        name,
        by,
        action: String::new(),
        since: None,
        state: "failed".into(),
        done: 0,
        total: 0,
        wait,
        needs_person: true,
    })
}

fn waiting_drain(drain: &DrainResource) -> Option<WaitingDrain> {
    let status = &drain.status;
    let (wait, needs_person) = match status.phase {
        DrainPhase::Ready | DrainPhase::Released => return None,
        _ if status.conditions.is_empty() => (StatusFinding::NoController.reason(), true),
        _ => (status.failure.as_ref().or(status.main_wait()).cloned(), status.is_stalled()),
    };
    Some(WaitingDrain { name: drain.name.clone(), phase: status.phase, wait, needs_person })
}
