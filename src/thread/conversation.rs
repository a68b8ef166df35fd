//! What every handle on one thread id shares.

use std::sync::Arc;

use actix::{Message, Recipient};
use parking_lot::Mutex;

use super::history::{Cost, History};
use super::job::Job;
use super::registry::Registry;
use crate::delivery::Subscribers;
use crate::error::{Error, ErrorKind, Result};
use crate::invocation::Target;
use crate::outcome::Spend;
use crate::protocol::{ThreadId, Usage};
use crate::runtime::Place;

pub(crate) type Conversations = Registry<Conversation>;

/// Hands a turn to the thread's actor.
pub(super) struct Submit {
    pub(super) conversation: Arc<Conversation>,
    pub(super) job: Arc<Job>,
    /// `None` for a turn that has to queue.
    pub(super) place: Option<Place>,
}

impl Message for Submit {
    type Result = ();
}

/// It lives, and its actor with it, while there is a handle or an open turn.
pub(crate) struct Conversation {
    actor: Recipient<Submit>,
    registry: Arc<Conversations>,
    pub(super) subscribers: Arc<Subscribers>,
    history: Mutex<History>,
    /// What a fork is copied from, until it is saved: the total that it inherits is known only
    /// there.
    source: Mutex<Option<Arc<Conversation>>>,
    open_turns: Mutex<usize>,
}

impl Conversation {
    pub(super) fn new(
        origin: Target,
        actor: Recipient<Submit>,
        registry: &Arc<Conversations>,
    ) -> Arc<Self> {
        let source = if let Target::Fork(id) = &origin {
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
    pub(super) fn submit(self: &Arc<Self>, job: Arc<Job>) -> Result<()> {
        let mut open_turns = self.open_turns.lock();
        if *open_turns > job.thread_options.queue_turns {
            let message = "the thread is busy with another turn: wait for it, or raise ThreadOptions::queue_turns";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let place = (*open_turns == 0)
            .then(|| job.fleet.admission.try_enter())
            .transpose()?;
        job.fleet.roster.enrol(&job.ticket)?;
        *open_turns += 1;
        self.actor.do_send(Submit {
            conversation: self.clone(),
            job,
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

    pub(super) fn begin_attempt(&self, prior_usage: Option<Usage>) -> (Target, bool) {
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

impl Drop for Conversation {
    fn drop(&mut self) {
        if let Some(id) = self.id() {
            self.registry.remove(&id, self);
        }
    }
}
