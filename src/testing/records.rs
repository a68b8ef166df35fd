//! The files through which a [`Fake`](super::Fake) and its processes talk.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use std::{env, fs, io, process};

use serde_json::json;

use super::call::Call;
use super::script::Script;

/// Tells the fake's processes where their `Fake` keeps its files.
pub(super) const HOME_VARIABLE: &str = "CODEX_FAKE_HOME";
/// The folder of pushed scripts that no process has taken yet.
pub(super) const QUEUE: &str = "queue";
/// The folder with each [`Call`].
pub(super) const CALLS: &str = "calls";
/// The folder with the number of model responses that each thread has paid for.
pub(super) const THREADS: &str = "threads";

/// A process's view of the files. Without a `Fake`, no call or thread is recorded.
pub(super) struct Records {
    home: Option<PathBuf>,
}

impl Records {
    pub(super) fn open() -> Self {
        Self {
            home: env::var_os(HOME_VARIABLE).map(PathBuf::from),
        }
    }

    /// Removes the oldest script from the queue and returns it.
    pub(super) fn take_queued(&self) -> io::Result<Option<Script>> {
        let Some(home) = &self.home else {
            return Ok(None);
        };
        for path in sorted_files(&home.join(QUEUE))? {
            // Several processes may read the same script. The one that removes the file plays it.
            if let Ok(json) = fs::read(&path)
                && fs::remove_file(&path).is_ok()
            {
                let script = serde_json::from_slice(&json)?;
                return Ok(Some(script));
            }
        }
        Ok(None)
    }

    pub(super) fn save_call(&self, name: &str, call: &Call) -> io::Result<()> {
        self.save(CALLS, name, json!(call))
    }

    /// It is 0 for a thread of which there is no record.
    pub(super) fn responses_of(&self, thread_id: &str) -> u64 {
        let Some(home) = &self.home else {
            return 0;
        };
        let path = home.join(THREADS).join(file_name(thread_id));
        let text = fs::read_to_string(path).unwrap_or_default();
        text.parse().unwrap_or(0)
    }

    /// Returns the thread's new count.
    pub(super) fn add_response(&self, thread_id: &str) -> io::Result<u64> {
        let responses = self.responses_of(thread_id) + 1;
        self.save(THREADS, &file_name(thread_id), responses)?;
        Ok(responses)
    }

    /// A fork inherits the usage of the thread that it was forked from.
    pub(super) fn fork(&self, source: &str, fork: &str) -> io::Result<()> {
        self.save(THREADS, &file_name(fork), self.responses_of(source))
    }

    fn save(&self, folder: &str, name: &str, content: impl ToString) -> io::Result<()> {
        let Some(home) = &self.home else {
            return Ok(());
        };
        write_atomically(home, &Path::new(folder).join(name), &content.to_string())
    }
}

/// A name for a call, a thread or a turn. Names sort in the order in which they were made.
pub(super) fn unique_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("{}-{}-{count}", since_epoch.as_nanos(), process::id())
}

fn file_name(thread_id: &str) -> String {
    format!("id-{}", thread_id.to_lowercase().replace('/', "_"))
}

/// Writes a file so that no reader sees half of it.
pub(super) fn write_atomically(home: &Path, name: &Path, content: &str) -> io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(home)?;
    fs::write(&draft, content)?;
    draft
        .persist(home.join(name))
        .map_err(|failure| failure.error)?;
    Ok(())
}

pub(super) fn sorted_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        files.push(entry?.path());
    }
    files.sort();
    Ok(files)
}
