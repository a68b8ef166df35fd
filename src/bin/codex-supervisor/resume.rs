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
    /// The names of the flags of which a value had a secret, or was not UTF-8.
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
            let is_fit = |text: &str| {
                !preview.may_have_secret(text) && !(flag.is_for_the_cli() && has_secret_for_the_cli)
            };
            match flag.value.as_ref().map(|value| value.to_str()) {
                None => command.flags.push((flag.name.clone(), None)),
                Some(Some(text)) if is_fit(text) => command
                    .flags
                    .push((flag.name.clone(), Some(text.to_owned()))),
                Some(_) => drop(command.withheld.insert(flag.name.clone())),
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

    /// Its flags with these on top.
    fn with(self, more: Vec<Flag>) -> Result<Vec<Flag>> {
        if let Some(name) = self
            .withheld
            .iter()
            .find(|name| !more.iter().any(|flag| flag.is_about(name)))
        {
            bail!(
                "the latest run's {} seemed to have a secret, or was not UTF-8, and was not stored: give it again",
                in_words(name)
            );
        }
        let stored = self.flags.into_iter().map(|(name, value)| Flag {
            name,
            value: value.map(OsString::from),
        });
        let mut flags: Vec<_> = stored
            .filter(|earlier| !more.iter().any(|flag| flag.replaces(earlier)))
            .collect();
        flags.extend(more);
        Ok(flags)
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
    let flags = stored.with(more)?;
    env::set_current_dir(&directory)
        .with_context(|| format!("cannot enter {directory:?}, where the latest run was started: use `run` from the new place"))?;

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
