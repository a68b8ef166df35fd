//! Keeps the secrets in config entries out of argv, which every user of the machine can read.
//!
//! For most places that take a secret, the CLI has another entry that names a variable instead.

use std::collections::BTreeMap;

use toml::Value;

use super::config::{Config, TakenSecret};
use super::env::can_name_variable;
use super::layers::{Layers, Origin, value_at};
use crate::error::{Error, Result};

/// A secret that the CLI is to find in its environment.
pub(super) struct MovedSecret {
    pub(super) variable: String,
    pub(super) value: String,
    /// The entry was meant for the agent's commands. Any other is for the CLI alone.
    pub(super) is_for_commands: bool,
}

/// Replaces the secrets in the entries with the names of variables. Entries under `private_roots`
/// do not go into argv, and stay as they are. `taken` has the variables that serve another purpose.
pub(super) fn move_to_variables(
    config: &mut Config,
    private_roots: &[&str],
    layers: &Layers,
    taken: &BTreeMap<&str, &str>,
) -> Result<Vec<MovedSecret>> {
    let mut moved: Vec<MovedSecret> = Vec::new();
    for TakenSecret { path, text } in config.take_secrets(private_roots)? {
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        let new_variable = format!("CODEX_CONFIG_SECRET_{}", moved.len() + 1);
        let variable = refer_to_variable(&path, new_variable, layers, config)?;

        let earlier = moved.iter().find(|it| it.variable == variable);
        let other_value = earlier.map(|it| it.value.as_str());
        let other_value = other_value.or(taken.get(variable.as_str()).copied());
        if other_value.is_some_and(|other| other != text) {
            return Err(refusal(
                &path,
                &format!("{variable} has another value already"),
            ));
        }
        moved.push(MovedSecret {
            variable,
            value: text,
            is_for_commands: path[0] == "shell_environment_policy",
        });
    }
    Ok(moved)
}

/// Sets the entry by which the CLI finds the secret of that path, and returns its variable.
fn refer_to_variable(
    path: &[&str],
    new_variable: String,
    layers: &Layers,
    config: &mut Config,
) -> Result<String> {
    let reference = match *path {
        [
            root @ ("mcp_servers" | "model_providers"),
            id,
            "http_headers",
            header,
        ] => {
            vec![root, id, "env_http_headers", header]
        }
        ["mcp_servers", id, "bearer_token"] => vec!["mcp_servers", id, "bearer_token_env_var"],
        ["model_providers", id, "experimental_bearer_token"] => {
            vec!["model_providers", id, "env_key"]
        }
        ["mcp_servers", id, "env", name] if can_name_variable(name) => {
            check_not_in_a_file(path, layers)?;
            check_for_other_readers(path, id, name, layers)?;
            pass_to_mcp_server(id, name, layers, config)?;
            return Ok(name.to_owned());
        }
        ["shell_environment_policy", "set", name] if can_name_variable(name) => {
            check_not_in_a_file(path, layers)?;
            return Ok(name.to_owned());
        }
        _ => return Err(refusal(path, "codex cannot take it from a variable")),
    };
    config.set_at(&reference, new_variable.as_str().into())?;
    Ok(new_variable)
}

/// Once our entry is gone, a file's entry of the same name would win over the variable.
fn check_not_in_a_file(path: &[&str], layers: &Layers) -> Result<()> {
    let mut files = layers.tables_from(|origin| origin != Origin::CommandLine);
    if files.any(|table| value_at(table, path).is_some()) {
        return Err(refusal(
            path,
            "a config file's value would win over a variable",
        ));
    }
    Ok(())
}

/// The variable is the whole CLI's, so neither the CLI itself nor another server may heed it.
fn check_for_other_readers(path: &[&str], id: &str, name: &str, layers: &Layers) -> Result<()> {
    let is_the_clis = name.starts_with("CODEX_") || name.to_ascii_uppercase().ends_with("_PROXY");
    let is_name = |value: &Value| value.as_str() == Some(name);
    let reads_it = |server: &Value| {
        let listed = server.get("env_vars").and_then(Value::as_array);
        let in_headers = server.get("env_http_headers").and_then(Value::as_table);
        listed.is_some_and(|names| names.iter().any(is_name))
            || in_headers.is_some_and(|headers| headers.values().any(is_name))
            || server.get("bearer_token_env_var").is_some_and(is_name)
    };
    let mut servers = layers.entries(&["mcp_servers"]);
    if is_the_clis || servers.any(|(other, server)| other != id && reads_it(server)) {
        let obstacle = format!("as the variable {name} it would reach more than that server");
        return Err(refusal(path, &obstacle));
    }
    Ok(())
}

fn pass_to_mcp_server(id: &str, name: &str, layers: &Layers, config: &mut Config) -> Result<()> {
    let path = ["mcp_servers", id, "env_vars"];
    let names = value_at(config.table(), &path).or(layers.setting(&path));
    let mut names = names.and_then(Value::as_array).cloned().unwrap_or_default();
    names.push(name.into());
    config.set_at(&path, names.into())
}

fn refusal(path: &[&str], obstacle: &str) -> Error {
    Error::invalid_input(format!(
        "the config value of {:?} looks like a secret, which every user of the machine could read \
         in the arguments of codex, and {obstacle}: put the entry in codex's config.toml or a \
         profile, or pass the secret in a variable",
        path.join(".")
    ))
}
