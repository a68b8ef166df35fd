//! The reason that a failure gets, what follows from it, and what a start-up error says.

use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{Error, FailureReason, RetryPolicy, TurnOptions};

use crate::rig::{Rig, run_with, started};

const LOCKED: &str = "Error: failed to initialize state runtime: (code: 5) database is locked\n";
const EXPIRED: &str = "Your access token could not be refreshed. Please log out and sign in again.";
const LOG_RECORD: &str = "2026-01-31T09:00:00.000000Z ERROR codex_core::session:";

fn retrying_once() -> TurnOptions {
    TurnOptions::new().retry(RetryPolicy::new(2).initial_backoff(Duration::from_millis(1)))
}

fn start_up_error(stderr: &str) -> Error {
    let script = Script::new().stderr(stderr, 1).exit(1);
    Rig::new().play(script).unwrap_err()
}

#[test]
fn a_passing_fault_is_retried() {
    let messages = [
        "rate limit exceeded: Slow down.",
        "unexpected status 408 Request Timeout: the upload took too long",
        "Flex capacity unavailable.",
    ];
    for message in messages {
        let rig = Rig::new();
        rig.push([started().fail(message), Script::answer("ok")]);
        let turn = run_with(&rig.thread, "go", retrying_once()).unwrap();
        assert_eq!(turn.attempts(), 2, "{message}");
    }
}

#[test]
fn a_content_filter_is_a_refusal_and_is_not_retried() {
    let rig = Rig::new();
    rig.push([started().fail(
        "stream disconnected before completion: \
         Incomplete response returned, reason: content_filter",
    )]);
    let error = run_with(&rig.thread, "go", retrying_once()).unwrap_err();
    assert_eq!(error.reason(), Some(FailureReason::Refused));
    assert_eq!(error.attempts(), 1);
}

#[test]
fn a_locked_database_is_retried_with_the_original_prompt() {
    let reason = start_up_error(LOCKED).reason();
    assert_eq!(reason, Some(FailureReason::DatabaseLocked));

    let rig = Rig::new();
    rig.push([Script::new().stderr(LOCKED, 1).exit(1), Script::answer("")]);
    let turn = run_with(&rig.thread, "go", retrying_once()).unwrap();
    assert_eq!(turn.attempts(), 2);
    assert_eq!(rig.prompts().last().unwrap(), "go");
}

#[test]
fn an_expired_login_at_start_up_is_unauthorized() {
    let error = start_up_error(&format!("Error: cannot load\n\nCaused by:\n  {EXPIRED}\n"));
    assert_eq!(error.reason(), Some(FailureReason::Unauthorized));
}

#[test]
fn a_failure_that_did_not_stop_the_start_up_gives_no_reason() {
    let cases = [
        format!("{LOG_RECORD} {EXPIRED}\nError: bad config\n"),
        format!("{LOG_RECORD} database is locked\nError: bad config\n"),
        "Error: required MCP servers failed to initialize: unexpected status 401\n".to_owned(),
    ];
    for stderr in cases {
        assert_eq!(start_up_error(&stderr).reason(), None, "{stderr}");
    }
}

#[test]
fn a_start_up_error_keeps_all_its_lines_and_no_routine_ones() {
    let explanation = "Error loading config.toml:\nconfig.toml:2:1: duplicate key\n  |\n- a hint";
    let error = start_up_error(&format!(
        "Reading prompt from stdin...\nWARNING: approvals\n- a remedy\n{LOG_RECORD} before\n\
         {explanation}\n\n{LOG_RECORD} after\nStack backtrace:\n  0: main\n"
    ));
    let expected = format!("codex ended with exit status: 1: {explanation}");
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_long_start_up_error_is_cut_at_its_end_and_not_crowded_out() {
    let noise = "noise\n".repeat(500);
    let error = start_up_error(&format!("{noise}Error: the cause\nthe place\n{noise}"));
    let message = error.to_string();
    assert!(message.contains("Error: the cause\nthe place"), "{message}");
    assert!(message.len() < 2100);
}

#[test]
fn a_start_up_that_leaves_only_logs_quotes_the_last() {
    let error = start_up_error(&format!("{LOG_RECORD} first\n{LOG_RECORD} last\n"));
    assert!(error.to_string().ends_with("last"), "{error}");
}
