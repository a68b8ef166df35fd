//! Decides when the sweeps that have come in get their scan. It does no I/O.
//!
//! A scan costs the same for one sweep as for many, so sweeps wait in order to share one. A turn keeps its slot
//! meanwhile, so no fixed wait would do: it would be a ceiling on the turns a second.

use std::time::{Duration, Instant};

/// With a pause of this many times its cost, scanning takes a thirtieth of one core.
const PAUSE_FOR_COST: u32 = 30;
pub(super) const MAX_PAUSE: Duration = Duration::from_millis(20);
/// Once one in this many of the trees waits for its sweep, the others may no longer keep the machine busy.
const TREES_FOR_EACH_WAITING: usize = 3;

pub(super) struct ScanPace {
    last_scan: Instant,
    pause: Duration,
    /// How many trees there are, with those that wait.
    trees: usize,
}

impl ScanPace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            last_scan: now,
            pause: Duration::ZERO,
            trees: 0,
        }
    }

    pub(super) fn note_new_tree(&mut self) {
        self.trees += 1;
    }

    pub(super) fn begin_scan(&mut self, now: Instant) {
        self.last_scan = now;
    }

    /// `cost` is the CPU time of that scan.
    pub(super) fn end_scan(&mut self, cost: Duration, trees_left: usize) {
        self.pause = cost.saturating_mul(PAUSE_FOR_COST).min(MAX_PAUSE);
        self.trees = trees_left;
    }

    /// When the next scan is due, with that many sweeps waiting for it.
    pub(super) fn due(&self, now: Instant, waiting: usize) -> Instant {
        if waiting * TREES_FOR_EACH_WAITING >= self.trees {
            now
        } else {
            self.last_scan + self.pause
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sweeps_wait_by_the_cost_of_a_scan_but_never_a_third_of_the_trees() {
        let now = Instant::now();
        for (cost_us, trees, waiting, wait_us) in [
            (100, 64, 21, 3000),
            (10, 64, 21, 300),
            (5000, 64, 1, 20_000),
            (100, 64, 22, 0),
            (5000, 1, 1, 0),
        ] {
            let mut pace = ScanPace::new(now);
            pace.end_scan(Duration::from_micros(cost_us), trees);
            assert_eq!(pace.due(now, waiting) - now, Duration::from_micros(wait_us));
        }
    }
}
