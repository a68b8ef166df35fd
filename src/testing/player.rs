//! The fake's own process.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::fake::{CALLS, Call, HOME_VARIABLE, QUEUE, THREADS, publish, sorted_files};
use super::mcp;
use super::script::{Script, Step};

/// The whole `main` of a fake CLI. Unlike the rest of this crate, it prints and handles signals.
///
/// Called with the single argument `mcp`, it is an MCP server instead, with one read-only tool:
/// `echo`.
pub fn fake_main() -> ExitCode {
    let result = if env::args_os().skip(1).eq(["mcp"]) {
        mcp::serve()
    } else {
        Player::new().and_then(Player::play)
    };
    result.unwrap_or_else(|cause| {
        let _ = writeln!(io::stderr(), "Error: the fake CLI failed: {cause}");
        ExitCode::from(101)
    })
}

struct Player {
    /// Without one, nothing is recorded or remembered.
    home: Option<PathBuf>,
    /// Unique, and in the order of starting.
    name: String,
    call: Call,
    obeys_signals: Arc<AtomicBool>,
}

impl Player {
    fn new() -> io::Result<Self> {
        let obeys_signals = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(signal, 1, obeys_signals.clone())?;
        }
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let mut call = Call {
            process_id: process::id(),
            args: env::args_os().skip(1).map(text).collect(),
            env: env::vars_os()
                .map(|(key, value)| (text(key), text(value)))
                .collect(),
            prompt: None,
            schema: None,
        };
        if let Some(path) = call.values_of("--output-schema").first() {
            call.schema = serde_json::from_slice(&fs::read(path)?)?;
        }
        let name = format!(
            "{}-{}",
            SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_nanos(),
            process::id()
        );
        Ok(Self {
            home: env::var_os(HOME_VARIABLE).map(PathBuf::from),
            name,
            call,
            obeys_signals,
        })
    }

    fn play(mut self) -> io::Result<ExitCode> {
        let script = match self.take_queued()? {
            Some(script) => self
                .save(CALLS, &self.name, json!(self.call))
                .map(|()| script)?,
            None => Script::from_prompt(self.prompt()?)?,
        };
        for step in script.0 {
            match step {
                Step::Announce => self.announce()?,
                Step::Complete => self.complete()?,
                Step::Stdout(text, times) => repeat(io::stdout(), &text, times)?,
                Step::Stderr(text, times) => repeat(io::stderr(), &text, times)?,
                Step::Shell(command) => {
                    drop(Command::new("/bin/sh").args(["-c", &command]).status()?)
                }
                Step::Sleep(duration) => thread::sleep(duration),
                Step::WaitFor(path) => wait_for(&path),
                Step::IgnoreSignals => self.obeys_signals.store(false, Ordering::SeqCst),
                Step::Exit(code) => return Ok(code.into()),
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn take_queued(&self) -> io::Result<Option<Script>> {
        let Some(home) = &self.home else {
            return Ok(None);
        };
        // Of several processes that read a script, only one can remove it.
        let take = |path: PathBuf| {
            fs::read(&path)
                .ok()
                .filter(|_| fs::remove_file(&path).is_ok())
        };
        let taken = sorted_files(&home.join(QUEUE))?.into_iter().find_map(take);
        Ok(taken
            .map(|json| serde_json::from_slice(&json))
            .transpose()?)
    }

    fn prompt(&mut self) -> io::Result<&str> {
        if self.call.prompt.is_none() {
            self.call.prompt = Some(io::read_to_string(io::stdin())?);
            self.save(CALLS, &self.name, json!(self.call))?;
        }
        Ok(self.call.prompt.as_deref().unwrap_or_default())
    }

    fn thread_id(&self) -> &str {
        self.call.resumed().unwrap_or(&self.name)
    }

    fn announce(&mut self) -> io::Result<()> {
        self.prompt()?;
        if let Some(source) = self.call.forked() {
            self.save(THREADS, &file_name(self.thread_id()), self.turns_of(source))?;
        }
        writeln!(
            io::stdout(),
            "{}",
            json!({"type": "thread.started", "thread_id": self.thread_id()})
        )
    }

    fn complete(&self) -> io::Result<()> {
        let turns = self.turns_of(self.thread_id()) + 1;
        self.save(THREADS, &file_name(self.thread_id()), turns)?;
        let usage = json!({"input_tokens": 100 * turns, "output_tokens": 10 * turns});
        writeln!(
            io::stdout(),
            "{}",
            json!({"type": "turn.completed", "usage": usage})
        )
    }

    fn turns_of(&self, thread_id: &str) -> u64 {
        let read = |home: &PathBuf| {
            fs::read_to_string(home.join(THREADS).join(file_name(thread_id)))
                .ok()?
                .parse()
                .ok()
        };
        self.home.as_ref().and_then(read).unwrap_or_default()
    }

    fn save(&self, folder: &str, name: &str, content: impl ToString) -> io::Result<()> {
        self.home.as_ref().map_or(Ok(()), |home| {
            publish(home, &Path::new(folder).join(name), &content.to_string())
        })
    }
}

fn file_name(thread_id: &str) -> String {
    format!("id-{}", thread_id.to_lowercase().replace('/', "_"))
}

fn repeat(mut out: impl Write, text: &str, times: u64) -> io::Result<()> {
    (0..times).try_for_each(|_| out.write_all(text.as_bytes()).and_then(|()| out.flush()))
}

fn wait_for(path: &Path) {
    while !path.exists() {
        thread::sleep(Duration::from_millis(2));
    }
}
