//! What the journal keeps of a task, and what its status is.

mod checkpoint;
mod orders;
mod result;
mod settings;
mod state;
mod thread;
mod timeline;

pub(super) use checkpoint::{Assignment, Checkpoint, Round, RunRecord, TakenOrders};
pub(super) use orders::{NAME_THE_VARIABLE, Order, Orders};
pub use result::{CheckResult, TaskResult, TaskStatus};
pub(super) use settings::TaskSettings;
pub use state::StateReader;
pub(super) use thread::{Step, TaskThread, was_left_for_next_run};
pub use timeline::{Activity, Phase};
pub(super) use timeline::{Span, now_ms};
