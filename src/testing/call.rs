//! The record of how the fake CLI was called.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::{env, fmt, process};

use serde::{Deserialize, Serialize};
use serde_json::Value;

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
