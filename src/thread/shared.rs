//! What every handle on one thread id shares.

use std::sync::Arc;

use actix::{Message, Recipient};
use parking_lot::Mutex;

use super::accepted::AcceptedTurn;
use super::history::{Cost, History};
use super::registry::Registry;
use crate::delivery::Subscribers;
use crate::error::{Error, ErrorKind, Result};
use crate::invocation::ThreadTarget;
use crate::outcome::Spend;
use crate::protocol::{ThreadId, Usage};
use crate::runtime::QueueEntry;

pub(crate) type ThreadRegistry = Registry<ThreadShared>;

/// Hands a turn to the thread's actor.
pub(super) struct Submit {
    pub(super) conversation: Arc<ThreadShared>,
    pub(super) accepted: Arc<AcceptedTurn>,
    /// `None` for a turn that has to queue.
    pub(super) place: Option<QueueEntry>,
}

impl Message for Submit {
    type Result = ();
}

/// It lives, and its actor with it, while there is a handle or an open turn.
pub(crate) struct ThreadShared {
    actor: Recipient<Submit>,
    registry: Arc<ThreadRegistry>,
    pub(super) subscribers: Arc<Subscribers>,
    history: Mutex<History>,
    /// What a fork is copied from, until it is saved: the total that it inherits is known only
    /// there.
    source: Mutex<Option<Arc<ThreadShared>>>,
    open_turns: Mutex<usize>,
}

impl ThreadShared {
    pub(super) fn new(
        origin: ThreadTarget,
        actor: Recipient<Submit>,
        registry: &Arc<ThreadRegistry>,
    ) -> Arc<Self> {
        let source = if let ThreadTarget::Fork(id) = &origin {
            registry.get(id)
        } else {
            None
        };
        Arc::new(Self {
            actor,
            registry: registry.clone(),
            subscribers: Arc::default(),
            history: Mutex::new(History::new(origin)),
            source: Mutex::new(source),
            open_turns: Mutex::new(0),
        })
    }

    pub(super) fn id(&self) -> Option<ThreadId> {
        self.history.lock().id().cloned()
    }

    pub(super) fn check_origin(&self) -> Result<()> {
        self.history.lock().origin.check()
    }

    /// Accepts or refuses a turn here, not in the actor, so that the caller knows at once.
    pub(super) fn submit(self: &Arc<Self>, accepted: Arc<AcceptedTurn>) -> Result<()> {
        let mut open_turns = self.open_turns.lock();
        if *open_turns > accepted.thread_options.queue_turns {
            let message = "the thread is busy with another turn: wait for it, or raise ThreadOptions::queue_turns";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let place = (*open_turns == 0)
            .then(|| accepted.client.admission.try_enter())
            .transpose()?;
        accepted.client.open_turns.insert(&accepted.shared)?;
        *open_turns += 1;
        self.actor.do_send(Submit {
            conversation: self.clone(),
            accepted,
            place,
        });
        Ok(())
    }

    pub(super) fn turn_ended(&self) {
        *self.open_turns.lock() -= 1;
    }

    pub(super) fn announce(self: &Arc<Self>, id: &ThreadId) {
        let source_total = self.source_total();
        let mut history = self.history.lock();
        if history.announce(id, source_total) {
            // Under the lock, so that nobody can learn the id before it leads here.
            self.registry.get_or_insert(id, || self.clone());
        }
    }

    pub(super) fn spend(&self) -> Spend {
        self.history.lock().spend
    }

    fn source_total(&self) -> Option<Usage> {
        self.source
            .lock()
            .as_ref()
            .and_then(|source| source.history.lock().exact_total())
    }

    pub(super) fn begin_attempt(&self, prior_usage: Option<Usage>) -> (ThreadTarget, bool) {
        let source_total = self.source_total();
        self.history.lock().begin_attempt(source_total, prior_usage)
    }

    pub(super) fn end_attempt(&self, was_exact: bool, cost: Cost, model_reached: bool) -> Spend {
        self.source.lock().take_if(|_| model_reached);
        self.history
            .lock()
            .end_attempt(was_exact, cost, model_reached)
    }

    /// Returns whether the conversation starts afresh.
    pub(super) fn forget_unsaved(&self) -> bool {
        let forgotten = self.history.lock().forget_unsaved();
        forgotten
            .inspect(|id| self.registry.remove(id, self))
            .is_some()
    }
}

impl Drop for ThreadShared {
    fn drop(&mut self) {
        if let Some(id) = self.id() {
            self.registry.remove(&id, self);
        }
    }
}
