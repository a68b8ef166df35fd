//! What a landing tells an agent whose work does not fit. It does no I/O.

use crate::secrets::shorten;
use crate::tasks::git::ObjectId;
use crate::tasks::store::TreeVerdict;

const FILES_CHARS: usize = 8000;
const RULES: &str = "Do not undo the others' changes, weaken a check or delete a test. \
                     These files are a copy for landing, and your own branch stays as it is.";

pub(super) fn for_conflict(files: &[String], own_commit: &ObjectId) -> String {
    let files = shorten(&files.join("\n"), FILES_CHARS);
    format!(
        "Other changes have landed since you began, and your work conflicts with them. Your files now have both, \
         with conflict markers where lines clash: the first side is theirs, and the second is yours. Resolve each \
         conflict so that both keep their effect, and remove the markers. A file that is binary, or that one side \
         has deleted, has no markers: `git show {own_commit}:PATH` prints it as you had it. {RULES}\n\n\
         The files that conflict:\n{files}"
    )
}

pub(super) fn for_broken_check(check: &str, verdict: &TreeVerdict) -> String {
    let TreeVerdict {
        problem, output, ..
    } = verdict;
    format!(
        "Other changes have landed since you began. The check of the whole project passes with those alone, but \
         with your work on top it {problem}. Your files now have both. Fix the cause. {RULES}\n\n\
         The check:\n{check}\n\nIts output:\n{output}"
    )
}
