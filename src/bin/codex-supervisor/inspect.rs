//! `status` and `log`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use codex_supervisor::journal::{Reader, ThreadRecord, TurnState};
use serde::Deserialize;

use crate::describe;
use crate::report::{Report, Status, summary};
use crate::terminal::{print, print_json};

pub(crate) fn status(state: &Path, json: bool) -> Result<()> {
    let reader = Reader::open(state)?;
    let (has_writer, mut counts, mut tokens) =
        (reader.has_writer(), BTreeMap::<Status, usize>::new(), 0);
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
        let report = current_report(&record, has_writer);
        *counts.entry(report.status).or_default() += 1;
        tokens += record.usage.total_tokens();
        if json {
            print_json(&report)?;
        } else {
            let (status, used) = (report.status.as_str(), record.usage.total_tokens());
            let error = report
                .error
                .map(|error| format!("  ({error})"))
                .unwrap_or_default();
            print(&format!(
                "{status:<11} {:>8} {used:>10}  {name}{error}",
                report.attempts
            ))?;
        }
    }
    if !json {
        print(&summary(&counts, tokens))?;
    }
    Ok(())
}

/// The stored report is that of the task's last ending, so a turn that is open now overrules it.
pub(crate) fn current_report(record: &ThreadRecord, has_writer: bool) -> Report {
    let stored = Report::deserialize(&record.note).unwrap_or_default();
    let unfinished = if has_writer {
        Status::Running
    } else {
        Status::Interrupted
    };
    let status = match (record.turns.last().map(|turn| turn.state), stored.status) {
        (Some(TurnState::Running), _) => Status::Running,
        (Some(TurnState::Interrupted), Status::Completed | Status::Failed | Status::Pending) => {
            Status::Interrupted
        }
        (Some(_), Status::Pending) => unfinished,
        (_, status) => status,
    };
    let mut report = if status == stored.status {
        stored
    } else {
        Report {
            status,
            ..Report::default()
        }
    };
    report.name.clone_from(&record.name);
    report.count(record);
    report
}

pub(crate) fn log(state: &Path, name: &str, json: bool) -> Result<()> {
    let reader = Reader::open(state)?;
    let record = reader
        .thread(name)?
        .with_context(|| format!("there is no task {name:?} in {state:?}"))?;
    for turn in &record.turns {
        if json {
            reader
                .events(name, &turn.key)
                .try_for_each(|event| anyhow::Ok(print_json(&event?)?))?;
            continue;
        }
        let continued = if turn.continued {
            ", continued after an earlier run"
        } else {
            ""
        };
        print(&format!(
            "turn {}: {}{continued}",
            turn.key,
            format!("{:?}", turn.state).to_lowercase()
        ))?;
        print_indented(&format!("prompt: {}", turn.prompt))?;
        for event in reader.events(name, &turn.key) {
            describe::in_full(&event?)
                .iter()
                .try_for_each(|text| print_indented(text))?;
        }
    }
    if !json {
        let report = current_report(&record, reader.has_writer());
        let error = report
            .error
            .map(|error| format!(": {error}"))
            .unwrap_or_default();
        print(&format!("{name}: {}{error}", report.status.as_str()))?;
    }
    Ok(())
}

fn print_indented(text: &str) -> Result<()> {
    let indents = std::iter::once("  ").chain(std::iter::repeat("    "));
    Ok(indents
        .zip(text.lines())
        .try_for_each(|(indent, line)| print(&format!("{indent}{line}")))?)
}
