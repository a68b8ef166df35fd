//! Where turns run, and when they may.

mod admission;
mod arbiters;
mod queue;

pub(crate) use admission::{Admission, QueueEntry};
pub(crate) use arbiters::{Closed, Runtime};
