//! Waits for the routes to a restored node to return.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ebbtide_domain::{ExcludeRule, KubeVipMode, Need, Node, NodeRecord, Pod, Service, Snapshot, Table, covers_any};
use ipnet::IpNet;
use jiff::Timestamp;

use super::options::RestoreOptions;
use crate::job::{StepContext, StepResult, all};
use crate::reasons::{Unproven, Wait};
use crate::report::WitnessReport;

/// Halts until every witness has the routes that it had before the drain, and puts what each saw in `reports`.
pub(super) fn await_return(
    job: &mut StepContext,
    options: &RestoreOptions,
    node: &Node,
    record: &NodeRecord,
    since: Timestamp,
    reports: &mut BTreeMap<String, WitnessReport>,
) -> StepResult<Vec<Unproven>> {
    if record.paths.is_empty() {
        return Ok(Vec::new());
    }
    let missing = record.paths.keys().filter(|witness| !job.routes.contains_key(*witness));
    let mut unproven = Vec::from_iter(missing.map(|witness| options.missing_witness(witness)));
    if job.routes.is_empty() {
        return Ok(unproven);
    }
    job.require(Need::Services)?;
    job.await_readings(since)?;
    unproven.extend(job.silent_witnesses()?);
    let snapshot = job.snapshot;
    let addresses = LazyCell::new(|| ExternalAddresses::of(snapshot, node));
    let (is_excluded, is_elected) =
        (is_excluded(snapshot, node, record), record.kube_vip == Some(KubeVipMode::ElectedBgp));
    let mut hidden = Vec::new();
    all(job.tables().into_iter().map(|(witness, table)| {
        let seen = record.paths.get(witness).cloned().unwrap_or_default();
        let present: BTreeSet<_> = table
            .paths_to(&job.identities().get(node))
            .filter(|(_, path)| !path.stale && !path.unusable && !path.plane.is_policy())
            .map(|(prefix, _)| prefix)
            .collect();
        let mut routes = Vec::new();
        all(seen.difference(&present).filter(|_| !is_excluded).map(|prefix| {
            match should_return(job, &addresses, is_elected, table, *prefix)? {
                true if table.may_hide(*prefix) => hidden.push((witness.to_owned(), *prefix)),
                true => routes.push(*prefix),
                false => {}
            }
            Ok(())
        }))?;
        let present = present.intersection(&seen).copied().collect();
        reports.insert(witness.into(), WitnessReport { name: witness.into(), as_of: table.as_of, seen, present });
        if routes.is_empty() {
            return Ok(());
        }
        job.wait_at_most(since, job.settings.withdraw.timeout.0, Wait::RouteMissing { witness: witness.into(), routes })
    }))?;
    hidden.retain(|(_, prefix)| !reports.values().any(|report| report.present.contains(prefix)));
    let blind = BTreeSet::from_iter(hidden.into_iter().map(|(witness, _)| witness));
    unproven.extend(blind.into_iter().map(Unproven::BestPathsOnly));
    Ok(unproven)
}

/// A pod that stayed through the drain counts even while it is unready, as it may be after a reboot.
pub(super) fn runs_on(snapshot: &Snapshot, service: &Service, node: &Node) -> bool {
    let has_stayed = |pod: &Pod| pod.belongs_to_node() && pod.deleting.is_none() && !pod.is_finished();
    snapshot.pods_on(&node.name).any(|pod| (pod.is_healthy() || has_stayed(pod)) && service.selects(pod))
}

/// The addresses that a node may announce.
struct ExternalAddresses {
    /// Those of the Services that have a pod on it.
    served: BTreeSet<IpAddr>,
    /// Those under `externalTrafficPolicy: Cluster`.
    forwarded: BTreeSet<IpAddr>,
}

impl ExternalAddresses {
    fn of(snapshot: &Snapshot, node: &Node) -> Self {
        let addresses = |counts: &dyn Fn(&Service) -> bool| {
            let services = snapshot.external_services().filter(|service| counts(service));
            services.flat_map(|service| &service.external_addresses).copied().collect()
        };
        Self {
            served: addresses(&|service| runs_on(snapshot, service, node)),
            forwarded: addresses(&Service::is_forwarded),
        }
    }
}

/// Whether the exclude label keeps `node` from announcing. It did not with the value that it had before the drain.
pub(super) fn is_excluded(snapshot: &Snapshot, node: &Node, record: &NodeRecord) -> bool {
    let before = record.labels.get(Node::EXCLUDE_LABEL).and_then(|undo| undo.was.as_ref());
    node.labels.get(Node::EXCLUDE_LABEL) != before
        && ExcludeRule::of(snapshot, node, snapshot.pods_on(&node.name)).excludes(node)
}

/// Under `externalTrafficPolicy: Local`, a node whose pods have moved away correctly announces nothing. So does one
/// that has lost an election.
fn should_return(
    job: &mut StepContext,
    addresses: &ExternalAddresses,
    is_elected: bool,
    table: &Table,
    prefix: IpNet,
) -> StepResult<bool> {
    let announced_by_others = table.paths.get(&prefix).is_some_and(|paths| paths.iter().any(|path| !path.stale));
    if is_elected && announced_by_others {
        return Ok(false);
    } else if covers_any(prefix, &addresses.served) {
        return Ok(true);
    } else if announced_by_others {
        return Ok(covers_any(prefix, &addresses.forwarded));
    }
    // Nobody announces a Service that has no endpoint, but this node may also be its only announcer.
    let snapshot = job.snapshot;
    let is_covered = |it: &&Service| it.is_forwarded() && it.external_addresses.iter().any(|it| prefix.contains(it));
    let services = || snapshot.external_services().filter(is_covered);
    all(services().map(|service| job.request(Need::Endpoints(service.key.clone())).map(drop)))?;
    Ok(services().any(|service| snapshot.ready_endpoints(&service.key).next().is_some()))
}
