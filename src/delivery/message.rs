//! The message that subscribers get.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::outcome::{Turn, TurnId};
use crate::protocol::{Event, ThreadId};
use crate::warning::Warning;

/// How much of its answer or error message an abridged outcome keeps.
const ABRIDGED_CHARS: usize = 300;
/// What a delivery counts as in the window at least, which bounds the number of deliveries too.
const MIN_WINDOW_BYTES: usize = 4 << 10;
/// About what an outcome takes besides its text and items, with its envelope and receipt.
const OUTCOME_OVERHEAD: usize = 1 << 10;

/// Events of one turn, or its outcome. Cloning shares them.
///
/// A turn's deliveries arrive in order, and the last one, and only that, has an
/// [`outcome`](Self::outcome).
///
/// It serializes, and reads back, as an object with a kebab-case key for each of its methods. The
/// outcome is `{"completed": turn}` or `{"failed": error}`.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(super) payload: Arc<Payload>,
    pub(super) missed: u64,
    pub(super) missed_outcomes: u64,
    pub(super) sequence: Option<u64>,
}

/// The part of a delivery that all subscribers share.
#[derive(Debug)]
pub(crate) struct Payload {
    pub(crate) turn_id: TurnId,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) attempt: u32,
    pub(crate) events: Vec<Event>,
    /// The length of the events' lines, or for an outcome that of the lines that its items came in.
    pub(crate) bytes: usize,
    /// How many events the transport has dropped before these.
    pub(crate) skipped: u64,
    /// These are only for the journal, which has to store them before the turn ends.
    #[cfg_attr(not(feature = "journal"), expect(dead_code))]
    pub(crate) warnings: Vec<Warning>,
    pub(crate) outcome: Option<Result<Turn>>,
    pub(crate) is_abridged: bool,
    /// The turn is being stopped, and waits for nobody.
    pub(crate) is_stopping: bool,
}

impl Payload {
    /// A payload of that turn with nothing else in it.
    pub(crate) fn empty(turn_id: TurnId) -> Self {
        Self {
            turn_id,
            thread_id: None,
            label: None,
            group: None,
            key: None,
            attempt: 0,
            events: Vec::new(),
            bytes: 0,
            skipped: 0,
            warnings: Vec::new(),
            outcome: None,
            is_abridged: false,
            is_stopping: false,
        }
    }

    pub(super) fn load(&self) -> Load {
        let text_bytes = match &self.outcome {
            None => return Load::of_events(self.bytes),
            Some(Ok(turn)) => turn.final_response().len(),
            Some(Err(error)) => error.text_bytes(),
        };
        Load::of_outcome(self.bytes + text_bytes)
    }

    /// A copy of an outcome whose size does not depend on what the turn printed.
    pub(super) fn abridged(&self) -> Self {
        let outcome = self.outcome.as_ref().map(|outcome| match outcome {
            Ok(turn) => Ok(turn.abridged(ABRIDGED_CHARS)),
            Err(error) => Err(error.abridged(ABRIDGED_CHARS)),
        });
        Self {
            thread_id: self.thread_id.clone(),
            label: self.label.clone(),
            group: self.group.clone(),
            key: self.key.clone(),
            events: Vec::new(),
            bytes: 0,
            warnings: Vec::new(),
            outcome,
            is_abridged: true,
            ..*self
        }
    }
}

/// What deliveries count as while they are on their way.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) window_bytes: usize,
    /// Outcomes are counted apart, so that a large one does not hold back or skip any events.
    pub(super) outcome_bytes: usize,
}

impl Load {
    fn of_events(bytes: usize) -> Self {
        Self {
            window_bytes: bytes.max(MIN_WINDOW_BYTES),
            outcome_bytes: 0,
        }
    }

    fn of_outcome(bytes: usize) -> Self {
        Self {
            window_bytes: MIN_WINDOW_BYTES,
            outcome_bytes: bytes + OUTCOME_OVERHEAD,
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.window_bytes += other.window_bytes;
        self.outcome_bytes += other.outcome_bytes;
    }
}

impl actix::Message for Delivery {
    type Result = ();
}

impl Delivery {
    pub(super) fn new(payload: Arc<Payload>, missed: u64, missed_outcomes: u64) -> Self {
        Self {
            payload,
            missed,
            missed_outcomes,
            sequence: None,
        }
    }

    /// The delivery that a journal has under that number, if `previous` was the last one before it.
    #[cfg(feature = "journal")]
    pub(crate) fn stored(payload: Payload, sequence: u64, previous: u64) -> Self {
        let pruned = sequence - previous - 1;
        Self {
            sequence: Some(sequence),
            ..Self::new(Arc::new(payload), pruned, pruned)
        }
    }

    pub(super) fn load(&self) -> Load {
        self.payload.load()
    }

    #[cfg(feature = "journal")]
    pub(crate) fn warnings(&self) -> &[Warning] {
        &self.payload.warnings
    }

    /// The turn.
    pub fn turn_id(&self) -> TurnId {
        self.payload.turn_id
    }

    /// The thread, once the CLI has named it.
    pub fn thread_id(&self) -> Option<&ThreadId> {
        self.payload.thread_id.as_ref()
    }

    /// The thread's [`label`](crate::ThreadOptions::label).
    pub fn label(&self) -> Option<&str> {
        self.payload.label.as_deref()
    }

    /// The name of the thread's [group](crate::Group), if it is in one.
    pub fn group(&self) -> Option<&str> {
        self.payload.group.as_deref()
    }

    /// The turn's key, if it is in a journal.
    pub fn key(&self) -> Option<&str> {
        self.payload.key.as_deref()
    }

    /// Its number in a journal, which counts from 1 over all threads and all processes. Only a delivery
    /// from `Journal::deliveries` has one, because only there can a reader go on from it.
    pub fn sequence(&self) -> Option<u64> {
        self.sequence
    }

    /// The attempt, from 1; 0 with the outcome of a turn that never got a slot.
    pub fn attempt(&self) -> u32 {
        self.payload.attempt
    }

    /// What one read of the CLI's output produced. Empty with the outcome.
    pub fn events(&self) -> &[Event] {
        &self.payload.events
    }

    /// How many events of this turn the subscriber skipped just before these; see
    /// [`WhenSlow`](crate::WhenSlow). It includes the deltas that a shared server's turn has dropped.
    ///
    /// With a [`sequence`](Self::sequence), it is how many deliveries of any turn the journal no longer
    /// has just before this one.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// How the turn ended. By now its processes and files are gone, and its thread is free.
    pub fn outcome(&self) -> Option<Result<&Turn, &Error>> {
        self.payload.outcome.as_ref().map(Result::as_ref)
    }

    /// Whether the [`outcome`](Self::outcome) was cut down for a [`Skip`](crate::WhenSlow::Skip)
    /// subscriber that is far behind. It then has no items and no stderr, and only the first 300
    /// characters of its answer or message. Its kind, reason, ids, usage and attempts are whole.
    pub fn is_abridged(&self) -> bool {
        self.payload.is_abridged
    }

    /// How many outcomes, of any turn, a [`Skip`](crate::WhenSlow::Skip) subscriber was too far
    /// behind to be sent since its last delivery. A journal does not know what pruned deliveries held,
    /// and counts them all.
    pub fn missed_outcomes(&self) -> u64 {
        self.missed_outcomes
    }
}
