//! What a landing tells the user. It does no I/O.

use super::repairs::RepairOutcome;
use crate::tasks::git::ObjectId;
use crate::tasks::host::summary_of;
use crate::tasks::store::TreeVerdict;
use crate::tasks::workspace::names_of;

pub(super) const REJECTED: &str = "it was rejected in review";

pub(super) fn conflict(files: &[String]) -> String {
    format!(
        "it conflicts with what it is to land on, in: {}",
        names_of(files)
    )
}

pub(super) fn failed_check(verdict: &TreeVerdict) -> String {
    format!("with it, the landing's check {}", in_words(verdict))
}

pub(super) fn red_base(base: &ObjectId, verdict: &TreeVerdict) -> String {
    format!(
        "no task is to blame: on the base {base} alone, the landing's check {}",
        in_words(verdict)
    )
}

pub(super) fn comes_after(name: &str) -> String {
    format!("it comes after {name:?}, which has not landed")
}

pub(super) fn changed_scripts(files: &[String]) -> String {
    format!(
        "it changes the script of the landing's check, which the key unprotect has to allow: {}",
        names_of(files)
    )
}

/// The trouble, and why no repair has ended it.
pub(super) fn unrepaired(trouble: &str, outcome: &RepairOutcome) -> String {
    const RETRY: &str = "RunOptions::retry_failed gives its agent new rounds";
    match outcome {
        RepairOutcome::Repaired(_) | RepairOutcome::NotAllowed => trouble.to_owned(),
        RepairOutcome::Impossible => {
            format!("{trouble}; with ThreadOptions::ephemeral its conversation cannot be resumed")
        }
        RepairOutcome::UsedUp(None) => {
            format!("{trouble}; its repairs have not changed that; {RETRY}")
        }
        RepairOutcome::UsedUp(Some(failure)) => {
            format!("{trouble}; in its repair, {}; {RETRY}", failure.message)
        }
        RepairOutcome::PutOff(cause) => {
            format!("{trouble}; its repair has to wait for the next run: {cause}")
        }
    }
}

/// Such as "failed with exit code 1: test_a failed".
fn in_words(verdict: &TreeVerdict) -> String {
    let mut text = verdict.problem.clone();
    if verdict.lapses > verdict.failures {
        text.insert_str(0, "gives no verdict, as it ");
    }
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
