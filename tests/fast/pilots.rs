//! A pilot on a part of a list, a change of prompt after it, and a wait for a usage limit.

use std::fs;
use std::io::{BufRead, BufReader};

use codex_supervisor::testing::Script;
use serde_json::json;

use crate::cli::{Ran, cli, command, with_tasks};
use crate::landing::{adding, after};
use crate::project::Project;
use crate::rig::started;
use crate::worktrees::task;

#[test]
fn a_pilot_leaves_the_rest_pending_and_projects_the_whole_list() {
    let project = Project::with_tasks(adding("a b c d e f g h"));
    let check = ["--check", "[ {name} != b ]", "--check-rounds", "1"];
    let pilot = project.run(&[&check[..], &["--limit", "2"]].concat());
    let pilot = pilot
        .exits(1, "1 completed, 1 failed, 6 pending; 220 tokens")
        .exits(1, "1 of 2 have passed (50%). At that rate the whole list of 8 tasks takes about 880 tokens and ")
        .exits(1, "and 4 of them pass");
    assert_eq!(pilot.column("name"), ["a", "b"]);
    assert_eq!(project.branches(), "codex/a codex/b");

    // What has ended takes no place of the next pilot.
    project
        .inspect(&["resume", "--limit", "1"])
        .exits(1, "2 completed, 1 failed, 5 pending");
    project
        .inspect(&["resume"])
        .exits(1, "7 completed, 1 failed;");
    project.assert_nothing_is_left();
}

#[test]
fn a_selection_takes_in_what_its_tasks_come_after() {
    let project = Project::with_tasks([
        task("base", "touch a"),
        after(task("api-1", "cat a"), "base"),
        task("web", "true"),
    ]);
    project
        .run(&["--select", "apu-*"])
        .exits(2, "--select: there is no task \"apu-*\"");
    project
        .run(&["--select", "api-*"])
        .exits(0, "To run the rest");
    assert_eq!(
        project.statuses(),
        "api-1 completed, base completed, web pending"
    );
}

#[test]
fn only_the_tasks_whose_prompts_have_changed_are_redone_and_a_cancelled_one_stays_so() {
    let project = Project::with_tasks([]);
    let set_list = |words: [&str; 4]| {
        let rows = ["a", "b", "c", "d"].into_iter().zip(words);
        project.set_tasks(rows.map(|(name, word)| json!({"name": name, "word": word})));
    };
    fs::write(
        project.rig.path("prompt.md"),
        "\u{feff}Do this:\r\n$ echo {word} >>new; [ {name} != d ]\r\n",
    )
    .unwrap();
    set_list(["old"; 4]);
    project
        .run(&["--prompt-file", "../prompt.md"])
        .exits(1, "3 completed, 1 failed");
    project.inspect(&["cancel", "d"]).exits(0, "");
    let unchanged = project.sh("git rev-parse codex/b");

    set_list(["new", "old", "new", "new"]);
    project.inspect(&["resume"]).exits(2, "pass --redo-changed");
    project
        .inspect(&["resume", "--redo-changed", "--limit=1"])
        .exits(1, "to be redone: 3");
    assert_eq!(
        project.statuses(),
        "a completed, b completed, c pending, d cancelled"
    );
    project
        .inspect(&["resume"])
        .exits(1, "3 completed, 1 cancelled");
    assert_eq!(
        project.sh("git show codex/a:new codex/b:new codex/c:new | xargs"),
        "new old new"
    );
    assert_eq!(project.sh("git rev-parse codex/b"), unchanged);
}

#[test]
fn a_count_may_have_a_unit_but_must_not_be_ambiguous() {
    let budget = |count: &str| {
        let rig = with_tasks(["a", "b", "c"].map(|name| json!({"name": name, "prompt": name})));
        cli(&rig, &format!("run tasks.jsonl -j 1 --budget={count}"))
    };
    budget("0.2k").exits(3, "2 completed, 1 over-budget");
    for count in ["2M", "1.5m", "1,000", "1_000"] {
        budget(count).exits(0, "3 completed");
    }
    for count in ["1.200", "1,5M", "1.200k", "1.5", "2X", "M", "-1"] {
        budget(count).exits(2, "write a whole number");
    }
}

const WAITING_RUN: &str = "run tasks.jsonl --state state -j 1 --wait-for-reset";

#[test]
fn a_run_waits_for_a_usage_limit_to_reset_and_reports_no_failure() {
    let rig = with_tasks(["a", "b"].map(|name| json!({"name": name, "prompt": name})));
    let limit = || started().fail("You've hit your usage limit. Try again in 0.05 seconds.");
    rig.push([limit(), limit(), Script::answer("at last")]);
    let ran = cli(&rig, WAITING_RUN).exits(0, "a: a usage limit is reached");
    assert_eq!(ran.column("final-response"), ["at last", "b"]);
    assert_eq!(ran.column("attempts"), [3, 1]);
}

#[test]
fn a_wait_for_a_usage_limit_can_be_ended_and_leaves_its_task_for_the_next_run() {
    for (ending, code) in [("drain", Some(4)), ("TERM", Some(130)), ("KILL", None)] {
        let rig = with_tasks(["a", "b"].map(|name| json!({"name": name, "prompt": name})));
        rig.push([
            started().fail("You’ve hit your usage limit. Try again at Jan 2nd, 2099 3:05 PM.")
        ]);
        let mut run = command(&rig, WAITING_RUN).spawn().unwrap();
        let mut told = BufReader::new(run.stderr.take().unwrap()).lines();
        assert!(told.any(|line| line.unwrap().contains("years")));
        assert_eq!(
            cli(&rig, "status --json --state state").column("status"),
            ["running", "pending"]
        );
        match ending {
            "drain" => drop(cli(&rig, "drain --state state").exits(0, "")),
            signal => drop(crate::support::git::sh(
                rig.folder(),
                &format!("kill -{signal} {}", run.id()),
            )),
        }
        let ran = Ran::from(run.wait_with_output().unwrap());
        assert_eq!((ran.code, &*ran.stdout), (code, ""), "{ending}");
        cli(&rig, WAITING_RUN).exits(0, "2 completed");
    }
}

#[test]
fn a_pilot_after_a_change_of_prompt_projects_only_the_new_cost_and_can_be_taken_back() {
    let project = Project::with_tasks(["a", "b"].map(|name| json!({"name": name})));
    project.run(&["--prompt=$ touch old"]).exits(0, "");
    project.inspect(&["accept", "*"]).exits(0, "");
    project
        .run(&["--prompt=$ touch new", "--redo-changed", "--limit=1"])
        .exits(0, "takes about 220 tokens");
    project
        .run(&["--prompt=$ touch old", "--redo-changed"])
        .exits(0, "to be redone: 1");
    assert_eq!(
        (project.said("b", "attempts"), project.said("b", "review")),
        (json!(1), json!("accepted"))
    );
    assert_eq!(project.changes_on("codex/a"), "A old");
}

#[test]
fn a_task_that_is_sent_a_prompt_does_not_wait_for_the_pilot() {
    let project = Project::with_tasks([
        task("a", crate::project::WAIT),
        task("b", "true"),
        task("c", "true"),
    ]);
    let run = project.start_until_reached(&["--limit=1"]);
    project
        .inspect(&["send", "c", "$ touch $OUTSIDE/go"])
        .exits(0, "");
    Ran::from(run.wait_with_output().unwrap()).exits(0, "2 completed, 1 pending");
}
