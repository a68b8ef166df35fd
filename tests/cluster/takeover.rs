//! A worker, the run or a server is lost in the middle of a task.

use std::fs;
use std::process::Command;

use codex_supervisor::testing::Reply;
use rustix::process::Signal;
use serde_json::json;

use crate::rig::{
    BINARY, FULL_ACCESS, PAUSE_ONCE, Process, Rig, SHORT_LEASE, WAIT, native_cli, obey, task,
};
use crate::support::wait_until;

/// Its second turn is cut off once, after an edit.
fn three_turns() -> [String; 3] {
    [
        "echo 1 >>turns".to_owned(),
        format!("echo 2 >>turns; {PAUSE_ONCE}"),
        "echo 3 >>turns".to_owned(),
    ]
}

fn rig_with_three_turns() -> Rig {
    Rig::new([task("a", &three_turns().each_ref().map(String::as_str))])
}

#[track_caller]
fn assert_was_taken_over(rig: &Rig, run: &Process) {
    let shown = [
        "status",
        "worker",
        "continued",
        "warnings",
        "has-unknown-cost",
    ]
    .map(|key| run.column(key));
    assert_eq!(
        json!(shown),
        json!([["completed"], ["two"], [true], [[]], [true]])
    );
    assert_eq!(rig.sh("git show codex/a:turns"), "1\n2\n3");
    let prompts = three_turns().map(|command| format!("$ {command}"));
    let expected = [&prompts[..1], &prompts[..2], &prompts[..2], &prompts[..]];
    assert_eq!(rig.histories(), expected);
}

#[test]
fn another_worker_goes_on_from_the_last_finished_turn_of_one_that_is_killed() {
    for transport in ["exec", "app-server", "shared"] {
        let rig = rig_with_three_turns();
        let first = rig.worker("one", &[]);
        let run = rig.start(&[SHORT_LEASE, "--transport", transport]);
        rig.wait_until_reached();
        // By then the log has the unfinished turn, which must not be taken for begun.
        wait_until("the log has the command", || {
            rig.ask(&["log", "a", "--json"]).contains("echo 2")
        });
        let second = rig.worker("two", &[]);
        first.kill();
        assert_was_taken_over(&rig, &run.exits(0).says("its worker was lost"));
        rig.assert_nothing_is_left([second, rig.worker("one", &[])]);
    }
}

#[test]
fn sigterm_hands_a_task_back_without_waiting_for_the_lease() {
    let rig = rig_with_three_turns();
    let first = rig.worker("one", &[]);
    let run = rig.start(&["--lease=1h"]);
    rig.wait_until_reached();
    first.signal(Signal::TERM);
    first.exits(0).says("a: handed back");
    assert!(!rig.runs_on("one", "sleep"));
    run.wait_until_it_says("no worker takes tasks from the queue");
    let second = rig.worker("two", &[]);
    assert_was_taken_over(&rig, &run.exits(0));
    rig.assert_nothing_is_left([second]);
}

#[test]
fn a_frozen_worker_stops_its_agent_on_waking() {
    let rig = rig_with_three_turns();
    let first = rig.worker("one", &[]);
    let run = rig.start(&[SHORT_LEASE]);
    rig.wait_until_reached();
    first.signal(Signal::STOP);
    let second = rig.worker("two", &[]);
    assert_was_taken_over(&rig, &run.exits(0));

    assert!(rig.runs_on("one", "sleep 300"));
    first.signal(Signal::CONT);
    first.wait_until_it_says("has lost its lease");
    assert!(!rig.runs_on("one", "sleep 300"));
    rig.assert_nothing_is_left([first, second]);
}

#[test]
fn what_an_agent_finishes_while_its_worker_is_frozen_counts_for_nothing() {
    let rig = Rig::new([task(
        "a",
        &[&format!(
            "[ $WORKER = two ] || {{ {WAIT}; }}; touch by-$WORKER"
        )],
    )]);
    let first = rig.worker("one", &["-j1"]);
    let run = rig.start(&[SHORT_LEASE]);
    rig.wait_until_reached();
    first.signal(Signal::STOP);
    rig.go();
    wait_until("its agent has finished", || !rig.runs_on("one", " exec "));
    let second = rig.worker("two", &[]);
    run.exits(0);
    first.signal(Signal::CONT);
    first.wait_until_it_says("has lost its lease");
    assert_eq!(rig.run(&[], 0).column("files-changed"), json!([["by-two"]]));
    rig.assert_nothing_is_left([first, second]);
}

/// Makes it a worker whose launcher gives the CLI another home than the one that the worker knows of.
fn hide_conversations(rig: &Rig, worker: &mut Command) {
    let launcher = r#"#!/bin/sh
        CODEX_HOME=$HOME/hidden exec "$REAL_CLI" "$@""#;
    fs::write(rig.path("one/launcher"), launcher).unwrap();
    rig.sh("cd ../one; cp -R .codex hidden; install launcher codex");
    *worker = rig.on_machine("one", BINARY);
    worker.args(["worker", "--codex=./codex", "--base-url", rig.model.url()]);
    worker
        .args(rig.servers.flags())
        .env("REAL_CLI", native_cli());
}

#[test]
fn a_conversation_that_cannot_be_moved_starts_over_with_a_warning() {
    for is_refused_by_service in [false, true] {
        let commands = three_turns();
        let tasks = [task("a", &commands.each_ref().map(String::as_str))];
        let mut second_turns = 0;
        let rig = Rig::with_model(tasks, move |request| {
            let begins_second_turn =
                request.prompts().len() == 2 && request.tool_outputs().is_empty();
            second_turns += usize::from(begins_second_turn);
            if is_refused_by_service && begins_second_turn && second_turns == 2 {
                return Reply::http_error(400, "invalid_encrypted_content");
            }
            obey(request)
        });
        let mut command = rig.worker_command("one");
        if !is_refused_by_service {
            hide_conversations(&rig, &mut command);
        }
        let first = rig.start_worker(command.arg(FULL_ACCESS));
        let run = rig.start(&[]);
        rig.wait_until_reached();
        first.signal(Signal::TERM);
        first.exits(0);
        let second = rig.worker("two", &[]);
        let run = run.exits(0).says("so the task started over");
        assert_eq!(rig.sh("git show codex/a:turns"), "1\n1\n2\n3");
        assert_eq!(run.column("warnings")[0].as_array().unwrap().len(), 1);
        assert_eq!(
            rig.histories().pop().unwrap(),
            commands.map(|command| format!("$ {command}"))
        );
        rig.assert_nothing_is_left([second]);
    }
}

#[test]
fn the_same_command_attaches_to_what_a_killed_run_has_left_and_a_local_one_is_refused() {
    let rig = Rig::new([
        task("a", &[WAIT, "touch a"]),
        task("b", &["touch b"]),
        task("c", &["touch c"]),
    ]);
    let worker = rig.worker("one", &["-j1"]);
    let run = rig.start(&[]);
    rig.wait_until_reached();
    run.kill();
    rig.go();
    worker.wait_until_it_says("a: completed");

    let mut local = rig.command(&["run", "../tasks.jsonl", "--worktree"]);
    rig.spawn(local.args(rig.cli_flags()))
        .exits(2)
        .says("may still be with a worker");
    let run = rig.run(&[], 0);
    assert_eq!(run.column("files-changed"), json!([["a"], ["b"], ["c"]]));
    assert_eq!(run.column("continued"), json!([false, false, false]));
    assert_eq!(rig.histories().len(), 4);
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn what_was_ordered_or_changed_while_the_run_was_dead_reaches_the_workers() {
    let sleep = |name| task(name, &[&format!("touch $OUTSIDE/{name}; sleep 300")]);
    let rig = Rig::new([
        sleep("cancelled"),
        sleep("dropped"),
        sleep("rechecked"),
        task("sent", &[WAIT]),
    ]);
    let worker = rig.worker("one", &[]);
    let run = rig.start(&["-j4"]);
    rig.wait_until_reached();
    let names = ["cancelled", "dropped", "rechecked"];
    wait_until("all have begun", || {
        names.iter().all(|name| rig.path(name).exists())
    });
    run.kill();

    rig.ask(&["cancel", "cancelled"]);
    rig.ask(&["send", "sent", "$ touch more"]);
    let rechecked = crate::rig::with(sleep("rechecked"), json!({"check": "true"}));
    rig.set_tasks([sleep("cancelled"), rechecked, task("sent", &[WAIT])]);
    rig.go();
    let run = rig.run(&[], 1);
    assert_eq!(
        run.column("status"),
        json!(["cancelled", "completed", "completed"])
    );
    assert_eq!(run.column("check")[1]["passed"], true);
    assert_eq!(run.column("files-changed")[2], json!(["more"]));
    wait_until("no agent is left", || !rig.runs_on("one", "sleep 300"));
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn nothing_is_lost_or_repeated_when_the_server_and_the_remote_restart() {
    let mut rig = Rig::new([task("a", &[WAIT, "touch a"]), task("b", &["touch b"])]);
    let worker = rig.worker("one", &["-j1"]);
    let run = rig.start(&[]);
    rig.wait_until_reached();
    rig.servers.temporal = None;
    rig.servers.git = None;
    rig.go();
    worker.wait_until_it_says("cannot save its work, and keeps trying");
    run.wait_until_it_says("waiting for Temporal");
    rig.servers.start_git();
    rig.servers.start_temporal();
    assert_eq!(run.exits(0).column("files-changed"), json!([["a"], ["b"]]));
    assert_eq!(rig.histories().len(), 3);
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_prompt_that_the_service_refuses_repeats_no_finished_turn() {
    let rig = Rig::with_model([task("a", &["true"])], |request| match request.prompt() {
        "bad" => Reply::http_error(400, "invalid_prompt"),
        _ => obey(request),
    });
    let _worker = rig.worker("one", &[]);
    rig.run(&[], 0);
    rig.ask(&["send", "a", "bad"]);
    assert_eq!(rig.run(&[], 1).column("warnings"), json!([[]]));
    assert_eq!(rig.histories(), [&["$ true"][..], &["$ true", "bad"]]);
}

#[test]
fn finished_turns_outlast_the_end_of_their_workflow_while_no_run_is_alive() {
    let rig = Rig::new([task(
        "a",
        &[
            &format!("{WAIT}; rm $OUTSIDE/reached; touch one"),
            PAUSE_ONCE,
        ],
    )]);
    let worker = rig.worker("one", &[]);
    let run = rig.start(&[]);
    rig.wait_until_reached();
    run.kill();
    rig.go();
    wait_until("the second turn runs", || {
        rig.runs_on("one", "sleep 300") && rig.path("reached").exists()
    });
    let id = rig.sh("git -C ../remote.git for-each-ref --format='%(refname)' | sed -n 's,^refs/\\(.*\\)/input,\\1,p'");
    let mut terminate = rig
        .servers
        .temporal_cli(["workflow", "terminate", "--workflow-id", &id]);
    assert!(terminate.output().unwrap().status.success());
    worker.wait_until_it_says("has lost its lease");

    let run = rig.run(&[], 0);
    let shown = ["files-changed", "continued", "has-unknown-cost"].map(|key| run.column(key));
    assert_eq!(json!(shown), json!([[["one"]], [true], [true]]));
    assert_eq!(
        Vec::from_iter(rig.histories().iter().map(Vec::len)),
        [1, 2, 2]
    );
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn candidates_go_on_from_their_own_turns_and_a_pruned_loser_does_no_harm() {
    let first_turn = "mkdir $OUTSIDE/first && touch lucky || touch unlucky";
    let second_turn =
        "if [ $WORKER = one -o -e unlucky ]; then touch $OUTSIDE/$(ls *lucky); sleep 300; fi";
    let rig = Rig::new([crate::rig::with(
        task("a", &[first_turn, second_turn]),
        json!({"candidates": 2}),
    )]);
    let first = rig.worker("one", &[]);
    let run = rig.start(&[]);
    wait_until("both have a turn behind them", || {
        rig.path("lucky").exists() && rig.path("unlucky").exists()
    });
    first.signal(Signal::TERM);
    first.exits(0);
    let second = rig.worker("two", &[]);
    assert_eq!(run.exits(0).column("files-changed"), json!([["lucky"]]));

    rig.sh("git gc -q --prune=now");
    assert_eq!(
        rig.run(&["--check=[ -e lucky ]"], 0).column("check")[0]["passed"],
        true
    );
    rig.assert_nothing_is_left([second]);
}

#[test]
fn a_prompt_that_was_steered_into_a_lost_turn_gets_a_turn_of_its_own() {
    let rig = Rig::with_model(
        [json!({"name": "a", "prompt": "toil"})],
        |request| match request.prompt() {
            "toil" if request.body().to_string().contains("/one/") => {
                Reply::shell("echo $WORKER >$OUTSIDE/reached; sleep 0.2")
            }
            _ => obey(request),
        },
    );
    let first = rig.worker("one", &[]);
    let run = rig.start(&["--transport=app-server"]);
    rig.wait_until_reached();
    rig.ask(&[
        "send",
        "a",
        "$ echo $WORKER >>sent; [ $WORKER = two ] || sleep 300",
    ]);
    wait_until("the agent has the prompt", || {
        rig.runs_on("one", "sleep 300")
    });
    first.signal(Signal::TERM);
    first.exits(0);
    let second = rig.worker("two", &[]);
    run.exits(0);
    assert_eq!(rig.sh("git show codex/a:sent"), "two");
    rig.assert_nothing_is_left([second]);
}

#[test]
fn a_worker_that_is_stopped_while_it_fetches_a_task_leaves_no_folder_of_it() {
    let rig = Rig::new([task("a", &["touch a"])]);
    // Git makes the folders that it needs, and goes on until it has been killed.
    let endless_fetch = r#"case "$PWD $*" in */repository.git\ *\ fetch\ *)
        setsid sh -c 'while :; do mkdir -p "$PWD/objects/pack"; done' &
        echo $WORKER >$OUTSIDE/reached; wait
    esac"#;
    let path = rig.path_with_git_wrapper(endless_fetch);
    let first = rig.start_worker(rig.worker_command("one").arg(FULL_ACCESS).env("PATH", path));
    let run = rig.start(&[]);
    rig.wait_until_reached();
    first.signal(Signal::TERM);
    first.exits(0);

    let second = rig.worker("two", &[]);
    run.exits(0);
    rig.assert_nothing_is_left([second]);
}
