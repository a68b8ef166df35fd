//! What `status`, `log`, `diff`, `report` and `serve` print.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use codex_supervisor::journal::{Reader, ThreadRecord};
use codex_supervisor::tasks::{CheckResult, LogEntry, PageServer, StateReader, TaskResult};
use tempfile::NamedTempFile;

use crate::describe;
use crate::hints::with_flags;
use crate::selection::Selection;
use crate::terminal::{print, print_json, print_patch, tell};

fn open(folder: &Path) -> Result<StateReader> {
    Ok(StateReader::open(folder)?.reword_with(with_flags))
}

pub(crate) fn status(folder: &Path, json: bool) -> Result<()> {
    let state = open(folder)?;
    let mut counts = BTreeMap::new();
    let mut total_tokens = 0;
    let mut unknown_costs = 0;
    let mut landings = Vec::new();
    let mut errors = Vec::new();
    if !json {
        print(&format!(
            "{:<11} {:>8} {:>10}  NAME",
            "STATUS", "ATTEMPTS", "TOKENS"
        ))?;
    }
    for result in state.results()? {
        // One record that cannot be read must not hide the other tasks.
        let result = match result {
            Ok(result) => result,
            Err(error) => {
                errors.push(error.to_string());
                continue;
            }
        };
        if json {
            print_json(&result)?;
            continue;
        }
        let status = result.status.as_str();
        let tokens = result.usage.unwrap_or_default().total_tokens();
        let mut row = format!(
            "{status:<11} {:>8} {tokens:>10}  {}",
            result.attempts, result.name
        );
        if let Some(branch) = &result.branch {
            row += &format!("  on {branch}");
        }
        if let Some(worker) = &result.worker {
            row += &format!("  by {worker}");
        }
        if let Some(review) = result.review {
            row += &format!("  ({review})");
        }
        if let Some(landing) = describe::landing(&result) {
            row += &format!("  ({landing})");
            landings.push(result.landed.is_some());
        }
        if let (Some(url), Some(state)) = (&result.pull_request, result.pull_request_state) {
            row += &format!("  ({state}: {url})");
        }
        if result.has_unknown_cost {
            row += "  (some cost unknown)";
        }
        if result.has_left_list {
            row += "  (no longer in the list)";
        }
        if let Some(error) = &result.error {
            row += &format!("  ({error})");
        }
        for warning in &result.warnings {
            row += &format!("  (warning: {warning})");
        }
        print(&row)?;
        *counts.entry(result.status).or_default() += 1;
        total_tokens += tokens;
        unknown_costs += usize::from(result.has_unknown_cost);
    }
    if !json {
        if unknown_costs > 0 {
            print(&format!(
                "The total lacks the unknown cost of {unknown_costs} of the tasks."
            ))?;
        }
        let landings = describe::landing_totals(landings.into_iter());
        print(&(describe::totals(&counts, total_tokens) + &landings))?;
    }
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// Of several tasks, each has a line with its name above it, which `git apply` passes over.
pub(crate) fn diff(folder: &Path, tasks: &Selection, is_stat: bool) -> Result<()> {
    let names = tasks.names(folder, |task| task.commit.is_some())?;
    let state = open(folder)?;
    for name in &names {
        // They say if the branch has moved or is gone, or lacks some of the work.
        for warning in state.result(name)?.warnings {
            tell(&format!("warning: {name}: {warning}"));
        }
        let diff = if is_stat {
            state.diff_stat(name)?
        } else {
            state.diff(name)?
        };
        if tasks.only_name().is_none() {
            print(&format!("# {name}"))?;
        }
        print_patch(&diff)?;
    }
    Ok(())
}

/// It goes on until a signal ends the process.
pub(crate) fn serve(folder: &Path, port: Option<u16>) -> Result<()> {
    let server = PageServer::bind(open(folder)?, port.unwrap_or(0))?;
    print(&server.link())?;
    tell(
        "Whoever has this link can read the run and prompt its agents. Ctrl-C stops the server, and no run.",
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    Ok(runtime.block_on(server.run())?)
}

/// The page replaces a file only once it is whole. It is private, as the journal is whose text it holds.
pub(crate) fn report(folder: &Path, path: &Path) -> Result<()> {
    let state = open(folder)?;
    let cannot_write = || format!("cannot write {path:?}");
    if path.metadata().is_ok_and(|target| !target.is_file()) {
        let device = File::options()
            .write(true)
            .open(path)
            .with_context(cannot_write)?;
        return write_report(&state, &device);
    }

    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let parent = path.parent().unwrap_or(&path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_named_as_journal = name.split('.').next() == Some("journal");
    ensure!(
        !is_named_as_journal || parent != folder.canonicalize()?,
        "{path:?} belongs to the journal"
    );
    let draft = NamedTempFile::new_in(parent).with_context(cannot_write)?;
    write_report(&state, draft.as_file())?;
    draft.persist(&path).with_context(cannot_write)?;
    Ok(())
}

fn write_report(state: &StateReader, file: &File) -> Result<()> {
    let mut output = BufWriter::new(file);
    state.write_report(&mut output)?;
    output.flush().context("cannot write the report")
}

pub(crate) fn log(folder: &Path, name: &str, json: bool) -> Result<()> {
    let state = open(folder)?;
    let threads = state.threads(name)?;
    if json {
        return threads
            .iter()
            .try_for_each(|thread| print_events(state.journal(), thread));
    }
    for thread in &threads {
        if thread.name != name {
            print(&thread.name)?;
        }
        print_turns(state.journal(), thread)?;
    }
    for prompt in state.steered_prompts(name)? {
        print_indented(&format!("steered with: {prompt}"))?;
    }
    let result = state.result(name)?;
    if let Some(check) = &result.check {
        print_check(check)?;
    }
    print_ending(&result)
}

pub(crate) fn follow(folder: &Path, name: &str, json: bool) -> Result<()> {
    for entry in open(folder)?.follow(name) {
        match entry? {
            LogEntry::Event(event) if json => print_json(&event)?,
            _ if json => {}
            LogEntry::Turn { thread, turn, .. } => {
                print(&format!("{thread}, turn {}", turn.key))?;
                print_indented(&format!("prompt: {}", turn.prompt))?;
            }
            LogEntry::Event(event) => {
                print_indented(&describe::in_full(&event).unwrap_or_default())?
            }
            LogEntry::Steered(prompt) => print_indented(&format!("steered with: {prompt}"))?,
            LogEntry::Check(check) => print_check(&check)?,
            LogEntry::End(result) => print_ending(&result)?,
            _ => {}
        }
    }
    Ok(())
}

fn print_events(reader: &Reader, record: &ThreadRecord) -> Result<()> {
    for turn in &record.turns {
        for event in reader.events(&record.name, &turn.key) {
            print_json(&event?)?;
        }
    }
    Ok(())
}

fn print_turns(reader: &Reader, record: &ThreadRecord) -> Result<()> {
    for turn in &record.turns {
        let state = format!("{:?}", turn.state).to_lowercase();
        let mut heading = format!("turn {}: {state}", turn.key);
        if turn.continued {
            heading += ", continued after an interruption";
        }
        print(&heading)?;
        print_indented(&format!("prompt: {}", turn.prompt))?;
        for event in reader.events(&record.name, &turn.key) {
            if let Some(text) = describe::in_full(&event?) {
                print_indented(&text)?;
            }
        }
    }
    Ok(())
}

fn print_check(check: &CheckResult) -> Result<()> {
    let verdict = if check.passed { "passed" } else { "failed" };
    print(&format!("check, round {}: {verdict}", check.rounds))?;
    for line in check.output.lines() {
        print(&format!("  {line}"))?;
    }
    Ok(())
}

fn print_ending(result: &TaskResult) -> Result<()> {
    let mut last_line = format!("{}: {}", result.name, result.status.as_str());
    if let Some(error) = &result.error {
        last_line += &format!(": {error}");
    }
    if let Some(landing) = describe::landing(result) {
        last_line += &format!("; {landing}");
    }
    Ok(print(&last_line)?)
}

fn print_indented(text: &str) -> Result<()> {
    for (index, line) in text.lines().enumerate() {
        let indent = if index == 0 { "  " } else { "    " };
        print(&format!("{indent}{line}"))?;
    }
    Ok(())
}
