//! Closures as a subscriber. They run on a pool where they may block, never on an arbiter.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::message::{Delivery, Parcel};
use super::subscriber::{Gate, WhenSlow};
use super::window::{Backlog, Window, weight};
use crate::error::Error;
use crate::outcome::Turn;
use crate::protocol::Event;

type OnEach<T> = Option<Box<dyn FnMut(&T) + Send>>;
type Once<T> = Option<Box<dyn FnOnce(&T) + Send>>;

/// What to call during a turn: `on_event` for every event in order, then one of `on_complete` and `on_error`.
///
/// They run one at a time on a background thread. A slow `on_event` holds the turn back, as
/// [`WhenSlow::Wait`] does. Only if it is far behind when an attempt is stopped does it miss that attempt's last
/// events.
///
/// If `on_event` panics, the turn is stopped and ends as [`CallbackPanicked`](crate::ErrorKind::CallbackPanicked).
/// A panic in one of the other two is caught and logged; the outcome that it was given stands.
#[derive(Default)]
#[must_use]
pub struct Callbacks {
    on_event: OnEach<Event>,
    on_complete: Once<Turn>,
    on_error: Once<Error>,
}

impl Callbacks {
    /// No callbacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Called for each event.
    pub fn on_event(mut self, f: impl FnMut(&Event) + Send + 'static) -> Self {
        self.on_event = Some(Box::new(f));
        self
    }

    /// Called if the turn succeeds. The thread is free by then, so this may start its next turn.
    pub fn on_complete(mut self, f: impl FnOnce(&Turn) + Send + 'static) -> Self {
        self.on_complete = Some(Box::new(f));
        self
    }

    /// Called if the turn fails or is cancelled.
    pub fn on_error(mut self, f: impl FnOnce(&Error) + Send + 'static) -> Self {
        self.on_error = Some(Box::new(f));
        self
    }

    /// Returns whether `on_event` panicked. The closures are dropped here too, as their drops are user code.
    fn call(&mut self, delivery: &Delivery) -> bool {
        if let Some(outcome) = delivery.outcome() {
            let Self { on_event, on_complete, on_error } = std::mem::take(self);
            let panicked = panics(move || {
                let _on_event = on_event;
                match outcome {
                    Ok(turn) => on_complete.map(|f| f(turn)),
                    Err(error) => on_error.map(|f| f(error)),
                };
            });
            if panicked {
                tracing::warn!(turn = %delivery.turn_id(), "the callback for a turn's ending panicked");
            }
            return false;
        }
        let Some(mut on_event) = self.on_event.take() else { return false };
        panics(|| {
            delivery.events().iter().for_each(&mut on_event);
            self.on_event = Some(on_event);
        })
    }
}

impl fmt::Debug for Callbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callbacks").finish_non_exhaustive()
    }
}

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn in_callback() -> bool {
    IN_CALLBACK.get()
}

fn panics(user_code: impl FnOnce()) -> bool {
    IN_CALLBACK.set(true);
    let panicked = catch_unwind(AssertUnwindSafe(user_code)).is_err();
    IN_CALLBACK.set(false);
    panicked
}

/// Feeds one turn's callbacks. It holds a pool thread only while it has deliveries.
pub(crate) struct CallbackQueue {
    state: Mutex<State>,
    window: Arc<Window>,
    pool: Handle,
    on_panic: Box<dyn Fn() + Send + Sync>,
}

struct State {
    gate: Gate,
    deliveries: VecDeque<Delivery>,
    /// `None` while a pool thread has them.
    idle: Option<Callbacks>,
}

impl CallbackQueue {
    /// `None` if there is nothing to call.
    pub(crate) fn new(
        callbacks: Callbacks,
        pool: &Handle,
        on_panic: impl Fn() + Send + Sync + 'static,
    ) -> Option<Arc<Self>> {
        if matches!(callbacks, Callbacks { on_event: None, on_complete: None, on_error: None }) {
            return None;
        }
        let window = Arc::<Window>::default();
        let gate = Gate::new(WhenSlow::Wait, window.clone());
        let state = Mutex::new(State { gate, deliveries: VecDeque::new(), idle: Some(callbacks) });
        Some(Arc::new(Self { state, window, pool: pool.clone(), on_panic: Box::new(on_panic) }))
    }

    pub(crate) fn deliver(self: &Arc<Self>, parcel: &Arc<Parcel>, backlog: &mut Backlog) {
        let mut state = self.state.lock();
        let Some(delivery) = state.gate.pass(parcel, backlog) else { return };
        state.deliveries.push_back(delivery);
        if let Some(callbacks) = state.idle.take() {
            let queue = self.clone();
            self.pool.spawn_blocking(move || queue.drain(callbacks));
        }
    }

    fn drain(&self, mut callbacks: Callbacks) {
        loop {
            let mut state = self.state.lock();
            let Some(delivery) = state.deliveries.pop_front() else { return state.idle = Some(callbacks) };
            drop(state);
            if callbacks.call(&delivery) {
                (self.on_panic)();
            }
            self.window.release(weight(delivery.bytes()));
        }
    }

    /// Waits until the callbacks have returned for all that was delivered.
    pub(crate) async fn caught_up(&self) {
        self.window.emptied().await;
    }
}
