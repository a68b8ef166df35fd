//! The CLI's config and its saved threads, in forms that can be taken to another machine.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

use super::cli::{Config, Environment, add_options, codex_home};
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};
use crate::protocol::ThreadId;

const LOGIN_SECRETS: [&str; 4] = [
    "/OPENAI_API_KEY",
    "/tokens/access_token",
    "/tokens/id_token",
    "/tokens/refresh_token",
];
/// A saved thread is in `sessions/YEAR/MONTH/DAY`.
const DATE_FOLDERS: usize = 3;

/// The `key=toml` entries that the options come to. Later ones win.
pub(crate) fn config_entries(client: &CodexOptions, thread: &ThreadOptions) -> Result<Vec<String>> {
    let mut config = Config::default();
    add_options(client, thread, &mut config)?;
    let entry_of = |argument: String| argument.replacen("--config=", "", 1);
    Ok(config.into_arguments().into_iter().map(entry_of).collect())
}

/// The key and the tokens of the login that the CLI has saved.
pub(crate) fn login_secrets(client: &CodexOptions) -> Result<Vec<String>> {
    let text = fs::read(home_of(client)?.join("auth.json")).unwrap_or_default();
    let login: Value = serde_json::from_slice(&text).unwrap_or_default();
    let secrets = LOGIN_SECRETS
        .iter()
        .filter_map(|pointer| login.pointer(pointer)?.as_str());
    Ok(secrets.map(str::to_owned).collect())
}

fn home_of(client: &CodexOptions) -> Result<PathBuf> {
    let env = Environment::new(client, &ThreadOptions::new())?;
    Ok(codex_home(&env).unwrap_or_default())
}

/// The folder in which the CLI saves its threads, each in a file that is all it needs to resume one.
/// Its methods block.
#[derive(Clone)]
pub(crate) struct Sessions(PathBuf);

impl Sessions {
    pub(crate) fn of(client: &CodexOptions) -> Result<Self> {
        Ok(Self(home_of(client)?.join("sessions")))
    }

    /// The path of a thread's file from this folder, and its text.
    pub(crate) fn read(&self, thread: &ThreadId) -> Option<(String, String)> {
        let path = find(&self.0, &name_ending(thread), DATE_FOLDERS)?;
        let text = fs::read_to_string(&path).ok()?;
        let path = path.strip_prefix(&self.0).ok()?.to_str()?;
        Some((path.to_owned(), text))
    }

    /// It replaces an older copy. The path comes from another machine, so it is checked.
    pub(crate) fn write(&self, thread: &ThreadId, path: &str, text: &str) -> io::Result<()> {
        let mut parts = Path::new(path).components();
        let stays_inside = parts.all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || !path.ends_with(&name_ending(thread)) {
            let message = format!("{path:?} is no file of that thread");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let path = self.0.join(path);
        let folder = path.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&draft, text)?;
        draft.persist(&path)?;
        Ok(())
    }
}

fn name_ending(thread: &ThreadId) -> String {
    format!("-{}.jsonl", thread.as_str())
}

/// Names sort by date, and the latest are tried first.
fn find(folder: &Path, ending: &str, depth: usize) -> Option<PathBuf> {
    let entries = fs::read_dir(folder).ok()?.flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    let mut latest_first = paths.into_iter().rev();
    match depth {
        0 => latest_first.find(|path| path.to_string_lossy().ends_with(ending)),
        _ => latest_first.find_map(|path| find(&path, ending, depth - 1)),
    }
}
