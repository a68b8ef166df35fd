use std::fmt;

use crate::{ErrorKind, journal};

/// A result whose error is that of [`tasks`](super).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a list cannot be read or run. A task that fails is a [`TaskResult`](super::TaskResult), and
/// no error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The list, the options or the repository cannot be used. The text has a line for each problem.
    #[error("{0}")]
    Refused(String),
    /// The state folder cannot be used.
    #[error(transparent)]
    Journal(journal::Error),
    /// The client cannot start, or refuses an option.
    #[error(transparent)]
    Codex(crate::Error),
}

impl Error {
    /// What went wrong, to match on. A refusal is [`ErrorKind::InvalidInput`], and the others have
    /// the kind of the error inside them.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused(_) => ErrorKind::InvalidInput,
            Self::Journal(error) => error.kind(),
            Self::Codex(error) => error.kind(),
        }
    }

    /// The fault is in what the user has asked for. The text has all of the cause's context.
    pub(crate) fn refused(cause: impl fmt::Display) -> Self {
        Self::Refused(format!("{cause:#}"))
    }
}

impl From<journal::Error> for Error {
    fn from(error: journal::Error) -> Self {
        match error {
            journal::Error::Codex(error) => Self::Codex(error),
            error => Self::Journal(error),
        }
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Codex(error)
    }
}

/// Returns [`Error::Refused`] with that message, unless the condition holds.
macro_rules! refuse_unless {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::tasks::error::Error::Refused(format!($($message)+)));
        }
    };
}
pub(crate) use refuse_unless;

/// Why a step of a task has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StepError {
    /// It fails that task alone.
    #[error(transparent)]
    Task(#[from] crate::Error),
    /// It ends the run.
    #[error(transparent)]
    Journal(#[from] journal::Error),
}

pub(crate) type StepResult<T = ()> = Result<T, StepError>;

/// Gathers what is wrong with a list, so that it can all be put right at once.
#[derive(Default)]
pub(crate) struct Problems(Vec<String>);

impl Problems {
    /// No more than this many are reported.
    pub(crate) const MAX: usize = 20;

    /// It fails once there are enough.
    pub(crate) fn add(&mut self, problem: String) -> anyhow::Result<()> {
        self.0.push(problem);
        if self.0.len() < Self::MAX {
            return Ok(());
        }
        self.0.push("and perhaps more".into());
        self.check()
    }

    /// It fails if there is any.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.0.is_empty(), "{}", self.0.join("\n"));
        Ok(())
    }
}
