//! The actix messages that a thread takes, and those that it sends to your actors.
//!
//! ```no_run
//! use codex_supervisor::actix::Recipient;
//! use codex_supervisor::message::{Cancel, Run};
//!
//! # async fn example(thread: codex_supervisor::Thread) -> Result<(), Box<dyn std::error::Error>> {
//! let address = thread.address();
//! let worker: Recipient<Run> = address.clone().recipient();
//! let outcome = worker.send(Run::new("Fix the build."));
//! address.do_send(Cancel);
//! assert!(outcome.await?.is_err());
//! # Ok(()) }
//! ```
//!
//! Your actors can also [subscribe](crate::Thread::subscribe) to [`Delivery`](crate::Delivery), and on an
//! app-server be a tool or an approver. Wait for a turn in a `ResponseFuture`: in an `AtomicResponse`, an actor
//! takes no other message, not even the deliveries or the calls of that very turn.

pub use crate::thread::mailbox::{Cancel, Run, ThreadMailbox};
#[cfg(feature = "app-server")]
pub use crate::{
    options::{Approve, CallTool},
    thread::mailbox::Steer,
};
