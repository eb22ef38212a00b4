//! Finds the PDBs that block, by checking each pod as the Eviction API would.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_domain::disruption::{EvictionAnswer, eviction_answer};
use ebbtide_domain::{Inventory, Key, ObjectId, Pdb};

use crate::analysis::{PdbAnalysis, fails_aks_check};
use crate::{BlockingPdb, FindOptions};

/// The PDBs for which the API server would refuse to evict a pod that a drain takes, in order of name.
pub fn blocking(inventory: &Inventory, options: FindOptions) -> Vec<BlockingPdb> {
    let snapshot = &inventory.snapshot;
    let mut analyses: BTreeMap<_, _> =
        snapshot.pdbs.iter().map(|(key, pdb)| (key, PdbAnalysis::new(pdb, options))).collect();
    let mut shared = BTreeSet::new();
    for pod in snapshot.pods.values() {
        let pdbs: Vec<_> = snapshot.pdbs_of(pod).collect();
        let is_drained = !pod.belongs_to_node();
        let answer = if is_drained { eviction_answer(pod, pdbs.iter().copied()) } else { EvictionAnswer::Free };
        for pdb in &pdbs {
            let Some(analysis) = analyses.get_mut(&pdb.key) else { continue };
            analysis.pods.push(pod);
            analysis
                .blocked
                .extend(matches!(answer, EvictionAnswer::Blocked(_) | EvictionAnswer::Overlap).then_some(pod.as_ref()));
            if answer == EvictionAnswer::Overlap {
                analysis.overlapping.extend(pdbs.iter().map(|other| &other.key).filter(|other| **other != pdb.key));
            }
        }
        if answer == EvictionAnswer::Overlap {
            shared.insert(Vec::from_iter(pdbs.iter().map(|pdb| &pdb.key)));
        }
    }
    // Of the PDBs on one pod, the narrowest is the one to keep.
    let breadth = |key: &&&Key| {
        let PdbAnalysis { pdb, overlapping, operator, .. } = &analyses[**key];
        let terms = pdb.selector.as_ref().map(|selector| selector.0.len());
        let created = inventory.marks(&ObjectId::Pdb(pdb.key.clone())).created;
        (operator.is_none(), overlapping.len(), Reverse(terms), pdb.status.expected, created)
    };
    let mut redundant = BTreeSet::new();
    for keys in &shared {
        let kept = keys.iter().min_by_key(breadth);
        redundant.extend(keys.iter().filter(|key| Some(*key) != kept).copied());
    }
    let found = analyses
        .values()
        .filter(|analysis| !analysis.blocked.is_empty() || (options.upgrade && fails_aks_check(analysis.pdb)));
    found.map(|analysis| analysis.describe(inventory, options, &redundant)).collect()
}

/// Those of one namespace's `pdbs` that may block. [`blocking`] needs no pod that only the others select.
pub fn possibly_blocking<'a>(pdbs: &[&'a Pdb]) -> Vec<&'a Pdb> {
    let may_overlap = |one: &Pdb, other: &Pdb| match (&one.selector, &other.selector) {
        (Some(first), Some(second)) => one.key != other.key && !first.excludes(second),
        _ => false,
    };
    let may_block =
        |one: &&Pdb| one.is_closed() || fails_aks_check(one) || pdbs.iter().any(|other| may_overlap(one, other));
    pdbs.iter().copied().filter(may_block).collect()
}
