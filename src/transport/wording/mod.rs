//! What the CLI's messages mean. `exec` gives no error codes, and an app-server's are often vague.
//!
//! A message is in the CLI's own words, in the service's, or in both. Where it shows an HTTP
//! status, that decides, because a response body can quote anything. Otherwise its phrases do.

mod phrases;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::Value;

use crate::error::FailureReason::{
    self, BadRequest, ContextWindow, DatabaseLocked, RateLimited, Refused, ThreadLocked,
    Unauthorized, Unavailable, UsageLimit,
};

/// The first match wins, so what must never be retried comes first.
const REASONS: [(FailureReason, &[&str]); 11] = [
    (Refused, phrases::REFUSED),
    (ContextWindow, phrases::CONTEXT_WINDOW),
    (UsageLimit, phrases::USAGE_LIMIT),
    (Unauthorized, phrases::NO_LOGIN),
    (Unauthorized, phrases::KEY_REFUSED),
    (BadRequest, phrases::MODEL_NOT_FOUND),
    (BadRequest, phrases::BAD_REQUEST),
    (RateLimited, phrases::RATE_LIMITED),
    (Unavailable, phrases::UNAVAILABLE),
    (Unavailable, phrases::UNREACHABLE),
    (ThreadLocked, phrases::THREAD_LOCKED),
];

/// Nothing has been sent to the model at start-up, so the words of any other reason are about
/// something else, such as an MCP server.
const START_UP_REASONS: [(FailureReason, &[&str]); 3] = [
    (ThreadLocked, phrases::THREAD_LOCKED),
    (DatabaseLocked, phrases::DATABASE_LOCKED),
    (Unauthorized, phrases::NO_LOGIN),
];

/// The reason for a failed turn or a notice. `None` if the message is not one that we know.
pub(super) fn reason_for(message: &str) -> Option<FailureReason> {
    let message = normalize(message);
    if let Some(body) = bare_response_body(&message) {
        return Some(reason_for_bare_body(body));
    }
    if let Some(status) = http_status(&message) {
        let reason = reason_for_status(status, &message);
        // A server that turns down WebSockets may well serve HTTPS, which the CLI tries next.
        let is_transient = matches!(reason, RateLimited | Unavailable);
        if is_websocket_notice(&message) && !is_transient {
            return None;
        }
        return Some(reason);
    }
    if has_any(&message, phrases::BAD_CONNECTION_SETTINGS) {
        return None;
    }
    first_match(&message, &REASONS)
}

/// The reason for what the CLI said as it failed to start.
pub(super) fn reason_for_start_up(message: &str) -> Option<FailureReason> {
    first_match(&normalize(message), &START_UP_REASONS)
}

/// Whether the CLI counts the thread's tokens from zero after that failure. It does not if the overflow
/// is only in a service's words, which it has not understood.
pub(crate) fn resets_total(message: &str) -> bool {
    normalize(message).contains(phrases::OUT_OF_ROOM)
}

/// Whether no request got as far as the service, so that it cannot have been the prompt's fault.
#[cfg(feature = "tasks")]
pub(crate) fn is_about_connection(message: &str) -> bool {
    has_any(&normalize(message), phrases::UNREACHABLE)
}

/// Versions differ in their apostrophes, and services in their capitals.
fn normalize(message: &str) -> String {
    message.trim().to_ascii_lowercase().replace('’', "'")
}

fn has_any(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| message.contains(phrase))
}

fn first_match(message: &str, table: &[(FailureReason, &[&str])]) -> Option<FailureReason> {
    let (reason, _) = table
        .iter()
        .find(|(_, phrases)| has_any(message, phrases))?;
    Some(*reason)
}

/// For HTTP 400 the CLI shows no status, only the body: JSON, a proxy's page, or nothing at all.
fn bare_response_body(message: &str) -> Option<&str> {
    let body = message
        .strip_prefix("error running remote compact task: ")
        .unwrap_or(message);
    let is_body = body.is_empty() || body.starts_with(['{', '<']);
    is_body.then_some(body)
}

fn reason_for_bare_body(body: &str) -> FailureReason {
    // The text of such an error often quotes the request. So only its code and type are trusted to
    // blame the account, which stops other turns too.
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    for field in ["code", "type"] {
        let code = json["error"][field].as_str().unwrap_or_default();
        if let Some(reason @ (UsageLimit | Unauthorized)) = first_match(code, &REASONS) {
            return reason;
        }
    }
    reason_for_status(400, body)
}

/// The first status in the message. A later one is a quotation in the response body.
fn http_status(message: &str) -> Option<u16> {
    let statuses = phrases::BEFORE_STATUS.iter().filter_map(|lead| {
        let (before, after) = message.split_once(lead)?;
        let digits = after.split(|c: char| !c.is_ascii_digit()).next()?;
        let status: u16 = digits.parse().ok()?;
        (300..600)
            .contains(&status)
            .then_some((before.len(), status))
    });
    let (_position, status) = statuses.min()?;
    Some(status)
}

/// The body's words count only where the status has several meanings, to choose among them.
pub(super) fn reason_for_status(status: u16, message: &str) -> FailureReason {
    match (status, first_match(message, &REASONS)) {
        (401 | 407, _) => Unauthorized,
        (402, _) => UsageLimit,
        (403, Some(reason @ (Refused | UsageLimit | RateLimited))) => reason,
        // The same key may be good for the models of other threads.
        (403, _) if has_any(message, phrases::MODEL_NOT_FOUND) => BadRequest,
        (403, _) => Unauthorized,
        (408 | 500.., _) => Unavailable,
        (429, Some(UsageLimit)) => UsageLimit,
        (429, _) => RateLimited,
        (_, Some(reason @ (Refused | ContextWindow))) => reason,
        _ => BadRequest,
    }
}

fn is_websocket_notice(message: &str) -> bool {
    message.starts_with("falling back from websockets")
        || (message.starts_with("reconnecting") && message.contains(", url: ws"))
}

/// The wait that a message asks for, as in "try again in 1m30s". The service chooses it, so it can
/// be of any length.
pub(crate) fn retry_after(message: &str) -> Option<Duration> {
    let message = normalize(message);
    phrases::BEFORE_WAIT.iter().find_map(|lead| {
        let (_, after) = message.split_once(lead)?;
        leading_duration(after)
    })
}

/// Adds up the amounts at the start of the text, as in "2 hours and 5 minutes".
fn leading_duration(mut text: &str) -> Option<Duration> {
    let mut total = None;
    while let Some((amount, rest)) = leading_amount(text) {
        total = Some(amount.saturating_add(total.unwrap_or_default()));
        let rest = rest.trim_start_matches([' ', ',']);
        text = rest.strip_prefix("and ").unwrap_or(rest);
    }
    total
}

/// Reads one number and its unit, and returns what follows them too.
fn leading_amount(text: &str) -> Option<(Duration, &str)> {
    let (number, rest) = split_while(text.trim_start(), |c| c.is_ascii_digit() || c == '.');
    let (unit, rest) = split_while(rest.trim_start(), |c| c.is_ascii_alphabetic());
    let number: f64 = number.parse().ok()?;
    let unit_seconds = match unit {
        "ms" | "millisecond" | "milliseconds" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return None,
    };
    let amount = Duration::try_from_secs_f64(number * unit_seconds).ok()?;
    Some((amount, rest))
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    let end = text.find(|c| !belongs(c)).unwrap_or(text.len());
    text.split_at(end)
}
