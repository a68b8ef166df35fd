//! A journal as a subscriber. Unlike the others, it has the outcome before that is published.

use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;

use super::flow::{Backlog, FlowControl, Identity, WhenSlow, Window};
use super::message::{Delivery, Load, Payload};
use crate::error::Result;
use crate::outcome::Turn;

/// Writes one turn down. Its methods run on an arbiter, so they must not block. It is dropped once the
/// turn's thread is free.
pub(crate) trait Recorder: Send + Sync {
    fn record(&self, delivery: Delivery, unwritten: Unwritten);

    /// Stores the outcome, and returns the one to publish in its place.
    fn finish(&self, outcome: Result<Turn>) -> Pin<Box<dyn Future<Output = Result<Turn>> + Send>>;
}

/// A turn may run only so far ahead of the disk. Dropping this makes room.
pub(crate) struct Unwritten {
    window: Arc<Window>,
    load: Load,
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        self.window.release(self.load);
    }
}

pub(crate) struct Recording {
    flow: Mutex<FlowControl>,
    pub(crate) recorder: Box<dyn Recorder>,
}

impl Recording {
    pub(crate) fn new(recorder: impl Recorder + 'static) -> Self {
        Self {
            flow: Mutex::new(FlowControl::new(WhenSlow::Wait, Identity::Journal)),
            recorder: Box::new(recorder),
        }
    }

    pub(crate) fn deliver(&self, payload: &Arc<Payload>, backlog: &mut Backlog) {
        let mut flow = self.flow.lock();
        if let Some(delivery) = flow.delivery_for(payload, backlog) {
            let unwritten = Unwritten {
                window: flow.window.clone(),
                load: delivery.load(),
            };
            self.recorder.record(delivery, unwritten);
        }
    }
}
