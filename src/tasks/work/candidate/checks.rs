//! A candidate's rounds: the check, and if that fails a turn about it.

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::turns::step;
use super::{Candidate, STEP_TARGET};
use crate::journal::Failure;
use crate::tasks::host::ScriptEnd;
use crate::tasks::store::{Phase, Round, TaskStatus};
use crate::{Error, ErrorKind};

const NO_CHANGE: &str = "No file has changed.";

/// What the check says of the files as they are now.
enum Verdict {
    Unknown,
    Passed,
    Failed(String),
}

impl Candidate<'_> {
    pub(super) async fn take_rounds(&mut self) -> Result<()> {
        // The rounds of earlier runs come first, and the turn of the last may be unfinished.
        for index in 0..self.progress.rounds.len() {
            self.take_feedback_turn(index).await?;
            if !self.is_on_course() {
                return Ok(());
            }
        }
        if !self.task.is_checked() {
            return Ok(());
        }
        if self.must_check_anew() {
            if !self.may_run {
                self.result.status = TaskStatus::Pending;
                return Ok(());
            }
            self.progress.count_rounds_anew();
        }

        while self.is_on_course() && !self.has_new_messages() {
            match self.verdict() {
                Verdict::Passed => break,
                Verdict::Failed(problem) if self.has_used_all_rounds() => self.fail_check(&problem),
                Verdict::Failed(_) if self.may_run => self.give_feedback().await?,
                Verdict::Unknown if self.may_run => self.run_check().await?,
                Verdict::Failed(_) | Verdict::Unknown => self.result.status = TaskStatus::Pending,
            }
        }
        Ok(())
    }

    fn verdict(&self) -> Verdict {
        match self.progress.counted_rounds().last() {
            // A round that has had its turn says nothing about the files as they are now.
            Some(round) if round.feedback.is_none() => round
                .problem
                .clone()
                .map_or(Verdict::Passed, Verdict::Failed),
            _ => Verdict::Unknown,
        }
    }

    /// Whether the last round is of another check or of fewer prompts, or is a failure to be retried.
    fn must_check_anew(&self) -> bool {
        let Some(last) = self.progress.counted_rounds().last() else {
            return false;
        };
        let has_failed =
            last.problem.is_some() && last.feedback.is_none() && self.has_used_all_rounds();
        last.prompts != self.prompt_count()
            || last.check_hash != self.check_hash()
            || (has_failed && self.retries_failure)
    }

    fn has_used_all_rounds(&self) -> bool {
        self.progress.counted_rounds().len() >= self.task.max_rounds() as usize
    }

    fn check_hash(&self) -> String {
        let mut hash = Sha256::new_with_prefix([u8::from(self.task.requires_change())]);
        hash.update(self.task.keys.check.as_deref().unwrap_or_default());
        format!("{:.32x}", hash.finalize())
    }

    async fn run_check(&mut self) -> Result<()> {
        self.result.is_from_this_run = true;
        self.begin_checking().await?;
        let is_unchanged = self
            .progress
            .change
            .as_ref()
            .is_some_and(|change| change.files.is_empty());
        let end = match &self.task.keys.check {
            _ if self.task.requires_change() && is_unchanged => ScriptEnd {
                exit_code: None,
                output: NO_CHANGE.to_owned(),
                problem: Some("failed, as no file has changed".to_owned()),
            },
            Some(check) => {
                let _slot = self.begin_script(Phase::Check).await?;
                tracing::info!(target: STEP_TARGET, "{}: checking", self.result.name);
                self.has_litter = true;
                self.hide_project_files().await?;
                let script = self.script(check, self.task.check_time_limit());
                self.run.scripts.run_check(script).await?
            }
            None => ScriptEnd::default(),
        };
        let warning = match (&end.problem, &self.task.keys.check) {
            (None, Some(_)) => self.warning_after_check().await?,
            (Some(_), Some(check)) => self.advice_on_check(check, &end.output),
            (_, None) => None,
        };
        let verdict = end.problem.as_deref().unwrap_or("passed");
        tracing::info!(target: STEP_TARGET, "{}: the check {verdict}", self.result.name);
        self.progress.rounds.push(Round {
            prompts: self.prompt_count(),
            check_hash: self.check_hash(),
            exit_code: end.exit_code,
            output: end.output,
            problem: end.problem,
            warning,
            feedback: None,
        });
        self.store_progress().await
    }

    fn fail_check(&mut self, problem: &str) {
        let rounds = &self.progress.rounds;
        let mut message = format!("the check {problem}, in round {}", rounds.len());
        if let Some(advice) = rounds.last().and_then(|round| round.warning.as_ref()) {
            message += &format!("; {advice}");
        }
        self.result
            .set_failure(Failure::from(&Error::new(ErrorKind::CheckFailed, message)));
    }

    async fn give_feedback(&mut self) -> Result<()> {
        let secrets = self.secrets()?;
        let Some(round) = self.progress.rounds.last_mut() else {
            return Ok(());
        };
        let mut feedback = feedback_on(round, self.task.keys.check.as_deref());
        secrets.redact(&mut feedback);
        round.feedback = Some(feedback);
        self.store_progress().await?;
        self.take_feedback_turn(self.progress.rounds.len() - 1)
            .await
    }

    /// Takes the turn that follows that round, if one does and no prompt has been added since.
    async fn take_feedback_turn(&mut self, index: usize) -> Result<()> {
        let round = &self.progress.rounds[index];
        if round.prompts == self.prompt_count()
            && let Some(feedback) = &round.feedback
        {
            let key = format!("check-{}", index + 1);
            let step = step(
                self.task,
                &self.run.options.turn,
                key,
                feedback.as_str().into(),
                true,
            )?;
            self.take_step(step).await?;
        }
        Ok(())
    }
}

fn feedback_on(round: &Round, check: Option<&str>) -> String {
    let (Some(check), Some(problem), false) = (check, &round.problem, round.output == NO_CHANGE)
    else {
        return format!("{NO_CHANGE} The task is not done without a change, so make it now.");
    };
    format!(
        "The check of your work {problem}. Fix the cause, without weakening the check, which will then run again.\n\n\
         The check:\n{check}\n\nThe end of its output:\n{}",
        round.output
    )
}
