//! Failures that are the machine's or the list's, and for which no agent is blamed.

use serde_json::json;

use crate::cli::Ran;
use crate::project::{AGENT, Project};
use crate::worktrees::task;

fn with_checks(checks: &[&str]) -> Project {
    let tasks = (0..).zip(checks);
    Project::with_tasks(tasks.map(
        |(number, check)| json!({"name": format!("t{number}"), "prompt": "p", "check": check}),
    ))
}

fn with_five_tasks() -> Project {
    Project::with_tasks((0..5).map(|index| task(&index.to_string(), "true")))
}

#[test]
fn a_killed_check_runs_once_more_and_costs_no_round() {
    let project = with_checks(&[
        "! mkdir $OUTSIDE/first || kill -KILL $$",
        "! mkdir $OUTSIDE/second || sh -c 'kill -TERM $$'",
        "! mkdir $OUTSIDE/third || { echo 'rustc (signal: 9, SIGKILL: kill)'; exit 101; }",
    ]);
    let ran = project
        .run(&["--check-rounds", "1"])
        .exits(0, "3 completed");
    assert_eq!(ran.column("attempts"), [1; 3]);
}

#[test]
fn a_check_that_is_killed_twice_fails_its_task_without_feedback() {
    let project = with_checks(&["echo >>$OUTSIDE/runs; [ -e $OUTSIDE/mended ] || kill -KILL $$"]);
    let ran = project.run(&[]).exits(1, "killed from outside twice");
    assert_eq!(ran.column("error-reason"), ["killed"]);
    assert_eq!(project.sh("wc -l <../runs"), "2");

    project.rig.open("mended");
    let ran = project.run(&["--retry-failed"]).exits(0, "");
    assert_eq!(ran.column("attempts"), [1]);
}

#[test]
fn a_check_that_crashes_goes_back_to_the_agent() {
    let project = with_checks(&["ulimit -c 0; kill -SEGV $$", "exit 134"]);
    let ran = project.run(&["--check-rounds", "2"]).exits(1, "");
    assert_eq!(ran.column("attempts"), [2, 2]);
}

#[test]
fn a_check_that_is_no_command_halts_the_run_until_it_is_mended() {
    let project = with_five_tasks();
    let flags = ["--check", "$OUTSIDE/tool", "-j", "1"];
    let ran = project
        .run(&flags)
        .exits(4, "tool: not found\nOnce that is put right");
    assert_eq!(ran.column("status"), ["failed"; 3]);

    project.sh("echo true >../tool; chmod +x ../tool");
    let ran = project.run(&flags).exits(0, "5 completed");
    assert_eq!(ran.column("attempts"), [3, 3, 3, 1, 1]);
}

#[test]
fn a_set_up_that_fails_alike_halts_the_run_until_it_is_mended() {
    let project = with_five_tasks();
    let setup = "[ -e $OUTSIDE/mended ] || ! echo error: no registry for $PWD at $$";
    let flags = ["--setup", setup, "-j", "1"];
    let ran = project.run(&flags).exits(4, "no registry");
    assert_eq!(ran.column("error-kind"), ["setup-failed"; 3]);

    project.rig.open("mended");
    project.run(&flags).exits(0, "5 completed");
}

#[test]
fn a_few_tasks_with_a_broken_script_do_not_block_the_list() {
    for key in ["setup", "check"] {
        let broken = |name| json!({"name": name, "prompt": "p", key: "no-such-tool"});
        let project =
            Project::with_tasks([broken("a"), broken("b"), broken("c"), task("d", "true")]);
        project.run(&["-j", "1"]).exits(4, "");
        project.run(&["-j", "1"]).exits(1, "1 completed, 3 failed");
    }
}

#[test]
fn set_ups_that_fail_in_their_own_ways_halt_nothing() {
    let tasks = ["a", "b", "c", "d"].map(
        |name| json!({"name": name, "prompt": "p", "setup": format!("echo no {name}; false")}),
    );
    Project::with_tasks(tasks)
        .run(&["-j", "1"])
        .exits(1, "4 failed");
}

#[cfg(target_os = "linux")]
#[test]
fn a_script_that_asks_on_the_terminal_fails_at_once() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

    let project = Project::with_tasks([
        json!({"name": "a", "prompt": "p", "setup": "read -r _ </dev/tty"}),
        json!({"name": "b", "prompt": "p", "check": "sleep 300 & read -r _ </dev/tty"}),
    ]);
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = openpt(flags).unwrap();
    unlockpt(&terminal).unwrap();

    let run = project.command(&["--timeout", "30s", "--check-timeout", "30s"]);
    let mut command = crate::cli::in_rig(&project.rig, "setsid");
    command
        .args(["--ctty", "--wait"])
        .arg(run.get_program())
        .args(run.get_args());
    command.envs(
        run.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command
        .current_dir(&project.root)
        .stdin(ioctl_tiocgptpeer(&terminal, flags).unwrap());
    let ran = Ran::from(command.output().unwrap()).exits(1, "2 failed");
    for line in ran.lines() {
        assert!(
            line.to_string().contains("/dev/tty: No such device"),
            "{line}"
        );
    }
    project.assert_nothing_is_left();
}

#[test]
fn agents_that_may_write_in_one_checkout_at_once_are_pointed_to_worktrees() {
    let project = Project::with_tasks([task("a", "true"), task("b", "true")]);
    let has_note = |flags: &[&str]| {
        let mut command = project.binary(&["run", "../tasks.jsonl", "--dry-run", "--codex", AGENT]);
        let ran = Ran::from(command.args(flags).output().unwrap()).exits(0, "");
        ran.stderr.contains("edits: pass --worktree")
    };
    assert!(has_note(&["--sandbox", "workspace-write"]));
    assert!(has_note(&["--sandbox", "danger-full-access"]));
    assert!(!has_note(&["--sandbox", "read-only"]));
    assert!(!has_note(&["--sandbox", "workspace-write", "-j", "1"]));
    assert!(!has_note(&["--sandbox", "workspace-write", "--worktree"]));

    project.set_tasks([
        task("a", "true"),
        json!({"name": "review", "prompt": "p", "after": ["a"], "sandbox": "read-only"}),
        json!({"name": "b", "prompt": "p", "after": ["review"]}),
    ]);
    assert!(!has_note(&["--sandbox", "workspace-write"]));
}
