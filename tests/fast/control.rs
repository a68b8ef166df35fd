//! Commands for a run from another process, and for the next run while none is alive.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use codex_supervisor::RetryPolicy;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::{Ran, cli, command, with_tasks};
use crate::project::{Project, WAIT};
use crate::rig::started;
use crate::support::{processes, wait_until};
use crate::worktrees::task;

fn after(name: &str, command: &str, earlier: &str) -> Value {
    let mut task = task(name, command);
    task["after"] = json!([earlier]);
    task
}

/// In the order of the tasks' names.
fn statuses(project: &Project) -> Vec<Value> {
    project.inspect(&["status", "--json"]).column("status")
}

fn wait_for_statuses(project: &Project, expected: &[&str]) {
    wait_until("the tasks have got that far", || {
        statuses(project) == expected
    });
}

fn order(project: &Project, args: &[&str]) -> String {
    project.inspect(args).exits(0, "").stdout
}

#[test]
fn a_cancelled_task_ends_at_once_and_stays_so_until_it_is_redone() {
    let project = Project::with_tasks([
        task("a", &format!("echo >half; {WAIT}; echo >whole")),
        task("b", WAIT),
        task("c", "true"),
        after("d", "[ -e whole ]", "a"),
    ]);
    let run = project.start_until_reached(&["-j", "1"]);
    assert_eq!(order(&project, &["cancel", "c"]), "c is cancelled.\n");
    order(&project, &["cancel", "a"]);
    wait_for_statuses(&project, &["cancelled", "running", "cancelled", "pending"]);
    assert_eq!(project.changes_on("codex/a"), "A half");
    let ran = project
        .let_go(run)
        .exits(1, "until `codex-supervisor redo`");
    let ended = ["cancelled", "completed", "cancelled", "skipped"];
    assert_eq!(ran.column("status"), ended);
    assert_eq!(
        project
            .run(&["--retry-failed"])
            .exits(1, "")
            .column("status"),
        ended
    );
    assert_eq!(project.rig.prompts().len(), 1);

    project
        .inspect(&["cancel", "b"])
        .exits(2, "it has completed already");
    project
        .inspect(&["send", "a", "more"])
        .exits(2, "it is cancelled");
    project.inspect(&["redo", "e"]).exits(2, "there is no task");
    assert!(order(&project, &["redo", "a"]).contains("recorded for the next run"));
    assert_eq!(statuses(&project)[0], "pending");
    let ran = project.run(&[]).exits(1, "");
    assert_eq!(
        ran.column("status"),
        ["completed", "completed", "cancelled", "completed"]
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_redo_starts_from_the_base_on_a_new_conversation_and_frees_the_skipped_tasks() {
    let project = Project::with_tasks([
        task(
            "a",
            "[ ! -e old ]; [ -e $OUTSIDE/mended ] && echo >new || echo >old",
        ),
        after("b", "[ -e new ]", "a"),
        task("c", WAIT),
    ]);
    let run = project.start_until_reached(&["--check", "[ ! -e old ]", "--check-rounds", "1"]);
    wait_for_statuses(&project, &["failed", "skipped", "running"]);
    let first = project
        .inspect(&["status", "--json"])
        .lines()
        .swap_remove(0);
    project.rig.open("mended");
    assert_eq!(order(&project, &["redo", "a"]), "a starts again.\n");
    wait_for_statuses(&project, &["completed", "completed", "running"]);
    project.let_go(run).exits(0, "3 completed");

    let second = project
        .inspect(&["status", "--json"])
        .lines()
        .swap_remove(0);
    assert_ne!(second["thread-id"], first["thread-id"]);
    let shown = ["files-changed", "attempts", "warnings", "continued"].map(|key| &second[key]);
    assert_eq!(json!(shown), json!([["new"], 2, [], false]));
    assert_eq!(
        (&second["usage"]["input-tokens"], &second["check"]["rounds"]),
        (&json!(200), &json!(1))
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_running_task_can_be_redone_and_so_can_one_whose_prompt_has_changed() {
    let once =
        "if mkdir $OUTSIDE/once; then echo >old; touch $OUTSIDE/reached; sleep 300; fi; echo >new";
    let project = Project::with_tasks([task("t", once)]);
    let run = project.start_until_reached(&[]);
    order(&project, &["redo", "t"]);
    assert_eq!(
        project.let_go(run).exits(0, "").column("files-changed"),
        [json!(["new"])]
    );

    project.set_tasks([task("t", "echo >other")]);
    project.run(&[]).exits(2, "--redo-changed");
    order(&project, &["redo", "t"]);
    project.run(&[]).exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A other");
}

#[test]
fn a_sent_prompt_waits_for_the_running_turn_and_is_committed_and_checked() {
    let project = Project::with_tasks([task("t", WAIT)]);
    let flags = ["--check", "ls >>$OUTSIDE/checked"];
    let run = project.start_until_reached(&flags);
    order(&project, &["send", "t", "$ echo >second"]);
    let first = project
        .let_go(run)
        .exits(0, "1 completed")
        .lines()
        .swap_remove(0);
    let shown = |line: &Value| {
        json!([
            line["final-response"],
            line["files-changed"],
            line["check"]["rounds"]
        ])
    };
    assert_eq!(shown(&first), json!(["$ echo >second", ["second"], 1]));

    assert!(order(&project, &["send", "t", "$ echo >third"]).contains("next run"));
    assert_eq!(statuses(&project), ["pending"]);
    let second = project.run(&flags).exits(0, "").lines().swap_remove(0);
    assert_eq!(
        shown(&second),
        json!(["$ echo >third", ["second", "third"], 2])
    );
    assert_eq!(second["thread-id"], first["thread-id"]);
    assert!(
        fs::read_to_string(project.rig.path("checked"))
            .unwrap()
            .contains("third")
    );

    assert_eq!(
        project.run(&flags).exits(0, "earlier runs: 1").lines(),
        [second]
    );
    assert_eq!(project.rig.prompts().len(), 3);
    project.assert_nothing_is_left();
}

#[test]
fn a_prompt_can_mend_a_failed_check_and_goes_to_the_candidate_that_has_won() {
    let checked = json!({"name": "t", "prompt": "$ true", "check": "[ -e ok ]", "check-rounds": 1, "candidates": 2});
    let project = Project::with_tasks([checked]);
    project.run(&[]).exits(1, "the check failed");
    project
        .inspect(&["cancel", "t (candidate 1)"])
        .exits(2, "is a candidate");
    order(&project, &["send", "t", "$ echo >ok"]);
    project.run(&[]).exits(0, "");

    let prompts = project.rig.prompts().len();
    order(&project, &["send", "t", "$ echo >more"]);
    project.run(&[]).exits(0, "");
    assert_eq!(
        (
            project.changes_on("codex/t").as_str(),
            project.rig.prompts().len()
        ),
        ("A more, A ok", prompts + 1)
    );

    order(&project, &["redo", "t"]);
    project.run(&[]).exits(1, "the check failed");
    assert_eq!(project.changes_on("codex/t"), "");
    project.assert_nothing_is_left();
}

#[test]
fn a_server_is_steered_and_a_prompt_that_never_reaches_its_turn_gets_its_own() {
    const RUN: &str =
        "run tasks.jsonl --state state --transport shared --skip-git-repo-check --retries 0";
    let rig = with_tasks([json!({"name": "t", "prompt": "go"})]);
    rig.push([started().wait_for_correction().say("heard").hang()]);
    let run = command(&rig, RUN).spawn().unwrap();
    wait_until("the turn runs", || rig.prompts().len() == 1);
    assert!(
        cli(&rig, "send t first --state state")
            .stdout
            .contains("steered")
    );
    wait_until("the agent has it", || {
        cli(&rig, "log t --state state").stdout.contains("heard")
    });

    let server = rig.calls()[0].process_id;
    processes::signal(server, Signal::STOP);
    cli(&rig, "send t second --state state").exits(0, "");
    processes::signal(server, Signal::KILL);
    let ran = Ran::from(run.wait_with_output().unwrap()).exits(0, "1 completed");

    assert_eq!(ran.column("final-response"), ["second"]);
    for args in ["log t --state state", "log t --state state --follow"] {
        assert_eq!(
            cli(&rig, args)
                .stdout
                .matches("steered with: first")
                .count(),
            1
        );
    }
    cli(&rig, RUN).exits(0, "earlier runs: 1");
    assert_eq!(
        rig.prompts(),
        ["go", RetryPolicy::DEFAULT_CONTINUATION_PROMPT, "second"]
    );
}

#[test]
fn a_steered_prompt_gets_a_turn_of_its_own_when_its_task_starts_over() {
    const RUN: &str =
        "run tasks.jsonl --state state --transport shared --skip-git-repo-check --retries 0";
    let rig = with_tasks([json!({"name": "t", "prompt": "go"})]);
    rig.push([started().wait_for_correction().say("heard").hang()]);
    let run = command(&rig, RUN).spawn().unwrap();
    wait_until("the turn runs", || rig.prompts().len() == 1);
    cli(&rig, "send t steered --state state").exits(0, "");
    wait_until("the run knows that the agent has it", || {
        let log = cli(&rig, "log t --state state").stdout;
        log.contains("heard") && log.contains("steered with")
    });
    processes::signal(run.id(), Signal::INT);
    Ran::from(run.wait_with_output().unwrap()).exits(130, "");

    let too_long = "Codex ran out of room in the model's context window.";
    rig.push([started().fail(too_long), started().fail(too_long)]);
    cli(&rig, RUN).exits(1, "");
    let ran = cli(&rig, &format!("{RUN} --retry-failed")).exits(0, "started over");
    assert_eq!(ran.column("final-response"), ["steered"]);
    assert!(rig.prompts().ends_with(&["go".into(), "steered".into()]));
}

#[test]
fn added_tasks_get_the_flags_of_the_run_and_are_kept_for_later_ones() {
    let project = Project::with_tasks([
        json!({"name": "a", "id": "a.txt", "prompt": format!("$ echo >from-a; {WAIT}")}),
    ]);
    let flags = [
        "--check",
        "[ -e {id} ] # API_TOKEN=flag-secret-123",
        "--check-rounds=1",
    ];
    let add = |rows: &str| {
        fs::write(project.rig.path("more.csv"), rows).unwrap();
        project.inspect(&["add", "../more.csv"])
    };
    let run = project.start_until_reached(&flags);
    add("prompt,id,after,note\n$ cp from-a b,b,a,cell-secret\n$ true,never,,\n").exits(0, "");
    wait_for_statuses(&project, &["running", "pending", "failed"]);
    let refusals = [
        ("name,prompt,id\na,p,x", "the name of an earlier one"),
        ("prompt,id,after\np,x,nobody", "no such task"),
        ("prompt\np", "--check has {id}"),
        ("prompt,id,branch\np,x,main", "cannot have the branch"),
        (
            r#"prompt,id,env
p,x,"{""API_TOKEN"": ""hunter2hunter2""}""#,
            "looks like a secret",
        ),
    ];
    let check_refusals = || {
        for (rows, cause) in refusals {
            assert!(!add(rows).exits(2, cause).stderr.contains("hunter2"));
        }
    };
    check_refusals();
    let ran = project.let_go(run).exits(1, "2 completed, 1 failed");
    assert_eq!(
        ran.column("branch"),
        ["codex/a", "codex/added-1", "codex/added-2"]
    );

    check_refusals();
    let rows = "prompt,id,env\n$ touch $FILE,c,\"{\"\"FILE\"\": \"\"c\"\"}\"";
    assert!(add(rows).exits(0, "").stdout.contains("next run"));
    fs::remove_file(project.rig.path("more.csv")).unwrap();
    let dry_run = project.run(&[&flags[..], &["--dry-run"]].concat());
    assert_eq!(
        dry_run.column("status"),
        ["completed", "completed", "failed", "pending"]
    );
    project.run(&flags).exits(1, "3 completed, 1 failed");
    assert_eq!(
        project.sh("cat state/journal.sqlite* | grep -ac -e -secret -e hunter2 || true"),
        "0"
    );
    project.assert_nothing_is_left();
}

#[test]
fn jobs_starts_more_by_priority_and_a_drain_leaves_the_rest_pending() {
    let mut urgent = task("c", WAIT);
    urgent["priority"] = json!(1);
    let project = Project::with_tasks([task("a", WAIT), task("b", "true"), urgent]);
    let run = project.start_until_reached(&["-j", "1"]);
    assert_eq!(statuses(&project), ["pending", "pending", "running"]);
    order(&project, &["jobs", "2"]);
    wait_for_statuses(&project, &["running", "pending", "running"]);
    order(&project, &["drain"]);
    project.let_go(run).exits(4, "Drained");
    assert_eq!(statuses(&project), ["completed", "pending", "completed"]);

    project.inspect(&["drain"]).exits(2, "no run is alive");
    project.inspect(&["jobs", "2"]).exits(2, "no run is alive");
    project.run(&[]).exits(0, "3 completed");
}

#[test]
fn the_socket_is_private_works_in_a_deep_folder_and_is_replaced_after_a_crash() {
    let rig = with_tasks([json!({"name": "t", "prompt": started().hang().to_prompt()})]);
    let state = ["deep".repeat(50), "deeper".repeat(30)].join("/");
    let start = |prompts| {
        let run = command(&rig, &format!("run tasks.jsonl --state {state}"))
            .spawn()
            .unwrap();
        wait_until("the turn runs", || rig.prompts().len() == prompts);
        run
    };
    cli(&rig, &format!("cancel t --state {state}")).exits(2, "there is none");
    assert!(!rig.path(&state).exists());

    let mut killed = start(1);
    killed.kill().unwrap();
    killed.wait().unwrap();
    cli(&rig, &format!("drain --state {state}")).exits(2, "no run is alive");

    let run = start(2);
    let socket_folder = rig.path(&state).join("journal.control");
    assert_eq!(
        fs::metadata(&socket_folder).unwrap().permissions().mode() & 0o777,
        0o700
    );
    cli(&rig, &format!("cancel t --state {state}")).exits(0, "");
    Ran::from(run.wait_with_output().unwrap()).exits(1, "1 cancelled");
    assert!(!socket_folder.exists());
}

#[test]
fn status_marks_a_task_that_has_left_the_list() {
    let project = Project::with_tasks([task("a", "true"), task("b", "true")]);
    project.run(&[]).exits(0, "");
    project.set_tasks([task("b", "true")]);
    project.run(&[]).exits(0, "");
    assert_eq!(
        project
            .inspect(&["status", "--json"])
            .column("has-left-list"),
        [json!(true), Value::Null]
    );
    assert_eq!(
        order(&project, &["status"])
            .matches("no longer in the list")
            .count(),
        1
    );
    project
        .inspect(&["redo", "a"])
        .exits(2, "has left the list");
}

#[test]
fn status_counts_the_attempt_in_progress_and_says_whose_cost_is_unknown() {
    for (transport, is_unknown_at_end) in [("exec", json!(true)), ("shared", Value::Null)] {
        let rig = with_tasks([json!({"name": "t", "prompt": "go"})]);
        rig.push([
            started().rate_limit(),
            started().say("again").wait_for(rig.path("go")).fail("no"),
        ]);
        let args = format!(
            "run tasks.jsonl --state state --retries 1 --skip-git-repo-check --transport {transport}"
        );
        let run = command(&rig, &args).spawn().unwrap();
        wait_until("the retry runs", || {
            cli(&rig, "log t --state state").stdout.contains("again")
        });
        let table = cli(&rig, "status --state state").stdout;
        assert!(
            table.contains("running            2          0  t  (some cost unknown)")
                && table.contains("unknown cost of 1"),
            "{table}"
        );

        rig.open("go");
        let line = Ran::from(run.wait_with_output().unwrap())
            .exits(1, "")
            .lines()
            .swap_remove(0);
        assert_eq!(
            (&line["attempts"], &line["has-unknown-cost"]),
            (&json!(2), &is_unknown_at_end)
        );
    }
}

#[test]
fn a_log_is_followed_until_its_task_ends() {
    let check = format!("{WAIT}; [ -e fixed ] || ! echo '$ echo >fixed'");
    let project = Project::with_tasks([
        json!({"name": "a", "prompt": "first", "check": check}),
        task("b", "until [ -e $OUTSIDE/end ]; do sleep 0.01; done"),
    ]);
    let run = project.start_until_reached(&[]);
    let mut follower = project
        .binary(&["log", "a", "--follow", "--state", "state"])
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line == "  says: first"));

    project.rig.open("go");
    let headings: Vec<_> = lines.filter(|line| !line.starts_with(' ')).collect();
    assert_eq!(
        headings,
        [
            "check, round 1: failed",
            "a, turn check-1",
            "check, round 2: passed",
            "a: completed"
        ]
    );
    assert!(follower.wait().unwrap().success());
    project.rig.open("end");
    project.let_go(run).exits(0, "");

    let events = |more: &[&str]| order(&project, &[&["log", "a", "--json"], more].concat());
    assert_eq!(events(&["--follow"]), events(&[]));
    project
        .inspect(&["log", "c", "--follow"])
        .exits(2, "there is no task");
}

#[test]
fn a_task_that_has_taken_its_prompt_gives_its_result_before_a_more_urgent_one_runs() {
    let project = Project::with_tasks([task("a", WAIT)]);
    let mut run = project.start_until_reached(&["-j", "1", "--name", "{name}"]);
    order(&project, &["send", "a", "more"]);
    fs::write(
        project.rig.path("more.csv"),
        "name,prompt,priority\nb,$ sleep 300,5",
    )
    .unwrap();
    assert_eq!(order(&project, &["add", "../more.csv"]), "Added 1: b.\n");
    project.rig.open("go");
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    assert!(
        lines
            .next()
            .unwrap()
            .unwrap()
            .contains(r#""final-response":"more""#)
    );
    project
        .inspect(&["cancel", "a"])
        .exits(2, "it has completed already");
    project.kill(run);
}

#[test]
fn an_added_task_that_has_lost_what_it_comes_after_blocks_no_run_once_it_has_ended() {
    let project = Project::with_tasks([json!({"id": "a", "prompt": "go"})]);
    let run = || project.run(&["--name", "{id}"]);
    let add = |name| {
        fs::write(
            project.rig.path("more.jsonl"),
            after(name, "true", "a").to_string(),
        )
        .unwrap();
        order(&project, &["add", "../more.jsonl"]);
    };
    run().exits(0, "");
    add("done");
    run().exits(0, "2 completed");
    add("late");
    project.set_tasks([json!({"id": "b", "prompt": "go"})]);
    run().exits(
        2,
        r#"the added task "late": it comes after "a", which has left the list"#,
    );
    order(&project, &["cancel", "late"]);
    run().exits(1, "2 completed, 1 cancelled");
}

#[test]
fn a_redo_waits_while_the_user_has_the_branch_and_says_where_that_was() {
    for candidates in [1, 2] {
        let project = Project::with_tasks([
            json!({"name": "t", "prompt": "$ echo >new", "candidates": candidates}),
        ]);
        project.run(&[]).exits(0, "");
        project.sh("git switch -q codex/t; git -c user.name=u -c user.email=u@localhost commit -q --allow-empty -m mine");
        let tip = project.sh("git rev-parse HEAD");
        order(&project, &["redo", "t"]);
        project.run(&[]).exits(1, "the redo has to wait");
        project.sh("git switch -q main");
        project.run(&[]).exits(0, &format!("it was at {tip}"));
        assert_eq!(project.sh("git rev-list --count main..codex/t"), "1");
    }
}

#[test]
fn a_skipped_task_is_pending_again_while_what_it_comes_after_is_redone() {
    let project = Project::with_tasks([
        task("a", &format!("[ -e $OUTSIDE/mended ]; {WAIT}")),
        after("b", "true", "a"),
        task("c", WAIT),
    ]);
    let run = project.start_until_reached(&[]);
    wait_for_statuses(&project, &["failed", "skipped", "running"]);
    order(&project, &["send", "b", "hello"]);
    wait_for_statuses(&project, &["failed", "skipped", "running"]);
    project.rig.open("mended");
    order(&project, &["redo", "a"]);
    wait_for_statuses(&project, &["running", "pending", "running"]);
    project.let_go(run).exits(0, "3 completed");
    assert_eq!(
        project.inspect(&["status", "--json"]).lines()[1]["final-response"],
        "hello"
    );
}
