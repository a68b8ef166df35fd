//! What a gate says of a commit.

use std::path::PathBuf;

use crate::tasks::host::ScriptEnd;
use crate::tasks::workspace::names_of;

#[derive(Default)]
pub(crate) struct Verdict {
    /// It has a problem unless the commit has passed.
    pub(crate) end: ScriptEnd,
    /// Why its passing, or its failing, may say nothing about the branch.
    pub(crate) warning: Option<String>,
    /// What the agent is told besides a command's output.
    pub(crate) hint: Option<String>,
    /// What the agent is to be told, if that is not the usual text on a failed command.
    pub(crate) instruction: Option<String>,
}

impl Verdict {
    /// For a gate that has run no command. The reason is a clause, and the advice a sentence for the agent.
    pub(super) fn refusal(reason: &str, advice: &str) -> Self {
        let mut letters = reason.chars();
        let first = letters.next().into_iter().flat_map(char::to_uppercase);
        let sentence: String = first.chain(letters).chain(['.']).collect();
        Self {
            instruction: Some(format!("{sentence} {advice}")),
            end: ScriptEnd {
                output: sentence,
                problem: Some(format!("failed, as {reason}")),
                ..ScriptEnd::default()
            },
            ..Self::default()
        }
    }
}

pub(crate) fn warning_about(paths: &[PathBuf], problem: &str) -> Option<String> {
    (!paths.is_empty()).then(|| format!("{problem}: {}", names_of(paths)))
}
