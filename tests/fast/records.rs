//! Records that cannot be read, and worktrees, state folders and repositories that are lost or moved.

use std::fs;

use codex_supervisor::ErrorKind;
use codex_supervisor::tasks::StateReader;
use rusqlite::Connection;
use serde_json::json;

use crate::cli::Ran;
use crate::project::{AGENT, PAUSE_ONCE, Project, WAIT};
use crate::worktrees::task;

fn journal_of(project: &Project) -> Connection {
    Connection::open(project.root.join("state/journal.sqlite")).unwrap()
}

/// It writes `one`, and the first time waits to be killed.
fn edit_and_pause() -> String {
    format!("$ echo 1 >one; pwd >$OUTSIDE/worktree; {PAUSE_ONCE}")
}

fn killed_with_edits() -> Project {
    let project = Project::with_tasks([json!({"name": "t", "prompt": edit_and_pause()})]);
    project.kill(project.start_until_reached(&[]));
    project
}

#[test]
fn a_record_that_cannot_be_read_is_an_error_that_names_its_task_and_hides_no_other() {
    for (column, damage) in [
        (
            "orders",
            "'{\"is-cancelled\": \"yes\", \"redos\": 0, \"messages\": []}'",
        ),
        ("orders", "replace(orders, 'is-cancelled', 'cancelled')"),
        ("orders", "'{}'"),
        ("orders", "'[]'"),
        ("orders", "substr(orders, 1, 9)"),
        (
            "checkpoint",
            "json_set(checkpoint, '$.change.commit', '--help')",
        ),
        ("note", "json_set(note, '$.status', 'fine')"),
        ("note", "'{}'"),
        ("usage", "'{'"),
        ("settings", "'7'"),
        ("assignment", "'{\"is-open\": 1}'"),
    ] {
        let project = Project::with_tasks([task("damaged", "false"), task("whole", "true")]);
        project.run(&[]).exits(1, "");
        project.inspect(&["cancel", "damaged"]).exits(0, "");
        let sql = format!("UPDATE threads SET {column} = {damage} WHERE name = 'damaged'");
        journal_of(&project).execute(&sql, []).unwrap();

        let told = "the record of \"damaged\" cannot be read";
        project.run(&["--retry-failed"]).exits(2, told);
        let status = project.inspect(&["status", "--json"]).exits(2, told);
        assert_eq!(status.column("name"), ["whole"], "{sql}");
        let state = StateReader::open(project.root.join("state")).unwrap();
        assert_eq!(
            state.result("damaged").unwrap_err().kind(),
            ErrorKind::JournalStorage
        );
        assert_eq!(
            state.result("other").unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn a_record_of_the_run_that_cannot_be_read_does_not_give_tasks_another_base() {
    let project = Project::with_tasks([task("a", "true")]);
    project.run(&[]).exits(0, "");
    let sql = "UPDATE run SET record = json_set(record, '$.bases', 1)";
    journal_of(&project).execute(sql, []).unwrap();
    project
        .run(&[])
        .exits(2, "the record of the run cannot be read");
}

#[test]
fn the_turns_of_a_lost_worktree_run_again() {
    for files in ["", "/*"] {
        let project = killed_with_edits();
        project.sh(&format!("rm -r \"$(cat ../worktree)\"{files}"));
        let ran = project.run(&[]).exits(0, "its turns ran again");
        assert_eq!(project.changes_on("codex/t"), "A one");
        assert_eq!(project.run(&[]).exits(0, "").lines(), ran.lines());
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_finished_turn_keeps_its_edits_though_the_worktree_is_cleaned_after_a_crash() {
    let prompts = ["$ echo >zero", &edit_and_pause()];
    let project = Project::with_tasks([json!({"name": "t", "prompts": prompts})]);
    project.kill(project.start_until_reached(&[]));
    project.sh("cd \"$(cat ../worktree)\"; git stash -qu");
    project.run(&[]).exits(0, "");
    assert!(project.changes_on("codex/t").ends_with("A zero"));
}

#[test]
fn a_worktree_that_is_lost_during_a_run_fails_its_task_until_that_is_retried() {
    let lose = "[ -e $OUTSIDE/lost ] || { touch $OUTSIDE/lost; rm -r \"$PWD\"; }";
    let project = Project::with_tasks([task("t", &format!("echo >one; {lose}"))]);
    for _ in 0..2 {
        let ran = project.run(&[]).exits(1, "");
        let error = ran.lines()[0]["error"].to_string();
        assert!(
            error.contains("was removed before its last edits"),
            "{error}"
        );
    }
    project.run(&["--retry-failed"]).exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A one");
    project.assert_nothing_is_left();
}

#[test]
fn a_worktree_that_git_has_forgotten_is_kept_until_the_user_removes_it() {
    let project = killed_with_edits();
    project.sh("rm -r .git/worktrees");
    project
        .run(&["--retry-failed"])
        .exits(1, "Git no longer knows the worktree");
    project.inspect(&["redo", "t"]).exits(0, "");
    project
        .run(&[])
        .exits(1, "Git no longer knows the worktree");
    assert_eq!(project.sh("cat \"$(cat ../worktree)/one\""), "1");
    project.sh("rm -r \"$(cat ../worktree)\"");
    project.run(&["--retry-failed"]).exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A one");
}

#[test]
fn a_state_folder_that_is_moved_ends_the_run_which_goes_on_from_the_new_place() {
    let project = Project::with_tasks([task("t", &format!("echo 1 >>one; {WAIT}; git status"))]);
    let [old, new] = ["old", "new"].map(|name| project.users_state.path().join(name));
    let command = |state: &std::path::Path| {
        let mut command =
            project.binary(&["run", "../tasks.jsonl", "--worktree", "--codex", AGENT]);
        command.arg("--state").arg(state);
        command
    };
    let run = command(&old).spawn().unwrap();
    project.wait_until_reached();
    fs::rename(&old, &new).unwrap();
    project
        .let_go(run)
        .exits(1, "it was moved or deleted while it was in use");
    assert!(!old.exists());

    Ran::from(command(&new).output().unwrap()).exits(0, "1 completed");
    assert_eq!(project.changes_on("codex/t"), "A one");
    project.assert_nothing_is_left();
}

#[test]
fn a_state_folder_that_is_deleted_or_emptied_ends_the_run_and_no_work_is_destroyed() {
    for removal in ["rm -r state", "rm -r state/*"] {
        let edit = format!("echo 1 >one; pwd >$OUTSIDE/worktree; {WAIT}");
        let project = Project::with_tasks([task("t", &edit), task("later", "true")]);
        let run = project.start_until_reached(&["-j", "1"]);
        project.sh(removal);
        project
            .let_go(run)
            .exits(1, "it was moved or deleted while it was in use");
        project.run(&[]).exits(2, "`git worktree list` shows where");
        assert_eq!(project.sh("cat \"$(cat ../worktree)/one\""), "1");
    }
}

#[test]
fn a_repository_that_has_moved_keeps_its_base_its_diffs_and_the_edits_of_a_killed_run() {
    let mut project = killed_with_edits();
    project.sh("echo >later; git add later; git commit -qm later");
    let moved = project.rig.path("moved");
    fs::rename(&project.root, &moved).unwrap();
    project.root = moved;

    let prompts = [&edit_and_pause(), "$ git status"];
    project.set_tasks([
        json!({"name": "t", "prompts": prompts}),
        task("new", "[ ! -e later ]"),
    ]);
    project
        .run(&[])
        .exits(0, "earlier runs had the repository at");
    assert_eq!(project.sh("git show codex/t:one"), "1");
    assert!(project.inspect(&["diff", "t"]).stdout.ends_with("+1\n"));
    project.assert_nothing_is_left();
}

#[test]
fn a_clone_that_lacks_the_work_or_the_base_is_not_taken_for_done() {
    let mut project = Project::with_tasks([task("t", "echo >one")]);
    project.run(&[]).exits(0, "");
    project.sh("git clone -q --no-local --single-branch . ../clone; cp -r state ../clone");
    project.root = project.rig.path("clone");
    let ran = project
        .run(&[])
        .exits(1, "the repository no longer has its commit");
    assert_eq!(project.inspect(&["status", "--json"]).lines(), ran.lines());
    project
        .run(&["--retry-failed"])
        .exits(0, "so it was done again");
    assert_eq!(project.changes_on("codex/t"), "A one");

    project.sh("rm -rf .git; git init -qb main; git add .; git commit -qm other");
    project.run(&[]).exits(2, "lacks the commit");
}

#[test]
fn a_lock_that_another_program_holds_on_the_journal_is_waited_for() {
    let project = Project::with_tasks([task("t", WAIT)]);
    let run = project.start_until_reached(&[]);
    let journal = journal_of(&project);
    journal.execute_batch("BEGIN IMMEDIATE").unwrap();
    project.rig.open("go");
    // The turn has ended by then, and the run has its events to store.
    crate::support::wait_until("the agent is gone", || {
        project.rig.calls().len() == 1
            && !project
                .rig
                .processes()
                .contains(&project.rig.calls()[0].process_id)
    });
    journal.execute_batch("COMMIT").unwrap();
    project.let_go(run).exits(0, "1 completed");
}

#[test]
fn every_git_that_writes_is_told_to_sync() {
    let project = Project::with_tasks([task("t", "echo >one")]);
    let trace = project.rig.path("trace");
    let mut command = project.command(&[]);
    command.env("GIT_TRACE2_EVENT", &trace);
    Ran::from(command.output().unwrap()).exits(0, "");
    let trace = fs::read_to_string(trace).unwrap();
    for subcommand in ["update-index", "write-tree", "commit-tree", "update-ref"] {
        let is_start =
            |line: &&str| line.contains("\"event\":\"start\"") && line.contains(subcommand);
        let starts: Vec<_> = trace.lines().filter(is_start).collect();
        let syncs = |line: &&str| line.contains("core.fsync=objects,reference");
        assert!(
            !starts.is_empty() && starts.iter().all(syncs),
            "{subcommand}"
        );
    }
}
