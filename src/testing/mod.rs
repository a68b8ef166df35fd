//! Test an orchestrator without an account.
//!
//! - [`Fake`] replaces the CLI with a small program that plays a [`Script`]. It takes a millisecond
//!   a turn, and can misbehave in ways that the real one cannot be made to.
//! - [`ScriptedModel`] replaces only the model. The real CLI runs, with real commands and patches.
//!
//! The fake's program is [`fake_main`]. Give your package a binary that calls it, say
//! `src/bin/fake-codex.rs`, and pass `env!("CARGO_BIN_EXE_fake-codex")` to [`Fake::new`]:
//!
//! ```no_run
//! use codex_supervisor::testing::{Fake, Script};
//! use codex_supervisor::{Codex, ErrorKind, ThreadOptions};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let fake = Fake::new("target/debug/fake-codex")?;
//! fake.push(&Script::new().start().say("Half done.").exit(0))?;
//!
//! let thread = Codex::new(fake.codex_options())?.start_thread(ThreadOptions::new());
//! assert_eq!(thread.run("Go.").await.unwrap_err().kind(), ErrorKind::Incomplete);
//! assert_eq!(fake.calls()?[0].prompt.as_deref(), Some("Go."));
//! # Ok(()) }
//! ```

mod call;
mod fake;
mod mcp;
mod model;
mod player;
mod program;
mod records;
mod reply;
mod request;
mod script;
mod server;

pub use call::Call;
pub use fake::Fake;
pub use model::ScriptedModel;
pub use program::fake_main;
pub use reply::Reply;
pub use request::Request;
pub use script::Script;
