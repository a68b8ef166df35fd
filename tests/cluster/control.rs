//! Commands, interrupts, order and budgets reach tasks that are with workers.

use std::fs;

use codex_supervisor::RetryPolicy;
use codex_supervisor::testing::Reply;
use rustix::process::Signal;
use serde_json::json;

use crate::rig::{FULL_ACCESS, PAUSE_ONCE, Rig, SHORT_LEASE, WAIT, obey, task, with};
use crate::support::wait_until;

#[test]
fn cancel_redo_and_add_act_on_a_live_run() {
    let rig = Rig::new([
        task(
            "a",
            &[&format!("touch half; {PAUSE_ONCE}; rm half; touch whole")],
        ),
        task("b", &["until [ -e $OUTSIDE/go ]; do sleep 0.02; done"]),
    ]);
    let worker = rig.worker("one", &[]);
    let run = rig.start(&["--lease=1h"]);
    rig.wait_until_reached();
    rig.wait_for_statuses(&["running", "running"]);
    assert_eq!(rig.status("worker"), json!(["one", "one"]));
    rig.ask(&["cancel", "a"]);
    rig.wait_for_statuses(&["cancelled", "running"]);
    assert!(!rig.runs_on("one", "sleep 300"));
    assert_eq!(rig.sh("git diff --name-only main codex/a"), "half");

    rig.ask(&["redo", "a"]);
    let added = with(task("c", &["cp whole copy"]), json!({"after": ["a"]}));
    fs::write(rig.path("more.jsonl"), added.to_string()).unwrap();
    rig.ask(&["add", "../more.jsonl"]);
    rig.wait_for_statuses(&["completed", "running", "completed"]);
    rig.go();
    run.exits(0);
    assert_eq!(
        rig.sh("git log --format= --name-only main..codex/c"),
        "copy\nwhole"
    );
    let replaced = rig.sh("git for-each-ref --format='%(refname)' refs/codex-supervisor/replaced");
    assert_eq!(
        rig.sh(&format!("git diff --name-only main {replaced}")),
        "half"
    );
    rig.sh(&format!("git update-ref -d {replaced}"));
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_sent_prompt_steers_a_running_turn_or_else_gets_its_own_before_the_check() {
    const SECRET: &str = "only-the-workers-1234";
    for (transport, turns) in [("exec", 2), ("shared", 1)] {
        let tasks = [json!({"name": "a", "prompt": "toil"})];
        let rig = Rig::with_model(tasks, move |request| match request.prompt() {
            "toil" if transport == "shared" => {
                Reply::shell("echo $WORKER >$OUTSIDE/reached; sleep 0.2")
            }
            "toil" if request.tool_outputs().is_empty() => Reply::shell(WAIT),
            _ => obey(request),
        });
        let mut worker = rig.worker_command("one");
        let worker = rig.start_worker(worker.env("OWN_TOKEN", SECRET).arg(FULL_ACCESS));
        let run = rig.start(&["--transport", transport, "--check", "[ -e more ]"]);
        rig.wait_until_reached();
        // A prompt has to come back as it was sent, even with a secret of the worker's in it.
        rig.ask(&["send", "a", &format!("$ touch more # {SECRET}")]);
        worker.wait_until_it_says("a: a prompt has been sent");
        rig.go();
        let run = run.exits(0);
        assert_eq!(run.column("attempts"), json!([turns]));
        assert_eq!(run.column("check")[0]["rounds"], 1);
        assert!(rig.ask(&["log", "a"]).contains("$ touch more"));

        let requests = rig.model.requests().len();
        rig.run(&["--transport", transport, "--check", "[ -e more ]"], 0);
        assert_eq!(rig.model.requests().len(), requests);
        rig.assert_nothing_is_left([worker]);
    }
}

#[test]
fn a_log_is_followed_in_the_middle_of_a_turn_and_shows_nothing_twice() {
    let rig = Rig::new([task("a", &["echo first", WAIT])]);
    let _worker = rig.worker("one", &[]);
    let run = rig.start(&[SHORT_LEASE]);
    rig.wait_until_reached();
    let follow = rig.spawn(&mut rig.command(&["log", "a", "--follow", "--json"]));
    wait_until("it shows the command", || {
        follow.stdout().contains("OUTSIDE/go")
    });
    rig.go();
    run.exits(0);
    assert_eq!(follow.exits(0).stdout(), rig.ask(&["log", "a", "--json"]));
}

#[test]
fn an_interrupt_brings_the_work_home_and_another_worker_continues_the_turn() {
    let rig = Rig::new([
        task("a", &[&format!("touch half; {PAUSE_ONCE}")]),
        task("b", &["true"]),
    ]);
    let first = rig.worker("one", &["-j1"]);
    let run = rig.start(&[]);
    rig.wait_until_reached();
    // Only then is it known that the model has had the prompt.
    wait_until("the log has the command", || {
        rig.ask(&["log", "a", "--json"]).contains("touch half")
    });
    run.signal(Signal::INT);
    assert_eq!(run.exits(130).column("files-changed"), json!([["half"]]));
    assert_eq!(rig.status("status"), json!(["interrupted", "pending"]));
    rig.assert_nothing_is_left([first]);

    let _second = rig.worker("two", &["-j1"]);
    assert_eq!(rig.run(&[], 0).column("continued"), json!([true, false]));
    assert_eq!(
        rig.histories()[1][1],
        RetryPolicy::DEFAULT_CONTINUATION_PROMPT
    );
}

#[test]
fn tasks_start_by_priority_and_a_drain_takes_back_those_in_the_queue() {
    let ranked =
        |name, command, priority| with(task(name, &[command]), json!({"priority": priority}));
    let rig = Rig::new([
        ranked("a", "true", 0),
        ranked("b", WAIT, 1),
        ranked("c", "true", 2),
    ]);
    let worker = rig.worker("one", &["-j1"]);
    let run = rig.start(&[]);
    rig.wait_until_reached();
    rig.wait_for_statuses(&["pending", "running", "completed"]);
    let inputs = || rig.sh("git -C ../remote.git for-each-ref | grep -c /input || true");
    wait_until("the last task is queued", || inputs() == "2");
    rig.ask(&["drain"]);
    wait_until("it has been taken back", || inputs() == "1");
    rig.go();
    run.exits(4);
    assert_eq!(
        rig.status("status"),
        json!(["pending", "completed", "completed"])
    );
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn the_budget_is_the_runs_over_all_workers() {
    let once_a_has_begun = "until [ -e $OUTSIDE/reached ]; do sleep 0.02; done";
    let rig = Rig::new([
        task("a", &[WAIT, "true"]),
        json!({"name": "b", "prompts": ["say 1", "say 2", "say 3"], "if": once_a_has_begun}),
        with(task("c", &["true"]), json!({"after": ["a"]})),
    ]);
    let workers = ["one", "two"].map(|name| rig.worker(name, &["-j1"]));
    let run = rig.start(&["--budget=200"]);
    let waiting = usize::from(rig.wait_until_reached() == "two");
    workers[waiting].wait_until_it_says("a: the run has reached its budget");
    rig.go();
    assert_eq!(
        run.exits(3).says("440 tokens").column("status"),
        json!(["over-budget", "over-budget"])
    );
    rig.run(&["--budget=200"], 3).says("440 tokens");
    rig.run(&["--budget=2000"], 0)
        .says("3 completed; 990 tokens");
    rig.assert_nothing_is_left(workers);
}

#[test]
fn on_an_app_server_the_tokens_of_running_turns_stop_the_turns_on_all_workers() {
    // Each has had a response of 110 tokens when it stalls. No log is due for an hour.
    let rig = Rig::with_model(
        ["a", "b"].map(|name| task(name, &["true"])),
        |request| match request.tool_outputs().len() {
            0 => Reply::shell("true"),
            _ => Reply::stall(),
        },
    );
    let workers = ["one", "two"].map(|name| rig.worker(name, &["-j1"]));
    let run = rig
        .run(
            &["--budget=200", "--transport=app-server", "--lease=12h"],
            3,
        )
        .says("220 tokens");
    assert_eq!(run.column("status"), json!(["over-budget", "over-budget"]));
    rig.assert_nothing_is_left(workers);
}

#[test]
fn a_usage_limit_on_a_worker_halts_the_run() {
    let tasks = ["a", "b", "c", "d"].map(|name| task(name, &["true"]));
    let rig = Rig::with_model(tasks, |_| Reply::http_error(429, "usage_limit_reached"));
    let worker = rig.worker("one", &[]);
    rig.run(&["-j1"], 4).says("No more tasks were started");
    assert_eq!(
        rig.status("status"),
        json!(["failed", "pending", "pending", "pending"])
    );
    rig.assert_nothing_is_left([worker]);
}
