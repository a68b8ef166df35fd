use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fmt, fs, io, process};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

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

/// How one process of the fake was called, or one turn of it as an app-server. `Debug` leaves out
/// the environment.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// Its pid.
    pub process_id: u32,
    /// Its arguments, without the program.
    pub args: Vec<String>,
    /// Its environment.
    pub env: BTreeMap<String, String>,
    /// The prompt, once it has read that.
    pub prompt: Option<String>,
    /// The output schema.
    pub schema: Option<Value>,
    /// The texts that the turn has been steered with.
    #[serde(default)]
    pub corrections: Vec<String>,
    /// For a turn of an app-server, `resume` or `fork` and the thread's id.
    #[serde(default)]
    pub(super) origin: Option<(String, String)>,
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

impl Call {
    pub(super) fn of_this_process() -> Self {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        Self {
            process_id: process::id(),
            args: env::args_os().skip(1).map(text).collect(),
            env: env::vars_os()
                .map(|(key, value)| (text(key), text(value)))
                .collect(),
            prompt: None,
            schema: None,
            corrections: Vec::new(),
            origin: None,
        }
    }

    /// The values of a flag, such as `--model`, in order.
    pub fn values_of(&self, flag: &str) -> Vec<&str> {
        let flags = self.args.iter().take_while(|arg| *arg != "--");
        flags
            .filter_map(|arg| arg.strip_prefix(flag)?.strip_prefix('='))
            .collect()
    }

    /// The thread that it was asked to resume.
    pub fn resumed(&self) -> Option<&str> {
        self.thread_id_after("resume")
    }

    /// The thread that it was asked to fork.
    pub fn forked(&self) -> Option<&str> {
        self.thread_id_after("fork")
    }

    /// Finds `<command> -- <thread id>` among the arguments, and returns the id.
    fn thread_id_after(&self, command: &str) -> Option<&str> {
        if let Some((how, id)) = &self.origin {
            return (how == command).then_some(id);
        }
        self.args
            .windows(3)
            .find(|args| args[0] == command && args[1] == "--")
            .map(|args| args[2].as_str())
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("args", &self.args)
            .field("prompt", &self.prompt)
            .finish_non_exhaustive()
    }
}
