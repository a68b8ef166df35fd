//! The run's side: gives tasks to workers, and takes their work into the journal and the repository.

mod assignment;
mod checkout_limits;
mod exchange;
mod execution;
mod state;
mod watch;

pub(crate) use assignment::dispatch;
pub(crate) use state::Dispatcher;
