//! Where turns run, and when they may.

mod admission;
mod arbiters;
mod queue;

pub(crate) use admission::{Admission, QueueEntry, Urgency};
#[cfg(feature = "app-server")]
pub(crate) use admission::{Loan, run_as_handler};
pub(crate) use arbiters::{Closed, Runtime};
