//! Reads the text of lists and of prompt files, within their limits.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

/// The most that is read of a list, and also the most that prompt files and templates may add to it.
pub(super) const MAX_BYTES: usize = 64 << 20;
/// The most tasks that one list may have.
pub(super) const MAX_ROWS: usize = 250_000;
/// The longest prompt that the CLI takes.
const MAX_PROMPT_CHARS: usize = 1 << 20;

/// It is called before any task is built, since a task takes far more memory than a tiny row.
pub(super) fn check_row_count(rows: usize, source: &str) -> Result<()> {
    ensure!(
        rows <= MAX_ROWS,
        "{source} has more than {MAX_ROWS} rows: split it"
    );
    Ok(())
}

pub(super) fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_BYTES,
        "it is larger than {} MiB: split it",
        MAX_BYTES >> 20
    );
    String::from_utf8(bytes).context("save it as UTF-8")
}

/// A BOM and CRLF are taken out, so that saving the file in another editor changes nothing.
pub(super) fn read_prompt_file(path: &Path) -> Result<String> {
    // A character takes up to four bytes, and the BOM is one more character.
    const MAX_FILE_BYTES: u64 = 4 * (MAX_PROMPT_CHARS as u64 + 1);
    let too_long = || {
        anyhow!(
            "it is longer than {MAX_PROMPT_CHARS} characters: write a prompt that tells the agent \
             to read it"
        )
    };

    // Opening a FIFO would block.
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a folder");
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= MAX_FILE_BYTES, too_long());

    let text = read_text(File::open(path)?)?;
    // Editors differ on a last line break, and that must not make it a changed task.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    let mut prompt = text.replace("\r\n", "\n");
    // UTF-16 without a BOM can be valid UTF-8, with a NUL for every other byte.
    ensure!(!prompt.contains('\0'), "it holds a NUL: save it as UTF-8");
    ensure!(!prompt.is_empty(), "it is blank");
    ensure!(prompt.chars().count() <= MAX_PROMPT_CHARS, too_long());
    prompt.shrink_to_fit();
    Ok(prompt)
}
