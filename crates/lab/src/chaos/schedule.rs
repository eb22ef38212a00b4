//! The faults, their budgets, and the order in which a seed deals them.

use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    ControllerRestart,
    PowerCut,
    EbbtideKilled,
    EbbtideRestart,
    FrrRestart,
    RouteDropped,
    PathRemoved,
    SwitchRestart,
    DatabasePaused,
    DatabaseCutOff,
    CutOffAndMoved,
    PriorityFlip,
    AddressChurn,
    PlannedDrain,
    FrozenEdge,
    FrozenReflector,
    FrozenControllerManager,
    ControlPlaneRestart,
    ControllerKilled,
    MaintenanceKilled,
}

/// What a run does once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick {
    pub fault: Fault,
    /// The number of a gateway or a node, from 1.
    pub target: u8,
    pub hold: Duration,
}

impl Fault {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn is_for_kubernetes(self) -> bool {
        matches!(
            self,
            Self::FrozenEdge
                | Self::FrozenReflector
                | Self::FrozenControllerManager
                | Self::ControlPlaneRestart
                | Self::ControllerKilled
                | Self::MaintenanceKilled
        )
    }

    /// The most downtime from the inject, and after the restore. Where OVN has to move a port or restore its flows,
    /// the time that it took is added.
    pub(super) fn budget(self) -> [Duration; 2] {
        match self {
            Self::ControllerRestart => [1000, 1000],
            Self::PriorityFlip => [2000, 2000],
            Self::PathRemoved | Self::SwitchRestart => [2000, 0],
            Self::PlannedDrain => [250, 250],
            Self::PowerCut => [500, 2000],
            // Mostly FRR's own start, and its new peerings.
            Self::FrrRestart => [6000, 0],
            Self::RouteDropped => [1000, 0],
            // Two seconds of silence, and the move. The old master's flows are stale until it is back in touch.
            Self::CutOffAndMoved => [3000, 2000],
            _ => [0, 0],
        }
        .map(Duration::from_millis)
    }

    /// For the median of a run's downtimes.
    pub(super) fn median_budget(self) -> Option<Duration> {
        (self == Self::ControllerRestart).then_some(Duration::from_millis(250))
    }
}

/// Endless, and a function of its arguments alone. Each round has every fault once, in an order of its own.
pub fn schedule(seed: u64, faults: &[Fault]) -> impl Iterator<Item = Tick> + use<> {
    let (mut random, mut deck) = (fastrand::Rng::with_seed(seed), faults.to_vec());
    let round = move || {
        random.shuffle(&mut deck);
        let tick = |fault: &Fault| Tick {
            fault: *fault,
            target: random.u8(1..=3),
            hold: Duration::from_millis(100 * random.u64(5..=50)),
        };
        Vec::from_iter(deck.iter().map(tick))
    };
    std::iter::repeat_with(round).take_while(|round| !round.is_empty()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_replays_its_faults_and_a_round_leaves_none_out() {
        let deal = |seed| Vec::from_iter(schedule(seed, Fault::ALL).take(3 * Fault::ALL.len()));
        assert_eq!(deal(7), deal(7));
        assert_ne!(deal(7), deal(8));
        for round in deal(7).chunks(Fault::ALL.len()) {
            assert!(Fault::ALL.iter().all(|fault| round.iter().any(|tick| tick.fault == *fault)));
        }
    }
}
