//! What every handle on one thread id shares, and the registry in which they find it.

use std::collections::{BTreeSet, HashMap};
use std::ptr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use actix::{Message, Recipient};
use parking_lot::Mutex;

use super::accepted_turn::AcceptedTurn;
use super::session::Session;
use crate::error::{Error, ErrorKind, Result};
use crate::outcome::{Spend, TurnId};
use crate::protocol::ThreadId;
use crate::runtime::QueueEntry;
use crate::transport::{AttemptEnd, ThreadTarget, UsageMeter};

/// Hands a turn to the thread's actor.
pub(super) struct Submit {
    pub(super) thread: Arc<ThreadShared>,
    pub(super) turn: Arc<AcceptedTurn>,
    /// `None` for a turn that has to wait for its thread before it can wait for a slot.
    pub(super) queue_entry: Option<QueueEntry>,
}

impl Message for Submit {
    type Result = ();
}

/// It lives, and its actor with it, while there is a handle or an open turn.
pub(super) struct ThreadShared {
    actor: Recipient<Submit>,
    registry: Arc<ThreadRegistry>,
    /// How the thread was asked for: as a new one, a resumed one or a fork.
    pub(super) origin: ThreadTarget,
    pub(super) session: Arc<Session>,
    pub(super) meter: Arc<UsageMeter>,
    state: Mutex<State>,
    open_turns: Mutex<BTreeSet<TurnId>>,
}

#[derive(Default)]
struct State {
    id: Option<ThreadId>,
    is_saved: bool,
    spend: Spend,
    /// The thread that a fork is copied from, which alone knows the usage that the fork inherits.
    /// It is kept until the fork is saved.
    source: Option<Arc<ThreadShared>>,
}

impl ThreadShared {
    pub(super) fn new(
        origin: ThreadTarget,
        actor: Recipient<Submit>,
        registry: &Arc<ThreadRegistry>,
    ) -> Arc<Self> {
        let mut state = State::default();
        match &origin {
            ThreadTarget::New => {}
            ThreadTarget::Resume(id) => {
                state.id = Some(id.clone());
                state.is_saved = true;
            }
            ThreadTarget::Fork(id) => state.source = registry.get(id),
        }
        Arc::new(Self {
            actor,
            registry: registry.clone(),
            origin,
            session: Arc::default(),
            meter: Arc::default(),
            state: Mutex::new(state),
            open_turns: Mutex::default(),
        })
    }

    pub(super) fn id(&self) -> Option<ThreadId> {
        self.state.lock().id.clone()
    }

    pub(super) fn is_saved(&self) -> bool {
        self.state.lock().is_saved
    }

    pub(super) fn spend(&self) -> Spend {
        self.state.lock().spend
    }

    /// What the next attempt is to open.
    pub(super) fn target(&self) -> ThreadTarget {
        match self.id() {
            Some(id) => ThreadTarget::Resume(id),
            None => self.origin.clone(),
        }
    }

    pub(super) fn source_meter(&self) -> Option<Arc<UsageMeter>> {
        let state = self.state.lock();
        Some(state.source.as_ref()?.meter.clone())
    }

    /// A turn is accepted or refused here, not in the actor, so that the caller knows at once.
    pub(super) fn submit(
        self: &Arc<Self>,
        turn: Arc<AcceptedTurn>,
        queue_turns: usize,
    ) -> Result<()> {
        let mut open_turns = self.open_turns.lock();
        if open_turns.len() > queue_turns {
            let message = "the thread is busy with another turn: \
                           wait for it, or raise ThreadOptions::queue_turns";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let is_used = !open_turns.is_empty() || self.id().is_some();
        if is_used && self.is_ephemeral(&turn) {
            return Err(Error::ephemeral_thread_is_used());
        }
        let mut queue_entry = None;
        if open_turns.is_empty() {
            let admission = &turn.client.admission;
            queue_entry = Some(admission.try_enter(&turn.group, turn.urgency)?);
        }
        turn.client.open_turns.insert(&turn.shared)?;
        open_turns.insert(turn.shared.id);
        turn.is_submitted.store(true, Ordering::Relaxed);
        self.actor.do_send(Submit {
            thread: self.clone(),
            turn,
            queue_entry,
        });
        Ok(())
    }

    /// A thread that the CLI has saved before stays saved, whatever a later turn's options say.
    pub(super) fn is_ephemeral(&self, turn: &AcceptedTurn) -> bool {
        turn.is_ephemeral && !matches!(self.origin, ThreadTarget::Resume(_))
    }

    pub(super) fn turn_ended(&self, turn: TurnId) {
        self.open_turns.lock().remove(&turn);
    }

    pub(super) fn current_turn(&self) -> Option<TurnId> {
        self.open_turns.lock().first().copied()
    }

    /// Takes an id that an earlier process was told, and that the CLI may never have saved.
    #[cfg(feature = "journal")]
    pub(super) fn assume_id(&self, id: &ThreadId) {
        self.state.lock().id = Some(id.clone());
    }

    /// Takes the id that the CLI has announced, unless the thread has one.
    pub(super) fn set_id(self: &Arc<Self>, id: &ThreadId) {
        let mut state = self.state.lock();
        if state.id.is_none() {
            state.id = Some(id.clone());
            // This is done under the lock, so that nobody can learn the id before it leads here.
            self.registry.get_or_insert(id, || self.clone());
        }
    }

    /// Makes the next attempt start from the thread's origin again.
    pub(super) fn forget_id(&self) {
        let id = {
            let mut state = self.state.lock();
            state.is_saved = false;
            state.id.take()
        };
        if let Some(id) = id {
            self.registry.remove(&id, self);
        }
    }

    pub(super) fn attempt_ended(&self, end: &AttemptEnd) {
        let mut state = self.state.lock();
        state.spend.add(end.cost.spend());
        if end.thread_is_saved {
            state.is_saved = true;
            state.source = None;
        }
    }
}

impl Drop for ThreadShared {
    fn drop(&mut self) {
        self.forget_id();
    }
}

/// Finds the live thread with an id, without keeping it alive.
#[derive(Default)]
pub(crate) struct ThreadRegistry(Mutex<HashMap<ThreadId, Weak<ThreadShared>>>);

impl ThreadRegistry {
    fn get(&self, id: &ThreadId) -> Option<Arc<ThreadShared>> {
        self.0.lock().get(id)?.upgrade()
    }

    /// Whether the thread with that id has a turn that has not ended.
    #[cfg(feature = "app-server")]
    pub(crate) fn is_busy(&self, id: &ThreadId) -> bool {
        self.get(id)
            .is_some_and(|thread| thread.current_turn().is_some())
    }

    pub(super) fn get_or_insert(
        &self,
        id: &ThreadId,
        create: impl FnOnce() -> Arc<ThreadShared>,
    ) -> Arc<ThreadShared> {
        let mut threads = self.0.lock();
        if let Some(thread) = threads.get(id).and_then(Weak::upgrade) {
            return thread;
        }
        let thread = create();
        threads.insert(id.clone(), Arc::downgrade(&thread));
        thread
    }

    /// Removes the entry, unless another thread has taken its place.
    fn remove(&self, id: &ThreadId, thread: &ThreadShared) {
        let mut threads = self.0.lock();
        if threads
            .get(id)
            .is_some_and(|entry| ptr::eq(entry.as_ptr(), thread))
        {
            threads.remove(id);
        }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.0.lock().len()
    }
}
