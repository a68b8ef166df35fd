//! Finds the files that must not enter the user's repository. It blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::secrets::{Secrets, shorten};

const CHUNK_BYTES: u64 = 1 << 20;
const NAMES_CHARS: usize = 500;

#[derive(Clone)]
pub(crate) struct Limits {
    pub(crate) max_file_mib: u64,
    pub(crate) max_new_files: usize,
    pub(crate) secrets: Secrets,
}

impl Limits {
    pub(super) fn is_too_large(&self, file: &Path) -> bool {
        file.symlink_metadata()
            .is_ok_and(|it| it.len() > self.max_file_mib.saturating_mul(1 << 20))
    }

    /// How often the secrets that the host knows stand in a file, or in where a link leads.
    pub(super) fn count_secrets_in_file(&self, file: &Path) -> io::Result<usize> {
        if file.is_symlink() {
            return self.count_secrets(file.read_link()?.as_os_str().as_bytes());
        }
        self.count_secrets(File::open(file)?)
    }

    pub(super) fn count_secrets(&self, mut content: impl Read) -> io::Result<usize> {
        let longest = self.secrets.texts().map(String::len).max().unwrap_or(0);
        let (mut window, mut count) = (Vec::new(), 0);
        // Each chunk follows the end of the last, so that a secret is found across the cut, and once.
        loop {
            let seen = window.len();
            if longest == 0
                || content
                    .by_ref()
                    .take(CHUNK_BYTES)
                    .read_to_end(&mut window)?
                    == 0
            {
                break;
            }
            for secret in self.secrets.texts() {
                let starts = memchr::memmem::find_iter(&window, secret.as_bytes());
                count += starts.filter(|start| start + secret.len() > seen).count();
            }
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(count)
    }
}

/// Such as "a, b, c", cut to a length.
pub(crate) fn names_of<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> String {
    let names = paths
        .into_iter()
        .take(NAMES_CHARS)
        .map(|it| it.as_ref().display().to_string());
    shorten(&names.collect::<Vec<_>>().join(", "), NAMES_CHARS)
}

/// The topmost folders of these files, those with the most first.
pub(super) fn fullest_folders<'a>(files: impl Iterator<Item = &'a PathBuf>) -> String {
    let mut counts = BTreeMap::<PathBuf, usize>::new();
    for file in files {
        *counts.entry(file.iter().take(1).collect()).or_default() += 1;
    }
    let mut folders = Vec::from_iter(counts);
    folders.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    names_of(folders.into_iter().take(3).map(|(folder, _)| folder))
}
