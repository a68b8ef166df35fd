//! The normalized events, items and usage, which are the same whatever the transport.

mod approval;
mod event;
mod ids;
pub mod item;
mod question;
mod usage;

pub use approval::{ApprovalRequest, Decision, PendingApproval};
pub use event::Event;
pub use ids::{HistoryId, ThreadId};
pub use item::Item;
pub use question::{Choice, Question};
pub use usage::{ContextUsage, Usage};
