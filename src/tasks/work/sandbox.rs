//! What a candidate makes sure of about its sandbox, before its turns and after them.

use std::time::Duration;

use super::candidate::Candidate;
use crate::edits::RefusedEdits;
use crate::tasks::host::{Permissions, shows_want_of_network};
use crate::{Error, ErrorKind, FailureReason, Result, ThreadOptions};

const WANT_OF_NETWORK: &str = "the check's output shows a want of sockets, which its sandbox refuses \
                               even on loopback: the network option allows them under \
                               the sandbox mode workspace-write";

const EDITS_REFUSED: &str = "every edit was refused, and no sandbox was named: use the sandbox mode \
                             workspace-write to allow edits, or the sandbox mode read-only if \
                             none are wanted";

/// A turn is not worth its tokens if the agent could run no command, or the check could not run.
pub(super) async fn try_sandbox(candidate: &mut Candidate<'_>) -> Result<()> {
    if candidate.notes.has_tried_sandbox {
        return Ok(());
    }
    let job = candidate.job;
    let script = candidate.script("", Duration::MAX);
    job.run.scripts.try_agents_sandbox(script).await?;
    if job.task.keys.check.is_some() {
        job.run.scripts.try_check(script).await?;
    }
    candidate.notes.has_tried_sandbox = true;
    Ok(())
}

/// Fails a task that could do none of its work under a sandbox which the user has not chosen.
pub(super) fn judge_refusals(candidate: &mut Candidate<'_>) -> Result<()> {
    candidate.situation.has_judged_refusals = true;
    let Some(sandbox) = candidate.sandbox() else {
        return Ok(());
    };
    if sandbox.is_named && !candidate.job.run.options.is_sandbox_a_default {
        return Ok(());
    }
    let could_not_write =
        sandbox.permissions.is_read_only() && candidate.options.on_approval.is_none();
    let mut answers = candidate.situation.answers.values();
    let has_no_edits = match &candidate.record().progress.change {
        Some(change) => change.files.is_empty(),
        None => could_not_write || answers.all(|it| it.refused_edits == Some(RefusedEdits::All)),
    };
    if has_no_edits {
        let error = Error::new(ErrorKind::TurnFailed, EDITS_REFUSED);
        return Err(error.with_reason(Some(FailureReason::EditsRefused)));
    }
    Ok(())
}

/// The way out, if that check seems to have failed for want of the network or of a secret.
pub(super) fn advice_on_check(
    candidate: &Candidate<'_>,
    check: &str,
    output: &str,
) -> Option<String> {
    let sandbox = candidate.sandbox()?;
    if shows_want_of_network(output) && !sandbox.has_network {
        return Some(WANT_OF_NETWORK.to_owned());
    }
    let mut hidden = sandbox.hidden_variables();
    let name = hidden.find(|name| check.contains(name) || output.contains(name))?;
    Some(format!(
        "{name} looks like a secret, so it is empty for agents and checks: pass_env {name} lets them see it"
    ))
}

/// The CLI lets a resumed conversation keep its full access unless it is told otherwise. The agent
/// would then have more than this run allows, and more than its check.
pub(super) fn options_for_turn(candidate: &Candidate<'_>) -> ThreadOptions {
    let options = candidate.options.clone();
    if !candidate.notes.resumes_full_access {
        return options;
    }
    match candidate
        .sandbox()
        .filter(|it| !it.is_named)
        .map(|it| it.permissions)
    {
        Some(Permissions::Mode(mode)) => options.config("sandbox_mode", mode.as_str()),
        Some(Permissions::Profile(name)) => options.config("default_permissions", name),
        None => options,
    }
}
