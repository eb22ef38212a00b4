//! The restore of one node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_domain::{
    Change, Conditions, Ending, Need, Node, NodeRecord, NodeWrite, Permission, Pod, Stage, Stored, Taint,
};
use jiff::Timestamp;

use super::holders;
use super::holders::EndingHolders;
use super::judge::{Undone, judge, kept_cordon};
use super::kubelet::KubeletLiveness;
use super::options::{Release, RestoreOptions};
use super::readiness::{await_readiness, await_workloads};
use crate::job::{Halt, StepContext, StepResult, all};
use crate::levers::undo;
use crate::reasons::{Note, Problem, Unproven, Wait};
use crate::report::{Event, WitnessReport};
use crate::surge::{SurgeSet, undo_surge};
use crate::verdict::Judgement;

/// How long a failed restore may take to give up its lease.
const RELEASE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct NodeRestore {
    state: RestoreState,
    /// The record as the restore found it.
    found: Option<NodeRecord>,
    leaving: Option<EndingHolders>,
    kubelet: KubeletLiveness,
    /// Whether the node is being uncordoned, and what stays as it is.
    putting_back: Option<(bool, Vec<Note>)>,
    undone: Option<Undone>,
    surges: SurgeSet,
    pub witnesses: BTreeMap<String, WitnessReport>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum RestoreState {
    #[default]
    Acquiring,
    Undoing,
    Announcing,
    RemovingRecord,
    /// It is judged again when the other nodes are done too.
    Restored,
    Releasing(Timestamp),
    Ended(Ending),
}

impl NodeRestore {
    pub fn ending(&self) -> Option<Ending> {
        match self.state {
            RestoreState::Restored => Some(Ending::Done),
            RestoreState::Ended(ending) => Some(ending),
            RestoreState::Acquiring
            | RestoreState::Undoing
            | RestoreState::Announcing
            | RestoreState::RemovingRecord
            | RestoreState::Releasing(_) => None,
        }
    }

    /// `stop` is the reason to give up now, if there is one.
    pub fn advance(
        &mut self,
        job: &mut StepContext,
        options: &RestoreOptions,
        node: Option<&Node>,
        stop: Option<&Problem>,
    ) {
        while self.ending().is_none() {
            let Some(node) = node else { return self.state = RestoreState::Restored };
            if let RestoreState::Releasing(since) = self.state {
                let released = job.await_own_writes(node).and_then(|()| job.release_lease(node));
                if !matches!(released, Err(Halt::Waiting)) || job.elapsed(since, RELEASE_LIMIT) {
                    self.state = RestoreState::Ended(Ending::Failed);
                }
                return;
            }
            match job.await_fresh_snapshot().and_then(|()| self.next(job, options, node)) {
                Ok(next) => self.state = next,
                Err(halt) => match problem_of(halt, stop) {
                    Some(problem) => self.give_up(job, &problem),
                    None => return,
                },
            }
        }
    }

    fn give_up(&mut self, job: &mut StepContext, problem: &Problem) {
        job.fail(problem);
        self.state = RestoreState::Releasing(job.now);
    }

    /// Judges a restored node on its present state, and tells whether the command may end with that.
    pub fn conclude(
        &mut self,
        job: &mut StepContext,
        options: &RestoreOptions,
        name: &str,
        stop: Option<&Problem>,
    ) -> bool {
        let kept = job.snapshot.nodes.get(name).zip(options.recovery.as_ref());
        if let Some((node, recovery)) = kept.filter(|_| self.ending() == Some(Ending::Done)) {
            let recovered = job.await_fresh_snapshot().and_then(|()| await_workloads(job, node, recovery));
            match recovered.map_err(|halt| problem_of(halt, stop)) {
                Ok(()) => {}
                Err(Some(problem)) => self.fail(job, &problem),
                Err(None) => return false,
            }
        }
        if self.state != RestoreState::Restored {
            return true;
        }
        let judged = match job.snapshot.nodes.get(name).zip(self.undone.as_ref()) {
            Some((node, undone)) => job
                .await_fresh_snapshot()
                .and_then(|()| judge(job, options, node, undone, &self.kubelet, &mut self.witnesses)),
            None => Ok(Judgement::unproven([Unproven::NodeDeleted])),
        };
        match judged.map_err(|halt| problem_of(halt, stop)) {
            Ok(judgement) => job.set_judgement(name, &judgement),
            Err(Some(problem)) => self.fail(job, &problem),
            Err(None) => return false,
        }
        true
    }

    pub fn fail(&mut self, job: &mut StepContext, problem: &Problem) {
        job.fail(problem);
        self.state = RestoreState::Ended(Ending::Failed);
    }

    fn next(&mut self, job: &mut StepContext, options: &RestoreOptions, node: &Node) -> StepResult<RestoreState> {
        let record = match (self.state, &node.undo) {
            (_, Stored::Unreadable(why)) => {
                return Err(
                    Problem::UnreadableRecord { object: format!("node {}", node.name), why: why.clone() }.into()
                );
            }
            (RestoreState::RemovingRecord, _)
                if node.undo.get().is_none_or(|record| record.stage != Stage::Restoring) =>
            {
                job.emit(Event::Restored);
                return Ok(RestoreState::Restored);
            }
            (RestoreState::Acquiring, Stored::Absent) => return self.acquire_unrecorded(job, options, node),
            (RestoreState::Acquiring, Stored::Present(record)) => return self.acquire(job, options, node, record),
            (_, Stored::Absent) => return Err(Problem::TakenOver.into()),
            (_, Stored::Present(record)) => record,
        };
        // The restore cleared the deadlines, so this one is from a drain that needs the node now.
        if record.deadlines.iter().any(|deadline| job.to_monotonic(deadline.at) > job.now) {
            return Err(Problem::TakenOver.into());
        }
        if options.wait {
            self.kubelet.observe(job, options, node);
        }
        job.keep_lease(node)?;
        match self.state {
            RestoreState::Undoing => self.undo(job, options, node, record),
            RestoreState::Announcing => self.await_return(job, options, node),
            _ => self.remove_record(job, node, record),
        }
    }

    fn acquire_unrecorded(
        &mut self,
        job: &mut StepContext,
        options: &RestoreOptions,
        node: &Node,
    ) -> StepResult<RestoreState> {
        all([job.require(Need::PodsOn(node.name.clone())), job.request(Need::Services).map(drop)])?;
        let has_surge = job.snapshot.surged_pod_on(&node.name).is_some();
        let record = NodeRecord { stage: Stage::Draining, ..NodeRecord::recovered_from(node, job.snapshot) };
        let has_marks = record.cordoned
            || !record.taints.is_empty()
            || node.conditions != Conditions::default()
            || node.driver.is_some();
        if (has_surge || has_marks) && options.release != Release::Deadline {
            return self.acquire(job, options, node, &record);
        }
        if !node.unschedulable {
            job.emit(Event::Uncordoned { already: true });
        }
        let why = if options.recovery.is_some() { Unproven::RestoredAlready } else { Unproven::NotDrained };
        job.set_judgement(&node.name, &Judgement::unproven([kept_cordon(node).unwrap_or(why)]));
        Ok(RestoreState::Ended(Ending::Done))
    }

    /// The taint is lifted first, because a rebooted node's speaker may not tolerate it.
    fn acquire(
        &mut self,
        job: &mut StepContext,
        options: &RestoreOptions,
        node: &Node,
        record: &NodeRecord,
    ) -> StepResult<RestoreState> {
        // The drain that failed in this process may have left its lease, too.
        if job.holds_lease(node)
            && self.found.is_some()
            && node.undo.get().is_some_and(|it| it.stage == Stage::Restoring)
        {
            return Ok(RestoreState::Undoing);
        }
        let leaving = self.leaving.get_or_insert_with(|| EndingHolders::of(job, options, node, record));
        if let Some(left) = leaving.remaining_record(options, node, record) {
            holders::leave(job, options, node, &left)?;
            let held = Unproven::StillHeld { node: node.name.clone(), holders: left.describe_holders() };
            job.set_judgement(&node.name, &Judgement::unproven([held]));
            return Ok(RestoreState::Ended(Ending::Done));
        }
        undo::validate(record, &job.settings.withdraw.levers).map_err(Halt::Failed)?;
        let _ = job.request(Need::Services);
        if options.wait && options.dry_run.is_none() {
            self.kubelet.observe(job, options, node);
        }
        all([
            job.require(Need::Permission(Permission::PatchNode(node.name.clone()))),
            job.require(Need::PodsOn(node.name.clone())),
        ])?;
        if options.release != Release::All && options.dry_run.is_none() {
            job.await_other_lease_holder(node)?;
        }
        let others = holders::others(options, node, record);
        if !others.is_empty() {
            job.note(Note::OthersDrain(others));
        }
        if options.dry_run.is_some() {
            let uncordons = record.cordoned && node.has_own_cordon();
            emit_uncordon(job, node, uncordons, undo::put_back(node, record).1);
            job.set_judgement(&node.name, &Judgement::unproven(kept_cordon(node).filter(|_| !uncordons)));
            job.emit(Event::Restored);
            return Ok(RestoreState::Ended(Ending::Done));
        }
        self.found = Some(record.clone());
        let taints = record.taints.iter().filter(|taint| !taint.same_slot(&Taint::drained())).cloned().collect();
        let restoring =
            NodeRecord { stage: Stage::Restoring, taints, deadlines: Vec::new(), verdict: None, ..record.clone() };
        let write = NodeWrite {
            taints: undo::without(node, &[Taint::drained()]),
            undo: Change::Set(restoring),
            driver: job.new_lease(),
            ..NodeWrite::default()
        };
        job.write_node(node, write)
    }

    fn undo(
        &mut self,
        job: &mut StepContext,
        options: &RestoreOptions,
        node: &Node,
        record: &NodeRecord,
    ) -> StepResult<RestoreState> {
        let found = self.found.clone().unwrap_or_default();
        let undone = NodeRecord {
            cordoned: false,
            labels: BTreeMap::new(),
            taints: Vec::new(),
            commands: BTreeSet::new(),
            withdrawn: None,
            lifted: record.was_withdrawn(),
            ..record.clone()
        };
        if *record == undone
            && let Some((uncordoned, notes)) = self.putting_back.take()
        {
            emit_uncordon(job, node, uncordoned, notes);
            self.undone = Some(Undone { record: found, at: job.now });
            return Ok(RestoreState::Announcing);
        }
        job.set_conditions(node, Conditions::default())?;
        // A drain that got past its claim may have been followed by a power cut or a reboot.
        let may_be_off = options.wait && found.stage != Stage::Claimed;
        let is_alive = if may_be_off { self.kubelet.await_alive(job, node).map(drop) } else { Ok(()) };
        // The pods of a machine that has just gone off still look ready, and would be kept over their replacements.
        let surges = self.undo_surges(job, node, |pod| is_alive.is_ok() || !pod.ready);
        let is_back = is_alive.and_then(|()| if may_be_off { await_readiness(job, node, record) } else { Ok(()) });
        all([surges, is_back])?;
        for lever in record.commands.iter().rev() {
            job.run_lever(node, lever, true)?;
        }
        let (write, notes) = undo::put_back(node, record);
        let uncordons = record.cordoned && node.has_own_cordon();
        self.putting_back = Some((uncordons, notes));
        if *record == undone {
            return Ok(RestoreState::Undoing);
        }
        job.write_node(
            node,
            NodeWrite { unschedulable: uncordons.then_some(false), undo: Change::Set(undone), ..write },
        )
    }

    fn await_return(
        &mut self,
        job: &mut StepContext,
        options: &RestoreOptions,
        node: &Node,
    ) -> StepResult<RestoreState> {
        let Some(undone) = &self.undone else { return Ok(RestoreState::Undoing) };
        judge(job, options, node, undone, &self.kubelet, &mut self.witnesses)?;
        let time = job.settings.withdraw.unwitnessed_settle();
        let has_surge = job.snapshot.pods_on(&node.name).any(|pod| pod.undo.get().is_some() && pod.deleting.is_none());
        if has_surge
            && options.wait
            && undone.record.was_withdrawn()
            && self.witnesses.values().all(|report| report.present.is_empty())
            && !job.elapsed(undone.at, time)
        {
            return job.wait(Wait::Timer(time));
        }
        Ok(RestoreState::RemovingRecord)
    }

    /// Undoes the surges that had to wait until the node announced again, and removes the record.
    fn remove_record(&mut self, job: &mut StepContext, node: &Node, record: &NodeRecord) -> StepResult<RestoreState> {
        if record.lifted && job.snapshot.pods_on(&node.name).any(|pod| !pod.undo.is_absent()) {
            let undo = Change::Set(NodeRecord { lifted: false, ..record.clone() });
            return job.write_node(node, NodeWrite { undo, ..NodeWrite::default() });
        }
        self.undo_surges(job, node, |_| true)?;
        if let Some(pod) = job.snapshot.surged_pod_on(&node.name) {
            return job.wait(Wait::Superseded { pod: pod.key.clone() });
        }
        job.write_node(node, NodeWrite { undo: Change::Clear, driver: Change::Clear, ..NodeWrite::default() })
    }

    fn undo_surges(&mut self, job: &mut StepContext, node: &Node, is_due: impl Fn(&Pod) -> bool) -> StepResult {
        job.request(Need::Services)?;
        job.require(Need::PodsOn(node.name.clone()))?;
        all(job
            .snapshot
            .pods_on(&node.name)
            .filter(|pod| is_due(pod))
            .map(|pod| undo_surge(job, &mut self.surges, pod)))
    }
}

/// What ends the restore of a node, if anything does.
fn problem_of(halt: Halt, stop: Option<&Problem>) -> Option<Problem> {
    match halt {
        Halt::Waiting => stop.cloned(),
        Halt::Failed(problem) => Some(*problem),
    }
}

fn emit_uncordon(job: &mut StepContext, node: &Node, uncordoned: bool, notes: Vec<Note>) {
    if uncordoned || !node.unschedulable {
        job.emit(Event::Uncordoned { already: !uncordoned });
    }
    notes.into_iter().for_each(|note| job.note(note));
}
