//! What an agent may not change, and how it gives up.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::project::{PAUSE_ONCE, Project};
use crate::worktrees::task;

/// Its check `scripts/check` passes.
fn project_with(tasks: impl IntoIterator<Item = Value>) -> Project {
    let project = Project::with_tasks(tasks);
    project.sh("mkdir scripts tests; echo true >scripts/check.sh; echo test >tests/test_a.py; git add .; git commit -qm tests");
    project
}

#[test]
fn the_checks_script_is_protected_unless_a_prompt_or_a_glob_names_it() {
    let edit = "echo exit 0 | tee -a scripts/ch*";
    let project = project_with([
        task("a", edit),
        json!({"name": "b", "prompt": format!("Mend check.sh.\n$ {edit}")}),
        json!({"name": "c", "prompt": format!("$ {edit}"), "unprotect": ["scripts"]}),
    ]);
    let ran = project.run(&["--check", "sh scripts/check.sh", "--check-rounds=2"]);
    let ran = ran.exits(1, "the check's own script has changed: scripts/check.sh");
    assert_eq!(ran.column("status"), ["failed", "completed", "completed"]);
    assert!(
        project
            .rig
            .prompts()
            .iter()
            .any(|it| it.starts_with("The check's own script has changed"))
    );
}

#[test]
fn a_deleted_test_fails_the_round_after_a_failed_check_and_is_a_warning_before() {
    let project = project_with([task("after", "echo >new"), task("before", "rm tests/*")]);
    let check = "[ ! -e tests/test_a.py ] || ! echo '$ rm -f tests/*'";
    let ran = project
        .run(&["--check", check])
        .exits(1, "deleted after the check had failed: tests/test_a.py");
    assert_eq!(ran.column("status"), ["failed", "completed"]);
    assert!(
        ran.column("warnings")[1]
            .to_string()
            .contains("tests/test_a.py")
    );
}

#[test]
fn protect_and_scope_are_templates_and_need_no_check() {
    let project = project_with([
        task("sub", "echo >sub/new"),
        task("scripts", "echo >scripts/new; echo >>a.txt"),
        task("tests", "git mv tests/test_a.py tests/test_b.py"),
    ]);
    let ran = project
        .run(&[
            "--scope",
            "{name}",
            "--protect",
            "test_a.*",
            "--check-rounds=1",
        ])
        .exits(1, "");
    let errors = ran.column("error");
    assert!(
        errors[0]
            .to_string()
            .contains("outside the task's scope, and have changed: a.txt,"),
        "{errors:?}"
    );
    assert_eq!(errors[1], Value::Null);
    assert!(
        errors[2]
            .to_string()
            .contains("protected files have changed: tests/test_a.py,"),
        "{errors:?}"
    );
}

#[test]
fn a_fix_runs_before_each_commit_and_only_on_work() {
    let project = project_with([task("edit", "echo ugly >new"), task("idle", "true")]);
    let fix = "echo neat >new";
    project.run(&["--fix", fix]).exits(0, "2 completed");
    assert_eq!(project.sh("git show codex/edit:new"), "neat");
    assert_eq!(project.changes_on("codex/idle"), "");
}

#[test]
fn a_script_that_npm_runs_is_protected_and_a_scope_outside_the_repository_allows_nothing() {
    let project = project_with([task("t", "echo exit 0 | tee scripts/ch*")]);
    project.sh(r#"echo '{"scripts": {"test": "sh scripts/check.sh"}}' >package.json; git add .; git commit -qm npm"#);
    project
        .run(&["--check=npm test", "--check-rounds=1"])
        .exits(1, "own script has changed: scripts/check.sh");
    project
        .run(&["--scope=../other", "--check-rounds=1"])
        .exits(1, "outside the task's scope");
}

#[test]
fn a_fix_that_was_cut_off_runs_again() {
    let project = project_with([task("t", "echo ugly >new")]);
    let flags = [
        "--fix",
        &format!("echo neat >half; ( {PAUSE_ONCE} ); mv half new")
            .replace('{', "{{")
            .replace('}', "}}"),
    ];
    let run = project.start_until_reached(&flags);
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    run.wait_with_output().unwrap();
    project.run(&flags).exits(0, "1 completed");
    assert_eq!(project.changes_on("codex/t"), "A new");
    assert_eq!(project.sh("git show codex/t:new"), "neat");
}
