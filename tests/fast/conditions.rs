//! `--if` passes over the rows that need no work.

use serde_json::json;

use crate::landing::{adding, after};
use crate::project::{Project, WAIT};
use crate::worktrees::task;

#[test]
fn a_row_that_needs_no_work_gets_no_turn_no_branch_and_no_place_in_a_pilot() {
    let mut in_place = task("d", "true");
    in_place["worktree"] = json!(false);
    let mut racing = task("b", "true");
    racing["candidates"] = json!(2);
    let project = Project::with_tasks([racing, in_place, task("a", "echo done >a.txt")]);
    let flags = [
        "--if",
        "echo >>$OUTSIDE/asked; grep -qx {name} a.txt",
        "--limit=1",
    ];
    project
        .run(&flags)
        .exits(0, "1 completed, 2 not-needed; 110 tokens");
    assert_eq!(
        project.statuses(),
        "a completed, b not-needed, d not-needed"
    );
    assert_eq!(
        (project.branches(), project.rig.prompts().len()),
        ("codex/a".into(), 1)
    );

    project.run(&flags).exits(0, "results from earlier runs: 3");
    assert_eq!(project.sh("wc -l <../asked"), "3");
    project.inspect(&["redo", "b"]).exits(0, "");
    project.inspect(&["send", "d", "more"]).exits(0, "");
    project.run(&flags).exits(0, "2 completed, 1 not-needed");
    assert_eq!(project.sh("wc -l <../asked"), "4");
    project.run(&["--if", "true"]).exits(0, "3 completed");
    project.assert_nothing_is_left();
}

#[test]
fn a_condition_sees_the_start_of_its_task_and_leaves_no_trace_in_it() {
    let mut tasks = adding("a b c");
    tasks[1] = after(tasks[1].clone(), "a");
    tasks[2] = after(tasks[2].clone(), "b");
    tasks[1]["if"] = json!("[ ! -e a ]");
    let project = Project::for_landing(tasks, "true");
    project.sh("touch dirty");
    project
        .land(&["--if", "touch trace; [ ! -e dirty ]"])
        .exits(0, "2 completed, 1 not-needed");
    assert_eq!(project.changes_on("codex/c"), "A a, A c");
    assert_eq!(project.landed(), "a c");
}

#[test]
fn a_condition_that_cannot_say_fails_its_task_and_is_asked_again() {
    let project = Project::with_tasks(adding("a"));
    for (condition, told) in [
        ("grep -q x typo.txt", "exit code 2"),
        ("! gerp x", "not found"),
    ] {
        project
            .run(&["--if", condition])
            .exits(1, "a: failed: the condition ")
            .exits(1, told);
    }
    project
        .run(&["--if", "echo ImportError: x; false"])
        .exits(0, "may have crashed: ImportError");
    assert_eq!(project.branches(), "");
    project.run(&["--if", "true"]).exits(0, "1 completed");
}

#[test]
fn a_run_that_is_killed_during_a_condition_leaves_nothing_in_the_way() {
    let project = Project::with_tasks(adding("a"));
    project.kill(project.start_until_reached(&["--if", WAIT]));
    let ran = project.run(&[]).exits(0, "1 completed");
    assert!(!ran.stderr.contains("left the list"), "{}", ran.stderr);
    project.assert_nothing_is_left();
}
