//! What a thread's options and its extra arguments say about the agent's permissions.

use std::path::PathBuf;

use crate::error::Result;
use crate::input::absolute;
use crate::options::{SandboxMode, ThreadOptions};
use crate::transport::cli::{Config, ExtraArgs};

/// With these, the agent works somewhere else, or under a config that `codex sandbox` cannot be given.
const FLAGS_WITHOUT_EQUAL: [&str; 8] = [
    "--cd",
    "--cloud",
    "--env",
    "--profile-v2",
    "--remote",
    "--trust",
    "--worktree",
    "-C",
];

pub(super) struct PermissionFlags {
    pub(super) mode: Option<SandboxMode>,
    /// They are absolute.
    pub(super) added_folders: Vec<PathBuf>,
    /// The entries among the extra arguments.
    pub(super) config: Config,
    /// The first flag that a check could not follow.
    pub(super) without_equal: Option<String>,
}

impl PermissionFlags {
    pub(super) fn of(thread: &ThreadOptions, extra: &ExtraArgs) -> Result<Self> {
        let added_folders = thread.additional_directories.iter().map(|it| absolute(it));
        let mut flags = Self {
            mode: extra.sandbox_mode(thread),
            added_folders: added_folders.collect::<Result<_>>()?,
            config: Config::default(),
            without_equal: None,
        };
        for flag in &extra.flags {
            flags.add(
                &flag.name,
                flag.value.as_deref().unwrap_or_default(),
                thread,
            )?;
        }
        Ok(flags)
    }

    fn add(&mut self, name: &str, value: &str, thread: &ThreadOptions) -> Result<()> {
        match name {
            "-c" | "--config" => self.config.push_entry(value)?,
            "--enable" => self.config.push_entry(&format!("features.{value}=true"))?,
            "--disable" => self.config.push_entry(&format!("features.{value}=false"))?,
            // The CLI takes a relative path here to start at the working directory.
            "--add-dir" => {
                let folder = absolute(&thread.directory().join(value))?;
                self.added_folders.push(folder);
            }
            _ if FLAGS_WITHOUT_EQUAL.contains(&name) => {
                self.without_equal.get_or_insert(name.to_owned());
            }
            _ => {}
        }
        Ok(())
    }
}
