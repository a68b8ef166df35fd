//! A stream as a subscriber.

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;
use tokio::sync::mpsc;

use super::flow::{FlowControl, Identity, WhenSlow, Window};
use super::message::Delivery;
use super::subscribers::{Subscribers, Subscription};
use crate::runtime::Closed;

/// A subscription to read from, for code without actors. Also a [`Stream`]. Dropping it
/// unsubscribes.
///
/// It ends, after all that was sent, once its `Codex` is shut down, or its source is dropped and
/// has no turn left. With [`WhenSlow::Wait`], read it while the turns run: they stop for a stream
/// that nobody reads.
#[must_use = "dropping Events unsubscribes"]
pub struct Events {
    queue: mpsc::UnboundedReceiver<Delivery>,
    window: Arc<Window>,
    shut_down: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    _subscription: Subscription,
}

impl Events {
    #[track_caller]
    pub(crate) fn new(source: &Arc<Subscribers>, when_slow: WhenSlow, closed: Closed) -> Self {
        let (sender, queue) = mpsc::unbounded_channel();
        let flow = FlowControl::new(when_slow, Identity::Stream(Location::caller()));
        let window = flow.window.clone();
        let subscription = source.add_stream(flow, sender);
        let shut_down = Box::pin(async move { *closed.wait().await });
        Self {
            queue,
            window,
            shut_down: Some(shut_down),
            _subscription: subscription,
        }
    }

    /// The next delivery, or `None` at the end. Cancel safe.
    pub async fn recv(&mut self) -> Option<Delivery> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl Stream for Events {
    type Item = Delivery;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Delivery>> {
        if let Some(shut_down) = &mut self.shut_down
            && shut_down.as_mut().poll(cx).is_ready()
        {
            self.shut_down = None;
            self.queue.close();
        }
        let next = self.queue.poll_recv(cx);
        if let Poll::Ready(Some(delivery)) = &next {
            self.window.release(delivery.load());
        }
        next
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("queued", &self.queue.len())
            .finish_non_exhaustive()
    }
}
