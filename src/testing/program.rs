//! The program of the fake CLI, which picks what to play by its first argument.

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::player::Player;
use super::{mcp, server};

/// The whole `main` of a fake CLI. Unlike the rest of this crate, it prints and handles signals.
///
/// Called with the single argument `mcp`, it is an MCP server instead, with one read-only tool:
/// `echo`. As `sandbox`, it runs the command with no sandbox at all.
pub fn fake_main() -> ExitCode {
    let subcommand = env::args_os().nth(1).unwrap_or_default();
    let result = match subcommand.to_str() {
        Some("mcp") => mcp::serve(),
        Some("app-server") => server::serve(),
        Some("--version") => writeln!(io::stdout(), "codex-fake").map(|()| ExitCode::SUCCESS),
        Some("sandbox") => Err(run_without_sandbox()),
        _ => Player::new().and_then(Player::play),
    };
    match result {
        Ok(code) => code,
        Err(cause) => {
            let _ = writeln!(io::stderr(), "Error: the fake CLI failed: {cause}");
            ExitCode::from(101)
        }
    }
}

/// Becomes the command that follows `--`, and returns only if it cannot.
fn run_without_sandbox() -> io::Error {
    let mut args = env::args_os().skip_while(|arg| arg != "--").skip(1);
    Command::new(args.next().unwrap_or_default())
        .args(args)
        .exec()
}
