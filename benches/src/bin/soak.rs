//! 100,000 turns, 64 at once, a fifth of them with a seeded fault, beside 100 bystanders. Every
//! other 10,000 turns have few descriptors, and after each 10,000 a host with daemons is killed.
//! Panics if anything is wrong, left behind or harmed.
//!
//! `scripts/bench soak` gives it a pid namespace of its own and an ordinary user. `STAGES` sets how
//! many times 10,000 turns are run.

#[path = "../../../tests/support/daemons.rs"]
mod daemons;
#[path = "../../../tests/support/faults.rs"]
mod faults;

use std::alloc::System;
use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cap::Cap;
use codex_supervisor::testing::Script;
use codex_supervisor::{Callbacks, Codex, CodexOptions, ThreadOptions, TurnHandle, TurnOptions};
use codex_supervisor_benches::processes::{self, open_descriptors};
use codex_supervisor_benches::{own_status, sibling};
use faults::Fault;
use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

const TURNS_PER_STAGE: usize = 10_000;
/// Enough for about a third of the 64 turns.
const DESCRIPTORS_IN_A_TIGHT_STAGE: u64 = 128;
const DAEMON_KINDS: usize = daemons::IMITATIONS.len() + daemons::REAL.len();

/// RSS also has what the allocator keeps for later, so a leak is looked for in the live bytes.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);
/// Tables and queues keep the room of their fullest moment. Over 100,000 turns, this is a byte for each.
const MAX_HEAP_GROWTH: usize = 100_000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Some(folder) = env::args_os().nth(1) {
        let _ = start_daemons(&client(), Path::new(&folder)).await;
        panic!("the host should have been killed");
    }
    assert!(
        !rustix::process::geteuid().is_root(),
        "run this as an ordinary user"
    );

    let folder = tempfile::tempdir().unwrap();
    let codex = client();
    let bystanders = Bystanders::start(&folder.path().join("bystanders"));
    let processes_before = live_processes();
    let descriptors_before = open_descriptors();

    let daemon_folder = folder.path().join("daemons");
    let mut faults = faults::all();
    for daemon in daemons::IMITATIONS.into_iter().chain(daemons::REAL) {
        faults.push(Fault::leaving(daemons::start(daemon, &daemon_folder)));
    }

    let mut rng = fastrand::Rng::with_seed(1);
    let start = Instant::now();
    let mut first_heap = None;
    let stages = env::var("STAGES").map_or(10, |stages| stages.parse().unwrap());
    for stage in 1..=stages {
        fs::create_dir(&daemon_folder).unwrap();
        let usual_limit = getrlimit(Resource::Nofile);
        if stage % 2 == 0 {
            let current = Some(descriptors_before as u64 + DESCRIPTORS_IN_A_TIGHT_STAGE);
            setrlimit(
                Resource::Nofile,
                Rlimit {
                    current,
                    ..usual_limit
                },
            )
            .unwrap();
        }
        let mix = (0..TURNS_PER_STAGE).map(|_| {
            &faults[if rng.u8(..5) == 0 {
                rng.usize(1..faults.len())
            } else {
                0
            }]
        });
        let check =
            async |fault: &Fault| fault.check(&codex.start_thread(ThreadOptions::new())).await;
        stream::iter(mix).for_each_concurrent(64, check).await;
        setrlimit(Resource::Nofile, usual_limit).unwrap();
        let daemon_count = daemons::pids(&daemon_folder).len();
        fs::remove_dir_all(&daemon_folder).unwrap();

        assert_eq!(
            live_processes(),
            processes_before,
            "a process is left, or a bystander is harmed"
        );
        kill_a_host(&folder.path().join("host"), &processes_before);
        assert_eq!(
            turn_folders(),
            bystanders.turns.len(),
            "a temp folder is left"
        );
        assert_eq!(
            processes::children_of(std::process::id()).len(),
            bystanders.own_children() + 1,
            "a zombie is left"
        );
        assert_eq!(open_descriptors(), descriptors_before);
        let heap = HEAP.allocated();
        println!(
            "{} turns: {daemon_count} daemons, {} KiB live, {:.2} MiB RSS, {:.0?}",
            stage * TURNS_PER_STAGE,
            heap / 1024,
            own_status("VmRSS") / 1024.0,
            start.elapsed()
        );
        assert!(
            heap <= *first_heap.get_or_insert(heap) + MAX_HEAP_GROWTH,
            "the live heap grows"
        );
    }

    let snapshot = codex.snapshot();
    println!(
        "{} completed, and as expected: {:?}",
        snapshot.completed, snapshot.failed
    );
    println!(
        "Nothing is left, and the {} other processes are unharmed.",
        processes_before.len()
    );
    bystanders.stop().await;
}

fn client() -> Codex {
    let options = CodexOptions::new().codex_path(sibling("scripted-codex"));
    let options = options
        .clear_env(true)
        .env("PATH", env::var_os("PATH").unwrap());
    Codex::new(faults::options(options)).unwrap()
}

/// A turn that starts each kind of daemon, and never ends.
fn start_daemons(codex: &Codex, folder: &Path) -> TurnHandle {
    let mut script = Script::new().start();
    for daemon in daemons::IMITATIONS.into_iter().chain(daemons::REAL) {
        script = script.shell(daemons::start(daemon, folder));
    }
    let options = TurnOptions::new().output_schema(json!({}));
    let thread = codex.start_thread(ThreadOptions::new());
    thread
        .run_streamed(script.hang().to_prompt(), options, Callbacks::new())
        .unwrap()
}

fn kill_a_host(folder: &Path, processes_before: &BTreeMap<u32, bool>) {
    fs::create_dir(folder).unwrap();
    let mut host = Command::new(env::current_exe().unwrap())
        .arg(folder)
        .spawn()
        .unwrap();
    wait_until("the host's daemons run", || {
        daemons::pids(folder).len() == DAEMON_KINDS
    });
    host.kill().unwrap();
    host.wait().unwrap();
    wait_until("just the bystanders are left", || {
        live_processes() == *processes_before
    });
    fs::remove_dir_all(folder).unwrap();
}

/// 60 processes of this program's, some with odd names, and the daemons of another client's turns.
struct Bystanders {
    children: Vec<Child>,
    codex: Codex,
    turns: Vec<TurnHandle>,
}

impl Bystanders {
    fn start(folder: &Path) -> Self {
        fs::create_dir(folder).unwrap();
        let mut children: Vec<Child> = Vec::new();
        for index in 0..60 {
            let earlier = children.last().map_or(1, Child::id);
            let names = [
                format!("plain-{index}"),
                format!("\n{earlier} "),
                format!(") S {earlier}\n("),
                format!("*;é{index}"),
            ];
            let program = folder.join(&names[index % names.len()]);
            symlink("/bin/sleep", &program).unwrap();
            children.push(
                Command::new(program)
                    .arg0("sleep")
                    .arg("1d")
                    .process_group(0)
                    .spawn()
                    .unwrap(),
            );
        }

        let codex = client();
        let turns: Vec<_> = (0..6).map(|_| start_daemons(&codex, folder)).collect();
        wait_until("the other client's daemons run", || {
            daemons::pids(folder).len() == turns.len() * DAEMON_KINDS
        });
        // The shells that started them, and nginx's workers, take a moment to settle.
        thread::sleep(Duration::from_secs(1));
        Self {
            children,
            codex,
            turns,
        }
    }

    /// With the other client's watchdog.
    fn own_children(&self) -> usize {
        self.children.len() + self.turns.len() + 1
    }

    async fn stop(self) {
        self.codex.shutdown().await;
        for mut child in self.children {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

/// Every live process in the pid namespace, and whether it is stopped.
fn live_processes() -> BTreeMap<u32, bool> {
    let live = processes::all().filter(|&pid| processes::is_alive(pid));
    live.map(|pid| (pid, processes::is_stopped(pid))).collect()
}

fn turn_folders() -> usize {
    let entries = fs::read_dir(env::temp_dir()).unwrap().flatten();
    entries
        .filter(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with("codex-supervisor-")
        })
        .count()
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(30),
            "gave up waiting until {what}"
        );
        thread::sleep(Duration::from_millis(10));
    }
}
