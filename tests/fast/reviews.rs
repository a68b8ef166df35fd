//! `accept` and `reject`, and what a review does to a landing.

use codex_supervisor::tasks::{Controller, Review, StateReader};
use serde_json::{Value, json};

use crate::landing::{LAND, adding, after};
use crate::project::{PAUSE_ONCE, Project};
use crate::worktrees::task;

#[test]
fn a_rejected_task_does_not_land_and_neither_does_one_after_it() {
    let mut tasks = adding("a b c");
    tasks[2] = after(tasks[2].clone(), "b");
    let project = Project::for_landing(tasks, "true");
    project.land(&[]).exits(0, "3 landed");
    project.inspect(&["accept", "*"]).exits(0, "");
    assert!(
        project
            .inspect(&["reject", "b"])
            .exits(0, "")
            .stdout
            .contains("stays on that branch until")
    );

    let ran = project
        .inspect(&["resume"])
        .exits(1, "1 landed, 2 not landed");
    assert_eq!(
        ran.column("review"),
        [
            "accepted", "accepted", "rejected", "rejected", "accepted", "accepted"
        ]
    );
    assert_eq!(project.landed(), "a");
    project.assert_left_out("b", "rejected in review");
    project.assert_left_out("c", "comes after \"b\"");

    project.inspect(&["accept", "b"]).exits(0, "");
    assert_eq!(project.said("b", "landing-error"), Value::Null);
    project.inspect(&["resume"]).exits(0, "3 landed");
    project.inspect(&["reject", "a", "b"]).exits(0, "");
    project.inspect(&["resume"]).exits(1, "0 landed");
    assert_eq!(project.landed(), "");
}

#[test]
fn a_review_is_of_one_commit() {
    let mut tasks = adding("a b");
    tasks.extend([
        task("bad", "false"),
        json!({"name": "plain", "prompt": "p", "worktree": false}),
    ]);
    let project = Project::with_tasks(tasks);
    project.run(&[]).exits(1, "");
    project
        .inspect(&["accept", "a", "bad"])
        .exits(2, "only a completed one");
    project
        .inspect(&["reject", "plain"])
        .exits(2, "no branch to review");
    assert_eq!(project.said("a", "review"), Value::Null);

    let state = project.root.join("state");
    let seen = StateReader::open(&state).unwrap().select(&["a"]).unwrap();
    project.inspect(&["accept", "*"]).exits(0, "");
    project.inspect(&["send", "a", "$ touch more"]).exits(0, "");
    project.run(&[]).exits(1, "");
    assert_eq!(
        [project.said("a", "review"), project.said("b", "review")],
        [Value::Null, json!("accepted")]
    );
    let refusal = Controller::new(&state)
        .review(Review::Accepted, &seen)
        .unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("has changed since it was read")
    );

    project.sh("git switch -q codex/b; git commit -q --allow-empty -m mine; git switch -q main");
    assert_eq!(project.said("b", "review"), Value::Null);
}

#[test]
fn a_rejection_stops_a_landing_that_is_under_way() {
    let project = Project::for_landing(adding("a b"), PAUSE_ONCE);
    let run = project.start_until_reached(&LAND);
    project.inspect(&["reject", "a"]).exits(0, "");
    project.let_go(run).exits(1, "1 landed, 1 not landed");
    assert_eq!(project.landed(), "b");
}
