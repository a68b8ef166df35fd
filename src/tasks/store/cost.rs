//! Tokens and time together.

use serde::{Deserialize, Serialize};

/// What some of a task's work has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
#[non_exhaustive]
pub struct Cost {
    /// Its input and output tokens.
    pub tokens: u64,
    /// How long it has run.
    pub duration_ms: u64,
}
