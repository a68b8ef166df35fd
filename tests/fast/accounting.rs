//! The fake bills 100 input tokens a turn, and reports the thread's total.

use codex_supervisor::{Codex, ErrorKind, Spend, Thread, ThreadOptions, TurnOptions, Usage};

use crate::rig::{Rig, assert_error, hanging, run, start, start_with, started};

/// The input tokens of a turn, and of its thread.
fn tokens(thread: &Thread) -> (Option<u64>, u64) {
    let turn = run(thread, "go").unwrap();
    (
        turn.usage().map(|usage| usage.input_tokens),
        turn.thread_usage().input_tokens,
    )
}

fn summary(spend: Spend) -> (u64, u64) {
    (spend.usage.input_tokens, spend.unmetered)
}

fn reporting(total: u64) -> String {
    let usage = format!(
        r#"{{"type":"turn.completed","usage":{{"input_tokens":{total},"output_tokens":99}}}}"#
    );
    started().line(usage).to_prompt()
}

#[test]
fn a_turns_usage_is_its_own_share_on_every_handle() {
    let rig = Rig::new();
    assert_eq!(
        [tokens(&rig.thread), tokens(&rig.thread)],
        [(Some(100), 100), (Some(100), 200)]
    );
    let twin = rig.codex.resume_thread(
        rig.thread.id().unwrap(),
        ThreadOptions::new().prior_usage(Usage::new(7, 0)),
    );
    assert_eq!(tokens(&twin), (Some(100), 300));
    assert_eq!(
        [rig.thread.spend(), twin.spend(), rig.codex.spend()].map(summary),
        [(300, 0); 3]
    );
}

#[test]
fn a_resumed_threads_first_share_is_unknown_without_prior_usage() {
    let rig = Rig::new();
    run(&rig.thread, "go").unwrap();
    let resume = |options| {
        Codex::new(rig.fake.codex_options())
            .unwrap()
            .resume_thread(rig.thread.id().unwrap(), options)
    };

    let thread = resume(ThreadOptions::new());
    assert_eq!(
        [tokens(&thread), tokens(&thread)],
        [(None, 200), (Some(100), 300)]
    );
    assert_eq!(summary(thread.spend()), (100, 1));
    assert_eq!(
        tokens(&resume(
            ThreadOptions::new().prior_usage(Usage::new(300, 30))
        )),
        (Some(100), 400)
    );
    assert_eq!(
        tokens(&resume(
            ThreadOptions::new().prior_usage(Usage::new(9999, 0))
        )),
        (None, 500)
    );
}

#[test]
fn a_stopped_turn_is_unmetered_and_its_tokens_are_not_the_next_turns() {
    let rig = Rig::new();
    run(&rig.thread, "go").unwrap();
    let turn = start(&rig.thread, &hanging());
    rig.hear(&turn);
    turn.cancel();
    turn.wait_blocking().unwrap_err();
    assert_eq!(summary(rig.codex.spend()), (100, 1));

    assert_eq!(run(&rig.thread, reporting(450)).unwrap().usage(), None);
    assert_eq!(summary(rig.codex.spend()), (450, 1));
    assert_eq!(
        run(&rig.thread, reporting(500)).unwrap().usage(),
        Some(Usage::new(50, 0))
    );
}

#[test]
fn a_cli_that_never_began_costs_nothing_and_one_that_completed_and_crashed_is_charged() {
    let rig = Rig::new();
    run(
        &rig.thread,
        codex_supervisor::testing::Script::new().exit(1).to_prompt(),
    )
    .unwrap_err();
    run(&rig.thread, started().complete().exit(1).to_prompt()).unwrap_err();
    assert_eq!(tokens(&rig.thread), (Some(100), 200));
    assert_eq!(summary(rig.codex.spend()), (200, 0));
}

#[test]
fn a_fork_gets_its_own_id_and_is_not_charged_for_what_it_inherits() {
    let rig = Rig::new();
    run(&rig.thread, "go").unwrap();
    let source = rig.thread.id().unwrap();
    let fork = rig.codex.fork_thread(&source, ThreadOptions::new());
    run(&rig.thread, "go").unwrap();
    assert_eq!(fork.id(), None);
    assert_eq!(
        [tokens(&fork), tokens(&fork)],
        [(Some(100), 300), (Some(100), 400)]
    );

    let calls = rig.calls();
    assert!(
        calls[2]
            .args
            .ends_with(&["fork", "--", source.as_str(), "-"].map(String::from))
    );
    assert!(
        calls[3].resumed() == fork.id().as_ref().map(|id| id.as_str()) && fork.id() != Some(source)
    );
    assert_eq!(
        [fork.spend(), rig.codex.spend()].map(summary),
        [(200, 0), (400, 0)]
    );
}

#[test]
fn a_fork_of_a_running_or_unknown_thread_does_not_guess() {
    let rig = Rig::new();
    run(&rig.thread, "go").unwrap();
    let (source, other) = (
        rig.thread.id().unwrap(),
        Codex::new(rig.fake.codex_options()).unwrap(),
    );
    assert_eq!(
        tokens(&other.fork_thread(&source, ThreadOptions::new())),
        (None, 200)
    );
    let told = ThreadOptions::new().prior_usage(Usage::new(100, 10));
    assert_eq!(tokens(&other.fork_thread(&source, told)), (Some(100), 200));

    let running = start(&rig.thread, &hanging());
    rig.hear(&running);
    assert_eq!(
        tokens(&rig.codex.fork_thread(&source, ThreadOptions::new())),
        (None, 200)
    );
}

#[test]
fn the_budget_refuses_new_and_waiting_turns_once_reached() {
    let rig = Rig::with(|options| {
        options
            .token_budget(250)
            .prior_usage(Usage::new(30, 0))
            .max_running_turns(1)
    });
    run(&rig.thread, "140 used").unwrap();
    let last = start(&rig.thread, &started().wait_for(rig.path("go")).complete());
    let waiting = start_with(&rig.another_thread(), "too late", TurnOptions::new());
    rig.open("go");
    last.wait_blocking().unwrap();
    assert_error(
        waiting.wait_blocking(),
        ErrorKind::BudgetExceeded,
        "250 are used",
    );
    assert_error(
        run(&rig.thread, "refused"),
        ErrorKind::BudgetExceeded,
        "budget of 250",
    );
    assert_eq!(rig.calls().len(), 2);
}
