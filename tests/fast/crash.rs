//! `kill -9` at seeded points of a run.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Duration;

use codex_supervisor::journal::{Reader, TurnRecord, TurnState};
use codex_supervisor::{Event, RetryPolicy};
use serde_json::json;

use crate::cli::{cli, command, with_tasks};
use crate::project::Project;
use crate::support::wait_until;

const RUN: &str = "run tasks.jsonl --state state";

fn crash_and_continue(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    // The fake answers with its prompt. Every fifth task has two turns.
    let prompts = |task: usize| {
        (1..=1 + usize::from(task.is_multiple_of(5))).map(move |turn| format!("{task:03}/{turn}"))
    };
    let rig = with_tasks((0..200).map(
        |task| json!({"name": format!("{task:03}"), "prompts": Vec::from_iter(prompts(task))}),
    ));

    let mut run = command(&rig, RUN).stderr(Stdio::null()).spawn().unwrap();
    let (mut stdout, mut printed) = (BufReader::new(run.stdout.take().unwrap()), String::new());
    for _ in 0..rng.usize(..215).saturating_sub(15) {
        stdout.read_line(&mut printed).unwrap();
    }
    std::thread::sleep(Duration::from_micros(rng.u64(..20_000)));
    run.kill().and_then(|()| run.wait()).unwrap();
    stdout.read_to_string(&mut printed).unwrap();
    wait_until("no process is left", || rig.processes().is_empty());

    let mut finished = Vec::new();
    if let Ok(reader) = Reader::open(rig.path("state")) {
        for name in reader.names().unwrap() {
            let is_finished = |turn: &TurnRecord| {
                matches!(
                    reader.events(&name, &turn.key).last(),
                    Some(Ok(Event::TurnCompleted { .. }))
                )
            };
            let turns = reader.thread(&name).unwrap().unwrap().turns;
            finished.extend(
                turns
                    .into_iter()
                    .filter(is_finished)
                    .map(|turn| turn.prompt),
            );
        }
    }
    let calls_before = rig.calls().len();
    let rerun = cli(&rig, RUN).exits(0, "200 completed");

    assert!(
        printed.lines().all(|line| rerun.stdout.contains(line)),
        "seed {seed}: a result was lost"
    );
    let calls = rig.calls().split_off(calls_before);
    assert_eq!(calls.len(), 240 - finished.len(), "seed {seed}");
    assert!(
        !calls
            .iter()
            .any(|call| finished.contains(call.prompt.as_ref().unwrap())),
        "seed {seed}: a turn ran twice"
    );
    for (task, line) in rerun.lines().iter().enumerate() {
        let continued = line["continued"] == true
            && line["final-response"] == RetryPolicy::DEFAULT_CONTINUATION_PROMPT;
        assert!(
            continued || line["final-response"] == prompts(task).next_back().unwrap(),
            "seed {seed}: {line}"
        );
    }
    assert_eq!(rig.processes(), [0; 0]);
}

#[test]
fn a_killed_run_continues_with_nothing_lost_or_repeated() {
    (0..3).for_each(crash_and_continue);
}

#[test]
#[ignore = "takes a minute; CI runs it"]
fn so_it_does_at_fifty_points() {
    (0..50).for_each(crash_and_continue);
}

/// Each task needs a second round. Some come after others, and some have two candidates.
fn checked_task(index: usize) -> serde_json::Value {
    let mut task = json!({
        "name": index.to_string(),
        "prompt": format!("$ echo >work-{index}"),
        "setup": "mkdir installed; echo >installed/file",
        "check": format!(
            "[ -e installed/file ] && mkdir litter && echo | tee litter/log a.txt || exit 9
            [ -e fix-{index} ] || {{ echo '$ echo >fix-{index}'; false; }}"
        ),
    });
    match index % 4 {
        2 => task["after"] = json!([(index - 1).to_string(), (index - 2).to_string()]),
        3 => task["candidates"] = json!(2),
        _ => {}
    }
    task
}

/// The turns that have completed, each with its attempts.
fn finished_turns(project: &Project) -> Vec<(String, String, u32)> {
    let mut finished = Vec::new();
    let Ok(reader) = Reader::open(project.root.join("state")) else {
        return finished;
    };
    for name in reader.names().unwrap() {
        for turn in reader.thread(&name).unwrap().unwrap().turns {
            if turn.state == TurnState::Completed {
                finished.push((name.clone(), turn.key, turn.attempts));
            }
        }
    }
    finished
}

/// Kills the same run again and again, each time after a random number of its lines on stderr and
/// a random pause, until it gets to its end.
fn crash_with_worktrees(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let project = Project::with_tasks((0..8).map(checked_task));
    let mut finished = Vec::new();
    for _ in 0..8 {
        let mut run = project
            .command(&["-j", "4"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
        lines.by_ref().take(rng.usize(..12)).for_each(drop);
        std::thread::sleep(Duration::from_micros(rng.u64(..100_000)));
        project.kill(run);
        finished.extend(finished_turns(&project));
    }

    let ran = project.run(&[]).exits(0, "8 completed");
    let finished_at_end = finished_turns(&project);
    assert!(
        finished.iter().all(|turn| finished_at_end.contains(turn)),
        "seed {seed}: a turn ran twice"
    );
    for (index, line) in ran.lines().iter().enumerate() {
        let files = json!([format!("fix-{index}"), format!("work-{index}")]);
        assert_eq!(
            (&line["files-changed"], &line["check"]["rounds"]),
            (&files, &json!(2)),
            "seed {seed}: {line}"
        );
        assert_eq!(
            line["commit"],
            project.sh(&format!("git rev-parse codex/{index}")),
            "seed {seed}"
        );
    }
    assert_eq!(
        project.changes_on("codex/2").matches("A ").count(),
        6,
        "seed {seed}"
    );
    project.sh("git fsck --no-dangling");
    project.assert_nothing_is_left();
}

#[test]
fn a_run_with_worktrees_that_is_killed_again_and_again_loses_and_leaves_nothing() {
    (0..2).for_each(crash_with_worktrees);
}

#[test]
#[ignore = "takes a minute; CI runs it"]
fn so_it_does_for_twenty_seeds() {
    (2..22).for_each(crash_with_worktrees);
}
