//! Checks and their rounds. The fake has no sandbox, so that is left to the contract tests.

use serde_json::json;

use crate::cli::Ran;
use crate::project::{AGENT, Project};
use crate::worktrees::task;

#[test]
fn a_failed_check_goes_back_to_the_same_conversation_until_it_passes_or_the_rounds_are_used() {
    let with_check = |name, check| json!({"name": name, "prompt": "$ echo >work", "check": check});
    let project = Project::with_tasks([
        task("at-once", "echo >work"),
        with_check("never", "echo out; echo error >&2; exit 7"),
        with_check("second", "[ -e fix ] || { echo '$ echo >fix'; false; }"),
    ]);
    let flags = [
        "--check",
        "git diff --quiet HEAD && git cat-file -e HEAD:work",
        "-j",
        "1",
    ];
    let ran = project
        .run(&flags)
        .exits(1, "never: the check failed with exit code 7");

    let checks = [
        json!({"passed": true, "rounds": 1, "exit-code": 0, "output": ""}),
        json!({"passed": false, "rounds": 3, "exit-code": 7, "output": "out\nerror\n"}),
        json!({"passed": true, "rounds": 2, "exit-code": 0, "output": ""}),
    ];
    assert_eq!(ran.column("check"), checks);
    assert_eq!(
        ran.column("error-kind"),
        [json!(null), json!("check-failed"), json!(null)]
    );
    assert_eq!(ran.column("attempts"), [1, 3, 2]);
    let feedback = &project.rig.calls()[2];
    assert_eq!(json!(feedback.resumed()), ran.lines()[1]["thread-id"]);
    assert!(
        feedback
            .prompt
            .as_ref()
            .unwrap()
            .ends_with("output:\nout\nerror")
    );
    assert_eq!(project.changes_on("codex/never"), "A work");

    assert_eq!(project.run(&flags).lines(), ran.lines());
    let retried = project.run(&[&flags[..], &["--retry-failed"]].concat());
    assert_eq!(retried.lines()[1]["check"]["rounds"], 6);
    assert_eq!(retried.column("attempts"), [1, 5, 2]);
    assert!(
        project
            .inspect(&["log", "never"])
            .stdout
            .contains("check, round 6: failed\n  out\n")
    );
}

#[test]
fn no_change_is_a_failed_check_where_one_is_required() {
    let mut exempt = task("exempt", "true");
    exempt["require-change"] = json!(false);
    let project = Project::with_tasks([
        task("busy", "echo >new"),
        exempt,
        task("idle", "mkdir build; echo >build/x"),
    ]);
    let flags = [
        "--require-change",
        "--check-rounds",
        "2",
        "--setup",
        "echo >litter",
    ];
    let ran = project.run(&flags).exits(1, "no file has changed");
    assert_eq!(ran.column("status"), ["completed", "completed", "failed"]);
    assert_eq!(ran.column("attempts"), [1, 1, 2]);
}

#[test]
fn completed_means_that_the_present_check_has_passed_after_the_last_prompt() {
    let project = Project::with_tasks([task("t", "echo >one")]);
    project.run(&["--check", "[ -e one ]"]).exits(0, "");
    let stricter = ["--check", "[ -e two ]", "--check-rounds", "1"];
    project.run(&stricter).exits(1, "the check failed");

    project.set_tasks([json!({"name": "t", "prompts": ["$ echo >one", "$ echo >two"]})]);
    let ran = project.run(&stricter).exits(0, "");
    assert_eq!(ran.column("final-response"), ["$ echo >two"]);
    assert_eq!(project.changes_on("codex/t"), "A one, A two");
}

#[test]
fn a_check_is_bounded_in_time_and_output_and_leaves_no_process() {
    let check = "(env -i setsid sleep 300 &); setsid sleep 300 & seq 1000000; echo the end; wait";
    let project = Project::with_tasks([
        json!({"name": "flood", "prompt": "p", "check": check.replace("wait", "false")}),
        json!({"name": "slow", "prompt": "p", "check": check, "check-timeout": "100ms"}),
    ]);
    let lines = project
        .run(&["--check-rounds", "1"])
        .exits(1, "did not end within 100ms")
        .lines();
    let output = lines[0]["check"]["output"].as_str().unwrap();
    assert_eq!(
        (output.len(), output.ends_with("1000000\nthe end\n")),
        (8192, true)
    );
    assert_eq!(lines[1]["check"]["exit-code"], json!(null));
    project.assert_nothing_is_left();
}

#[test]
fn a_check_has_the_tasks_variables_but_no_key_and_no_secret_is_stored() {
    let project = Project::with_tasks([json!({
        "name": "t", "prompt": "p", "env": {"PLAIN": "plain", "DB_TOKEN": "secret-of-the-task"},
        "check": "echo $PLAIN $DB_TOKEN ${CODEX_API_KEY:-none} ${OPENAI_API_KEY:-none}; false",
    })]);
    let mut command = project.command(&[]);
    command
        .env("CODEX_API_KEY", "secret-codex")
        .env("OPENAI_API_KEY", "secret-openai");
    let ran = Ran::from(command.output().unwrap()).exits(1, "");
    assert_eq!(
        ran.lines()[0]["check"]["output"],
        "plain [redacted] none none\n"
    );
    assert_eq!(project.sh("grep -rl secret- state || true"), "");
    assert!(
        !project
            .run(&["--dry-run"])
            .exits(0, "")
            .stdout
            .contains("secret-")
    );
}

#[test]
fn checks_need_no_worktree_and_keep_to_their_own_limit() {
    let project = Project::with_tasks((0..6).map(|index| task(&index.to_string(), "true")));
    let check = "mkdir alone && ls b.txt && sleep 0.05 && rmdir alone";
    let mut command = project.binary(&["run", "../tasks.jsonl", "--codex", AGENT, "--cd", "sub"]);
    command.args(["--check", check, "--check-rounds", "1", "--check-jobs", "1"]);
    let ran = Ran::from(command.output().unwrap()).exits(0, "6 completed");
    assert_eq!(
        (
            &ran.lines()[0]["check"]["output"],
            &ran.lines()[0]["branch"]
        ),
        (&json!("b.txt\n"), &json!(null))
    );
}

#[test]
fn a_sandbox_that_cannot_start_costs_no_round_and_halts_the_run() {
    let project = Project::with_tasks((0..5).map(|index| task(&index.to_string(), "true")));
    project.sh(r#"printf '#!/bin/sh\n[ $1 = sandbox ] && echo no namespaces >&2 && exit 1\nexec "$REAL" "$@"' >../broken; chmod +x ../broken"#);
    let flags = ["--check", "true", "-j", "1"];
    let mut command = project.command(&flags);
    command
        .env("FAKE", project.rig.path("broken"))
        .env("REAL", crate::rig::FAKE);
    let ran = Ran::from(command.output().unwrap())
        .exits(4, "`codex sandbox` failed with exit code 1: no namespaces");
    assert_eq!(ran.column("error-reason"), ["sandbox-unavailable"; 3]);

    let ran = project.run(&flags).exits(0, "5 completed");
    assert_eq!(ran.column("attempts"), [1; 5]);
}
