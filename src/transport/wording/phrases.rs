//! The phrases to look for, in lower case and with straight apostrophes.
//!
//! The CLI's own come from its source and from the binaries of the supported versions. The others
//! are a service's words and error codes, which the CLI passes on when it has no wording for them.

pub(super) const REFUSED: &[&str] = &[
    // The CLI's.
    "reason: content_filter",
    "flagged for possible",
    "misalignment policy",
    "inference hook blocked",
    "rejected by the content policy",
    "limited access to this content for safety reasons",
    // A service's.
    "violating our usage polic",
    "content management policy",
    "rejected as a result of our safety system",
    "content_filter",
    "content_policy_violation",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
    "inference_hook_denied",
];

/// The CLI's own words for an overflow, after which it counts the thread's tokens from zero again.
pub(super) const OUT_OF_ROOM: &str = "ran out of room in the model's context window";

pub(super) const CONTEXT_WINDOW: &[&str] = &[
    OUT_OF_ROOM,
    // A service's.
    "exceeds the context window",
    "maximum context length",
    "context_length_exceeded",
    // llama.cpp's.
    "exceeds the available context size",
    "larger than the max context size",
    "context size has been exceeded",
    "exceed_context_size_error",
];

pub(super) const USAGE_LIMIT: &[&str] = &[
    // The CLI's. The full stop tells its quota from a disk's, and from one that is per minute.
    "quota exceeded.",
    "hit your usage limit",
    "reached your usage limit",
    "out of credits",
    "hit your spend cap",
    "reached its spend limit",
    "to use codex with your chatgpt plan",
    // A service's.
    "exceeded your current quota",
    "usage limit has been reached",
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_hard_limit_reached",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    "usage_limit_reached",
    "usage_not_included",
];

/// The CLI has no credentials that it can use. All of these are its own.
pub(super) const NO_LOGIN: &[&str] = &[
    "access token could not be refreshed",
    "authentication session could not be refreshed",
    "failed to refresh token: 400",
    "failed to refresh token: 401",
    "failed to refresh token: 403",
    "not logged in. run `codex login`",
    "login is required, but",
    "api key login is disabled",
    "login is restricted to workspace",
    "gateway sign-in required",
    "aws signature has expired",
];

pub(super) const KEY_REFUSED: &[&str] = &[
    // The CLI's, for the `env_key` of a custom provider.
    "missing environment variable: `",
    // A service's.
    "incorrect api key provided",
    "authentication token is expired",
    "invalid api key",
    "invalid_api_key",
    "token_expired",
];

/// All of these are a service's.
pub(super) const MODEL_NOT_FOUND: &[&str] = &[
    "does not exist or you do not have access",
    "does not have access to model",
    "model is not supported",
    "model_not_found",
];

pub(super) const BAD_REQUEST: &[&str] = &[
    // The CLI's.
    "invalid request.",
    "image poisoning",
    "invalid image in your last message",
    "requested access program",
    "reason: max_output_tokens",
    // A service's. The first is sent as a rate limit, but no wait makes the request fit.
    "request too large for",
    "invalid prompt",
    "invalid schema for",
    "unsupported parameter",
    "unsupported value",
    "unknown parameter",
    "encrypted content",
    "no tool output found for",
    "no tool call found for",
    "does not represent a valid image",
    "invalid_request_error",
    "invalid_prompt",
    "invalid_encrypted_content",
    "invalid_json_schema",
    "invalid_image",
];

pub(super) const RATE_LIMITED: &[&str] = &[
    // The CLI's.
    "rate limit exceeded",
    "failed to refresh token: 429",
    // A service's.
    "rate limit reached",
    "too many requests",
    "rate_limit_exceeded",
];

/// All of these are the CLI's.
pub(super) const UNAVAILABLE: &[&str] = &[
    "experiencing high demand",
    "model is at capacity",
    "capacity unavailable",
    "capacity is unavailable",
    "request timed out",
    "error while reading the server response",
    "failed to refresh token: 5",
    // This also wraps each error in a stream that the CLI has no wording for, so it means an outage
    // only when no other phrase matches.
    "stream disconnected before completion",
];

/// The CLI's words for a server that it cannot even reach.
pub(super) const UNREACHABLE: &[&str] = &[
    "connection failed",
    "error sending request",
    "waiting for network",
];

/// The CLI words these as it does an outage, but they last until a setting is corrected.
pub(super) const BAD_CONNECTION_SETTINGS: &[&str] = &["builder error", "invalid peer certificate"];

pub(super) const THREAD_LOCKED: &[&str] = &[
    "already has an active writer",
    "waiting for the thread writer coordination lock",
];

pub(super) const DATABASE_LOCKED: &[&str] = &[
    "database is locked",
    "database table is locked",
    "pool timed out while waiting for an open connection",
    "timed out waiting for state db",
    "another codex process is using its local data",
];

/// What the CLI puts before an HTTP status.
pub(super) const BEFORE_STATUS: &[&str] = &[
    "unexpected status ",
    "last status: ",
    "restricted region (status ",
    "http error: ",
];

/// What a service puts before the time to wait.
pub(super) const BEFORE_WAIT: &[&str] = &[
    "try again in about",
    "try again in",
    "try again after",
    "retry in",
    "retry after",
];
