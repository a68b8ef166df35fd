//! What became of a turn's attempts to edit files.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Edits {
    /// A patch was refused, or a command could not write.
    pub(crate) has_refusal: bool,
    pub(crate) has_applied_patch: bool,
    /// A command has succeeded, and may have written.
    pub(crate) has_run_command: bool,
}

/// A turn in which an edit was refused, and no patch was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RefusedEdits {
    All,
    /// Whether those commands could write depends on the sandbox.
    AllButCommands,
}

impl Edits {
    pub(crate) fn add(&mut self, other: Self) {
        self.has_refusal |= other.has_refusal;
        self.has_applied_patch |= other.has_applied_patch;
        self.has_run_command |= other.has_run_command;
    }

    pub(crate) fn refused(self) -> Option<RefusedEdits> {
        if !self.has_refusal || self.has_applied_patch {
            None
        } else if self.has_run_command {
            Some(RefusedEdits::AllButCommands)
        } else {
            Some(RefusedEdits::All)
        }
    }
}
