//! Makes sense of what the CLI prints: events as they come, and the attempt's end at its exit.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;

use super::args::Invocation;
use super::unreported::Unreported;
use super::usage::{Measurement, UsageReport};
use super::wire::{BadLine, Decoder};
use crate::error::{Error, ErrorKind, FailureReason};
use crate::protocol::{Event, HistoryId, ThreadId};
use crate::transport::attempt::{AttemptEnd, Batch};
use crate::transport::cli::SKIP_LAUNCHER_OUTPUT;
use crate::transport::cli::exit::{self, StderrTail};
use crate::transport::facts::Facts;
use crate::transport::findings::LogScanner;
use crate::transport::rollout::SavedTurn;
use crate::transport::wording::resets_total;

pub(super) struct EventStream {
    invocation: Arc<Invocation>,
    resuming: Option<ThreadId>,
    measurement: Measurement,
    unreported: Unreported,
    /// `None` after a fault. The rest of stdout is then discarded.
    decoder: Option<Decoder>,
    stderr: StderrTail,
    log_scanner: LogScanner,
    facts: Facts,
    had_bad_line: bool,
}

impl EventStream {
    pub(super) fn new(
        invocation: Arc<Invocation>,
        resuming: Option<ThreadId>,
        measurement: Measurement,
        unreported: Unreported,
        decoder: Decoder,
    ) -> Self {
        Self {
            invocation,
            resuming,
            measurement,
            unreported,
            decoder: Some(decoder),
            stderr: StderrTail::default(),
            log_scanner: LogScanner::default(),
            facts: Facts::default(),
            had_bad_line: false,
        }
    }

    pub(super) fn push_stderr(&mut self, chunk: &[u8], batch: &mut Batch) {
        self.stderr.push(chunk);
        for warning in self.log_scanner.refusals_in(chunk) {
            self.facts.findings.warn(warning);
        }
        batch
            .warnings
            .extend(self.facts.findings.take_new_warnings());
    }

    /// Adds the events that this chunk completes to the batch.
    pub(super) fn push_stdout(&mut self, chunk: &[u8], batch: &mut Batch) {
        let Some(decoder) = &mut self.decoder else {
            return;
        };
        let first_new = batch.events.len();
        let available = decoder.buffered() + chunk.len();
        let bad_line = decoder.feed(chunk, &mut batch.events).err();
        batch.bytes += available.saturating_sub(decoder.buffered());
        self.observe(batch, first_new, bad_line);
    }

    /// Adds a last line that has no newline to the batch.
    pub(super) fn push_last_line(&mut self, status: &io::Result<ExitStatus>, batch: &mut Batch) {
        if let Some(decoder) = &mut self.decoder {
            let first_new = batch.events.len();
            batch.bytes += decoder.buffered();
            let mut bad_line = decoder.finish(&mut batch.events).err();
            // If the CLI died in the middle of a line, it is the death that needs reporting.
            if !status.as_ref().is_ok_and(ExitStatus::success) {
                bad_line = None;
            }
            self.observe(batch, first_new, bad_line);
        }
    }

    /// The work of reading the turn from its rollout, which blocks, if there can be one.
    pub(super) fn rollout_reading(&self) -> Option<impl FnOnce() -> Option<SavedTurn> + use<>> {
        self.unreported.reading(&self.invocation.blind_spots)
    }

    /// Adds what the stream has left out, and the attempt's end, to the batch.
    pub(super) fn finish(
        &mut self,
        status: io::Result<ExitStatus>,
        saved: Option<&SavedTurn>,
        batch: &mut Batch,
    ) {
        if saved.is_some_and(|turn| turn.has_refused_write) {
            self.facts.findings.observe_refused_write();
        }
        let first_new = batch.events.len();
        let blind_spots = &self.invocation.blind_spots;
        let events = self
            .unreported
            .events(blind_spots, saved, self.facts.completed);
        batch.events.extend(events);
        self.observe(batch, first_new, None);
        batch.end = Some(Box::new(AttemptEnd {
            model: saved.and_then(|turn| turn.model.clone()),
            history_id: saved.map(|turn| HistoryId::new(&turn.id)),
            ..self.end(status)
        }));
    }

    /// Takes note of the batch's events from `first_new` on, and of the bad line that followed
    /// them.
    fn observe(&mut self, batch: &mut Batch, first_new: usize, bad_line: Option<BadLine>) {
        for index in first_new..batch.events.len() {
            let event = &mut batch.events[index];
            if let Some(fault) = self.check_thread(event) {
                batch.events.truncate(index);
                batch.fault = Some(fault);
                self.decoder = None;
                return;
            }
            self.invocation.secrets.redact_event(event);
            if matches!(event, Event::ThreadStarted { .. }) {
                self.measurement.thread_started();
            }
            self.unreported.observe(event);
            self.facts.record(event);
        }
        batch
            .warnings
            .extend(self.facts.findings.take_new_warnings());
        if let Some(line) = bad_line {
            batch.fault = Some(self.protocol_error(&line));
            self.had_bad_line = true;
            self.decoder = None;
        }
    }

    /// Asked to resume a name that it does not know, the CLI starts a new thread without a word.
    fn check_thread(&self, event: &Event) -> Option<Error> {
        let Event::ThreadStarted { thread_id } = event else {
            return None;
        };
        let wanted = self.resuming.as_ref()?;
        if wanted == thread_id {
            return None;
        }
        let message = format!(
            "codex has no thread {:?}, and began another",
            wanted.as_str()
        );
        Some(Error::new(ErrorKind::ThreadNotFound, message))
    }

    fn protocol_error(&self, line: &BadLine) -> Error {
        let cause = self.invocation.secrets.excerpt(&line.cause);
        let head = self.invocation.secrets.excerpt(&line.head);
        let mut message = format!(
            "line {} from codex is not an event ({cause}): {head:?}",
            line.number
        );
        if line.may_be_launchers {
            message += SKIP_LAUNCHER_OUTPUT;
        }
        Error::new(ErrorKind::Protocol, message)
    }

    fn end(&mut self, status: io::Result<ExitStatus>) -> AttemptEnd {
        let stderr = self.stderr.text(&self.invocation.secrets);
        let working_directory = self.invocation.working_directory.as_deref();
        let unclean_exit =
            exit::error_for(&status, &stderr, self.facts.progress, working_directory);
        let exit_status = status.ok();

        // After a bad line, or an exit that could not be seen, there is no telling what happened.
        let is_in_doubt = self.had_bad_line || exit_status.is_none();
        let reason = unclean_exit.as_ref().and_then(Error::reason);
        let failure = self.facts.failure.as_ref();
        let has_overflowed = failure.is_some_and(|error| resets_total(&error.to_string()));
        let report = match self.facts.completed {
            Some(total) if self.facts.findings.model_was_not_asked(total) => {
                UsageReport::NothingSpent
            }
            Some(total) => UsageReport::Total(total),
            None if has_overflowed => UsageReport::TotalReset,
            None if self.facts.progress.may_have_spent() || is_in_doubt => UsageReport::Missing,
            None if reason == Some(FailureReason::ThreadLocked) => {
                UsageReport::ThreadInUseElsewhere
            }
            None => UsageReport::NothingSpent,
        };

        AttemptEnd {
            unclean_exit,
            stderr: Some(stderr),
            exit_status,
            ..self.facts.end(self.measurement.finish(report))
        }
    }
}
