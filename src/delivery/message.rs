use std::sync::Arc;

use crate::error::{Error, Result};
use crate::outcome::{Turn, TurnId};
use crate::protocol::{Event, ThreadId};

/// Events of one turn, or its ending. Cloning shares them.
///
/// A turn's deliveries arrive in order, and the last one, and only that, has an [`outcome`](Self::outcome).
#[derive(Clone, Debug)]
pub struct Delivery {
    parcel: Arc<Parcel>,
    missed: u64,
}

/// What all subscribers share.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub(crate) turn_id: TurnId,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) attempt: u32,
    pub(crate) events: Vec<Event>,
    /// The length of the events' lines.
    pub(crate) bytes: usize,
    pub(crate) outcome: Option<Result<Turn>>,
    /// The turn is being stopped, and waits for nobody.
    pub(crate) hurried: bool,
}

impl actix::Message for Delivery {
    type Result = ();
}

impl Delivery {
    pub(super) fn new(parcel: Arc<Parcel>, missed: u64) -> Self {
        Self { parcel, missed }
    }

    pub(super) fn bytes(&self) -> usize {
        self.parcel.bytes
    }

    /// The turn.
    pub fn turn_id(&self) -> TurnId {
        self.parcel.turn_id
    }

    /// The thread, once the CLI has named it.
    pub fn thread_id(&self) -> Option<&ThreadId> {
        self.parcel.thread_id.as_ref()
    }

    /// The thread's [`label`](crate::ThreadOptions::label).
    pub fn label(&self) -> Option<&str> {
        self.parcel.label.as_deref()
    }

    /// The attempt, from 1; 0 on the ending of a turn that never got a slot.
    pub fn attempt(&self) -> u32 {
        self.parcel.attempt
    }

    /// What one read of the CLI's output produced. Empty on the ending.
    pub fn events(&self) -> &[Event] {
        &self.parcel.events
    }

    /// How many events of this turn the subscriber skipped just before these; see [`WhenSlow`](crate::WhenSlow).
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// How the turn ended. By now its processes and files are gone, and its thread is free.
    pub fn outcome(&self) -> Option<Result<&Turn, &Error>> {
        self.parcel.outcome.as_ref().map(Result::as_ref)
    }
}
