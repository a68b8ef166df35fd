//! The turns of a client that have not been resolved, and the counts of those that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::decide::StopReason;
use super::shared::TurnShared;
use super::snapshot::{Snapshot, Stage};
use crate::error::{CancelledBy, Error, ErrorKind, Result};
use crate::group::GroupId;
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

    /// Gives the outcome to the turn's handles.
    pub(crate) fn resolve(&self, turn: &TurnShared, outcome: Result<Turn>) {
        turn.resolve(outcome);
        self.0.lock().turns.remove(&turn.id);
    }

    pub(crate) fn snapshot(&self, spend: Spend) -> Snapshot {
        let state = self.0.lock();
        let turns = state.turns.values().filter_map(|turn| turn.describe());
        let (waiting, running) =
            turns.partition(|turn| matches!(turn.stage, Stage::Waiting | Stage::Backoff));
        Snapshot {
            running,
            waiting,
            completed: state.completed,
            failed: state.failed.clone(),
            spend,
        }
    }

    /// `None` once the turn has ended.
    pub(crate) fn get(&self, id: TurnId) -> Option<Arc<TurnShared>> {
        let turn = self.0.lock().turns.get(&id).cloned()?;
        let has_ended = turn.status().has_ended;
        (!has_ended).then_some(turn)
    }

    /// Returns whether the turn had yet to end.
    pub(crate) fn cancel(&self, id: TurnId) -> bool {
        let Some(turn) = self.0.lock().turns.get(&id).cloned() else {
            return false;
        };
        let has_ended = turn.status().has_ended;
        turn.cancel(StopReason::Cancelled(CancelledBy::Caller));
        !has_ended
    }

    /// The group's open turn that has this label, if its transport can steer it.
    #[cfg(feature = "tasks")]
    pub(crate) fn find_to_steer(
        &self,
        label: &str,
        group: Option<&crate::group::NamedGroup>,
    ) -> Option<Arc<TurnShared>> {
        let state = self.0.lock();
        let mut turns = state.turns.values().filter(|turn| turn.can_be_steered);
        let is_in_group = |id| group.is_none_or(|group| group.shared.id == id);
        turns
            .find(|turn| turn.label.as_deref() == Some(label) && is_in_group(turn.group_id))
            .cloned()
    }

    pub(crate) fn cancel_group(&self, group: GroupId) {
        let state = self.0.lock();
        let turns = state.turns.values().filter(|turn| turn.group_id == group);
        let turns: Vec<_> = turns.cloned().collect();
        drop(state);
        cancel_all(&turns, CancelledBy::Group);
    }

    /// Refuses new turns, cancels the open ones and waits for their outcomes.
    pub(crate) async fn shut_down(&self) {
        let turns = self.refuse_new_turns();
        cancel_all(&turns, CancelledBy::Shutdown);
        wait_for_all(turns).await;
    }

    /// Refuses new turns, and cancels those that have not begun. The future waits for all outcomes.
    pub(crate) fn drain(&self) -> impl Future<Output = ()> + use<> {
        let turns = self.refuse_new_turns();
        for turn in &turns {
            if turn.status().attempt == 0 {
                turn.cancel(StopReason::Cancelled(CancelledBy::Shutdown));
            }
        }
        wait_for_all(turns)
    }

    /// Returns the open ones.
    fn refuse_new_turns(&self) -> Vec<Arc<TurnShared>> {
        let mut state = self.0.lock();
        state.is_shut_down = true;
        state.turns.values().cloned().collect()
    }
}

/// The running turns go last, so that no waiting one starts in the slot of a cancelled one.
fn cancel_all(turns: &[Arc<TurnShared>], by: CancelledBy) {
    let is_running = |turn: &&Arc<TurnShared>| turn.status().stage == Stage::Running;
    let (running, waiting): (Vec<_>, Vec<_>) = turns.iter().rev().partition(is_running);
    for turn in waiting.into_iter().chain(running) {
        turn.cancel(StopReason::Cancelled(by));
    }
}

async fn wait_for_all(turns: Vec<Arc<TurnShared>>) {
    for turn in turns {
        let _ = turn.outcome().await;
    }
}
