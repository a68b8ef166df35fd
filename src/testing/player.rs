//! The process of the fake CLI, which plays one script.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::fake::{CALLS, Call, HOME_VARIABLE, QUEUE, THREADS, sorted_files, write_atomically};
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
    match result {
        Ok(code) => code,
        Err(cause) => {
            let _ = writeln!(io::stderr(), "Error: the fake CLI failed: {cause}");
            ExitCode::from(101)
        }
    }
}

struct Player {
    /// The folder of the [`Fake`](super::Fake). Without one, no call or thread is recorded.
    home: Option<PathBuf>,
    /// Names the record of this call, and the thread if it is new. Names are unique, and sort in
    /// the order in which the processes started.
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
        let text = |text: OsString| text.to_string_lossy().into_owned();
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
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("{}-{}", since_epoch.as_nanos(), process::id());
        Ok(Self {
            home: env::var_os(HOME_VARIABLE).map(PathBuf::from),
            name,
            call,
            obeys_signals,
        })
    }

    fn play(mut self) -> io::Result<ExitCode> {
        let script = match self.take_queued()? {
            Some(script) => {
                self.save_call()?;
                script
            }
            None => Script::from_prompt(self.prompt()?)?,
        };
        for step in script.0 {
            match step {
                Step::Announce => self.announce()?,
                Step::Complete => self.complete()?,
                Step::Stdout(text, times) => repeat(io::stdout(), &text, times)?,
                Step::Stderr(text, times) => repeat(io::stderr(), &text, times)?,
                Step::Shell(command) => {
                    Command::new("/bin/sh").args(["-c", &command]).status()?;
                }
                Step::Sleep(duration) => thread::sleep(duration),
                Step::WaitFor(path) => wait_for(&path),
                Step::IgnoreSignals => self.obeys_signals.store(false, Ordering::SeqCst),
                Step::Exit(code) => return Ok(code.into()),
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Removes the oldest script from the queue and returns it.
    fn take_queued(&self) -> io::Result<Option<Script>> {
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

    /// Returns the prompt. The first call reads it from stdin and records it.
    fn prompt(&mut self) -> io::Result<&str> {
        if self.call.prompt.is_none() {
            self.call.prompt = Some(io::read_to_string(io::stdin())?);
            self.save_call()?;
        }
        Ok(self.call.prompt.as_deref().unwrap_or_default())
    }

    fn thread_id(&self) -> &str {
        self.call.resumed().unwrap_or(&self.name)
    }

    fn announce(&mut self) -> io::Result<()> {
        self.prompt()?;
        if let Some(source) = self.call.forked() {
            // A fork inherits the usage of the thread that it was forked from.
            self.save_turns(self.turns_of(source))?;
        }
        let event = json!({"type": "thread.started", "thread_id": self.thread_id()});
        writeln!(io::stdout(), "{event}")
    }

    fn complete(&self) -> io::Result<()> {
        let turns = self.turns_of(self.thread_id()) + 1;
        self.save_turns(turns)?;
        let usage = json!({"input_tokens": 100 * turns, "output_tokens": 10 * turns});
        let event = json!({"type": "turn.completed", "usage": usage});
        writeln!(io::stdout(), "{event}")
    }

    /// Returns how many turns a thread has completed, or 0 if there is no record of it.
    fn turns_of(&self, thread_id: &str) -> u64 {
        let Some(home) = &self.home else {
            return 0;
        };
        let path = home.join(THREADS).join(file_name(thread_id));
        let text = fs::read_to_string(path).unwrap_or_default();
        text.parse().unwrap_or(0)
    }

    fn save_turns(&self, turns: u64) -> io::Result<()> {
        self.save(THREADS, &file_name(self.thread_id()), turns)
    }

    fn save_call(&self) -> io::Result<()> {
        self.save(CALLS, &self.name, json!(self.call))
    }

    fn save(&self, folder: &str, name: &str, content: impl ToString) -> io::Result<()> {
        let Some(home) = &self.home else {
            return Ok(());
        };
        write_atomically(home, &Path::new(folder).join(name), &content.to_string())
    }
}

fn file_name(thread_id: &str) -> String {
    format!("id-{}", thread_id.to_lowercase().replace('/', "_"))
}

fn repeat(mut out: impl Write, text: &str, times: u64) -> io::Result<()> {
    for _ in 0..times {
        out.write_all(text.as_bytes())?;
        out.flush()?;
    }
    Ok(())
}

fn wait_for(path: &Path) {
    while !path.exists() {
        thread::sleep(Duration::from_millis(2));
    }
}
