//! What `status` and `log` print.

use std::path::Path;

use anyhow::{Context, Result};
use codex_supervisor::journal::{Reader, ThreadRecord};
use codex_supervisor::tasks::{StatusCounts, TaskResult};

use crate::describe;
use crate::terminal::{print, print_json};

pub(crate) fn status(state: &Path, json: bool) -> Result<()> {
    let reader = Reader::open(state)?;
    let is_live = reader.has_writer();
    let mut counts = StatusCounts::new();
    let mut total_tokens = 0;
    if !json {
        print(&format!(
            "{:<11} {:>8} {:>10}  NAME",
            "STATUS", "ATTEMPTS", "TOKENS"
        ))?;
    }
    for name in reader.names()? {
        let Some(record) = reader.thread(&name)? else {
            continue;
        };
        let result = TaskResult::from_record(&record, is_live);
        if json {
            print_json(&result)?;
            continue;
        }
        let status = result.status.as_str();
        let tokens = result.usage.unwrap_or_default().total_tokens();
        let mut row = format!("{status:<11} {:>8} {tokens:>10}  {name}", result.attempts);
        if let Some(error) = &result.error {
            row += &format!("  ({error})");
        }
        for warning in &result.warnings {
            row += &format!("  (warning: {warning})");
        }
        print(&row)?;
        *counts.entry(result.status).or_default() += 1;
        total_tokens += tokens;
    }
    if !json {
        print(&describe::totals(&counts, total_tokens))?;
    }
    Ok(())
}

pub(crate) fn log(state: &Path, name: &str, json: bool) -> Result<()> {
    let reader = Reader::open(state)?;
    let record = reader
        .thread(name)?
        .with_context(|| format!("there is no task {name:?} in {state:?}"))?;
    if !json {
        return print_log_in_words(&reader, &record);
    }
    for turn in &record.turns {
        for event in reader.events(name, &turn.key) {
            print_json(&event?)?;
        }
    }
    Ok(())
}

fn print_log_in_words(reader: &Reader, record: &ThreadRecord) -> Result<()> {
    for turn in &record.turns {
        let state = format!("{:?}", turn.state).to_lowercase();
        let mut heading = format!("turn {}: {state}", turn.key);
        if turn.continued {
            heading += ", continued after an earlier run";
        }
        print(&heading)?;
        print_indented(&format!("prompt: {}", turn.prompt))?;
        for event in reader.events(&record.name, &turn.key) {
            if let Some(text) = describe::in_full(&event?) {
                print_indented(&text)?;
            }
        }
    }

    let result = TaskResult::from_record(record, reader.has_writer());
    let mut last_line = format!("{}: {}", result.name, result.status.as_str());
    if let Some(error) = &result.error {
        last_line += &format!(": {error}");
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
