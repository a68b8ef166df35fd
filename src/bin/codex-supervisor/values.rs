//! Parsers for the values of flags that several commands have.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use codex_supervisor::SandboxMode;

pub(crate) const STATE_VARIABLE: &str = "CODEX_SUPERVISOR_STATE";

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

/// A whole number such as `2000000`, `2,000,000`, `500k` or `1.5M`.
pub(crate) fn count<T: TryFrom<u128>>(text: &str) -> Result<T, &'static str> {
    const FORMS: &str = "write a whole number, such as 1200, 500k or 1.5M";
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let zeros: usize = match &*text.trim()[number.len()..].to_lowercase() {
        "" => 0,
        "k" => 3,
        "m" => 6,
        "b" | "g" => 9,
        _ => return Err(FORMS),
    };
    let (whole, fraction) = number
        .trim_end()
        .split_once('.')
        .unwrap_or((number.trim_end(), ""));
    // In much of the world, `1,5M` is one and a half, and `1.200k` is 1,200,000.
    let has_odd_group = whole.split(',').skip(1).any(|group| group.len() != 3);
    let may_be_misread = fraction.len() == 3 || (zeros > 0 && whole.contains(','));
    let zeros = zeros
        .checked_sub(fraction.len())
        .filter(|_| !whole.is_empty() && !has_odd_group && !may_be_misread);
    let digits = whole.replace([',', '_'], "") + fraction + &"0".repeat(zeros.ok_or(FORMS)?);
    let number: u128 = digits.parse().map_err(|_| FORMS)?;
    number.try_into().map_err(|_| "it is too large")
}
