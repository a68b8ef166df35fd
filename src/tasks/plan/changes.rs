//! Holds a list of tasks against what a journal has of earlier runs. It only reads.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::journal::{self, Edit, Reader};
use crate::tasks::error::{Error, Problems, Result, refuse_unless};
use crate::tasks::git::{BranchReader, BranchState};
use crate::tasks::options::RunOptions;
use crate::tasks::spec::Task;
use crate::tasks::store::{
    Commands, Origin, Progress, RunRecord, StateReader, StoredTask, TaskRecord, TaskSettings,
    TaskStatus, status,
};
use crate::tasks::work::prompt_for;

/// What earlier runs mean for a list.
#[derive(Default)]
pub(super) struct EarlierRuns {
    /// How far each task has got that the journal has.
    pub(super) statuses: BTreeMap<String, TaskStatus>,
    /// By the positions of the tasks that have any.
    pub(super) commands: BTreeMap<usize, Commands>,
    /// The positions of the tasks whose branch is theirs already.
    pub(super) tasks_with_branch: HashSet<usize>,
    /// The branches that a fresh start removes, each with its repository.
    pub(super) outgoing_branches: HashSet<(String, String)>,
    /// The working directory that a task ran in, by its position, if that is now another.
    pub(super) moved_directories: HashMap<usize, String>,
    /// A `redo` has been given that no run has carried out.
    pub(super) has_redo: bool,
    /// How many tasks are to be redone because their prompts have changed.
    pub(super) changed_tasks: usize,
    /// The journal has yet to learn of the redos that were given, or taken back, for that reason.
    pub(super) new_redos: Vec<Edit>,
    pub(super) run_record: RunRecord,
    /// Sentences on the settings that have changed since.
    pub(super) notes: Vec<String>,
}

impl EarlierRuns {
    /// Gives a task whose prompts have changed a redo, if the run asks for that. Takes such a redo back if no run has
    /// carried it out, and the prompts are as they were.
    fn follow_prompts(
        &mut self,
        state: &StateReader,
        stored: &mut StoredTask,
        task: &Task,
        options: &RunOptions,
    ) -> Result<()> {
        let stored_commands = stored.record.commands.clone();
        let was_to_be_redone =
            stored.record.is_to_be_redone() && stored.record.commands.take_back_redo_for_change();
        if (was_to_be_redone || options.redo_changed)
            && !stored.record.is_to_be_redone()
            && changed_prompt(state.journal(), stored, task, options)?.is_some()
        {
            stored.record.commands.add_redo_for_change();
            self.changed_tasks += 1;
        }
        if stored.record.commands != stored_commands {
            self.new_redos
                .push(stored.record.commands.to_edit(&task.name));
        }
        Ok(())
    }
}

/// For each setting that differs: the first such task with its earlier value, and their number.
type Differences<'a> = BTreeMap<&'static str, (&'a str, String, usize)>;

/// The tasks that were added to earlier runs. One of the list wins over one of the same name.
pub(super) fn added_tasks(
    state: &StateReader,
    listed: &[Task],
    options: &RunOptions,
) -> Result<Vec<Task>> {
    let listed: HashSet<_> = listed.iter().map(Task::name).collect();
    let mut rows = state.journal().added_tasks()?;
    rows.retain(|(name, _)| !listed.contains(name.as_str()));
    // What an added task needed may be gone by now. Once it has ended, that must stop no later run.
    let refuse_unless_ended = |name: &str, problem: String| match state.result(name)?.status {
        TaskStatus::Completed | TaskStatus::NotNeeded | TaskStatus::Cancelled => Ok(()),
        _ => Err(Error::Refused(format!(
            "the added task {name:?}: {problem}\nCancel it, or put a task of that name in the list."
        ))),
    };

    let mut tasks = Vec::new();
    for (name, row) in &rows {
        match options.reader.task_of_row(row) {
            Ok(task) => tasks.push(task),
            Err(problem) => refuse_unless_ended(name, format!("{problem:#}"))?,
        }
    }
    let added: HashSet<_> = tasks.iter().map(|task| task.name.clone()).collect();
    let is_known = |name: &String| listed.contains(name.as_str()) || added.contains(name);
    for task in &mut tasks {
        if let Some(name) = task.dependencies().iter().find(|name| !is_known(name)) {
            refuse_unless_ended(
                &task.name,
                format!("it comes after {name:?}, which has left the list"),
            )?;
            task.keys.after.get_or_insert_default().retain(is_known);
        }
    }
    Ok(tasks)
}

/// The repository and the name of each branch that the journal has as a task's.
pub(super) fn own_branches(state: &StateReader) -> Result<HashSet<(String, String)>> {
    let mut branches = HashSet::new();
    for task in state.tasks()? {
        let task = task?;
        let Progress { branch, change, .. } = task.record.progress;
        if task.branch != BranchState::Cleaned {
            branches.extend(change.map(|change| change.git_dir).zip(branch));
        }
    }
    Ok(branches)
}

/// The names that the journal has, and these tasks do not.
pub(super) fn unlisted_names(state: &StateReader, tasks: &[Task]) -> Result<BTreeSet<String>> {
    let mut unlisted = BTreeSet::from_iter(state.journal().names()?);
    for task in tasks {
        for name in task.thread_names().iter().chain([&task.name]) {
            unlisted.remove(name);
        }
    }
    Ok(unlisted)
}

/// It fails with the tasks that the journal has in another form.
pub(super) fn compare_with_earlier_runs(
    state: &StateReader,
    tasks: &[Task],
    options: &RunOptions,
) -> Result<EarlierRuns> {
    let mut earlier = EarlierRuns {
        run_record: state.run_record.clone(),
        ..EarlierRuns::default()
    };

    let with_advice = |problems| {
        Error::Refused(format!(
            "{problems}\nGive a changed task a new name, or set RunOptions::redo_changed if only its prompts differ; add plain prompts only at the end; or use another state folder."
        ))
    };
    let mut problems = Problems::default();
    let mut differences = Differences::new();
    let mut branches = BranchReader::for_many();
    for (index, task) in tasks.iter().enumerate() {
        let Some(record) = state.find_record(&task.name)? else {
            continue;
        };
        let mut stored = state.task(record, &mut branches)?;
        earlier.follow_prompts(state, &mut stored, task, options)?;
        let record = &stored.record;
        let status = status(&stored, state.is_live);
        earlier.statuses.insert(task.name.clone(), status);
        refuse_unless!(
            options.has_cluster() || !record.assignment.is_open,
            "{} may still be with a worker: run the list with RunOptions::cluster again, to finish or stop it. \
             If that server is gone for good, any other will do",
            task.in_words()
        );
        earlier.has_redo |= record.is_to_be_redone();
        if record.commands != Commands::default() {
            earlier.commands.insert(index, record.commands.clone());
        }
        // A task that is to work again after a clean-up has to find the name of its branch free.
        let needs_name_back =
            stored.branch == BranchState::Cleaned && status == TaskStatus::Pending;
        if record.progress.branch.is_some() && !needs_name_back {
            earlier.tasks_with_branch.insert(index);
        }
        let ran_with = stored
            .threads()
            .first()
            .and_then(|thread| thread.settings.as_ref());
        let settings = ran_with.map(|earlier| (earlier, TaskSettings::of(task, options)));
        if let Some((before, now)) = &settings
            && before.directory != now.directory
        {
            earlier
                .moved_directories
                .insert(index, before.directory.clone());
        }

        let mut change = changed_delivery(task, &record.progress, record.thread_id.is_some());
        if !record.is_to_be_redone() {
            let compare = |(before, now)| compare_settings(task, before, &now, &mut differences);
            let changed_prompt = changed_prompt(state.journal(), &stored, task, options)?;
            change = change.or(changed_prompt).or(settings.and_then(compare));
        }
        if let Some(change) = change {
            problems
                .add(format!("{} was run with {change}", task.in_words()))
                .map_err(with_advice)?;
        }
    }
    problems.check().map_err(with_advice)?;

    if options.redo_changed {
        earlier.notes.push(format!(
            "tasks that have changed, and are to be redone: {}",
            earlier.changed_tasks
        ));
    }
    for (setting, (name, value, count)) in differences {
        earlier.notes.push(format!(
            "the {setting} has changed since {count} of the tasks ran ({name:?} had {value}); \
             their finished turns are kept, and not run again"
        ));
    }
    Ok(earlier)
}

/// Finished turns would be taken for done, though their work is somewhere else.
fn changed_delivery(task: &Task, progress: &Progress, has_thread: bool) -> Option<String> {
    let has_begun = has_thread || progress.branch.is_some() || progress.candidates.is_some();
    let candidates = progress.candidates.unwrap_or(1);
    if has_begun && candidates != task.candidate_count() {
        return Some(format!("another number of candidates, {candidates}"));
    }
    match &progress.branch {
        Some(branch) if task.branch_name().as_ref() != Some(branch) => {
            Some(format!("a worktree on the branch {branch:?}"))
        }
        None if has_thread && task.has_worktree() => Some("no worktree".to_owned()),
        _ => None,
    }
}

/// What differs in the first of the task's turns that the journal has in another form.
fn changed_prompt(
    reader: &Reader,
    stored: &StoredTask,
    task: &Task,
    options: &RunOptions,
) -> Result<Option<String>> {
    let with_answers = task
        .uses_answers()
        .then(|| task.with_answers(&stored.record.commands.answers));
    let asked = with_answers.as_ref().unwrap_or(task);
    let mut changes = stored
        .threads()
        .iter()
        .map(|thread| changed_turn(reader, thread, asked, options));
    changes.find_map(Result::transpose).transpose()
}

fn changed_turn(
    reader: &Reader,
    thread: &TaskRecord,
    task: &Task,
    options: &RunOptions,
) -> Result<Option<String>> {
    for number in 1..=task.inputs.len() {
        let prompt = prompt_for(Origin::Own(number).into(), task, thread, &options.turn)?;
        let key = prompt.key.to_string();
        match reader.look_up(&thread.name, &key, &prompt.input, &prompt.options) {
            Err(journal::Error::Conflict { changed, .. }) => return Ok(Some(changed.to_string())),
            // Unusable input is reported when the turn is run.
            Ok(_) | Err(journal::Error::Codex(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

/// Counts the differences that call for a note, and returns one that makes it another task.
fn compare_settings<'a>(
    task: &'a Task,
    earlier: &TaskSettings,
    present: &TaskSettings,
    differences: &mut Differences<'a>,
) -> Option<String> {
    if present.is_another_task(earlier) {
        return Some(format!(
            "another working directory, {:?}",
            earlier.directory
        ));
    }
    for (setting, value) in present.differences(earlier) {
        let (_, _, count) = differences.entry(setting).or_insert((&task.name, value, 0));
        *count += 1;
    }
    None
}
