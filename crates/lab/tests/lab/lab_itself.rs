//! The lab keeps the facts that the other tests lean on.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use ebbtide_lab::PodEventKind::{Exited, PreStop, Sigkill, Sigterm, Started};
use ebbtide_lab::{
    Lab, PATIENCE, PodEventKind, Policy, Result, Router, Service, Speaker, Workload, condition, is_ready, json,
};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const PODS: &str = "/api/v1/namespaces/default/pods";
const NOBODY: [&str; 0] = [];

fn kinds(lab: &Lab, pod: &str) -> Result<Vec<PodEventKind>> {
    Ok(lab.pod_events(pod)?.iter().map(|event| event.kind).collect())
}

#[test]
fn pods_start_and_stop_as_under_the_real_kubelet() -> Result<()> {
    let lab = Lab::builder().cluster_only().nodes(1).boot()?;
    let pod = |name| Workload::bare_pods(name).on(&["n1"]);
    let once = json!({"spec": {"restartPolicy": "Never"}});
    let variable = json!({"env": [{"name": "CODE", "value": "7"}]});
    lab.deploy_without_waiting(&pod("fails").script("exit $CODE").container(variable).pod(once.clone()))?;
    lab.deploy_without_waiting(&pod("succeeds").script("test $(id -u) = 65534").pod(once))?;
    lab.deploy_without_waiting(&pod("loops").script("exit 1"))?;
    lab.deploy(&pod("prompt"))?;
    lab.deploy(&pod("stubborn").pre_stop(2).stop_time(600).grace(3))?;

    lab.restart_api_server()?;
    lab.delete(&format!("{PODS}/prompt"))?;
    lab.delete(&format!("{PODS}/stubborn"))?;
    lab.wait_until("both are gone", || Ok(lab.pods("app in (prompt,stubborn)")?.is_empty()))?;
    assert_eq!(kinds(&lab, "prompt")?, [Started, Sigterm, Exited(0)]);
    assert_eq!(kinds(&lab, "stubborn")?, [Started, PreStop, Sigterm, Sigkill, Exited(137)]);
    let events = lab.pod_events("stubborn")?;
    assert!(events[2].at.duration_since(events[1].at).as_secs() >= 2, "SIGTERM waits for preStop");
    assert!(events[3].at.duration_since(events[2].at).as_secs() >= 2, "SIGKILL is at least 2 s after SIGTERM");

    for (name, phase, code) in [("fails", "Failed", 7), ("succeeds", "Succeeded", 0)] {
        lab.wait_until(name, || Ok(lab.get(&format!("{PODS}/{name}"))?["status"]["phase"] == phase))?;
        assert_eq!(kinds(&lab, name)?, [Started, Exited(code)]);
    }
    lab.wait_until("the loop restarts", || Ok(kinds(&lab, "loops")?.starts_with(&[Started, Exited(1), Started])))
}

#[test]
fn probes_and_hooks_reach_the_pod() -> Result<()> {
    let lab = Lab::builder().cluster_only().nodes(1).boot()?;
    let hook = |handler| json!({"lifecycle": {"preStop": handler}});
    let by_exec = Workload::bare_pods("by-exec")
        .container(json!({"readinessProbe": {"httpGet": null, "exec": {"command": ["test", "-e", "ready"]}}}))
        .container(hook(json!({"exec": {"command": ["touch", "stopped"]}})));
    let by_network = Workload::bare_pods("by-network")
        .script("trap exit TERM; httpd -f -vv -p 8080 2>requests & wait")
        .container(json!({"readinessProbe": {"tcpSocket": {"port": 8080}}}))
        .container(hook(json!({"httpGet": {"port": 8080, "path": "/goodbye"}})));
    lab.deploy_without_waiting(&by_exec)?;
    lab.deploy(&by_network)?;
    lab.wait_until("by-exec runs", || Ok(lab.pods("app=by-exec")?[0]["status"]["phase"] == "Running"))?;
    assert!(!is_ready(&lab.pods("app=by-exec")?[0]));
    lab.write_file("pods/ready", "")?;
    lab.wait_until_ready(&by_exec)?;

    lab.delete(PODS)?;
    lab.wait_until("both are gone", || Ok(lab.pods_on("n1")?.is_empty()))?;
    assert!(Path::new(&lab.path("pods/stopped")).exists());
    assert!(fs::read_to_string(lab.path("pods/requests"))?.contains("/goodbye"));
    Ok(())
}

#[test]
fn a_stopped_kubelet_catches_up_and_a_limited_user_is_limited() -> Result<()> {
    let lab = Lab::builder().cluster_only().nodes(1).node_monitor_grace(Duration::from_secs(8)).boot()?;
    lab.add_node_without_kubelet("hollow", "zone-1")?;
    let web = Workload::stateful_set("web").on(&["n1"]);
    lab.deploy(&web)?;
    lab.budget("web", json!({"minAvailable": 1}))?;
    lab.stop_kubelet("n1")?;

    lab.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}")?;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
    let reader = lab.kubeconfig_for("reader", &rules)?;
    lab.kubectl(&["--kubeconfig", &reader, "get", "configmap", "note"])?.success()?;
    assert!(lab.kubectl(&["--kubeconfig", &reader, "get", "nodes"])?.exits_with(1)?.stderr.contains("Forbidden"));

    lab.wait_until("n1 is silent", || Ok(condition(&lab.node("n1")?, "Ready") == Some("Unknown")))?;
    lab.wait_until("its pod is not ready", || Ok(!is_ready(&lab.pods("app=web")?[0])))?;
    lab.resume_kubelet("n1")?;
    lab.wait_until_ready(&web)?;
    lab.wait_until("both nodes are Ready", || Ok(is_ready(&lab.node("n1")?) && is_ready(&lab.node("hollow")?)))?;
    assert_eq!(kinds(&lab, "web")?, [Started]);
    Ok(())
}

#[test]
fn no_connection_is_lost_while_nothing_is_drained() -> Result<()> {
    let lab = Lab::boot()?;
    let web = Workload::deployment("web").on(&["n1"]);
    lab.deploy(&web)?;
    let local = lab.expose(&Service::load_balancer("web", Policy::Local))?;
    let cluster = lab.expose(&Service::external_ip("anywhere", Policy::Cluster).selecting("web"))?;
    let probes = [local.v4, local.v6, cluster.v4, cluster.v6].map(|address| lab.probe(address));

    lab.patch("/apis/apps/v1/namespaces/default/deployments/web", &json!({"spec": {"replicas": 3}}))?;
    lab.wait_until_ready(&web)?;
    let pods = lab.pods("app=web")?;
    let nodes: Vec<_> = pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
    assert!(nodes.iter().any(|&node| node != "n1"), "placement binds only the first pods");
    for address in local.both() {
        lab.wait_for_next_hops(Router::Edge, address, &nodes)?;
    }
    for probe in probes {
        let traffic = probe?.stop_after(50)?;
        assert!(traffic.lost == 0 && traffic.ok >= 50, "{traffic:?}");
    }
    Ok(())
}

#[test]
fn a_power_cut_loses_traffic_until_the_node_is_back() -> Result<()> {
    let lab = Lab::builder().nodes(2).boot()?;
    let web = Workload::daemon_set("web");
    lab.deploy(&web)?;
    let address = lab.expose(&Service::load_balancer("web", Policy::Local))?;

    lab.power_off("n1")?;
    for address in address.both() {
        let traffic = lab.probe_at_once(address)?.stop_after(60)?;
        assert!(traffic.lost > 0 && traffic.ok > 0, "{traffic:?}");
        assert_eq!(lab.next_hops(Router::Edge, address)?, ["n1", "n2"]);
    }

    lab.power_on("n1")?;
    let starts = || Ok::<_, anyhow::Error>(kinds(&lab, "web")?.iter().filter(|&&kind| kind == Started).count());
    lab.wait_until("the pod has started again", || Ok(starts()? == 3))?;
    for address in address.both() {
        lab.wait_for_next_hops(Router::Edge, address, &["n1", "n2"])?;
        assert_eq!(lab.probe(address)?.stop_after(60)?.lost, 0);
    }
    Ok(())
}

#[test]
fn the_speaker_follows_its_settings() -> Result<()> {
    let lab = Lab::builder().nodes(1).without_kube_proxy().boot()?;
    lab.deploy(&Workload::deployment("web"))?;
    let address = lab.expose(&Service::load_balancer("web", Policy::Cluster))?.v4;

    let delay = Duration::from_secs(1);
    lab.set_speaker(&Speaker { delay, ..Speaker::default() })?;
    lab.freeze(Router::Edge)?;
    let labelled = Instant::now();
    let label = json!({"node.kubernetes.io/exclude-from-external-load-balancers": "true"});
    lab.patch("/api/v1/nodes/n1", &json!({"metadata": {"labels": label}}))?;
    lab.wait_for_next_hops(Router::Reflector, address, &NOBODY)?;
    assert!(labelled.elapsed() >= delay);
    assert_eq!(lab.next_hops(Router::Edge, address)?, ["n1"]);
    lab.thaw(Router::Edge)?;
    lab.wait_for_next_hops(Router::Edge, address, &NOBODY)?;

    let deaf = Speaker { ignores_label: true, ..Speaker::default() };
    lab.set_speaker(&deaf)?;
    lab.wait_for_next_hops(Router::Edge, address, &["n1"])?;
    lab.set_speaker(&Speaker { daemon_set: Some("speaker".to_owned()), ..deaf })?;
    lab.wait_for_next_hops(Router::Edge, address, &NOBODY)?;
    lab.deploy(&Workload::daemon_set("speaker").namespace("kube-system"))?;
    lab.wait_for_next_hops(Router::Edge, address, &["n1"])
}

/// Everything on the machine that belongs to a lab: namespaces, its directory, and processes that work in it.
fn traces(lab: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for directory in ["/run/netns", "/var/tmp"] {
        paths.extend(fs::read_dir(directory)?.flatten().map(|entry| entry.path()));
    }
    paths.extend(fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.path().join("cwd").read_link().ok()));
    Ok(paths.iter().map(|path| path.display().to_string()).filter(|path| path.contains(lab)).collect())
}

#[test]
fn nothing_is_left_after_the_owner_is_killed() -> Result<()> {
    nothing_is_left_after(Signal::SIGKILL)
}

#[test]
fn nothing_is_left_after_ctrl_c() -> Result<()> {
    nothing_is_left_after(Signal::SIGINT)
}

/// The signal goes to the owner's whole process group, as a terminal sends it.
fn nothing_is_left_after(signal: Signal) -> Result<()> {
    // Tests that a script runs in the background inherit an ignored SIGINT.
    let up = ["--default-signal=INT", env!("CARGO_BIN_EXE_ebbtide-lab"), "up", "--nodes=1"];
    let mut owner = Command::new("env").args(up).stdout(Stdio::piped()).process_group(0).spawn()?;
    let first_line = BufReader::new(owner.stdout.as_mut().context("no output")?).lines().next();
    let name = first_line.context("the lab did not boot")??.split(' ').next().context("no name")?.to_owned();
    let before = traces(&name);
    killpg(Pid::from_raw(owner.id().try_into()?), signal)?;

    let killed = Instant::now();
    while !traces(&name)?.is_empty() && killed.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(50));
    }
    let left = traces(&name);
    owner.kill()?;
    owner.wait()?;
    assert!(before?.iter().any(|path| Path::new(path).ends_with("pods")), "a pod was running");
    assert_eq!(left?, NOBODY, "these are left behind");
    Ok(())
}
