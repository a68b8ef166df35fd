//! The turns of a client that have not been resolved, and the counts of those that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::decide::StopReason;
use super::shared::TurnShared;
use super::snapshot::{Snapshot, Stage};
use crate::error::{Error, ErrorKind, Result};
use crate::outcome::{Spend, Turn, TurnId};

#[derive(Default)]
pub(crate) struct OpenTurns(Mutex<State>);

#[derive(Default)]
struct State {
    turns: BTreeMap<TurnId, Arc<TurnShared>>,
    is_shut_down: bool,
    completed: u64,
    failed: BTreeMap<ErrorKind, u64>,
}

impl State {
    fn check_not_shut_down(&self) -> Result<()> {
        if self.is_shut_down {
            return Err(Error::new(
                ErrorKind::Shutdown,
                "this Codex has been shut down",
            ));
        }
        Ok(())
    }
}

impl OpenTurns {
    pub(crate) fn check_not_shut_down(&self) -> Result<()> {
        self.0.lock().check_not_shut_down()
    }

    /// Fails after a shutdown.
    pub(crate) fn insert(&self, turn: &Arc<TurnShared>) -> Result<()> {
        let mut state = self.0.lock();
        state.check_not_shut_down()?;
        state.turns.insert(turn.id, turn.clone());
        Ok(())
    }

    /// The turn is marked under the lock, so that a snapshot shows it either as open or as counted.
    pub(crate) fn count_outcome(&self, turn: &TurnShared, outcome: &Result<Turn>) {
        let mut state = self.0.lock();
        turn.status().has_ended = true;
        match outcome {
            Ok(_) => state.completed += 1,
            Err(error) => *state.failed.entry(error.kind()).or_default() += 1,
        }
    }

    pub(crate) fn remove(&self, turn: TurnId) {
        self.0.lock().turns.remove(&turn);
    }

    pub(crate) fn snapshot(&self, spend: Spend) -> Snapshot {
        let state = self.0.lock();
        let turns = state.turns.values().filter_map(|turn| turn.describe());
        let (running, waiting) = turns.partition(|turn| turn.stage == Stage::Running);
        Snapshot {
            running,
            waiting,
            completed: state.completed,
            failed: state.failed.clone(),
            spend,
        }
    }

    /// Refuses new turns, cancels the open ones and waits for their outcomes.
    pub(crate) async fn shut_down(&self) {
        let turns: Vec<_> = {
            let mut state = self.0.lock();
            state.is_shut_down = true;
            state.turns.values().cloned().collect()
        };
        // The newest go first, so that no waiting turn starts in the slot of a cancelled one.
        for turn in turns.iter().rev() {
            turn.cancel(StopReason::Cancelled);
        }
        for turn in turns {
            let _ = turn.outcome().await;
        }
    }
}
