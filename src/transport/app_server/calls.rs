//! Runs the user's handlers for one attempt, and lends the turn's slot while it waits for them.

use std::future::pending;
use std::mem;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::links::Links;
use crate::runtime::{Loan, run_as_handler};

/// Most handlers answer at once. If each lent the slot, far more turns would begin than the limit says.
const LEND_AFTER: Duration = Duration::from_millis(100);
/// How long a handler that blocks is waited for once its turn is over.
const DROP_GRACE: Duration = Duration::from_secs(1);

/// The calls that an agent waits for. Dropping it has the user's futures dropped.
pub(super) struct Calls<T> {
    links: Arc<Links>,
    open: FuturesUnordered<LocalBoxFuture<'static, T>>,
    /// These wait until the turn has a slot again.
    answers: Vec<T>,
    lend_at: Instant,
    /// It is there from when the slot is lent until the turn has one again.
    loan: Option<Loan>,
    /// Each future of the user's has a receiver.
    futures: watch::Sender<()>,
}

impl<T> Calls<T> {
    pub(super) fn new(links: Arc<Links>) -> Self {
        Self {
            links,
            open: FuturesUnordered::new(),
            answers: Vec::new(),
            lend_at: Instant::now(),
            loan: None,
            futures: watch::Sender::new(()),
        }
    }

    /// Polls and drops the user's future on the pool, where it may block. It takes no thread while it
    /// waits. The receiver fails if it panics, and dropping the receiver cancels it.
    pub(super) fn spawn<Out: Send + 'static>(
        &self,
        work: impl Future<Output = Out> + Send + 'static,
    ) -> oneshot::Receiver<Out> {
        let (mut sender, receiver) = oneshot::channel();
        let is_alive = self.futures.subscribe();
        let task = async move {
            let _is_alive = is_alive;
            let unless_cancelled = async {
                tokio::select! {
                    biased;
                    () = sender.closed() => None,
                    result = work => Some(result),
                }
            };
            match AssertUnwindSafe(unless_cancelled).catch_unwind().await {
                Ok(Some(result)) => drop(sender.send(result)),
                Ok(None) => {}
                Err(_) => tracing::warn!("a handler or a tool panicked"),
            }
        };
        let pool = self.links.callback_pool.clone();
        let schedule = move |runnable: async_task::Runnable| {
            pool.run(move || run_as_handler(|| _ = runnable.run()));
        };
        let (runnable, task) =
            async_task::spawn(task.instrument(self.links.span.clone()), schedule);
        task.detach();
        runnable.schedule();
        receiver
    }

    pub(super) fn add(&mut self, call: impl Future<Output = T> + 'static) {
        if self.open.is_empty() {
            self.lend_at = Instant::now() + LEND_AFTER;
        }
        // The turn may have begun to wait for a slot, or been given one, that it cannot use yet.
        if self.loan.is_some() {
            self.lend_slot();
        }
        self.open.push(call.boxed_local());
        self.publish();
    }

    pub(super) fn are_awaited(&self) -> bool {
        !self.open.is_empty() || !self.answers.is_empty()
    }

    /// Waits for answers that the agent may have. It is cancel safe.
    pub(super) async fn next_answers(&mut self) -> Vec<T> {
        if !self.are_awaited() {
            return pending().await;
        }
        loop {
            // While another call is open, the agent still waits, and so needs no slot yet.
            let needs_slot = self.loan.is_some() && self.open.is_empty();
            if !self.answers.is_empty() && !needs_slot {
                let answers = mem::take(&mut self.answers);
                self.publish();
                return answers;
            }
            let queue_entry = &self.links.queue_entry;
            tokio::select! {
                biased;
                Some(answer) = self.open.next() => self.answers.push(answer),
                () = queue_entry.wait_for_slot(), if needs_slot => self.loan = None,
                () = sleep_until(self.lend_at), if self.loan.is_none() => self.lend_slot(),
            }
        }
    }

    fn lend_slot(&mut self) {
        self.loan = Some(self.links.queue_entry.lend_slot());
    }

    pub(super) fn cancel(&mut self) {
        self.open.clear();
        self.answers.clear();
        self.publish();
    }

    /// Cancels them, and waits until the user's futures have been dropped.
    pub(super) async fn finish(&mut self) {
        self.cancel();
        let _ = tokio::time::timeout(DROP_GRACE, self.futures.closed()).await;
    }

    fn publish(&self) {
        let flag = &self.links.controls.waits_for_handler;
        flag.store(self.are_awaited(), Ordering::Relaxed);
    }
}
