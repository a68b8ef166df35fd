//! The corrections that a turn has been given, until its agent has them.
//!
//! A server loses one that is still on its way when the turn is interrupted or fails. So each stays
//! here until it shows in the conversation, and a retry sends it again.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::wire::{self, InputParams};
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;

#[derive(Default)]
pub(crate) struct Steering {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    /// They are numbered from 1.
    waiting: BTreeMap<u64, Correction>,
    last_number: u64,
    is_closed: bool,
}

struct Correction {
    input: Arc<InputParams>,
    outcome: oneshot::Sender<Result<()>>,
}

impl Steering {
    pub(crate) async fn steer(&self, input: Input) -> Result<()> {
        let input = Arc::new(wire::input(&input.into_checked()?)?);
        if input.input.is_empty() {
            return Err(Error::invalid_input(
                "a correction needs a prompt beside its untrusted text",
            ));
        }
        let (outcome, settled) = oneshot::channel();
        self.add(Correction { input, outcome });
        settled.await.unwrap_or_else(|_| {
            let message = "the turn ended before the agent had the correction";
            Err(Error::new(ErrorKind::TurnEnded, message))
        })
    }

    fn add(&self, correction: Correction) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        state.last_number += 1;
        let number = state.last_number;
        state.waiting.insert(number, correction);
        self.added.notify_one();
    }

    /// Waits for the first correction after this number that is still wanted. Cancel safe.
    pub(super) async fn next_after(&self, number: u64) -> (u64, Arc<InputParams>) {
        loop {
            {
                let waiting = &mut self.state.lock().waiting;
                waiting.retain(|_, correction| !correction.outcome.is_closed());
                if let Some((&number, correction)) = waiting.range(number + 1..).next() {
                    return (number, correction.input.clone());
                }
            }
            self.added.notified().await;
        }
    }

    pub(super) fn settle(&self, number: u64, outcome: Result<()>) {
        if let Some(correction) = self.state.lock().waiting.remove(&number) {
            let _ = correction.outcome.send(outcome);
        }
    }

    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.waiting.clear();
    }
}
