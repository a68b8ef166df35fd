//! One turn: the decisions, the actor that carries them out, and the handle to it.

mod actor;
mod clock;
mod handle;
mod report;
mod roster;
mod snapshot;
mod state;
mod stop;
mod ticket;

pub(crate) use actor::{Attempt, BackgroundProcesses, Progress, TurnActor};
pub(crate) use clock::{Limits, Timeout, sleep_past};
pub use handle::TurnHandle;
pub(crate) use report::Report;
pub(crate) use roster::Roster;
pub use snapshot::{Snapshot, Stage, TurnStatus};
pub(crate) use state::TurnState;
pub(crate) use stop::Stop;
pub(crate) use ticket::{Cancel, Ticket};
