use crate::journal;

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
    /// Inside this module, errors are `anyhow`'s, for the sake of their context.
    pub(crate) fn from_internal(error: anyhow::Error) -> Self {
        let Some(outermost) = error.chain().next() else {
            return Self::Refused(error.to_string());
        };
        if let Some(error) = outermost.downcast_ref::<Self>() {
            return error.clone();
        }
        match (
            outermost.downcast_ref(),
            outermost.downcast_ref::<crate::Error>(),
        ) {
            (Some(journal::Error::Codex(error)), _) | (_, Some(error)) => {
                Self::Codex(error.clone())
            }
            (Some(error), _) => Self::Journal(error.clone()),
            (None, None) => Self::Refused(format!("{error:#}")),
        }
    }
}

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
