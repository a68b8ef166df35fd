//! The marks by which a turn's processes and files are recognized. `watchdog.sh` reads them too.
//!
//! A mark is a number of 19 digits: nine that name the client, a 1 if the tree may be spared or
//! else a 0, and nine that count the trees. A process inherits it in two ways:
//!
//! - As its soft `RLIMIT_LOCKS`, which Linux no longer enforces. This outlasts a daemon that
//!   overwrites, hides or clears its environment.
//! - In an environment variable. This is there from the first instant, and outlasts a program that
//!   sets the limit itself, such as a client that is nested in a turn.

use std::hash::{BuildHasher, RandomState};
use std::path::{self, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fmt, io, process};

/// How the name of every temp folder starts. The host's pid follows.
pub(super) const FOLDER_PREFIX: &str = "codex-supervisor-";

const NINE_DIGITS: u64 = 1_000_000_000;
const TEN_DIGITS: u64 = 10 * NINE_DIGITS;

/// Which of a process's marks a table goes by.
#[derive(Clone, Copy)]
pub(super) enum Level {
    Tree,
    /// The root of a tree sets this one, in a variable only, for some of its children.
    Subtree,
}

/// Names one process tree, which is a child and all that it starts, or one subtree of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Mark(u64);

impl Mark {
    #[cfg(target_os = "linux")]
    pub(super) fn number(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The marks of one client.
#[derive(Debug)]
pub(super) struct Marks {
    /// The name of the environment variable. The client's id is in it, so that nested clients
    /// keep theirs. It holds no KEY, SECRET or TOKEN, which the CLI can be told to drop.
    pub(super) variable: String,
    #[cfg(any(target_os = "linux", feature = "app-server"))]
    pub(super) subtree_variable: String,
    /// The first nine digits of each mark.
    pub(super) prefix: u64,
    pub(super) temp_dir: PathBuf,
    /// How the names of this client's temp folders start. The mark and a dot follow.
    pub(super) folder_prefix: String,
    count: AtomicU64,
}

impl Marks {
    pub(super) fn new() -> io::Result<Self> {
        // Not from a generator that the host could have seeded: two clients must never share an
        // id.
        let random = || RandomState::new().hash_one(process::id());
        let id = random();
        Ok(Self {
            variable: format!("CODEX_SUPERVISOR_{id:016X}"),
            #[cfg(any(target_os = "linux", feature = "app-server"))]
            subtree_variable: format!("CODEX_SUPERVISOR_{id:016X}_SUBTREE"),
            // Below 900,000,000, so that a program that takes the limit as signed reads it right.
            prefix: 100_000_000 + random() % 800_000_000,
            temp_dir: path::absolute(env::temp_dir())?,
            folder_prefix: format!("{FOLDER_PREFIX}{}-{id:016x}-", process::id()),
            count: AtomicU64::new(random() % NINE_DIGITS),
        })
    }

    /// The watchdog ends a tree that may be spared only while its temp folder exists.
    pub(super) fn next(&self, may_be_spared: bool) -> Mark {
        let count = self.count.fetch_add(1, Ordering::Relaxed) % NINE_DIGITS;
        Mark(self.prefix * TEN_DIGITS + u64::from(may_be_spared) * NINE_DIGITS + count)
    }

    /// The mark that this text spells, if it is one of this client's.
    #[cfg(target_os = "linux")]
    pub(super) fn parse(&self, text: &[u8]) -> Option<Mark> {
        let number: u64 = str::from_utf8(text).ok()?.parse().ok()?;
        (number / TEN_DIGITS == self.prefix).then_some(Mark(number))
    }
}
