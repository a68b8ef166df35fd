//! The diffs of tasks: one whole, or many from one Git process, each cut to a length. It blocks.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::Stdio;

use super::change::Change;
use super::command::{Git, io_error};
use super::object_id::ObjectId;
use crate::Result;

/// No line is read further than this, which is more than the length of a commit's id.
const MAX_LINE_BYTES: u64 = 64 << 10;
const DIFF_FLAGS: [&str; 4] = [
    "--find-renames",
    "--no-ext-diff",
    "--no-textconv",
    "--ignore-submodules=none",
];

#[derive(Default)]
pub(crate) struct Patch {
    pub(crate) text: String,
    /// The text ends early, at the end of a line.
    pub(crate) is_cut: bool,
    /// A line was too long and ends in `…`, or was not UTF-8.
    pub(crate) has_inexact_line: bool,
}

impl Patch {
    pub(crate) fn cut_to(&mut self, max_bytes: usize) {
        if self.text.len() > max_bytes {
            let last_break = memchr::memrchr(b'\n', &self.text.as_bytes()[..max_bytes]);
            self.text
                .truncate(last_break.map_or(0, |position| position + 1));
            self.is_cut = true;
        }
    }
}

/// Each range goes from one commit to another. `None` stands for one that Git no longer has.
pub(crate) fn read_patches(
    git_dir: &Path,
    ranges: &[(&ObjectId, &ObjectId)],
    max_bytes_each: usize,
) -> Result<Vec<Option<Patch>>> {
    let git = Git::find(git_dir)?
        .in_git_dir(git_dir)
        .config("core.quotePath=false");
    let git = git
        .args(["diff-tree", "--stdin", "--always", "--patch"])
        .args(DIFF_FLAGS);
    run(&git, ranges, max_bytes_each)
        .map_err(|cause| io_error("cannot run Git in", git_dir, &cause))
}

fn run(
    git: &Git,
    ranges: &[(&ObjectId, &ObjectId)],
    max_bytes_each: usize,
) -> io::Result<Vec<Option<Patch>>> {
    // From a file, Git can read its input while its output waits to be read.
    let mut input = tempfile::tempfile()?;
    for (from, to) in ranges {
        writeln!(input, "{to} {from}")?;
    }
    input.rewind()?;
    let mut child = git
        .command()
        .stdin(input)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let output = child.stdout.take().map(BufReader::new);
    let patches = output.map(|output| split(output, ranges, max_bytes_each));
    child.wait()?;
    patches.unwrap_or_else(|| Ok(Vec::new()))
}

/// Git prints a range's last commit before its patch, no line of which can look like that.
fn split(
    mut output: impl BufRead,
    ranges: &[(&ObjectId, &ObjectId)],
    max_bytes_each: usize,
) -> io::Result<Vec<Option<Patch>>> {
    let mut patches: Vec<Option<Patch>> = Vec::new();
    while let Some(line) = read_line(&mut output)? {
        let id = line.trim_end();
        let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_id
            && let Some(skipped) = ranges[patches.len()..]
                .iter()
                .position(|(_, to)| to.as_str() == id)
        {
            patches.resize_with(patches.len() + skipped, || None);
            patches.push(Some(Patch::default()));
        } else if let Some(Some(patch)) = patches.last_mut() {
            patch.is_cut |= patch.text.len() + line.len() > max_bytes_each;
            if !patch.is_cut {
                patch.has_inexact_line |= line.len() as u64 > MAX_LINE_BYTES
                    || line.contains(char::REPLACEMENT_CHARACTER);
                patch.text += &line;
            }
        }
    }
    patches.resize_with(ranges.len(), || None);
    Ok(patches)
}

fn read_line(output: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    if output.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if !line.ends_with(b"\n") {
        output.skip_until(b'\n')?;
        line.extend("…\n".as_bytes());
    }
    Ok(Some(String::from_utf8_lossy(&line).into_owned()))
}

#[derive(Clone, Copy)]
pub(crate) enum DiffForm {
    /// One that `git apply` takes.
    Patch,
    Stat,
}

pub(crate) fn diff(change: &Change, form: DiffForm) -> Result<Vec<u8>> {
    let git_dir = Path::new(&change.git_dir);
    let git = Git::find(git_dir)?
        .in_git_dir(git_dir)
        .args(["diff-tree"])
        .args(DIFF_FLAGS);
    let git = match form {
        DiffForm::Patch => git.args(["--patch", "--binary"]),
        DiffForm::Stat => git.args(["--stat=120", "-r"]),
    };
    git.args([&change.start, &change.commit]).run_blocking()
}
