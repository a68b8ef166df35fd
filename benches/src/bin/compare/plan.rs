//! What is measured.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use codex_supervisor_benches::{MODE, sibling};

use crate::{branches, cluster, command_line, real_cli};

pub const OURS: &str = "codex-supervisor";
pub const RUST_PEERS: [&str; 3] = ["codex-client-sdk", "codex-wrapper", "apiari-codex-sdk"];
pub const TYPESCRIPT: &str = "TypeScript SDK";
pub const PYTHON: &str = "Python SDK";
pub const EVERYONE: [&str; 6] = [
    OURS,
    RUST_PEERS[0],
    RUST_PEERS[1],
    RUST_PEERS[2],
    TYPESCRIPT,
    "floor",
];

pub type Metrics = BTreeMap<String, f64>;

pub struct Case {
    /// `workload/contender`
    pub name: String,
    pub measure: Box<dyn Fn() -> Metrics>,
}

pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(sibling("")).unwrap()
}

/// With the same small environment for everyone, since each spawn copies it.
pub fn contender(who: &str, args: &str) -> Command {
    let installed = |variable, file| Path::new(&env::var(variable).unwrap()).join(file);
    let (program, first_argument) = match who {
        TYPESCRIPT => ("node".into(), installed("OFFICIAL_SDK", "contender.mjs")),
        PYTHON => (
            installed("PYTHON_SDK", "bin/python"),
            concat!(env!("CARGO_MANIFEST_DIR"), "/contender.py").into(),
        ),
        _ => (sibling("contender"), who.into()),
    };
    let mut command = Command::new(program);
    command.arg(first_argument).args(args.split(' '));
    command
        .env_clear()
        .env("PATH", env::var("PATH").unwrap())
        .env("CHEAP_CODEX", sibling("cheap-codex"));
    command
}

fn metrics(command: &mut Command) -> Metrics {
    let output = command
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "{command:?} failed");
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |workload: &str, contenders: &[&'static str], args: &str, mode: &str| {
        for &who in contenders {
            let (args, mode) = (args.to_owned(), mode.to_owned());
            let measure = Box::new(move || metrics(contender(who, &args).env(MODE, &mode)));
            cases.push(Case {
                name: format!("{workload}/{who}"),
                measure,
            });
        }
    };
    add("turns", &EVERYONE, "turns 5000 0", "");
    for at_once in [8, 256] {
        add(
            &format!("turns-at-{at_once}"),
            &EVERYONE[..4],
            &format!("turns-at-once 5000 {at_once}"),
            "",
        );
    }
    add("heap", &[OURS], "turns 5000 2048", "");
    add("heap", &[TYPESCRIPT], "turns 100 2048", "");
    add("turns-x10", &[OURS], "turns 50000 0", "");
    add("events", &EVERYONE, "events 500000", "flood 500000");
    add("events-x10", &[OURS], "events 5000000", "flood 5000000");
    let hold = format!("hold {}", sibling("gate").display());
    add("in-flight", &EVERYONE, "in-flight 1000", &hold);
    add("in-flight-100", &[OURS], "in-flight 100", &hold);
    for (subscribers, events, pause) in
        [(1, 500_000, 500), (64, 200_000, 500), (1000, 20_000, 2000)]
    {
        let (both, name) = ([OURS, "broadcast"], |kind| format!("{kind}-{subscribers}"));
        add(
            &name("bursts"),
            &both,
            &format!("subscribers {subscribers} 1 {events}"),
            &format!("bursts {events}"),
        );
        add(
            &name("paced"),
            &both,
            &format!("subscribers {subscribers} 1 1000"),
            &format!("paced 1000 {pause}"),
        );
    }
    add(
        "bursts-x10",
        &[OURS],
        "subscribers 10000 1 20000",
        "bursts 20000",
    );
    add(
        "fleet",
        &[OURS, "broadcast"],
        "subscribers 16 64 6000",
        "flood 6000",
    );
    add("idle", &[OURS], "idle 100000", "");
    add("idle-x10", &[OURS], "idle 1000000", "");
    add("cancel", &[OURS], "cancel 0", "");
    add("cancel-flooded", &[OURS], "cancel 64", "");

    let mut add = |workload, who, measure| {
        cases.push(Case {
            name: format!("{workload}/{who}"),
            measure,
        })
    };
    for who in real_cli::CONTENDERS {
        add("real-turns", who, Box::new(|| real_cli::conversations(who)));
        add("real-64", who, Box::new(|| real_cli::in_flight(who, 64)));
    }
    // With 1,000 at once, the Python SDK's one server sometimes answers that it is overloaded.
    let shared = real_cli::SHARED;
    add(
        "real-1000",
        shared,
        Box::new(move || real_cli::in_flight(shared, 1000)),
    );
    add(
        "tasks",
        OURS,
        Box::new(|| command_line::tasks(1000, "-j 8 --state state")),
    );
    add(
        "tasks-x10",
        OURS,
        Box::new(|| command_line::tasks(10_000, "-j 8 --state state")),
    );
    add(
        "tasks-serial",
        OURS,
        Box::new(|| command_line::tasks(500, "-j 1")),
    );
    add(
        "tasks-serial-kept",
        OURS,
        Box::new(|| command_line::tasks(500, "-j 1 --state state")),
    );
    add(
        "branches-serial",
        OURS,
        Box::new(|| branches::one_at_a_time(200, branches::SMALL)),
    );
    add(
        "branches-serial",
        branches::PLAIN_GIT,
        Box::new(|| branches::with_plain_git(200, branches::SMALL)),
    );
    for (workload, size) in [
        ("warm-files", branches::LARGE),
        ("warm-setup", branches::LARGE_WITH_SETUP),
    ] {
        add(
            workload,
            OURS,
            Box::new(move || branches::one_at_a_time(50, size)),
        );
        add(
            workload,
            branches::PLAIN_GIT,
            Box::new(move || branches::with_plain_git(5, size)),
        );
    }
    add(
        "branches-1000",
        OURS,
        Box::new(|| branches::with_dependencies(1000)),
    );
    add(
        "branches-x10",
        OURS,
        Box::new(|| branches::with_dependencies(10_000)),
    );
    add("cluster-1", OURS, Box::new(|| cluster::throughput(1)));
    add("cluster-4", OURS, Box::new(|| cluster::throughput(4)));
    add("cluster-serial", OURS, Box::new(cluster::one_at_a_time));
    add("host-death", OURS, Box::new(command_line::host_death));
    cases
}
