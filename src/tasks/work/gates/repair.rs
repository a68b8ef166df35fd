//! The gate that keeps a repair from getting rid of its trouble at the cost of others' work, or of its own.

use std::collections::BTreeSet;

use super::guards::changed_scripts;
use super::test_files::tests_among;
use super::undoing::Changes;
use super::verdict::Verdict;
use crate::tasks::error::StepResult;
use crate::tasks::git::Change;
use crate::tasks::spec::Globs;
use crate::tasks::work::candidate::Candidate;
use crate::tasks::workspace::names_of;

pub(super) async fn judge_repair(candidate: &mut Candidate<'_>) -> StepResult<Option<Verdict>> {
    let (site, change) = (candidate.site()?, candidate.change()?);
    let Some(order) = &candidate.record().repair_order else {
        return Ok(None);
    };
    let (repository, files) = (&site.repository, &change.files);
    if files.is_empty() {
        let advice = "Keep the effect of your own work too.";
        return Ok(Some(Verdict::refusal(
            "nothing is left of the task's own work",
            advice,
        )));
    }
    // Others may have renamed a file, so the task's own lines count in whichever file they are.
    let own_files = repository
        .files_changed(&order.task_start, &order.task_commit)
        .await?;
    let changes = Changes {
        own: repository
            .hunks(&order.task_start, &order.task_commit, &own_files)
            .await?,
        others: repository
            .hunks(&order.task_start, &change.start, files)
            .await?,
        repair: repository
            .hunks(&change.start, &change.commit, files)
            .await?,
    };

    let edits = Change {
        start: order.merged.clone(),
        ..change.clone()
    };
    let edited = repository
        .files_changed(&edits.start, &edits.commit)
        .await?;
    let edited: BTreeSet<_> = edited.iter().map(String::as_str).collect();
    let check = (order.check.as_str(), order.check_folder.as_path());
    let mut weakened = changed_scripts(check, repository, &edits, &edited).await?;
    weakened.extend(tests_among(
        repository.files_gone(&edits.start, &edits.commit).await?,
    ));
    let unprotect = Globs::new(&candidate.job.task.keys.unprotect, &site.subfolder);
    weakened.retain(|file| !order.conflicts.contains(file) && !unprotect.matches(file));

    let tip = &change.start;
    // Where Git can put no markers, as in a binary file, it leaves the others' version.
    let mut untouched = Vec::new();
    for file in &order.conflicts {
        let has_own_lines = changes
            .own
            .get(file)
            .into_iter()
            .flatten()
            .any(|it| !it.added.is_empty());
        let is_as_on_tip = !files.contains(file) && !edited.contains(file.as_str());
        if has_own_lines
            && is_as_on_tip
            && repository.read_file(tip, file.as_ref()).await?.is_some()
        {
            untouched.push(file);
        }
    }
    let findings = [
        (
            "these files still have conflict markers",
            changes.files_with_markers(&order.conflicts),
            "Resolve each conflict so that both sides keep their effect, and remove its markers."
                .to_owned(),
        ),
        (
            "these files conflict, and still lack the task's own change",
            untouched,
            format!(
                "Make each anew with both changes. `git show {}:PATH` prints yours.",
                order.task_commit
            ),
        ),
        (
            "the repair undoes a change of others in these files",
            changes.files_undone(),
            format!(
                "Keep their change, and fit your own work to it. `git show {tip}:PATH` prints a file as they left it."
            ),
        ),
        (
            "the repair deletes these tests, or changes these scripts of the check",
            weakened.iter().collect(),
            format!(
                "Put them back. `git show {}:PATH` prints a file as it was.",
                order.merged
            ),
        ),
    ];
    let first = findings.into_iter().find(|(_, files, _)| !files.is_empty());
    Ok(first.map(|(what, files, advice)| {
        Verdict::refusal(&format!("{what}: {}", names_of(files)), &advice)
    }))
}
