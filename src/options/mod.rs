//! Settings for a client, a thread and a turn.

#[cfg(feature = "app-server")]
mod approval;
mod client;
#[cfg(feature = "app-server")]
mod handler;
mod overrides;
mod retry;
mod thread;
#[cfg(feature = "app-server")]
mod tool;
#[cfg(feature = "app-server")]
mod transport;
mod turn;
mod values;

pub use client::CodexOptions;
#[cfg(feature = "app-server")]
pub(crate) use handler::Handler;
#[cfg(feature = "cluster")]
pub(crate) use overrides::Hidden;
pub(crate) use overrides::Overrides;
pub use retry::RetryPolicy;
pub use thread::ThreadOptions;
pub(crate) use thread::{CopyOfCheckout, PriorUsage};
pub use turn::TurnOptions;
pub use values::{ApprovalPolicy, CyberAccessProgram, ReasoningEffort, SandboxMode, WebSearchMode};
#[cfg(feature = "app-server")]
pub use {
    approval::{ApprovalRequest, Decision},
    tool::Tool,
    transport::Transport,
};
