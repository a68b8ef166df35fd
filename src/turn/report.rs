//! What an attempt came to.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::clock;
use super::stop::StopReason;
use crate::error::{Error, ErrorKind, Result};
use crate::process::Exit;
use crate::protocol::{Event, Item, Usage};
use crate::reason::FailureReason;
use crate::secrets::shorten;
use crate::shortage::Shortage;

const MAX_MESSAGE_CHARS: usize = 2000;
/// On resuming, on forking, and for a thread whose CLI was killed while it wrote the first line of
/// its file.
const NO_SUCH_THREAD: [&str; 3] = ["no rollout found", "Session not found", ".jsonl is empty"];
/// How the CLI, Node.js and the shells say that they could not start. "Too many open files" is not
/// among them, because that limit is each process's own and waiting would not help.
const SHORTAGES: [(&str, Shortage); 9] = [
    ("Resource temporarily unavailable", Shortage::Processes),
    ("Cannot fork", Shortage::Processes),
    ("EAGAIN", Shortage::Processes),
    ("uv_thread_create", Shortage::Processes),
    ("Cannot allocate memory", Shortage::Memory),
    ("(os error 12)", Shortage::Memory),
    ("memory allocation of", Shortage::Memory),
    ("ENOMEM", Shortage::Memory),
    ("Too many open files in system", Shortage::SystemFiles),
];

/// What the events of an attempt have said so far.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    pub(crate) items: Vec<Item>,
    pub(crate) final_response: String,
    /// The thread's total, from `turn.completed`.
    pub(crate) thread_usage: Option<Usage>,
    pub(crate) turn_started: bool,
    /// The model answered or failed, so the CLI has surely saved the thread and the prompt.
    pub(crate) model_reached: bool,
    failure: Option<String>,
    last_notice: Option<String>,
}

impl Seen {
    pub(super) fn record(&mut self, event: &Event, keep_items: bool) {
        match clock::notice(event) {
            Some(notice) => self.last_notice = Some(shorten(notice, MAX_MESSAGE_CHARS)),
            None => self.model_reached |= event.item().is_some(),
        }
        match event {
            Event::TurnStarted => self.turn_started = true,
            Event::TurnCompleted { usage } => self.thread_usage = Some(*usage),
            Event::TurnFailed { message } => self.failure = Some(message.clone()),
            Event::ItemCompleted { item } => {
                if let Item::AgentMessage(message) = item {
                    self.final_response.clone_from(&message.text);
                }
                self.items.extend(keep_items.then(|| item.clone()));
            }
            _ => {}
        }
        self.model_reached |= self.turn_ended();
    }

    pub(super) fn turn_ended(&self) -> bool {
        self.thread_usage.is_some() || self.failure.is_some()
    }
}

#[derive(Debug)]
pub(crate) struct Report {
    /// On success, the thread's total.
    pub(crate) result: Result<Usage>,
    pub(crate) seen: Seen,
}

impl Report {
    /// An attempt whose child never ran, or whose actor crashed.
    pub(crate) fn failed(error: Error) -> Self {
        Self {
            result: Err(error),
            seen: Seen::default(),
        }
    }

    /// `dismissed` says that we ended a child that lingered, so that how it exited means nothing.
    pub(super) fn judge(seen: Seen, stop: Option<StopReason>, dismissed: bool, exit: Exit) -> Self {
        let result = match (stop, &seen.failure, &exit.status) {
            (Some(stop), ..) => Err(stop.into_error(seen.last_notice.as_deref())),
            (None, Some(message), _) => Err(Error::new(
                ErrorKind::TurnFailed,
                shorten(message, MAX_MESSAGE_CHARS),
            )
            .with(|error| error.reason = FailureReason::of(message))),
            (None, None, Err(cause)) => Err(Error::new(
                ErrorKind::Internal,
                format!(
                    "cannot learn how codex exited ({cause}): does the host ignore SIGCHLD, or reap every child?"
                ),
            )),
            (None, None, Ok(status)) if !status.success() && !dismissed => {
                Err(exit_error(*status, &exit.stderr, &seen))
            }
            (None, None, Ok(_)) => seen.thread_usage.ok_or_else(|| {
                Error::new(
                    ErrorKind::Incomplete,
                    "codex exited without completing the turn",
                )
            }),
        };
        let result = result.map_err(|error| {
            error.with(|error| {
                (error.exit_status, error.stderr) = (exit.status.ok(), Some(exit.stderr))
            })
        });
        Self { result, seen }
    }

    pub(crate) fn reason(&self) -> Option<FailureReason> {
        self.result.as_ref().err()?.reason()
    }

    /// Whether a resumed thread would have the prompt in its history. A CLI that is killed early
    /// loses it.
    pub(crate) fn prompt_arrived(&self) -> bool {
        let killed = self.result.as_ref().is_err_and(|error| {
            error
                .exit_status()
                .is_none_or(|exit| exit.signal().is_some())
        });
        self.seen.model_reached || (self.seen.turn_started && !killed)
    }

    /// Whether the model may have been called. After a bad line or a crash, there is no telling.
    pub(crate) fn may_have_spent(&self) -> bool {
        let blind =
            |error: &Error| matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Internal);
        self.seen.turn_started || self.seen.model_reached || self.result.as_ref().is_err_and(blind)
    }
}

/// A CLI that fails to start prints no events, and explains itself on stderr among its logs.
fn exit_error(status: ExitStatus, stderr: &str, seen: &Seen) -> Error {
    let logs = stderr.split("Stack backtrace:").next().unwrap_or_default();
    let lines = || {
        logs.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("Reading prompt"))
    };
    let explanation = lines()
        .rfind(|line| line.starts_with("Error") || line.starts_with("error"))
        .or(lines().next_back());
    let message = match explanation {
        Some(line) => format!(
            "codex ended with {status}: {}",
            shorten(line, MAX_MESSAGE_CHARS)
        ),
        None => format!("codex ended with {status}"),
    };
    if seen.turn_started || seen.model_reached {
        Error::new(ErrorKind::Exit, message)
    } else if NO_SUCH_THREAD.iter().any(|phrase| logs.contains(phrase)) {
        Error::new(ErrorKind::ThreadNotFound, message)
    } else {
        let locked = lines().find_map(|line| {
            FailureReason::of(line).filter(|&reason| reason == FailureReason::ThreadLocked)
        });
        let shortage = SHORTAGES
            .iter()
            .find(|(phrase, _)| logs.contains(phrase))
            .map(|&(_, shortage)| shortage);
        Error::new(ErrorKind::Exit, message).with(|error| {
            error.reason = locked;
            error.shortage = shortage;
        })
    }
}
