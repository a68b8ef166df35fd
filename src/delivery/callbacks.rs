//! Closures as a subscriber. They run on a pool where they may block, never on an arbiter.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::flow::{Backlog, FlowControl, Identity, WhenSlow, Window};
use super::message::{Delivery, Payload};
use crate::error::Error;
use crate::outcome::{Turn, TurnId};
use crate::protocol::Event;
use crate::thread_pool::ThreadPool;

/// After this long, a turn's callbacks leave their thread to those of other turns that wait for
/// one.
const TIME_SLICE: Duration = Duration::from_millis(10);

type OnEvent = Option<Box<dyn FnMut(&Event) + Send>>;
type Once<T> = Option<Box<dyn FnOnce(&T) + Send>>;

/// What to call during a turn: `on_event` for every event in order, then one of `on_complete` and
/// `on_error`.
///
/// They run one at a time on a background thread. A slow `on_event` holds the turn back, as
/// [`WhenSlow::Wait`] does. Only if it is far behind when an attempt is stopped does it miss that
/// attempt's last events.
///
/// If `on_event` panics, the turn is stopped and ends as
/// [`CallbackPanicked`](crate::ErrorKind::CallbackPanicked). A panic in one of the other two is
/// caught and logged; the outcome that it was given stands.
#[derive(Default)]
#[must_use]
pub struct Callbacks {
    on_event: OnEvent,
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

    fn is_empty(&self) -> bool {
        self.on_event.is_none() && self.on_complete.is_none() && self.on_error.is_none()
    }

    /// Calls `on_event` for these events until the deadline, but at least once. Returns how many
    /// are done with, or `None` if it panicked, which drops it.
    fn call_for_events(&mut self, events: &[Event], deadline: Instant) -> Option<usize> {
        let Some(mut on_event) = self.on_event.take() else {
            return Some(events.len());
        };
        let mut handled = 0;
        let panicked = run_guarded(|| {
            for event in events {
                on_event(event);
                handled += 1;
                if Instant::now() >= deadline {
                    break;
                }
            }
            self.on_event = Some(on_event);
        });
        if panicked { None } else { Some(handled) }
    }

    /// The closures are dropped here too, as their drops are user code.
    fn call_for_outcome(&mut self, turn: TurnId, outcome: Result<&Turn, &Error>) {
        let Self {
            on_event,
            on_complete,
            on_error,
        } = std::mem::take(self);
        let panicked = run_guarded(move || {
            let _on_event = on_event;
            match (outcome, on_complete, on_error) {
                (Ok(turn), Some(on_complete), _) => on_complete(turn),
                (Err(error), _, Some(on_error)) => on_error(error),
                _ => {}
            }
        });
        if panicked {
            tracing::warn!(%turn, "the callback for a turn's outcome panicked");
        }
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

/// Runs user code, and returns whether it panicked.
fn run_guarded(user_code: impl FnOnce()) -> bool {
    IN_CALLBACK.set(true);
    let panicked = catch_unwind(AssertUnwindSafe(user_code)).is_err();
    IN_CALLBACK.set(false);
    panicked
}

/// Feeds one turn's callbacks. It holds a pool thread only while it has deliveries.
pub(crate) struct CallbackQueue {
    state: Mutex<State>,
    window: Arc<Window>,
    pool: Arc<ThreadPool>,
    on_panic: Box<dyn Fn() + Send + Sync>,
}

struct State {
    flow: FlowControl,
    /// Each delivery, with how many of its events have been handled.
    deliveries: VecDeque<(Delivery, usize)>,
    /// `None` while a pool thread has them.
    idle: Option<Callbacks>,
}

impl CallbackQueue {
    /// `None` if there is nothing to call.
    pub(crate) fn new(
        callbacks: Callbacks,
        pool: &Arc<ThreadPool>,
        on_panic: impl Fn() + Send + Sync + 'static,
    ) -> Option<Arc<Self>> {
        if callbacks.is_empty() {
            return None;
        }
        let flow = FlowControl::new(WhenSlow::Wait, Identity::Callbacks);
        let window = flow.window.clone();
        let state = Mutex::new(State {
            flow,
            deliveries: VecDeque::new(),
            idle: Some(callbacks),
        });
        Some(Arc::new(Self {
            state,
            window,
            pool: pool.clone(),
            on_panic: Box::new(on_panic),
        }))
    }

    pub(crate) fn deliver(self: &Arc<Self>, payload: &Arc<Payload>, backlog: &mut Backlog) {
        let mut state = self.state.lock();
        let Some(delivery) = state.flow.delivery_for(payload, backlog) else {
            return;
        };
        state.deliveries.push_back((delivery, 0));
        if let Some(callbacks) = state.idle.take() {
            let queue = self.clone();
            self.pool.run(move || queue.work_for_a_slice(callbacks));
        }
    }

    /// Runs on a pool thread until the deliveries or the time slice run out.
    fn work_for_a_slice(self: Arc<Self>, mut callbacks: Callbacks) {
        let deadline = Instant::now() + TIME_SLICE;
        while Instant::now() < deadline {
            let mut state = self.state.lock();
            let Some((delivery, handled_before)) = state.deliveries.pop_front() else {
                state.idle = Some(callbacks);
                return;
            };
            drop(state);

            let events = &delivery.events()[handled_before..];
            if let Some(outcome) = delivery.outcome() {
                callbacks.call_for_outcome(delivery.turn_id(), outcome);
            } else {
                match callbacks.call_for_events(events, deadline) {
                    Some(handled) if handled < events.len() => {
                        let rest = (delivery, handled_before + handled);
                        self.state.lock().deliveries.push_front(rest);
                        break;
                    }
                    Some(_) => {}
                    None => (self.on_panic)(),
                }
            }
            self.window.release(delivery.load());
        }
        let queue = self.clone();
        self.pool.run(move || queue.work_for_a_slice(callbacks));
    }

    /// Waits until the callbacks have returned for all that was delivered.
    pub(crate) async fn caught_up(&self) {
        self.window.emptied().await;
    }
}
