//! One turn of the fake app-server.

use std::io::{self, Write};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::translate;
use super::wire::{notify, print, text_of, token_usage};
use crate::testing::call::Call;
use crate::testing::player::repeat;
use crate::testing::records::{Records, unique_name};
use crate::testing::script::{LiveStep, Script, Step};

/// How often a condition is checked that no signal announces.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What the client sends to a turn.
pub(super) enum Signal {
    Interrupt,
    Correction(Value),
    Reply(Value),
}

pub(super) struct Turn {
    /// It names the record of the call too.
    pub(super) id: String,
    thread_id: String,
    env: Value,
    call: Call,
    records: Records,
    signals: Receiver<Signal>,
    obeys_interrupts: bool,
    has_ended: bool,
    corrections_awaited: usize,
    reply: Option<Value>,
    /// What the script has printed of a line.
    unfinished_line: String,
}

impl Turn {
    pub(super) fn new(thread_id: &str, env: Value, call: Call, signals: Receiver<Signal>) -> Self {
        Self {
            id: unique_name(),
            thread_id: thread_id.to_owned(),
            env,
            call,
            records: Records::open(),
            signals,
            obeys_interrupts: true,
            has_ended: false,
            corrections_awaited: 0,
            reply: None,
            unfinished_line: String::new(),
        }
    }

    pub(super) fn start(mut self) -> io::Result<()> {
        self.records.save_call(&self.id, &self.call)?;
        let script = match self.records.take_queued()? {
            Some(script) => script,
            None => Script::from_prompt(self.call.prompt.as_deref().unwrap_or_default())?,
        };
        thread::Builder::new().spawn(move || match self.play(script) {
            _ if self.has_ended => {}
            Ok(code) => process::exit(code.into()),
            Err(cause) => {
                let _ = writeln!(io::stderr(), "Error: the fake CLI failed: {cause}");
                process::exit(101);
            }
        })?;
        Ok(())
    }

    /// Returns the exit code. An interrupt is an error, which comes once the turn has ended.
    fn play(&mut self, script: Script) -> io::Result<u8> {
        for (index, step) in script.0.into_iter().enumerate() {
            match step {
                Step::Announce => {}
                Step::Complete => {
                    self.use_tokens()?;
                    self.send("turn/completed", json!({"turn": {"status": "completed"}}))?;
                }
                Step::Stdout(text, times) => {
                    for _ in 0..times {
                        self.print_translated(&text)?;
                        self.take_signal(Duration::ZERO)?;
                    }
                }
                Step::Stderr(text, times) => repeat(io::stderr(), &text, times)?,
                Step::Shell(command) => self.run_shell(&command)?,
                Step::Sleep(duration) => {
                    let start = Instant::now();
                    while start.elapsed() < duration {
                        self.take_signal(duration.saturating_sub(start.elapsed()))?;
                    }
                }
                Step::WaitFor(path) => self.wait_until(|_| path.exists())?,
                Step::IgnoreSignals => self.obeys_interrupts = false,
                Step::Exit(code) => return Ok(code),
                Step::Live(step) => self.play_live(step, &format!("item_{index}"))?,
            }
        }
        Ok(0)
    }

    fn play_live(&mut self, step: LiveStep, id: &str) -> io::Result<()> {
        match step {
            LiveStep::Delta { item_id, text } => self.send(
                "item/agentMessage/delta",
                json!({"itemId": item_id, "delta": text}),
            ),
            LiveStep::UseTokens => self.use_tokens(),
            LiveStep::AskApproval(command) => {
                let mut item = json!({"type": "commandExecution", "id": id, "command": command});
                self.send_item("item/started", &mut item, "inProgress")?;
                let params = json!({"itemId": id, "command": command});
                let reply = self.request("item/commandExecution/requestApproval", params)?;
                if reply["decision"] != "accept" {
                    return self.send_item("item/completed", &mut item, "declined");
                }
                item["exitCode"] = 0.into();
                self.send_item("item/completed", &mut item, "completed")
            }
            LiveStep::CallTool(tool, arguments) => {
                let mut item = json!({"type": "dynamicToolCall", "id": id, "tool": tool, "arguments": arguments});
                self.send_item("item/started", &mut item, "inProgress")?;
                let params = json!({"callId": id, "tool": tool, "arguments": arguments});
                let reply = self.request("item/tool/call", params)?;
                item["contentItems"] = reply["contentItems"].clone();
                let status = if reply["success"] == true {
                    "completed"
                } else {
                    "failed"
                };
                self.send_item("item/completed", &mut item, status)
            }
            LiveStep::WaitForCorrection => {
                self.corrections_awaited += 1;
                self.wait_until(|turn| turn.call.corrections.len() >= turn.corrections_awaited)
            }
        }
    }

    fn use_tokens(&mut self) -> io::Result<()> {
        let usage = token_usage(self.records.add_response(&self.thread_id)?);
        self.send("thread/tokenUsage/updated", json!({"tokenUsage": usage}))
    }

    /// The command runs on after an interrupt, as it does with the real server.
    fn run_shell(&mut self, command: &str) -> io::Result<()> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", command]);
        shell.stdin(Stdio::null());
        shell.stdout(io::stderr());
        for (name, value) in self.env.as_object().into_iter().flatten() {
            shell.env(name, value.as_str().unwrap_or_default());
        }
        let mut child = shell.spawn()?;
        let waiter = thread::Builder::new().spawn(move || child.wait())?;
        self.wait_until(|_| waiter.is_finished())
    }

    fn print_translated(&mut self, text: &str) -> io::Result<()> {
        for piece in text.split_inclusive('\n') {
            self.unfinished_line += piece;
            if !piece.ends_with('\n') {
                continue;
            }
            let line = std::mem::take(&mut self.unfinished_line);
            let Some((method, params)) = translate::notification(&line) else {
                print(line.trim_end())?;
                continue;
            };
            self.send(&method, params)?;
            if method == "turn/started" {
                self.send_user_message(&Value::Null)?;
            }
        }
        Ok(())
    }

    /// A line of the script may name another thread, such as a sub-agent.
    fn send(&mut self, method: &str, mut params: Value) -> io::Result<()> {
        if params["threadId"].is_null() {
            params["threadId"] = self.thread_id.as_str().into();
            match params.get_mut("turn").and_then(Value::as_object_mut) {
                Some(turn) => turn.extend([("id".to_owned(), self.id.as_str().into())]),
                None => params["turnId"] = self.id.as_str().into(),
            }
            self.has_ended |= method == "turn/completed";
        }
        notify(method, params)
    }

    fn send_item(&mut self, method: &str, item: &mut Value, status: &str) -> io::Result<()> {
        item["status"] = status.into();
        self.send(method, json!({"item": item}))
    }

    fn send_user_message(&mut self, params: &Value) -> io::Result<()> {
        let client_id = &params["clientUserMessageId"];
        let item = json!({
            "type": "userMessage",
            "id": client_id.as_str().unwrap_or("prompt"),
            "clientId": client_id,
            "content": params["input"].as_array().cloned().unwrap_or_default(),
        });
        self.send("item/completed", json!({"item": item}))
    }

    fn request(&mut self, method: &str, mut params: Value) -> io::Result<Value> {
        params["threadId"] = self.thread_id.as_str().into();
        print(json!({"id": self.thread_id, "method": method, "params": params}))?;
        self.wait_until(|turn| turn.reply.is_some())?;
        Ok(self.reply.take().unwrap_or_default())
    }

    fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) -> io::Result<()> {
        while !condition(self) {
            self.take_signal(POLL_INTERVAL)?;
        }
        Ok(())
    }

    fn take_signal(&mut self, timeout: Duration) -> io::Result<()> {
        match self.signals.recv_timeout(timeout) {
            Ok(Signal::Interrupt) if self.obeys_interrupts && !self.has_ended => {
                self.send("turn/completed", json!({"turn": {"status": "interrupted"}}))?;
                Err(io::Error::other("the turn was interrupted"))
            }
            Ok(Signal::Correction(params)) => {
                self.call.corrections.push(text_of(&params));
                self.records.save_call(&self.id, &self.call)?;
                self.send_user_message(&params)
            }
            Ok(Signal::Reply(result)) => {
                self.reply = Some(result);
                Ok(())
            }
            Ok(Signal::Interrupt) | Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => {
                self.has_ended = true;
                Err(io::Error::other("the thread was unloaded"))
            }
        }
    }
}
