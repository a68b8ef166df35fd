//! What a task was doing when.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What kind of work a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// It waits to be started, for other checks and set-ups to end, or for a usage limit to reset.
    Waiting,
    /// Its worktree is being made, set up or committed.
    Preparing,
    /// Its agent has a turn, or waits to retry one.
    Turn,
    /// Its check runs.
    Check,
}

/// What a task, or one of its candidates, is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Activity {
    /// The label of its deliveries.
    pub name: String,
    /// What kind of work it is doing.
    pub phase: Phase,
    /// How long this run has been at work on it.
    pub elapsed: Duration,
}

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) phase: Phase,
    pub(crate) start_ms: u64,
    pub(crate) end_ms: u64,
}

/// Each mark has a time, and the phase that began then. `None` ends the task's share of a run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timeline(Vec<(u64, Option<Phase>)>);

impl Timeline {
    /// The first mark of a run.
    pub(crate) fn begin_run(&mut self, queued_at_ms: u64) {
        let last_ms = self.0.last().map_or(0, |(at_ms, _)| *at_ms);
        self.0
            .push((queued_at_ms.max(last_ms), Some(Phase::Waiting)));
    }

    pub(crate) fn enter(&mut self, phase: Phase) {
        self.0.push((now_ms(), Some(phase)));
    }

    pub(crate) fn end_run(&mut self) {
        self.0.push((now_ms(), None));
    }

    /// Ends a run that was killed. When its last phase ended is not known.
    pub(crate) fn cut_off(&mut self) {
        if let Some(&(at_ms, Some(_))) = self.0.last() {
            self.0.push((at_ms, None));
        }
    }

    /// A phase that has no end yet lasts until `now_ms`, which is `None` unless the task runs.
    pub(crate) fn spans(&self, now_ms: Option<u64>) -> impl Iterator<Item = Span> {
        let ends = self.0.iter().skip(1).map(|(at_ms, _)| *at_ms).chain(now_ms);
        self.0
            .iter()
            .zip(ends)
            .filter_map(|(&(start_ms, phase), end_ms)| {
                Some(Span {
                    phase: phase?,
                    start_ms,
                    // The clock may have been set back.
                    end_ms: end_ms.max(start_ms),
                })
            })
    }
}

/// Milliseconds since 1970, which other processes can compare with their own.
pub(crate) fn now_ms() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(since_epoch.as_millis()).unwrap_or(u64::MAX)
}
