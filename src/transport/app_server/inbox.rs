//! The messages on their way from a server to one loaded thread, and the bound on them.
//!
//! A message counts as unread until the turn's actor has taken its events. A server that is a turn's
//! own is then simply not read. A shared one has to be read for its other turns, so a turn that is
//! far behind loses its deltas, and one that is much further behind fails.

use std::mem;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};

use crate::warning::Warning;

/// With this much unread, a turn's own server is left to wait.
const PAUSE_BYTES: usize = 1 << 20;
/// With this much, a turn on a shared server loses its deltas.
const DROP_DELTAS_BYTES: usize = 8 << 20;
/// With this much, it fails.
pub(super) const OVERFLOW_BYTES: usize = 32 << 20;

pub(super) type Inbox = mpsc::UnboundedReceiver<Incoming>;

pub(super) enum Incoming {
    Message(Message),
    /// The server has logged a refusal. A log does not say which thread it is about.
    RefusalLogged {
        warning: Warning,
        is_only_thread: bool,
    },
    /// An item has been dropped.
    Overflow,
}

/// A notification or a request, about the thread or one of its sub-agents.
pub(super) struct Message {
    pub(super) method: String,
    /// Only a request has one.
    pub(super) id: Option<Value>,
    pub(super) params: Box<RawValue>,
    /// How many deltas were dropped before it.
    pub(super) skipped: u64,
    pub(super) unread: UnreadBytes,
}

/// How many bytes are unread.
#[derive(Clone, Default)]
pub(super) struct Gauge(watch::Sender<usize>);

impl Gauge {
    fn bytes(&self) -> usize {
        *self.0.borrow()
    }

    fn add(&self, bytes: usize) -> UnreadBytes {
        self.0.send_modify(|total| *total += bytes);
        UnreadBytes {
            gauge: self.clone(),
            bytes,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes() >= PAUSE_BYTES
    }

    pub(super) async fn wait_for_room(&self) {
        let mut bytes = self.0.subscribe();
        let _ = bytes.wait_for(|&bytes| bytes < PAUSE_BYTES).await;
    }
}

/// Dropping it takes its bytes off the gauge.
pub(super) struct UnreadBytes {
    gauge: Gauge,
    pub(super) bytes: usize,
}

impl Drop for UnreadBytes {
    fn drop(&mut self) {
        self.gauge.0.send_modify(|total| *total -= self.bytes);
    }
}

/// The router's end of an inbox.
pub(super) struct Route {
    sender: mpsc::UnboundedSender<Incoming>,
    gauge: Gauge,
    /// The server goes on however much is unread.
    may_drop: bool,
    skipped: u64,
    has_overflowed: bool,
}

impl Route {
    /// `servers_gauge` is the one that holds the server back, if any does.
    pub(super) fn new(servers_gauge: Option<Gauge>) -> (Self, Inbox) {
        let (sender, inbox) = mpsc::unbounded_channel();
        let route = Self {
            sender,
            may_drop: servers_gauge.is_none(),
            gauge: servers_gauge.unwrap_or_default(),
            skipped: 0,
            has_overflowed: false,
        };
        (route, inbox)
    }

    pub(super) fn deliver(&mut self, method: String, id: Option<Value>, params: &RawValue) {
        // The end of a turn, its usage and the server's requests are never dropped.
        if self.may_drop && id.is_none() && method.starts_with("item/") {
            let is_delta = method.ends_with("/delta") || method.ends_with("Delta");
            if is_delta && self.gauge.bytes() >= DROP_DELTAS_BYTES {
                self.skipped += 1;
                return;
            }
            if !self.has_overflowed && self.gauge.bytes() >= OVERFLOW_BYTES {
                self.has_overflowed = true;
                self.send(Incoming::Overflow);
            }
            if self.has_overflowed {
                return;
            }
        }
        let message = Message {
            method,
            id,
            params: params.to_owned(),
            skipped: mem::take(&mut self.skipped),
            unread: self.gauge.add(params.get().len()),
        };
        self.send(Incoming::Message(message));
    }

    pub(super) fn send(&self, incoming: Incoming) {
        let _ = self.sender.send(incoming);
    }
}
