//! All that is checked and found out before anything runs. It only reads.

use anyhow::{Context, ensure};

use super::changes::compare_with_earlier_runs;
use super::checkpoint::RunRecord;
use super::error::{Error, Problems, Result};
use super::graph::Graph;
use super::options::RunOptions;
use super::repositories::Repositories;
use super::result::TaskStatus;
use super::strict_mode::schema_warnings;
use super::task::{CheckedSchemas, Task, check_directory};
use crate::transport::PreparedTurn;

/// What is known of a run before it starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preview {
    /// For each task, how far earlier runs got with it, or `None` if it is new.
    pub statuses: Vec<Option<TaskStatus>>,
    /// Sentences on what may surprise, such as a change since earlier runs that is not taken up.
    pub notes: Vec<String>,
    /// Sentences on what will probably fail, such as a schema that the service would refuse.
    pub warnings: Vec<String>,
}

impl Preview {
    /// Checks a run as [`Runner::new`](super::Runner::new) does, but needs no CLI, and writes
    /// nothing. It blocks.
    ///
    /// # Errors
    ///
    /// Those of `Runner::new` that are about the tasks, the options and the repository.
    pub fn new(tasks: &[Task], options: &RunOptions) -> Result<Self> {
        let plan = Plan::new(tasks, options).map_err(Error::from_internal)?;
        Ok(plan.preview)
    }
}

pub(super) struct Plan {
    pub(super) preview: Preview,
    pub(super) graph: Graph,
    pub(super) repositories: Repositories,
    pub(super) run_record: RunRecord,
}

impl Plan {
    pub(super) fn new(tasks: &[Task], options: &RunOptions) -> anyhow::Result<Self> {
        check_options(options)?;
        let mut problems = Problems::default();
        let mut schemas = CheckedSchemas::default();
        for task in tasks {
            if let Err(problem) = check_task(task, options, &mut schemas) {
                problems.add(format!("{problem:#}"))?;
            }
        }
        problems.check()?;

        let graph = Graph::of(tasks)?;
        let mut earlier = compare_with_earlier_runs(tasks, options)?;
        let repositories = Repositories::find(tasks, options, &mut earlier)?;
        earlier.notes.extend(note_on_sandbox(tasks, options));
        Ok(Self {
            preview: Preview {
                statuses: earlier.statuses,
                notes: earlier.notes,
                warnings: schema_warnings(tasks),
            },
            graph,
            repositories,
            run_record: earlier.run_record,
        })
    }
}

fn note_on_sandbox(tasks: &[Task], options: &RunOptions) -> Option<String> {
    let has_no_mode = |task: &Task| task.sandbox_mode.or(options.thread.sandbox_mode).is_none();
    let task = tasks
        .iter()
        .find(|task| task.has_worktree && has_no_mode(task))?;
    Some(format!(
        "{} has a worktree but no sandbox mode, so it can edit files only if the CLI's config \
         allows that: pass --sandbox workspace-write",
        task.in_words()
    ))
}

fn check_options(options: &RunOptions) -> anyhow::Result<()> {
    ensure!(options.jobs > 0, "jobs is 0, so no task could run");
    ensure!(
        options.check_jobs != Some(0),
        "check_jobs is 0, so no check could run"
    );
    if let Some(directory) = &options.thread.working_directory {
        check_directory(directory)?;
    }
    let mut turn = options.turn.clone();
    turn.token_limit = options.task_budget.or(turn.token_limit);
    PreparedTurn::new(&options.codex, &options.thread, &turn)?;
    Ok(())
}

fn check_task(
    task: &Task,
    options: &RunOptions,
    schemas: &mut CheckedSchemas,
) -> anyhow::Result<()> {
    task.validate(schemas).with_context(|| task.in_words())?;
    if task.has_overrides() {
        PreparedTurn::new(
            &options.codex,
            &options.thread_options_for(task),
            &options.turn,
        )
        .with_context(|| task.in_words())?;
    }
    if options.thread.is_ephemeral() {
        let cannot_resume = "but with --ephemeral a conversation cannot be resumed";
        ensure!(
            task.inputs.len() == 1,
            "{} has several prompts, {cannot_resume}",
            task.in_words()
        );
        ensure!(
            !task.is_checked() || task.check_rounds == 1,
            "{} has a check of several rounds, {cannot_resume}: pass --check-rounds 1",
            task.in_words()
        );
    }
    Ok(())
}
