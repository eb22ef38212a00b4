//! The name of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_domain::duration::between;
use ebbtide_domain::{Node, NodeRun, RunEnd, RunHeader, find_header};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::MaintenanceOptions;

/// The nodes that an older run has done may be due again.
const RESUMED_WITHIN: Duration = Duration::from_hours(24);

/// The name goes into a taint's value and a pod's label.
pub fn check_run_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = name.len() <= 63
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-' || c == '.');
    match is_valid {
        true => Ok(()),
        false => Err("a name has up to 63 lower-case letters and digits, with hyphens or dots between them".into()),
    }
}

/// For a command without `--name`: that of the same command's recent run if it is unfinished, or else a new one.
pub fn default_run_name(nodes: &BTreeMap<String, Node>, options: &MaintenanceOptions, now: Timestamp) -> String {
    let action = options.action.as_ref();
    let digest = Sha256::digest(format!("{:?} {:?}", options.drain.targets, action.map(|it| &it.kind)));
    let word = action.and_then(|it| it.name.split(['-', '.']).next()).unwrap_or_default();
    let prefix = format!("{word:.20}-{:02x}{:02x}-", digest[0], digest[1]);
    let records = || nodes.values().filter_map(|node| node.maintenance.get());
    let is_resumed = |(name, header): &(&String, &RunHeader)| {
        let stages = records().filter_map(|record| record.nodes.get(*name)).map(NodeRun::stage_since);
        let last_active =
            stages.chain(header.driver.iter().map(|lease| lease.expires)).fold(header.began, Timestamp::max);
        name.starts_with(&prefix)
            && matches!(header.end, None | Some(RunEnd::Failed | RunEnd::Interrupted))
            && between(last_active, now) < RESUMED_WITHIN
    };
    let latest = records().flat_map(|record| &record.runs).filter(is_resumed).max_by_key(|(_, header)| header.began);
    // The Node with the header may have been deleted.
    let has_lost_header = |(name, run): &(&String, &NodeRun)| {
        name.starts_with(&prefix)
            && !run.is_over()
            && between(run.stage_since(), now) < RESUMED_WITHIN
            && find_header(nodes, name).is_none()
    };
    let orphan = || records().flat_map(|record| &record.nodes).find(has_lost_header).map(|(name, _)| name);
    let resumed = latest.map(|(name, _)| name).or_else(orphan);
    resumed.cloned().unwrap_or_else(|| format!("{prefix}{}", now.strftime("%m%d-%H%M%S")))
}
