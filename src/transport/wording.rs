//! What the CLI's messages mean. It gives no error codes.

use crate::error::FailureReason;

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

/// `None` if the message is not one that we know.
pub(super) fn reason_for(message: &str) -> Option<FailureReason> {
    let (_, reason) = PHRASES
        .iter()
        .find(|(phrase, _)| message.contains(phrase))?;
    Some(*reason)
}
