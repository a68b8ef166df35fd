//! Branches that the user moves, rebases or deletes, and what the user asks for between runs.

use serde_json::{Value, json};

use crate::project::{Project, WAIT};
use crate::worktrees::task;

const CHECK: [&str; 4] = ["--check", "grep -q good work", "--check-rounds", "1"];

/// Commits a file to a branch from a worktree of the user's own, and returns the commit.
fn commit_to(project: &Project, branch: &str, file: &str, text: &str) -> String {
    project.sh(&format!(
        "git worktree add -qf ../mine {branch}; cd ../mine; echo {text} >{file}; git add .; \
         git commit -qm mine; git rev-parse HEAD; cd ../repository; git worktree remove ../mine"
    ))
}

fn status_of_first(project: &Project) -> Value {
    project.inspect(&["status", "--json"]).lines().remove(0)
}

fn has_commit(project: &Project, branch: &str, commit: &str) -> bool {
    project
        .sh(&format!("git rev-list {branch}"))
        .contains(commit)
}

fn advance_main(project: &Project, file: &str) {
    project.sh(&format!(
        "echo >{file}; git add {file}; git commit -qm {file}"
    ));
}

#[test]
fn a_moved_branch_is_pending_until_its_new_tip_has_been_checked() {
    for candidates in [1, 2] {
        let task = json!({"name": "t", "prompt": "$ echo good >work", "candidates": candidates});
        let project = Project::with_tasks([task]);
        project.run(&CHECK).exits(0, "");
        let bad = commit_to(&project, "codex/t", "work", "bad");
        let status = status_of_first(&project);
        assert_eq!([&status["status"], &status["commit"]], ["pending", &bad]);
        let diff = project
            .inspect(&["diff", "t"])
            .exits(0, "codex/t has moved");
        assert!(diff.stdout.ends_with("+bad\n"));
        assert_eq!(project.run(&CHECK).exits(1, "").column("commit"), [bad]);

        let good = commit_to(&project, "codex/t", "work", "good again");
        let ran = project.run(&CHECK).exits(0, "");
        assert_eq!(ran.column("commit"), [good]);
        assert_eq!(ran.lines(), [status_of_first(&project)]);
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_commit_during_the_check_is_checked_too() {
    let project = Project::with_tasks([task("t", "echo good >work")]);
    let check = format!("{WAIT}; grep -q good work");
    let run = project.start_until_reached(&["--check", &check, "--check-rounds", "1"]);
    let bad = commit_to(&project, "codex/t", "work", "bad");
    assert_eq!(project.let_go(run).exits(1, "").column("commit"), [bad]);
}

#[test]
fn a_check_that_keeps_moving_its_branch_fails() {
    let project = Project::with_tasks([task("t", "true")]);
    let check = "git -c user.name=c -c user.email=c@localhost commit -q --allow-empty -m again";
    project
        .run(&["--check", check])
        .exits(1, "a check must not commit");
    project.assert_nothing_is_left();
}

#[test]
fn a_commit_during_a_turn_stays_and_the_agents_work_goes_on_top() {
    let project = Project::with_tasks([task("t", &format!("echo good >work; {WAIT}"))]);
    let run = project.start_until_reached(&["--check", "[ -e work ] && [ -e mine ]"]);
    let mine = commit_to(&project, "codex/t", "mine", "1");
    let ran = project.let_go(run).exits(0, "");
    assert_eq!(project.sh("git rev-parse codex/t^"), mine);
    assert_eq!(ran.column("files-changed"), [json!(["mine", "work"])]);
    project.assert_nothing_is_left();
}

#[test]
fn a_commit_from_elsewhere_is_neither_dropped_nor_undone_whatever_the_agent_does_with_git() {
    let commit = "git add work; git -c user.name=a -c user.email=a@localhost commit -qm own";
    let full_access = ["--sandbox", "danger-full-access"];
    for (agent, flags) in [
        ("true".to_owned(), &["--setup", WAIT][..]),
        (
            "true".to_owned(),
            &["--setup", WAIT, full_access[0], full_access[1]],
        ),
        (format!("{WAIT}; git reset -q"), &full_access),
        (format!("{WAIT}; {commit}"), &full_access),
    ] {
        let project = Project::with_tasks([task("t", &format!("echo >work; {agent}"))]);
        let run = project.start_until_reached(flags);
        let mine = commit_to(&project, "codex/t", "mine", "1");
        project.let_go(run).exits(0, "");
        assert!(has_commit(&project, "codex/t", &mine), "{agent} {flags:?}");
        assert_eq!(
            project.changes_on("codex/t"),
            "A mine, A work",
            "{agent} {flags:?}"
        );
    }
}

#[test]
fn a_commit_while_a_winner_is_checked_again_is_checked_too_also_after_a_crash() {
    for is_killed in [false, true] {
        let task = json!({"name": "t", "prompt": "$ echo good >work", "candidates": 2});
        let project = Project::with_tasks([task]);
        project.run(&CHECK).exits(0, "");
        let check = format!("{WAIT}; grep -q good work");
        let flags = ["--check", &check, "--check-rounds", "1"];
        let mut run = project.start_until_reached(&flags);
        let bad = commit_to(&project, "codex/t", "work", "bad");
        if is_killed {
            project.kill(run);
            run = project.command(&flags).spawn().unwrap();
        }
        assert_eq!(project.let_go(run).exits(1, "").column("commit"), [bad]);
    }
}

#[test]
fn a_branch_that_is_being_rebased_is_left_alone() {
    let project = Project::with_tasks([task("t", "echo good >work")]);
    project.run(&CHECK).exits(0, "");
    project.sh("git rebase -q --exec false main codex/t || true");
    project.inspect(&["redo", "t"]).exits(0, "");
    let error = project.run(&CHECK).exits(1, "").lines()[0]["error"].to_string();
    assert!(error.contains("is being rebased"), "{error}");
}

#[test]
fn a_commit_that_the_user_makes_in_the_tasks_worktree_stays() {
    let edit = format!("pwd >$OUTSIDE/worktree; {WAIT}; echo >work");
    let project = Project::with_tasks([task("t", &edit)]);
    let run = project.start_until_reached(&[]);
    let mine = project.sh(
        "cd $(cat ../worktree); echo >mine; git add .; git commit -qm mine; git rev-parse HEAD",
    );
    project.let_go(run).exits(0, "");
    assert!(has_commit(&project, "codex/t", &mine));
    assert_eq!(project.changes_on("codex/t"), "A mine, A work");
}

#[test]
fn the_commits_of_an_agent_with_no_sandbox_are_folded_into_one() {
    let commit = "git add .; git -c user.name=a -c user.email=a@localhost commit -qm own";
    let project =
        Project::with_tasks([task("t", &format!("echo 1 >work; {commit}; echo 2 >work"))]);
    project
        .run(&["--sandbox", "danger-full-access"])
        .exits(0, "");
    assert_eq!(
        project.sh("git rev-list --count main..codex/t; git show codex/t:work"),
        "1\n2"
    );
}

#[test]
fn edits_that_conflict_with_a_commit_during_their_turn_are_kept_and_so_is_that_commit() {
    let project = Project::with_tasks([task("t", &format!("echo agent >work; {WAIT}"))]);
    let run = project.start_until_reached(&[]);
    let mine = commit_to(&project, "codex/t", "work", "user");
    let error = project.let_go(run).exits(1, "").lines()[0]["error"].to_string();
    assert!(
        error.contains("is kept in") && error.ends_with("in: work\""),
        "{error}"
    );
    assert_eq!(project.sh("git rev-parse codex/t"), mine);

    project.sh("git update-ref refs/heads/codex/t main");
    project.run(&["--retry-failed"]).exits(0, "");
    assert_eq!(project.sh("git show codex/t:work"), "agent");
}

#[test]
fn a_deleted_branch_is_reported_and_comes_back_only_for_more_work() {
    let project = Project::with_tasks([task("t", "echo good >work")]);
    project.run(&CHECK).exits(0, "");
    project.sh("git branch -D codex/t");
    let ran = project.run(&CHECK).exits(0, "the branch codex/t is gone");
    assert_eq!(ran.lines(), [status_of_first(&project)]);
    assert!(
        project
            .inspect(&["diff", "t"])
            .exits(0, "is gone")
            .stdout
            .ends_with("+good\n")
    );

    project.inspect(&["send", "t", "$ echo >more"]).exits(0, "");
    assert_eq!(
        project.run(&CHECK).exits(0, "").column("warnings"),
        [json!([])]
    );
    assert_eq!(project.changes_on("codex/t"), "A more, A work");
}

#[test]
fn a_branch_that_is_brought_up_to_date_shows_only_its_own_work() {
    for update in [
        "git rebase -q main",
        "git rebase -q main; git switch -q main; git merge -q --ff-only codex/t",
        "git merge -q --no-edit main",
        "git rebase -q main; git commit -q --amend --reset-author -m reworded",
    ] {
        let project = Project::with_tasks([task("t", "echo good >work")]);
        project.run(&CHECK).exits(0, "");
        advance_main(&project, "upstream");
        project.sh(&format!(
            "git switch -q codex/t; {update}; git switch -q main"
        ));
        assert_eq!(
            status_of_first(&project)["files-changed"],
            json!(["work"]),
            "{update}"
        );
        assert!(
            !project.inspect(&["diff", "t"]).stdout.contains("upstream"),
            "{update}"
        );

        project
            .inspect(&["send", "t", "$ [ -e upstream ]; echo >more"])
            .exits(0, "");
        let ran = project.run(&CHECK).exits(0, "");
        assert_eq!(
            ran.column("files-changed"),
            [json!(["more", "work"])],
            "{update}"
        );
    }
}

#[test]
fn a_branch_that_is_level_with_main_has_no_work_and_has_made_a_change_only_if_that_is_merged() {
    let flags = ["--require-change", "--check-rounds", "1"];
    for (merge, code, told) in [
        ("git merge -q codex/t", 0, ""),
        ("git merge -q --no-ff --no-edit codex/t", 0, ""),
        (
            "git merge -q --squash codex/t; git commit -qm squashed",
            0,
            "",
        ),
        ("true", 1, "someone has set its branch back"),
    ] {
        let project = Project::with_tasks([task("t", "echo good >work")]);
        project.run(&flags).exits(0, "");
        project.sh(merge);
        advance_main(&project, "upstream");
        project.sh("git branch -f codex/t main");
        assert_eq!(project.inspect(&["diff", "t"]).stdout, "", "{merge}");
        assert_eq!(
            project
                .run(&flags)
                .exits(code, told)
                .column("files-changed"),
            [json!([])]
        );
    }
}

#[test]
fn in_a_new_clone_a_branch_comes_back_with_the_commits_that_its_remote_has() {
    let mut project = Project::with_tasks([task("t", "echo >work")]);
    project.run(&[]).exits(0, "");
    commit_to(&project, "codex/t", "mine", "1");
    project.sh("git clone -q . ../clone; cp -r state ../clone");
    project.root = project.rig.path("clone");
    project
        .inspect(&["send", "t", "$ cp mine more"])
        .exits(0, "");
    project.run(&[]).exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A mine, A more, A work");
}

#[test]
fn a_winners_work_and_a_commit_of_the_users_are_joined_by_merging_them() {
    let project =
        Project::with_tasks([json!({"name": "t", "prompt": "$ echo >work", "candidates": 2})]);
    project.run(&[]).exits(0, "");
    project
        .inspect(&["send", "t", &format!("$ {WAIT}; echo >more")])
        .exits(0, "");
    let run = project.start_until_reached(&[]);
    commit_to(&project, "codex/t", "mine", "1");
    let error = project.let_go(run).exits(1, "").lines()[0]["error"].to_string();
    let commit = error.split(' ').find(|word| word.len() == 40).unwrap();
    project.sh(&format!(
        "git switch -q codex/t; git merge -q --no-edit {commit}; git switch -q main"
    ));
    project.run(&[]).exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A mine, A more, A work");
}

#[test]
fn a_redo_keeps_the_old_tip_under_a_ref() {
    for candidates in [1, 2] {
        let task = json!({"name": "t", "prompt": "$ echo good >work", "candidates": candidates});
        let project = Project::with_tasks([task]);
        project.run(&CHECK).exits(0, "");
        let mine = commit_to(&project, "codex/t", "mine", "1");
        project.inspect(&["redo", "t"]).exits(0, "");
        let kept = format!("refs/codex-supervisor/replaced/codex/t/{mine:.12}");
        project.run(&CHECK).exits(0, &kept);
        assert_eq!(project.sh(&format!("git rev-parse {kept}")), mine);
        assert_eq!(project.changes_on("codex/t"), "A work");
    }
}

#[test]
fn a_base_that_is_named_after_a_redo_or_is_a_new_name_takes_effect() {
    let mut later = task("later", "[ -e first ] && [ -e mended ]");
    later["after"] = json!(["first"]);
    let project = Project::with_tasks([task("first", "echo >first"), later.clone()]);
    project.run(&["--base", "main"]).exits(1, "");
    advance_main(&project, "mended");
    project
        .run(&["--base", "main", "--retry-failed"])
        .exits(1, "tasks still start from");
    project.inspect(&["redo", "later"]).exits(0, "");
    project.run(&["--base", "main"]).exits(0, "now start from");
    assert_eq!(project.sh("git ls-tree codex/first mended"), "");

    advance_main(&project, "newest");
    project.set_tasks([task("new", "[ -e newest ]")]);
    project
        .run(&["--base", &project.sh("git rev-parse main")])
        .exits(0, "now start from");
}

#[test]
fn a_dependency_that_is_added_later_is_merged_in_and_checked() {
    let mut later = task("later", "echo >later");
    later["check"] = json!("[ ! -e first ] || touch $OUTSIDE/checked-both");
    let project = Project::with_tasks([task("first", "echo >first"), later.clone()]);
    project.run(&[]).exits(0, "");
    later["after"] = json!(["first"]);
    project.set_tasks([task("first", "echo >first"), later]);

    let ran = project.run(&[]).exits(0, "");
    assert_eq!(project.changes_on("codex/later"), "A first, A later");
    assert_eq!(ran.lines()[1]["files-changed"], json!(["later"]));
    assert!(project.rig.path("checked-both").exists());
    assert_eq!(project.run(&[]).exits(0, "").lines(), ran.lines());
    assert_eq!(project.rig.prompts().len(), 2);
}

#[test]
fn work_passes_through_tasks_that_have_no_worktree() {
    let review =
        |name, after| json!({"name": name, "prompt": "look", "worktree": false, "after": [after]});
    let last = json!({"name": "last", "prompt": "$ [ -e edit ]", "after": ["second", "third"]});
    let reviews = [
        review("first", "edit"),
        review("second", "first"),
        review("third", "first"),
    ];
    let project = Project::with_tasks(
        [task("edit", "echo >edit"), last]
            .into_iter()
            .chain(reviews),
    );
    project.run(&[]).exits(0, "5 completed");
}

#[test]
fn of_candidates_that_all_fail_the_branch_gets_one_that_did_work() {
    let only_last = "mkdir $OUTSIDE/1 || mkdir $OUTSIDE/2 || echo bad >work";
    let task = json!({"name": "t", "prompt": format!("$ {only_last}"), "candidates": 3});
    let project = Project::with_tasks([task]);
    project
        .run(&[&CHECK[..], &["-j", "1"]].concat())
        .exits(1, "");
    assert_eq!(project.changes_on("codex/t"), "A work");
}
