//! What the account may use. See [`Codex::models`](crate::Codex::models) and
//! [`Codex::rate_limits`](crate::Codex::rate_limits).

use std::time::{Duration, SystemTime};

use crate::options::ReasoningEffort;

/// A model that a thread can have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Model {
    /// What to give [`ThreadOptions::model`](crate::ThreadOptions::model).
    pub name: String,
    /// Its name for people.
    pub display_name: String,
    /// What it is good for.
    pub description: String,
    /// Whether a thread gets it if nothing names a model.
    pub is_default: bool,
    /// Whether the CLI's own picker leaves it out.
    pub is_hidden: bool,
    /// The efforts that it takes.
    pub efforts: Vec<ReasoningEffort>,
    /// The effort that it has if nothing names one.
    pub default_effort: ReasoningEffort,
}

/// How much of its plan's allowance an account has used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimits {
    /// The CLI's word for the plan, such as `plus`.
    pub plan: Option<String>,
    /// The shorter window, such as five hours.
    pub primary: Option<RateLimitWindow>,
    /// The longer window, such as a week.
    pub secondary: Option<RateLimitWindow>,
}

/// One allowance of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimitWindow {
    /// How much of it is used, from 0 to 100.
    pub used_percent: u32,
    /// The time that it is for.
    pub length: Option<Duration>,
    /// When it begins anew.
    pub resets_at: Option<SystemTime>,
}
