//! Which tasks come after which. It does no I/O.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::task::Task;
use crate::tasks::error::Problems;

/// How many tasks of a cycle are named.
const MAX_NAMED: usize = 20;

/// Tasks are known by their positions in the list.
#[derive(Debug)]
pub(crate) struct Graph {
    /// For each task, those that it comes after, in the order given.
    pub(crate) dependencies: Vec<Vec<usize>>,
    /// For each task, those that come after it.
    pub(crate) dependents: Vec<Vec<usize>>,
}

impl Graph {
    /// It fails for a name that is used twice or is unknown, and for a cycle.
    pub(crate) fn of(tasks: &[&Task]) -> Result<Self> {
        let mut problems = Problems::default();
        let mut positions = HashMap::new();
        for (index, task) in tasks.iter().enumerate() {
            if positions.insert(task.name.as_str(), index).is_some() {
                problems.add(format!(
                    "{} has the name of an earlier one",
                    task.in_words()
                ))?;
            }
        }

        let mut dependencies = vec![Vec::new(); tasks.len()];
        for (index, task) in tasks.iter().enumerate() {
            for name in task.thread_names() {
                if name != task.name && positions.contains_key(name.as_str()) {
                    problems.add(format!(
                        "{} needs the name {name:?} for a candidate",
                        task.in_words()
                    ))?;
                }
            }
            for name in task.dependencies() {
                match positions.get(name.as_str()) {
                    Some(&position) => dependencies[index].push(position),
                    None => problems.add(format!(
                        "{} comes after {name:?}, but there is no such task",
                        task.in_words()
                    ))?,
                }
            }
        }
        problems.check()?;

        let graph = Self::new(dependencies);
        let Some(cycle) = graph.find_cycle() else {
            return Ok(graph);
        };
        let mut names: Vec<_> = cycle
            .iter()
            .map(|&index| format!("{:?}", tasks[index].name))
            .collect();
        if names.len() > MAX_NAMED {
            names.truncate(MAX_NAMED);
            names.push("…".to_owned());
        }
        bail!(
            "{} is in a cycle, so it could never start: {}",
            tasks[cycle[0]].in_words(),
            names.join(" after ")
        );
    }

    pub(crate) fn new(dependencies: Vec<Vec<usize>>) -> Self {
        let mut dependents = vec![Vec::new(); dependencies.len()];
        for (index, earlier_tasks) in dependencies.iter().enumerate() {
            for &earlier in earlier_tasks {
                dependents[earlier].push(index);
            }
        }
        Self {
            dependencies,
            dependents,
        }
    }

    /// The tasks of one cycle, with the first once more at the end.
    fn find_cycle(&self) -> Option<Vec<usize>> {
        let mut awaited: Vec<usize> = self.dependencies.iter().map(Vec::len).collect();
        let mut ready: Vec<usize> = (0..awaited.len())
            .filter(|&index| awaited[index] == 0)
            .collect();
        while let Some(index) = ready.pop() {
            for &later in &self.dependents[index] {
                awaited[later] -= 1;
                if awaited[later] == 0 {
                    ready.push(later);
                }
            }
        }

        // Each task that is left waits for another such, so following them has to come full circle.
        let mut index = awaited.iter().position(|&count| count > 0)?;
        let mut path = Vec::new();
        let mut places_in_path = HashMap::new();
        loop {
            let place = path.len();
            path.push(index);
            if let Some(first_place) = places_in_path.insert(index, place) {
                return Some(path.split_off(first_place));
            }
            index = *self.dependencies[index]
                .iter()
                .find(|&&earlier| awaited[earlier] > 0)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_named_without_the_tasks_that_only_lead_to_it() {
        let table = [
            (vec![vec![], vec![0, 0], vec![0, 1]], None),
            (vec![vec![0]], Some(vec![0, 0])),
            (
                vec![vec![1], vec![4, 2], vec![3], vec![1], vec![]],
                Some(vec![1, 2, 3, 1]),
            ),
        ];
        for (dependencies, cycle) in table {
            assert_eq!(Graph::new(dependencies).find_cycle(), cycle);
        }
    }
}
