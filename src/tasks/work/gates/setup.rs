//! The gate that runs the set-up again, if the commit has changed what that would install.

use serde_json::json;

use super::setup_inputs::changed_input;
use super::verdict::Verdict;
use crate::tasks::error::StepResult;
use crate::tasks::host::{ScriptEnd, shows_want_of_network};
use crate::tasks::spec::Task;
use crate::tasks::store::Phase;
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::job::{STEP_TARGET, time_limit_of_setup};
use crate::{Error, ErrorKind};

/// It is empty unless the task names inputs, so that it does not outdate the rounds of format 2.
pub(super) fn terms_of_setup(task: &Task) -> Option<String> {
    let keys = &task.keys;
    let inputs = keys
        .setup_input
        .as_ref()
        .map(|globs| json!(globs).to_string());
    (keys.setup.is_some() && keys.check.is_some()).then(|| inputs.unwrap_or_default())
}

/// The set-up now reads the agent's files, so it runs as the check does, in the sandbox. It begins from
/// nothing, as in a fresh clone, since installing over the old would keep what the commit has dropped.
pub(super) async fn set_up_again(candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
    let (job, (worktree, change)) = (candidate.job, candidate.worktree_and_change()?);
    let setup = job.task.keys.setup.as_deref().unwrap_or_default();
    let Some(input) = changed_input(candidate, &worktree, &change).await? else {
        return Ok(None);
    };
    let _permit = candidate.begin_script(Phase::Preparing).await?;
    tracing::info!(target: STEP_TARGET, "{}: setting up again, as {input} has changed", candidate.result.name);
    worktree.undo_setup().await?;
    let script = candidate.script(setup, time_limit_of_setup(job));
    let end = job.run.scripts.run_check(script).await?;
    let Some(failure) = end.failure_in_words() else {
        worktree.check_directory()?;
        return Ok(None);
    };

    if end.was_killed {
        return Ok(Some(Verdict {
            end,
            ..Verdict::default()
        }));
    }

    // A run with workers refuses additional directories.
    let way = match job.worker {
        Some(_) => {
            "If it needs the network, allow that with the network option, and keep its package cache in the worktree"
        }
        None => {
            "If it needs the network or a package cache, allow those with the network option and an additional directory"
        }
    };
    let has_network = candidate
        .sandbox()
        .is_some_and(|it| it.has_network || it.permissions.is_full_access());
    if (!has_network && shows_want_of_network(&end.output)) || shows_refused_write(&end.output) {
        let message = format!(
            "{input} has changed, so the set-up had to run again, and in the sandbox. {way}. It {failure}"
        );
        return Err(Error::new(ErrorKind::SetupFailed, message).into());
    }
    let problem = end.problem.as_deref().unwrap_or_default();
    let instruction = format!(
        "You have changed {input}, so the project was set up anew, and that {problem}. Fix the cause.\n\n\
         The set-up:\n{setup}\n\nIts output:\n{}",
        end.output
    );
    let problem = Some(format!(
        "could not run, as the set-up on the changed {input} {problem}"
    ));
    Ok(Some(Verdict {
        end: ScriptEnd { problem, ..end },
        instruction: Some(instruction),
        warning: (!has_network).then(|| format!("the set-up ran in the sandbox. {way}")),
        ..Verdict::default()
    }))
}

fn shows_refused_write(output: &str) -> bool {
    let output = output.to_ascii_lowercase();
    ["read-only file system", "erofs", "operation not permitted"]
        .iter()
        .any(|sign| output.contains(sign))
}
