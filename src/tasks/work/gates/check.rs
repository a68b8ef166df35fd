//! The gate that runs the task's check.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::verdict::{Verdict, warning_about};
use crate::tasks::error::StepResult;
use crate::tasks::store::Phase;
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::job::STEP_TARGET;
use crate::tasks::work::sandbox::advice_on_check;
use crate::tasks::workspace::names_of;

/// Of each folder that the check was not shown, this many files are looked for in its output.
const MAX_FILES_LOOKED_FOR: usize = 2000;
const MAX_FILES_NAMED: usize = 20;
/// A shorter name would be found in any output.
const MIN_STEM_CHARS: usize = 3;

pub(super) async fn run_check(candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
    let job = candidate.job;
    let check = job.task.keys.check.as_deref().unwrap_or_default();
    let _permit = candidate.begin_script(Phase::Check).await?;
    tracing::info!(target: STEP_TARGET, "{}: checking", candidate.result.name);
    let script = candidate.script(check, job.task.check_time_limit());
    let end = job.run.scripts.run_check(script).await?;

    let mut verdict = Verdict::default();
    if end.problem.is_some() {
        verdict.warning = advice_on_check(candidate, check, &end.output);
    }
    match &candidate.worktree {
        Some(worktree) if end.problem.is_some() => {
            let unseen = worktree.files_put_aside(MAX_FILES_LOOKED_FOR).await?;
            let (missed, others) = sort_unseen_files(unseen, &format!("{check}\n{}", end.output));
            let problem = "the check has not seen these files of the agent's, as Git commits no ignored file and no empty folder";
            verdict.warning = verdict.warning.or(warning_about(&missed, problem));
            verdict.hint = hint_on(missed.iter().chain(&others));
        }
        // A check that passes only after it has changed files says nothing about the branch.
        Some(worktree) => {
            let problem = "the check has changed these files, and the branch lacks those changes";
            verdict.warning = warning_about(&worktree.changed_by_check().await?, problem);
        }
        None => {}
    }
    Ok(Some(Verdict { end, ..verdict }))
}

/// Returns the files that the text seems to speak of, and a few of each folder's others.
fn sort_unseen_files(by_folder: Vec<Vec<PathBuf>>, text: &str) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let words: Vec<_> = text
        .split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter))
        .collect();
    let words = HashSet::<_>::from_iter(words);
    let is_spoken_of = |path: &Path| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let is_built = path
            .iter()
            .any(|name| name == "__pycache__" || name == "target" || name == "node_modules");
        text.contains(&*path.to_string_lossy())
            || (stem.len() >= MIN_STEM_CHARS && words.contains(&*stem) && !is_built)
    };
    let (mut missed, mut others) = (Vec::new(), Vec::new());
    for files in by_folder {
        let (spoken_of, rest): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|it| is_spoken_of(it));
        missed.extend(spoken_of);
        others.extend(rest.into_iter().take(3));
    }
    missed.truncate(MAX_FILES_NAMED);
    (missed, others)
}

fn hint_on<'a>(unseen: impl Iterator<Item = &'a PathBuf>) -> Option<String> {
    let names = names_of(unseen.take(MAX_FILES_NAMED));
    (!names.is_empty()).then(|| {
        format!(
            "The check sees only what is committed, and Git commits no ignored file and no empty folder. \
             So it has not seen such files of yours as: {names}. If it needs one, move that file or stop ignoring it."
        )
    })
}
