//! The workloads on the real CLI. They count a contender's whole process tree, and not the model.

use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, io, process, thread};

use codex_supervisor::testing::{Reply, ScriptedModel};
use codex_supervisor_benches::processes;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::SetOnce;

use crate::plan::{Metrics, PYTHON, TYPESCRIPT, contender, scratch};

pub const SHARED: &str = "shared";
/// It is given the native program. Our others are given `codex` as npm installs it.
const NATIVE: &str = "exec-native";
pub const CONTENDERS: [&str; 6] = [SHARED, "app-server", "exec", NATIVE, TYPESCRIPT, PYTHON];

pub fn label_of(who: &str) -> String {
    match who {
        TYPESCRIPT | PYTHON => who.to_owned(),
        NATIVE => "Ours, `exec`, given the native program".to_owned(),
        transport => format!("Ours, `{transport}`"),
    }
}

pub fn conversations(who: &str) -> Metrics {
    let (threads, turns) = (32, 4);
    let model = echoing_model();
    let home = scratch();
    let cpu_before = cpu_seconds_of_children();
    let start = Instant::now();
    finish(spawn(who, model.url(), &home, threads, turns));
    assert_eq!(model.requests().len(), threads * turns);
    Metrics::from([
        ("wall".into(), start.elapsed().as_secs_f64()),
        ("cpu".into(), cpu_seconds_of_children() - cpu_before),
    ])
}

/// Measures once every turn waits for the model, and then lets them all complete.
pub fn in_flight(who: &str, turns: usize) -> Metrics {
    let model = echoing_model();
    let home = scratch();
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let gate = Arc::new(Gate::default());
    let model_address = model.url().split('/').nth(2).unwrap().to_owned();
    runtime.spawn(gate.clone().serve(listener, model_address));

    let mut child = spawn(who, &url, &home, turns, 1);
    while gate.waiting.load(Relaxed) < turns {
        assert_eq!(child.try_wait().unwrap(), None, "{who} has given up");
        thread::sleep(Duration::from_millis(50));
    }
    let pss = pss_kib_below(process::id()) / 1024.0;
    gate.open.set(()).unwrap();
    finish(child);
    assert_eq!(model.requests().len(), turns);
    Metrics::from([("pss".into(), pss)])
}

fn echoing_model() -> ScriptedModel {
    ScriptedModel::start(|request| Reply::say(request.prompt())).unwrap()
}

fn spawn(who: &str, url: &str, home: &TempDir, threads: usize, turns: usize) -> Child {
    // Orphans become ours, so that their memory and their CPU time are counted too.
    set_child_subreaper(Some(getpid())).unwrap();
    // The official SDKs always start the native program.
    let is_native = [NATIVE, TYPESCRIPT, PYTHON].contains(&who);
    let codex = env::var(if is_native {
        "CODEX_UNDER_TEST"
    } else {
        "INSTALLED_CODEX"
    })
    .unwrap();
    contender(who, &format!("real {threads} {turns}"))
        .env("CODEX_UNDER_TEST", codex)
        .env("MODEL_URL", url)
        .env("HOME", home.path())
        .env("CODEX_HOME", home.path())
        .env("CODEX_API_KEY", "dummy")
        .current_dir(home)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

fn finish(mut child: Child) {
    assert!(child.wait().unwrap().success());
    while wait(WaitOptions::empty()).is_ok() {}
    set_child_subreaper(None).unwrap();
}

/// Fields 16 and 17 of `stat` are the times of reaped children, in hundredths of a second.
pub fn cpu_seconds_of_children() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    let ticks = after_name.split(' ').skip(13).take(2);
    ticks
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

fn pss_kib_below(parent: u32) -> f64 {
    let mut total = 0.0;
    for pid in processes::children_of(parent) {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
        if let Some(line) = rollup.lines().find(|line| line.starts_with("Pss:")) {
            total += line
                .split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<f64>()
                .unwrap();
        }
        total += pss_kib_below(pid);
    }
    total
}

/// A proxy that holds the CLI's requests back from the model until it is opened.
#[derive(Default)]
struct Gate {
    waiting: AtomicUsize,
    open: SetOnce<()>,
}

impl Gate {
    async fn serve(self: Arc<Self>, listener: TcpListener, model_address: String) {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            tokio::spawn(self.clone().pass(client, model_address.clone()));
        }
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream, model_address: String) -> io::Result<()> {
        // The CLI first asks for a WebSocket, with a GET, and is refused.
        let mut first_letter = [0];
        client.peek(&mut first_letter).await?;
        if first_letter == *b"P" {
            self.waiting.fetch_add(1, Relaxed);
            self.open.wait().await;
        }
        let mut model = TcpStream::connect(model_address).await?;
        tokio::io::copy_bidirectional(&mut client, &mut model).await?;
        Ok(())
    }
}
