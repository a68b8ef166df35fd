//! Tasks that come after others, and tasks with several candidates.

use serde_json::{Value, json};

use crate::project::Project;

fn task(name: &str, command: &str, after: &[&str]) -> Value {
    json!({"name": name, "prompt": format!("$ {command}"), "after": after})
}

#[test]
fn a_task_starts_from_the_merged_work_of_those_that_it_comes_after() {
    let project = Project::with_tasks([
        task(
            "end",
            "cat root left right >all",
            &["left", "root", "right"],
        ),
        task("left", "echo left >left", &["root"]),
        task("right", "echo right >right", &["root"]),
        task("root", "echo root >root", &[]),
    ]);
    let ran = project.run(&[]).exits(0, "4 completed");
    assert_eq!(project.sh("git show codex/end:all"), "root\nleft\nright");
    assert_eq!(ran.lines()[0]["files-changed"], json!(["all"]));
    assert_eq!(project.sh("git branch --merged codex/end | wc -l"), "5");
    project.assert_nothing_is_left();
}

#[test]
fn a_conflict_fails_the_task_with_its_files_until_a_branch_is_mended() {
    let project = Project::with_tasks([
        task("a", "echo one | tee a.txt sub/b.txt; echo >fine", &[]),
        task("b", "echo two | tee a.txt sub/b.txt", &[]),
        task("c", "true", &["a", "b"]),
    ]);
    let ran = project.run(&[]).exits(1, "in: a.txt, sub/b.txt\n");
    assert_eq!(ran.lines()[2]["error-kind"], "merge-conflict");
    project.assert_nothing_is_left();

    project.sh("git switch -q codex/b; git merge -q -X ours --no-edit codex/a; git switch -q main");
    project.run(&["--retry-failed"]).exits(0, "3 completed");
    assert_eq!(project.sh("git show codex/c:a.txt"), "two");
}

#[test]
fn what_comes_after_a_failure_is_skipped_until_that_is_mended() {
    let project = Project::with_tasks([
        task("a", "[ -e $OUTSIDE/mended ]", &[]),
        task("b", "true", &["a"]),
        task("c", "true", &["b", "d"]),
        task("d", "true", &[]),
    ]);
    let statuses = ["failed", "skipped", "skipped", "completed"];
    assert_eq!(
        project
            .run(&[])
            .exits(1, "it comes after \"a\"")
            .column("status"),
        statuses
    );
    assert_eq!(
        project.inspect(&["status", "--json"]).column("status"),
        statuses
    );

    project.rig.open("mended");
    assert_eq!(project.run(&[]).column("status"), statuses);
    project.run(&["--retry-failed"]).exits(0, "4 completed");
}

#[test]
fn a_budget_leaves_later_tasks_pending_and_makes_no_branch_for_them() {
    let project = Project::with_tasks([
        task("a", "true", &[]),
        task("b", "true", &["a"]),
        task("c", "true", &["b"]),
    ]);
    project
        .run(&["--budget", "1"])
        .exits(3, "1 completed, 1 over-budget, 1 pending");
    assert_eq!(project.sh("git branch --list 'codex/*'").trim(), "codex/a");
    project.run(&[]).exits(0, "3 completed");
}

#[test]
fn a_cycle_or_an_unknown_name_is_refused() {
    let project = Project::with_tasks([task("a", "true", &["b"]), task("b", "true", &["a"])]);
    project.run(&[]).exits(
        2,
        "is in a cycle, so it could never start: \"a\" after \"b\" after \"a\"",
    );
    project.set_tasks([task("a", "true", &["typo"])]);
    project.run(&[]).exits(
        2,
        "line 1: the task \"a\" comes after \"typo\", but there is no such task",
    );
}

#[test]
fn the_first_candidate_to_pass_is_kept_and_the_rest_are_stopped_but_counted() {
    // One hangs in its turn and one in its check. Only then does the third get to pass.
    let edit = "if mkdir $OUTSIDE/1; then echo >slow; sleep 300; elif mkdir $OUTSIDE/2; then echo >bad; else echo >good; fi";
    let check = "[ -e bad ] && touch $OUTSIDE/checking && sleep 300; until [ -e $OUTSIDE/checking ]; do sleep 0.01; done";
    let tasks = [
        json!({"name": "t", "prompt": format!("$ {edit}"), "check": check, "candidates": 3}),
        task("u", "[ -e good ]", &["t"]),
    ];
    let project = Project::with_tasks(tasks.clone());
    let ran = project.run(&[]).exits(0, "2 completed; 330 tokens");
    let result = &ran.lines()[0];
    assert_eq!(
        (&result["branch"], &result["files-changed"]),
        (&json!("codex/t"), &json!(["good"]))
    );
    assert_eq!(
        (&result["usage"]["input-tokens"], &result["attempts"]),
        (&json!(200), &json!(3))
    );
    assert_eq!(
        project.sh("git for-each-ref --format='%(refname:short)'"),
        "codex/t\ncodex/u\nmain"
    );
    project.assert_nothing_is_left();

    assert_eq!(
        project
            .run(&["--retry-failed"])
            .exits(0, "earlier runs: 2")
            .lines(),
        ran.lines()
    );
    assert_eq!(project.inspect(&["status", "--json"]).lines(), ran.lines());
    assert!(
        project
            .inspect(&["log", "t"])
            .stdout
            .contains("t (candidate 3)\nturn 1")
    );

    let project = Project::with_tasks(tasks);
    let mut without_state = project.binary(&[
        "run",
        "../tasks.jsonl",
        "--worktree",
        "--codex",
        crate::project::AGENT,
    ]);
    crate::cli::Ran::from(without_state.output().unwrap()).exits(0, "2 completed; 330 tokens");
    project.assert_nothing_is_left();
}

#[test]
fn where_no_candidate_passes_the_task_fails_with_the_branch_of_the_first() {
    let check = "[ -e $OUTSIDE/mended ]";
    let project = Project::with_tasks([
        json!({"name": "t", "prompt": "$ echo >new", "check": check, "candidates": 2}),
    ]);
    let ran = project.run(&[]).exits(1, "the check failed");
    assert_eq!(
        (ran.column("attempts"), project.changes_on("codex/t")),
        (vec![json!(6)], "A new".to_owned())
    );
    project.rig.open("mended");
    project.run(&["--retry-failed"]).exits(0, "");
    project.assert_nothing_is_left();
}

#[test]
fn candidates_go_on_from_the_branch_if_the_user_has_added_to_it_or_their_commits_are_pruned() {
    let prompt = "$ echo $$ >new";
    let task = json!({"name": "t", "prompt": prompt, "check": "[ -e ok ]", "check-rounds": 1, "candidates": 2});
    let project = Project::with_tasks([task]);
    project.run(&[]).exits(1, "the check failed");
    project.sh("git reflog expire --expire=now --all; git gc --quiet --prune=now");
    let ran = project.run(&["--retry-failed"]).exits(1, "");
    assert_eq!(
        ran.stderr.matches("): the check failed").count(),
        2,
        "{}",
        ran.stderr
    );

    project.sh("git switch -q codex/t; echo >ok; git add ok; git -c user.name=u -c user.email=u@localhost commit -qm ok; git switch -q main");
    let ran = project.run(&["--retry-failed"]).exits(0, "");
    assert_eq!(ran.column("files-changed"), [json!(["new", "ok"])]);
    project.assert_nothing_is_left();
}

/// Only a result with a commit has to wait for the journal, which has its review.
#[test]
fn no_result_overtakes_that_of_a_task_which_has_ended_before() {
    let mut tasks = Vec::new();
    for pair in 0..12 {
        let name = format!("fails-{pair}");
        let check = format!("exit {}", pair + 1);
        tasks.push(json!({"name": name, "prompt": "$ echo >new", "check": check}));
        tasks.push(task(&format!("follows-{pair}"), "true", &[&name]));
    }
    let names = Vec::from_iter(tasks.iter().map(|task| task["name"].clone()));
    let project = Project::with_tasks(tasks);
    for _ in 0..3 {
        let ran = project.run(&["--jobs", "1", "--check-rounds", "1"]);
        let ran = ran.exits(1, "12 failed, 12 skipped");
        let lines = ran.stdout.lines();
        let results = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert_eq!(Vec::from_iter(results.map(|it| it["name"].clone())), names);
    }
}
