//! Random clusters and runs, with crashes, a rival process, people and broken machines. The checks read the world.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_control::maintenance::{
    GateReading, MaintenanceOptions, MaintenanceReport, MaintenanceRequest, MaintenanceResponse, MaintenanceSettings,
    NodeOutcome, control_write,
};
use ebbtide_domain::duration::after;
use ebbtide_domain::{Amount, Job, NodeStage, Outcome, PdbRule, Pod, RunControl, RunEnd, TrafficPolicy};
use ebbtide_model::maintenance::MaintenanceRunner;
use ebbtide_model::{World, WorldEvent};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::{actions, nodes, process, reboot_all};
use crate::build::key;
use crate::{at, seconds};

const SEEDS: u64 = 150;
/// Until then things happen to the run. After that it is left alone, and must end.
const DISTURBED_SECONDS: u64 = 900;
const LAST_SECOND: u64 = 6 * 3600;

struct Simulation {
    random: Rng,
    world: World,
    options: MaintenanceOptions,
    slots: usize,
    gate_closed: std::ops::Range<Timestamp>,
    processes: Vec<MaintenanceRunner>,
    cordoned_by_colleague: BTreeSet<String>,
    /// The nodes that the run has had out of service, and has not yet finished.
    out: BTreeSet<String>,
    checked_events: usize,
    seen: BTreeSet<&'static str>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let count = random.u32(4..=7);
        let mut names = Vec::from_iter((1..=count).map(|number| format!("n{number}")));
        let mut some = |random: &mut Rng, count: usize| {
            random.shuffle(&mut names);
            Vec::from_iter(names[..count].iter().map(|name| &*name.clone().leak()))
        };
        let policy = random.choice([None, Some(TrafficPolicy::Local), Some(TrafficPolicy::Cluster)]).flatten();
        let mut cluster = nodes(count).deployment("web", &some(&mut random, 3)).service("web", policy);
        cluster = cluster.deployment("single", &some(&mut random, 1)).service("single", None);
        cluster = cluster
            .stateful_set("db", &some(&mut random, 3))
            .edit_pods("db", |pod| pod.timing.observed_startup = Some(40));
        cluster = if random.bool() { cluster.local_volumes("db") } else { cluster };
        cluster =
            if random.bool() { cluster.budget("web", PdbRule::MaxUnavailable(Amount::Count(1))) } else { cluster };
        let mut world = cluster.daemon_set("logs").world();
        world.set_witness("edge", seconds(random.u64(1..4)));
        world.latencies.reboot = seconds(random.u64(5..120));
        world.unbootable.extend(some(&mut random, 1).into_iter().filter(|_| random.u8(..8) == 0).map(String::from));

        let slots = random.usize(1..=4);
        let mut options =
            MaintenanceOptions { by: random.bool().then(|| "rack".into()), ..reboot_all(&slots.to_string()) };
        if random.bool() {
            let mut action = MaintenanceSettings::default().command(vec!["patch".into()]);
            action.reboots = random.bool();
            options.action = Some(action);
        }
        let closes = random.u64(..DISTURBED_SECONDS);
        let (processes, cordoned_by_colleague, out, seen) = Default::default();
        let gate_closed = at(closes)..at(closes + random.u64(..200));
        Self {
            random,
            world,
            options,
            slots,
            gate_closed,
            processes,
            cordoned_by_colleague,
            out,
            checked_events: 0,
            seen,
        }
    }

    fn start_process(&mut self) {
        let (id, gates) =
            (format!("pid-{}", self.random.u64(..)), json!({"gates": [{"name": "g", "command": ["gate"]}]}));
        let (mut runner, closed, mut random) =
            (process(self.options.clone(), gates, json!({}), &id), self.gate_closed.clone(), self.random.fork());
        runner.intercept = Box::new(move |request, now| match request {
            MaintenanceRequest::ReadGate { gate: Some(_), .. } => {
                Some(MaintenanceResponse::Gate(if closed.contains(&now) {
                    Err("closed".into())
                } else {
                    Ok(GateReading::Passed)
                }))
            }
            MaintenanceRequest::WriteNode { .. }
            | MaintenanceRequest::CreatePod { .. }
            | MaintenanceRequest::DeletePod { .. } => {
                let failed = Outcome::Unavailable { reason: "no answer".into(), retry_after: None };
                (random.u8(..20) == 0).then_some(MaintenanceResponse::Api(failed))
            }
            _ => None,
        });
        self.processes.push(runner);
    }

    fn trace(&self, what: impl std::fmt::Display) {
        if std::env::var_os("EBBTIDE_SEED").is_some() {
            println!("{:.3} {what}", self.world.now().duration_since(at(0)).as_secs_f64());
        }
    }

    fn control(&mut self, control: RunControl) {
        control_write(&self.world.state().nodes, &self.options.name, control)
            .iter()
            .for_each(|write| drop(self.world.perform(write)));
    }

    fn disturb(&mut self) {
        let node = format!("n{}", self.random.usize(1..=self.world.state().nodes.len()));
        let what = match self.random.u8(..16) {
            0..6 => (self.processes.clear(), "a crash").1,
            6 | 7 => (self.start_process(), "a rival").1,
            8 => (self.processes.iter_mut().for_each(|it| it.run.interrupt()), "an interrupt").1,
            9 | 10 => (self.control(RunControl::Pause), "a pause").1,
            11 => (self.control(RunControl::Cancel), "a cancel").1,
            12 if self.world.state().nodes[&node].undo.is_absent() && self.cordoned_by_colleague.is_empty() => {
                self.world
                    .edit_node(&node, |node| (node.unschedulable, node.cordoned_by) = (true, Some("kubectl".into())));
                (self.cordoned_by_colleague.insert(node), "a colleague's cordon").1
            }
            _ => (self.control(RunControl::Run), "a resume").1,
        };
        self.trace(what);
        self.seen.insert(what);
    }

    /// Starts the command if none is running, and runs until then. With `stops_at_end`, returns its report instead.
    fn run(&mut self, until: Timestamp, stops_at_end: bool) -> Option<MaintenanceReport> {
        while self.world.now() < until {
            if self.processes.is_empty() {
                self.start_process();
            }
            let limit = if self.processes.len() > 1 { after(self.world.now(), seconds(1)).min(until) } else { until };
            let mut runner = self.processes.remove(0);
            let before = self.describe();
            runner.step(&mut self.world, limit);
            Some(self.describe()).filter(|now| *now != before).into_iter().for_each(|now| self.trace(now));
            self.check_state();
            if !runner.is_finished() {
                self.processes.push(runner);
                continue;
            }
            let report = runner.report(&self.world);
            self.check_report(&report);
            if stops_at_end {
                return Some(report);
            } else if self.processes.is_empty() {
                self.world.advance_to(until);
            }
        }
        None
    }

    fn describe(&self) -> String {
        let stages = self
            .world
            .state()
            .nodes
            .values()
            .flat_map(|node| node.maintenance_runs().map(|(_, run)| format!("{} {}", node.name, run.stage())));
        format!("{} members ready; {}", self.ready("db"), ebbtide_domain::listed(stages))
    }

    fn ready(&self, app: &str) -> usize {
        self.world
            .state()
            .pods
            .values()
            .filter(|pod| pod.labels.get("app").is_some_and(|it| it == app) && pod.is_healthy())
            .count()
    }

    fn check_state(&mut self) {
        let (world, state) = (&self.world, self.world.state());
        for (_, event) in &world.log()[std::mem::replace(&mut self.checked_events, world.log().len())..] {
            match event {
                WorldEvent::ServiceDown(service) => panic!("service {service} went dark after {:?}", self.seen),
                WorldEvent::ActionRun(node) => {
                    let is_left = |pod: &&std::sync::Arc<Pod>| pod.owner.is_some() && pod.daemon_set().is_none();
                    assert!(
                        state.nodes[node].unschedulable && !world.pods_on(node).any(|pod| is_left(&pod)),
                        "{node} is not drained"
                    );
                    assert!(!self.cordoned_by_colleague.contains(node), "{node} is someone else's");
                    assert_eq!(
                        actions(world).iter().filter(|(other, _)| other == node).count(),
                        1,
                        "{node} had two actions"
                    );
                }
                _ => {}
            }
        }
        assert!(self.ready("db") >= 2, "the majority is lost");
        let is_out = |name: &&String| {
            !self.cordoned_by_colleague.contains(*name) && (state.nodes[*name].unschedulable || !world.has_power(name))
        };
        let out = BTreeSet::from_iter(state.nodes.keys().filter(is_out).cloned());
        let racks = BTreeSet::from_iter(out.iter().map(|name| &state.nodes[name].labels["rack"]));
        assert!(out.len() <= self.slots && (self.options.by.is_none() || racks.len() <= 1), "{out:?} are out together");
        assert!(
            out.len() <= 1 || actions(world).iter().any(|(node, _)| !out.contains(*node)),
            "the first node is not alone"
        );
        if out.difference(&self.out).next().is_some() {
            // A node that passed the gate may be cordoned a lease later, by the next process.
            let has_just_begun = |name: &String| {
                state.nodes[name].maintenance_runs().any(|(_, run)| after(run.began(), seconds(1)) > world.now())
            };
            let surely_closed = after(self.gate_closed.start, seconds(7))..self.gate_closed.end;
            assert!(
                !(surely_closed.contains(&world.now()) && out.difference(&self.out).any(has_just_begun)),
                "the gate is closed"
            );
            assert!(self.slots > 1 || self.ready("db") == 3, "a node was taken before the database had recovered");
        }
        self.seen.extend((out.len() > 1).then_some("nodes together"));
        self.out = out;
    }

    fn check_report(&mut self, report: &MaintenanceReport) {
        let (world, acted) = (&self.world, BTreeSet::from_iter(actions(&self.world).into_iter().map(|(node, _)| node)));
        let reboots = self.options.action.as_ref().is_some_and(|action| action.reboots);
        for result in report.nodes.iter().filter(|node| node.outcome == NodeOutcome::Done) {
            let node = &world.state().nodes[&result.name];
            let is_back = node.is_ready() && world.has_power(&node.name) && node.undo.is_absent();
            assert!(
                acted.contains(node.name.as_str()) && is_back && reboots == (node.machine.boot_id != "first"),
                "{result:#?}"
            );
        }
        if report.problems.iter().any(|problem| problem.code == "RunTaken") || !self.processes.is_empty() {
            return;
        }
        if report.outcome == Some(RunEnd::Done) {
            let single = world.state().ready_endpoints(&key("single")).count();
            let nodes = report.nodes.len();
            assert_eq!((acted.len(), self.ready("logs"), self.ready("db"), single), (nodes, nodes, 3, 1));
        }
        let has_failed =
            |name: &String| report.nodes.iter().any(|node| node.name == *name && node.outcome == NodeOutcome::Failed);
        // An interrupted process that was still waiting for a dead one's lease has touched nothing.
        let was_idle = report.outcome == Some(RunEnd::Interrupted)
            && report.wait.as_ref().is_some_and(|it| it.code == "AwaitingLease");
        for node in world.state().nodes.values().filter(|node| !has_failed(&node.name) && !was_idle) {
            let is_as_found = node.unschedulable == self.cordoned_by_colleague.contains(&node.name)
                && node.taints.iter().all(|taint| !taint.key.starts_with("ebbtide"))
                && node.maintenance_condition.is_none()
                && node.maintenance_runs().all(|(_, run)| run.stage() == NodeStage::Done);
            assert!(is_as_found, "{node:#?} after {:?} {:?}", report.outcome, report.problems);
        }
    }
}

fn simulate(seed: u64) -> BTreeSet<&'static str> {
    let mut simulation = Simulation::new(seed);
    let mut second = 0;
    while second < DISTURBED_SECONDS {
        second += simulation.random.u64(1..150);
        let until = after(at(second), std::time::Duration::from_millis(simulation.random.u64(..1000)));
        simulation.run(until, false);
        simulation.disturb();
    }
    simulation.processes.clear();
    simulation.control(RunControl::Run);
    let report = simulation.run(at(LAST_SECOND), true);
    let report = report.unwrap_or_else(|| panic!("it hangs: {:?}", simulation.processes[0].run.waiting()));
    let Simulation { world, options, mut seen, cordoned_by_colleague, .. } = simulation;
    let is_command = options.action.as_ref().is_some_and(|action| action.command().is_some());
    let ending = match (report.outcome, report.stall().as_ref().map(|why| why.code.as_str())) {
        (Some(RunEnd::Done), _) => "done",
        (Some(RunEnd::Incomplete), _) if !cordoned_by_colleague.is_empty() => "incomplete",
        (_, Some("NotRebooted")) if !world.unbootable.is_empty() || is_command => "a node that does not come back",
        (_, Some("ActionCutOff")) if is_command => "an action that was cut off",
        // A colleague's cordon may leave a local volume's pod, or a replacement, with no node.
        (_, Some("DrainFailed" | "NotRecovered")) if !cordoned_by_colleague.is_empty() => "a failed drain",
        _ => panic!("it ended as {:?} {:#?}", report.outcome, report.stall()),
    };
    seen.insert(ending);
    seen
}

#[test]
fn a_run_keeps_its_promises_whatever_happens_to_it() {
    let number = |variable| std::env::var(variable).ok().map(|text| text.parse::<u64>().expect("a number"));
    let seeds = number("EBBTIDE_SEED").map_or(0..number("EBBTIDE_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let (mut tally, mut failed) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        match std::panic::catch_unwind(|| simulate(seed)) {
            Ok(seen) => seen.into_iter().for_each(|what| *tally.entry(what).or_default() += 1),
            Err(_) => failed.push(seed),
        }
    }
    println!("{tally:#?}");
    assert!(failed.is_empty(), "replay one with EBBTIDE_SEED=n: {failed:?}");
    let expected = [
        "done",
        "incomplete",
        "nodes together",
        "a node that does not come back",
        "an action that was cut off",
        "a rival",
    ];
    assert!(seeds.count() < SEEDS as usize || expected.iter().all(|what| tally.contains_key(what)), "{tally:?}");
}
