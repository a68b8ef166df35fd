//! The files in which the CLI saves its threads. With its file, a thread can go on on another machine.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::cli::{Environment, codex_home};
use super::rollout::name_ending;
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};
use crate::protocol::ThreadId;

fn home_of(client: &CodexOptions) -> Result<PathBuf> {
    let env = Environment::new(client, &ThreadOptions::new())?;
    Ok(codex_home(&env).unwrap_or_default())
}

/// The CLI's `sessions` folder. Its methods block.
#[derive(Clone)]
pub(crate) struct Sessions(PathBuf);

impl Sessions {
    pub(crate) fn of(client: &CodexOptions) -> Result<Self> {
        Ok(Self(home_of(client)?.join("sessions")))
    }

    /// The path of a thread's file from this folder, and its text.
    #[cfg(feature = "cluster")]
    pub(crate) fn read(&self, thread: &ThreadId) -> Option<(String, String)> {
        let path = super::rollout::find(&self.0, thread)?;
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
