//! The Kubernetes profile: the controller drains a node under a fault, the node is switched off and on, and the
//! controller restores it under the same fault.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{Fault, Marks, Stage, Tick};
use crate::probe::Protocol;
use crate::{DRAINS, Lab, MAINTENANCES, Policy, Router, Running, Service, Workload};

const DRAIN: &str = "chaos";
const KILLS: usize = 3;
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
/// Long enough for the probes to notice a path that was left behind.
const OFF_FOR: Duration = Duration::from_secs(1);

pub(super) struct Cluster {
    controller: Option<Running>,
    lab: Lab,
    config: String,
    addresses: [IpAddr; 2],
}

impl Cluster {
    pub fn boot() -> Result<Self> {
        let lab = Lab::boot()?;
        // A DaemonSet, so that every node serves again once it is restored.
        lab.deploy(&Workload::daemon_set("web").ready_after(1))?;
        let addresses = lab.expose(&Service::load_balancer("web", Policy::Local))?.both();
        lab.define_drains()?;
        let config = lab.config(&json!({"witnesses": [lab.witness(Router::Edge)], "drain": {"lease": "5s"}}))?;
        Ok(Self { controller: Some(lab.spawn_controller(&config)?), lab, config, addresses })
    }

    /// Has the controller `begin` something under the fault, and waits for its `end`. A program is frozen beforehand,
    /// and the wait runs beside the hold, so that an end that comes too early is seen.
    fn under(&mut self, tick: Tick, begin: impl Step, end: impl Step) -> Result<()> {
        let lab = &self.lab;
        let router = match tick.fault {
            Fault::FrozenEdge => Some(Router::Edge),
            Fault::FrozenReflector => Some(Router::Reflector),
            Fault::FrozenControllerManager => None,
            Fault::ControlPlaneRestart => {
                begin(lab)?;
                lab.stop_control_plane();
                thread::sleep(tick.hold);
                lab.start_control_plane()?;
                return end(lab);
            }
            Fault::ControllerKilled => {
                begin(lab)?;
                self.controller = None;
                thread::sleep(tick.hold);
                self.controller = Some(lab.spawn_controller(&self.config)?);
                return end(lab);
            }
            other => bail!("{other} is not a cluster's fault"),
        };
        router.map_or_else(|| lab.freeze_controller_manager(), |router| lab.freeze(router))?;
        begin(lab)?;
        thread::scope(|scope| {
            let thaw = scope.spawn(|| {
                thread::sleep(tick.hold);
                router.map_or_else(|| lab.thaw_controller_manager(), |router| lab.thaw(router))
            });
            end(lab).and(thaw.join().ok().context("the thaw panicked")?)
        })
    }

    /// The controller reboots the node, and is killed again and again, with the tick's hold between the kills.
    fn reboot_by_maintenance(&mut self, tick: Tick, node: &str) -> Result<()> {
        let (lab, controller, earlier) = (&self.lab, &mut self.controller, self.lab.power_cycles().len());
        lab.with_power_cycles(OFF_FOR, || {
            lab.create_maintenance(DRAIN, json!({"nodes": [node], "action": "reboot"}))?;
            for _ in 0..KILLS {
                let running = controller.as_mut().context("no controller runs")?;
                running.wait_for_stderr("leading")?;
                thread::sleep(tick.hold);
                *controller = None;
                *controller = Some(lab.spawn_controller(&self.config)?);
            }
            lab.wait_for_maintenance(DRAIN, "Done", 1)
                .with_context(|| state_after_reboot(lab, node).unwrap_or_else(|error| format!("{error:#}")))
        })?;
        ensure!(lab.power_cycles()[earlier..] == [node], "these were rebooted: {:?}", &lab.power_cycles()[earlier..]);
        let path = format!("{MAINTENANCES}/{DRAIN}");
        lab.delete(&path)?;
        lab.wait_until("the Maintenance is gone", || Ok(!lab.exists(&path)?))?;
        self.addresses.iter().try_for_each(|address| lab.wait_for_next_hops(Router::Edge, *address, &lab.node_names()))
    }
}

trait Step: FnOnce(&Lab) -> Result<()> {}
impl<T: FnOnce(&Lab) -> Result<()>> Step for T {}

/// What a restore compares after a reboot. It shows whether the cluster or ebbtide is behind.
fn state_after_reboot(lab: &Lab, node: &str) -> Result<String> {
    let pods = lab.pods("app=web")?.into_iter().filter(|pod| pod["spec"]["nodeName"] == node);
    let state = json!({
        "bootID": lab.boot_id(node)?,
        "annotations": lab.node(node)?["metadata"]["annotations"],
        "pods": Vec::from_iter(pods.map(|mut pod| pod["status"].take())),
        "endpoints": Vec::from_iter(lab.list(SLICES)?.into_iter().map(|mut slice| slice["endpoints"].take())),
    });
    Ok(state.to_string())
}

fn is_cordoned(lab: &Lab, node: &str) -> Result<bool> {
    Ok(lab.node(node)?["spec"]["unschedulable"] == true)
}

impl Stage for Cluster {
    fn lab(&self) -> &Lab {
        &self.lab
    }

    fn target_name(&self, number: u8) -> String {
        format!("n{number}")
    }

    fn targets(&self) -> (Vec<SocketAddr>, Duration, Protocol) {
        (self.addresses.map(|address| SocketAddr::new(address, 80)).into(), Duration::from_millis(10), Protocol::Http)
    }

    fn play(&mut self, tick: Tick, marks: &mut Marks) -> Result<()> {
        let (node, addresses) = (&self.target_name(tick.target), self.addresses);
        if tick.fault == Fault::MaintenanceKilled {
            marks.restore();
            return self.reboot_by_maintenance(tick, node);
        }
        let begin = |lab: &Lab| {
            lab.create_drain(DRAIN, json!({"nodes": [node]}))?;
            // A frozen witness holds the drain back before it claims the node.
            lab.wait_until("the drain has begun", || Ok(tick.fault == Fault::FrozenEdge || is_cordoned(lab, node)?))
        };
        self.under(tick, begin, |lab: &Lab| {
            lab.wait_until_drained(DRAIN)?;
            lab.power_off(node)?;
            for address in addresses {
                ensure!(
                    !lab.next_hops(Router::Edge, address)?.contains(node),
                    "the edge still sends {address} to {node}"
                );
            }
            Ok(())
        })?;
        thread::sleep(OFF_FOR);

        marks.restore();
        // The node was off too briefly for the cluster to notice, so its endpoints still name addresses that are gone.
        if tick.fault == Fault::FrozenControllerManager {
            self.lab.freeze_controller_manager()?;
        }
        self.lab.power_on(node)?;
        let path = format!("{DRAINS}/{DRAIN}");
        let end = |lab: &Lab| lab.wait_until("the node is restored", || Ok(!lab.exists(&path)?));
        self.under(tick, |lab: &Lab| lab.delete(&path), end)?;
        ensure!(!is_cordoned(&self.lab, node)?, "{node} is still cordoned");
        addresses
            .iter()
            .try_for_each(|address| self.lab.wait_for_next_hops(Router::Edge, *address, &self.lab.node_names()))
    }
}
