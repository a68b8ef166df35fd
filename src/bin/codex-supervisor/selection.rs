//! The arguments that say which tasks a command is for.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use codex_supervisor::tasks::{StateReader, TaskResult, TaskStatus};

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// The tasks' names, or globs such as 'api-*'; a name wins over a glob
    #[arg(value_name = "NAME", required_unless_present = "failed")]
    patterns: Vec<String>,
    /// The tasks that have failed; with names, only those among them
    #[arg(long)]
    failed: bool,
}

/// The names and then the prompt. Only an argument that takes one value may begin with a hyphen, as a prompt may,
/// and still be followed by flags.
#[derive(clap::Args)]
pub(crate) struct SendArgs {
    /// The tasks' names, or globs such as 'api-*'; a name wins over a glob
    #[arg(value_name = "NAME", allow_hyphen_values = true)]
    first: String,
    /// What to tell their agents
    #[arg(
        value_name = "PROMPT",
        allow_hyphen_values = true,
        required_unless_present = "failed"
    )]
    second: Option<String>,
    #[arg(hide = true)]
    rest: Vec<String>,
    /// The tasks that have failed; with names, only those among them
    #[arg(long)]
    failed: bool,
}

impl SendArgs {
    pub(crate) fn into_selection_and_prompt(self) -> Result<(Selection, String)> {
        let mut patterns: Vec<_> = [self.first]
            .into_iter()
            .chain(self.second)
            .chain(self.rest)
            .collect();
        let prompt = patterns.pop().context("there is no prompt")?;
        Ok((
            Selection {
                patterns,
                failed: self.failed,
            },
            prompt,
        ))
    }
}

impl Selection {
    /// The name, if the user has given just one that can be no glob.
    pub(crate) fn only_name(&self) -> Option<&str> {
        match &self.patterns[..] {
            [name] if !self.failed && !name.contains(['*', '?', '[']) => Some(name),
            _ => None,
        }
    }

    /// A glob passes over the tasks that the command does not apply to. A task that is named is never passed over, so
    /// that the command can say what is wrong with it.
    pub(crate) fn results(
        &self,
        state: &Path,
        applies_to: impl Fn(&TaskResult) -> bool,
    ) -> Result<Vec<TaskResult>> {
        let state = StateReader::open(state)?;
        let mut results = match &self.patterns[..] {
            [] => state.select(&["*"])?,
            patterns => state.select(patterns)?,
        };
        results.retain(|result| !self.failed || result.status == TaskStatus::Failed);
        let matches = results.len();
        results.retain(|result| self.patterns.contains(&result.name) || applies_to(result));
        ensure!(
            matches == 0 || !results.is_empty(),
            "the command applies to none of the {matches} tasks that match"
        );
        Ok(results)
    }

    /// As [`results`](Self::results). One plain name needs no look at the journal, which a run may be about to write.
    pub(crate) fn names(
        &self,
        state: &Path,
        applies_to: impl Fn(&TaskResult) -> bool,
    ) -> Result<Vec<String>> {
        match self.only_name() {
            Some(name) => Ok(vec![name.to_owned()]),
            None => Ok(self
                .results(state, applies_to)?
                .into_iter()
                .map(|result| result.name)
                .collect()),
        }
    }
}
