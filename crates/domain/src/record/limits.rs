//! Keeps a node's record well inside the 256 KiB that all of the node's annotations may hold together.
//!
//! Each list has a fixed share, 164 KiB in all. With one limit for the whole record, steps that add to different lists
//! would cut each other's, and write for ever.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::paths::{MOST_PATHS, PathsByWitness, StoredPaths, count};
use super::{Loss, NodeRecord};

/// A field of [`NodeRecord`] that grows with the cluster. None of them holds a change that has to be undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum RecordList {
    Paths,
    Traffic,
    Witnesses,
    Served,
    Losses,
    Returned,
    PodAddresses,
    DaemonSets,
    Serving,
    Staying,
    Boot,
}

impl RecordList {
    fn most_bytes(self) -> usize {
        1024 * match self {
            Self::Paths => 80,
            Self::PodAddresses | Self::Serving => 20,
            Self::Traffic => 16,
            Self::Served => 8,
            Self::Witnesses | Self::DaemonSets | Self::Staying | Self::Boot => 4,
            Self::Losses | Self::Returned => 2,
        }
    }

    /// Whether a drain's verdict could miss something for lack of the entries that were cut.
    pub fn is_needed_by_drain(self) -> bool {
        matches!(self, Self::Paths | Self::Losses | Self::PodAddresses)
    }

    /// The same, for a restore's.
    pub fn is_needed_by_restore(self) -> bool {
        matches!(self, Self::Paths | Self::Traffic | Self::DaemonSets | Self::Boot)
    }
}

impl NodeRecord {
    /// Cuts each list to its share, and adds those that lost entries to [`Self::incomplete`].
    pub fn cut_to_fit(&mut self) {
        use RecordList as List;
        let (mut outages, others): (BTreeSet<_>, BTreeSet<_>) = std::mem::take(&mut self.losses)
            .into_iter()
            .partition(|loss| matches!(loss, Loss::Outage(_) | Loss::LateLever(_)));
        let traffic_share = List::Traffic.most_bytes() / self.traffic.len().max(1);
        let cut_traffic = self.traffic.values_mut().map(|services| usize::from(cut(services, traffic_share)));
        let lists = [
            (List::Paths, cut_paths(&mut self.paths)),
            (List::Traffic, cut_traffic.sum::<usize>() > 0),
            (List::Witnesses, cut(&mut self.witnesses, List::Witnesses.most_bytes())),
            (List::Served, cut(&mut self.served, List::Served.most_bytes())),
            (List::Losses, cut(&mut outages, List::Losses.most_bytes())),
            (List::Returned, cut(&mut self.returned, List::Returned.most_bytes())),
            (List::PodAddresses, cut(&mut self.pod_addresses, List::PodAddresses.most_bytes())),
            (List::DaemonSets, cut(&mut self.daemon_sets, List::DaemonSets.most_bytes())),
            (List::Serving, cut(&mut self.serving, List::Serving.most_bytes())),
            (List::Staying, cut(&mut self.staying, List::Staying.most_bytes())),
            (List::Boot, self.boot.as_mut().is_some_and(|boot| cut(&mut boot.pods, List::Boot.most_bytes()))),
        ];
        self.losses = outages.into_iter().chain(others).collect();
        self.incomplete.extend(lists.into_iter().filter(|(_, was_cut)| *was_cut).map(|(list, _)| list));
    }
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

/// Keeps the first entries that fit in `room` bytes, and tells whether any was left out.
fn cut<L>(list: &mut L, room: usize) -> bool
where
    L: Default + IntoIterator<Item: Serialize> + FromIterator<L::Item>,
{
    let mut used = 0_usize;
    let fits = |entry: &L::Item| {
        used = used.saturating_add(json_bytes(entry)).saturating_add(",".len());
        used <= room
    };
    *list = std::mem::take(list).into_iter().take_while(fits).collect();
    used > room
}

/// Halves the longest lists until they fit, so that every witness keeps some prefixes for a restore to wait for.
fn cut_paths(paths: &mut PathsByWitness) -> bool {
    let mut was_cut = false;
    while count(paths) > MOST_PATHS || json_bytes(&StoredPaths::of(paths)) > RecordList::Paths.most_bytes() {
        match paths.values().map(BTreeSet::len).max().unwrap_or(0) / 2 {
            0 => *paths = paths.clone().into_iter().take(paths.len() / 2).collect(),
            kept => paths.values_mut().for_each(|prefixes| *prefixes = prefixes.iter().copied().take(kept).collect()),
        }
        was_cut = true;
    }
    was_cut
}
