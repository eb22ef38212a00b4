//! A lab to explore by hand.

use std::thread;
use std::time::Duration;

use ebbtide_lab::{Lab, Policy, Result, Router, Service, Workload};

pub fn run(nodes: u8) -> Result<()> {
    let lab = Lab::builder().nodes(nodes).boot()?;
    let nodes = lab.node_names();
    lab.deploy(&Workload::deployment("web").on(&nodes.iter().map(String::as_str).collect::<Vec<_>>()).pre_stop(2))?;
    let address = lab.expose(&Service::load_balancer("web", Policy::Local))?;
    println!(
        "{name} is up, with nodes {nodes} and the Service web at {v4} and {v6}.

As root, in another terminal:
  export KUBECONFIG={kubeconfig} EBBTIDE_CONFIG={config}
  ip netns exec {name}-cp kubectl get pods -o wide
  ip netns exec {name}-cp {ebbtide} drain n1
  ip netns exec {name}-client curl -s {v4}
  {vtysh} -c 'show bgp ipv4'

Logs are in {logs}. Ctrl-C removes everything.",
        name = lab.name(),
        nodes = nodes.join(" "),
        v4 = address.v4,
        v6 = address.v6,
        kubeconfig = lab.kubeconfig(),
        config = lab.witness_config(&[Router::Edge])?,
        ebbtide = lab.ebbtide_binary().unwrap_or_else(|_| "ebbtide".into()).display(),
        vtysh = lab.vtysh_command(Router::Edge).join(" "),
        logs = lab.path(""),
    );
    lab.with_power_cycles(Duration::from_secs(2), || {
        loop {
            thread::park();
        }
    })
}
