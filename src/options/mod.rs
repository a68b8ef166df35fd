//! Settings for a client, a thread and a turn.

mod client;
#[cfg(feature = "app-server")]
mod context;
#[cfg(feature = "app-server")]
mod handler;
#[cfg(feature = "app-server")]
mod live;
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
    context::CallContext,
    live::Approve,
    tool::{CallTool, Tool},
    transport::Transport,
};
#[cfg(feature = "app-server")]
pub(crate) use {handler::Handler, tool::UNAVAILABLE};
