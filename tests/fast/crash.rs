//! `kill -9` at seeded points of a run of 200 tasks.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Duration;

use codex_supervisor::journal::{Reader, TurnRecord};
use codex_supervisor::{Event, RetryPolicy};
use serde_json::json;

use crate::cli::{cli, command, with_tasks};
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
