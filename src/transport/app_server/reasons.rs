//! What a server's error codes and refusals mean.

use serde_json::Value;

use super::wire::Refusal;
use crate::error::{Error, ErrorKind, FailureReason};
use crate::secrets::{Secrets, shorten};
use crate::transport::cli::exit::{MAX_MESSAGE_CHARS, is_thread_lost};
use crate::transport::wording::{reason_for, reason_for_start_up, reason_for_status};

/// The reason for a failed turn, from its `codexErrorInfo` and, where that says nothing, its message.
pub(super) fn reason_for_code(code: &Value, message: &str) -> Option<FailureReason> {
    use FailureReason::*;

    // A code that is an object has one entry, which may hold the HTTP status.
    let details = code.as_object().and_then(|code| code.values().next());
    let status = details.and_then(|details| details["httpStatusCode"].as_u64());
    if let Some(Ok(status @ 300..)) = status.map(u16::try_from) {
        return Some(reason_for_status(status, &message.to_ascii_lowercase()));
    }
    let reason = match code.as_str().unwrap_or_default() {
        "contextWindowExceeded" => ContextWindow,
        "rateLimitExceeded" => RateLimited,
        "usageLimitExceeded"
        | "apiKeySpendLimitExceeded"
        | "organizationSpendLimitExceeded"
        | "projectSpendLimitExceeded" => UsageLimit,
        "flexUnavailable"
        | "internalServerError"
        | "policyCapacityUnavailable"
        | "serverOverloaded" => Unavailable,
        "bioPolicy" | "cyberPolicy" | "inferenceHookDenied" | "misalignmentPolicyViolation" => {
            Refused
        }
        "badRequest" | "modelNotFound" => BadRequest,
        "unauthorized" => Unauthorized,
        _ => return reason_for(message),
    };
    Some(reason)
}

/// The error that `exec` would have exited with, had it been refused this call.
pub(super) fn refused(method: &str, refusal: Refusal, secrets: &Secrets) -> Error {
    let mut cause = refusal.message;
    secrets.redact(&mut cause);
    let message = format!(
        "codex refused {method}: {}",
        shorten(&cause, MAX_MESSAGE_CHARS)
    );
    let is_no_id = cause.contains("invalid session id") || cause.contains("invalid thread id");
    if is_no_id || is_thread_lost(&cause) {
        return Error::new(ErrorKind::ThreadNotFound, message);
    }
    Error::new(ErrorKind::Exit, message).with_reason(reason_for_start_up(&cause))
}

/// The error for a request of the user's own.
pub(super) fn refused_request(method: &str, refusal: Refusal, secrets: &Secrets) -> Error {
    // A server looks for a thread that it is to read in its files too, whatever these words say.
    let is_missing = refusal.message.starts_with("thread not loaded") && method == "thread/read";
    let error = refused(method, refusal, secrets);
    let kind = if is_missing || error.kind() == ErrorKind::ThreadNotFound {
        ErrorKind::ThreadNotFound
    } else {
        ErrorKind::RequestRefused
    };
    Error::new(kind, error.to_string()).with_reason(error.reason())
}

/// The error for the turns of a server that we have killed.
pub(super) fn lost(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Exit, message).with_reason(Some(FailureReason::ServerLost))
}

#[cfg(test)]
mod tests {
    use FailureReason::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_code_outranks_the_message_unless_it_says_nothing() {
        let http = |status| json!({"httpConnectionFailed": {"httpStatusCode": status}});
        let rate_limit = "exceeded retry limit, last status: 429 Too Many Requests";
        for (code, message, reason) in [
            (json!("usageLimitExceeded"), rate_limit, Some(UsageLimit)),
            (json!("serverOverloaded"), "New words.", Some(Unavailable)),
            (http(json!(401)), "New words.", Some(Unauthorized)),
            (http(json!(503)), rate_limit, Some(Unavailable)),
            (http(json!(null)), rate_limit, Some(RateLimited)),
            (json!("other"), rate_limit, Some(RateLimited)),
            (json!("aNewCode"), rate_limit, Some(RateLimited)),
            (json!(null), "New words.", None),
        ] {
            assert_eq!(reason_for_code(&code, message), reason, "{code}");
        }
    }
}
