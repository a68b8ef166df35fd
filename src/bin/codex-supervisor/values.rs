//! Parsers for the values of flags that several commands have.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use codex_supervisor::SandboxMode;

const SANDBOXES: [SandboxMode; 3] = [
    SandboxMode::ReadOnly,
    SandboxMode::WorkspaceWrite,
    SandboxMode::DangerFullAccess,
];

pub(crate) fn sandbox_parser() -> impl TypedValueParser<Value = SandboxMode> {
    PossibleValuesParser::new(SANDBOXES.map(|mode| mode.as_str())).try_map(|name| {
        SANDBOXES
            .into_iter()
            .find(|mode| mode.as_str() == name)
            .ok_or("no such mode")
    })
}

pub(crate) fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be longer than zero");
    Ok(duration)
}
