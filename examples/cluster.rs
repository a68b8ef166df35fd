//! Runs six tasks on three workers, and kills one of those in the middle of a task. The workers are
//! processes of this same program. Run it with `scripts/demo --cluster`.

use std::error::Error;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use codex_supervisor::tasks::{
    Cluster, RunOptions, RunOutcome, Runner, StateReader, Task, Worker, WorkerOptions,
};
use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{SandboxMode, ThreadOptions};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PACKAGES: [&str; 6] = ["auth", "billing", "mail", "search", "shop", "web"];
const WORKERS: [&str; 3] = ["worker-1", "worker-2", "worker-3"];
/// The script's commands are harmless, and not every machine can run the CLI's sandbox.
const SANDBOX: SandboxMode = SandboxMode::DangerFullAccess;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match &arguments[..] {
        [role, name, address, codex] if role == "worker" => work(name, address, codex).await,
        [codex, temporal, folder] => {
            fs::create_dir(folder)?;
            env::set_current_dir(folder)?;
            run(codex, temporal).await
        }
        _ => Err("usage: cluster PATH_OF_CODEX PATH_OF_TEMPORAL NEW_FOLDER".into()),
    }
}

fn cluster_at(address: &str) -> Cluster {
    Cluster::new(address, "demo", "remote.git").lease(Duration::from_secs(6))
}

/// Each worker has its own clone, its own home for the CLI and its own model.
async fn work(name: &str, address: &str, codex: &str) -> Result {
    let model = ScriptedModel::start(scripted_model)?;
    let home = env::current_dir()?.join(name).join("home");
    fs::create_dir_all(&home)?;
    let options = WorkerOptions::new()
        .codex(model.codex_options(home).codex_path(codex))
        .name(name)
        .state(Path::new(name).join("state"))
        .sandbox_mode(SANDBOX)
        .jobs(1);
    let worker = Worker::start(&cluster_at(address), options)?;
    Ok(worker.run_until(std::future::pending()).await?)
}

async fn run(codex: &str, temporal: &str) -> Result {
    generate_repositories()?;
    let (address, _server) = start_server(temporal)?;
    println!("Temporal is at {address}. Starting three workers.");
    let mut workers = Vec::new();
    for name in WORKERS {
        let mut command = Command::new(env::current_exe()?);
        workers.push(KillOnDrop(
            command.args(["worker", name, &address, codex]).spawn()?,
        ));
    }

    let task_for = |package| {
        Task::new(package, format!("Plan {package}"))
            .then(format!("Migrate {package}"))
            .worktree(true)
            .check(format!(
                "[ \"$(cat {package}.txt | xargs)\" = 'Plan Migrate' ]"
            ))
    };
    let options = RunOptions::new()
        .thread(
            ThreadOptions::new()
                .sandbox_mode(SANDBOX)
                .working_directory("repository"),
        )
        .state("state")
        .cluster(cluster_at(&address));
    let mut runner = Runner::new(PACKAGES.map(task_for), options)?;
    tokio::try_join!(print_results(&mut runner), kill_a_busy_worker(&mut workers))?;
    let outcome = runner.outcome();
    runner.close().await;
    if outcome != RunOutcome::Completed {
        return Err("not every task has completed".into());
    }
    Ok(())
}

async fn print_results(runner: &mut Runner) -> Result {
    while let Some(result) = runner.next_result().await? {
        let worker = result.worker.unwrap_or_default();
        let remark = if result.continued {
            ", which went on from the last finished turn"
        } else {
            ""
        };
        println!("{}: {} by {worker}{remark}", result.name, result.status);
    }
    Ok(())
}

/// It waits until the first task has one turn behind it, and so is in its second.
async fn kill_a_busy_worker(workers: &mut [KillOnDrop]) -> Result {
    let task = PACKAGES[0];
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let result = StateReader::open("state")?.result(task)?;
        if let Some(error) = result.error {
            return Err(error.into());
        }
        if result.files_changed.is_some_and(|files| !files.is_empty())
            && let Some(position) = WORKERS
                .iter()
                .position(|&name| Some(name) == result.worker.as_deref())
        {
            println!(
                "Killing {}, which is in the middle of {task}.",
                WORKERS[position]
            );
            return Ok(workers[position].0.kill()?);
        }
    }
}

/// It notes the prompt's first word in the package's file, and takes its time.
fn scripted_model(request: &Request) -> Reply {
    match request.prompt().split_once(' ') {
        Some((step, package)) if request.tool_outputs().is_empty() => {
            Reply::shell(&format!("echo {step} >>{package}.txt; sleep 2"))
        }
        _ => Reply::say("Done."),
    }
}

fn generate_repositories() -> Result {
    for arguments in [
        "init --bare remote.git",
        "init --initial-branch=main repository",
        "-C repository commit --no-gpg-sign --no-verify --allow-empty -m Begin",
    ] {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=demo", "-c", "user.email=demo@localhost"]);
        let output = git.args(arguments.split(' ')).output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
    }
    Ok(())
}

/// Returns once it answers on a free port of loopback.
fn start_server(temporal: &str) -> Result<(String, KillOnDrop)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let command = || {
        let mut command = Command::new(temporal);
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let port = format!("--port={}", address.port());
    let start = ["server", "start-dev", "--headless", "--ip=127.0.0.1", &port];
    let mut server = KillOnDrop(command().args(start).spawn()?);

    let address = address.to_string();
    while !command()
        .args(["workflow", "count", "--address", &address])
        .status()?
        .success()
    {
        if server.0.try_wait()?.is_some() {
            return Err("Temporal's server has not started".into());
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok((address, server))
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
