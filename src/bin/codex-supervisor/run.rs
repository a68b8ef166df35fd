//! `run`: a list of tasks, from the first check to the exit code.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use codex_supervisor::journal::Journal;
use codex_supervisor::{Codex, CodexOptions, ThreadOptions, TurnOptions};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::RunArgs;
use crate::progress::Progress;
use crate::report::{Status, summary};
use crate::task::Runner;
use crate::task_list::{self, Task};
use crate::terminal::{is_closed_pipe, print_json, tell};

/// How many questions to the journal share a transaction.
const CHECKS_AT_ONCE: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Completed,
    Failed,
    OverBudget,
    Interrupted,
}

impl Ending {
    pub(crate) fn exit_code(self) -> u8 {
        match self {
            Self::Completed => 0,
            Self::Failed => 1,
            Self::OverBudget => 3,
            Self::Interrupted => 130,
        }
    }
}

pub(crate) struct Settings {
    pub(crate) codex: CodexOptions,
    pub(crate) thread: ThreadOptions,
    pub(crate) turn: TurnOptions,
    pub(crate) state: Option<PathBuf>,
    pub(crate) jobs: usize,
    pub(crate) retry_failed: bool,
}

pub(crate) fn from_args(args: &RunArgs) -> Result<Ending> {
    args.cd.as_deref().map(task_list::check_directory).transpose()?;
    let tasks = task_list::read(&args.tasks)?;
    if args.dry_run {
        for Task { name, inputs, .. } in &tasks {
            let prompts: Vec<_> = inputs.iter().map(|input| input.prompt()).collect();
            print_json(&json!({"name": name, "status": Status::Pending, "prompts": prompts}))?;
        }
        return Ok(Ending::Completed);
    }
    let settings = Settings {
        codex: args.codex_options(),
        thread: args.thread_options(),
        turn: args.turn_options(),
        state: args.state.clone(),
        jobs: args.jobs.get(),
        retry_failed: args.retry_failed,
    };
    run(&tasks, settings)
}

pub(crate) fn run(tasks: &[Task], settings: Settings) -> Result<Ending> {
    let journal = settings.state.as_ref().map(|state| Journal::open(state, settings.codex.clone())).transpose()?;
    let codex = journal.as_ref().map_or_else(|| Codex::new(settings.codex), |journal| Ok(journal.codex().clone()))?;
    let Settings { thread: thread_options, turn: turn_options, jobs, retry_failed, .. } = settings;
    let runner = Runner { codex, journal, thread_options, turn_options, retry_failed };

    // Signals get a thread of their own, since this one blocks whenever stdout does.
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?.block_on(async {
        let ending = supervise(&runner, tasks, jobs).await;
        match &runner.journal {
            Some(journal) => journal.close().await,
            None => runner.codex.shutdown().await,
        }
        ending
    })
}

async fn supervise(runner: &Runner, tasks: &[Task], jobs: usize) -> Result<Ending> {
    let interrupted = stop_on_signal(runner.codex.clone())?;
    if runner.journal.is_some() {
        enlist(runner, tasks).await?;
    }

    let (progress, mut counts) = (Progress::new(tasks.len()), BTreeMap::new());
    let report_all = async {
        let started = stream::iter(tasks).take_while(|_| future::ready(!interrupted.load(SeqCst)));
        let mut reports = pin!(started.map(|task| runner.run(task)).buffer_unordered(jobs));
        while let Some(report) = reports.try_next().await? {
            *counts.entry(report.status).or_default() += 1;
            progress.aside(|| print_json(&report))?;
            progress.task_ended(&report);
        }
        anyhow::Ok(())
    };
    let result = tokio::select! { biased; () = progress.show(&runner.codex) => Ok(()), result = report_all => result };

    let unreported = tasks.len() - counts.values().sum::<usize>();
    counts.extend((unreported > 0).then_some((Status::Pending, unreported)));
    tell(&summary(&counts, runner.codex.spend().usage.total_tokens()));
    let ending = match (result, counts.keys().max()) {
        (Err(error), _) if is_closed_pipe(&error) => Ending::Interrupted,
        (Err(error), _) => {
            tell(&format!("error: {error:#}"));
            return Ok(Ending::Failed);
        }
        (Ok(()), None | Some(Status::Completed)) => Ending::Completed,
        (Ok(()), Some(Status::Failed)) => Ending::Failed,
        (Ok(()), Some(Status::OverBudget)) => Ending::OverBudget,
        (Ok(()), Some(_)) => Ending::Interrupted,
    };
    advice(ending, runner.journal.is_some()).into_iter().for_each(tell);
    Ok(ending)
}

/// Finds every conflict with the journal before anything is run or written.
async fn enlist(runner: &Runner, tasks: &[Task]) -> Result<()> {
    let checks = stream::iter(tasks).map(|task| runner.check(task)).buffered(CHECKS_AT_ONCE);
    let are_new: Vec<bool> = checks.try_collect().await?;
    let new_tasks = tasks.iter().zip(are_new).filter_map(|(task, is_new)| is_new.then_some(task));
    stream::iter(new_tasks).map(|task| runner.enlist(task)).buffered(CHECKS_AT_ONCE).try_collect().await
}

/// The first signal stops the turns cleanly. A second leaves at once, and the watchdog cleans up.
fn stop_on_signal(codex: Codex) -> Result<Arc<AtomicBool>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    tokio::spawn(async move {
        let mut signalled = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        signalled().await;
        let first = Instant::now();
        flag.store(true, SeqCst);
        tokio::spawn(async move { codex.shutdown().await });
        // Wrappers such as `timeout` deliver one signal twice.
        while first.elapsed() < Duration::from_millis(500) {
            signalled().await;
        }
        std::process::exit(Ending::Interrupted.exit_code().into());
    });
    Ok(interrupted)
}

fn advice(ending: Ending, is_kept: bool) -> Option<&'static str> {
    Some(match (ending, is_kept) {
        (Ending::Completed, _) | (Ending::Failed, false) => return None,
        (Ending::Failed, true) => "To take up the failed tasks, run the same command with --retry-failed.",
        (Ending::OverBudget, true) => {
            "The budget is reached. To continue, run the same command with a larger --budget."
        }
        (Ending::Interrupted, true) => "Interrupted. To continue, run the same command again.",
        (Ending::OverBudget | Ending::Interrupted, false) => {
            "Stopped early. Only a run with --state DIR can be continued."
        }
    })
}
