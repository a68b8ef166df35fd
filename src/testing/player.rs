//! The fake CLI as `codex exec`, which plays one script.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::call::Call;
use super::records::{Records, unique_name};
use super::script::{LiveStep, Script, Step};

pub(super) struct Player {
    records: Records,
    /// Names the record of this call, and the thread if it is new.
    name: String,
    call: Call,
    obeys_signals: Arc<AtomicBool>,
}

impl Player {
    pub(super) fn new() -> io::Result<Self> {
        let obeys_signals = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(signal, 1, obeys_signals.clone())?;
        }
        let mut call = Call::of_this_process();
        if let Some(path) = call.values_of("--output-schema").first() {
            call.schema = serde_json::from_slice(&fs::read(path)?)?;
        }
        Ok(Self {
            records: Records::open(),
            name: unique_name(),
            call,
            obeys_signals,
        })
    }

    pub(super) fn play(mut self) -> io::Result<ExitCode> {
        let script = match self.records.take_queued()? {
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
                Step::Live(LiveStep::UseTokens) => {
                    self.records.add_response(self.thread_id())?;
                }
                Step::Live(_) => {}
            }
        }
        Ok(ExitCode::SUCCESS)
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
            self.records.fork(source, self.thread_id())?;
        }
        let event = json!({"type": "thread.started", "thread_id": self.thread_id()});
        writeln!(io::stdout(), "{event}")
    }

    fn complete(&self) -> io::Result<()> {
        let responses = self.records.add_response(self.thread_id())?;
        let usage = json!({"input_tokens": 100 * responses, "output_tokens": 10 * responses});
        let event = json!({"type": "turn.completed", "usage": usage});
        writeln!(io::stdout(), "{event}")
    }

    fn save_call(&self) -> io::Result<()> {
        self.records.save_call(&self.name, &self.call)
    }
}

pub(super) fn repeat(mut out: impl Write, text: &str, times: u64) -> io::Result<()> {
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
