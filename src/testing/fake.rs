use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use tempfile::TempDir;

use super::call::Call;
use super::records::{CALLS, HOME_VARIABLE, QUEUE, THREADS, sorted_files, write_atomically};
use super::script::Script;
use crate::CodexOptions;

/// Directs the processes of a fake CLI, and records how they were called. Dropping it removes its
/// temp folder.
///
/// A process plays the oldest [pushed](Self::push) script that is left. If there is none, it plays
/// the script in its [prompt](Script::to_prompt), and failing that it answers with the prompt
/// itself. As an app-server, it does the same for each turn.
#[derive(Debug)]
pub struct Fake {
    program: PathBuf,
    home: TempDir,
    pushed: AtomicU64,
}

impl Fake {
    /// `program` is an executable that calls [`fake_main`](super::fake_main).
    ///
    /// # Errors
    ///
    /// If the temp folder cannot be made.
    pub fn new(program: impl Into<PathBuf>) -> io::Result<Self> {
        let home = TempDir::with_prefix("codex-fake-")?;
        for name in [QUEUE, CALLS, THREADS] {
            fs::create_dir(home.path().join(name))?;
        }
        Ok(Self {
            program: program.into(),
            home,
            pushed: AtomicU64::new(0),
        })
    }

    /// Options that run this fake.
    pub fn codex_options(&self) -> CodexOptions {
        CodexOptions::new()
            .codex_path(&self.program)
            .env(HOME_VARIABLE, self.home.path())
    }

    /// The variable that ties a process to this fake, for an orchestrator that runs as a process of
    /// its own.
    pub fn env(&self) -> (&str, &Path) {
        (HOME_VARIABLE, self.home.path())
    }

    /// Queues a script for one process.
    ///
    /// # Errors
    ///
    /// If it cannot be written.
    pub fn push(&self, script: &Script) -> io::Result<()> {
        let number = self.pushed.fetch_add(1, Ordering::Relaxed);
        // The padding makes the names sort in the order in which the scripts were pushed.
        let name = Path::new(QUEUE).join(format!("{number:020}"));
        write_atomically(self.home.path(), &name, &script.to_json())
    }

    /// The processes so far, in the order in which they started.
    ///
    /// # Errors
    ///
    /// If the records cannot be read.
    pub fn calls(&self) -> io::Result<Vec<Call>> {
        let mut calls = Vec::new();
        for path in sorted_files(&self.home.path().join(CALLS))? {
            let json = fs::read(path)?;
            calls.push(serde_json::from_slice(&json)?);
        }
        Ok(calls)
    }
}
