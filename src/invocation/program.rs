use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::input::absolute;
use crate::options::CodexOptions;

/// An absolute path, because a bare name makes std fork, which takes 100 ms in a host with a large
/// heap.
pub(crate) fn find_program(options: &CodexOptions) -> Result<PathBuf> {
    let name = options.codex_path.as_deref().unwrap_or(Path::new("codex"));
    let own_path = options
        .overrides
        .env
        .iter()
        .rfind(|(key, _)| key == "PATH")
        .map(|(_, value)| value.clone());
    let search = |path: &OsStr| which::which_in(name, Some(path), ".").ok();
    let found = [own_path, Some(env::var_os("PATH").unwrap_or_default())]
        .iter()
        .flatten()
        .find_map(|path| search(path));
    absolute(&found.ok_or_else(|| not_found(options))?)
}

fn not_found(options: &CodexOptions) -> Error {
    let message = match &options.codex_path {
        Some(path) => format!("cannot run {path:?}: there is no such executable file"),
        None => "cannot find `codex` on PATH: install it with `npm install -g @openai/codex`, \
                 or set CodexOptions::codex_path"
            .to_owned(),
    };
    Error::new(ErrorKind::Spawn, message)
}
