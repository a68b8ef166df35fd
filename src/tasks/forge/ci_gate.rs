//! Holds back a change to the CI's own files that nobody has accepted, since a push would run it.

use super::outcome::{OrHalt, PublishOutcome};
use super::proposal::Proposal;
use crate::secrets::shorten;
use crate::tasks::git::{ObjectId, Repository};
use crate::tasks::work::is_ci_file;

const NAMES_CHARS: usize = 300;

/// What the remote's branch has already has run there.
pub(super) async fn check_task(
    repository: &Repository,
    proposal: &Proposal,
    remote_tip: Option<&ObjectId>,
) -> OrHalt {
    let mut files = Vec::from_iter(
        proposal
            .change
            .files
            .iter()
            .filter(|file| is_ci_file(file))
            .cloned(),
    );
    if files.is_empty() || proposal.is_accepted() {
        return Ok(());
    }
    if let Some(tip) = remote_tip {
        let unpushed = ci_files_changed(repository, tip, &proposal.change.commit).await?;
        files.retain(|file| unpushed.contains(file));
    }
    hold_back_unless_empty(&files, "read its diff, and accept it")
}

/// `commits` are those of the `tasks`, in the same order, and the first of them comes after `start`.
pub(super) async fn check_landing(
    repository: &Repository,
    start: &ObjectId,
    commits: &[ObjectId],
    tasks: &[Proposal],
) -> OrHalt {
    let changed = ci_files_changed(repository, start, commits.last().unwrap_or(start)).await?;
    if changed.is_empty() {
        return Ok(());
    }
    let mut parent = start;
    for (task, commit) in tasks.iter().zip(commits) {
        let name = &task.result.name;
        let mut files = ci_files_changed(repository, parent, commit).await?;
        files.retain(|file| changed.contains(file));
        if !task.is_accepted() {
            hold_back_unless_empty(
                &files,
                &format!("read the diff of {name}, and accept that task"),
            )?;
        } else if task
            .task
            .threads()
            .iter()
            .any(|thread| !thread.progress.repairs.is_empty())
        {
            // The review was of the task's own commit, and not of its repair.
            let differing = ci_files_changed(repository, &task.change.commit, commit).await?;
            files.retain(|file| differing.contains(file));
            hold_back_unless_empty(
                &files,
                &format!("nobody has reviewed the repair of {name}, so push the branch yourself"),
            )?;
        }
        parent = commit;
    }
    Ok(())
}

async fn ci_files_changed(
    repository: &Repository,
    from: &ObjectId,
    to: &ObjectId,
) -> OrHalt<Vec<String>> {
    let mut files = repository.files_changed(from, to).await?;
    files.retain(|file| is_ci_file(file));
    Ok(files)
}

fn hold_back_unless_empty(files: &[String], way_out: &str) -> OrHalt {
    if files.is_empty() {
        return Ok(());
    }
    let names = shorten(&files.join(", "), NAMES_CHARS);
    Err(PublishOutcome::HeldBack.because(format!(
        "it changes files of the CI, which a push would run ({names}): {way_out}"
    )))
}
