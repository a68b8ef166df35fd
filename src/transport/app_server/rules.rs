//! Makes sure that a thread's rules files parse.
//!
//! If one does not, `exec` refuses to start. A server instead goes on with no rules at all. It says so
//! only for some threads, and without naming them, so the CLI is asked about the files themselves.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::sync::Mutex;

use super::server::Server;
use crate::error::{Error, ErrorKind, Result};
use crate::secrets::shorten;
use crate::transport::cli::exit::MAX_MESSAGE_CHARS;

/// A host that lives long may see any number of versions of its files.
const MAX_KNOWN_SETS: usize = 1024;

/// Remembers the sets of files that have parsed by their contents, which all worktrees share.
#[derive(Default)]
pub(super) struct RulesChecker {
    hasher: RandomState,
    /// It is held during a check, so that turns which start together ask only once.
    known_to_parse: Mutex<HashSet<u64>>,
}

impl RulesChecker {
    pub(super) async fn check(&self, server: &Server, folders: Vec<PathBuf>) -> Result<()> {
        // Most threads have no rules, and need not wait for the pool.
        if !folders.iter().any(|folder| folder.exists()) {
            return Ok(());
        }
        let read = move || read_rules(&folders);
        let (paths, contents) = server.cli.run_blocking(read).await?;
        let hash = self.hasher.hash_one(contents);
        let mut known_to_parse = self.known_to_parse.lock().await;
        if paths.is_empty() || known_to_parse.contains(&hash) {
            return Ok(());
        }
        parse(server, &paths).await?;
        if known_to_parse.len() == MAX_KNOWN_SETS {
            known_to_parse.clear();
        }
        known_to_parse.insert(hash);
        Ok(())
    }
}

async fn parse(server: &Server, paths: &[PathBuf]) -> Result<()> {
    let mut arguments = vec![OsStr::new("execpolicy"), OsStr::new("check")];
    for path in paths {
        arguments.extend([OsStr::new("--rules"), path.as_os_str()]);
    }
    arguments.push(OsStr::new("true"));
    let answer = server.cli.ask(&arguments, &server.settings.env).await?;
    if answer.exit_code() == Some(0) {
        return Ok(());
    }
    let cause = String::from_utf8_lossy(&answer.stderr);
    let cause = cause.split("Stack backtrace:").next().unwrap_or_default();
    let cause = server.settings.secrets.redacted(cause.trim());
    Err(cannot_load(&shorten(&cause, MAX_MESSAGE_CHARS)))
}

/// Returns the paths of the files, and their contents.
fn read_rules(folders: &[PathBuf]) -> Result<(Vec<PathBuf>, Vec<Vec<u8>>)> {
    let unreadable = |path: &Path, cause: io::Error| cannot_load(&format!("{path:?}: {cause}"));
    let mut paths = Vec::new();
    for folder in folders.iter().filter(|folder| folder.exists()) {
        paths.extend(rules_files_in(folder).map_err(|cause| unreadable(folder, cause))?);
    }
    let read = |path: &PathBuf| fs::read(path).map_err(|cause| unreadable(path, cause));
    let contents = paths.iter().map(read).collect::<Result<_>>()?;
    Ok((paths, contents))
}

fn rules_files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<_> = entries.collect::<io::Result<_>>()?;
    paths.retain(|path| path.extension() == Some(OsStr::new("rules")) && path.is_file());
    paths.sort();
    Ok(paths)
}

/// It has the kind that `exec` would have failed with.
fn cannot_load(cause: &str) -> Error {
    let message = format!("codex cannot load its rules, and would run with none: {cause}");
    Error::new(ErrorKind::Exit, message)
}
