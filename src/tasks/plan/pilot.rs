//! Which tasks a pilot may work on. It does no I/O.

use std::collections::BTreeSet;

use crate::tasks::error::{Error, Result};
use crate::tasks::options::RunOptions;
use crate::tasks::spec::{Graph, Task, select};

/// The positions of the selected tasks, and of all that they come after. `None` stands for every task.
pub(super) fn selected_tasks(
    tasks: &[Task],
    graph: &Graph,
    options: &RunOptions,
) -> Result<Option<BTreeSet<usize>>> {
    if options.selection.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = tasks.iter().map(Task::name).collect();
    let selected = select(&options.selection, &names);
    let mut selected =
        selected.map_err(|cause| Error::Refused(format!("RunOptions::select: {cause}")))?;
    let mut unvisited = Vec::from_iter(selected.iter().copied());
    while let Some(index) = unvisited.pop() {
        unvisited.extend(
            graph.dependencies[index]
                .iter()
                .filter(|&&earlier| selected.insert(earlier)),
        );
    }
    Ok(Some(selected))
}

pub(super) fn note_on_pilot(
    task_count: usize,
    selected: Option<&BTreeSet<usize>>,
    options: &RunOptions,
) -> Option<String> {
    let bounds = [selected.map(BTreeSet::len), options.limit];
    let most = bounds.into_iter().flatten().min()?.min(task_count);
    Some(format!(
        "this pilot works on at most {most} of the {task_count} tasks"
    ))
}
