//! Refuses the options and the tasks that could not run, each taken by itself.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};

use crate::secrets::Secrets;
use crate::tasks::error::{Error, Problems, Result, refuse_unless};
use crate::tasks::host::{PreparedTurn, Sandbox};
use crate::tasks::list::fill_in_commit_message;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::{CheckedSchemas, Task, check_directory};
use crate::tasks::store::NAME_THE_VARIABLE;

pub(super) fn check_options(options: &RunOptions) -> Result<()> {
    refuse_unless!(options.job_count() > 0, "jobs is 0, so no task could run");
    refuse_unless!(
        options.check_jobs != Some(0),
        "check_jobs is 0, so no check could run"
    );
    refuse_unless!(
        options.limit != Some(0),
        "RunOptions::limit is 0, so no task could run"
    );
    refuse_unless!(
        options.state.is_some() || !options.waits_for_reset,
        "RunOptions::wait_for_reset needs RunOptions::state"
    );
    if let Some(directory) = &options.thread.working_directory {
        check_directory(directory).map_err(Error::refused)?;
    }
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &options.cluster {
        super::cluster_limits::check_cluster_options(cluster, options).map_err(Error::refused)?;
    }
    let mut turn = options.turn.clone();
    turn.token_limit = options.task_budget.or(turn.token_limit);
    PreparedTurn::new(&options.codex, &options.thread, &turn)?;
    Ok(())
}

pub(super) fn check_tasks(
    tasks: &[Task],
    options: &RunOptions,
    secrets: &Secrets,
) -> anyhow::Result<()> {
    let mut problems = Problems::default();
    let mut schemas = CheckedSchemas::default();
    for task in tasks {
        if let Err(problem) = check_task(task, options, secrets, &mut schemas) {
            problems.add(format!("{problem:#}"))?;
        }
    }
    problems.check()?;
    check_sandboxes(tasks, options)
}

/// Refuses a check that could not have the very permissions of its agent.
fn check_sandboxes(tasks: &[Task], options: &RunOptions) -> anyhow::Result<()> {
    let mut seen = HashSet::new();
    for task in tasks
        .iter()
        .filter(|task| task.keys.check.is_some() || task.keys.r#if.is_some())
    {
        // A worker goes by its own config. Reading the config for each task would slow a long list.
        if options.has_cluster() || !(seen.insert(task.own_sandbox_mode()) || task.has_overrides())
        {
            continue;
        }
        let sandbox = Sandbox::new(&options.codex, &options.thread_options_for(task), None);
        if let Some(error) = sandbox.map_or_else(Some, |sandbox| sandbox.mismatch) {
            bail!("{}: {error}", task.in_words());
        }
    }
    Ok(())
}

fn check_task(
    task: &Task,
    options: &RunOptions,
    secrets: &Secrets,
    schemas: &mut CheckedSchemas,
) -> anyhow::Result<()> {
    task.validate(schemas).with_context(|| task.in_words())?;
    if let Some(template) = &task.keys.commit_message {
        fill_in_commit_message(template, &task.name, "summary").with_context(|| task.in_words())?;
    }
    if task.has_overrides() {
        PreparedTurn::new(
            &options.codex,
            &options.thread_options_for(task),
            &options.turn,
        )
        .with_context(|| task.in_words())?;
    }
    ensure!(
        !options.has_cluster() || !task.mentions(secrets),
        "{} has a secret in it, and none may pass through Temporal or Git: {NAME_THE_VARIABLE}",
        task.in_words()
    );
    #[cfg(feature = "cluster")]
    if options.has_cluster() {
        super::cluster_limits::check_cluster_task(task, options)
            .with_context(|| task.in_words())?;
    }
    if options.thread_of(task).is_ephemeral() {
        let cannot_resume = "but with ThreadOptions::ephemeral a conversation cannot be resumed";
        ensure!(
            task.inputs.len() == 1,
            "{} has several prompts, {cannot_resume}",
            task.in_words()
        );
        ensure!(
            !task.is_checked() || task.max_rounds() == 1,
            "{} has a check of several rounds, {cannot_resume}: set Task::check_rounds to 1",
            task.in_words()
        );
    }
    Ok(())
}
