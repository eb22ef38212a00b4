use std::cmp::Ordering;
use std::sync::Arc;

use ebbtide_domain::{self as domain, Labels, Placement, PodPhase, Stored, Timing, UNDO_KEY};
use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::meta::{Condition, Metadata, condition, parse_all, true_condition};
use super::placement::{Affinity, Container, ResourceRequirements, SpreadConstraint, host_ports, total};
use super::quantity::Quantities;

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const IP_TARGET_GATES: [&str; 2] = ["target-health.elbv2.k8s.aws/", "cloud.google.com/load-balancer-neg-ready"];
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// A pod that became ready later than this after its start has probably been ready before.
const MAX_STARTUP_SECONDS: u32 = 15 * 60;

lenient! {
    pub struct Pod { pub metadata: Metadata, spec: Spec, status: Status }
    struct Spec {
        node_name: String,
        termination_grace_period_seconds: Option<i64>,
        host_network: bool,
        #[serde(rename = "hostPID")] host_pid: bool,
        readiness_gates: Vec<ReadinessGate>,
        priority: i32,
        tolerations: Vec<Toleration>,
        volumes: Vec<Volume>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: ResourceRequirements,
        overhead: Quantities,
        node_selector: Labels,
        affinity: Affinity,
        topology_spread_constraints: Vec<SpreadConstraint>,
        scheduler_name: String,
        restart_policy: String,
        resource_claims: Vec<IgnoredAny>,
        scheduling_gates: Vec<IgnoredAny>,
    }
    struct ReadinessGate { condition_type: String }
    struct Toleration { key: String, operator: String, value: String, effect: String }
    struct Volume {
        name: String,
        empty_dir: Option<IgnoredAny>,
        host_path: Option<IgnoredAny>,
        ephemeral: Option<IgnoredAny>,
        persistent_volume_claim: Option<ClaimSource>,
    }
    struct ClaimSource { claim_name: String }
    struct Status {
        phase: String,
        conditions: Vec<Condition>,
        start_time: String,
        container_statuses: Vec<ContainerStatus>,
        #[serde(rename = "podIP")] pod_ip: String,
        #[serde(rename = "podIPs")] pod_ips: Vec<Address>,
    }
    struct Address { ip: String }
    struct ContainerStatus { restart_count: u32, state: ContainerState }
    struct ContainerState { running: Running }
    struct Running { started_at: String }
}

impl Spec {
    fn take_placement(&mut self, labels: &Labels) -> Placement {
        self.containers.iter_mut().chain(&mut self.init_containers).for_each(|it| it.set_defaults(self.host_network));
        let sum = |side: fn(&ResourceRequirements) -> &Quantities| {
            total(&self.containers, &self.init_containers, &self.resources, &self.overhead, side)
        };
        let (requests, limits) = (sum(|resources| &resources.requests), sum(|resources| &resources.limits));
        Placement {
            requests,
            limits,
            containers: self.containers.iter().map(Container::named_requests).collect(),
            node_selector: ebbtide_domain::Selector::from_labels(std::mem::take(&mut self.node_selector)),
            spread: self.topology_spread_constraints.drain(..).filter_map(SpreadConstraint::required).collect(),
            host_ports: host_ports(&self.containers, &self.init_containers),
            scheduler: (!["", "default-scheduler"].contains(&self.scheduler_name.as_str()))
                .then(|| self.scheduler_name.clone()),
            claims_devices: !self.resource_claims.is_empty(),
            is_gated: !self.scheduling_gates.is_empty(),
            ephemeral_volumes: self
                .volumes
                .iter()
                .filter(|it| it.ephemeral.is_some())
                .map(|it| it.name.clone())
                .collect(),
            ..std::mem::take(&mut self.affinity).convert(labels)
        }
    }

    fn timing(&self, status: &Status) -> Timing {
        let longest = |of: fn(&Container) -> u32| self.containers.iter().chain(&self.init_containers).map(of).max();
        let observed = || {
            let ready: Timestamp = true_condition(&status.conditions, "Ready")?.last_transition_time.parse().ok()?;
            let seconds = u32::try_from(ready.duration_since(status.start_time.parse().ok()?).as_secs()).ok()?;
            let restarted = status.container_statuses.iter().any(|container| container.restart_count > 0);
            (!restarted && seconds <= MAX_STARTUP_SECONDS).then_some(seconds)
        };
        Timing {
            observed_startup: observed(),
            probe_delay: longest(Container::probe_delay).unwrap_or(0),
            pre_stop_sleep: longest(Container::pre_stop_sleep).unwrap_or(0),
            shortest_pre_stop_sleep: self.containers.iter().map(Container::sleep_while_serving).min().unwrap_or(0),
        }
    }
}

impl From<Pod> for domain::Pod {
    fn from(Pod { mut metadata, mut spec, status }: Pod) -> Self {
        let (placement, timing) = (Arc::new(spec.take_placement(&metadata.labels)), spec.timing(&status));
        let grace_seconds = spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
        let toleration = |Toleration { key, operator, value, effect }| domain::Toleration {
            key,
            value: (operator != "Exists").then_some(value),
            effect,
            comparison: match operator.as_str() {
                "Gt" => Some(Ordering::Greater),
                "Lt" => Some(Ordering::Less),
                _ => None,
            },
        };
        let is_target_gate =
            |gate: &ReadinessGate| IP_TARGET_GATES.iter().any(|it| gate.condition_type.starts_with(it));
        let claim = |volume: Volume| match volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name),
            None => volume.ephemeral.map(|_| format!("{}-{}", metadata.name, volume.name)),
        };
        Self {
            node: Some(spec.node_name).filter(|name| !name.is_empty()),
            phase: match status.phase.as_str() {
                "" | "Pending" => PodPhase::Pending,
                "Running" => PodPhase::Running,
                "Succeeded" => PodPhase::Succeeded,
                "Failed" => PodPhase::Failed,
                _ => PodPhase::Unknown,
            },
            ready: true_condition(&status.conditions, "Ready").is_some(),
            left_services: condition(&status.conditions, "Ready")
                .is_some_and(|ready| ready.status == "False" && ready.reason == Self::LEFT_SERVICES_REASON),
            started: status.start_time.parse().ok(),
            running_since: status
                .container_statuses
                .iter()
                .filter_map(|one| one.state.running.started_at.parse().ok())
                .min(),
            deleting: metadata.deletion_timestamp.parse().ok(),
            grace_seconds: grace_seconds.max(0).try_into().unwrap_or(u32::MAX),
            runs_to_completion: ["Never", "OnFailure"].contains(&spec.restart_policy.as_str()),
            mirror: metadata.annotations.contains_key(MIRROR_ANNOTATION),
            empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            host_network: spec.host_network,
            uses_host: spec.host_pid || spec.volumes.iter().any(|volume| volume.host_path.is_some()),
            is_ip_target: spec.readiness_gates.iter().any(is_target_gate),
            speaker: spec.containers.iter().filter(|_| spec.host_network).find_map(Container::speaker),
            addresses: parse_all(status.pod_ips.iter().map(|address| &address.ip).chain([&status.pod_ip])),
            priority: spec.priority,
            tolerations: spec.tolerations.into_iter().map(toleration).collect(),
            placement,
            timing,
            claims: spec.volumes.into_iter().filter_map(claim).collect(),
            unschedulable: condition(&status.conditions, "PodScheduled")
                .filter(|scheduled| scheduled.status == "False" && scheduled.reason == "Unschedulable")
                .map(|scheduled| scheduled.message.clone()),
            undo: Stored::decode(metadata.annotation(UNDO_KEY)),
            key: metadata.key(),
            owner: metadata.take_controller(),
            annotations: Self::ANNOTATIONS.iter().filter_map(|key| metadata.annotations.remove_entry(*key)).collect(),
            uid: metadata.uid,
            version: metadata.resource_version,
            labels: metadata.labels,
            finalizers: metadata.finalizers,
        }
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_domain::Taint;
    use serde_json::{Value, json};

    use super::*;

    fn pod(json: Value) -> domain::Pod {
        crate::wire::from::<Pod>(json).into()
    }

    #[test]
    fn a_pod_keeps_what_decisions_use() {
        let pod = pod(json!({
            "metadata": {
                "name": "web",
                "deletionTimestamp": "2026-01-01T00:00:30Z",
                "annotations": {"ebbtide.dev/drain-order": "2", "other": "x"},
                "ownerReferences": [{"kind": "ConfigMap"}, {"kind": "ReplicaSet", "controller": true}],
            },
            "spec": {
                "volumes": [
                    {"name": "a", "emptyDir": {}},
                    {"name": "b", "persistentVolumeClaim": {"claimName": "data"}},
                    {"name": "c", "ephemeral": {}},
                ],
                "containers": [{}, {"lifecycle": {"preStop": {"sleep": {"seconds": 2}}}}],
                "tolerations": [{"operator": "Exists"}],
            },
            "status": {
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": "True", "lastProbeTime": null}],
                "containerStatuses": [
                    {"state": {"running": {"startedAt": "2026-01-01T00:00:09Z"}}},
                    {"state": {"waiting": {}}},
                    {"state": {"running": {"startedAt": "2026-01-01T00:00:02Z"}}},
                ],
                "podIP": "10.0.0.1",
                "podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}],
            },
        }));
        assert!(pod.empty_dir && pod.ready && pod.deleting.is_some() && !pod.mirror && !pod.uses_host);
        assert_eq!((pod.timing.pre_stop_sleep, pod.timing.shortest_pre_stop_sleep), (2, 0));
        assert!(pod.tolerates(&Taint::drained()));
        assert_eq!(pod.owner.unwrap().kind, "ReplicaSet");
        assert_eq!(Vec::from_iter(pod.annotations.keys()), ["ebbtide.dev/drain-order"]);
        assert_eq!(pod.running_since, "2026-01-01T00:00:02Z".parse().ok());
        assert_eq!(pod.claims, ["data", "web-c"]);
        assert_eq!((pod.phase, pod.addresses.len(), pod.grace_seconds), (PodPhase::Running, 2, 30));
    }

    #[test]
    fn only_ebbtides_own_reason_shows_that_a_pod_has_left_its_services() {
        let ours = domain::Pod::LEFT_SERVICES_REASON;
        for (status, reason, want) in
            [("False", ours, true), ("True", ours, false), ("False", "ContainersNotReady", false)]
        {
            let conditions = json!([{"type": "Ready", "status": status, "reason": reason}]);
            assert_eq!(pod(json!({"status": {"conditions": conditions}})).left_services, want, "{status} {reason}");
        }
    }

    #[test]
    fn a_readiness_gate_shows_an_ip_target() {
        for (gate, want) in [
            ("target-health.elbv2.k8s.aws/web", true),
            ("cloud.google.com/load-balancer-neg-ready", true),
            ("x", false),
        ] {
            assert_eq!(
                pod(json!({"spec": {"readinessGates": [{"conditionType": gate}]}})).is_ip_target,
                want,
                "{gate}"
            );
        }
    }

    #[test]
    fn gt_and_lt_compare_the_taints_number_with_the_tolerations() {
        for (operator, taint, want) in
            [("Gt", "950", true), ("Gt", "900", false), ("Lt", "50", true), ("Lt", "950", false), ("Gt", "high", false)]
        {
            let pod = pod(json!({"spec": {"tolerations": [{"key": "sla", "operator": operator, "value": "900"}]}}));
            let taint = Taint { key: "sla".into(), value: taint.into(), ..Taint::drained() };
            assert_eq!(pod.tolerates(&taint), want, "{operator} {}", taint.value);
        }
    }

    #[test]
    fn a_pod_uses_its_host_by_its_processes_or_its_files() {
        for spec in [json!({"hostPID": true}), json!({"volumes": [{"hostPath": {"path": "/var/log"}}]})] {
            assert!(pod(json!({"spec": spec})).uses_host, "{spec}");
        }
    }

    #[test]
    fn an_invalid_value_loses_only_its_field() {
        let pod = pod(json!({
            "metadata": {"uid": "u", "annotations": {"ebbtide.dev/undo": "{"}},
            "spec": {"terminationGracePeriodSeconds": i64::MAX, "volumes": [{"emptyDir": null}]},
            "status": {"startTime": "soon", "podIP": "010.0.0.1"},
        }));
        assert!(matches!(pod.undo, Stored::Unreadable(_)));
        assert_eq!((pod.uid.as_str(), pod.grace_seconds, pod.started, pod.empty_dir), ("u", u32::MAX, None, false));
    }
}
