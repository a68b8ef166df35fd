//! The CLI's home folder, and the files in it that hold secrets. These reads block.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;

use super::env::Environment;

/// Without `HOME` this takes a look into the user database, which is too slow for every turn.
static USER_HOME: LazyLock<Option<PathBuf>> = LazyLock::new(env::home_dir);

/// The saved login, and the tokens of MCP servers that the user has logged in to.
const LOGIN_FILES: [&str; 2] = ["auth.json", ".credentials.json"];

/// The user's home, by the environment that the CLI will have.
pub(in crate::transport) fn user_home(child_env: &Environment) -> Option<PathBuf> {
    match child_env.get("HOME") {
        Some(home) => Some(home.into()),
        None => USER_HOME.clone(),
    }
}

/// The CLI's home, by the environment that the CLI will have.
pub(in crate::transport) fn codex_home(child_env: &Environment) -> Option<PathBuf> {
    match child_env.get("CODEX_HOME") {
        Some(home) => Some(home.into()),
        None => Some(user_home(child_env)?.join(".codex")),
    }
}

pub(super) fn logins(home: &Path) -> impl Iterator<Item = Value> {
    let texts = LOGIN_FILES
        .iter()
        .filter_map(|it| read_file(&home.join(it)));
    texts.filter_map(|text| serde_json::from_str(&text).ok())
}

/// The plain `NAME=value` lines of the `.env` file, which the CLI adds to its own environment.
pub(super) fn dotenv(home: &Path) -> Vec<(String, String)> {
    let text = read_file(&home.join(".env")).unwrap_or_default();
    let lines = text.lines().filter(|it| !it.trim_start().starts_with('#'));
    lines.filter_map(dotenv_entry).collect()
}

/// The name may follow `export`, and the value may precede a comment.
fn dotenv_entry(line: &str) -> Option<(String, String)> {
    let (left, right) = line.split_once('=')?;
    let name = left.split_whitespace().next_back()?;
    let value = right.split(" #").next()?.trim().trim_matches(['"', '\'']);
    Some((name.to_owned(), value.to_owned()))
}

pub(super) fn read_file(path: &Path) -> Option<String> {
    // Opening a FIFO would block.
    if !path.is_file() {
        return None;
    }
    fs::read_to_string(path).ok()
}
