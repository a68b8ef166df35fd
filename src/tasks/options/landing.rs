//! How a run puts its completed tasks on one branch.

const DEFAULT_ROUNDS: u32 = 2;

/// A branch that is to have every completed task as one commit, and only ever a tip that has passed a check.
///
/// The tasks land once none is left to run, in the order of [`after`](crate::tasks::Task::after) and then of the
/// list. One that conflicts, or that breaks the check, goes back to its own agent. Each gives its
/// [result](crate::tasks::TaskResult::landed) once more. With several repositories, each gets such a branch.
///
/// ```
/// use codex_supervisor::tasks::{Landing, RunOptions};
///
/// let options = RunOptions::new().state("state").land(Landing::new("all").check("cargo test"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Landing {
    pub(crate) branch: String,
    pub(crate) onto: Option<String>,
    pub(crate) check: Option<String>,
    pub(crate) setup: Option<String>,
    pub(crate) rounds: u32,
    pub(crate) signs: Option<bool>,
    pub(crate) signs_off: Option<bool>,
}

impl Landing {
    /// The branch must not exist, unless the run's state folder has made it and nobody has moved it since.
    pub fn new(branch: impl Into<String>) -> Self {
        Self {
            branch: branch.into(),
            onto: None,
            check: None,
            setup: None,
            rounds: DEFAULT_ROUNDS,
            signs: None,
            signs_off: None,
        }
    }

    /// Where the branch starts. The default is the present tip of the branch that the first run started from.
    pub fn onto(mut self, reference: impl Into<String>) -> Self {
        self.onto = Some(reference.into());
        self
    }

    /// The shell command that a tip has to pass. It runs as a task's check does. It is needed unless all
    /// tasks have one and the same check, and that comes from no template with a placeholder.
    pub fn check(mut self, command: impl Into<String>) -> Self {
        self.check = Some(command.into());
        self
    }

    /// The [set-up](crate::tasks::Task::setup) for that check. The default is each of the tasks' set-ups once.
    pub fn setup(mut self, command: impl Into<String>) -> Self {
        self.setup = Some(command.into());
        self
    }

    /// How often a task may go back to its agent. The default is 2, and 0 leaves it out at once.
    pub fn rounds(mut self, rounds: u32) -> Self {
        self.rounds = rounds;
        self
    }

    /// Whether its commits are signed. The default is Git's `commit.gpgSign`.
    pub fn sign(mut self, signs: bool) -> Self {
        self.signs = Some(signs);
        self
    }

    /// Whether its commits end in a `Signed-off-by` line. The default is Git's `format.signOff`.
    pub fn sign_off(mut self, signs_off: bool) -> Self {
        self.signs_off = Some(signs_off);
        self
    }
}
