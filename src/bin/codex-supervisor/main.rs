//! Runs a list of tasks on Codex agents, and continues after an interruption. The work is done in
//! the library's `tasks` module; this is its arguments and its printing.

mod args;
mod board;
mod clean;
mod cluster;
mod codex_args;
mod control;
mod demo;
mod describe;
mod flags;
mod hints;
mod inspect;
mod landing_args;
mod projection;
mod publish;
mod resume;
mod run;
mod run_args;
mod screen;
mod selection;
mod signals;
mod terminal;
mod values;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use codex_supervisor::tasks::{Review, RunOutcome};
use rustix::process::{Resource, getrlimit, setrlimit};

use args::{Args, Command};

const BAD_USAGE_EXIT_CODE: u8 = 2;

fn main() -> ExitCode {
    raise_descriptor_limit();
    terminal::set_up();
    match execute(&Args::command().get_matches()) {
        Ok(outcome) => run::exit_code(outcome).into(),
        Err(_) if terminal::is_stdout_closed() => ExitCode::SUCCESS,
        Err(error) => {
            let message = hints::with_flags(&format!("error: {error:#}"));
            for line in message.lines() {
                terminal::tell(line);
            }
            BAD_USAGE_EXIT_CODE.into()
        }
    }
}

fn execute(matches: &ArgMatches) -> Result<RunOutcome> {
    match Args::from_arg_matches(matches)?.command {
        Command::Run(args) => {
            let flags = matches
                .subcommand()
                .map(|(_, of_run)| flags::flags_in(of_run));
            return run::run_command(&args, &flags.unwrap_or_default());
        }
        Command::Resume { state, flags } => {
            let (args, flags) = resume::repeat_latest_run(&state.folder, flags.0)?;
            return run::run_command(&args, &flags);
        }
        Command::Worker(args) => args.work()?,
        Command::Status { state, json } => inspect::status(&state.folder, json)?,
        Command::Log {
            name,
            state,
            json,
            follow: true,
        } => inspect::follow(&state.folder, &name, json)?,
        Command::Log {
            name, state, json, ..
        } => inspect::log(&state.folder, &name, json)?,
        Command::Diff { tasks, state, stat } => inspect::diff(&state.folder, &tasks, stat)?,
        Command::Serve { state, port } => inspect::serve(&state.folder, port)?,
        Command::Accept { tasks, state } => {
            control::review(&state.folder, &tasks, Review::Accepted)?
        }
        Command::Reject { tasks, state } => {
            control::review(&state.folder, &tasks, Review::Rejected)?
        }
        Command::Clean { state, args } => clean::clean(&state.folder, &args)?,
        Command::Publish { state, args } => return publish::publish(&state.folder, &args),
        Command::Report { state, html } => inspect::report(&state.folder, &html)?,
        Command::Cancel { tasks, state } => control::cancel(&state.folder, &tasks)?,
        Command::Add { tasks, state } => control::add(&state.folder, &tasks)?,
        Command::Send { words, state } => {
            let (tasks, prompt) = words.into_selection_and_prompt()?;
            control::send(&state.folder, &tasks, &prompt)?;
        }
        Command::Redo { tasks, state } => control::redo(&state.folder, &tasks)?,
        Command::Jobs { jobs, state } => control::set_jobs(&state.folder, jobs)?,
        Command::Drain { state } => control::drain(&state.folder)?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::Demo { codex } => return demo::run(codex),
    }
    Ok(RunOutcome::Completed)
}

fn print_completions(shell: clap_complete::Shell) -> io::Result<()> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut Args::command(),
        env!("CARGO_BIN_NAME"),
        &mut script,
    );
    // For Bash, clap_complete 4.6 spells the name's hyphen in two ways, and then finds no subcommand.
    let script =
        String::from_utf8_lossy(&script).replace("codex__subcmd__supervisor", "codex__supervisor");
    terminal::write_to_stdout(script.as_bytes())
}

/// The usual soft limit of 1,024 is enough for only about 200 turns at once.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If that is refused, turns wait for descriptors as they would at the hard limit.
    let _ = setrlimit(Resource::Nofile, limit);
}
