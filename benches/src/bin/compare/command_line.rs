//! Measurements of the `codex-supervisor` binary.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use codex_supervisor_benches::{MODE, processes, sibling, status};

use crate::plan::{Metrics, scratch};

fn run(folder: &Path, count: usize, flags: &str) -> Command {
    let task = |index| format!("{{\"name\":\"{index}\",\"prompt\":\"go\"}}\n");
    fs::write(
        folder.join("tasks.jsonl"),
        (0..count).map(task).collect::<String>(),
    )
    .unwrap();
    let mut command = Command::new(env::var("SUPERVISOR").unwrap());
    command
        .args(["run", "tasks.jsonl", "--codex"])
        .arg(sibling("cheap-codex"))
        .args(flags.split(' '));
    command
        .current_dir(folder)
        .env_clear()
        .stdout(File::create(folder.join("out")).unwrap())
        .stderr(Stdio::null());
    command
}

pub fn tasks(count: usize, flags: &str) -> Metrics {
    let folder = scratch();
    let mut command = run(folder.path(), count, flags);
    let (start, mut child, mut peak) = (Instant::now(), command.spawn().unwrap(), 0.0);
    while let Some(kib) = status(child.id(), "VmHWM") {
        peak = kib / 1024.0;
        thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
    let millis = start.elapsed().as_secs_f64() * 1e3 / count as f64;
    assert_eq!(
        fs::read_to_string(folder.path().join("out"))
            .unwrap()
            .matches("\"completed\"")
            .count(),
        count
    );
    Metrics::from([("millis".into(), millis), ("rss".into(), peak)])
}

/// From SIGKILL until 64 CLIs and their commands are gone.
pub fn host_death() -> Metrics {
    let folder = scratch();
    let mut host = run(folder.path(), 64, "-j 64")
        .env(MODE, "command")
        .env(processes::TAG, folder.path())
        .spawn()
        .unwrap();
    let until_alive = |count| {
        while processes::tagged(folder.path()).len() != count {
            thread::sleep(Duration::from_millis(5));
        }
    };
    until_alive(1 + 2 * 64);
    let start = Instant::now();
    host.kill().and_then(|()| host.wait()).unwrap();
    until_alive(0);
    let millis = start.elapsed().as_secs_f64() * 1e3;
    // The watchdog makes a second round, which must not run beside the next measurement.
    thread::sleep(Duration::from_secs(1));
    Metrics::from([("millis".into(), millis)])
}
