//! How a task is serialized for people to read, as in a dry run.

use std::borrow::Cow;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use super::keys::Keys;
use super::task::Task;
use super::values::Timeout;
use crate::Input;
use crate::options::Overrides;

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Shown<'a> {
            name: &'a str,
            prompts: Vec<&'a str>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            env: Vec<Cow<'a, str>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            config: Vec<&'a String>,
            #[serde(flatten)]
            keys: Keys,
        }

        let Overrides { env, config, .. } = &self.overrides;
        let shown = Shown {
            name: &self.name,
            prompts: self.inputs.iter().map(Input::prompt).collect(),
            env: env.iter().map(|(key, _)| key.to_string_lossy()).collect(),
            config: config.iter().map(|(key, _)| key).collect(),
            keys: self.keys_in_effect(),
        };
        shown.serialize(serializer)
    }
}

impl Task {
    /// The keys to show: with the defaults that apply, and without the keys that change nothing.
    fn keys_in_effect(&self) -> Keys {
        let keys = self.keys.clone();
        let as_text = |path: PathBuf| path.to_string_lossy().into_owned().into();
        let check_timeout = Timeout(self.check_time_limit());
        Keys {
            working_directory: keys.working_directory.map(as_text),
            output_schema: None,
            worktree: self.has_worktree().then_some(true),
            branch: self.branch_name(),
            check_rounds: self.is_checked().then_some(self.max_rounds()),
            check_timeout: keys.check.is_some().then_some(check_timeout),
            require_change: self.requires_change().then_some(true),
            after: keys.after.filter(|names| !names.is_empty()),
            candidates: keys.candidates.filter(|count| *count > 1),
            ..keys
        }
    }
}
