//! Finds the secrets that the host can know of: in variables, in the config and in the CLI's logins.

use std::path::Path;

use serde_json::{Value, json};

use super::home;
use super::layers::Layers;
use super::variables::Variables;
use crate::options::{CodexOptions, ThreadOptions};
use crate::secrets::{SecretList, Secrets, secret_entries};

/// It blocks.
pub(super) fn known_secrets(
    client: &CodexOptions,
    thread: &ThreadOptions,
    variables: &Variables,
    layers: &Layers,
    home: Option<&Path>,
) -> Secrets {
    let mut list = SecretList::default();
    let mut add_variable = |name: &str, value: &str| {
        if variables.model_keys.contains(name) {
            list.add(value);
        }
        list.add_named(name, value);
    };
    for (name, value) in &variables.values {
        add_variable(name, value);
    }
    // A value that is cleared or replaced for the CLI is still a secret, which an agent may find.
    let given = client.overrides.env.iter().chain(&thread.overrides.env);
    for (name, value) in std::env::vars_os().chain(given.cloned()) {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if variables.values.get(&*name).is_none_or(|it| *it != value) {
            add_variable(&name, &value);
        }
    }
    for key in [&client.api_key, &thread.api_key].into_iter().flatten() {
        list.add(&key.0);
    }

    for table in layers.tables() {
        add_entries(&mut list, &json!(table));
    }
    for login in home.into_iter().flat_map(home::logins) {
        add_entries(&mut list, &login);
    }
    list.finish()
}

fn add_entries(list: &mut SecretList, table: &Value) {
    for entry in secret_entries("", table) {
        list.add_entry(&entry);
    }
}
