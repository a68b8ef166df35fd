//! One turn: the decisions, the actor that carries them out, and the handle to it.

mod actor;
mod clock;
mod handle;
mod open_turns;
mod report;
mod shared;
mod snapshot;
mod state;
mod stop;

pub(crate) use actor::{Attempt, BackgroundProcesses, Progress, TurnActor};
pub(crate) use clock::{Limits, Timeout, sleep_past};
pub use handle::TurnHandle;
pub(crate) use open_turns::OpenTurns;
pub(crate) use report::Report;
pub(crate) use shared::{Cancel, TurnShared};
pub use snapshot::{Snapshot, Stage, TurnStatus};
pub(crate) use state::AttemptState;
pub(crate) use stop::StopReason;
