//! The gates that judge which files a task has changed, and run no command.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::scripts_of_check::{files_behind, package_scripts_behind, scripts_of};
use super::test_files::tests_among;
use super::verdict::Verdict;
use crate::Result;
use crate::tasks::error::StepResult;
use crate::tasks::git::{Change, ObjectId, Repository};
use crate::tasks::spec::{Globs, Role, Task};
use crate::tasks::store::{Commands, Round};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::job::Job;
use crate::tasks::work::prompts::users_prompts;
use crate::tasks::workspace::{Site, names_of};

pub(super) async fn refuse_held_back_edits(
    candidate: &mut Candidate<'_>,
) -> StepResult<Option<Verdict>> {
    let held_back = &candidate.record().progress.held_back;
    if held_back.is_empty() {
        return Ok(None);
    }
    let reason = format!("some edits cannot be committed: {}", held_back.join("; "));
    let advice = "Remove what does not belong in the repository, or have Git ignore it. A program must get a secret from its environment.";
    let kept = candidate
        .worktree
        .as_ref()
        .filter(|_| candidate.job.worker.is_none());
    Ok(Some(Verdict {
        warning: kept.map(|worktree| {
            format!(
                "the edits that were held back are kept in {:?}",
                worktree.path()
            )
        }),
        ..Verdict::refusal(&reason, advice)
    }))
}

pub(super) async fn require_change(candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
    let advice = "The task is not done without a change, so make it now.";
    let is_unchanged = candidate.change()?.is_empty();
    Ok(is_unchanged.then(|| Verdict::refusal("no file has changed", advice)))
}

/// It is empty with the default guards alone, so that those do not outdate the rounds of format 2.
pub(super) fn terms_of_guards(task: &Task) -> Option<String> {
    let keys = &task.keys;
    let has_own = [&keys.protect, &keys.scope]
        .into_iter()
        .flatten()
        .any(|globs| !globs.is_empty());
    if has_own || keys.unprotect.is_some() && keys.check.is_some() {
        return Some(json!([keys.protect, keys.scope, keys.unprotect]).to_string());
    }
    (task.has_worktree() && keys.check.is_some()).then(String::new)
}

pub(super) async fn apply_guards(candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
    let (site, change) = (candidate.site()?, candidate.change()?);
    let (keys, progress) = (&candidate.job.task.keys, &candidate.record().progress);
    let files = change
        .files
        .iter()
        .filter(|file| !progress.files_of_others.contains(*file));
    let files: BTreeSet<_> = files.map(String::as_str).collect();
    let protect = Globs::new(&keys.protect, &site.subfolder);
    let scope = Globs::anchored(&keys.scope, &site.subfolder);
    let unprotect = Globs::new(&keys.unprotect, &site.subfolder);

    let check = (keys.check.as_deref().unwrap_or_default(), &*site.subfolder);
    let mut scripts = changed_scripts(check, &site.repository, &change, &files).await?;
    let (task, commands) = (&candidate.job.task, &candidate.record().commands);
    scripts.retain(|file| !unprotect.matches(file) && !is_named_in_prompts(task, commands, file));
    let mut tests = tests_deleted_after_failure(candidate, site, &change).await?;
    tests.retain(|file| !unprotect.matches(file) && !progress.files_of_others.contains(file));
    let those = |is_wrong: &dyn Fn(&str) -> bool| {
        files
            .iter()
            .filter(|it| is_wrong(it))
            .map(|it| it.to_string())
            .collect()
    };
    let is_default = !scripts.is_empty() || !tests.is_empty();
    let findings: [(_, Vec<String>); 4] = [
        (
            "these protected files have changed",
            those(&|file| protect.matches(file)),
        ),
        (
            "these files are outside the task's scope, and have changed",
            those(&|file| !scope.is_empty() && !scope.matches(file)),
        ),
        ("the check's own script has changed", scripts),
        ("these tests were deleted after the check had failed", tests),
    ];

    let findings = findings.into_iter().filter(|(_, files)| !files.is_empty());
    let reasons: Vec<_> = findings
        .map(|(what, files)| format!("{what}: {}", names_of(files)))
        .collect();
    if reasons.is_empty() {
        return Ok(None);
    }
    let start = &change.start;
    let advice = format!(
        "Put them back as they were, and do the task without changing them. `git show {start}:PATH` prints a file as it was when you began."
    );
    Ok(Some(Verdict {
        warning: is_default.then(|| {
            "the key unprotect lets an agent change the check's script or delete a test".to_owned()
        }),
        ..Verdict::refusal(&reasons.join("; "), &advice)
    }))
}

/// The scripts of another check, in that folder, that a completed task's agent has changed without leave.
pub(crate) async fn guarded_scripts(
    job: &Job,
    change: &Change,
    check: (&str, &Path),
) -> StepResult<Vec<String>> {
    let (task, Some(site)) = (&job.task, &job.site) else {
        return Ok(Vec::new());
    };
    if change.start == change.commit {
        return Ok(Vec::new());
    }
    let files = change.files.iter().map(String::as_str).collect();
    let mut scripts = changed_scripts(check, &site.repository, change, &files).await?;
    if scripts.is_empty() {
        return Ok(scripts);
    }
    let thread = job.run.store.open_kept_thread(&task.name).await?;
    let of_others = &thread.record().progress.files_of_others;
    let (unprotect, commands) = (
        Globs::new(&task.keys.unprotect, &site.subfolder),
        job.commands.lock(),
    );
    scripts.retain(|file| {
        !unprotect.matches(file)
            && !of_others.contains(file)
            && !is_named_in_prompts(task, &commands, file)
    });
    Ok(scripts)
}

/// The files that decide what a check in that folder runs, as far as they are among these that have changed.
pub(super) async fn changed_scripts(
    (check, folder): (&str, &Path),
    repository: &Repository,
    change: &Change,
    files: &BTreeSet<&str>,
) -> Result<Vec<String>> {
    let mut scripts = Vec::new();
    for script in scripts_of(check, folder) {
        let Some(name) = &script.package_script else {
            scripts.push(script.file);
            continue;
        };
        let old = read_manifest(repository, &change.start, &script.file).await?;
        scripts.extend(files_behind(name, &old, &script.file));
        if files.contains(&*script.file.to_string_lossy()) {
            let new = read_manifest(repository, &change.commit, &script.file).await?;
            if package_scripts_behind(name, &old) != package_scripts_behind(name, &new) {
                scripts.push(script.file);
            }
        }
    }
    let changed = files
        .iter()
        .filter(|file| scripts.iter().any(|it| it == Path::new(file)));
    Ok(changed.map(|file| file.to_string()).collect())
}

/// A `package.json` that is missing or cannot be read has no scripts.
async fn read_manifest(repository: &Repository, commit: &ObjectId, file: &Path) -> Result<Value> {
    let text = repository.read_file(commit, file).await?;
    Ok(serde_json::from_slice(&text.unwrap_or_default()).unwrap_or_default())
}

/// Whether a prompt of the user's has the file's name as a word of its own.
fn is_named_in_prompts(task: &Task, commands: &Commands, file: &str) -> bool {
    let name = Path::new(file)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    // A name such as `test` is also a plain word, so it counts only with its folder.
    let is_plain_word = name.chars().all(|letter| letter.is_lowercase());
    let name = if is_plain_word && file.contains('/') {
        file
    } else {
        &name
    };
    let prompts: Vec<_> = match &task.role {
        Role::Repair { users_prompts } => users_prompts.iter().map(String::as_str).collect(),
        _ => users_prompts(task, commands).collect(),
    };
    let is_in_word = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
    prompts.into_iter().any(|prompt| {
        prompt.match_indices(name).any(|(start, _)| {
            !prompt[..start].ends_with(is_in_word)
                && !prompt[start + name.len()..].starts_with(is_in_word)
        })
    })
}

/// The tests that were there when the check failed on the present prompts, and are gone now.
async fn tests_deleted_after_failure(
    candidate: &Candidate<'_>,
    site: &Site,
    change: &Change,
) -> Result<Vec<String>> {
    let record = candidate.record();
    let prompts = candidate.job.task.inputs.len() + record.sent_prompts().count();
    let has_failed = |round: &&Round| {
        round.prompts == prompts && round.problem.is_some() && round.instruction.is_none()
    };
    let failed = record.progress.rounds.iter().filter(has_failed);
    let mut commits: Vec<_> = failed.filter_map(|round| round.commit.as_ref()).collect();
    commits.retain(|commit| **commit != change.commit);
    let mut tests = BTreeSet::new();
    for commit in commits {
        // Git may have pruned a commit that the user has rebased.
        if site.repository.has_commit(commit).await? {
            tests.extend(tests_among(
                site.repository.files_gone(commit, &change.commit).await?,
            ));
        }
    }
    Ok(tests.into_iter().collect())
}
