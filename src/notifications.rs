//! All that a client's servers announce, as it came.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// A listener that has this much unread misses what comes next.
const MAX_UNREAD_BYTES: u32 = 16 << 20;
/// A notification counts as at least this much, which bounds their number too.
const MIN_BYTES: u32 = 1 << 10;

/// A notification of `codex app-server`, with the secrets that the host knows blanked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notification {
    /// Its method, such as `account/rateLimits/updated`.
    pub method: String,
    /// Its params. Those about a thread have a `threadId`.
    pub params: Value,
    /// How many the stream was too far behind to be given, just before this one.
    pub missed: u64,
}

/// A [`Stream`] of notifications. See [`Codex::notifications`](crate::Codex::notifications).
///
/// Nothing waits for it: once 16 MiB are unread, it misses some. It ends when its `Codex` is shut down
/// or gone. Dropping it unsubscribes.
#[must_use = "dropping Notifications unsubscribes"]
pub struct Notifications(mpsc::UnboundedReceiver<(Notification, OwnedSemaphorePermit)>);

impl Notifications {
    /// The next notification, or `None` at the end. Cancel safe.
    pub async fn recv(&mut self) -> Option<Notification> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl Stream for Notifications {
    type Item = Notification;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notification>> {
        let next = ready!(self.0.poll_recv(cx));
        Poll::Ready(next.map(|(notification, _room)| notification))
    }
}

impl fmt::Debug for Notifications {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifications").finish_non_exhaustive()
    }
}

/// It holds `None` once the client has been shut down.
pub(crate) struct Listeners(Mutex<Option<Vec<Listener>>>);

struct Listener {
    queue: mpsc::UnboundedSender<(Notification, OwnedSemaphorePermit)>,
    /// It has a permit for each byte that may still be sent.
    room: Arc<Semaphore>,
    missed: u64,
}

impl Default for Listeners {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Listeners {
    pub(crate) fn add(&self) -> Notifications {
        let (queue, receiver) = mpsc::unbounded_channel();
        if let Some(listeners) = &mut *self.0.lock() {
            listeners.retain(|listener| !listener.queue.is_closed());
            listeners.push(Listener {
                queue,
                room: Arc::new(Semaphore::new(MAX_UNREAD_BYTES as usize)),
                missed: 0,
            });
        }
        Notifications(receiver)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().as_ref().is_none_or(Vec::is_empty)
    }

    pub(crate) fn send(&self, method: &str, params: Value, bytes: usize) {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let bytes = bytes.clamp(MIN_BYTES, MAX_UNREAD_BYTES);
        if let Some(listeners) = &mut *self.0.lock() {
            listeners.retain(|listener| !listener.queue.is_closed());
            for listener in listeners {
                listener.send(method, &params, bytes);
            }
        }
    }

    pub(crate) fn close(&self) {
        *self.0.lock() = None;
    }
}

impl Listener {
    fn send(&mut self, method: &str, params: &Value, bytes: u32) {
        let Ok(room) = self.room.clone().try_acquire_many_owned(bytes) else {
            self.missed += 1;
            return;
        };
        let notification = Notification {
            method: method.to_owned(),
            params: params.clone(),
            missed: std::mem::take(&mut self.missed),
        };
        let _ = self.queue.send((notification, room));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_that_is_far_behind_is_told_how_many_it_has_missed() {
        let listeners = Listeners::default();
        let mut stream = listeners.add();
        for _ in 0..5 {
            listeners.send("large", Value::Null, 8 << 20);
        }
        assert_eq!(stream.recv().await.unwrap().missed, 0);
        listeners.send("next", Value::Null, 0);
        listeners.close();

        assert_eq!(stream.recv().await.unwrap().method, "large");
        assert_eq!(stream.recv().await.unwrap().missed, 3);
        assert_eq!(stream.recv().await, None);
    }
}
