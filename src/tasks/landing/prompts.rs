//! What a landing tells agents and users. It does no I/O.

use crate::secrets::shorten;
use crate::tasks::git::ObjectId;
use crate::tasks::host::summary_of;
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

/// Such as "failed with exit code 1: test_a failed".
pub(super) fn in_words(verdict: &TreeVerdict) -> String {
    let mut text = verdict.problem.clone();
    let summary = summary_of(&verdict.output);
    if !summary.is_empty() {
        text += &format!(": {}", summary.join("; "));
    }
    if let Some(advice) = &verdict.advice {
        text += &format!("; {advice}");
    }
    text
}

pub(super) fn advice_on_union(file: &str) -> String {
    // A pattern has no way to quote a space, but a `?` matches one.
    let pattern = file.replace(|it: char| it.is_whitespace() || "*[\\\"".contains(it), "?");
    format!(
        "{file} keeps conflicting. If tasks only add lines to it, as to a changelog, put the line \
         `/{pattern} merge=union` in .gitattributes or .git/info/attributes: Git then keeps the lines of both \
         sides, and no agent needs a turn for that"
    )
}
