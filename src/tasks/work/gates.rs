//! What a task's work has to pass. A round goes through the gates in order, until one fails.
//!
//! To add a gate, give it an entry in `gates!` and write its function. The loop commits the work and
//! prepares the worktree first, stores the round, and gives the agent its feedback.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::candidate::Candidate;
use super::job::STEP_TARGET;
use super::sandbox::advice_on_check;
use crate::secrets::shorten;
use crate::tasks::error::StepResult;
use crate::tasks::git::Change;
use crate::tasks::host::ScriptEnd;
use crate::tasks::spec::Task;
use crate::tasks::store::Phase;

const NO_CHANGE: &str = "No file has changed.";
const WARNING_CHARS: usize = 500;

/// Declares [`Gate`]: the order of its variants, what a task asks of each, and the function of each.
macro_rules! gates {
    ($($gate:ident($terms:expr) => $function:ident,)+) => {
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
    RequireChange(|task| task.requires_change().then(String::new)) => require_change,
    Check(|task| task.keys.check.clone()) => run_check,
}

impl Gate {
    /// The gates that apply to the task, in order.
    pub(super) fn all_of(task: &Task) -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|gate| gate.terms(task).is_some())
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

/// What a gate says of the commit.
pub(super) struct Verdict {
    /// It has a problem unless the commit has passed.
    pub(super) end: ScriptEnd,
    /// Why its passing, or its failing, may say nothing about the branch.
    pub(super) warning: Option<String>,
    /// What the agent is to be told, if that is not the usual text on a failed command.
    pub(super) instruction: Option<String>,
}

async fn require_change(candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
    let change = candidate.record().progress.change.as_ref();
    let is_unchanged = change.is_some_and(Change::is_empty);
    if !is_unchanged {
        return Ok(None);
    }
    Ok(Some(Verdict {
        end: ScriptEnd {
            exit_code: None,
            output: NO_CHANGE.to_owned(),
            problem: Some("failed, as no file has changed".to_owned()),
            was_killed: false,
        },
        warning: None,
        instruction: Some(format!(
            "{NO_CHANGE} The task is not done without a change, so make it now."
        )),
    }))
}

async fn run_check(candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
    let job = candidate.job;
    let check = job.task.keys.check.as_deref().unwrap_or_default();
    let _slot = candidate.begin_script(Phase::Check).await?;
    tracing::info!(target: STEP_TARGET, "{}: checking", candidate.result.name);
    let worktree = candidate.worktree_and_change().ok();
    if let Some((worktree, change)) = &worktree {
        // The check is to judge the commit, without the copies of the user's uncommitted files.
        worktree.hide_copies(&change.commit).await?;
    }
    let script = candidate.script(check, job.task.check_time_limit());
    let mut end = job.run.scripts.run_check(script).await?;
    if end.was_killed {
        end = job
            .run
            .scripts
            .run_check(script)
            .await?
            .unless_killed_again()?;
    }

    let warning = match (&end.problem, &worktree) {
        (Some(_), _) => advice_on_check(candidate, check, &end.output),
        // A check that passes only after it has changed files says nothing about the branch.
        (None, Some((worktree, change))) => warning_about(
            &worktree.changed_by_check(&change.commit).await?,
            "the check has changed these files, and the branch lacks those changes",
        ),
        (None, None) => None,
    };
    Ok(Some(Verdict {
        end,
        warning,
        instruction: None,
    }))
}

pub(super) fn warning_about(paths: &[PathBuf], problem: &str) -> Option<String> {
    if paths.is_empty() {
        return None;
    }
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    Some(shorten(
        &format!("{problem}: {}", paths.join(", ")),
        WARNING_CHARS,
    ))
}
