//! When a node has recovered, while workloads change and people restore or uncordon it.

use ebbtide_control::maintenance::{
    CommandEnd, MaintenanceOptions, MaintenanceReport, MaintenanceRequest, MaintenanceResponse, MaintenanceSettings,
    control_write,
};
use ebbtide_control::status::{ClusterStatus, StatusInput};
use ebbtide_domain::{Amount, Key, NodeStage, Owner, PdbRule, Pod, RunControl, RunEnd, Workload, WorkloadRef};
use ebbtide_drain::{Drain, DrainOptions, Release, Restore, RestoreOptions, Selection, Settings};
use ebbtide_model::maintenance::MaintenanceRunner;
use ebbtide_model::{Runner, World};
use jiff::Timestamp;
use serde_json::json;

use super::{actions, nodes, process, reboot_all, run_until};
use crate::build::key;
use crate::{at, finish, seconds, spec};

const HOUR: u64 = 3600;

fn patch_all() -> MaintenanceOptions {
    MaintenanceOptions { action: Some(MaintenanceSettings::default().command(vec!["patch".into()])), ..reboot_all("1") }
}

fn start(options: MaintenanceOptions, id: &str) -> MaintenanceRunner {
    process(options, json!({}), json!({}), id)
}

/// Runs until n1 has reached `stage`, and up to two seconds more.
fn reach(stage: NodeStage, options: MaintenanceOptions, world: &mut World) -> MaintenanceRunner {
    let mut runner = start(options, "a");
    while !world.state().nodes["n1"].maintenance_runs().any(|(_, run)| run.stage() == stage) {
        assert!(!runner.is_finished(), "{:?}", runner.report(world).stall());
        runner.step(world, at(HOUR));
    }
    let second = (world.now().as_second() - at(0).as_second()) as u64;
    run_until(&mut runner, world, second + 2);
    runner
}

fn restore_by_hand(release: Release, world: &mut World) {
    let options =
        RestoreOptions { release, holder: "user/bo".into(), wait: false, ..RestoreOptions::new(Selection::All) };
    finish(Runner::new(Restore::new(options, Settings::default(), "bo".into())), world);
}

fn never_starts(request: &MaintenanceRequest, _: Timestamp) -> Option<MaintenanceResponse> {
    let end = CommandEnd::NotStarted("no such file".into());
    matches!(request, MaintenanceRequest::RunCommand { .. })
        .then(|| MaintenanceResponse::Ran { end, output: String::new() })
}

fn status(world: &World) -> ClusterStatus {
    let (drains, maintenances, repairs) = Default::default();
    let nodes = &world.state().nodes;
    StatusInput { nodes, drains, maintenances, repairs, only: &[], now: world.now() }.status()
}

fn needs_person(world: &World) -> bool {
    status(world).needs_person
}

fn end(report: &MaintenanceReport, world: &World) -> (Option<RunEnd>, Option<String>, usize) {
    (report.outcome, report.stall().map(|why| why.code), actions(world).len())
}

fn not_recovered() -> (Option<RunEnd>, Option<String>, usize) {
    (Some(RunEnd::Failed), Some("NotRecovered".into()), 1)
}

fn pod_of(world: &World, app: &str) -> Pod {
    let mut pods = world.state().pods.values();
    Pod::clone(pods.find(|pod| pod.labels.get("app").is_some_and(|it| it == app)).expect("it has a pod"))
}

#[test]
fn a_rollout_is_no_recovery_until_its_pods_are_ready() {
    for is_broken in [true, false] {
        let mut world = nodes(3).deployment("web", &["n1", "n2", "n3"]).world();
        let mut runner = reach(NodeStage::Acting, patch_all(), &mut world);
        let [old, new] = ["web-1", "web-2"].map(|name| WorkloadRef::ReplicaSet(key(name)));
        let (mut template, set) = (pod_of(&world, "web"), world.state().workloads[&old].clone());
        world.scale(&old, 0, &template);
        template.labels.insert(Pod::TEMPLATE_HASH.into(), "2".into());
        template.owner.iter_mut().for_each(|owner| (owner.name, owner.uid) = ("web-2".into(), "new".into()));
        let selector = ebbtide_domain::Selector::from_labels(template.labels.clone());
        world.create_workload(new.clone(), Workload { uid: "new".into(), selector, ..set });
        world.failing.extend(is_broken.then(|| "new".into()));
        world.scale(&new, 3, &template);

        let report = run_until(&mut runner, &mut world, 2 * HOUR);
        assert_eq!(end(&report, &world), if is_broken { not_recovered() } else { (Some(RunEnd::Done), None, 3) });
    }
}

#[test]
fn what_was_ready_before_the_drain_counts_and_nothing_else() {
    let broken = |pod: &mut Pod| pod.ready = false;
    // Its replacement stays unready too.
    let mut world = nodes(3).deployment("web", &["n1", "n2"]).edit_pods("web", broken).world();
    world.failing.insert("ReplicaSet/web-1".into());
    let report = run_until(&mut start(patch_all(), "a"), &mut world, 2 * HOUR);
    assert_eq!(end(&report, &world), (Some(RunEnd::Done), None, 3));

    let mut world = nodes(3).deployment("web", &["n1", "n2", "n3"]).world();
    let mut runner = reach(NodeStage::Acting, patch_all(), &mut world);
    world.edit_pod("web-2", broken);
    assert_eq!(end(&run_until(&mut runner, &mut world, 2 * HOUR), &world), not_recovered());
}

#[test]
fn a_restore_by_hand_does_not_stand_in_for_the_recovery() {
    let mut world = with_broken_replacements();
    let mut runner = reach(NodeStage::Acting, patch_all(), &mut world);
    restore_by_hand(Release::OwnOrSole, &mut world);
    assert!(world.state().nodes["n1"].is_drained(), "it was taken from a run that is at work, without --force");
    restore_by_hand(Release::All, &mut world);
    assert_eq!(end(&run_until(&mut runner, &mut world, HOUR), &world), not_recovered());

    let mut world = with_broken_replacements();
    assert_eq!(end(&run_until(&mut start(patch_all(), "a"), &mut world, HOUR), &world), not_recovered());
    restore_by_hand(Release::OwnOrSole, &mut world);
    assert!(world.state().nodes["n1"].undo.is_absent());
    assert_eq!(end(&run_until(&mut start(patch_all(), "b"), &mut world, 2 * HOUR), &world), not_recovered());

    let tolerant = MaintenanceOptions { max_failures: 3, ..patch_all() };
    run_until(&mut start(tolerant, "c"), &mut world, 5 * HOUR);
    assert_eq!(actions(&world).len(), 3);
}

#[test]
fn a_retry_waits_for_the_workloads_that_the_failed_attempt_took() {
    let skips_n1 = (Some(RunEnd::Incomplete), None, 3);
    for (failure, is_broken, expected) in [
        ("ActionCutOff", true, not_recovered()),
        ("ActionCutOff", false, skips_n1),
        ("ActionNotStarted", true, not_recovered()),
        ("ActionNotStarted", false, (Some(RunEnd::Done), None, 3)),
    ] {
        let mut world = nodes(3).deployment("web", &["n1", "n2", "n3"]).world();
        world.failing.extend(is_broken.then(|| "ReplicaSet/web-1".into()));
        let mut first = start(patch_all(), "a");
        if failure == "ActionCutOff" {
            drop(reach(NodeStage::Acting, patch_all(), &mut world));
            first = start(patch_all(), "b");
        } else {
            first.intercept = Box::new(never_starts);
        }
        assert_eq!(run_until(&mut first, &mut world, HOUR).stall().map(|why| why.code), Some(failure.into()));
        restore_by_hand(Release::OwnOrSole, &mut world);
        let report = run_until(&mut start(patch_all(), "c"), &mut world, 2 * HOUR);
        assert_eq!(end(&report, &world), expected, "{failure}");

        // A node whose action has failed is never done, however late its workloads recover.
        repair(&mut world);
        let report = run_until(&mut start(patch_all(), "d"), &mut world, 3 * HOUR);
        let tally = if failure == "ActionCutOff" { "2 of 3 nodes done, 1 skipped" } else { "3 of 3 nodes done" };
        assert_eq!((report.tally().as_str(), actions(&world).len()), (tally, 3), "{failure}");
    }
}

fn repair(world: &mut World) {
    world.failing.clear();
    let unready = Vec::from_iter(world.state().pods.values().filter(|pod| !pod.ready).map(|pod| pod.uid.clone()));
    unready.iter().for_each(|uid| drop(world.edit_pod(uid, |pod| pod.ready = true)));
}

fn with_broken_replacements() -> World {
    let mut world = nodes(3).deployment("web", &["n1", "n2", "n3"]).world();
    world.failing.insert("ReplicaSet/web-1".into());
    world
}

#[test]
fn a_retry_waits_for_the_workloads_of_a_node_that_someone_else_has_taken_since() {
    let mut world = with_broken_replacements();
    let mut first = start(patch_all(), "a");
    first.intercept = Box::new(never_starts);
    run_until(&mut first, &mut world, HOUR);
    restore_by_hand(Release::OwnOrSole, &mut world);
    let repair_drain = DrainOptions { holder: "user/bo".into(), ..spec(&["n1"]) };
    finish(Runner::new(Drain::new(repair_drain, Settings::default(), "bo".into())), &mut world);
    assert_eq!(status(&world).nodes[0].by, ["user/bo"]);

    let report = run_until(&mut start(patch_all(), "b"), &mut world, 2 * HOUR);
    assert_eq!(end(&report, &world), (Some(RunEnd::Failed), Some("NotRecovered".into()), 0));
    repair(&mut world);
    let report = run_until(&mut start(patch_all(), "c"), &mut world, 3 * HOUR);
    assert_eq!(report.tally(), "2 of 3 nodes done, 1 skipped");
}

#[test]
fn a_retry_waits_for_the_workloads_of_a_deleted_node() {
    for (is_deleted_in_action, is_repaired) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut world = with_broken_replacements();
        let mut first = reach(NodeStage::Acting, patch_all(), &mut world);
        is_deleted_in_action.then(|| world.delete_node("n1"));
        assert_eq!(run_until(&mut first, &mut world, HOUR).outcome, Some(RunEnd::Failed));
        world.delete_node("n1");

        let mut second = start(patch_all(), "b");
        let second_now = (world.now().as_second() - at(0).as_second()) as u64;
        let report = run_until(&mut second, &mut world, second_now + 600);
        assert_eq!(end(&report, &world), (None, Some("AwaitingDeletedNode".into()), 1));
        assert!(needs_person(&world));
        if is_repaired {
            repair(&mut world);
        } else {
            assert_eq!(run_until(&mut second, &mut world, 3 * HOUR).outcome, Some(RunEnd::Failed));
            second = start(MaintenanceOptions { max_failures: 3, ..patch_all() }, "c");
        }
        run_until(&mut second, &mut world, 5 * HOUR);
        assert_eq!(actions(&world).len(), 3);
    }
}

#[test]
fn a_node_that_is_uncordoned_during_its_action_is_unverified() {
    for (require_verified, outcome) in [(false, RunEnd::Done), (true, RunEnd::Incomplete)] {
        let (mut world, mut options) = (nodes(2).world(), reboot_all("1"));
        options.drain.require_verified = require_verified;
        let mut runner = reach(NodeStage::Rebooting, options, &mut world);
        assert!(!needs_person(&world));
        world.edit_node("n1", |node| node.unschedulable = false);
        assert!(needs_person(&world));

        let report = run_until(&mut runner, &mut world, HOUR);
        let why = Vec::from_iter(report.nodes.iter().map(|node| node.unverified.first().map(|why| &*why.code)));
        assert_eq!((report.outcome, report.verified, why), (Some(outcome), false, vec![Some("PutBackEarly"), None]));
    }
}

#[test]
fn a_cancel_does_not_wait_for_the_reboot_of_a_node_that_was_restored() {
    let mut world = nodes(2).world();
    world.latencies.reboot = seconds(2 * HOUR);
    drop(reach(NodeStage::Rebooting, reboot_all("1"), &mut world));
    restore_by_hand(Release::All, &mut world);
    world.perform(&control_write(&world.state().nodes, "night", RunControl::Cancel).unwrap());
    let mut cancel = start(MaintenanceOptions { action: None, ..reboot_all("1") }, "b");
    assert_eq!(run_until(&mut cancel, &mut world, 40).outcome, Some(RunEnd::Cancelled));
    let pods = Vec::from_iter(world.state().pods.values().map(|pod| &pod.key));
    assert_eq!((pods, needs_person(&world)), (Vec::<&Key>::new(), false));
}

#[test]
fn a_cancel_does_not_pass_over_workloads_that_have_not_recovered() {
    for (has_started, tally) in [(true, "0 of 1 nodes done, 1 failed"), (false, "0 of 1 nodes done, 1 skipped")] {
        let (mut world, mut first) = (with_broken_replacements(), start(patch_all(), "a"));
        if !has_started {
            first.intercept = Box::new(never_starts);
        }
        run_until(&mut first, &mut world, HOUR);
        restore_by_hand(Release::OwnOrSole, &mut world);
        world.perform(&control_write(&world.state().nodes, "night", RunControl::Cancel).unwrap());
        let mut cancel = start(MaintenanceOptions::finishing("night".into(), patch_all().owner), "b");
        let report = run_until(&mut cancel, &mut world, 2 * HOUR);
        assert_eq!((report.outcome, report.tally().as_str()), (Some(RunEnd::Cancelled), tally));
    }
}

#[test]
fn a_deleted_node_stays_in_its_group() {
    let mut world = nodes(1).world();
    let mut runner =
        reach(NodeStage::Acting, MaintenanceOptions { by: Some("rack".into()), ..patch_all() }, &mut world);
    world.delete_node("n1");
    let report = run_until(&mut runner, &mut world, HOUR);
    assert_eq!((report.outcome, report.nodes[0].group.as_deref()), (Some(RunEnd::Failed), Some("r1")));
}

#[test]
fn a_failure_that_is_tolerated_does_not_fail_the_later_nodes() {
    let mut world = nodes(3).deployment("web", &["n1", "n2", "n3"]).world();
    let mut runner = reach(NodeStage::Acting, MaintenanceOptions { max_failures: 1, ..patch_all() }, &mut world);
    world.edit_pod("web-2", |pod| pod.ready = false);
    let report = run_until(&mut runner, &mut world, 2 * HOUR);
    assert_eq!(report.tally(), "2 of 3 nodes done, 1 failed");
}

#[test]
fn an_operators_pods_must_return_with_or_without_a_pdb() {
    let owner = Owner { api_version: "example.com/v1".into(), kind: "Thing".into(), name: "t".into(), uid: "t".into() };
    let things = |on: &[&str]| nodes(3).pods("t", on, Some(owner.clone()));
    let (three, done) = (["n1", "n2", "n3"], (Some(RunEnd::Done), None, 3));
    let rows = [
        ("they return", things(&three), false, done.clone()),
        ("they do not", things(&three), true, not_recovered()),
        ("the only one does not", things(&["n1"]), true, not_recovered()),
        ("under a PDB", things(&three).budget("t", PdbRule::MinAvailable(Amount::Count(1))), true, not_recovered()),
        ("a task", things(&three).edit_pods("t", |pod| pod.runs_to_completion = true), true, done),
    ];
    for (name, cluster, is_broken, expected) in rows {
        let mut world = cluster.world();
        world.failing.extend(is_broken.then(|| "t".into()));
        let report = run_until(&mut start(patch_all(), "a"), &mut world, 2 * HOUR);
        assert_eq!(end(&report, &world), expected, "{name}");
    }

    // The resource ends with its pod, and another takes its place.
    let mut world = things(&["n1"]).world();
    let mut runner = reach(NodeStage::Acting, patch_all(), &mut world);
    world.edit_pod(&pod_of(&world, "t").uid, |pod| pod.owner.iter_mut().for_each(|owner| owner.name = "u".into()));
    let report = run_until(&mut runner, &mut world, 2 * HOUR);
    let why = report.nodes[0].unverified.first().map(|why| &*why.code);
    assert_eq!((report.outcome, report.verified, why), (Some(RunEnd::Done), false, Some("NoReplacement")));
}
