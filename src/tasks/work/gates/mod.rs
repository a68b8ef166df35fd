//! What a task's work has to pass. A round goes through the gates in order, until one fails.
//!
//! To add a gate, give it an entry in `gates!` and write its function. The loop commits the work and
//! prepares the worktree first, stores the round, and gives the agent its feedback.

mod check;
mod guards;
mod install_inputs;
mod scripts_of_check;
mod setup;
pub(super) mod test_files;
pub(super) mod verdict;

use sha2::{Digest, Sha256};

use super::candidate::Candidate;
use crate::tasks::error::StepResult;
use crate::tasks::spec::Task;
use check::run_check;
use guards::{apply_guards, refuse_held_back_edits, require_change, terms_of_guards};
use setup::{set_up_again, terms_of_setup};
use verdict::Verdict;

/// Declares [`Gate`]: the order of its variants, what a task asks of each, and the function of each.
/// A gate `in_worktree` runs a command, and gets a worktree that has been reset.
macro_rules! gates {
    ($($gate:ident($terms:expr) $($in_worktree:ident)? => $function:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Gate {
            $($gate,)+
        }

        impl Gate {
            const ALL: &[Self] = &[$(Self::$gate,)+];

            /// What the task asks of this gate, or `None` if it does not apply. If that changes, the
            /// task's earlier rounds no longer count.
            pub(super) fn terms(self, task: &Task) -> Option<String> {
                let terms: fn(&Task) -> Option<String> = match self {
                    $(Self::$gate => $terms,)+
                };
                terms(task)
            }

            pub(super) fn runs_command(self) -> bool {
                match self {
                    $(Self::$gate => stringify!($($in_worktree)?) == "in_worktree",)+
                }
            }

            /// It is `None` if the commit has passed, and there is nothing to say of that.
            pub(super) async fn judge(self, candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
                match self {
                    $(Self::$gate => $function(candidate).await,)+
                }
            }
        }
    };
}

gates! {
    HeldBack(|task| task.has_worktree().then(String::new)) => refuse_held_back_edits,
    RequireChange(|task| task.requires_change().then(String::new)) => require_change,
    Guards(terms_of_guards) => apply_guards,
    Setup(terms_of_setup) in_worktree => set_up_again,
    Check(|task| task.keys.check.clone()) in_worktree => run_check,
}

impl Gate {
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

    /// A hash of what the task asks of its gates. It is stored, so its form cannot change.
    pub(super) fn hash_of_terms(task: &Task) -> String {
        let mut hash = Sha256::new_with_prefix([u8::from(task.requires_change())]);
        for terms in Self::ALL.iter().filter_map(|gate| gate.terms(task)) {
            hash.update(terms);
        }
        format!("{:.32x}", hash.finalize())
    }
}
