//! What stops a run, what it leaves alone, and how a person steers it.

use std::fs;

use anyhow::ensure;
use ebbtide_lab::{Result, Signal, Workload, condition, json};

use super::{OFF, configure, maintain, marks, outcomes, spawn_maintain, stage, status};
use crate::checks::{Output, changing_nothing, drainer, ebbtide, is_cordoned, kubectl, small_lab};
use crate::notifications::endpoint::{Endpoint, Mood, PORT};

#[test]
fn a_node_or_a_workload_that_does_not_come_back_stops_the_run() -> Result<()> {
    let lab = small_lab(3)?;
    let endpoint = Endpoint::start(&lab, Mood::Well)?;
    let route = json!({"name": "ops", "type": "webhook", "url": format!("http://127.0.0.1:{PORT}")});
    let cycle = json!({"name": "cycle", "command": lab.power_cycle_command(), "reboots": true, "timeout": "15s"});
    let maintenance = json!({"actions": [cycle], "recoveryTimeout": "20s"});
    configure(&lab, json!({"maintenance": maintenance, "notifications": {"routes": [route], "flushTimeout": "1m"}}))?;
    lab.ensure_namespace("ebbtide")?;
    let probe = json!({"exec": {"command": ["sh", "-c", "test ! -e broken"]}, "httpGet": null, "periodSeconds": 1});
    lab.deploy(&Workload::stateful_set("db").on(&["n1"]).local_volumes().container(json!({"readinessProbe": probe})))?;
    let run = || maintain(&lab, "--all --action cycle --name night -o json", &[]);
    let stalls = || {
        let told = endpoint.met(Mood::Well).into_iter().filter(|request| request.body["kind"] == "maintenanceStalled");
        Vec::from_iter(told.map(|request| request.body.to_string()))
    };

    // Nobody cycles the power.
    assert_eq!(outcomes(&run()?.exits_with(1)?.json()?), ["n1 failed NotRebooted", "n2 pending", "n3 pending"]);
    let seen = status(&lab, 3)?;
    assert_eq!([&seen["nodes"][0]["wait"]["code"], &seen["runs"][0]["state"]], ["NotRebooted", "failed"], "{seen}");
    ensure!(
        is_cordoned(&lab, "n1")? && matches!(&stalls()[..], [only] if only.contains("NotRebooted")),
        "{:?}",
        stalls()
    );

    lab.write_file("pods/broken", "")?;
    lab.reboot("n1")?;
    let failed = run()?.exits_with(1)?.says(&["default/db"])?.json()?;
    assert_eq!(outcomes(&failed), ["n1 failed NotRecovered", "n2 pending", "n3 pending"]);
    assert_eq!(status(&lab, 3)?["nodes"][0]["wait"]["code"], "NotRecovered");
    ensure!(stalls().iter().any(|told| told.contains("NotRecovered")), "{:?}", stalls());

    fs::remove_file(lab.path("pods/broken"))?;
    let maintenance = json!({"actions": [{"name": "cycle", "command": lab.power_cycle_command(), "reboots": true}]});
    configure(&lab, json!({"maintenance": maintenance}))?;
    let report = lab.with_power_cycles(OFF, run)?.success()?.json()?;
    assert_eq!((lab.power_cycles(), &report["nodes"][2]["output"]), (lab.node_names(), &json!("cycling n3\n")));
    status(&lab, 0).map(drop)
}

#[test]
fn a_daemon_set_pod_that_a_reboot_breaks_stops_the_run() -> Result<()> {
    let lab = small_lab(2)?;
    configure(&lab, json!({"maintenance": {"recoveryTimeout": "10s"}}))?;
    // The file stands for a new kernel, with which the driver does not work.
    let probe = json!({"exec": {"command": ["sh", "-c", "test ! -e broken-$NODE"]}, "httpGet": null});
    let node = json!({"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    lab.deploy(&Workload::daemon_set("driver").container(json!({"readinessProbe": probe, "env": [node]})))?;
    let patch = r#"touch "$2/broken-$1"; echo "$1" >>"$0""#;
    let command = ["sh", "-c", patch, &lab.path("power-cycles"), "{node}", &lab.path("pods")];
    let run = || maintain(&lab, "--all --expect-reboot --name night -o json", &command);

    let failed = lab.with_power_cycles(OFF, run)?.exits_with(1)?.says(&["daemonset default/driver"])?.json()?;
    assert_eq!(outcomes(&failed), ["n1 failed NotRecovered", "n2 pending"]);
    assert_eq!(
        (lab.power_cycles(), &status(&lab, 3)?["nodes"][0]["wait"]["code"]),
        (vec!["n1".into()], &json!("NotRecovered"))
    );
    Ok(())
}

#[test]
fn a_rollout_that_replaces_every_pod_with_a_broken_one_stops_the_run() -> Result<()> {
    let lab = small_lab(2)?;
    configure(&lab, json!({"maintenance": {"recoveryTimeout": "8s", "gateTimeout": "2s"}}))?;
    let probe = json!({"exec": {"command": ["sh", "-c", "test ! -e broken"]}, "httpGet": null});
    let spec = json!({"spec": {"strategy": {"type": "Recreate"}, "revisionHistoryLimit": 0}});
    lab.deploy(&Workload::deployment("web").on(&["n1", "n2"]).container(json!({"readinessProbe": probe})).patch(spec))?;
    let roll = r#"touch "$0"; kubectl rollout restart deployment/web; kubectl wait deployment/web --for condition=Available=false"#;

    let run = || maintain(&lab, "--all -o json", &["sh", "-c", roll, &lab.path("pods/broken")])?.exits_with(1);
    let failed = run()?.says(&["deployment default/web has 0 of 2"])?.json()?;
    assert_eq!(outcomes(&failed), ["n1 failed NotRecovered", "n2 pending"]);

    kubectl(&lab, "delete node n1")?.success()?;
    let failed = run()?.says(&["the deleted node n1 have not recovered: deployment default/web has 0 of 2"])?.json()?;
    assert_eq!(outcomes(&failed), ["n2 pending"]);
    Ok(())
}

#[test]
fn an_operator_that_does_not_replace_its_pod_stops_the_run() -> Result<()> {
    let lab = small_lab(2)?;
    configure(&lab, json!({"maintenance": {"recoveryTimeout": "8s"}}))?;
    let uid =
        &lab.create("/api/v1/namespaces/default/configmaps", &json!({"metadata": {"name": "db"}}))?["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "db", "uid": uid, "controller": true});
    lab.deploy(&Workload::bare_pods("db").on(&["n1", "n2"]).patch(json!({"metadata": {"ownerReferences": [owner]}})))?;

    let failed = maintain(&lab, "--all -o json", &["true"])?.exits_with(1)?;
    let failed = failed.says(&["ConfigMap default/db has 1 of 2 pods ready"])?.json()?;
    assert_eq!(outcomes(&failed), ["n1 failed NotRecovered", "n2 pending"]);
    let seen = ebbtide(&lab, "status")?.exits_with(3)?.prints("In service, but not finished:")?;
    seen.prints("2 of 2 nodes are in service. What is marked with ! needs a person.")?;

    // Such a PDB expects only the pods that exist.
    lab.deploy(&Workload::bare_pods("kv").on(&["n1", "n2"]).patch(json!({"metadata": {"ownerReferences": [owner]}})))?;
    lab.budget("kv", json!({"minAvailable": 1}))?;
    let failed = maintain(&lab, "n1 --name second", &["true"])?.exits_with(1)?;
    failed.says(&["ConfigMap default/db has 2 of 3 pods ready"]).map(drop)
}

#[test]
fn what_cannot_work_is_refused_and_other_peoples_nodes_are_skipped() -> Result<()> {
    let lab = small_lab(3)?;
    configure(&lab, json!({"maintenance": {"namespace": "strict"}}))?;
    kubectl(&lab, "create namespace strict")?.success()?;
    kubectl(&lab, "label namespace strict pod-security.kubernetes.io/enforce=baseline")?.success()?;
    lab.wait_until("it has its account", || lab.exists("/api/v1/namespaces/strict/serviceaccounts/default"))?;
    changing_nothing(&lab, || {
        maintain(&lab, "--all --reboot", &[])?.exits_with(1)?.says(&["PodSecurity", "No node was touched"])?;
        maintain(&lab, "--all --reboot --dry-run", &[])?.exits_with(3)?.says(&["PodSecurity"])?;
        maintain(&lab, "--all --dry-run", &["true"])?.success()?.prints("Round 3: n3")?;
        maintain(&lab, "--all", &["no-such-program", "{node}"])?.exits_with(2)?.says(&["no-such-program"])?;
        maintain(&lab, "--all --dry-run", &["echo {node}"])?.exits_with(2)?.says(&["separate words"])?;
        maintain(&lab, "--all", &["echo", "{nodes}"])?.exits_with(2)?.says(&["unknown placeholder"])?;
        maintain(&lab, "--all --by rakc", &["true"])?.exits_with(1)?.says(&["rakc"])?;
        maintain(&lab, "n1 n9", &["true"])?.exits_with(1)?.says(&["n9"])?;
        maintain(&lab, "-l pool=none", &["true"])?.exits_with(1)?.says(&["no node has these labels"])?;
        ebbtide(&lab, "maintain pause nothing")?.exits_with(1)?.says(&["no node has a run"])
    })?;

    // Whoever may run kubectl drain may run a command for each node.
    kubectl(&lab, "cordon n2")?.success()?;
    let flags = format!("--all -o json --max-failures 1 --kubeconfig {}", lab.kubeconfig_for("drainer", &drainer())?);
    let script = "echo patching {node}; echo --token=s3cr3t >&2; test {node} = n3";
    let ended = maintain(&lab, &flags, &["sh", "-c", script, "--token=s3cr3t"])?.exits_with(1)?;
    let report = ended.says(&["| patching n1"])?.omits("s3cr3t")?.json()?;
    assert_eq!(outcomes(&report), ["n1 failed ActionFailed", "n3 done", "n2 skipped HeldByOthers"]);
    assert_eq!([is_cordoned(&lab, "n1")?, is_cordoned(&lab, "n2")?, is_cordoned(&lab, "n3")?], [true, true, false]);

    // A command that outlasts its Node is not cut off.
    let script = "kubectl delete node {node}; sleep 2; echo joined";
    let deleted = maintain(&lab, "n3", &["sh", "-c", script])?.exits_with(1)?;
    deleted.says(&["the Node was deleted", "| joined", "0 of 1 nodes done, 1 failed"])?.omits("No node was touched")?;
    Ok(())
}

#[test]
fn pause_cancel_and_an_interrupt_leave_no_node_half_done() -> Result<()> {
    let lab = small_lab(4)?;
    // The second process must see a renewal before the first one's lease can lapse.
    configure(&lab, json!({"drain": {"lease": "20s"}}))?;
    let before = marks(&lab)?;
    let command = ["sh", "-c", "echo {node} >>ran; for _ in $(seq 1800); do [ -e {node}.go ] && exit; sleep 0.1; done"];
    let ran = || fs::read_to_string(lab.path("ran")).unwrap_or_default();
    let acts_on = |node: &str| lab.wait_until(&format!("the action runs for {node}"), || Ok(ran().contains(node)));
    let mut run = spawn_maintain(&lab, "--all --name night", &command)?;
    acts_on("n1")?;
    lab.wait_until(
        "n1 has the condition",
        || Ok(condition(&lab.node("n1")?, "MaintenanceInProgress") == Some("True")),
    )?;
    maintain(&lab, "--all --name night", &command)?.exits_with(1)?.says(&["is running it"])?;

    ebbtide(&lab, "maintain pause night")?.success()?;
    lab.write_file("n1.go", "")?;
    lab.wait_until("the run rests", || Ok(stage(&lab, "n1", "night")? == "done" && marks(&lab)? == before))?;
    assert_eq!((&status(&lab, 0)?["runs"][0]["state"], ran().as_str()), (&json!("paused"), "n1\n"));

    ebbtide(&lab, "maintain resume night")?.success()?;
    acts_on("n2")?;
    run.signal(Signal::SIGINT)?;
    run.wait_for_stderr("Stopping")?;
    lab.write_file("n2.go", "")?;
    run.wait()?.exits_with(1)?.concludes("Run night was interrupted: 2 of 4 nodes done", &[])?;
    assert_eq!(marks(&lab)?, before);

    // A run whose process has died in a drain is ended by the cancel itself, though its lease has yet to expire.
    configure(&lab, json!({}))?;
    lab.deploy(&Workload::deployment("web").on(&["n3"]))?;
    lab.budget("web", json!({"minAvailable": 1}))?;
    let mut run = spawn_maintain(&lab, "--all --name night --surge never", &command)?;
    run.wait_for_stderr("n3: draining")?;
    lab.wait_until("n3 is cordoned", || is_cordoned(&lab, "n3"))?;
    drop(run);
    ebbtide(&lab, "maintain cancel night --config quick.json")?.success()?.concludes("Run night was cancelled", &[])?;
    assert_eq!((marks(&lab)?, ran()), (before, "n1\nn2\n".into()));
    status(&lab, 0).map(drop)
}
