//! The latest run's command, as its state folder keeps it for `resume`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use codex_supervisor::tasks::Preview;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::args::{Args, Command};
use crate::flags::{Flag, command_line, in_words};
use crate::run_args::RunArgs;
use crate::terminal::tell;

const FILE: &str = "journal.command";
const FOR_ONE_RUN: [&str; 5] = ["fresh", "limit", "redo-changed", "retry-failed", "select"];

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredCommand {
    /// Where it was run.
    directory: PathBuf,
    /// Each has a name, and a value unless it is a switch.
    flags: Vec<(String, Option<String>)>,
    /// The flags whose value seemed to have a secret, or was not UTF-8, each as [`setting_of`] gives it.
    withheld: BTreeSet<String>,
}

impl StoredCommand {
    pub(crate) fn of(flags: &[Flag], preview: &Preview) -> io::Result<Self> {
        let mut command = Self {
            directory: env::current_dir()?,
            flags: Vec::new(),
            withheld: BTreeSet::new(),
        };
        // The CLI's own arguments show a secret only together, as in `--token abc`.
        let for_the_cli = flags
            .iter()
            .filter(|flag| flag.is_for_the_cli())
            .filter_map(|flag| flag.value.as_ref()?.to_str());
        let has_secret_for_the_cli =
            preview.may_have_secret(&Vec::from_iter(for_the_cli).join(" "));
        for flag in flags
            .iter()
            .filter(|flag| !FOR_ONE_RUN.contains(&&*flag.name))
        {
            let may_store = |text: &&str| {
                !(preview.may_have_secret(text) || flag.is_for_the_cli() && has_secret_for_the_cli)
            };
            let value = flag
                .value
                .as_ref()
                .and_then(|value| value.to_str())
                .filter(may_store);
            if value.is_some() || flag.value.is_none() {
                command
                    .flags
                    .push((flag.name.clone(), value.map(str::to_owned)));
            } else {
                command.withheld.insert(setting_of(flag));
            }
        }
        Ok(command)
    }

    /// The file is private, and replaces the earlier one only once it is whole.
    pub(crate) fn write(&self, state: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)?;
        let mut draft = NamedTempFile::new_in(state)?;
        draft.write_all(json.as_bytes())?;
        draft.as_file().sync_data()?;
        draft.persist(state.join(FILE))?;
        Ok(())
    }

    fn read(state: &Path) -> Result<Self> {
        let path = state.join(FILE);
        ensure!(
            path.exists(),
            "{state:?} has no command to repeat: give `run` this --state once"
        );
        let cannot_read = || format!("cannot read {path:?}");
        serde_json::from_slice(&fs::read(&path).with_context(cannot_read)?)
            .with_context(cannot_read)
    }

    fn flags(&self) -> Vec<Flag> {
        let to_flag = |(name, value): (String, Option<String>)| Flag {
            name,
            value: value.map(OsString::from),
        };
        self.flags.iter().cloned().map(to_flag).collect()
    }

    /// Its flags with these on top.
    fn with(self, more: Vec<Flag>) -> Result<Vec<Flag>> {
        let is_given = |setting: &&String| {
            more.iter()
                .any(|flag| setting_of(flag) == **setting || flag.is_about(setting))
        };
        let missing: Vec<_> = self
            .withheld
            .iter()
            .filter(|it| !is_given(it))
            .map(|it| in_words(it))
            .collect();
        ensure!(
            missing.is_empty(),
            "these flags of the latest run seemed to have a secret, and were not stored: {}. Give them again",
            missing.join(", ")
        );
        let mut flags = self.flags();
        flags.retain(|earlier| !more.iter().any(|flag| flag.replaces(earlier)));
        flags.extend(more);
        Ok(flags)
    }
}

/// The flag's name, and for `--config` the key too, since one entry does not stand in for another.
fn setting_of(flag: &Flag) -> String {
    let value = flag.value.clone().unwrap_or_default();
    match value.to_string_lossy().split_once('=') {
        Some((key, _)) if flag.name == "config" => format!("config {}", key.trim()),
        _ => flag.name.clone(),
    }
}

/// Moves this process to the folder of the latest run, and returns that run's arguments with more on top.
pub(crate) fn repeat_latest_run(
    state: &Path,
    more: Vec<Flag>,
) -> Result<(Box<RunArgs>, Vec<Flag>)> {
    let stored = StoredCommand::read(state)?;
    let state = path::absolute(state)?;
    let more = more
        .into_iter()
        .map(Flag::with_absolute_path)
        .collect::<io::Result<_>>()?;
    let directory = stored.directory.clone();
    let stored_flags = stored.flags();
    let flags = stored.with(more)?;
    env::set_current_dir(&directory)
        .with_context(|| format!("cannot enter {directory:?}, where the latest run was started: use `run` from the new place"))?;

    let shown = command_line(&stored_flags);
    tell(&format!(
        "note: the latest run was, in {}: run {}",
        directory.display(),
        shown.join(" ".as_ref()).display()
    ));
    let start = [
        env!("CARGO_BIN_NAME").into(),
        "run".into(),
        "--state".into(),
        state.into(),
    ];
    let Command::Run(args) =
        Args::parse_from(start.into_iter().chain(command_line(&flags))).command
    else {
        bail!("the stored command is no run");
    };
    if args.reads_stdin() {
        ensure!(
            !io::stdin().is_terminal(),
            "the latest run read its list from stdin: pipe that in again, or name a file"
        );
        tell("note: the list is read from stdin again");
    }
    Ok((args, flags))
}
