//! What an attempt's events say about how it has ended.

use super::attempt::{AttemptEnd, Cost, Notice};
use super::cli::exit::MAX_MESSAGE_CHARS;
use super::findings::Findings;
use super::wording::{reason_for, retry_after};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Event, Usage};
use crate::resume::Milestone;
use crate::secrets::shorten;

#[derive(Default)]
pub(super) struct Facts {
    pub(super) progress: Milestone,
    pub(super) findings: Findings,
    /// The thread's total, if the turn has completed.
    pub(super) completed: Option<Usage>,
    pub(super) failure: Option<Error>,
    last_notice: Option<String>,
    extra_usage: Usage,
    has_untold_usage: bool,
}

impl Facts {
    pub(super) fn record(&mut self, event: &Event) {
        if let Event::ExtraUsage { usage } = *event {
            self.extra_usage += usage.unwrap_or_default();
            self.has_untold_usage |= usage.is_none();
            return;
        }
        self.progress = self.progress.max(Milestone::shown_by(event));
        self.findings.observe(event);
        // Any other event is progress, after which an earlier notice explains nothing.
        self.last_notice = event
            .notice()
            .map(|notice| shorten(notice, MAX_MESSAGE_CHARS));
        match event {
            Event::TurnCompleted { usage } => self.completed = Some(*usage),
            Event::TurnFailed { message } => {
                let mut error =
                    Error::new(ErrorKind::TurnFailed, shorten(message, MAX_MESSAGE_CHARS));
                error.details_mut().retry_after = retry_after(message);
                self.failure = Some(error.with_reason(reason_for(message)));
            }
            _ => {}
        }
    }

    /// The attempt's end, but for what only the CLI's exit can tell.
    pub(super) fn end(&mut self, cost: Cost) -> AttemptEnd {
        let mut failure = self.failure.take();
        if let (None, Some(total)) = (&failure, self.completed) {
            failure = self.findings.failure(total);
        }
        let last_notice = self.last_notice.take().map(|message| Notice {
            reason: reason_for(&message),
            message,
        });
        AttemptEnd {
            completed: self.completed,
            failure,
            last_notice,
            has_started: self.progress != Milestone::NotStarted,
            prompt_arrived: self.progress.prompt_arrived(),
            thread_is_saved: self.progress.thread_is_saved(),
            cost: Cost {
                extra: self.extra_usage,
                has_untold_usage: cost.has_untold_usage || self.has_untold_usage,
                ..cost
            },
            edits: self.findings.edits,
            ..AttemptEnd::default()
        }
    }
}
