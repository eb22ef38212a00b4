//! What a run would do, with every gate open and every action a success.

use std::cell::RefCell;
use std::rc::Rc;

use ebbtide_control::controller::{ControllerSettings, OnFailure};
use ebbtide_control::maintenance::{
    MaintenanceForecast, MaintenanceOptions, MaintenanceReport, MaintenanceRequest, MaintenanceRun,
    MaintenanceSettings, NodeOutcome, NodeResult,
};
use ebbtide_domain::duration::{after, between, show};
use ebbtide_domain::{Inventory, RunEnd, WaitingHelps};
use ebbtide_drain::{DrainOptions, Settings};
use jiff::Timestamp;

use super::MaintenanceRunner;
use super::rest::{self, Rest};
use crate::World;
use crate::forecast::build_world;

/// Each step reads every Node, so a large run is simulated only until the steps times the nodes come to this.
const MAX_WORK: usize = 20_000_000;
const MAX_STEPS: usize = 400_000;

pub struct DryRun {
    pub report: MaintenanceReport,
    /// The dry run of the action's pod, which only a real API server can answer.
    pub pod_check: Option<MaintenanceRequest>,
}

pub fn affordable_steps(inventory: &Inventory) -> usize {
    (MAX_WORK / inventory.snapshot.nodes.len().max(1)).min(MAX_STEPS)
}

pub fn forecast(
    mut inventory: Inventory,
    options: MaintenanceOptions,
    (maintenance, settings, limits): (MaintenanceSettings, Settings, ControllerSettings),
    witnesses: &[String],
    now: Timestamp,
    mut steps_left: usize,
) -> DryRun {
    // Manifests have no boot ID.
    inventory.snapshot.nodes.values_mut().for_each(|node| node.machine.boot_id.push('-'));
    let (mut world, _) = build_world(inventory.clone(), &options.drain, witnesses, now);
    world.agents.balancer = settings.traffic.as_ref().map(|witness| witness.name.clone());
    // Whoever has set a short time limit knows that the action is quicker than that.
    for latency in [&mut world.latencies.reboot, &mut world.latencies.action] {
        *latency = options.action.iter().map(|action| action.timeout / 2).fold(*latency, Ord::min);
    }
    let mut assumptions = assumptions(&world, &options, &maintenance);
    let idle_limit = options.drain.timeout.unwrap_or(maintenance.drain_timeout.0) * 2 + maintenance.gate_timeout.0 * 2;
    // It goes on past a node that fails, to show all that would block.
    let drain = DrainOptions { dry_run: None, ..options.drain.clone() };
    let options = MaintenanceOptions {
        max_failures: usize::MAX,
        on_failure: OnFailure::Restore,
        drain: drain.clone(),
        ..options
    };
    let run = MaintenanceRun::new(options, maintenance, settings.clone(), limits, "dry-run".into());
    let (mut runner, pod_check) = (MaintenanceRunner::new(run, settings.clone()), Rc::new(RefCell::new(None)));
    let seen = pod_check.clone();
    runner.intercept = Box::new(move |request, _| {
        if matches!(request, MaintenanceRequest::CreatePod { dry_run: true, .. }) {
            seen.replace(Some(request.clone()));
        }
        None
    });

    let mut last_change = now;
    while !runner.is_finished() && steps_left > 0 && between(last_change, world.now()) < idle_limit {
        let until = after(world.now(), idle_limit);
        runner.step(&mut world, until);
        let has_work = runner.run.assignments().next().is_some()
            || runner.run.waiting().keys().any(|(_, wait)| wait.waiting_helps == Some(WaitingHelps::Yes));
        (steps_left, last_change) = (steps_left - 1, if has_work { world.now() } else { last_change });
    }
    let mut report = runner.report(&world);
    let mut seconds = between(now, world.now()).as_secs_f64();
    let is_left = |node: &&NodeResult| matches!(node.outcome, NodeOutcome::Pending | NodeOutcome::InProgress);
    let left = Vec::from_iter(report.nodes.iter().filter(is_left).map(|node| &node.name));
    let (done, count) = (report.count(NodeOutcome::Done), left.len());
    if steps_left == 0 && count < report.nodes.len() - report.count(NodeOutcome::Skipped) {
        let Rest { blocked, unseen } = rest::check(&inventory, &left, (&drain, &settings), witnesses, now);
        for (reason, node) in report.nodes.iter_mut().filter_map(|node| Some((blocked.get(&node.name)?, node))) {
            (node.outcome, node.reason) = (NodeOutcome::Failed, Some((&reason.explain()).into()));
        }
        assumptions.push(format!("the last {count} nodes take as long as the first, and were each checked alone"));
        assumptions.extend((unseen > 0).then(|| format!("nothing blocks the {unseen} of them that were left out")));
        seconds *= (done + count) as f64 / done.max(1) as f64;
        let ends = [(NodeOutcome::Failed, RunEnd::Failed), (NodeOutcome::Skipped, RunEnd::Incomplete)];
        report.outcome =
            Some(ends.into_iter().find(|(it, _)| report.count(*it) > 0).map_or(RunEnd::Done, |(_, end)| end));
    }
    (report.verified, report.outcome) = (false, report.outcome.or(Some(RunEnd::Failed)));
    report.forecast = Some(MaintenanceForecast { rounds: rounds(&report.nodes, now), seconds, assumptions });
    DryRun { report, pod_check: pod_check.take() }
}

/// A round ends when its first node is done, so the nodes of one are all out of service at some moment.
fn rounds(nodes: &[NodeResult], now: Timestamp) -> Vec<Vec<String>> {
    let (mut rounds, mut round_ends) = (Vec::<Vec<String>>::new(), Timestamp::MIN);
    for node in nodes.iter().filter(|node| node.outcome == NodeOutcome::Done) {
        let Some((first, last)) = node.stages.first().zip(node.stages.last()).filter(|(_, last)| last.at > now) else {
            continue;
        };
        match rounds.last_mut().filter(|_| first.at < round_ends) {
            Some(round) => (round_ends, ()) = (round_ends.min(last.at), round.push(node.name.clone())),
            None => (round_ends, ()) = (last.at, rounds.push(vec![node.name.clone()])),
        }
    }
    rounds
}

fn assumptions(world: &World, options: &MaintenanceOptions, settings: &MaintenanceSettings) -> Vec<String> {
    let action = match options.action.as_ref().is_some_and(|action| action.reboots) {
        true => format!("a reboot takes {}", show(world.latencies.reboot)),
        false => format!("the action takes {}, and succeeds", show(world.latencies.action)),
    };
    let gates = (!settings.gates.is_empty()).then(|| "every gate is open".to_owned());
    [action, "pods stop and start as ebbtide plan assumes".into()].into_iter().chain(gates).collect()
}
