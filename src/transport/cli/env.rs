//! The child's environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::process::Command;

use super::text::check_text;
use crate::error::{Error, Result};
use crate::options::{CodexOptions, ThreadOptions};
use crate::process::remove_git_places;

pub(in crate::transport) const API_KEY: &str = "CODEX_API_KEY";
const ORIGINATOR: &str = "CODEX_INTERNAL_ORIGINATOR_OVERRIDE";

#[derive(PartialEq)]
pub(in crate::transport) struct Environment {
    inherit: bool,
    /// Later entries win.
    variables: Vec<(OsString, OsString)>,
    /// These are not inherited.
    dropped: Vec<String>,
}

impl Environment {
    pub(in crate::transport) fn new(client: &CodexOptions, thread: &ThreadOptions) -> Result<Self> {
        let mut env = Self {
            inherit: !client.clear_env,
            variables: Vec::new(),
            dropped: Vec::new(),
        };
        for name in client
            .overrides
            .pass_env
            .iter()
            .chain(&thread.overrides.pass_env)
        {
            check_name(name)?;
            if let Some(value) = env::var_os(name) {
                env.variables.push((name.into(), value));
            }
        }
        env.variables.extend_from_slice(&client.overrides.env);
        if let Some(key) = &client.api_key {
            env.set(API_KEY, &key.0);
        }
        // The thread's settings come after the client's key, or the wrong account would be billed.
        env.variables.extend_from_slice(&thread.overrides.env);
        if let Some(key) = &thread.api_key {
            env.set(API_KEY, &key.0);
        }
        if let Some(url) = &client.base_url {
            // Older CLIs read only this, newer ones only the config entry.
            env.set("OPENAI_BASE_URL", &url.0);
        }
        match &client.originator {
            Some(originator) => env.set(ORIGINATOR, originator),
            None if env.get(ORIGINATOR).is_none() => env.set(ORIGINATOR, "codex_sdk_rust"),
            None => {}
        }
        env.check()?;
        // Every open turn keeps this, and it mostly holds one entry.
        env.variables.shrink_to_fit();
        Ok(env)
    }

    pub(in crate::transport) fn set(&mut self, key: &str, value: &str) {
        self.variables.push((key.into(), value.into()));
    }

    pub(in crate::transport) fn drop_inherited(&mut self, names: Vec<String>) {
        self.dropped.extend(names);
    }

    /// The value that the CLI will see, unless that is empty.
    pub(in crate::transport) fn get(&self, key: &str) -> Option<OsString> {
        let value = match self.variables.iter().rfind(|(name, _)| name == key) {
            Some((_, value)) => value.clone(),
            None if self.inherit && !self.dropped.iter().any(|it| it == key) => env::var_os(key)?,
            None => return None,
        };
        if value.is_empty() { None } else { Some(value) }
    }

    fn check(&self) -> Result<()> {
        for (key, value) in &self.variables {
            let name = key.to_string_lossy();
            check_name(&name)?;
            let entry = [key.as_os_str(), value].join(OsStr::new("="));
            check_text(&entry, || format!("the env value of {name:?}"))?;
        }
        Ok(())
    }

    /// All the variables that the CLI will start with.
    pub(super) fn values(&self) -> BTreeMap<String, String> {
        let inherited = self.inherit.then(env::vars_os).into_iter().flatten();
        let inherited = inherited.filter(|(name, _)| !self.dropped.iter().any(|it| name == &**it));
        let as_text = |text: OsString| {
            text.into_string()
                .unwrap_or_else(|text| text.to_string_lossy().into_owned())
        };
        let all = inherited.chain(self.variables.iter().cloned());
        all.map(|(name, value)| (as_text(name), as_text(value)))
            .collect()
    }

    pub(in crate::transport) fn apply(&self, command: &mut Command) {
        if self.inherit {
            remove_git_places(command);
            for name in &self.dropped {
                command.env_remove(name);
            }
        } else {
            command.env_clear();
        }
        command.envs(self.variables.iter().map(|(key, value)| (key, value)));
    }
}

pub(super) fn can_name_variable(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}

fn check_name(name: &str) -> Result<()> {
    if !can_name_variable(name) {
        // What follows an `=` is probably a value, and may be a secret.
        let start = name.split('=').next().unwrap_or_default();
        return Err(Error::invalid_input(format!(
            "the env name that begins with {start:?} is empty, or holds `=` or NUL"
        )));
    }
    Ok(())
}
