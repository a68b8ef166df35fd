//! Tasks on workers, with the development server and a Git daemon on loopback. The agents only wait,
//! and then add one file.

use std::env;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use codex_supervisor_benches::servers::{Daemon, Servers};
use codex_supervisor_benches::{MODE, sibling, wait_until};

use crate::branches::{SMALL, command, folder_with, git};
use crate::plan::Metrics;

/// With more tasks a second than these make, it is the one machine's cores that are measured.
const SLOTS: usize = 2;
const WAIT_MILLIS: u64 = 10_000;
const TASKS: usize = 48;
const CHECKED: [&str; 5] = [
    "--worktree",
    "--require-change",
    "--check",
    "true",
    FULL_ACCESS,
];
const FULL_ACCESS: &str = "--sandbox=danger-full-access";

pub fn throughput(workers: usize) -> Metrics {
    run(workers, TASKS, WAIT_MILLIS, &[])
}

/// With agents that take no time, so that all of it is the cost of the cluster.
pub fn one_at_a_time() -> Metrics {
    run(1, 100, 0, &["--jobs=1"])
}

fn run(workers: usize, tasks: usize, wait_millis: u64, flags: &[&str]) -> Metrics {
    let folder = folder_with(SMALL);
    let folder = folder.path();
    let servers = Servers::start(folder, Ipv4Addr::LOCALHOST);
    let start_worker = |number| {
        start_worker(
            &folder.join(format!("worker-{number}")),
            &servers,
            wait_millis,
        )
    };
    let workers: Vec<_> = (0..workers).map(start_worker).collect();
    fs::write(folder.join("tasks.txt"), "go\n".repeat(tasks)).unwrap();

    let repository = folder.join("repository");
    let mut run = command(&env::var("SUPERVISOR").unwrap(), &repository);
    run.args(["run", "../tasks.txt", "--state=../state"])
        .args(CHECKED);
    run.args(servers.flags()).args(flags);
    run.stdout(Stdio::null()).stderr(Stdio::null());
    let (start, cpu_before) = (Instant::now(), busy_millis());
    assert!(run.status().unwrap().success());
    let seconds = start.elapsed().as_secs_f64();
    let cpu_millis = busy_millis() - cpu_before;
    drop(workers);

    assert_eq!(
        git(&repository, "branch --no-merged main").lines().count(),
        tasks
    );
    assert_eq!(git(&folder.join("remote.git"), "for-each-ref"), "");
    let tasks = tasks as f64;
    Metrics::from([
        ("per-minute".into(), tasks / seconds * 60.0),
        ("millis".into(), seconds * 1e3 / tasks),
        ("cpu-millis".into(), cpu_millis / tasks),
    ])
}

fn start_worker(home: &Path, servers: &Servers, wait_millis: u64) -> Daemon {
    fs::create_dir(home).unwrap();
    let log = home.join("log");
    let mut worker = command(&env::var("SUPERVISOR").unwrap(), home);
    worker.args(["worker", FULL_ACCESS]).args(servers.flags());
    worker
        .arg(format!("--jobs={SLOTS}"))
        .arg("--codex")
        .arg(sibling("cheap-codex"));
    worker
        .env("HOME", home)
        .env(MODE, format!("edit {wait_millis}"));
    let worker = Daemon::spawn(worker.stderr(File::create(&log).unwrap()));
    wait_until("the worker takes tasks", || {
        fs::read_to_string(&log).unwrap().contains("takes tasks")
    });
    worker
}

/// The CPU time of the whole machine, so also of both servers. Linux counts it in hundredths of a second.
fn busy_millis() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = stat
        .split_whitespace()
        .skip(1)
        .map_while(|word| word.parse().ok())
        .collect();
    let [
        user,
        nice,
        system,
        _idle,
        _waiting,
        interrupts,
        soft_interrupts,
        ..,
    ] = ticks[..]
    else {
        panic!("{stat}");
    };
    (user + nice + system + interrupts + soft_interrupts) * 10.0
}
