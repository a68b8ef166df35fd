//! What a task's work has to pass. A round goes through the gates in order, until one fails.
//!
//! To add a gate, give it a variant and write its function. The loop commits the work and
//! prepares the worktree first, stores the round, and gives the agent its feedback.

mod check;
pub(super) mod ci_files;
pub(super) mod guards;
pub(super) mod install_inputs;
mod repair;
mod scripts_of_check;
mod setup;
mod setup_inputs;
pub(super) mod test_files;
mod undoing;
pub(super) mod verdict;

use sha2::{Digest, Sha256};

use super::candidate::Candidate;
use crate::tasks::error::StepResult;
use crate::tasks::spec::Task;
use check::run_check;
use guards::{apply_guards, refuse_held_back_edits, require_change, terms_of_guards};
use repair::judge_repair;
use setup::{set_up_again, terms_of_setup};
use verdict::Verdict;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gate {
    HeldBack,
    Repair,
    RequireChange,
    Guards,
    Setup,
    Check,
}

impl Gate {
    const ALL: [Self; 6] = [
        Self::HeldBack,
        Self::Repair,
        Self::RequireChange,
        Self::Guards,
        Self::Setup,
        Self::Check,
    ];

    /// What the task asks of this gate, or `None` if it does not apply. If that changes, the task's
    /// earlier rounds no longer count.
    pub(super) fn terms(self, task: &Task) -> Option<String> {
        match self {
            Self::HeldBack => task.has_worktree().then(String::new),
            Self::Repair => task.is_repair().then(String::new),
            Self::RequireChange => task.requires_change().then(String::new),
            Self::Guards => terms_of_guards(task),
            Self::Setup => terms_of_setup(task),
            Self::Check => task.keys.check.clone(),
        }
    }

    /// Such a gate gets a worktree that has been reset.
    pub(super) fn runs_command(self) -> bool {
        matches!(self, Self::Setup | Self::Check)
    }

    /// There is no verdict if the commit has passed, and there is nothing to say of that.
    pub(super) async fn judge(self, candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
        match self {
            Self::HeldBack => refuse_held_back_edits(candidate).await,
            Self::Repair => judge_repair(candidate).await,
            Self::RequireChange => require_change(candidate).await,
            Self::Guards => apply_guards(candidate).await,
            Self::Setup => set_up_again(candidate).await,
            Self::Check => run_check(candidate).await,
        }
    }

    /// The gates that apply to the task, in order.
    pub(super) fn all_of(task: &Task) -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|gate| gate.terms(task).is_some())
    }

    /// Whether the task is to have a round even if nothing was held back of its commit.
    pub(super) fn are_asked_for(task: &Task) -> bool {
        Self::all_of(task).any(|gate| gate != Self::HeldBack)
    }

    /// A hash of the set-up that the check depends on. It stands apart, since format 2 did not store it.
    pub(super) fn hash_of_setup(task: &Task) -> String {
        let setup = task
            .keys
            .setup
            .as_ref()
            .filter(|_| task.keys.check.is_some());
        format!("{:.32x}", Sha256::digest(setup.map_or("", String::as_str)))
    }

    /// A hash of what the task asks of its gates. It is stored, so its form cannot change.
    pub(super) fn hash_of_terms(task: &Task) -> String {
        let mut hash = Sha256::new_with_prefix([u8::from(task.requires_change())]);
        for terms in Self::ALL.iter().filter_map(|gate| gate.terms(task)) {
            hash.update(terms);
        }
        format!("{:.32x}", hash.finalize())
    }
}
