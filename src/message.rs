//! The actix messages that a thread takes, and those that it sends to your actors.

#[cfg(feature = "app-server")]
pub use crate::options::{Approve, CallTool};
