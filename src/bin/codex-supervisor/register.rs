//! Holds a list of tasks against the journal, before anything is run.

use anyhow::{Result, ensure};
use codex_supervisor::journal::Error;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::task::Runner;
use crate::task_list::{MAX_PROBLEMS, Task};

/// How many questions to the journal share a transaction.
const AT_ONCE: usize = 256;

/// Returns the tasks that are new to the journal, or fails with those that have changed. It writes
/// nothing.
pub(crate) async fn check<'a>(runner: &Runner, tasks: &'a [Task]) -> Result<Vec<&'a Task>> {
    let (mut new_tasks, mut problems) = (Vec::new(), Vec::new());
    let mut checks = stream::iter(tasks)
        .map(|task| runner.check(task))
        .buffered(AT_ONCE)
        .zip(stream::iter(tasks));
    while problems.len() < MAX_PROBLEMS
        && let Some((is_new, task)) = checks.next().await
    {
        match is_new.as_ref().map_err(anyhow::Error::downcast_ref) {
            Err(Some(Error::Conflict { changed, .. })) => {
                problems.push(format!(
                    "line {}: the task {:?} was run with {changed}",
                    task.line, task.name
                ));
            }
            _ => new_tasks.extend(is_new?.then_some(task)),
        }
    }
    let advice = "Give a changed task a new name, add plain prompts only at the end, or use another --state.";
    ensure!(problems.is_empty(), "{}\n{advice}", problems.join("\n"));
    Ok(new_tasks)
}

/// Checks the list, and enters its new tasks.
pub(crate) async fn register(runner: &Runner, tasks: &[Task]) -> Result<()> {
    stream::iter(check(runner, tasks).await?)
        .map(|task| runner.register(task))
        .buffered(AT_ONCE)
        .try_collect()
        .await
}
