//! Passes over a task whose condition finds no work to do. It comes before all other steps, and before a race, so
//! such a task has no branch and no conversation.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::fault::{SharedFault, signature_of};
use super::job::{Job, Permission, TaskEnd};
use super::trial::{TrialEnd, check_commit, check_in_place};
use crate::journal::{self, Failure};
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{Change, merge_sources};
use crate::tasks::host::summary_of;
use crate::tasks::spec::{Keys, Role, Task};
use crate::tasks::store::{Ending, Fact, TaskRecord, TaskResult, TaskStatus};
use crate::{Error, ErrorKind};

/// The exit code by which `grep`, `test` and `!` say no. They have others for their own errors.
const NO_WORK: i32 = 1;

#[derive(Debug, PartialEq)]
enum Need {
    /// The task has begun, or the user has sent it a prompt.
    Certain,
    Refuted,
    Unknown,
}

/// `hash` is that of the condition as it is now.
fn need_of(record: &TaskRecord, hash: &str) -> Need {
    let progress = &record.progress;
    let has_begun = !record.turns.all().is_empty()
        || progress.branch.is_some()
        || progress.candidates.is_some();
    if has_begun || progress.is_busy || record.commands.sent_count() > 0 {
        return Need::Certain;
    }
    let was_passed_over =
        record.last_end.result.status == TaskStatus::NotNeeded && !record.is_to_be_redone();
    match progress.passed_over_by.as_deref() {
        Some(earlier) if was_passed_over && earlier == hash => Need::Refuted,
        _ => Need::Unknown,
    }
}

/// The task's end, unless it has work to do.
pub(super) async fn pass_over(
    job: &Job,
    permission: Permission,
) -> journal::Result<Option<TaskEnd>> {
    let Some(condition) = &job.task.keys.r#if else {
        return Ok(None);
    };
    let (name, hash) = (&job.task.name, hash_of(condition, job));
    let mut store = job.run.store.open(name).await?;
    store.set_commands(job.commands.lock().clone());
    let mut result = TaskResult::pending(name);
    let earlier_error = store.record().last_end.result.error.clone();
    match need_of(store.record(), &hash) {
        Need::Certain => return Ok(None),
        Need::Refuted => result = store.record().last_end.result.clone(),
        Need::Unknown if permission != Permission::Run => {}
        Need::Unknown => {
            let answer = match run_condition(condition, job).await {
                Ok(end) => has_work(&end).map(|has_work| (has_work, warning_about(&end))),
                Err(StepError::Task(error)) => Err(error),
                Err(StepError::Journal(error)) => return Err(error),
            };
            let ending = match answer {
                Ok((true, _)) => return Ok(None),
                Ok((false, warning)) => {
                    result.warnings.extend(warning);
                    Ending::NotNeeded
                }
                Err(error) => Ending::Failed(Failure::from(&error)),
            };
            if store.record().is_to_be_redone() {
                store.apply(Fact::Redone).await?;
            }
            if ending == Ending::NotNeeded {
                store.apply(Fact::PassedOver(hash)).await?;
            }
            ending.write_to(&mut result);
            result.is_from_this_run = true;
            store.store_end(&result, false).await?;
        }
    }
    Ok(Some(TaskEnd {
        fault: fault_of(&result, earlier_error.as_deref()),
        taken_commands: store.record().progress.taken_commands,
        source: None,
        result,
    }))
}

fn hash_of(condition: &str, job: &Job) -> String {
    let base = job.site.as_ref().map(|site| site.repository.base.as_str());
    let sources: Vec<_> = job
        .sources
        .iter()
        .map(|source| source.commit.as_str())
        .collect();
    let terms = serde_json::json!([condition, job.task.keys.setup, base, sources]);
    format!("{:.32x}", Sha256::digest(terms.to_string()))
}

async fn run_condition(condition: &str, job: &Job) -> StepResult<TrialEnd> {
    let keys = Keys {
        check: Some(condition.to_owned()),
        candidates: None,
        ..job.task.keys.clone()
    };
    let trial = Job {
        task: Arc::new(Task {
            role: Role::Trial,
            keys,
            ..Task::clone(&job.task)
        }),
        commands: Arc::default(),
        site: job.site.as_ref().map(|site| site.for_condition()),
        sources: Vec::new(),
        ..job.clone()
    };
    let Some(repository) = job.site.as_ref().map(|site| &site.repository) else {
        return check_in_place(&trial).await;
    };
    let change = Change {
        git_dir: repository.git_dir_as_text(),
        base: repository.base.clone(),
        start: repository.base.clone(),
        commit: merge_sources(repository, None, &Vec::from_iter(&job.sources)).await?,
        files: Vec::new(),
        after: None,
        is_merged: false,
    };
    check_commit(&trial, change).await
}

fn has_work(end: &TrialEnd) -> crate::Result<bool> {
    // A `!` turns a shell's 127 into 0, so only its words show that a command is missing.
    let lacks_command = end
        .output
        .lines()
        .any(|line| line.contains("sh: ") && line.ends_with("not found"));
    let problem = match &end.problem {
        _ if lacks_command => "has a command that cannot be found",
        None => return Ok(true),
        Some(_) if end.exit_code == Some(NO_WORK) && !end.is_lapse => return Ok(false),
        Some(problem) => &format!("{problem}, where 0 means work and {NO_WORK} means none"),
    };
    let output: String = summary_of(&end.output)
        .iter()
        .map(|line| format!("; {line}"))
        .collect();
    Err(Error::new(
        ErrorKind::InvalidInput,
        format!("the condition {problem}{output}"),
    ))
}

/// A script that crashes exits with 1 too.
fn warning_about(end: &TrialEnd) -> Option<String> {
    let summary = summary_of(&end.output)
        .into_iter()
        .find(|line| line.to_lowercase().contains("error"))?;
    Some(format!(
        "the condition has found no work, but may have crashed: {summary}"
    ))
}

/// A mistake in the condition, or in the set-up before it, will fail every task.
fn fault_of(result: &TaskResult, earlier_error: Option<&str>) -> Option<SharedFault> {
    let error = result
        .error
        .as_deref()
        .filter(|_| result.status == TaskStatus::Failed)?;
    let signature = signature_of(error);
    Some(SharedFault::Repeating {
        is_as_before: earlier_error.map(signature_of).as_ref() == Some(&signature),
        signature,
    })
}
