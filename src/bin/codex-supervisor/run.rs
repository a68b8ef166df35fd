//! `run`: a list of tasks, from the first check to the exit code.

use std::collections::BTreeMap;
use std::pin::pin;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, future, stream};

use crate::progress::Progress;
use crate::register;
use crate::report::{Status, summary};
use crate::signals::stop_on_signal;
use crate::task::{Runner, Settings};
use crate::task_list::Task;
use crate::terminal::{is_closed_pipe, print_json, tell};

#[derive(Clone, Copy)]
pub(crate) enum RunOutcome {
    Completed,
    Failed,
    OverBudget,
    Interrupted,
}

impl RunOutcome {
    pub(crate) fn exit_code(self) -> u8 {
        match self {
            Self::Completed => 0,
            Self::Failed => 1,
            Self::OverBudget => 3,
            Self::Interrupted => 130,
        }
    }
}

pub(crate) fn run(tasks: &[Task], settings: Settings) -> Result<RunOutcome> {
    let (jobs, runner) = (settings.jobs, Runner::new(settings)?);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let ending = supervise(&runner, tasks, jobs).await;
            runner.close().await;
            ending
        })
}

async fn supervise(runner: &Runner, tasks: &[Task], jobs: usize) -> Result<RunOutcome> {
    let interrupted = stop_on_signal(runner.codex.clone(), RunOutcome::Interrupted.exit_code())?;
    if runner.journal.is_some() {
        register::register(runner, tasks).await?;
    }

    let (progress, mut counts) = (Progress::new(tasks.len()), BTreeMap::new());
    let report_all = async {
        let started = stream::iter(tasks).take_while(|_| future::ready(!interrupted.initialized()));
        let mut reports = pin!(started.map(|task| runner.run(task)).buffer_unordered(jobs));
        while let Some(report) = reports.try_next().await? {
            *counts.entry(report.status).or_default() += 1;
            print_json(&report)?;
            progress.task_ended(&report);
        }
        anyhow::Ok(())
    };
    let acknowledge = async {
        interrupted.wait().await;
        tell("Stopping the agents. Another Ctrl-C leaves at once.");
    };
    let show = future::join(progress.show(&runner.codex), acknowledge);
    let result = tokio::select! { biased; _ = show => Ok(()), result = report_all => result };

    let unreported = tasks.len() - counts.values().sum::<usize>();
    counts.extend((unreported > 0).then_some((Status::Pending, unreported)));
    let spend = runner.codex.spend();
    let notes = [
        (progress.kept(), "results from earlier runs"),
        (spend.unmetered, "attempts of unknown cost"),
    ];
    let notes = notes.map(|(count, what)| {
        if count > 0 {
            format!("; {what}: {count}")
        } else {
            String::new()
        }
    });
    let scope = if runner.journal.is_some() {
        " over all runs"
    } else {
        ""
    };
    tell(&(summary(&counts, spend.usage.total_tokens()) + scope + &notes.concat()));
    let ending = match (result, counts.keys().max()) {
        (Err(error), _) if is_closed_pipe(&error) => RunOutcome::Interrupted,
        (Err(error), _) => {
            tell(&format!("error: {error:#}"));
            return Ok(RunOutcome::Failed);
        }
        (Ok(()), None | Some(Status::Completed)) => RunOutcome::Completed,
        (Ok(()), Some(Status::Failed)) => RunOutcome::Failed,
        (Ok(()), Some(Status::OverBudget)) => RunOutcome::OverBudget,
        (Ok(()), Some(_)) => RunOutcome::Interrupted,
    };
    advice(ending, runner.journal.is_some())
        .into_iter()
        .for_each(tell);
    Ok(ending)
}

fn advice(ending: RunOutcome, is_kept: bool) -> Option<&'static str> {
    Some(match (ending, is_kept) {
        (RunOutcome::Completed, _) | (RunOutcome::Failed, false) => return None,
        (RunOutcome::Failed, true) => {
            "To take up the failed tasks, run the same command with --retry-failed."
        }
        (RunOutcome::OverBudget, true) => {
            "The budget is reached. To continue, run the same command with a larger --budget."
        }
        (RunOutcome::Interrupted, true) => "Interrupted. To continue, run the same command again.",
        (RunOutcome::OverBudget | RunOutcome::Interrupted, false) => {
            "Stopped early. Only a run with --state DIR can be continued."
        }
    })
}
