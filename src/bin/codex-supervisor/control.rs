//! What the commands that control a run print.

use std::num::NonZero;
use std::path::Path;

use anyhow::Result;
use codex_supervisor::tasks::{Controller, Effect};

use crate::describe::shortened;
use crate::terminal::{print, tell_logs};

pub(crate) fn cancel(state: &Path, name: &str) -> Result<()> {
    let effect = Controller::new(state).cancel(name)?;
    report(effect, &format!("{name} is cancelled."))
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

pub(crate) fn send(state: &Path, name: &str, prompt: String) -> Result<()> {
    match Controller::new(state).send(name, prompt)? {
        Effect::Steering => Ok(print(&format!(
            "The running turn of {name} is being steered."
        ))?),
        effect => report(effect, &format!("{name} gets one more turn.")),
    }
}

pub(crate) fn redo(state: &Path, name: &str) -> Result<()> {
    let effect = Controller::new(state).redo(name)?;
    report(effect, &format!("{name} starts again."))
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
        return Ok(print(&format!(
            "{done} This is recorded for the next run, as no run is starting tasks now."
        ))?);
    }
    Ok(print(done)?)
}
