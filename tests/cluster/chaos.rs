//! Workers, the server and the run are killed and frozen at random. `SEED` picks other faults.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Process, Rig, task, with};
use crate::support::{processes, wait_until};

const TASKS: usize = 12;
const TURNS: usize = 3;
const WORKERS: [&str; 3] = ["one", "two", "three"];
const RUN_FLAGS: [&str; 2] = ["--lease=4s", "--check=[ $(wc -l <{name}) = 3 ]"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillWorker,
    StopWorker,
    FreezeWorker,
    KillServer,
    FreezeServer,
    KillRun,
    FreezeRun,
}

fn name_of(index: usize) -> String {
    format!("task-{index:02}")
}

fn commands_of(index: usize) -> Vec<String> {
    let command = |turn| format!("echo {turn} >>{}", name_of(index));
    (1..=TURNS).map(command).collect()
}

/// Each third task comes after the two before it.
fn task_at(index: usize) -> Value {
    let commands = commands_of(index);
    let task = task(
        &name_of(index),
        &Vec::from_iter(commands.iter().map(String::as_str)),
    );
    match index % 3 {
        2 => with(
            task,
            json!({"after": [name_of(index - 2), name_of(index - 1)]}),
        ),
        _ => task,
    }
}

struct Cluster {
    workers: Vec<Process>,
    runs: Vec<Process>,
    rig: Rig,
    random: Rng,
}

impl Cluster {
    fn inflict(&mut self, fault: Fault) {
        let position = self.random.usize(..WORKERS.len());
        // Some freezes are shorter than the lease, and some longer.
        let freeze_time = Duration::from_millis(self.random.u64(500..6000));
        eprintln!("{fault:?} ({position}, {freeze_time:?})");
        let freeze = |pid| {
            processes::signal(pid, Signal::STOP);
            thread::sleep(freeze_time);
            processes::signal(pid, Signal::CONT);
        };
        match fault {
            Fault::KillWorker => self.replace_worker(position, Process::kill),
            Fault::StopWorker => self.replace_worker(position, |worker| {
                worker.signal(Signal::TERM);
                worker.exits(0)
            }),
            Fault::FreezeWorker => freeze(self.workers[position].id()),
            Fault::KillServer => self.rig.servers.start_temporal(),
            Fault::FreezeServer => freeze(self.rig.servers.temporal.as_ref().unwrap().0.id()),
            Fault::KillRun => {
                let killed = self.runs.pop().unwrap().kill();
                self.runs.extend([killed, self.rig.start(&RUN_FLAGS)]);
            }
            Fault::FreezeRun => freeze(self.runs.last().unwrap().id()),
        }
    }

    fn replace_worker(&mut self, position: usize, end: fn(Process) -> Process) {
        end(self.workers.remove(position));
        let worker = self.rig.worker(WORKERS[position], &["-j1"]);
        self.workers.insert(position, worker);
    }

    /// Returns false if the run has ended first.
    fn wait_for_more_requests(&mut self, count: usize) -> bool {
        let goal = self.rig.model.requests().len() + count;
        let run = self.runs.last_mut().unwrap();
        wait_until("the agents go on", || {
            self.rig.model.requests().len() >= goal || run.has_exited()
        });
        !run.has_exited()
    }
}

#[test]
fn every_task_completes_once_with_the_right_branch_whatever_is_killed_or_frozen() {
    use Fault::*;

    let seed = env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let rig = Rig::new((0..TASKS).map(task_at));
    let mut cluster = Cluster {
        workers: WORKERS.map(|name| rig.worker(name, &["-j1"])).into(),
        runs: vec![rig.start(&RUN_FLAGS)],
        random: Rng::with_seed(seed),
        rig,
    };
    // Each kind comes once before any comes again, so that no seed leaves one out.
    let mut inflicted = 0;
    for _ in 0..2 {
        let mut faults = [
            KillWorker,
            StopWorker,
            FreezeWorker,
            KillServer,
            FreezeServer,
            KillRun,
            FreezeRun,
        ];
        cluster.random.shuffle(&mut faults);
        for fault in faults {
            let requests = cluster.random.usize(1..4);
            if cluster.wait_for_more_requests(requests) {
                cluster.inflict(fault);
                inflicted += 1;
            }
        }
    }
    assert!(inflicted >= 7, "the run has ended after {inflicted} faults");
    while cluster.wait_for_more_requests(1) {}

    let Cluster {
        workers,
        mut runs,
        rig,
        ..
    } = cluster;
    let last_run = runs.pop().unwrap().exits(0);
    assert_eq!(
        last_run.column("name"),
        json!(Vec::from_iter((0..TASKS).map(name_of)))
    );
    runs.push(last_run);
    assert_each_task_has_one_result(&rig, &runs);
    for index in 0..TASKS {
        assert_is_right(&rig, index);
    }
    rig.assert_nothing_is_left(workers);
}

/// A later run repeats the results of earlier ones, and each must be the one on the branch.
fn assert_each_task_has_one_result(rig: &Rig, runs: &[Process]) {
    let mut results = BTreeMap::new();
    for line in runs
        .iter()
        .flat_map(|run| Vec::from_iter(run.stdout().lines().map(str::to_owned)))
    {
        let result: Value = serde_json::from_str(&line).unwrap();
        let name = result["name"].as_str().unwrap();
        assert_eq!(
            [&result["status"], &result["warnings"]],
            [&json!("completed"), &json!([])]
        );
        assert_eq!(
            result["commit"],
            rig.sh(&format!("git rev-parse codex/{name}"))
        );
        assert_eq!(
            result,
            *results.entry(name.to_owned()).or_insert(result.clone())
        );
    }
}

fn assert_is_right(rig: &Rig, index: usize) {
    let name = name_of(index);
    let first = if index % 3 == 2 { index - 2 } else { index };
    let files: Vec<_> = (first..=index).map(name_of).collect();
    assert_eq!(
        rig.sh(&format!("git diff --name-only main codex/{name}")),
        files.join("\n")
    );
    for file in files {
        assert_eq!(rig.sh(&format!("git show codex/{name}:{file}")), "1\n2\n3");
    }
    // However often a turn was begun, the model never saw one twice in a conversation, and no turn
    // ran again once the next had begun.
    let prompts: Vec<_> = commands_of(index)
        .iter()
        .map(|command| format!("$ {command}"))
        .collect();
    let mut histories = rig.histories();
    histories.retain(|history| history[0].ends_with(&name));
    assert!(
        histories.iter().all(|history| prompts.starts_with(history)),
        "{histories:?}"
    );
    assert!(histories.is_sorted_by_key(Vec::len), "{histories:?}");
}
