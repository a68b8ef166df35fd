//! Records a command for the next run.

use std::path::Path;

use super::command::{Command, Effect};
use super::review::edit_for_reviews;
use crate::ThreadOptions;
use crate::journal::{self, Edit, Editor};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::options::RunOptions;
use crate::tasks::plan::AdditionPlan;
use crate::tasks::spec::Task;
use crate::tasks::store::{StateReader, TaskCommand};

/// Returns `None` if a run has taken the folder meanwhile.
pub(super) fn record_command(folder: &Path, command: &Command) -> Result<Option<Effect>> {
    // Taking the lock would create a journal where there is none.
    StateReader::open(folder)?;
    let editor = match Editor::lock(folder) {
        Err(journal::Error::Locked { .. }) => return Ok(None),
        editor => editor?,
    };
    let state = StateReader::open(folder)?;
    let edit = match command {
        Command::ForTask { name, command } => give_command(&state, name, command)?,
        Command::Add(rows) => {
            check_rows(&state, rows)?;
            Edit::AddTasks(rows.clone())
        }
        Command::Review(reviews) => edit_for_reviews(reviews),
        Command::Publication(edit) => edit.to_edit(),
        Command::Jobs(_) | Command::Drain => {
            return Err(Error::Refused(format!("no run is alive in {folder:?}")));
        }
    };
    drop(state);
    editor.store(&edit)?;
    Ok(Some(Effect::Recorded))
}

fn give_command(state: &StateReader, name: &str, command: &TaskCommand) -> Result<Edit> {
    let result = state.result(name)?;
    refuse_unless!(
        !result.has_left_list,
        "the task {name:?} has left the list, so no run would take it up"
    );
    refuse_unless!(
        !state.is_candidate(name)?,
        "{name:?} is a candidate: name its task"
    );
    command
        .check_for(&RunOptions::new().secrets()?)
        .map_err(Error::refused)?;
    let mut commands = state.record(name)?.commands;
    commands
        .add(command, result.status, state.run_record.is_ephemeral)
        .map_err(|cause| Error::Refused(format!("the task {name:?}: {cause:#}")))?;
    Ok(commands.to_edit(name))
}

/// It checks them as the latest run would have.
fn check_rows(state: &StateReader, rows: &[(String, String)]) -> Result<()> {
    let record = &state.run_record;
    let mut thread = ThreadOptions::new().ephemeral(record.is_ephemeral);
    if let Some(directory) = &record.directory {
        thread = thread.working_directory(directory);
    }
    let options = RunOptions::new()
        .thread(thread)
        .list_reader(record.reader.to_reader());

    // Of the tasks that are there, only the names matter.
    let mut names = state.journal().names()?;
    names.retain(|name| !record.unlisted.contains(name));
    let listed: Vec<_> = names.into_iter().map(|name| Task::new(name, "")).collect();
    AdditionPlan::of_rows(rows, &Vec::from_iter(&listed), &options, record)?;
    Ok(())
}
