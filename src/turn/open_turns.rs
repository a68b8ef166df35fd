//! The open turns of a client, and the tally of the ended ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::shared::TurnShared;
use super::snapshot::{Snapshot, Stage};
use super::stop::StopReason;
use crate::error::{Error, ErrorKind, Result};
use crate::outcome::{Spend, Turn, TurnId};
use crate::protocol::Usage;

pub(crate) struct OpenTurns {
    token_budget: Option<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<TurnId, Arc<TurnShared>>,
    shut_down: bool,
    tally: Snapshot,
}

impl OpenTurns {
    pub(crate) fn new(token_budget: Option<u64>, prior_usage: Usage) -> Self {
        let mut state = State::default();
        state.tally.spend.usage = prior_usage;
        Self {
            token_budget,
            state: Mutex::new(state),
        }
    }

    /// Refuses a new turn after a shutdown, or once the budget is reached.
    pub(crate) fn check_open(&self) -> Result<()> {
        self.state.lock().check_open()?;
        self.check_budget()
    }

    pub(crate) fn check_budget(&self) -> Result<()> {
        let Some(budget) = self.token_budget else {
            return Ok(());
        };
        let used = self.spend().usage.total_tokens();
        if used < budget {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::BudgetExceeded,
            format!("the budget of {budget} tokens is reached: {used} are used"),
        ))
    }

    pub(crate) fn insert(&self, shared: &Arc<TurnShared>) -> Result<()> {
        let mut state = self.state.lock();
        state.check_open()?;
        state.open.insert(shared.id, shared.clone());
        Ok(())
    }

    pub(crate) fn charge(&self, spend: Spend) {
        self.state.lock().tally.spend.add(spend);
    }

    pub(crate) fn count(&self, shared: &TurnShared, outcome: &Result<Turn>) {
        let tally = &mut self.state.lock().tally;
        shared.status(|status| status.decided = true);
        match outcome {
            Ok(_) => tally.completed += 1,
            Err(error) => *tally.failed.entry(error.kind()).or_default() += 1,
        }
    }

    pub(crate) fn remove(&self, turn: TurnId) {
        self.state.lock().open.remove(&turn);
    }

    pub(crate) fn spend(&self) -> Spend {
        self.state.lock().tally.spend
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        let turns = state.open.values().filter_map(|shared| shared.describe());
        let (running, waiting) = turns.partition(|turn| turn.stage == Stage::Running);
        Snapshot {
            running,
            waiting,
            ..state.tally.clone()
        }
    }

    /// Refuses new turns, cancels the open ones and waits for their endings.
    pub(crate) async fn shut_down(&self) {
        let open: Vec<_> = {
            let mut state = self.state.lock();
            state.shut_down = true;
            state.open.values().cloned().collect()
        };
        // The newest first, so that no waiting turn starts in the slot of a cancelled one.
        open.iter()
            .rev()
            .for_each(|shared| shared.cancel(StopReason::Cancelled));
        for shared in open {
            let _ = shared.outcome().await;
        }
    }
}

impl State {
    fn check_open(&self) -> Result<()> {
        if self.shut_down {
            Err(Error::new(
                ErrorKind::Shutdown,
                "this Codex has been shut down",
            ))
        } else {
            Ok(())
        }
    }
}
