//! The names by which a turn's processes and files are recognized. `watchdog.sh` reads them too.

use std::hash::{BuildHasher, RandomState};
use std::num::ParseIntError;
use std::path::{self, PathBuf};
use std::str::FromStr;
use std::{env, fmt, io, process};

/// How the name of every temp folder starts. The host's pid follows.
pub(super) const FOLDER_PREFIX: &str = "codex-supervisor-";

/// The names of one runtime.
#[derive(Clone, Debug)]
pub(super) struct Marker {
    /// The variable that each descendant inherits. The runtime's id is in the name, so that nested runtimes
    /// keep theirs. It has no KEY, SECRET or TOKEN in it, which the CLI can be told to drop.
    pub(super) variable: String,
    pub(super) temp_dir: PathBuf,
    pub(super) folder_prefix: String,
}

impl Marker {
    pub(super) fn new() -> io::Result<Self> {
        // Not from a generator that the host could have seeded: two runtimes must never share an id.
        let id = RandomState::new().hash_one(process::id());
        Ok(Self {
            variable: format!("CODEX_SUPERVISOR_{id:016X}"),
            temp_dir: path::absolute(env::temp_dir())?,
            folder_prefix: format!("{FOLDER_PREFIX}{}-{id:016x}-", process::id()),
        })
    }
}

/// The marker's value, which names one child and its descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Family {
    pub(super) number: u64,
    /// The watchdog ends such a family only while its temp folder exists.
    pub(super) may_be_spared: bool,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.may_be_spared { "k" } else { "" }, self.number)
    }
}

impl FromStr for Family {
    type Err = ParseIntError;

    fn from_str(value: &str) -> Result<Self, Self::Err> {
        Ok(Self { number: value.trim_start_matches('k').parse()?, may_be_spared: value.starts_with('k') })
    }
}
