//! Frees large batches on the thread that decoded them. Left to the last subscriber, the frees
//! contend with the decoder for the allocator, which costs a flooding turn a sixth of its speed.

use std::collections::VecDeque;
use std::sync::Arc;

use super::message::Payload;

const MIN_EVENTS: usize = 32;
/// A window's worth of full reads.
const MAX_KEPT: usize = 4;

#[derive(Default)]
pub(crate) struct Recycler(VecDeque<Arc<Payload>>);

impl Recycler {
    /// Keeps the payload if it is large, and frees those that every subscriber is done with.
    pub(crate) fn keep(&mut self, payload: Arc<Payload>) {
        self.0
            .extend((payload.events.len() >= MIN_EVENTS).then_some(payload));
        while self.0.len() > MAX_KEPT
            || self
                .0
                .front()
                .is_some_and(|oldest| Arc::strong_count(oldest) == 1)
        {
            self.0.pop_front();
        }
    }
}
