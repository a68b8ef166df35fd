//! A task that cannot land as it is goes back to its own agent.

use std::fs;

use serde_json::{Value, json};

use crate::landing::LAND;
use crate::project::{PAUSE_ONCE, Project};
use crate::worktrees::task;

const RESOLVE: &str = "sed -i '/^[<=>]/d' a.txt";

impl Project {
    /// The agent runs this in each turn that has no command of its own. The prompt is in `$PROMPT`.
    fn repair_by(&self, script: &str) {
        fs::write(self.rig.path("reflex.sh"), script).unwrap();
    }

    fn repair_prompts(&self) -> Vec<String> {
        let mut prompts = self.rig.prompts();
        prompts.retain(|prompt| !prompt.starts_with("$ "));
        prompts
    }
}

/// Each adds a line at the end of `a.txt`, and a file of its own.
fn conflicting(names: &str) -> Vec<Value> {
    let add = |name| task(name, &format!("echo {name} >>a.txt; echo {name} >{name}"));
    names.split(' ').map(add).collect()
}

#[test]
fn a_conflict_goes_back_to_its_conversation_once_and_leaves_the_tasks_branch_alone() {
    let project = Project::for_landing(conflicting("x y z"), "! grep '^[<=>]' a.txt");
    project.run(&[]).exits(0, "");
    let own = || ["commit", "thread-id", "final-response"].map(|key| project.said("z", key));
    let before = own();
    project.repair_by(&format!("grep -q '^<<<<<<<' a.txt; {RESOLVE}"));
    project.land(&[]).exits(0, "`/a.txt merge=union`");
    assert_eq!(
        (project.landed(), project.sh("git show all:a.txt | xargs")),
        ("x y z".into(), "a x y z".into())
    );
    assert_eq!(
        (own(), project.said("z", "attempts")),
        (before.clone(), json!(2))
    );
    assert_eq!(project.sh("git rev-parse codex/z"), before[0]);
    assert!(project.repair_prompts()[0].ends_with("conflict:\na.txt"));
    assert!(
        project
            .inspect(&["log", "z"])
            .stdout
            .contains("turn land-1/1: completed")
    );

    project.sh("echo >new; git add new; git commit -qm new; git gc -q --prune=now");
    project.land(&[]).exits(0, "3 landed");
    assert_eq!(project.repair_prompts().len(), 2);
    project.assert_nothing_is_left();
}

#[test]
fn with_the_union_attribute_no_turn_is_needed_even_if_a_task_adds_it() {
    let union = task("union", "echo '/a.txt merge=union' >.gitattributes");
    let project = Project::for_landing([vec![union], conflicting("x y z")].concat(), "true");
    project.land(&[]).exits(0, "4 landed");
    assert_eq!(project.sh("git show all:a.txt | xargs"), "a x y z");
    assert_eq!(
        (project.take_checks(), project.repair_prompts()),
        (1, vec![])
    );
}

#[test]
fn of_two_that_break_together_the_later_gets_the_checks_output_and_its_own_check_again() {
    let tasks = [
        task("rename", "mv a.txt new.txt"),
        task("use", "echo a.txt >uses"),
    ];
    let check = "[ ! -e uses ] || [ -e $(cat uses) ] || ! echo 'error: no such file'";
    let project = Project::for_landing(tasks, check);
    project.repair_by(
        "case $PROMPT in *'no such file'*) echo new.txt >uses; touch wrong ;; *) rm wrong ;; esac",
    );
    project
        .land(&["--check=[ ! -e wrong ]"])
        .exits(0, "2 landed");
    assert_eq!(project.changes_on("all"), "D a.txt, A new.txt, A uses");
    assert_eq!(project.repair_prompts().len(), 2);
}

#[test]
fn a_repair_that_cheats_is_refused_until_its_rounds_are_used_up() {
    for (repair, reason) in [
        ("true", "still have conflict markers: a.txt"),
        (
            "git show codex/y:a.txt >a.txt",
            "undoes a change of others in these files: a.txt",
        ),
        (
            &format!("{RESOLVE}; rm -f x"),
            "undoes a change of others in these files: x",
        ),
        (
            "git show all:a.txt >a.txt; rm -f y",
            "nothing is left of the task's own work",
        ),
        (
            &format!("{RESOLVE}; rm -f test_a.py"),
            "deletes these tests",
        ),
        (
            &format!("{RESOLVE}; echo >sub/b.txt"),
            "protected files have changed",
        ),
    ] {
        let project = Project::for_landing(
            [conflicting("x y"), vec![task("z", "echo >z")]].concat(),
            "true",
        );
        project.sh("echo test >test_a.py; echo 'a.txt -diff' >.gitattributes; git add .; git commit -qm test");
        project.repair_by(repair);
        for _ in 0..2 {
            project
                .land(&["--protect=sub"])
                .exits(1, "2 landed, 1 not landed");
            project.assert_left_out("y", reason);
            assert_eq!(project.repair_prompts().len(), 2, "{repair}");
        }
        assert_eq!(
            (project.landed(), project.said("y", "status")),
            ("x z".into(), json!("completed"))
        );
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_retry_gives_new_rounds_and_a_winner_among_candidates_repairs_its_own_work() {
    let mut tasks = conflicting("x y");
    tasks[1]["candidates"] = json!(2);
    let project = Project::for_landing(tasks, "true");
    project
        .land(&["--land-rounds=1"])
        .exits(1, "--retry-failed");
    project.repair_by(RESOLVE);
    project
        .land(&["--land-rounds=1", "--retry-failed"])
        .exits(0, "2 landed");
    project.land(&["--land-rounds=1"]).exits(0, "2 landed");
    assert_eq!(project.repair_prompts().len(), 2);
}

#[test]
fn after_a_kill_no_finished_turn_of_a_repair_is_repeated_and_no_edit_is_lost() {
    let in_own_check = format!("--check=if [ -e x ] && [ -e y ]; then {PAUSE_ONCE}; fi");
    let in_own_check = in_own_check.replace('{', "{{").replace('}', "}}");
    let in_turn = format!("[ -e $OUTSIDE/reached ] || {RESOLVE}; {PAUSE_ONCE}");
    let in_last_check = format!("if [ -e y ]; then {PAUSE_ONCE}; fi");
    for (own_check, repair, check) in [
        (&*in_own_check, RESOLVE, "true"),
        ("--check=true", &in_turn, "true"),
        ("--check=true", RESOLVE, &in_last_check),
    ] {
        let project = Project::for_landing(conflicting("x y"), check);
        project.repair_by(repair);
        project.kill(project.start_until_reached(&[&LAND[..], &[own_check]].concat()));
        assert_eq!(
            (project.landed(), project.said("y", "status")),
            ("x".into(), json!("completed"))
        );
        project.land(&[own_check]).exits(0, "2 landed");
        assert_eq!(project.sh("git show all:a.txt | xargs"), "a x y");
        assert_eq!(project.repair_prompts().len(), 1, "{repair}");
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_repair_that_a_budget_keeps_from_running_uses_no_round() {
    let project = Project::for_landing(conflicting("x y"), "true");
    project.repair_by(RESOLVE);
    project.run(&[]).exits(0, "");
    project
        .land(&["--budget=1", "--land-rounds=1"])
        .exits(1, "1 not landed");
    project.assert_left_out("y", "has to wait for the next run");
    project.land(&["--land-rounds=1"]).exits(0, "2 landed");
}

#[test]
fn a_binary_conflict_that_the_agent_leaves_alone_does_not_land() {
    let add = |name| task(name, &format!("printf '\\0{name}' >image; echo >{name}"));
    let project = Project::for_landing([add("x"), add("y")], "true");
    project.land(&[]).exits(1, "1 landed, 1 not landed");
    project.assert_left_out("y", "still lack the task's own change: image");
    project.repair_by("printf '\\0both' >image");
    project.land(&["--retry-failed"]).exits(0, "2 landed");
}

#[test]
fn a_repair_whose_reason_is_gone_gives_way_to_the_tasks_own_work() {
    let tasks = [
        task("rename", "mv a.txt new.txt"),
        task("use", "echo a.txt >uses"),
    ];
    let project = Project::for_landing(tasks.clone(), "[ ! -e uses ] || [ -e $(cat uses) ]");
    project.repair_by("echo new.txt >uses");
    project.land(&[]).exits(0, "2 landed");
    project.set_tasks([tasks[1].clone()]);
    project.land(&["--land-rounds=0"]).exits(0, "1 landed");
    assert_eq!(project.sh("git show all:uses"), "a.txt");
    project.take_checks();
    project.land(&[]).exits(0, "1 landed");
    assert_eq!(project.take_checks(), 0);
}
