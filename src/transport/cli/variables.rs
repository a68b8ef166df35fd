//! Sorts the CLI's variables into those that the agent's commands get and those that they do not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::command_env::{CommandEnv, Policy};
use super::env::{API_KEY, Environment};
use super::layers::Layers;
use super::{home, provider};
use crate::options::{CodexOptions, ThreadOptions};
use crate::secrets::is_secret;

/// The CLI logs in with one of these, if it is set.
const LOGIN_VARIABLES: [&str; 2] = [API_KEY, "CODEX_ACCESS_TOKEN"];
/// The CLI does not use this one by itself, so a user may also give it for the project's own use.
#[cfg(feature = "tasks")]
const USUAL_KEY_VARIABLE: &str = "OPENAI_API_KEY";

pub(in crate::transport) struct Variables {
    /// All that the CLI will have, those of its `.env` file included.
    pub(super) values: BTreeMap<String, String>,
    /// The user has set or named these on purpose.
    pub(super) given: BTreeSet<String>,
    /// The user has named these for the commands, so they get even the model's keys.
    passed: BTreeSet<String>,
    /// These are here even if they are unset, because a launcher may set them.
    #[cfg(feature = "app-server")]
    provider_keys: BTreeSet<String>,
    /// The providers' keys, and the variables with which the CLI logs in.
    pub(super) model_keys: BTreeSet<String>,
}

impl Variables {
    pub(super) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        env: &Environment,
        home: Option<&Path>,
        layers: &Layers,
    ) -> Self {
        let mut values = env.values();
        values.extend(home.map(home::dotenv).unwrap_or_default());

        let mut given = BTreeSet::new();
        let mut passed = BTreeSet::new();
        for overrides in [&client.overrides, &thread.overrides] {
            let names = overrides.env.iter().map(|(name, _)| name);
            given.extend(names.map(|name| name.to_string_lossy().into_owned()));
            passed.extend(overrides.pass_env.iter().cloned());
        }
        given.extend(passed.iter().cloned());

        let provider_keys = provider::key_variables(layers);
        let mut model_keys = provider_keys.clone();
        let has_value = |name: &&str| values.get(*name).is_some_and(|it| !it.is_empty());
        let logins = LOGIN_VARIABLES.into_iter().filter(has_value);
        model_keys.extend(logins.map(str::to_owned));
        Self {
            values,
            given,
            passed,
            #[cfg(feature = "app-server")]
            provider_keys,
            model_keys,
        }
    }

    /// The variables that serve the model or the commands, so that their values must stay.
    pub(super) fn in_use(&self) -> BTreeMap<&str, &str> {
        let names = self.given.iter().chain(&self.model_keys);
        let values = names.filter_map(|name| self.values.get_key_value(name));
        values.map(|(name, value)| (&**name, &**value)).collect()
    }

    /// Whether a provider or the commands read that variable, and not only the CLI's login.
    #[cfg(feature = "app-server")]
    pub(in crate::transport) fn is_needed_in_environment(&self, name: &str) -> bool {
        self.provider_keys.contains(name) || self.passed.contains(name)
    }

    /// The model's keys, but for those that the user has asked to pass on.
    #[cfg(feature = "tasks")]
    pub(in crate::transport) fn withheld_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.model_keys.difference(&self.passed).map(String::as_str);
        let is_inherited = self.values.contains_key(USUAL_KEY_VARIABLE)
            && !self.given.contains(USUAL_KEY_VARIABLE);
        keys.chain(is_inherited.then_some(USUAL_KEY_VARIABLE))
    }

    /// `private` are further variables that only the CLI is to have.
    pub(super) fn for_commands(&self, policy: &Policy, private: &[String]) -> CommandEnv {
        let is_inherited_secret = |(name, value): &(&String, &String)| {
            is_secret(name, value) && !self.given.contains(*name) && !policy.set.contains(*name)
        };
        let secrets = self.values.iter().filter(is_inherited_secret);
        let hidden = secrets
            .map(|(name, _)| name)
            .chain(self.model_keys.difference(&self.passed))
            .chain(private.iter().filter(|name| !self.given.contains(*name)));

        let mut env = CommandEnv::default();
        env.fixed
            .extend(hidden.map(|name| (name.clone(), String::new())));
        // Git refuses to run if its count includes a blank key, which may be a URL with a login.
        if env.fixed.keys().any(|it| it.starts_with("GIT_CONFIG_KEY_")) {
            env.fixed
                .insert("GIT_CONFIG_COUNT".to_owned(), String::new());
        }
        for (name, value) in self.against_start_up_files() {
            if !self.given.contains(name) && !policy.set.contains(name) {
                env.fixed.insert(name.to_owned(), value.to_owned());
            }
        }
        env.given = self.given.clone();
        env.given.retain(|name| !env.fixed.contains_key(name));
        env
    }

    /// A shell's start-up files would export the secrets again. With these values, a shell that is no
    /// login shell reads none of the user's.
    fn against_start_up_files(&self) -> Vec<(&'static str, &'static str)> {
        // A Bash of level 0 with a socket for its input takes itself for sshd's, and reads `.bashrc`.
        let mut values = vec![("SHLVL", "1")];
        if self.values.contains_key("BASH_ENV") {
            values.push(("BASH_ENV", ""));
        }
        let zsh_folder = self.values.get("ZDOTDIR").or(self.values.get("HOME"));
        if zsh_folder.is_some_and(|folder| Path::new(folder).join(".zshenv").exists()) {
            values.push(("ZDOTDIR", "/dev/null"));
        }
        values
    }
}
