//! Turns wait out an outage or a rate limit together.

use std::time::{Duration, Instant};

use codex_supervisor::testing::Script;
use codex_supervisor::{ErrorKind, RetryPolicy, TurnOptions};
use serde_json::json;

use crate::cli::{cli, with_tasks};
use crate::rig::{Rig, assert_error, run, run_with, start, start_with, started};
use crate::support::{PATIENCE, wait_until};

const OVERLOADED: &str = "Selected model is at capacity.";

/// One attempt, besides those in an outage of up to that long.
fn policy(limit: Duration) -> RetryPolicy {
    RetryPolicy::new(1)
        .initial_backoff(Duration::from_millis(1))
        .max_backoff(Duration::from_millis(5))
        .wait_out_outages(limit)
}

fn waiting_out(limit: Duration) -> TurnOptions {
    TurnOptions::new().retry(policy(limit))
}

#[test]
fn failures_in_an_outage_use_up_no_attempts_and_do_not_pile_the_prompt_up() {
    let rig = Rig::new();
    rig.push((0..3).flat_map(|_| [started().fail(OVERLOADED), started().rate_limit()]));
    let turn = run_with(&rig.thread, "task", waiting_out(PATIENCE)).unwrap();
    assert_eq!((turn.final_response(), turn.attempts()), ("task", 7));
    assert!(rig.calls().iter().all(|call| call.resumed().is_none()));

    rig.push([started().fail(OVERLOADED)]);
    let next = run_with(&rig.thread, "next", waiting_out(PATIENCE)).unwrap();
    assert_eq!(
        (next.final_response(), next.thread_id()),
        ("next", turn.thread_id())
    );
}

#[test]
fn one_turn_tries_the_service_and_the_others_start_once_the_model_has_answered_it() {
    let rig = Rig::new();
    let probe = started()
        .wait_for(rig.path("back"))
        .say("back")
        .wait_for(rig.path("end"));
    rig.push([started().fail(OVERLOADED), probe.complete()]);
    let first = start_with(&rig.thread, "first", waiting_out(PATIENCE));
    wait_until("it tries again", || rig.prompts().len() == 2);

    let others: Vec<_> = (0..5)
        .map(|_| start(&rig.another_thread(), &Script::answer("ok")))
        .collect();
    // Were they not held back, they would start beside the turns of this other client.
    let other_client = Rig::new();
    for _ in 0..3 {
        run(&other_client.thread, "free").unwrap();
    }
    assert_eq!(rig.calls().len(), 2);

    rig.open("back");
    for turn in others {
        turn.wait_blocking().unwrap();
    }
    assert!(first.is_running());
    rig.open("end");
    rig.finish(&first).unwrap();
}

#[test]
fn a_turn_that_always_fails_does_not_keep_the_others_waiting() {
    let rig = Rig::new();
    let failing = start_with(
        &rig.thread,
        started().fail(OVERLOADED).to_prompt(),
        waiting_out(100 * PATIENCE),
    );
    wait_until("it has failed", || rig.calls().len() > 1);
    run(&rig.another_thread(), "other").unwrap();
    failing.cancel();
    // Once another turn is answered this is no outage, so the retries may run out before the cancel.
    let kind = rig.finish(&failing).unwrap_err().kind();
    assert!(
        matches!(kind, ErrorKind::Cancelled | ErrorKind::TurnFailed),
        "{kind:?}"
    );
}

#[test]
fn an_outage_past_the_limit_fails_the_turn_and_blocks_no_later_one() {
    let rig = Rig::new();
    // In the second, the stream breaks off each time the model has begun.
    for script in [started(), started().say("half")] {
        let prompt = script.fail(OVERLOADED).to_prompt();
        let policy = policy(Duration::from_millis(50)).continuation_prompt(&prompt);
        let outcome = run_with(&rig.thread, prompt, TurnOptions::new().retry(policy));
        assert!(assert_error(outcome, ErrorKind::TurnFailed, "capacity").attempts() > 1);
    }
    rig.assert_clean();
}

#[test]
fn the_wait_that_the_service_asks_for_is_obeyed_however_long() {
    let rig = Rig::new();
    let limited =
        |wait| started().fail(&format!("Rate limit reached. Please try again in {wait}."));
    rig.push([limited("300ms")]);
    let asked_at = Instant::now();
    run_with(&rig.thread, "task", waiting_out(PATIENCE)).unwrap();
    assert!(asked_at.elapsed() >= Duration::from_millis(300));

    rig.push([limited("9999999999999 days")]);
    let turn = start_with(&rig.thread, "task", waiting_out(Duration::MAX));
    rig.wait_for_backoff();
    turn.cancel();
    assert_error(turn.wait_blocking(), ErrorKind::Cancelled, "");
}

#[test]
fn a_run_waits_out_an_outage_unless_it_is_given_a_number_of_retries() {
    let rig = with_tasks([json!({"name": "t", "prompt": "task"})]);
    rig.push([started().fail(OVERLOADED), started().fail(OVERLOADED)]);
    let ran = cli(&rig, "run tasks.jsonl --retries 0").exits(1, "capacity");
    assert_eq!(ran.column("attempts"), [1]);
    cli(&rig, "run tasks.jsonl")
        .exits(0, "warning: all turns wait until the service answers again");
}

#[test]
fn one_turns_failures_are_no_outage_while_others_are_answered() {
    let rig = Rig::new();
    // The test would not end if the other turn had to wait out this pause.
    let pause = 100 * PATIENCE;
    let policy = policy(pause).initial_backoff(pause).max_backoff(pause);
    let script = started().wait_for(rig.path("answered")).fail(OVERLOADED);
    let failing = start_with(
        &rig.thread,
        script.to_prompt(),
        TurnOptions::new().retry(policy),
    );
    wait_until("it has begun", || rig.prompts().len() == 1);
    run(&rig.another_thread(), "answered").unwrap();
    rig.open("answered");

    assert_error(failing.wait_blocking(), ErrorKind::TurnFailed, "capacity");
    run(&rig.another_thread(), "not held back").unwrap();
}

#[test]
fn an_absent_server_halts_a_list() {
    let notice = json!({"type": "error", "message": "Reconnecting... waiting for network"});
    let prompt = started()
        .stdout(format!("{notice}\n"), 1)
        .hang()
        .to_prompt();
    let tasks = (0..8).map(|number| json!({"name": format!("t{number}"), "prompt": prompt}));
    let rig = with_tasks(tasks);
    let ran = cli(&rig, "run tasks.jsonl -j 1 --timeout 1s").exits(4, "waiting for network");
    assert_eq!(ran.column("error-reason")[..3], ["unavailable"; 3]);
    assert_eq!(rig.calls().len(), 3);
}
