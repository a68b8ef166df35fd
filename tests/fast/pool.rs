//! Warm worktrees, and what a check sees of one.

use serde_json::json;

use crate::project::{PAUSE_ONCE, Project};
use crate::worktrees::task;

const COUNT_SETUP: &str = "echo >>$OUTSIDE/setups";

fn count_of_setups(project: &Project) -> String {
    project.sh("wc -l <../setups")
}

#[test]
fn tasks_share_a_set_up_and_none_sees_what_another_has_left() {
    let is_pristine = "[ \"$(cat a.txt build/dep/index)\" = \"$(printf 'a\\nv1')\" ]; [ -z \"$(git status --short)\" ]; \
        [ \"$(find . -mindepth 1 ! -name .git | sort | xargs)\" = './.gitignore ./a.txt ./build ./build/dep ./build/dep/index ./build/other ./sub ./sub/b.txt' ]";
    let messes = [
        "echo more >>a.txt; echo >new; echo >build/extra; mkdir -p empty/inner",
        "touch -r build/dep/index $OUTSIDE/time; echo v2 >build/dep/index; touch -r $OUTSIDE/time build/dep/index",
        "rm -r build sub; ln -s $OUTSIDE build; echo >sub",
        "mv build/dep build/moved; mkfifo pipe; mkdir closed; echo >closed/file; chmod 500 closed",
        "git update-index --skip-worktree a.txt; echo hidden >a.txt; echo >staged; git add staged",
        "true",
    ];
    let tasks = messes.iter().enumerate();
    let project = Project::with_tasks(
        tasks.map(|(index, mess)| task(&index.to_string(), &format!("{is_pristine}; {mess}"))),
    );
    let setup =
        format!("{COUNT_SETUP}; mkdir -p build/dep; echo v1 >build/dep/index; echo >build/other");

    project
        .run(&["--setup", &setup, "--jobs=1"])
        .exits(0, "6 completed");
    assert_eq!(count_of_setups(&project), "1");
    assert_eq!(project.changes_on("codex/5"), "");
    assert!(project.rig.path("tasks.jsonl").exists());
    project.assert_nothing_is_left();
}

#[test]
fn a_set_up_whose_text_differs_by_row_runs_for_each() {
    let row = |name| json!({"name": name, "prompt": format!("$ [ $(ls build) = {name} ]")});
    let project = Project::with_tasks(["a", "b", "c", "d", "e"].map(row));
    let setup = format!("{COUNT_SETUP}; mkdir build; touch build/{{name}}");
    project
        .run(&["--setup", &setup, "--jobs=1"])
        .exits(0, "5 completed");
    assert_eq!(count_of_setups(&project), "5");
    project.assert_nothing_is_left();
}

#[test]
fn the_pool_survives_a_kill() {
    let project = Project::with_tasks([
        task("a", "echo >a"),
        task("b", &format!("echo >b; {PAUSE_ONCE}")),
        task("c", "[ ! -e b ]"),
    ]);
    let flags = ["--setup", COUNT_SETUP, "--jobs=1"];
    project.kill(project.start_until_reached(&flags));
    project.run(&flags).exits(0, "3 completed");
    assert_eq!(count_of_setups(&project), "1");
    assert_eq!(project.changes_on("codex/b"), "A b");
    project.assert_nothing_is_left();
}

#[test]
fn only_a_cache_outlasts_a_reset() {
    for (flags, runs_seen) in [(&[][..], "1"), (&["--cache", "build"], "2")] {
        let project = Project::with_tasks([task("a", "echo >a"), task("b", "echo >b")]);
        let check = [
            "--jobs=1",
            "--check",
            "mkdir -p build; echo >>build/runs; wc -l <build/runs >$OUTSIDE/seen",
        ];
        project.run(&[&check, flags].concat()).exits(0, "");
        assert_eq!(project.sh("cat ../seen"), runs_seen);
    }
}

#[test]
fn a_check_sees_no_ignored_file_of_the_agents_and_the_feedback_names_it() {
    let project = Project::with_tasks([task("t", "mkdir build; echo code >build/helper.py")]);
    let check = "[ -e helper.py ] || [ -e build/helper.py ] || ! echo '$ mv build/* .'";
    let ran = project.run(&["--check", check]).exits(0, "");
    assert_eq!(ran.lines()[0]["check"]["rounds"], 2);
    assert!(project.rig.prompts()[1].contains("such files of yours as: build/helper.py"));
    assert_eq!(project.changes_on("codex/t"), "A helper.py");
}

#[test]
fn the_set_up_runs_again_from_nothing_if_the_commit_changes_what_it_installs() {
    let edit = |name, edit: &str, wanted: &str| json!({"name": name, "prompt": format!("$ {edit}"), "check": format!("[ \"$(ls build)\" = {wanted} ]")});
    let project = Project::with_tasks([
        edit("upgrade", "sed -i s/old/new/ package.json", "new"),
        edit("bump", "sed -i s/1.0.0/1.0.1/ package.json", "old"),
        edit("input", "echo b >sub/b.txt; echo >>sub/b.txt", "old"),
    ]);
    project.sh(r#"echo '{"version": "1.0.0", "dependencies": {"old": "2"}}' >package.json; git add .; git commit -qm manifest"#);
    let setup =
        format!("{COUNT_SETUP}; mkdir -p build; touch build/$(grep -oE 'old|new' package.json)");

    let flags = [
        "--setup",
        &setup,
        "--setup-input",
        "sub/*",
        "--jobs=1",
        "--check-rounds=1",
    ];
    project.run(&flags).exits(0, "3 completed");
    assert_eq!(count_of_setups(&project), "3");
}

#[test]
fn a_killed_check_runs_again_on_a_worktree_that_has_been_reset() {
    let project = Project::with_tasks([task("t", "echo >new")]);
    let check = "[ -e $OUTSIDE/killed ] || ( touch $OUTSIDE/killed half-built; kill -9 $$ ); [ ! -e half-built ]";
    project
        .run(&["--check", check, "--check-rounds=1"])
        .exits(0, "1 completed");
    assert!(project.rig.path("killed").exists());
}

#[test]
#[ignore = "needs make and npm"]
fn a_task_fails_if_a_clones_set_up_would_undo_or_refuse_its_change() {
    let npm = r#"echo true >build.sh; echo '{"name": "a", "scripts": {"prepare": "sh build.sh"}}' >package.json"#;
    let python = "mkdir -p src/shop; touch src/shop/__init__.py";
    let install = "mkdir -p build/site-packages; cp -r src/shop build/site-packages";
    for (files, setup, edit, check) in [
        (
            "echo made >made",
            "echo made | tee mad?",
            "echo mine >made",
            "grep mine made",
        ),
        (
            "printf 'deps:\\n\\ttrue' >Makefile",
            "make deps",
            "sed -i s/true/false/ Makefile",
            "true",
        ),
        (npm, "npm run prepare", "echo false >build.sh", "true"),
        (
            npm,
            "grep '\"a\"' package.json",
            "sed -i 's/\"a\"/\"b\"/' package.json",
            "true",
        ),
        (
            "echo '-r sub/b.txt' >requirements.txt",
            "cat requirements.txt; grep b sub/*",
            "echo c >sub/b.txt",
            "true",
        ),
        (
            python,
            install,
            "echo >src/shop/bad.py",
            "! ls build/*/shop/bad.py",
        ),
    ] {
        let project = Project::with_tasks([task("t", edit)]);
        project.sh(&format!("{files}; git add .; git commit -qm more"));
        let ran = project.run(&["--setup", setup, "--check", check, "--check-rounds=1"]);
        assert_eq!(
            ran.exits(1, "setting up again").column("status"),
            ["failed"]
        );
    }
}

#[test]
fn a_task_is_checked_again_if_its_set_up_has_changed() {
    let project = Project::with_tasks([task("t", "echo >new")]);
    let run = |setup| {
        project.run(&[
            "--setup",
            setup,
            "--check",
            "[ -d build ]",
            "--check-rounds=1",
        ])
    };
    run("mkdir build").exits(0, "");
    run("true").exits(1, "the check failed");
}

#[test]
fn a_cache_hides_no_source_keeps_no_folder_and_sees_a_restored_file_as_new() {
    let project = Project::with_tasks([
        task(
            "a",
            "mkdir -p sub/out crate/target; touch sub/out/code crate/code crate/target/x; echo >>build/dep; mkdir out; touch out/built",
        ),
        task("b", "[ ! -e crate ]; [ build/dep -nt out/built ]"),
    ]);
    let flags = [
        "--setup=mkdir build; touch build/dep",
        "--cache=out",
        "--cache=*/target",
        "--jobs=1",
    ];
    project.run(&flags).exits(0, "2 completed");
    assert_eq!(
        project.changes_on("codex/a"),
        "A crate/code, A sub/out/code"
    );
}

#[test]
fn a_check_does_not_see_a_file_that_the_agent_has_only_stopped_tracking() {
    let project = Project::with_tasks([task(
        "t",
        "echo a.txt >>.gitignore; git rm -q --cached a.txt",
    )]);
    project
        .run(&["--check", "[ ! -e a.txt ]", "--check-rounds=1"])
        .exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "M .gitignore, D a.txt");
}
