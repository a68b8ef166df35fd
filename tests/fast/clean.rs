//! `clean` and `--fresh` remove a state folder's branches, and lose no work.

use crate::landing::{adding, after};
use crate::project::{PAUSE_ONCE, Project};
use crate::worktrees::task;

#[test]
fn only_branches_whose_work_is_merged_go_and_their_tasks_keep_their_results() {
    let mut tasks = adding("merged squashed edited one two more open busy");
    tasks.extend([
        task("empty", "true"),
        after(task("child", "touch child"), "squashed"),
    ]);
    let project = Project::with_tasks(tasks);
    project.run(&[]).exits(0, "");
    project.sh(
        "git branch codex/foreign; git merge -q codex/merged
        for name in squashed edited more busy; do git merge -q --squash codex/$name; git commit -qm $name; done
        echo later >edited; git checkout -q codex/one -- one; git checkout -q codex/two -- two; git commit -qam both
        git switch -q codex/more; touch mine; git add mine; git commit -qm mine; git switch -q main
        git worktree add -q ../busy codex/busy",
    );
    let before = project.branches();
    let dry_run = project.inspect(&["clean", "--dry-run"]).exits(0, "").stdout;
    assert!(
        dry_run.ends_with("6 branches would be removed, 4 kept\n"),
        "{dry_run}"
    );
    assert_eq!(project.branches(), before);

    let cleaned = project.inspect(&["clean"]).exits(0, "").stdout;
    assert!(cleaned.contains("codex/busy: kept, as it is checked out"));
    assert_eq!(
        project.branches(),
        "codex/busy codex/child codex/foreign codex/more codex/open"
    );
    project.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
    assert!(
        project
            .inspect(&["diff", "squashed"])
            .exits(0, "")
            .stdout
            .contains("+squashed")
    );
    let again = project.run(&[]).exits(0, "10 completed");
    assert!(!again.stderr.contains("is gone"), "{}", again.stderr);

    project.inspect(&["clean", "--force"]).exits(0, "");
    assert_eq!(project.branches(), "codex/busy codex/foreign");
    assert_eq!(
        project.sh("git log -1 --format=%s --glob=refs/codex-supervisor/cleaned/codex/more"),
        "mine"
    );
    project.sh("git worktree remove ../busy");
    project
        .run(&["--fresh", "--limit=1"])
        .exits(0, "branches that were not merged: 3");
    assert_eq!(
        project.sh("git log -1 --format=%s --glob=refs/codex-supervisor/replaced/codex/more"),
        "mine"
    );
}

#[test]
fn a_landing_counts_as_merged_only_once_the_user_has_merged_it() {
    let tasks = ["x", "y"].map(|name| task(name, &format!("echo {name} >>a.txt")));
    let project = Project::for_landing(tasks, "true");
    project.sh("echo 'a.txt merge=union' >.gitattributes; git add .; git commit -qm union");
    project.land(&[]).exits(0, "2 landed");
    project.inspect(&["clean"]).exits(0, "");
    assert_eq!(project.branches(), "all codex/x codex/y");

    project.sh("git switch -qc release; git merge -q --squash all; git commit -qm all; echo >a.txt; git commit -qam later");
    project
        .inspect(&["clean", "--into", "typo"])
        .exits(2, "\"typo\" is no commit");
    project
        .inspect(&["clean", "--into", "release"])
        .exits(0, "");
    assert_eq!(project.branches(), "release");
}

#[test]
fn no_branch_goes_while_a_run_is_alive_or_its_task_is_cut_off() {
    let project = Project::with_tasks([task("a", &format!("touch a; {PAUSE_ONCE}"))]);
    let run = project.start_until_reached(&[]);
    project.inspect(&["clean", "--force"]).exits(2, "state");
    project.run(&["--fresh"]).exits(2, "state");
    project.kill(run);
    assert!(
        project
            .inspect(&["clean", "--force"])
            .exits(0, "")
            .stdout
            .contains("work that is not on it yet")
    );
    project
        .run(&["--fresh"])
        .exits(0, "1 completed; 110 tokens");
    project.assert_nothing_is_left();
}

#[test]
fn a_fresh_run_starts_every_task_from_the_present_base_and_keeps_unmerged_work() {
    let project = Project::for_landing(
        ["a", "b"].map(|name| task(name, &format!("echo $$ >>{name}"))),
        "true",
    );
    project.land(&["--fresh"]).exits(0, "2 landed");
    project.sh("git merge -q --squash codex/a; git commit -qm a; git switch -q codex/b");
    let unmerged = project.sh("git rev-parse all codex/b");

    // A run that is refused removes nothing.
    project.land(&["--fresh"]).exits(2, "is checked out");
    project.sh("git switch -q main");
    project
        .land(&["--fresh", "--base", "typo"])
        .exits(2, "no commit");
    project
        .inspect(&["resume", "--fresh", "--codex", "./typo"])
        .exits(2, "typo");
    project.land(&["--fresh", "--dry-run"]).exits(0, "");
    assert_eq!(project.statuses(), "a completed, b completed");

    project
        .land(&["--fresh"])
        .exits(0, "2 completed; 220 tokens over all runs; 2 landed");
    assert_eq!(project.changes_on("all"), "M a, A b");
    assert_eq!(
        project.sh("git for-each-ref --format='%(objectname)' refs/codex-supervisor"),
        unmerged
    );
    project
        .inspect(&["resume"])
        .exits(0, "results from earlier runs: 2");
    project.assert_nothing_is_left();
}

#[test]
fn the_name_of_a_branch_that_was_cleaned_up_is_free_for_others() {
    let project = Project::with_tasks(adding("a b"));
    project.run(&[]).exits(0, "");
    project.inspect(&["clean", "--force"]).exits(0, "");
    project.sh("git branch codex/a");
    project.inspect(&["clean", "--force"]).exits(0, "");
    project.run(&[]).exits(0, "2 completed");
    project.run(&["--fresh"]).exits(2, "is not this run's");
    project.inspect(&["redo", "a"]).exits(0, "");
    project.run(&[]).exits(2, "is not this run's");
    assert_eq!(project.changes_on("codex/a"), "");

    project.sh("git branch -D codex/a");
    project.inspect(&["send", "b", "$ touch more"]).exits(0, "");
    project.run(&[]).exits(0, "2 completed");
    assert_eq!(
        [project.changes_on("codex/a"), project.changes_on("codex/b")],
        ["A a", "A b, A more"]
    );
}

#[test]
fn no_branch_counts_as_merged_into_itself() {
    let project = Project::for_landing(adding("x"), "true");
    project.land(&[]).exits(0, "");
    let mut on_top = task("y", "touch y");
    on_top["base"] = "codex/x".into();
    project.set_tasks([adding("x").remove(0), on_top]);
    project.run(&[]).exits(0, "");
    project.inspect(&["clean"]).exits(0, "");
    assert_eq!(project.branches(), "all codex/x codex/y");
    project.inspect(&["clean", "--into", "all"]).exits(0, "");
    assert_eq!(project.branches(), "all codex/y");
    project.set_tasks(adding("x y"));
    project
        .run(&["--fresh", "--budget=1", "-j1"])
        .exits(3, "run `codex-supervisor resume` with a larger --budget");
}
