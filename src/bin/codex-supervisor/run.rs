//! What `run` prints, and its exit code.

use anyhow::Result;
use codex_supervisor::WhenSlow;
use codex_supervisor::tasks::{Preview, RunOptions, RunOutcome, Runner, Task, TaskStatus};
use futures_util::FutureExt;
use serde::Serialize;
use serde_json::Value;
use tokio::runtime::Builder;

use crate::describe;
use crate::flags::Flag;
use crate::hints::{result_with_flags, with_flags};
use crate::resume::StoredCommand;
use crate::run_args::RunArgs;
use crate::screen::{Output, Screen};
use crate::signals::stop_on_signal;
use crate::terminal::{is_stdout_closed, log_is_queued, print, print_json, tell, tell_logs};

pub(crate) fn exit_code(outcome: RunOutcome) -> u8 {
    match outcome {
        RunOutcome::Completed => 0,
        RunOutcome::OverBudget => 3,
        RunOutcome::Halted | RunOutcome::Drained => 4,
        RunOutcome::Interrupted => 130,
        _ => 1,
    }
}

/// `flags` are those that have given `args`.
pub(crate) fn run_command(args: &RunArgs, flags: &[Flag]) -> Result<RunOutcome> {
    let read = args.read();
    tell_logs();
    let (tasks, options) = read?;
    if args.dry_run {
        dry_run(&tasks, &options, args.output().is_json)?;
        return Ok(RunOutcome::Completed);
    }
    let runner = Runner::new(tasks, options)?;
    let command = StoredCommand::of(flags, runner.preview())?;
    let store_command = || {
        if let Some(Err(error)) = args.state.as_ref().map(|state| command.write(state)) {
            tell(&format!(
                "warning: `resume` will not know this command, as it cannot be stored: {error:#}"
            ));
        }
    };
    store_command();
    // An agent may be able to write in the state folder, and what it has written there must never be run.
    run(runner, args.output(), store_command)
}

/// `after_agents` is called once no agent or check runs any more.
pub(crate) fn run(
    mut runner: Runner,
    output: Output,
    after_agents: impl FnOnce(),
) -> Result<RunOutcome> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let interrupt = runner.interrupt_handle();
    stop_on_signal(
        async move { interrupt.trigger().await },
        exit_code(RunOutcome::Interrupted),
    )?;
    tell_preview(runner.preview());
    let outcome = runtime.block_on(run_and_report(&mut runner, output));
    runtime.block_on(runner.close());
    after_agents();
    tell_logs();
    Ok(outcome)
}

async fn run_and_report(runner: &mut Runner, output: Output) -> RunOutcome {
    let has_journal = output.has_journal;
    let mut screen = Screen::new(output);
    let printed = show_until_end(runner, &mut screen).await;

    tell_logs();
    tell(&summary(runner, &screen, has_journal));
    let task_count = runner.counts().values().sum();
    if let Some(projection) = output
        .jobs_of_pilot
        .and_then(|jobs| screen.projection.in_words(task_count, jobs))
    {
        tell(&projection);
    }
    let outcome = match printed {
        Ok(()) => runner.outcome(),
        Err(_) if is_stdout_closed() => RunOutcome::Interrupted,
        Err(error) => {
            tell(&with_flags(&format!("error: {error:#}")));
            return RunOutcome::Failed;
        }
    };
    let advice = match runner.halt_cause() {
        Some(cause) => {
            tell_halt(cause, outcome);
            Some(advice_after_halt(screen.has_met_usage_limit, has_journal))
        }
        None => advice(runner, outcome, has_journal),
    };
    match advice {
        // The same command would forget this run too.
        Some(advice) if output.is_fresh => {
            tell(&advice.replace("the same command", "`codex-supervisor resume`"))
        }
        Some(advice) => tell(advice),
        None => {}
    }
    outcome
}

async fn show_until_end(runner: &mut Runner, screen: &mut Screen) -> Result<()> {
    let mut deliveries = runner.codex().events(WhenSlow::Skip);
    let mut events = runner.events();
    let interrupt = runner.interrupt_handle();
    let mut is_stopping = false;
    let mut has_news = true;
    loop {
        tokio::select! {
            result = runner.next_result() => {
                // What an agent has said comes before its result.
                while let Some(Some(delivery)) = deliveries.recv().now_or_never() {
                    screen.show_delivery(&delivery);
                }
                match result? {
                    Some(result) => screen.show_result(&result_with_flags(result), runner)?,
                    None => return Ok(()),
                }
            }
            Some(delivery) = deliveries.recv() => screen.show_delivery(&delivery),
            Some(event) = events.recv() => screen.show_event(event, runner),
            () = log_is_queued() => tell_logs(),
            () = interrupt.happened(), if !is_stopping => {
                is_stopping = true;
                tell("Stopping the agents. Another Ctrl-C leaves at once.");
            }
            () = screen.next_frame(has_news) => {
                screen.redraw(runner);
                has_news = false;
                continue;
            }
        }
        has_news = true;
    }
}

fn summary(runner: &Runner, screen: &Screen, has_journal: bool) -> String {
    let spend = runner.codex().spend();
    let mut summary = describe::totals(&runner.counts(), spend.usage.total_tokens());
    if has_journal {
        summary += " over all runs";
    }
    summary += &describe::landing_totals(screen.landings.values().copied());
    if screen.earlier_results > 0 {
        summary += &format!("; results from earlier runs: {}", screen.earlier_results);
    }
    if spend.unmetered > 0 {
        summary += &format!("; attempts of unknown cost: {}", spend.unmetered);
    }
    summary
}

fn tell_halt(cause: &str, outcome: RunOutcome) {
    if outcome == RunOutcome::Halted {
        tell("No more tasks were started, as they would probably all fail in this way:");
    } else {
        tell("This failure is not the task's own:");
    }
    for line in with_flags(cause).lines() {
        tell(&format!("  {line}"));
    }
}

fn advice_after_halt(is_usage_limit: bool, has_journal: bool) -> &'static str {
    match (has_journal, is_usage_limit) {
        (false, _) => "Only a run with --state DIR can be continued.",
        (true, true) => {
            "Once it has reset, run the same command again. With --wait-for-reset, a run waits for that itself."
        }
        (true, false) => "Once that is put right, run the same command again.",
    }
}

fn tell_preview(preview: &Preview) {
    for warning in &preview.warnings {
        tell(&format!("warning: {}", with_flags(warning)));
    }
    for note in &preview.notes {
        tell(&format!("note: {}", with_flags(note)));
    }
}

fn advice(runner: &Runner, outcome: RunOutcome, has_journal: bool) -> Option<&'static str> {
    let counts = runner.counts();
    let has = |status| counts.contains_key(&status);
    let advice = match outcome {
        RunOutcome::Completed if has(TaskStatus::Pending) && has_journal => {
            "To run the rest, use `codex-supervisor resume`."
        }
        RunOutcome::Completed | RunOutcome::Halted => return None,
        RunOutcome::Failed if !has_journal => return None,
        _ if !has_journal => "Stopped early. Only a run with --state DIR can be continued.",
        RunOutcome::Drained => "Drained. To continue, run the same command again.",
        RunOutcome::Failed if has(TaskStatus::Failed) => {
            "To take up the failed tasks, run the same command with --retry-failed."
        }
        RunOutcome::Failed if has(TaskStatus::Cancelled) => {
            "A cancelled task stays so until `codex-supervisor redo`."
        }
        RunOutcome::Failed => {
            "What has not landed is still on its own branch, and the same command tries it again unless it is rejected."
        }
        RunOutcome::OverBudget => {
            "A budget is reached. To continue, run the same command with a larger --budget or \
             --task-budget."
        }
        _ => "Interrupted. To continue, run the same command again.",
    };
    Some(advice)
}

/// Prints each task as it would run, with how far earlier runs got.
fn dry_run(tasks: &[Task], options: &RunOptions, is_json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Line {
        #[serde(flatten)]
        task: Value,
        status: TaskStatus,
    }

    let preview = Preview::new(tasks, options)?;
    tell_preview(&preview);
    for task in tasks.iter().chain(&preview.added) {
        let status = preview
            .statuses
            .get(task.name())
            .copied()
            .unwrap_or_default();
        if is_json {
            let task = preview.describe(task);
            print_json(&Line { task, status })?;
        } else {
            print(&format!("{}: {status}", task.name()))?;
            print_keys(&preview.describe(task))?;
        }
    }
    Ok(())
}

fn print_keys(task: &Value) -> Result<()> {
    for (key, value) in task
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "name")
    {
        let items = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        for item in items {
            let text = item
                .as_str()
                .map_or_else(|| item.to_string(), str::to_owned);
            print(&format!("  {key}: {text}"))?;
        }
    }
    Ok(())
}
