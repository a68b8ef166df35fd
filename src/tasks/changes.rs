//! Holds a list of tasks against what a journal has of earlier runs. It only reads.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::list::{MAX_PROBLEMS, Task};
use super::result::{TaskResult, TaskStatus};
use super::settings::{RunOptions, TaskSettings};
use super::task::steps;
use crate::journal::{self, Reader};

/// What earlier runs mean for a list.
#[derive(Debug)]
pub struct EarlierRuns {
    /// For each task, how far it got, or `None` if the journal does not have it.
    pub statuses: Vec<Option<TaskStatus>>,
    /// Sentences on the settings that have changed since.
    pub notes: Vec<String>,
}

/// It fails with the tasks that the journal has in another form.
pub fn compare_with_earlier_runs(tasks: &[Task], settings: &RunOptions) -> Result<EarlierRuns> {
    let reader = match &settings.state {
        Some(folder) if journal::has_database(folder)? => Reader::open(folder)?,
        _ => {
            return Ok(EarlierRuns {
                statuses: vec![None; tasks.len()],
                notes: Vec::new(),
            });
        }
    };
    let is_live = reader.has_writer();
    let mut statuses = Vec::new();
    let mut problems = Vec::new();
    // For each setting that differs: the first such task with its earlier value, and their number.
    let mut differences = BTreeMap::new();

    for task in tasks {
        let Some(record) = reader.thread(&task.name)? else {
            statuses.push(None);
            continue;
        };
        statuses.push(Some(TaskResult::from_record(&record, is_live).status));

        let mut change = changed_turn(&reader, task, settings)?;
        if let Some(earlier) = TaskSettings::recorded(&record) {
            let present = TaskSettings::of(task, settings);
            if present.is_another_task(&earlier) {
                change = Some(format!(
                    "another working directory, {:?}",
                    earlier.directory
                ));
            }
            for (setting, value) in present.differences(&earlier) {
                let (_, _, count) = differences.entry(setting).or_insert((&task.name, value, 0));
                *count += 1;
            }
        }
        if let Some(change) = change {
            problems.push(format!(
                "line {}: the task {:?} was run with {change}",
                task.line, task.name
            ));
        }
        if problems.len() == MAX_PROBLEMS {
            break;
        }
    }
    ensure!(
        problems.is_empty(),
        "{}\nGive a changed task a new name, add plain prompts only at the end, \
         or use another --state.",
        problems.join("\n")
    );

    let mut notes = Vec::new();
    for (setting, (name, value, count)) in differences {
        notes.push(format!(
            "the {setting} has changed since {count} of the tasks ran ({name:?} had {value}); \
             their finished turns are kept, and not run again"
        ));
    }
    Ok(EarlierRuns { statuses, notes })
}

/// Refuses a changed list before a run opens the journal, if that would migrate it: the release
/// that wrote it could not open it afterwards.
pub fn check_before_migration(tasks: &[Task], settings: &RunOptions) -> Result<()> {
    if settings
        .state
        .as_deref()
        .is_some_and(journal::needs_migration)
    {
        compare_with_earlier_runs(tasks, settings)?;
    }
    Ok(())
}

/// What differs in the first of the task's turns that the journal has in another form.
fn changed_turn(reader: &Reader, task: &Task, settings: &RunOptions) -> Result<Option<String>> {
    for step in steps(task, &settings.turn)? {
        match reader.look_up(&task.name, &step.key, &step.input, &step.options) {
            Err(journal::Error::Conflict { changed, .. }) => return Ok(Some(changed.to_string())),
            // Unusable input is reported when the turn is run.
            Ok(_) | Err(journal::Error::Codex(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}
