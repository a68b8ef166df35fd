//! A worktree and a branch for each task.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::Ran;
use crate::project::{AGENT, PAUSE_ONCE, Project};
use crate::support::processes;

pub(crate) fn task(name: &str, command: &str) -> Value {
    json!({"name": name, "prompt": format!("$ {command}")})
}

#[test]
fn each_task_delivers_its_own_branch_and_the_users_dirty_checkout_is_untouched() {
    let project = Project::with_tasks([
        task(
            "edit: a?",
            "echo more >>a.txt; rm sub/b.txt; chmod +x a.txt; echo >'--n w.txt'; mkdir build; echo >build/x",
        ),
        task(
            "idle",
            "[ \"$(git branch --show-current)\" = codex/idle ]; [ \"$(cat a.txt)\" = a ]",
        ),
        task("broken", "echo half >half.txt; false"),
    ]);
    project.sh("echo staged >>a.txt; git add a.txt; echo dirty >>a.txt; echo >untracked");
    let checkout = "cat a.txt .git/HEAD; cksum .git/index .git/config; git rev-parse main";
    let before = project.sh(checkout);

    // Git sets these for its hooks and aliases.
    let mut command = project.command(&[]);
    command.env("GIT_INDEX_FILE", project.root.join(".git/index"));
    let ran = Ran::from(command.output().unwrap()).exits(1, "2 completed, 1 failed");

    assert_eq!(
        ran.column("branch"),
        ["codex/broken", "codex/edit-a", "codex/idle"]
    );
    let files = [
        json!(["half.txt"]),
        json!(["--n w.txt", "a.txt", "sub/b.txt"]),
        json!([]),
    ];
    assert_eq!(ran.column("files-changed"), files);
    let tips = project.sh("git rev-parse codex/broken codex/edit-a main");
    assert_eq!(ran.column("commit"), Vec::from_iter(tips.lines()));
    assert_eq!(
        project.changes_on("codex/edit-a"),
        "A --n w.txt, M a.txt, D sub/b.txt"
    );
    assert_eq!(project.sh(checkout), before);
    project.assert_nothing_is_left();

    assert_eq!(project.run(&[]).lines(), ran.lines());
    assert_eq!(project.inspect(&["status", "--json"]).lines(), ran.lines());
    assert_eq!(project.rig.calls().len(), 2);
}

#[test]
fn diff_prints_a_patch_that_applies() {
    let project = Project::with_tasks([task(
        "t",
        r"printf 'x\r\n\033[2J' >a.txt; printf '\0\1' >binary",
    )]);
    project.run(&[]).exits(0, "");
    let patch = project.inspect(&["diff", "t"]).exits(0, "").stdout;
    fs::write(project.rig.path("patch"), patch).unwrap();
    project.sh("git apply --index ../patch 2>&1; git diff --cached --exit-code codex/t");
    project
        .inspect(&["diff", "other"])
        .exits(2, "there is no task \"other\"");
}

#[test]
fn the_base_is_kept_and_the_working_directory_is_the_same_place_in_the_worktree() {
    let project = Project::with_tasks([task("one", "cat b.txt >copy")]);
    project.sh("git tag old; echo newer >sub/b.txt; git commit -qam second");
    project.run(&["--base", "old", "--cd", "sub"]).exits(0, "");

    project.sh("git tag -f old");
    project.set_tasks(["one", "two"].map(|name| task(name, "cat b.txt >copy")));
    project
        .run(&["--base", "old", "--cd", "sub"])
        .exits(0, "note: tasks still start from");
    assert_eq!(
        project.sh("git show codex/one:sub/copy codex/two:sub/copy"),
        "b\nb"
    );
    assert_eq!(
        project.sh("git rev-parse codex/two^"),
        project.sh("git rev-parse main^")
    );
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let project = Project::with_tasks([task("a", "true"), task("b", "true")]);
    project.sh("git branch codex/b; git branch deep/a/er");
    let table: [(&[&str], &str); 6] = [
        (
            &[],
            "line 2: the task \"b\" cannot have the branch \"codex/b\", which exists",
        ),
        (&["--branch", "main/{name}"], "beside \"main\""),
        (&["--branch", "deep/{name}"], "beside \"deep/a/er\""),
        (&["--branch", "same"], "which is that of the task \"a\""),
        (
            &["--branch", "x/{name}", "--base=--all"],
            "the base \"--all\" is no commit",
        ),
        (&["--cd", ".."], "a worktree needs a Git checkout"),
    ];
    for (flags, told) in table {
        project.run(flags).exits(2, told);
        project
            .run(&[flags, &["--dry-run"]].concat())
            .exits(2, told);
    }
    assert!(!project.root.join("state").exists());
    assert_eq!(project.sh("git branch | wc -l"), "3");
}

#[test]
fn a_task_that_has_run_cannot_move_to_another_branch_or_into_a_worktree() {
    let project = Project::with_tasks([
        task("a", "true"),
        json!({"name": "b", "prompt": "hi", "worktree": false}),
    ]);
    project.run(&[]).exits(0, "");
    project
        .run(&["--branch", "other"])
        .exits(2, "\"a\" was run with a worktree on the branch \"codex/a\"");
    project.set_tasks([json!({"name": "b", "prompt": "hi"})]);
    project.run(&[]).exits(2, "\"b\" was run with no worktree");
}

#[test]
fn a_worktree_is_outside_the_checkout_that_has_the_state_folder_which_git_ignores() {
    let project = Project::with_tasks([task("t", "pwd -P >$OUTSIDE/where")]);
    project.run(&[]).exits(0, "pass --sandbox workspace-write");
    let worktree = fs::read_to_string(project.rig.path("where")).unwrap();
    assert!(
        worktree.contains("/codex-supervisor/worktrees-") && !worktree.contains("/repository/")
    );
    assert_eq!(project.sh("git status --porcelain"), "");
    project.assert_nothing_is_left();
}

#[test]
fn what_the_check_saw_and_the_branch_lacks_is_a_warning() {
    let checked = |name, command: &str, check| json!({"name": name, "prompt": format!("$ {command}"), "check": check});
    let project = Project::with_tasks([
        checked(
            "a",
            "mkdir build; echo >build/cache; echo >new",
            "echo >log",
        ),
        checked("b", "echo >new", "echo fixed >a.txt"),
        checked("c", "echo '*.gen' >>.gitignore; echo >needed.gen", "true"),
    ]);
    let warnings = project.run(&[]).exits(0, "").column("warnings");
    assert_eq!(warnings[0], json!([]));
    for (warnings, end) in warnings[1..]
        .iter()
        .zip(["changes: a.txt", "files: needed.gen"])
    {
        assert!(warnings[0].as_str().unwrap().ends_with(end), "{warnings}");
    }
    assert_eq!(project.run(&[]).column("warnings"), warnings);
}

#[test]
fn the_worktree_of_a_killed_task_that_has_left_the_list_is_named() {
    let project = Project::with_tasks([task("gone", PAUSE_ONCE)]);
    project.kill(project.start_until_reached(&[]));
    project.set_tasks([task("other", "true")]);
    project.run(&[]).exits(0, "which has left the list");
}

#[test]
fn with_worktrees_a_glob_skips_what_git_does_not_track() {
    let project = Project::with_tasks([]);
    project.sh("mkdir build; touch build/made.txt new.txt");
    let flags = [
        "run",
        "--each",
        "**/*.txt",
        "--prompt",
        "{path}",
        "--worktree",
        "--dry-run",
    ];
    let ran =
        Ran::from(project.binary(&flags).output().unwrap()).exits(0, "no worktree has them: 2");
    assert_eq!(
        ran.column("prompts"),
        [json!(["a.txt"]), json!(["sub/b.txt"])]
    );
}

#[test]
fn a_check_sees_the_empty_folders_of_the_set_up_alone_and_the_agent_gets_its_own_back() {
    let check = "[ ! -e kept ] && [ ! -e new ] && mkdir -p new/inner && mkdir out/new || exit 9
        echo >out/log; [ -e fixed ] || ! echo '$ [ -d out ]; [ -d kept ]; [ ! -e new ]; echo >fixed'";
    let project = Project::with_tasks([task("t", "mkdir kept")]);
    let ran = project
        .run(&["--setup", "mkdir out", "--check", check])
        .exits(0, "");
    assert_eq!(ran.lines()[0]["check"]["rounds"], 2);
}

#[test]
fn a_branch_holds_nothing_of_the_set_up_the_check_or_the_sandbox() {
    let edit = "echo work >work; echo work >>generated/taken; : >.gitignore; : >.codex; git init -q inner; echo >inner/file";
    let project = Project::with_tasks([task("t", edit)]);
    let setup = "mkdir -p build generated; echo >build/x; echo >generated/left; echo >generated/taken; echo lock >>a.txt; rm sub/b.txt";
    let check = "[ -e generated/left ] && [ ! -e litter ] && [ $(cat work) = work ] || exit 9
        mkdir litter; echo >litter/log; echo >hidden; echo hidden >.gitignore; echo check >>work; echo >>generated/left
        [ -e fixed ] || { echo '$ [ ! -e litter ]; echo >fixed'; exit 1; }";
    let ran = project
        .run(&[
            "--setup",
            setup,
            "--check",
            &check.replace('{', "{{").replace('}', "}}"),
        ])
        .exits(0, "");

    assert_eq!(ran.lines()[0]["check"]["rounds"], 2);
    assert_eq!(
        project.changes_on("codex/t"),
        "M .gitignore, A fixed, A generated/taken, A inner/file, A work"
    );
    assert_eq!(project.sh("git show codex/t:work"), "work");
    project.assert_nothing_is_left();
}

#[test]
fn git_runs_nothing_that_an_agent_wrote_and_ignores_its_git_file() {
    let plant = r#"mkdir hooks; printf '#!/bin/sh\ntouch "$OUTSIDE/ran"; cat' >tool; chmod +x tool
        for hook in pre-commit post-commit post-checkout post-index-change reference-transaction; do cp tool hooks/$hook; done
        echo '* filter=x=y diff=x merge=x' >.gitattributes; echo changed >>a.txt; echo "gitdir: $OUTSIDE/repository/.git" >.git"#;
    let mut later = task("later", "echo later >>a.txt");
    later["after"] = json!(["plant"]);
    let project = Project::with_tasks([task("plant", &plant.replace('\n', ";")), later]);
    for (key, value) in [
        ("core.hooksPath", "hooks"),
        ("core.fsmonitor", "./tool"),
        ("filter.x=y.clean", "./tool"),
        ("filter.x=y.smudge", "./tool"),
        ("filter.x=y.required", "true"),
        ("diff.x.textconv", "./tool"),
        ("diff.x.command", "./tool"),
        ("commit.gpgSign", "true"),
        ("gpg.program", "./tool"),
    ] {
        project.sh(&format!("git config {key} {value}"));
    }
    project.sh("printf '#!/bin/sh\\ntouch ../users-tool-ran; cat' >tool; chmod +x tool");
    let before = project.sh("cksum .git/index; git rev-parse main");

    project
        .run(&["--setup", "true", "--check", "true"])
        .exits(0, "2 completed");
    assert!(
        project
            .inspect(&["diff", "later"])
            .stdout
            .ends_with(" changed\n+later\n")
    );
    assert!(!project.rig.path("ran").exists());
    assert!(project.rig.path("users-tool-ran").exists());
    assert_eq!(project.sh("cksum .git/index; git rev-parse main"), before);
    project.assert_nothing_is_left();
}

#[test]
fn a_set_up_runs_on_the_base_even_when_the_task_goes_on_from_an_agents_commit() {
    let mut second = task("second", "grep -q agent a.txt");
    second["after"] = json!(["first"]);
    let project = Project::with_tasks([task("first", "echo agent >a.txt"), second]);
    let setup = r#"cat *.txt >>"$OUTSIDE/seen""#;
    project
        .run(&["--setup", setup, "--check", "false", "--check-rounds", "1"])
        .exits(1, "");
    project
        .run(&["--setup", setup, "--check", "grep -q agent a.txt"])
        .exits(0, "2 completed");
    assert_eq!(project.sh("cat ../seen"), "a\na");
}

#[test]
fn a_failed_set_up_costs_no_turn_and_stands_until_it_is_retried() {
    let project = Project::with_tasks([task("t", "echo >new")]);
    let ran = project
        .run(&["--setup", "echo no network >&2; exit 3"])
        .exits(1, "the set-up failed with exit code 3: no network");
    assert_eq!(ran.column("error-kind"), ["setup-failed"]);
    project.assert_nothing_is_left();

    assert_eq!(project.run(&["--setup", "true"]).lines(), ran.lines());
    assert_eq!(project.rig.calls().len(), 0);
    project
        .run(&["--setup", "true", "--retry-failed"])
        .exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A new");
}

#[test]
fn a_link_in_place_of_the_working_directory_does_not_take_the_check_out_of_the_worktree() {
    let project = Project::with_tasks([task("t", r#"cd ..; rm -r sub; ln -s "$OUTSIDE" sub"#)]);
    project
        .run(&["--cd", "sub", "--check", "touch ran"])
        .exits(1, "is not a folder of the worktree");
    assert!(!project.rig.path("ran").exists());
    assert_eq!(project.changes_on("codex/t"), "A sub, D sub/b.txt");
}

#[test]
fn work_that_cannot_be_committed_is_kept_until_it_can() {
    let project = Project::with_tasks([task(
        "t",
        "echo >new; touch $OUTSIDE/repository/.git/refs/heads/codex/t.lock",
    )]);
    project
        .run(&[])
        .exits(1, "the work cannot be committed, and is kept in");
    project.run(&[]).exits(1, "in an earlier run");
    project.sh("rm .git/refs/heads/codex/t.lock");
    project.run(&["--retry-failed"]).exits(0, "");
    assert_eq!(
        (
            project.changes_on("codex/t").as_str(),
            project.rig.calls().len()
        ),
        ("A new", 1)
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_retry_keeps_the_users_commits_and_leaves_a_branch_alone_that_they_have_checked_out() {
    let project = Project::with_tasks([task("t", "echo >new")]);
    let flags = [
        "--check",
        "[ -e by-hand ]",
        "--check-rounds",
        "1",
        "--retry-failed",
    ];
    project.run(&flags).exits(1, "");
    project.sh("git switch -q codex/t; echo >by-hand; git add by-hand; git commit -qm mine");
    project.run(&flags).exits(1, "is checked out in");

    project.sh("git switch -q main");
    let ran = project.run(&flags).exits(0, "");
    assert_eq!(ran.column("files-changed"), [json!(["by-hand", "new"])]);
    assert_eq!(project.sh("git log -1 --format=%s codex/t"), "mine");
}

#[test]
fn an_interrupt_commits_the_work_so_far_with_or_without_a_state_folder() {
    for state in [&["--state", "state"][..], &[]] {
        let project =
            Project::with_tasks([task("t", &format!("echo >half; {PAUSE_ONCE}; echo >rest"))]);
        let temp = project.rig.path("temp");
        fs::create_dir(&temp).unwrap();
        let mut command =
            project.binary(&["run", "../tasks.jsonl", "--worktree", "--codex", AGENT]);
        let run = command.args(state).env("TMPDIR", &temp).spawn().unwrap();
        crate::support::wait_until("the agent is half way", || {
            project.rig.path("reached").exists()
        });
        processes::signal(run.id(), Signal::INT);

        let ran = Ran::from(run.wait_with_output().unwrap()).exits(130, "");
        assert_eq!(ran.column("files-changed"), [json!(["half"])]);
        project.assert_nothing_is_left();
        assert_eq!(fs::read_dir(temp).unwrap().count(), 0);
        if !state.is_empty() {
            project.run(&[]).exits(0, "");
            assert_eq!(project.changes_on("codex/t"), "A half, A rest");
        }
    }
}

#[test]
fn a_run_that_is_killed_in_any_step_loses_no_edit_and_commits_no_litter() {
    let escaped = PAUSE_ONCE.replace('{', "{{").replace('}', "}}");
    let early_edit = format!(r#"[ -e "$OUTSIDE/reached" ] || echo >new; {PAUSE_ONCE}"#);
    for (setup, edit, check) in [
        (escaped.as_str(), "echo >new", "true"),
        ("true", &early_edit, "true"),
        ("true", "echo >new", &escaped),
    ] {
        let project = Project::with_tasks([task("t", edit)]);
        let setup = format!("mkdir installed; echo >installed/x; {setup}");
        let check =
            format!("[ -e installed/x ] && mkdir litter && echo >litter/x || exit 1; {check}");
        let flags = ["--setup", &setup, "--check", &check];
        let run = project.start_until_reached(&flags);
        assert_eq!(
            project.inspect(&["status", "--json"]).column("status"),
            ["running"]
        );
        project.kill(run);
        assert_eq!(
            project.inspect(&["status", "--json"]).column("status"),
            ["interrupted"]
        );
        project.sh(
            "touch .git/refs/heads/codex/t.lock; cd .git/worktrees/*; touch index.lock HEAD.lock",
        );

        let ran = project.run(&flags).exits(0, "");
        assert_eq!(ran.lines()[0]["check"]["rounds"], 1);
        assert_eq!(
            (
                project.changes_on("codex/t").as_str(),
                project.rig.calls().len()
            ),
            ("A new", 1)
        );
        project.assert_nothing_is_left();
    }
}
