use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const PROMPT_PREFIX: &str = "fake-script ";

/// What one process of the [`Fake`](super::Fake) does, step by step. After the last step it exits
/// with 0.
///
/// Like the real CLI, it exits with 1 on SIGINT.
///
/// With an app-server transport, a script is one turn. Its lines are translated, an interrupt takes
/// the place of SIGINT, and the process exits only if the script ends or exits before its turn does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use]
pub struct Script(pub(super) Vec<Step>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    Announce,
    Stdout(String, u64),
    Stderr(String, u64),
    Complete,
    Shell(String),
    Sleep(Duration),
    WaitFor(PathBuf),
    IgnoreSignals,
    Exit(u8),
    Live(LiveStep),
}

/// What only an app-server can show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum LiveStep {
    Delta { item_id: String, text: String },
    UseTokens,
    AskApproval(String),
    CallTool(String, Value),
    WaitForCorrection,
}

impl Script {
    /// A script with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// A whole successful turn with that answer.
    pub fn answer(text: &str) -> Self {
        Self::new().start().say(text).complete()
    }

    fn then(mut self, step: Step) -> Self {
        self.0.push(step);
        self
    }

    /// Reads the prompt and prints `thread.started`, with the id that it was asked to resume or
    /// else a new one.
    pub fn announce(self) -> Self {
        self.then(Step::Announce)
    }

    /// As [`announce`](Self::announce), and prints `turn.started`.
    pub fn start(self) -> Self {
        self.announce().line(r#"{"type":"turn.started"}"#)
    }

    /// Prints an agent message.
    pub fn say(self, text: &str) -> Self {
        let id = self.next_item_id();
        self.message(&id, text)
    }

    fn next_item_id(&self) -> String {
        format!("item_{}", self.0.len())
    }

    fn message(self, id: &str, text: &str) -> Self {
        let text = json!(text);
        let item = format!(r#"{{"id":"{id}","type":"agent_message","text":{text}}}"#);
        self.line(format!(r#"{{"type":"item.completed","item":{item}}}"#))
    }

    /// As [`say`](Self::say) for the joined pieces. An app-server first sends each as a delta.
    pub fn stream(mut self, pieces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let item_id = self.next_item_id();
        let mut whole = String::new();
        for piece in pieces {
            let text = piece.into();
            whole += &text;
            let item_id = item_id.clone();
            self = self.then(Step::Live(LiveStep::Delta { item_id, text }));
        }
        self.message(&item_id, &whole)
    }

    /// Adds 100 input and 10 output tokens to the thread's total, as a model response does. An
    /// app-server reports that at once.
    pub fn use_tokens(self) -> Self {
        self.then(Step::Live(LiveStep::UseTokens))
    }

    /// As an app-server, asks for approval of a command, and completes its item as `completed` or
    /// `declined`. The command is not run.
    pub fn ask_approval(self, command: impl Into<String>) -> Self {
        self.then(Step::Live(LiveStep::AskApproval(command.into())))
    }

    /// As an app-server, calls a tool, and completes its item with the answer.
    pub fn call_tool(self, name: impl Into<String>, arguments: Value) -> Self {
        self.then(Step::Live(LiveStep::CallTool(name.into(), arguments)))
    }

    /// As an app-server, waits until the turn has been steered once more than at the last such step.
    /// The texts are in [`Call::corrections`](super::Call::corrections).
    pub fn wait_for_correction(self) -> Self {
        self.then(Step::Live(LiveStep::WaitForCorrection))
    }

    /// Adds 100 input and 10 output tokens to the thread's total, and prints `turn.completed` with
    /// that total. It is the [`Fake`](super::Fake) that remembers totals: without one, each starts
    /// from zero.
    pub fn complete(self) -> Self {
        self.then(Step::Complete)
    }

    /// Prints `error` and `turn.failed` with that message, and exits with 1.
    pub fn fail(self, message: &str) -> Self {
        let failed = json!({"type": "turn.failed", "error": {"message": message}});
        self.line(json!({"type": "error", "message": message}))
            .line(failed)
            .exit(1)
    }

    /// [Fails](Self::fail) as the real CLI does on a rate limit, which a
    /// [`RetryPolicy`](crate::RetryPolicy) retries.
    pub fn rate_limit(self) -> Self {
        self.fail("exceeded retry limit, last status: 429 Too Many Requests")
    }

    /// Prints a line, whether it is an event or not.
    pub fn line(self, line: impl ToString) -> Self {
        self.stdout(line.to_string() + "\n", 1)
    }

    /// Writes text to stdout that many times, each in one write.
    pub fn stdout(self, text: impl Into<String>, times: u64) -> Self {
        self.then(Step::Stdout(text.into(), times))
    }

    /// Writes text to stderr that many times.
    pub fn stderr(self, text: impl Into<String>, times: u64) -> Self {
        self.then(Step::Stderr(text.into(), times))
    }

    /// Runs a command with `/bin/sh`, on the fake's own stdout and stderr, and waits for the shell.
    pub fn shell(self, command: impl Into<String>) -> Self {
        self.then(Step::Shell(command.into()))
    }

    /// Does nothing for that long.
    pub fn sleep(self, duration: Duration) -> Self {
        self.then(Step::Sleep(duration))
    }

    /// Does nothing until it is stopped.
    pub fn hang(self) -> Self {
        self.sleep(Duration::MAX)
    }

    /// Does nothing until that file exists.
    pub fn wait_for(self, path: impl Into<PathBuf>) -> Self {
        self.then(Step::WaitFor(path.into()))
    }

    /// Ignores SIGINT and SIGTERM from here on.
    pub fn ignore_signals(self) -> Self {
        self.then(Step::IgnoreSignals)
    }

    /// Exits with that code.
    pub fn exit(self, code: u8) -> Self {
        self.then(Step::Exit(code))
    }

    /// A prompt that makes the fake play this script. Use it where turns run at once, in no known
    /// order.
    ///
    /// A retry that sends the continuation prompt plays what is in that one.
    pub fn to_prompt(&self) -> String {
        format!("{PROMPT_PREFIX}{}", self.to_json())
    }

    pub(super) fn to_json(&self) -> String {
        // This fails only for a path that is not UTF-8. The fake then reports an empty script file.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Returns the script that a prompt holds, or else one that answers with the prompt itself.
    pub(super) fn from_prompt(prompt: &str) -> serde_json::Result<Self> {
        match prompt.strip_prefix(PROMPT_PREFIX) {
            Some(json) => serde_json::from_str(json),
            None => Ok(Self::answer(prompt)),
        }
    }
}
