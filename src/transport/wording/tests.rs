use super::*;

const STREAM: &str = "stream disconnected before completion";

/// Checks each message as it stands, and inside the notice that the CLI gives before a retry.
#[track_caller]
fn assert_reason(reason: FailureReason, messages: &[&str]) {
    for message in messages {
        assert_eq!(reason_for(message), Some(reason), "{message}");
        let notice = format!("Reconnecting... 2/5 ({message})");
        assert_eq!(reason_for(&notice), Some(reason), "{notice}");
    }
}

#[test]
fn limits_of_credit_spend_and_plan_are_usage_limits() {
    let messages = [
        "You’ve hit your usage limit. Try again at 3:05 PM.",
        "You've hit your usage limit for a-model. Switch to another model now, or try again later.",
        "Your workspace is out of credits. Add credits to continue.",
        "You hit your spend cap set in your workspace. Increase your spend cap to continue.",
        "Your API project has reached its spend limit.",
        "Quota exceeded. Check your plan and billing details.",
        "To use Codex with your ChatGPT plan, upgrade to Plus: https://chatgpt.com/explore/plus.",
    ];
    assert_reason(UsageLimit, &messages);
}

#[test]
fn a_login_that_is_expired_missing_or_blocked_is_unauthorized() {
    let messages = [
        "Your access token could not be refreshed because your refresh token was revoked.",
        "Your authentication session could not be refreshed automatically.",
        "Failed to refresh token: 400 Bad Request: invalid_grant",
        "Gateway sign-in required. Choose Sign in or Reconnect, then retry your request",
        "Missing environment variable: `GATEWAY_API_KEY`.",
        "Access blocked by Cloudflare. This usually happens when connecting from a restricted \
         region (status 403 Forbidden), url: https://example.com/v1/responses",
    ];
    assert_reason(Unauthorized, &messages);
}

#[test]
fn capacity_timeouts_and_lost_connections_are_outages() {
    let messages = [
        "Selected model is at capacity. Please try a different model.",
        "Flex capacity unavailable.",
        "Policy-restricted capacity is unavailable. Please try again later.",
        "We're currently experiencing high demand, which may cause temporary errors.",
        "request timed out",
        "Connection failed: error sending request",
        "Error while reading the server response: error decoding response body",
        "Failed to refresh token: 503 Service Unavailable",
    ];
    assert_reason(Unavailable, &messages);
}

#[test]
fn a_policy_stop_is_a_refusal() {
    let messages = [
        "This request has been flagged for possible cybersecurity risk.",
        "This content was flagged for possible biological risk.",
        "This request was blocked due to a misalignment policy violation.",
        "Your workspace inference hook blocked this request.",
        "The input was rejected by the content policy.",
        "Invalid prompt: your prompt was flagged as potentially violating our usage policy.",
    ];
    assert_reason(Refused, &messages);
}

#[test]
fn a_rate_limit_is_retried_unless_the_request_can_never_fit() {
    assert_reason(RateLimited, &["rate limit exceeded: Slow down."]);
    let too_large = "rate limit exceeded: Request too large for a-model on tokens per min (TPM)";
    assert_reason(BadRequest, &[too_large]);
}

#[test]
fn an_error_in_a_stream_is_an_outage_only_if_it_says_nothing_else() {
    let incomplete = |cause| format!("Incomplete response returned, reason: {cause}");
    let cases = [
        ("idle timeout waiting for SSE", Unavailable),
        ("An error occurred while processing it.", Unavailable),
        ("the gateway's database is locked", Unavailable),
        ("Rate limit reached for a-model.", RateLimited),
        (&incomplete("content_filter"), Refused),
        (&incomplete("max_output_tokens"), BadRequest),
        ("This was flagged for possible biological risk.", Refused),
        ("Your input exceeds the context window.", ContextWindow),
        ("You exceeded your current quota.", UsageLimit),
        ("Incorrect API key provided.", Unauthorized),
        ("Project `p` does not have access to model `m`", BadRequest),
        ("The encrypted content could not be verified.", BadRequest),
    ];
    for (cause, reason) in cases {
        assert_reason(reason, &[&format!("{STREAM}: {cause}")]);
    }
}

#[test]
fn every_status_has_the_reason_of_its_class() {
    for status in 300..600 {
        let reason = match status {
            401 | 403 | 407 => Unauthorized,
            402 => UsageLimit,
            429 => RateLimited,
            408 | 500.. => Unavailable,
            _ => BadRequest,
        };
        let unexpected = format!("unexpected status {status} Text: <html>A page</html>");
        let exhausted = format!("exceeded retry limit, last status: {status} Text");
        assert_reason(reason, &[&unexpected, &exhausted]);
    }
}

#[test]
fn a_body_only_chooses_among_the_meanings_of_its_status() {
    let cases = [
        (502, "invalid_request_error", Unavailable),
        (503, "Quota exceeded.", Unavailable),
        (502, "unexpected status 401", Unavailable),
        (404, "last status: 503", BadRequest),
        (404, "Connection failed", BadRequest),
        (422, "insufficient_quota", BadRequest),
        (401, "Rate limit reached", Unauthorized),
        (403, "invalid_request_error", Unauthorized),
        (403, "You exceeded your current quota", UsageLimit),
        (403, "Your workspace inference hook blocked this", Refused),
        (403, "Project `p` does not have access to model", BadRequest),
        (413, "The maximum context length is 8192", ContextWindow),
        (429, "insufficient_quota", UsageLimit),
        (429, "Quota exceeded for requests a minute", RateLimited),
    ];
    for (status, body, reason) in cases {
        let message = format!("unexpected status {status} Text: {body}");
        assert_reason(reason, &[&message]);
    }
}

#[test]
fn a_bare_body_is_a_bad_request_unless_it_names_a_narrower_cause() {
    let cases = [
        ("anything", "unexpected status 503", BadRequest),
        ("anything", "Rate limit reached", BadRequest),
        ("anything", "no field insufficient_quota", BadRequest),
        ("context_length_exceeded", "no", ContextWindow),
        ("content_filter", "no", Refused),
        ("billing_hard_limit_reached", "no", UsageLimit),
        ("invalid_api_key", "no", Unauthorized),
    ];
    for (code, message, reason) in cases {
        let body = serde_json::json!({"error": {"code": code, "message": message}}).to_string();
        assert_eq!(reason_for(&body), Some(reason), "{body}");
    }
    let others = [
        "",
        "<html>Request timed out</html>",
        r#"{"error": "no"}"#,
        r#"Error running remote compact task: {"detail": "no"}"#,
    ];
    for body in others {
        assert_eq!(reason_for(body), Some(BadRequest), "{body}");
    }
}

#[test]
fn what_only_resembles_a_known_failure_has_no_reason() {
    let messages = [
        "the model said no",
        "Disk quota exceeded (os error 122)",
        "unexpected status 50000",
        "unexpected status é",
        "stream disconnected before completion: builder error",
        "Your account was flagged for potentially high-risk cyber activity and this request was \
         routed to another model as a fallback.",
        "Reconnecting... 2/5 (unexpected status 404 Not Found: no, url: ws://127.0.0.1/v1)",
        "Falling back from WebSockets to HTTPS transport. unexpected status 403 Forbidden: no",
    ];
    for message in messages {
        assert_eq!(reason_for(message), None, "{message}");
    }
}

#[test]
fn the_wait_that_a_message_asks_for_is_read() {
    let cases = [
        ("Please try again in 1.5s.", 1500),
        ("Please try again in 20ms. Visit the site.", 20),
        ("Reconnecting... 1/5 (try again in 1m30s)", 90_000),
        ("Try again in 35 seconds.", 35_000),
        ("try again in 2 hours 5 minutes", 7_500_000),
        ("try again in 1 day, 1 hour and 1 min", 90_060_000),
        ("try again in about 2 minutes", 120_000),
        ("try again in 5s. 3 minutes ago it worked", 5000),
        ("try again in 5s, 3 models are busy", 5000),
        ("Please retry after 6 seconds.", 6000),
        ("try again in 0s", 0),
    ];
    for (message, millis) in cases {
        let wait = Duration::from_millis(millis);
        assert_eq!(retry_after(message), Some(wait), "{message}");
    }
}

#[test]
fn a_wait_that_cannot_be_read_is_none() {
    let huge = format!("{}s", "9".repeat(400));
    let waits = ["", "a while", "5", "-5s", "1.2.3s", ".s", "5 months", "é5s"];
    for wait in waits.into_iter().chain([huge.as_str()]) {
        assert_eq!(retry_after(&format!("try again in {wait}")), None, "{wait}");
    }
    assert_eq!(retry_after("Try again at 3:05 PM."), None);
}

#[test]
fn a_sum_of_waits_does_not_overflow() {
    let message = format!("try again in {}", "10000000000000000000s ".repeat(2));
    assert_eq!(retry_after(&message), Some(Duration::MAX));
}

#[test]
fn llama_cpps_errors_have_their_reasons() {
    let overflows = [
        "request (5021 tokens) exceeds the available context size (4096 tokens), try increasing it",
        "unexpected status 400 Bad Request: input (9000 tokens) is larger than the max context size",
        "stream disconnected before completion: Context size has been exceeded.",
    ];
    assert_reason(ContextWindow, &overflows);
    assert!(!overflows.into_iter().any(resets_total));
    assert_reason(Unauthorized, &["Invalid API Key"]);
    let loading = "unexpected status 503 Service Unavailable: Loading model";
    assert_reason(Unavailable, &[loading]);
}
