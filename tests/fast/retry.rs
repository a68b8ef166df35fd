use std::fs;
use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{
    ErrorKind, FailureReason, Input, RetryPolicy, ThreadOptions, TurnHandle, TurnOptions,
};
use serde_json::json;

use crate::rig::{Rig, assert_error, run, run_with, start_with, started};
use crate::support::{PATIENCE, PNG};

const RATE_LIMIT: &str = "exceeded retry limit, last status: 429 Too Many Requests";
const OVERLOADED: &str = "Selected model is at capacity.";

fn quickly(attempts: u32) -> RetryPolicy {
    RetryPolicy::new(attempts).initial_backoff(Duration::from_millis(1))
}

/// A turn that has failed once with that message, and would wait for hours.
fn backing_off(rig: &Rig, message: &str) -> TurnHandle {
    let policy = RetryPolicy::new(2)
        .initial_backoff(100 * PATIENCE)
        .max_backoff(Duration::MAX);
    let turn = start_with(
        &rig.thread,
        started().fail(message).to_prompt(),
        TurnOptions::new().retry(policy),
    );
    rig.wait_for_backoff();
    turn
}

#[test]
fn a_retry_continues_the_thread_with_the_same_schema_and_subscribers_see_one_ending() {
    let rig = Rig::new();
    fs::write(rig.path("i.png"), PNG).unwrap();
    rig.push([
        started().say("early").fail(RATE_LIMIT),
        started().fail(OVERLOADED),
        started().complete(),
    ]);
    let options = TurnOptions::new()
        .output_schema(json!({"a": 1}))
        .retry(quickly(3).continuation_prompt("go on"));
    let turn = run_with(
        &rig.thread,
        Input::from("task").local_image(rig.path("i.png")),
        options,
    )
    .unwrap();

    assert_eq!(
        (turn.attempts(), turn.items().len(), turn.final_response()),
        (3, 1, "")
    );
    assert_eq!(turn.usage(), Some(turn.thread_usage()));
    assert_eq!(rig.prompts(), ["task", "go on", "go on"]);
    for call in &rig.calls()[1..] {
        assert_eq!(
            (call.resumed(), &call.schema),
            (
                turn.thread_id().map(|id| id.as_str()),
                &Some(json!({"a": 1}))
            )
        );
        assert!(call.values_of("--image").is_empty());
    }
    let mut attempts: Vec<_> = rig
        .deliveries()
        .iter()
        .map(|it| (it.attempt(), it.outcome().is_some()))
        .collect();
    attempts.dedup();
    assert_eq!(attempts, [(1, false), (2, false), (3, false), (3, true)]);
    rig.assert_clean();
}

#[test]
fn a_locked_thread_is_retried_with_the_original_prompt() {
    let rig = Rig::new().on_thread(|codex| codex.resume_thread("t", ThreadOptions::new()));
    rig.push([Script::new()
        .stderr("Error: thread t already has an active writer\n", 1)
        .exit(1)]);
    let turn = run_with(&rig.thread, "task", TurnOptions::new().retry(quickly(2))).unwrap();
    assert_eq!((turn.final_response(), turn.attempts()), ("task", 2));
}

#[test]
fn what_the_holder_of_the_lock_used_is_not_charged() {
    let rig = Rig::new();
    run_with(&rig.thread, "first", TurnOptions::new()).unwrap();
    rig.push([Script::new()
        .stderr("Error: thread t already has an active writer\n", 1)
        .exit(1)]);
    let turn = run_with(&rig.thread, "task", TurnOptions::new().retry(quickly(2))).unwrap();
    let spend = rig.thread.spend();
    assert_eq!(
        (turn.usage(), spend.usage.total_tokens(), spend.unmetered),
        (None, 110, 1)
    );
}

#[test]
fn a_stall_is_retried() {
    let rig = Rig::new();
    let options = TurnOptions::new()
        .stall_timeout(Duration::from_millis(50))
        .retry(quickly(3));
    rig.push([0, 1, 2].map(|_| Script::new().hang()));
    assert_eq!(
        assert_error(
            run_with(&rig.thread, "task", options),
            ErrorKind::Stalled,
            ""
        )
        .attempts(),
        3
    );
}

#[test]
fn the_last_failure_is_the_outcome() {
    let rig = Rig::new();
    rig.push([
        started().say("half").fail(OVERLOADED),
        started().fail(RATE_LIMIT),
    ]);
    let error = run_with(&rig.thread, "task", TurnOptions::new().retry(quickly(2))).unwrap_err();
    assert_eq!(
        (error.reason(), error.attempts()),
        (Some(FailureReason::RateLimited), 2)
    );
    assert_eq!(
        rig.prompts(),
        ["task", RetryPolicy::DEFAULT_CONTINUATION_PROMPT]
    );
}

#[test]
fn what_will_not_pass_is_not_retried() {
    let messages = [
        "unexpected status 401 Unauthorized",
        "You’ve hit your usage limit.",
        "Codex ran out of room in the model's context window.",
        r#"{"error": {"type": "invalid_request_error", "message": "Connection failed"}}"#,
        "something new",
    ];
    let others = [
        started().complete().fail(RATE_LIMIT),
        started().exit(1),
        started(),
        started().line("oops"),
    ];
    let rig = Rig::new();
    for script in messages
        .iter()
        .map(|message| started().fail(message))
        .chain(others)
    {
        let error = run_with(
            &rig.thread,
            script.to_prompt(),
            TurnOptions::new().retry(quickly(5)),
        )
        .unwrap_err();
        assert_eq!(error.attempts(), 1, "{error}");
    }
    assert_eq!(
        run(&rig.thread, started().fail(RATE_LIMIT).to_prompt())
            .unwrap_err()
            .attempts(),
        1
    );
}

#[test]
fn a_turn_in_backoff_gives_up_its_slot_and_can_be_cancelled() {
    let rig = Rig::with(|options| options.max_running_turns(1));
    let turn = backing_off(&rig, OVERLOADED);
    run(&rig.another_thread(), "meanwhile").unwrap();
    assert_error(run(&rig.thread, "busy"), ErrorKind::Busy, "");
    turn.cancel();
    assert_error(rig.finish(&turn), ErrorKind::Cancelled, "");
}

#[test]
fn a_rate_limit_holds_back_other_starts_on_that_client_only() {
    let (rig, other) = (Rig::new(), Rig::new());
    let _limited = backing_off(&rig, RATE_LIMIT);
    let held = start_with(&rig.another_thread(), "held", TurnOptions::new());
    (0..3).for_each(|_| drop(run(&other.thread, "free").unwrap()));
    held.cancel();
    assert_eq!(
        assert_error(held.wait_blocking(), ErrorKind::Cancelled, "").attempts(),
        0
    );
}

#[test]
fn a_retry_comes_before_the_turns_that_were_asked_for_after_it() {
    let rig = Rig::with(|options| options.max_running_turns(1));
    rig.push([started()
        .wait_for(rig.path("go"))
        .say("half")
        .fail(OVERLOADED)]);
    let policy = RetryPolicy::new(2)
        .initial_backoff(Duration::ZERO)
        .continuation_prompt("retry");
    let retried = start_with(&rig.thread, "first", TurnOptions::new().retry(policy));
    let later: Vec<_> = (0..30)
        .map(|_| start_with(&rig.another_thread(), "later", TurnOptions::new()))
        .collect();
    rig.open("go");
    later
        .iter()
        .chain([&retried])
        .for_each(|turn| drop(turn.wait_blocking().unwrap()));
    // Some pass it while it backs off.
    assert!(
        rig.prompts()
            .iter()
            .position(|prompt| prompt == "retry")
            .unwrap()
            < 30
    );
}

#[test]
fn the_original_prompt_is_sent_until_the_model_has_produced_an_item() {
    let rig = Rig::new();
    let notice =
        json!({"type": "item.completed", "item": {"id": "0", "type": "error", "message": "odd"}});
    rig.push([
        started().line(notice).fail(OVERLOADED),
        started().say("half").fail(OVERLOADED),
        started().fail(OVERLOADED),
    ]);
    let options = TurnOptions::new().retry(quickly(4).continuation_prompt("go on"));
    run_with(&rig.thread, "task", options).unwrap();
    assert_eq!(rig.prompts(), ["task", "task", "go on", "go on"]);
}

#[test]
fn a_notice_that_progress_has_followed_is_not_blamed_for_a_later_stop() {
    let rig = Rig::new();
    let notice = json!({"type": "error", "message": "Reconnecting... 1/5 (unexpected status 401)"});
    let script = started().line(notice).say("working").hang();
    let options = TurnOptions::new().stall_timeout(Duration::from_millis(500));
    let error = assert_error(
        run_with(&rig.thread, script.to_prompt(), options),
        ErrorKind::Stalled,
        "",
    );
    assert!(
        error.reason().is_none() && !error.to_string().contains("401"),
        "{error}"
    );
}

#[test]
fn an_ephemeral_thread_retries_afresh_and_refuses_a_second_turn() {
    let rig =
        Rig::new().on_thread(|codex| codex.start_thread(ThreadOptions::new().ephemeral(true)));
    rig.push([started().say("half").fail(OVERLOADED)]);
    let turn = run_with(&rig.thread, "task", TurnOptions::new().retry(quickly(2))).unwrap();
    assert_eq!(
        (turn.final_response(), rig.calls()[1].resumed()),
        ("task", None)
    );
    assert_error(
        run(&rig.thread, "more"),
        ErrorKind::InvalidInput,
        "ephemeral",
    );
}
