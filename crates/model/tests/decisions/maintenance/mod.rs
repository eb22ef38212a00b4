//! Maintenance runs: tables for the order, the windows and the gates, and a seeded simulation for all together.

mod later;
mod recovery;
mod simulation;

use ebbtide_control::controller::ControllerSettings;
use ebbtide_control::maintenance::{
    FiringAlert, GateReading, MaintenanceOptions, MaintenanceReport, MaintenanceRequest, MaintenanceResponse,
    MaintenanceRun, MaintenanceSettings, NodeOutcome, RunOwner, default_run_name,
};
use ebbtide_domain::duration::after;
use ebbtide_domain::{Amount, PdbRule, Pod, Readiness, RunEnd, Selector, TrafficPolicy};
use ebbtide_drain::{DrainOptions, Settings, Targets};
use ebbtide_model::maintenance::{MaintenanceRunner, affordable_steps, forecast};
use ebbtide_model::{World, WorldEvent};
use serde_json::{Value, from_value, json};

use crate::build::{ClusterBuilder, START};
use crate::{at, seconds, spec};

fn nodes(count: u32) -> ClusterBuilder {
    (1..=count).fold(ClusterBuilder::of(count), |cluster, number| {
        cluster.edit_node(&format!("n{number}"), |node| {
            node.machine.boot_id = "first".into();
            node.labels.insert("rack".into(), format!("r{}", number % 2));
        })
    })
}

fn reboot_all(max_parallel: &str) -> MaintenanceOptions {
    MaintenanceOptions {
        drain: DrainOptions { targets: Targets::Labels(Selector::default()), ..spec(&[]) },
        action: MaintenanceSettings::default().action("reboot").ok(),
        max_parallel: max_parallel.parse().expect("it is valid"),
        ..MaintenanceOptions::finishing("night".into(), RunOwner::Command { user: "ana".into(), machine: None })
    }
}

fn process(options: MaintenanceOptions, settings: Value, limits: Value, id: &str) -> MaintenanceRunner {
    let run = MaintenanceRun::new(
        options,
        from_value(settings).expect("it is valid"),
        Settings::default(),
        from_value(limits).expect("it is valid"),
        id.into(),
    );
    MaintenanceRunner::new(run, Settings::default())
}

fn run_until(runner: &mut MaintenanceRunner, world: &mut World, second: u64) -> MaintenanceReport {
    while !runner.is_finished() && world.now() < at(second) {
        runner.step(world, at(second));
    }
    runner.report(world)
}

/// Each action's node, with the whole seconds since the start.
fn actions(world: &World) -> Vec<(&str, i64)> {
    let run = world.log().iter().filter_map(|(time, event)| match event {
        WorldEvent::ActionRun(node) => Some((node.as_str(), time.as_second() - START.as_second())),
        _ => None,
    });
    run.collect()
}

fn dry_run(cluster: ClusterBuilder, options: MaintenanceOptions) -> MaintenanceReport {
    let steps = affordable_steps(&cluster.0);
    dry_run_of(steps, cluster, options)
}

fn dry_run_of(steps: usize, cluster: ClusterBuilder, options: MaintenanceOptions) -> MaintenanceReport {
    let settings = (MaintenanceSettings::default(), Settings::default(), ControllerSettings::default());
    forecast(cluster.0, options, settings, &[], START, steps).report
}

#[test]
fn nodes_go_together_only_if_they_can() {
    let control_plane = |cluster: ClusterBuilder, name| {
        cluster.edit_node(name, |node| {
            drop(node.labels.insert("node-role.kubernetes.io/control-plane".into(), String::new()))
        })
    };
    let local = || nodes(5).stateful_set("db", &["n2", "n3", "n4"]).local_volumes("db");
    let big = |pod: &mut ebbtide_domain::Pod| {
        _ = std::sync::Arc::make_mut(&mut pod.placement).requests.insert("cpu".into(), 3000)
    };
    let rows = [
        ("nothing in the way", nodes(5), "4", None, "n1 | n2 n3 n4 n5"),
        ("a percentage", nodes(5), "50%", None, "n1 | n2 n3 | n4 n5"),
        ("a running Job", nodes(3).job("report", &["n1"]), "1", None, "n2 | n3 | n1"),
        ("racks", nodes(5), "4", Some("rack"), "n2 | n4 | n1 n3 n5"),
        ("the control plane", control_plane(control_plane(nodes(4), "n1"), "n2"), "4", None, "n3 | n4 | n1 | n2"),
        ("a majority on local volumes", local(), "4", None, "n1 | n2 n5 | n3 | n4"),
        (
            "a PDB on local volumes",
            local().budget("db", PdbRule::MaxUnavailable(Amount::Count(1))),
            "4",
            None,
            "n1 | n2 n5 | n3 | n4",
        ),
        (
            "room for replacements",
            nodes(3).deployment("big", &["n2", "n3"]).edit_pods("big", big),
            "2",
            None,
            "n1 | n2 | n3",
        ),
    ];
    for (name, cluster, max_parallel, by, expected) in rows {
        let report = dry_run(cluster, MaintenanceOptions { by: by.map(String::from), ..reboot_all(max_parallel) });
        let rounds = Vec::from_iter(report.forecast.iter().flat_map(|it| &it.rounds).map(|round| round.join(" ")));
        assert_eq!(
            (rounds.join(" | ").as_str(), report.outcome),
            (expected, Some(RunEnd::Done)),
            "{name}: {:?}",
            report.stall()
        );
    }
}

#[test]
fn a_dry_run_shows_every_node_that_would_block() {
    let cluster = nodes(4)
        .pods("bare", &["n2"], None)
        .stateful_set("db", &["n4"])
        .budget("db", PdbRule::MinAvailable(Amount::Count(1)));
    let report = dry_run(cluster, reboot_all("1"));
    let failed = report.nodes.iter().filter(|node| node.outcome == NodeOutcome::Failed).map(|node| node.name.as_str());
    assert_eq!((Vec::from_iter(failed), report.outcome), (vec!["n2", "n4"], Some(RunEnd::Failed)));
}

#[test]
fn a_dry_run_that_is_too_large_to_simulate_still_shows_what_blocks_its_last_nodes() {
    let closed = PdbRule::MinAvailable(Amount::Count(1));
    let cache = || nodes(30).deployment("cache", &["n9"]).edit_pods("cache", |pod| pod.empty_dir = true);
    let rows = [
        (nodes(30).deployment("web", &["n8", "n9"]), false, vec![]),
        (
            nodes(30).pods("bare", &["n8"], None).stateful_set("db", &["n9"]).budget("db", closed),
            false,
            vec!["n8", "n9"],
        ),
        (cache(), false, vec!["n9"]),
        (cache(), true, vec![]),
    ];
    for (cluster, delete_empty_dir, blocked) in rows {
        let mut options = reboot_all("1");
        options.drain.delete_empty_dir = delete_empty_dir;
        let report = dry_run_of(300, cluster, options);
        let failed = report.nodes.iter().filter(|node| node.outcome == NodeOutcome::Failed);
        let outcome = if blocked.is_empty() { RunEnd::Done } else { RunEnd::Failed };
        assert_eq!((Vec::from_iter(failed.map(|node| node.name.as_str())), report.outcome), (blocked, Some(outcome)));
        assert!(report.count(NodeOutcome::Pending) > 10, "the simulation reached them: {}", report.tally());
    }
}

#[test]
fn short_time_limits_do_not_fail_a_dry_run() {
    let short = json!({"gateTimeout": "15s", "drainTimeout": "30s"});
    for timeout in [100, 1800] {
        let mut options = reboot_all("1");
        options.action.iter_mut().for_each(|action| action.timeout = seconds(timeout));
        let settings = (from_value(short.clone()).unwrap(), Settings::default(), ControllerSettings::default());
        let report = forecast(nodes(2).0, options, settings, &[], START, 10_000).report;
        assert_eq!(report.outcome, Some(RunEnd::Done), "{timeout}: {:?}", report.stall());
    }
}

#[test]
fn pods_prefer_the_nodes_that_are_done() {
    let all = ["n1", "n2", "n3", "n4", "n5", "n6"];
    let mut world = nodes(6).deployment("web", &all).service("web", Some(TrafficPolicy::Local)).world();
    let report = run_until(&mut process(reboot_all("1"), json!({}), json!({}), "a"), &mut world, 7200);
    let moves = world.log().iter().filter(|(_, event)| matches!(event, WorldEvent::Removed { .. })).count();
    // Only the first node's pod has no such node to go to.
    assert_eq!((report.outcome, moves), (Some(RunEnd::Done), all.len() + 1));
}

#[test]
fn no_node_is_begun_that_would_outlast_the_window() {
    let opens = after(START, seconds(600)).strftime("%H:%M").to_string();
    let windows = vec![from_value(json!({"start": opens, "duration": "8m"})).unwrap()];
    let mut world = nodes(3).world();
    let report = run_until(
        &mut process(MaintenanceOptions { windows, ..reboot_all("1") }, json!({}), json!({}), "a"),
        &mut world,
        200_000,
    );
    let minutes = Vec::from_iter(actions(&world).iter().map(|(_, second)| second / 60));
    assert_eq!((report.outcome, minutes), (Some(RunEnd::Done), vec![10, 13, 24 * 60 + 10]));
}

#[test]
fn a_run_stops_once_it_knows_that_no_window_is_long_enough() {
    let windows = vec![from_value(json!({"start": START.strftime("%H:%M").to_string(), "duration": "2m"})).unwrap()];
    let options = MaintenanceOptions { windows, ..reboot_all("1") };
    let mut world = nodes(3).world();
    let report = run_until(&mut process(options.clone(), json!({}), json!({}), "a"), &mut world, 300_000);
    let why = report.stall().map(|why| why.message).unwrap_or_default();
    assert_eq!((report.outcome, actions(&world).len()), (Some(RunEnd::Failed), 1));
    assert!(why.starts_with("gave up: a node takes 3m"), "{why}");

    // The time for which no process ran says nothing.
    let mut world = nodes(2).world();
    world.latencies.reboot = seconds(20);
    run_until(&mut process(options.clone(), json!({}), json!({}), "a"), &mut world, 10);
    world.advance_to(at(3600));
    let report = run_until(&mut process(options, json!({}), json!({}), "b"), &mut world, 300_000);
    assert_eq!((report.outcome, actions(&world).len()), (Some(RunEnd::Done), 2));
}

#[test]
fn a_gate_is_open_only_when_it_was_read_and_shows_nothing_serious() {
    let alert = |name: &str, severity: &str| {
        let labels = [("alertname".into(), name.into()), ("severity".into(), severity.into())].into();
        Ok(GateReading::Alerts(vec![FiringAlert { labels }]))
    };
    let rows = [
        (alert("Watchdog", "none"), true),
        (alert("Slow", "Info"), true),
        (alert("Noisy", "critical"), true),
        (alert("EbbtideMaintenanceStalled", "warning"), true),
        (alert("Disk", "warning"), false),
        (alert("Disk", "page"), false),
        (Err("connection refused".to_owned()), false),
    ];
    for (reading, is_open) in rows {
        let gates =
            json!({"gates": [{"name": "alerts", "alertmanager": {"url": "http://127.0.0.1:1", "ignore": ["Noisy"]}}]});
        let (mut world, mut runner, answer) =
            (nodes(1).world(), process(reboot_all("1"), gates, json!({}), "a"), reading.clone());
        runner.intercept = Box::new(move |request, _| {
            matches!(request, MaintenanceRequest::ReadGate { gate: Some(_), .. })
                .then(|| MaintenanceResponse::Gate(answer.clone()))
        });
        let report = run_until(&mut runner, &mut world, 7200);
        let expected =
            if is_open { (Some(RunEnd::Done), 1, None) } else { (Some(RunEnd::Failed), 0, Some("GateTimeout")) };
        assert_eq!(
            (report.outcome, actions(&world).len(), report.problems.first().map(|it| it.code)),
            expected,
            "{reading:?}"
        );
    }
}

#[test]
fn another_node_that_goes_down_or_is_drained_holds_the_run() {
    let mut world = nodes(4).edit_node("n4", |node| node.readiness = Readiness::NotReady).world();
    let options = MaintenanceOptions { drain: spec(&["n1", "n2"]), ..reboot_all("1") };
    let mut runner = process(options, json!({}), json!({"maxNodes": 1}), "a");
    run_until(&mut runner, &mut world, 60);
    world.set_readiness("n3", Readiness::NotReady);
    let wait = run_until(&mut runner, &mut world, 600).wait.unwrap();
    assert_eq!((wait.code.as_str(), wait.message.ends_with(": n3"), actions(&world).len()), ("NodesNotReady", true, 1));

    crate::finish(crate::drain(spec(&["n4"])), &mut world);
    world.set_readiness("n3", Readiness::Ready);
    assert!(run_until(&mut runner, &mut world, 1200).wait.unwrap().message.contains("maxNodes"));
    world.delete_node("n4");
    assert_eq!((run_until(&mut runner, &mut world, 2400).outcome, actions(&world).len()), (Some(RunEnd::Done), 2));
}

#[test]
fn a_pod_that_stays_on_its_node_must_be_ready_again_before_the_next_node_goes() {
    let as_static = |pod: &mut Pod| (pod.mirror, pod.owner.as_mut().unwrap().kind) = (true, "Node".into());
    let agent = || nodes(3).daemon_set("agent");
    let rows = [
        ("a DaemonSet", agent(), true, Some("daemonset shop/agent has no ready pod")),
        ("a static pod", agent().edit_pods("agent", as_static), true, Some("static pod shop/agent-0 is not ready")),
        ("a DaemonSet that returns", agent(), false, None),
        ("one that was unready before", agent().edit_pods("agent", |pod| pod.ready = false), true, None),
    ];
    for (name, cluster, breaks, why) in rows {
        let mut world = cluster.world();
        world.failing.extend(breaks.then(|| "DaemonSet/agent".into()));
        let report = run_until(&mut process(reboot_all("1"), json!({}), json!({}), "a"), &mut world, 7200);
        let stall = report.stall().map(|stall| stall.message);
        let expected = if why.is_some() { (RunEnd::Failed, 1) } else { (RunEnd::Done, 3) };
        assert_eq!((report.outcome.unwrap(), actions(&world).len()), expected, "{name}: {stall:?}");
        assert!(why.is_none_or(|why| stall.as_ref().is_some_and(|stall| stall.contains(why))), "{name}: {stall:?}");
    }
}

#[test]
fn a_kubelet_that_stops_after_its_boot_is_not_taken_for_alive_by_a_later_process() {
    let mut world = nodes(1).world();
    let mut first = process(reboot_all("1"), json!({}), json!({}), "a");
    while world.state().nodes["n1"].machine.boot_id == "first" {
        first.step(&mut world, at(3600));
    }
    world.silent_kubelets.insert("n1".into(), world.now());
    let report = run_until(&mut process(reboot_all("1"), json!({}), json!({}), "b"), &mut world, 7200);
    assert_eq!(report.stall().map(|why| why.code), Some("NotRecovered".into()));
}

#[test]
fn a_name_that_is_used_again_never_claims_an_action_that_did_not_run() {
    let command = |word: &str| MaintenanceOptions {
        action: Some(MaintenanceSettings::default().command(vec![word.into()])),
        ..reboot_all("1")
    };
    let mut world = nodes(2).world();
    let rows = [
        (command("patch"), RunEnd::Done, 2),
        (reboot_all("1"), RunEnd::Incomplete, 0),
        (command("trim"), RunEnd::Incomplete, 0),
        (command("patch"), RunEnd::Done, 2),
    ];
    for ((options, end, done), turn) in rows.into_iter().zip(1..) {
        let mut runner = process(options, json!({}), json!({}), &format!("process-{turn}"));
        let report = run_until(&mut runner, &mut world, turn * 3600);
        assert_eq!((report.outcome, report.count(NodeOutcome::Done), actions(&world).len()), (Some(end), done, 2));
    }
}

#[test]
fn a_command_without_a_name_resumes_only_its_own_recent_and_unfinished_run() {
    let (mut world, mut options) = (nodes(2).world(), reboot_all("1"));
    options.name = default_run_name(&world.state().nodes, &options, START);
    let mut runner = process(options.clone(), json!({}), json!({}), "a");
    run_until(&mut runner, &mut world, 60);
    let resumes = |world: &World, options: &MaintenanceOptions, second| {
        default_run_name(&world.state().nodes, options, at(second)) == options.name
    };
    let other = MaintenanceOptions { drain: spec(&["n1"]), ..options.clone() };
    assert_eq!(
        [resumes(&world, &options, 3600), resumes(&world, &other, 3600), resumes(&world, &options, 90_000)],
        [true, false, false]
    );
    assert_eq!(run_until(&mut runner, &mut world, 3000).outcome, Some(RunEnd::Done));
    assert!(!resumes(&world, &options, 3600));
}
