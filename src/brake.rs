//! Holds back a group's turns while the service is down or refusing them, and lets one at a time
//! find out whether it is back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};

const MAX_STAGGERED_TURNS: u32 = 64;

#[derive(Default)]
pub(crate) struct Brake {
    hold: Mutex<Option<Hold>>,
    outage: Mutex<Option<Outage>>,
    /// Turns get it in order, so a turn that fails for a reason of its own is not always the probe.
    probe_lock: Arc<tokio::sync::Mutex<()>>,
    outage_ended: Notify,
    /// How often the model has answered one of the turns.
    answers: AtomicU64,
}

/// A rate limit holds back all starts.
struct Hold {
    since: Instant,
    length: Duration,
    /// How many turns have come to wait for its end.
    held_turns: u32,
}

impl Hold {
    fn left(&self) -> Option<Duration> {
        self.length.checked_sub(self.since.elapsed())
    }
}

struct Outage {
    since: Instant,
    /// Under a rate limit some requests are still answered, so only a probe's answer ends it.
    is_rate_limit: bool,
    /// How many times the service has been tried in vain. Turns that fail together count as one.
    failures: u32,
    last_failure: Instant,
    pause: Duration,
}

impl Outage {
    fn pause_left(&self) -> Duration {
        self.pause.saturating_sub(self.last_failure.elapsed())
    }
}

/// The right to try the service during an outage. Dropping it passes that on.
pub(crate) struct Probe {
    brake: Arc<Brake>,
    _lock: OwnedMutexGuard<()>,
}

impl Brake {
    pub(crate) fn is_closed(&self) -> bool {
        self.hold.lock().as_ref().and_then(Hold::left).is_some() || self.outage.lock().is_some()
    }

    /// Holds back all starts for that long, unless they are already held back for longer.
    pub(crate) fn hold_for(&self, duration: Duration) {
        let mut hold = self.hold.lock();
        if hold
            .as_ref()
            .and_then(Hold::left)
            .is_none_or(|left| left < duration)
        {
            *hold = Some(Hold {
                since: Instant::now(),
                length: duration,
                held_turns: 0,
            });
        }
    }

    /// Each turn waits a little longer than the one before, by up to a quarter of the hold in all.
    /// So they keep their order, and do not all start in the same instant.
    fn join_hold(&self) -> Option<Duration> {
        let mut hold = self.hold.lock();
        let hold = hold.as_mut()?;
        let left = hold.left()?;
        hold.held_turns = (hold.held_turns + 1).min(MAX_STAGGERED_TURNS);
        Some(left.saturating_add(hold.length / 4 / MAX_STAGGERED_TURNS * hold.held_turns))
    }

    /// Waits out the hold. Then it waits until there is no outage, or until this turn is the one to
    /// try the service.
    pub(crate) async fn wait(self: &Arc<Self>) -> Option<Probe> {
        while let Some(wait) = self.join_hold() {
            tokio::time::sleep(wait).await;
        }

        // This comes before the check, so that an end in between is not missed.
        let outage_ended = self.outage_ended.notified();
        self.time_to_next_probe()?;
        tokio::select! {
            biased;
            () = outage_ended => None,
            probe = self.wait_to_probe() => Some(probe),
        }
    }

    async fn wait_to_probe(self: &Arc<Self>) -> Probe {
        let lock = self.probe_lock.clone().lock_owned().await;
        while let Some(left) = self.time_to_next_probe()
            && !left.is_zero()
        {
            tokio::time::sleep(left).await;
        }
        Probe {
            brake: self.clone(),
            _lock: lock,
        }
    }

    /// `None` if there is no outage.
    fn time_to_next_probe(&self) -> Option<Duration> {
        self.outage.lock().as_ref().map(Outage::pause_left)
    }

    pub(crate) fn answers(&self) -> u64 {
        self.answers.load(Ordering::Relaxed)
    }

    /// A service that answers any turn is not down.
    pub(crate) fn report_answer(&self) {
        self.answers.fetch_add(1, Ordering::Relaxed);
        let ended = self.outage.lock().take_if(|it| !it.is_rate_limit);
        if ended.is_some() {
            self.outage_ended.notify_waiters();
        }
    }

    /// How long the outage has lasted. One that no turn has waited out for `patience` may be long over,
    /// so it begins anew.
    pub(crate) fn outage_age(&self, patience: Duration) -> Option<Duration> {
        let mut outage = self.outage.lock();
        let outage = outage.as_mut()?;
        if outage.last_failure.elapsed() > patience {
            outage.since = Instant::now();
        }
        Some(outage.since.elapsed())
    }

    /// Begins or extends an outage. `pause_after` gives the wait after that many failures. Returns
    /// whether the outage is new.
    pub(crate) fn report_failure(
        &self,
        was_probe: bool,
        is_rate_limit: bool,
        pause_after: impl FnOnce(u32) -> Duration,
    ) -> bool {
        let mut outage = self.outage.lock();
        let left = outage.as_ref().map(Outage::pause_left).unwrap_or_default();
        let is_new = outage.is_none();
        let failures = match &*outage {
            None => 1,
            Some(outage) => outage.failures.saturating_add(was_probe.into()),
        };
        *outage = Some(Outage {
            since: outage.as_ref().map_or_else(Instant::now, |it| it.since),
            is_rate_limit,
            failures,
            last_failure: Instant::now(),
            pause: pause_after(failures).max(left),
        });
        is_new
    }
}

impl Probe {
    /// The model has answered, so all turns may go on.
    pub(crate) fn succeeded(self) {
        *self.brake.outage.lock() = None;
        self.brake.outage_ended.notify_waiters();
    }
}
