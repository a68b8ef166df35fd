use serde::{Deserialize, Serialize};

/// Why a turn failed, as far as the CLI's message tells. The CLI gives no error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailureReason {
    /// Too many requests for now.
    RateLimited,
    /// The plan's allowance or the account's quota is used up.
    UsageLimit,
    /// The key or login was refused.
    Unauthorized,
    /// The conversation no longer fits the model.
    ContextWindow,
    /// The service refused the request as it stands.
    BadRequest,
    /// The service is overloaded, failing or out of reach.
    Unavailable,
    /// Another process is running a turn on this thread.
    ThreadLocked,
}

/// The first match wins, so what must never be retried comes first.
const PHRASES: &[(&str, FailureReason)] = &[
    ("hit your usage limit", FailureReason::UsageLimit),
    ("Quota exceeded", FailureReason::UsageLimit),
    ("insufficient_quota", FailureReason::UsageLimit),
    (
        "ran out of room in the model's context window",
        FailureReason::ContextWindow,
    ),
    ("context_length_exceeded", FailureReason::ContextWindow),
    ("unexpected status 401", FailureReason::Unauthorized),
    ("unexpected status 403", FailureReason::Unauthorized),
    ("invalid_request_error", FailureReason::BadRequest),
    ("last status: 429", FailureReason::RateLimited),
    ("Rate limit reached", FailureReason::RateLimited),
    ("last status: 5", FailureReason::Unavailable),
    ("unexpected status 5", FailureReason::Unavailable),
    ("experiencing high demand", FailureReason::Unavailable),
    ("is at capacity", FailureReason::Unavailable),
    (
        "stream disconnected before completion",
        FailureReason::Unavailable,
    ),
    ("Connection failed", FailureReason::Unavailable),
    ("already has an active writer", FailureReason::ThreadLocked),
];

impl FailureReason {
    pub(crate) fn of(message: &str) -> Option<Self> {
        PHRASES
            .iter()
            .find(|(phrase, _)| message.contains(phrase))
            .map(|&(_, reason)| reason)
    }
}
