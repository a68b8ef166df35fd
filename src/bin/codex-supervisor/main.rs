//! Runs a list of tasks on Codex agents, and continues after an interruption.

mod args;
mod demo;
mod describe;
mod dry_run;
mod inspect;
mod progress;
mod register;
mod report;
mod run;
mod signals;
mod task;
mod task_list;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, getrlimit, setrlimit};

use args::{Args, Command, RunArgs};
use run::RunOutcome;

fn main() -> ExitCode {
    raise_descriptor_limit();
    terminal::set_up();
    let result = match Args::parse().command {
        Command::Run(args) => run_list(&args),
        Command::Status { state, json } => {
            inspect::status(&state, json).map(|()| RunOutcome::Completed)
        }
        Command::Log { name, state, json } => {
            inspect::log(&state, &name, json).map(|()| RunOutcome::Completed)
        }
        Command::Demo { codex } => demo::run(codex),
    };
    match result {
        Ok(ending) => ExitCode::from(ending.exit_code()),
        Err(error) if terminal::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("error: {error:#}")
                .replace("set CodexOptions::codex_path", "pass --codex PATH");
            message.lines().for_each(terminal::tell);
            ExitCode::from(2)
        }
    }
}

/// The usual soft limit of 1,024 is enough for only about 200 turns at once.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If that is refused, turns wait for descriptors as they would at the hard limit.
    let _ = setrlimit(Resource::Nofile, limit);
}

fn run_list(args: &RunArgs) -> anyhow::Result<RunOutcome> {
    args.cd
        .as_deref()
        .map(task_list::check_directory)
        .transpose()?;
    let (tasks, settings) = (task_list::read(&args.tasks)?, args.settings());
    if args.dry_run {
        dry_run::run(&tasks, settings).map(|()| RunOutcome::Completed)
    } else {
        run::run(&tasks, settings)
    }
}
