//! What happens to a run after it has failed or ended: nodes come and go, other runs follow, and the leader changes.

use ebbtide_control::controller::OnFailure;
use ebbtide_control::maintenance::{
    CommandEnd, MAINTENANCE_FINALIZER, MaintenanceOptions, MaintenanceRequest, MaintenanceResource,
    MaintenanceResponse, MaintenanceSettings, MaintenanceWrite, NodeOutcome, control_write, default_run_name,
};
use ebbtide_domain::duration::after;
use ebbtide_domain::{Node, RunControl, RunEnd};
use ebbtide_model::World;
use ebbtide_model::maintenance::MaintenanceRunner;
use serde_json::{Value, from_value, json};

use super::{actions, nodes, process, reboot_all, run_until};
use crate::build::START;
use crate::{at, seconds, spec};

const HOUR: u64 = 3600;

/// A `Maintenance`, and the leader that runs it.
struct Controller {
    resource: MaintenanceResource,
    runner: MaintenanceRunner,
    is_valid: bool,
}

fn leader(resource: &MaintenanceResource, id: &str) -> MaintenanceRunner {
    process(resource.bare_options(RunControl::Pause), json!({}), json!({}), &format!("controller/monthly/{id}"))
}

impl Controller {
    fn new(spec: Value) -> Self {
        let resource = MaintenanceResource {
            name: "monthly".into(),
            uid: "uid".into(),
            version: String::new(),
            generation: 1,
            is_deleted: false,
            finalizers: vec![MAINTENANCE_FINALIZER.into()],
            spec: Ok(from_value(spec).expect("it is valid")),
            status: Default::default(),
        };
        Self { runner: leader(&resource, "first"), resource, is_valid: true }
    }

    fn change_leader(&mut self, world: &World) {
        self.runner = leader(&self.resource, &world.revision().to_string());
    }

    /// Returns the phase, with the counts of nodes.
    fn run_for(&mut self, world: &mut World, time: u64) -> String {
        let until = after(world.now(), seconds(time));
        while !self.runner.is_finished() && world.now() < until {
            let options = self.resource.options(&MaintenanceSettings::default(), &Default::default());
            let bare = self.resource.bare_options(RunControl::Pause);
            self.runner.run.set_options(if self.is_valid { options.expect("it is valid") } else { bare });
            self.runner.step(world, until);
            if let Some(MaintenanceWrite::Status(status)) =
                self.resource.next_write(Some(&self.runner.report(world)), None, false)
            {
                self.resource.status = *status;
            }
        }
        let status = &self.resource.status;
        format!("{} {}/{}", status.phase, status.done, status.total)
    }
}

fn reboots() -> Controller {
    Controller::new(json!({"all": true, "action": "reboot"}))
}

fn cluster() -> World {
    let names = ["n1", "n2", "n3"];
    names.into_iter().fold(nodes(3), |it, name| it.edit_node(name, |node| node.machine.created = Some(START))).world()
}

fn add_node(world: &mut World, name: &str) {
    let old = world.state().nodes["n3"].clone();
    let mut node = Node { name: name.into(), maintenance: Default::default(), ..old };
    node.machine.created = Some(world.now());
    world.create_node(node);
}

fn control(world: &mut World, control: RunControl) {
    world.perform(&control_write(&world.state().nodes, "monthly", control).expect("a Node has the header"));
}

fn acted(world: &World) -> String {
    Vec::from_iter(actions(world).into_iter().map(|(node, _)| node)).join(" ")
}

#[test]
fn later_runs_never_make_a_maintenance_repeat_its_action() {
    let (mut world, mut controller) = (cluster(), reboots());
    assert_eq!(controller.run_for(&mut world, HOUR), "Done 3/3");
    for run in 2..=10 {
        let options = MaintenanceOptions { name: format!("run-{run}"), ..reboot_all("1") };
        let report = run_until(&mut process(options, json!({}), json!({}), "a"), &mut world, run * HOUR);
        assert_eq!(report.outcome, Some(RunEnd::Done));
    }
    controller.change_leader(&world);
    assert_eq!(controller.run_for(&mut world, HOUR), "Done 3/3");
    controller.resource.generation += 1;
    assert_eq!(controller.run_for(&mut world, HOUR), "Incomplete 0/3");
    assert_eq!(actions(&world).len(), 30);
}

#[test]
fn a_maintenance_that_has_ended_stays_so_when_the_node_with_its_header_is_deleted() {
    for (is_cancelled, changes_leader) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut world, mut controller) = (cluster(), reboots());
        controller.run_for(&mut world, 60);
        is_cancelled.then(|| control(&mut world, RunControl::Cancel));
        controller.run_for(&mut world, HOUR);
        add_node(&mut world, "n4");
        world.delete_node("n3");
        changes_leader.then(|| controller.change_leader(&world));
        let expected = if is_cancelled { ("Cancelled 1/2", "n1") } else { ("Done 3/3", "n1 n2 n3") };
        assert_eq!((controller.run_for(&mut world, HOUR).as_str(), acted(&world).as_str()), expected);

        is_cancelled.then(|| control(&mut world, RunControl::Run));
        controller.resource.generation += 1;
        let expected = ("Done 2/2", if is_cancelled { "n1 n2" } else { "n1 n2 n3" });
        assert_eq!((controller.run_for(&mut world, HOUR).as_str(), acted(&world).as_str()), expected);
    }
}

#[test]
fn a_node_that_is_deleted_in_its_action_or_after_its_failure_stops_the_run_until_it_is_resumed() {
    for (deleted_after, changes_leader) in [(60, false), (60, true), (HOUR, false), (HOUR, true)] {
        let (mut world, mut controller) = (cluster(), reboots());
        world.unbootable.insert("n1".into());
        controller.run_for(&mut world, deleted_after);
        world.delete_node("n1");
        changes_leader.then(|| controller.change_leader(&world));
        assert_eq!((controller.run_for(&mut world, HOUR).as_str(), acted(&world).as_str()), ("Failed 0/3", "n1"));
        assert_eq!(controller.resource.status.conditions[0].reason, "NodeGone");
        control(&mut world, RunControl::Run);
        assert_eq!((controller.run_for(&mut world, HOUR).as_str(), acted(&world).as_str()), ("Done 2/2", "n1 n2 n3"));
    }
}

#[test]
fn a_command_reports_a_node_that_was_deleted_while_no_process_ran() {
    let mut world = cluster();
    let in_order = || MaintenanceOptions { drain: spec(&["n2", "n1", "n3"]), ..reboot_all("1") };
    run_until(&mut process(in_order(), json!({}), json!({}), "a"), &mut world, 60);
    world.delete_node("n2");
    let report = run_until(&mut process(in_order(), json!({}), json!({}), "b"), &mut world, HOUR);
    assert_eq!((report.stall().map(|why| why.code), acted(&world)), (Some("NodeGone".into()), "n2".into()));
    let report = run_until(&mut process(in_order(), json!({}), json!({}), "c"), &mut world, 2 * HOUR);
    assert_eq!((report.outcome, acted(&world)), (Some(RunEnd::Done), "n2 n1 n3".into()));
}

#[test]
fn a_second_drain_waits_for_the_window_and_the_gates_and_is_only_for_a_node_that_is_still_chosen() {
    let opens = at(5 * HOUR).strftime("%H:%M").to_string();
    let later = MaintenanceOptions {
        windows: vec![from_value(json!({"start": opens, "duration": "1h"})).unwrap()],
        ..reboot_all("1")
    };
    let others = MaintenanceOptions { drain: spec(&["n2"]), ..reboot_all("1") };
    let gate = json!({"gates": [{"name": "g", "command": ["gate"]}]});
    for (mut options, settings, expected) in [
        (later, json!({}), (RunEnd::Done, "n1 at 5, n2 at 5")),
        (reboot_all("1"), gate, (RunEnd::Failed, "")),
        (others, json!({}), (RunEnd::Done, "n2 at 0")),
    ] {
        let mut world = nodes(2).pods("bare", &["n1"], None).world();
        let first = run_until(&mut process(reboot_all("1"), json!({}), json!({}), "a"), &mut world, HOUR);
        assert_eq!(first.stall().map(|why| why.code), Some("DrainFailed".into()));
        options.drain.force = true;
        let mut runner = process(options, settings, json!({}), "b");
        runner.intercept = Box::new(|request, _| {
            matches!(request, MaintenanceRequest::ReadGate { gate: Some(_), .. })
                .then(|| MaintenanceResponse::Gate(Err("closed".into())))
        });
        let report = run_until(&mut runner, &mut world, 8 * HOUR);
        let hours = Vec::from_iter(actions(&world).iter().map(|(node, second)| format!("{node} at {}", second / 3600)));
        assert_eq!((report.outcome, hours.join(", ").as_str()), (Some(expected.0), expected.1));
        assert!(!world.state().nodes["n1"].unschedulable);
    }
}

#[test]
fn a_late_boot_completes_only_a_command_that_is_known_to_have_run() {
    for (status, code, done) in [(0, "NotRebooted", 1), (255, "ActionCutOff", 0)] {
        let mut action = MaintenanceSettings::default().command(vec!["ssh".into()]);
        action.reboots = true;
        let (mut world, options) = (nodes(1).world(), MaintenanceOptions { action: Some(action), ..reboot_all("1") });
        let mut runner = process(options.clone(), json!({}), json!({}), "a");
        runner.intercept = Box::new(move |request, _| {
            matches!(request, MaintenanceRequest::RunCommand { .. })
                .then(|| MaintenanceResponse::Ran { end: CommandEnd::Exited(status), output: String::new() })
        });
        assert_eq!(run_until(&mut runner, &mut world, HOUR).stall().map(|why| why.code), Some(code.into()));
        world.edit_node("n1", |node| node.machine.boot_id = "by hand".into());
        let report = run_until(&mut process(options, json!({}), json!({}), "b"), &mut world, 2 * HOUR);
        assert_eq!(report.count(NodeOutcome::Done), done, "{status}");
    }
}

#[test]
fn a_maintenance_that_cannot_begin_can_be_deleted_at_once() {
    for spec in [
        json!({"nodes": ["n9"], "action": "reboot"}),
        json!({"zone": "nowhere", "action": "reboot"}),
        json!({"all": true, "by": "shelf", "action": "reboot"}),
        json!({"nodeSelector": {"matchLabels": {"pool": "none"}}, "action": "reboot"}),
    ] {
        let (mut world, mut controller) = (cluster(), Controller::new(spec.clone()));
        assert!(controller.run_for(&mut world, 100).starts_with("Failed"), "{spec}");
        controller.resource.is_deleted = true;
        controller.run_for(&mut world, 1);
        assert!(controller.runner.is_finished(), "{spec}");
    }
}

#[test]
fn a_maintenance_goes_on_once_the_configuration_has_its_action_again() {
    let (mut world, mut controller) = (cluster(), reboots());
    controller.run_for(&mut world, 60);
    for (is_valid, expected) in [(false, "Failed 1/1"), (true, "Done 3/3")] {
        controller.is_valid = is_valid;
        controller.change_leader(&world);
        assert_eq!(controller.run_for(&mut world, HOUR), expected);
    }
}

#[test]
fn a_named_node_that_registers_again_gets_no_second_action() {
    let (mut world, mut controller) = (cluster(), Controller::new(json!({"nodes": ["n1", "n2"], "action": "reboot"})));
    world.unbootable.insert("n1".into());
    controller.run_for(&mut world, 60);
    world.delete_node("n1");
    add_node(&mut world, "n1");
    assert_eq!(controller.run_for(&mut world, HOUR), "Failed 0/2");
    control(&mut world, RunControl::Run);
    assert_eq!((controller.run_for(&mut world, HOUR).as_str(), acted(&world).as_str()), ("Incomplete 1/2", "n1 n2"));
}

#[test]
fn a_second_drain_waits_for_failed_nodes_to_return_and_leaves_a_colleagues_node_alone() {
    for (is_taken, end, expected) in [(false, RunEnd::Done, "n2 n1"), (true, RunEnd::Incomplete, "n2")] {
        let mut world = nodes(3).pods("bare", &["n1"], None).world();
        world.unbootable.insert("n2".into());
        let mut options = MaintenanceOptions { max_failures: 1, on_failure: OnFailure::Restore, ..reboot_all("1") };
        options.drain = spec(&["n1", "n2"]);
        let limits = json!({"maxNodes": 1 + usize::from(is_taken)});
        let first = run_until(&mut process(options.clone(), json!({}), limits.clone(), "a"), &mut world, HOUR);
        assert_eq!(first.count(NodeOutcome::Failed), 2);
        world.set_power("n2", true);
        world.edit_node("n2", |node| node.machine.boot_id = "late".into());
        world.set_readiness("n2", ebbtide_domain::Readiness::Ready);
        options.drain.force = true;
        is_taken.then(|| {
            crate::finish(crate::drain(ebbtide_drain::DrainOptions { force: true, ..spec(&["n1"]) }), &mut world)
        });
        let report = run_until(&mut process(options, json!({}), limits, "b"), &mut world, 4 * HOUR);
        assert_eq!((report.outcome, acted(&world).as_str()), (Some(end), expected));
    }
}

#[test]
fn a_command_without_a_name_resumes_a_failed_run_whose_header_was_deleted() {
    let (mut world, mut options) = (cluster(), reboot_all("1"));
    world.unbootable.insert("n3".into());
    options.name = default_run_name(&world.state().nodes, &options, START);
    run_until(&mut process(options.clone(), json!({}), json!({}), "a"), &mut world, HOUR);
    world.delete_node("n1");
    assert_eq!(default_run_name(&world.state().nodes, &options, world.now()), options.name);
}

#[test]
fn a_node_that_reboot_required_leaves_out_needs_a_person() {
    let status = json!({"nodes": [{"name": "n1", "state": "skipped", "reason": {"code": "PutBack", "message": ""}}]});
    for (when, is_left_out) in [("Once", false), ("RebootRequired", true)] {
        let resource = Controller::new(json!({"all": true, "action": "reboot", "when": when})).resource;
        let resource = MaintenanceResource { status: from_value(status.clone()).unwrap(), ..resource };
        assert_eq!(resource.left_out().is_some(), is_left_out);
    }
}
