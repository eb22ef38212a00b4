//! What ebbtide stores on Kubernetes objects, so that any process can finish or undo another's work.
//!
//! Whoever can edit an object can forge its record. A record therefore only names things: what may be restored is
//! decided when it is read.

mod driver;
mod holders;
mod limits;
mod maintenance;
mod node;
mod paths;
mod pod;
mod stored;
mod version_1;

pub use driver::{DRIVER_KEY, Driver, REASON_KEY, WAITING_KEY};
pub use holders::{CLI_HOLDER, Deadline, GUARD_HOLDER, Holder, is_command, maintenance_holder, user_holder};
pub use limits::RecordList;
pub use maintenance::{
    ActionRecord, MAINTENANCE_KEY, MaintenanceRecord, NodeRun, NodeStage, OwnedPods, REBOOT_REQUIRED_KEY, ReadyCounts,
    RunControl, RunEnd, RunFailure, RunHeader, StageStart, find_header,
};
pub use node::{Boot, EarlyStop, LabelUndo, Loss, NodeRecord, Recovery, Serving, Stage, Verdict};
pub use pod::PodRecord;
pub use stored::{Record, Stored, encode};

/// The annotation that holds a record, and the label (always `"true"`) to find it by.
pub const UNDO_KEY: &str = "ebbtide.dev/undo";
/// The annotation by which the guard tells ebbtide's own evictions, which have waited already, from other tools'.
pub const OWN_EVICTION_KEY: &str = "ebbtide.dev/own-eviction";

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must read this as it stands.
    const POD_V1: &str = r#"{"version":1,"since":"2026-01-02T03:04:05Z","templateHash":"abc","replicaSet":{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"web-abc","uid":"u"},"ready":1,"deletionCost":"5"}"#;

    #[test]
    fn a_pods_record_opens_whole() {
        assert_eq!(Stored::<PodRecord>::decode(Some(POD_V1)).get().map(encode).as_deref(), Some(POD_V1));
    }

    #[test]
    fn anything_else_is_unreadable_and_says_why() {
        let whole = encode(&NodeRecord::default());
        let newer = whole.replace(r#""version":2"#, r#""version":3"#);
        for (text, want) in
            [(newer.as_str(), "format version 3"), (&whole[..20], "damaged"), ("", "damaged"), (POD_V1, "damaged")]
        {
            let stored = Stored::<NodeRecord>::decode(Some(text));
            assert!(matches!(&stored, Stored::Unreadable(why) if why.contains(want)), "{text}: {stored:?}");
        }
    }
}
