//! Settings for a client, a thread and a turn.

mod client;
mod overrides;
mod retry;
mod thread;
mod turn;
mod values;

pub use client::CodexOptions;
pub(crate) use overrides::Overrides;
pub use retry::RetryPolicy;
pub(crate) use thread::PriorUsage;
pub use thread::ThreadOptions;
pub use turn::TurnOptions;
pub use values::{ApprovalPolicy, CyberAccessProgram, ReasoningEffort, SandboxMode, WebSearchMode};
