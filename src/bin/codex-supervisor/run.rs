//! What `run` prints, and its exit code.

use anyhow::Result;
use codex_supervisor::tasks::{self, Run, RunOptions, RunOutcome, Runner, Task, TaskStatus};
use serde_json::json;
use tokio::runtime::Builder;

use crate::describe;
use crate::progress::ProgressDisplay;
use crate::signals::interrupt_on_signal;
use crate::terminal::{is_closed_pipe, print_json, tell, tell_warnings};

pub(crate) fn exit_code(outcome: RunOutcome) -> u8 {
    match outcome {
        RunOutcome::Completed => 0,
        RunOutcome::Failed => 1,
        RunOutcome::OverBudget => 3,
        RunOutcome::Halted => 4,
        RunOutcome::Interrupted => 130,
    }
}

pub(crate) fn run(tasks: &[Task], settings: RunOptions) -> Result<RunOutcome> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    tasks::check_before_migration(tasks, &settings)?;
    let runner = Runner::new(settings)?;
    interrupt_on_signal(
        runner.interrupt().clone(),
        exit_code(RunOutcome::Interrupted),
    )?;
    let outcome = runtime.block_on(run_and_report(&runner, tasks));
    runtime.block_on(runner.close());
    outcome
}

async fn run_and_report(runner: &Runner, tasks: &[Task]) -> Result<RunOutcome> {
    let mut run = runner.start(tasks).await?;
    tell_notes(run.notes());
    let progress = ProgressDisplay::new(tasks.len());
    let printed = tokio::select! {
        // The progress goes first, so that it has subscribed before any task starts.
        biased;
        () = progress.show(runner) => Ok(()),
        printed = print_results(&mut run, &progress) => printed,
    };

    tell_warnings();
    tell(&summary(runner, &run, &progress));
    let outcome = match printed {
        Ok(()) => run.outcome(),
        Err(error) if is_closed_pipe(&error) => RunOutcome::Interrupted,
        Err(error) => {
            tell(&format!("error: {error:#}"));
            return Ok(RunOutcome::Failed);
        }
    };
    if let Some(cause) = run.halt_cause() {
        tell_halt(cause, outcome, runner.has_journal());
    } else if let Some(advice) = advice(outcome, runner.has_journal()) {
        tell(advice);
    }
    Ok(outcome)
}

async fn print_results(run: &mut Run<'_>, progress: &ProgressDisplay) -> Result<()> {
    while let Some(result) = run.next_result().await? {
        print_json(&result)?;
        progress.task_ended(&result);
    }
    Ok(())
}

fn summary(runner: &Runner, run: &Run<'_>, progress: &ProgressDisplay) -> String {
    let spend = runner.codex().spend();
    let mut summary = describe::totals(&run.counts(), spend.usage.total_tokens());
    if runner.has_journal() {
        summary += " over all runs";
    }
    if progress.earlier_results() > 0 {
        summary += &format!(
            "; results from earlier runs: {}",
            progress.earlier_results()
        );
    }
    if spend.unmetered > 0 {
        summary += &format!("; attempts of unknown cost: {}", spend.unmetered);
    }
    summary
}

fn tell_halt(cause: &str, outcome: RunOutcome, has_journal: bool) {
    if outcome == RunOutcome::Halted {
        tell("No more tasks were started, as they would probably all fail in this way:");
    } else {
        tell("This failure is not the task's own:");
    }
    for line in cause.lines() {
        tell(&format!("  {line}"));
    }
    if has_journal {
        tell("Once that is put right, run the same command again.");
    } else {
        tell("Only a run with --state DIR can be continued.");
    }
}

fn tell_notes(notes: &[String]) {
    for note in notes {
        tell(&format!("note: {note}"));
    }
}

fn advice(outcome: RunOutcome, has_journal: bool) -> Option<&'static str> {
    let advice = match outcome {
        RunOutcome::Completed | RunOutcome::Halted => return None,
        RunOutcome::Failed if !has_journal => return None,
        _ if !has_journal => "Stopped early. Only a run with --state DIR can be continued.",
        RunOutcome::Failed => {
            "To take up the failed tasks, run the same command with --retry-failed."
        }
        RunOutcome::OverBudget => {
            "A budget is reached. To continue, run the same command with a larger --budget or \
             --task-budget."
        }
        RunOutcome::Interrupted => "Interrupted. To continue, run the same command again.",
    };
    Some(advice)
}

/// Prints each task with how far earlier runs got.
pub(crate) fn dry_run(tasks: &[Task], settings: RunOptions) -> Result<()> {
    let earlier = tasks::compare_with_earlier_runs(tasks, &settings)?;
    tell_notes(&earlier.notes);
    for (task, status) in tasks.iter().zip(earlier.statuses) {
        let status = status.unwrap_or(TaskStatus::Pending);
        let prompts: Vec<_> = task.inputs.iter().map(|input| input.prompt()).collect();
        print_json(&json!({"name": task.name, "status": status, "prompts": prompts}))?;
    }
    Ok(())
}
