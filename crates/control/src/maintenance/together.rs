//! Whether a node can be out of service beside those that already are.
//!
//! The drains keep every PDB, last path and majority by themselves, but would do so by waiting or failing with the
//! node cordoned. This avoids the combinations in which they would have to.

use std::collections::BTreeSet;

use ebbtide_domain::{Need, Node, NodeRun, Pod, Snapshot};

use super::context::RunContext;
use super::operators;
use super::placement::Destinations;

/// What a node's absence takes away.
pub(super) struct NodeLoad<'a> {
    node: &'a Node,
    /// The pods that get a replacement elsewhere.
    movable: Vec<&'a Pod>,
    /// Those that are down until the node is back: the pinned ones, and those that are not evicted.
    immovable: Vec<&'a Pod>,
    /// As in [`NodeRun`].
    pub pinned: BTreeSet<String>,
}

/// Asks for all that [`NodeLoad::of`] and [`operators::count`] read, and returns whether it has arrived.
pub(super) fn is_read(cx: &mut RunContext, node: &Node) -> bool {
    let (snapshot, mut needs) = (cx.snapshot, vec![Need::PodsOn(node.name.clone()), Need::Pdbs, Need::Services]);
    for pod in snapshot.pods_on(&node.name).filter(|pod| !pod.is_finished()) {
        needs.extend(pod.lasting_claims().map(Need::Volume));
        needs.extend(snapshot.services_of(pod).map(|service| Need::Endpoints(service.key.clone())));
    }
    needs.extend(operators::needs(snapshot, node));
    cx.need_all(needs)
}

impl<'a> NodeLoad<'a> {
    pub fn of(snapshot: &'a Snapshot, node: &'a Node, destinations: &Destinations) -> Self {
        let pods = snapshot.pods_on(&node.name).filter(|pod| !pod.is_finished() && pod.deleting.is_none());
        let (immovable, movable): (Vec<_>, Vec<_>) =
            pods.partition(|pod| pod.belongs_to_node() || destinations.is_pinned(pod));
        let mut load = Self { node, movable, immovable, pinned: BTreeSet::new() };
        for pod in load.immovable.iter().filter(|pod| !pod.belongs_to_node()) {
            let pdbs = Vec::from_iter(snapshot.pdbs_of(pod).map(|pdb| format!("pdb {}", pdb.key)));
            let owner = pod.owner.iter().filter(|_| pdbs.is_empty());
            load.pinned.extend(owner.map(|owner| format!("{} {}", owner.kind, pod.key.sibling(&owner.name))));
            load.pinned.extend(pdbs);
        }
        load
    }

    /// `out` are the run's nodes that are out of service, and `destinations` has neither them nor this node.
    pub fn can_join(
        &self,
        snapshot: &'a Snapshot,
        out: &[(&'a Node, &NodeRun)],
        mut destinations: Destinations<'a>,
    ) -> bool {
        let is_out = |name: &String| out.iter().any(|(node, _)| node.name == *name);
        let keeps_path = |pod: &Pod, is_movable: bool| {
            snapshot.services_of(pod).all(|service| {
                let hosts = || snapshot.ready_endpoints(&service.key).filter_map(|endpoint| endpoint.node.as_ref());
                hosts().any(|host| *host != self.node.name && !is_out(host))
                    // Its last endpoint is here whatever else is out, and the drain has a way for that.
                    || (!hosts().any(is_out) && (is_movable || !pod.belongs_to_node()))
            })
        };
        let still_to_move = out.iter().flat_map(|(node, _)| snapshot.pods_on(&node.name));
        // A pod that is stopping may have a replacement that is not bound yet.
        let still_to_move = still_to_move.filter(|pod| !pod.belongs_to_node() && !pod.is_finished());
        let mut moving = Vec::from_iter(still_to_move.filter(|pod| !destinations.is_pinned(pod)));
        moving.extend(&self.movable);
        moving.sort_by_key(|pod| std::cmp::Reverse(pod.placement.requests.values().max()));

        !self.node.is_control_plane()
            && !out.iter().any(|(node, run)| node.is_control_plane() || !run.pinned.is_disjoint(&self.pinned))
            && self.movable.iter().all(|pod| keeps_path(pod, true))
            && self.immovable.iter().all(|pod| !pod.ready || keeps_path(pod, false))
            && moving.into_iter().all(|pod| destinations.place(pod))
    }
}
