//! What the commands that control a run print.

use std::num::NonZero;
use std::path::Path;

use anyhow::{Result, ensure};
use codex_supervisor::tasks::{self, Controller, Effect, Review, StateReader, TaskStatus};

use crate::describe::shortened;
use crate::selection::Selection;
use crate::terminal::{print, tell_logs};

const NONE_HAS_FAILED: &str = "There is no failed task to do that for.";
const RECORDED: &str = "This is recorded for the next run, as no run is starting tasks now.";

pub(crate) fn cancel(state: &Path, tasks: &Selection) -> Result<()> {
    let has_ended = |status| {
        matches!(
            status,
            TaskStatus::Completed | TaskStatus::NotNeeded | TaskStatus::Cancelled
        )
    };
    let mut names = tasks.names(state, |task| !task.has_left_list && !has_ended(task.status))?;
    // The waiting tasks go first, or each would start as one before it is cancelled.
    names.reverse();
    for_each(&names, |name| {
        Ok((
            Controller::new(state).cancel(name)?,
            format!("{name} is cancelled."),
        ))
    })
}

pub(crate) fn send(state: &Path, tasks: &Selection, prompt: &str) -> Result<()> {
    let is_left_out = |status| matches!(status, TaskStatus::NotNeeded | TaskStatus::Cancelled);
    let names = tasks.names(state, |task| {
        !task.has_left_list && !is_left_out(task.status)
    })?;
    ensure!(
        StateReader::open(state)
            .and_then(|state| state.result(prompt))
            .is_err(),
        "the last argument is the prompt, and {prompt:?} is the name of a task"
    );
    for_each(&names, |name| {
        Ok(match Controller::new(state).send(name, prompt)? {
            Effect::Steering => (
                Effect::Steering,
                format!("The running turn of {name} is being steered."),
            ),
            effect => (effect, format!("{name} gets one more turn.")),
        })
    })
}

pub(crate) fn redo(state: &Path, tasks: &Selection) -> Result<()> {
    let names = tasks.names(state, |task| !task.has_left_list)?;
    for_each(&names, |name| {
        Ok((
            Controller::new(state).redo(name)?,
            format!("{name} starts again."),
        ))
    })
}

/// A task that refuses the command keeps it from no other.
fn for_each(
    names: &[String],
    give: impl Fn(&str) -> tasks::Result<(Effect, String)>,
) -> Result<()> {
    let mut refusals = Vec::new();
    for (number, name) in (1..).zip(names) {
        match give(name) {
            Ok((effect, done)) if number == names.len() => report(effect, &done)?,
            Ok((_, done)) => print(&done)?,
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    if names.is_empty() {
        print(NONE_HAS_FAILED)?;
    }
    refusals.dedup();
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(())
}

pub(crate) fn review(state: &Path, tasks: &Selection, review: Review) -> Result<()> {
    let applies_to = |status| {
        status == TaskStatus::Completed
            || (status, review) == (TaskStatus::Failed, Review::Rejected)
    };
    let results = tasks.results(state, |task| {
        task.commit.is_some() && applies_to(task.status)
    })?;
    if results.is_empty() {
        return Ok(print(NONE_HAS_FAILED)?);
    }
    let effect = Controller::new(state).review(review, &results)?;
    for result in &results {
        print(&format!(
            "{} is {review} at {:.12}.",
            result.name,
            result.commit.as_deref().unwrap_or_default()
        ))?;
    }
    if effect == Effect::Recorded
        && review == Review::Rejected
        && results.iter().any(|it| it.landed.is_some())
    {
        print(
            "What has landed stays on that branch until `codex-supervisor resume` builds it anew.",
        )?;
    }
    Ok(())
}

pub(crate) fn add(state: &Path, list: &Path) -> Result<()> {
    let added = Controller::new(state).add(list);
    tell_logs();
    let (names, effect) = added?;
    report(
        effect,
        &format!("Added {}: {}.", names.len(), shortened(&names.join(", "))),
    )
}

pub(crate) fn set_jobs(state: &Path, jobs: NonZero<usize>) -> Result<()> {
    let effect = Controller::new(state).set_jobs(jobs)?;
    report(effect, &format!("The run's --jobs is now {jobs}."))
}

pub(crate) fn drain(state: &Path) -> Result<()> {
    let effect = Controller::new(state).drain()?;
    report(
        effect,
        "The running tasks finish, and the rest stay pending.",
    )
}

fn report(effect: Effect, done: &str) -> Result<()> {
    if effect == Effect::Recorded {
        return Ok(print(&format!("{done} {RECORDED}"))?);
    }
    Ok(print(done)?)
}
