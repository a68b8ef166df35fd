//! Where turns run, and when they may.

mod admission;
mod arbiters;
mod thread_pool;

pub(crate) use admission::{Admission, QueueEntry};
pub(crate) use arbiters::{Closed, Runtime};
pub(crate) use thread_pool::ThreadPool;
