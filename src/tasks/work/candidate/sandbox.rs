//! What a candidate makes sure of about its sandbox, before its turns and after them.

use std::time::Duration;

use anyhow::Result;

use super::Candidate;
use crate::edits::RefusedEdits;
use crate::journal::ThreadRecord;
use crate::tasks::host::{Script, TaskFolder, shows_want_of_network};
use crate::tasks::store::{TaskSettings, TaskStatus};
use crate::tasks::work::shared::Job;
use crate::transport::{Permissions, Sandbox};
use crate::{Error, ErrorKind, FailureReason, SandboxMode, ThreadOptions};

const WANT_OF_NETWORK: &str = "the check's output shows a want of sockets, which its sandbox refuses \
                               even on loopback: --network allows them under --sandbox workspace-write";

const EDITS_REFUSED: &str = "every edit was refused, and no sandbox was named: pass --sandbox \
                             workspace-write to allow edits, or --sandbox read-only if none are wanted";

impl Candidate<'_> {
    pub(super) fn script<'a>(&'a self, text: &'a str, timeout: Duration) -> Script<'a> {
        Script {
            text,
            options: &self.options,
            task_folder: &self.task_folder,
            timeout,
            stop: &self.stop.scripts,
        }
    }

    /// A turn is not worth its tokens if the agent could run no command, or the check could not run.
    pub(super) async fn try_sandbox(&mut self) -> Result<()> {
        if self.has_tried_sandbox {
            return Ok(());
        }
        self.result.is_from_this_run = true;
        let script = self.script("", Duration::MAX);
        self.run.scripts.try_agents_sandbox(script).await?;
        if self.task.keys.check.is_some() {
            self.run.scripts.try_check(script).await?;
        }
        self.has_tried_sandbox = true;
        Ok(())
    }

    /// Fails a task that could do none of its work under a sandbox which the user has not chosen.
    pub(super) async fn check_for_refused_edits(&mut self) -> Result<()> {
        let is_judged_already = !self.has_completed_turn && self.had_completed();
        let has_refusals = self.refused_edits.iter().any(Option::is_some);
        if !has_refusals || !self.may_run || is_judged_already || !self.progress.rounds.is_empty() {
            return Ok(());
        }
        let Some(sandbox) = self.sandbox() else {
            return Ok(());
        };
        if sandbox.is_named && !self.run.options.is_sandbox_a_default {
            return Ok(());
        }

        self.begin_checking().await?;
        let could_not_write =
            sandbox.permissions.is_read_only() && self.options.on_approval.is_none();
        let has_no_edits = match &self.progress.change {
            Some(change) => change.files.is_empty(),
            None if could_not_write => true,
            None => self
                .refused_edits
                .iter()
                .all(|it| *it == Some(RefusedEdits::All)),
        };
        if has_no_edits {
            let error = Error::new(ErrorKind::TurnFailed, EDITS_REFUSED);
            return Err(error.with_reason(Some(FailureReason::EditsRefused)).into());
        }
        Ok(())
    }

    fn had_completed(&self) -> bool {
        let earlier = self.earlier.as_ref();
        earlier.is_some_and(|record| record.note["status"] == TaskStatus::Completed.as_str())
    }

    /// The way out, if that check seems to have failed for want of the network or of a secret.
    pub(super) fn advice_on_check(&self, check: &str, output: &str) -> Option<String> {
        let sandbox = self.sandbox()?;
        if shows_want_of_network(output) && !sandbox.has_network {
            return Some(WANT_OF_NETWORK.to_owned());
        }
        let mut hidden = sandbox.hidden_variables();
        let name = hidden.find(|name| check.contains(name) || output.contains(name))?;
        Some(format!(
            "{name} looks like a secret, so it is empty for agents and checks: --pass-env {name} lets them see it"
        ))
    }

    /// The settings to keep before a turn.
    pub(super) fn settings(&self) -> TaskSettings {
        let has_full_access = || {
            self.sandbox()
                .is_some_and(|it| it.permissions.is_full_access())
        };
        let mut settings = TaskSettings::of(self.task, &self.run.options);
        settings.has_had_full_access =
            has_had_full_access(self.earlier.as_ref()) || has_full_access();
        settings
    }

    fn sandbox(&self) -> Option<Sandbox> {
        Sandbox::new(&self.run.options.codex, &self.options, None).ok()
    }
}

pub(super) fn task_folder_of(job: &Job) -> TaskFolder {
    // On a worker, each task is in a copy of its own.
    if job.worker.is_some() {
        return TaskFolder {
            directory: Default::default(),
            is_copied: true,
        };
    }
    TaskFolder {
        directory: job.run.options.directory_of(&job.task),
        is_copied: job.task.has_worktree(),
    }
}

/// The CLI lets a resumed conversation keep its full access unless it is told otherwise. The agent
/// would then have more than this run allows, and more than its check.
pub(super) fn take_back_full_access(
    job: &Job,
    earlier: Option<&ThreadRecord>,
    options: &ThreadOptions,
) -> Option<ThreadOptions> {
    if !has_had_full_access(earlier) {
        return None;
    }
    let sandbox = Sandbox::new(&job.run.options.codex, options, None).ok()?;
    match sandbox.permissions {
        _ if sandbox.is_named => None,
        Permissions::Mode(mode) => Some(options.clone().config("sandbox_mode", mode.as_str())),
        Permissions::Profile(name) => Some(options.clone().config("default_permissions", name)),
    }
}

fn has_had_full_access(earlier: Option<&ThreadRecord>) -> bool {
    earlier
        .and_then(TaskSettings::recorded)
        .is_some_and(|settings| {
            settings.has_had_full_access
                || settings.sandbox_mode() == Some(SandboxMode::DangerFullAccess)
        })
}
