//! All that is checked and found out before anything runs. It only reads.

mod bases;
mod changes;
mod checks;
#[cfg(feature = "cluster")]
mod cluster_limits;
mod landing;
mod pilot;
mod repositories;
mod shared_checkout;

use std::collections::{BTreeMap, BTreeSet};
use std::path;

use serde_json::{Value, json};

use crate::journal::{self, Edit};
use crate::secrets::Secrets;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::list::StoredReader;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::{Graph, Task, schema_warnings};
use crate::tasks::store::{
    Commands, NAME_THE_VARIABLE, RunRecord, StateReader, TaskStatus, now_ms,
};
use crate::tasks::workspace::Repositories;
use changes::{EarlierRuns, added_tasks, compare_with_earlier_runs, own_branches, unlisted_names};
use checks::{check_options, check_tasks};
use landing::check_landing;
pub(super) use landing::{LandingPlan, Placed};
use pilot::{note_on_pilot, selected_tasks};
use shared_checkout::note_on_shared_checkout;

/// What is known of a run before it starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The tasks that were [added](crate::tasks::Controller::add) earlier. They follow those of the list.
    pub added: Vec<Task>,
    /// How far earlier runs got with each task that is not new, by its name.
    pub statuses: BTreeMap<String, TaskStatus>,
    /// Sentences on what may surprise, such as a change since earlier runs that is not taken up.
    pub notes: Vec<String>,
    /// Sentences on what will probably fail, such as a schema that the service would refuse.
    pub warnings: Vec<String>,
    secrets: Secrets,
}

impl Preview {
    /// Checks a run as [`Runner::new`](crate::tasks::Runner::new) does, but needs no CLI, and writes
    /// nothing. It blocks.
    ///
    /// # Errors
    ///
    /// Those of `Runner::new` that are about the tasks, the options and the repository.
    pub fn new(tasks: &[Task], options: &RunOptions) -> Result<Self> {
        Ok(Plan::new(tasks.to_vec(), options)?.preview)
    }

    /// The task as JSON, with the secrets that the host knows blanked, so that it can be shown.
    pub fn describe(&self, task: &Task) -> Value {
        let mut json = json!(task);
        self.secrets.redact_json(&mut json);
        json
    }

    /// Whether a command line, or a part of one, has a secret that the host knows or else looks as if it had one.
    /// Such a text should not be stored.
    pub fn may_have_secret(&self, text: &str) -> bool {
        self.secrets.may_be_in(text)
    }
}

pub(crate) struct Plan {
    /// Those of the list, and then those that were added.
    pub(crate) tasks: Vec<Task>,
    pub(crate) commands: BTreeMap<usize, Commands>,
    /// The journal has yet to learn of these.
    pub(crate) new_redos: Vec<Edit>,
    /// The positions of the tasks that may run, unless all may.
    pub(crate) selected: Option<BTreeSet<usize>>,
    pub(crate) preview: Preview,
    pub(crate) graph: Graph,
    pub(crate) repositories: Repositories,
    pub(crate) run_record: RunRecord,
}

impl Plan {
    pub(crate) fn new(mut tasks: Vec<Task>, options: &RunOptions) -> Result<Self> {
        check_options(options)?;
        let mut state = match &options.state {
            Some(folder) if journal::has_database(folder)? => Some(StateReader::open(folder)?),
            _ => None,
        };
        let mut earlier = EarlierRuns::default();
        // A fresh run is planned as if the folder had no journal, and its branches were gone.
        let state_before = state.take_if(|_| options.is_fresh);
        if let Some(state) = &state_before {
            earlier.outgoing_branches = own_branches(state)?;
        }
        let mut added = Vec::new();
        if let Some(state) = &state {
            added = added_tasks(state, &tasks, options)?;
            tasks.extend_from_slice(&added);
        }
        let secrets = options.secrets()?;
        check_tasks(&tasks, options, &secrets).map_err(Error::refused)?;
        refuse_unless!(
            options.base.is_none()
                || tasks.is_empty()
                || tasks.iter().any(|task| options.needs_repository(task)),
            "RunOptions::base needs Task::worktree"
        );

        let graph = Graph::of(&Vec::from_iter(&tasks)).map_err(Error::refused)?;
        let selected = selected_tasks(&tasks, &graph, options)?;
        if let Some(state) = &state {
            earlier = compare_with_earlier_runs(state, &tasks, options)?;
            earlier.run_record.unlisted = unlisted_names(state, &tasks)?;
        }
        let repositories = Repositories::find(&tasks, &[], options, &mut earlier)?;
        check_landing(
            &tasks,
            &repositories,
            options,
            state_before.as_ref().or(state.as_ref()),
        )?;
        earlier
            .notes
            .extend(note_on_pilot(tasks.len(), selected.as_ref(), options));
        earlier.notes.extend(note_on_sandbox(&tasks, options));
        earlier.notes.extend(note_on_files(&tasks, options));
        let shared_checkout = note_on_shared_checkout(&tasks, &graph, &earlier.statuses, options);
        earlier.notes.extend(shared_checkout);
        note_this_run(&mut earlier.run_record, options, &secrets).map_err(Error::refused)?;
        Ok(Self {
            preview: Preview {
                added,
                statuses: earlier.statuses,
                notes: earlier.notes,
                warnings: schema_warnings(&tasks),
                secrets,
            },
            tasks,
            commands: earlier.commands,
            new_redos: earlier.new_redos,
            selected,
            graph,
            repositories,
            run_record: earlier.run_record,
        })
    }
}

/// Tasks that are to join a run.
pub(crate) struct AdditionPlan {
    pub(crate) tasks: Vec<Task>,
    /// It has the run's own tasks too.
    pub(crate) graph: Graph,
    pub(crate) repositories: Repositories,
    pub(crate) run_record: RunRecord,
    /// These two are about the tasks that an earlier run has had. The positions count from the first new task.
    pub(crate) commands: BTreeMap<usize, Commands>,
    pub(crate) statuses: BTreeMap<String, TaskStatus>,
    pub(crate) new_redos: Vec<Edit>,
}

impl AdditionPlan {
    pub(crate) fn of_rows(
        rows: &[(String, String)],
        listed: &[&Task],
        options: &RunOptions,
        run_record: &RunRecord,
    ) -> Result<Self> {
        let secrets = options.secrets()?;
        let mut tasks = Vec::new();
        for (name, row) in rows {
            let in_words = || format!("the task {name:?}");
            refuse_unless!(
                !secrets.are_in(row),
                "{} has a secret in it, and an added task is stored: {NAME_THE_VARIABLE}",
                in_words()
            );
            refuse_unless!(
                !run_record.unlisted.contains(name),
                "{} has the name of one that has left the list",
                in_words()
            );
            let task = options.reader.task_of_row(row);
            tasks.push(task.map_err(|cause| Error::refused(cause.context(in_words())))?);
        }
        Self::of_tasks(tasks, listed, options, run_record)
    }

    /// A task that an earlier run has had is held against the journal, as if it had been in the list.
    pub(crate) fn of_tasks(
        tasks: Vec<Task>,
        listed: &[&Task],
        options: &RunOptions,
        run_record: &RunRecord,
    ) -> Result<Self> {
        check_tasks(&tasks, options, &options.secrets()?).map_err(Error::refused)?;
        let all_tasks: Vec<_> = listed.iter().copied().chain(&tasks).collect();
        let graph = Graph::of(&all_tasks).map_err(Error::refused)?;

        let mut run_record = run_record.clone();
        let mut has_run_before = false;
        for task in &tasks {
            for name in task.thread_names().iter().chain([&task.name]) {
                has_run_before |= run_record.unlisted.remove(name);
            }
        }
        let mut earlier = match &options.state {
            Some(folder) if has_run_before => {
                compare_with_earlier_runs(&StateReader::open(folder)?, &tasks, options)?
            }
            _ => EarlierRuns::default(),
        };
        earlier.run_record = run_record;
        let repositories = Repositories::find(&tasks, listed, options, &mut earlier)?;
        Ok(Self {
            tasks,
            graph,
            repositories,
            run_record: earlier.run_record,
            commands: earlier.commands,
            statuses: earlier.statuses,
            new_redos: earlier.new_redos,
        })
    }
}

fn note_this_run(
    record: &mut RunRecord,
    options: &RunOptions,
    secrets: &Secrets,
) -> anyhow::Result<()> {
    let directory = path::absolute(options.thread.directory());
    record.directory = directory
        .ok()
        .map(|path| path.to_string_lossy().into_owned());
    record.started_at_ms = Some(now_ms());
    record.title = options.title.as_ref().map(|title| secrets.redacted(title));
    record.jobs = Some(options.job_count());
    record.reader = StoredReader::of(&options.reader, secrets)?;
    record.is_ephemeral = options.thread.is_ephemeral();
    Ok(())
}

fn note_on_sandbox(tasks: &[Task], options: &RunOptions) -> Option<String> {
    let has_no_mode = |task: &Task| {
        task.own_sandbox_mode()
            .or(options.thread_of(task).sandbox_mode)
            .is_none()
    };
    let task = tasks
        .iter()
        .find(|task| task.has_worktree() && has_no_mode(task))?;
    let consequence = if options.has_cluster() {
        "a worker lets it edit no files"
    } else {
        "it can edit files only if the CLI's config allows that"
    };
    Some(format!(
        "{} has a worktree but no sandbox mode, so {consequence}: use the sandbox mode workspace-write",
        task.in_words()
    ))
}

fn note_on_files(tasks: &[Task], options: &RunOptions) -> Option<String> {
    let task = tasks.iter().find(|task| !task.has_worktree())?;
    options.has_cluster().then(|| {
        format!(
            "{} has no worktree, so a worker shows it the run's base commit, and not your checkout",
            task.in_words()
        )
    })
}
