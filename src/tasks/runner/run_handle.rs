//! The handle by which a program gives commands to a run in its own process.

use std::num::NonZero;

use tokio::sync::{mpsc, oneshot, watch};

use crate::tasks::control::{Command, Effect};
use crate::tasks::error::{Error, Result};
use crate::tasks::spec::Task;
use crate::tasks::store::TaskCommand;

/// What a handle asks of its run.
pub(super) enum Request {
    Command(Command),
    Add(Vec<Task>),
}

pub(super) type ReplySender = oneshot::Sender<Result<Effect>>;

/// Adds tasks to a [`Runner`](crate::tasks::Runner) and gives it commands. Cheap to clone.
///
/// While a handle lives, the run stays open when it has nothing to do, and so does the stream of its results.
/// It ends once the last handle is dropped and all tasks have ended, or once it starts no more tasks: after a
/// drain, an interrupt or a [halt](crate::tasks::Runner::halt_cause).
///
/// Its methods work under any async runtime, and return once the command is on disk. They fail as
/// [`Error::Refused`] for a bad or unknown task and after the run's end, and as [`Error::Journal`].
/// A command that has been sent is carried out even if its future is dropped.
#[derive(Clone, Debug)]
pub struct RunHandle {
    pub(super) requests: mpsc::UnboundedSender<(Request, ReplySender)>,
    /// The run stays open while any handle has such a receiver.
    pub(super) _keeps_open: watch::Receiver<()>,
}

#[expect(clippy::missing_errors_doc, reason = "the type lists them")]
impl RunHandle {
    /// Adds all of these tasks, or none. They may come after each other, and after any that the run has.
    ///
    /// A task is code, so the state folder keeps only its record. After a restart, add it again: it then goes on,
    /// or gives its stored result, as if it had been in the list. A name that this run has already is refused,
    /// and so is any task on a cluster.
    pub async fn add(&self, tasks: impl IntoIterator<Item = Task>) -> Result<Effect> {
        self.ask(Request::Add(tasks.into_iter().collect())).await
    }

    /// As [`Controller::cancel`](crate::tasks::Controller::cancel).
    pub async fn cancel(&self, name: &str) -> Result<Effect> {
        self.give_to_task(name, TaskCommand::Cancel).await
    }

    /// As [`Controller::send`](crate::tasks::Controller::send). It needs a state folder.
    pub async fn send(&self, name: &str, prompt: impl Into<String>) -> Result<Effect> {
        self.give_to_task(name, TaskCommand::send(prompt.into()))
            .await
    }

    /// As [`Controller::redo`](crate::tasks::Controller::redo). It needs a state folder.
    pub async fn redo(&self, name: &str) -> Result<Effect> {
        self.give_to_task(name, TaskCommand::Redo).await
    }

    /// As [`Controller::set_jobs`](crate::tasks::Controller::set_jobs).
    pub async fn set_jobs(&self, jobs: NonZero<usize>) -> Result<Effect> {
        self.ask(Request::Command(Command::Jobs(jobs))).await
    }

    /// As [`Controller::drain`](crate::tasks::Controller::drain).
    pub async fn drain(&self) -> Result<Effect> {
        self.ask(Request::Command(Command::Drain)).await
    }

    async fn give_to_task(&self, name: &str, command: TaskCommand) -> Result<Effect> {
        let name = name.to_owned();
        self.ask(Request::Command(Command::ForTask { name, command }))
            .await
    }

    async fn ask(&self, request: Request) -> Result<Effect> {
        let (answer, answered) = oneshot::channel();
        let _ = self.requests.send((request, answer));
        answered
            .await
            .map_err(|_| Error::refused("the run has ended"))?
    }
}
