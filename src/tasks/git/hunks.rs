//! Which lines differ between two commits.

use std::collections::BTreeMap;

use super::object_id::ObjectId;
use super::repository::Repository;
use crate::Result;

/// So many paths fit into one command line.
const PATHS_AT_ONCE: usize = 200;

/// Lines that have taken the place of others. A file that has no lines to show, such as a binary one, has
/// the ids of its blobs here.
#[derive(Debug, Default)]
pub(crate) struct Hunk {
    pub(crate) removed: Vec<String>,
    pub(crate) added: Vec<String>,
}

/// By the paths of their files.
pub(crate) type Hunks = BTreeMap<String, Vec<Hunk>>;

impl Repository {
    /// Only these files are compared.
    pub(crate) async fn hunks(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        files: &[String],
    ) -> Result<Hunks> {
        let git = self.git.clone().env("GIT_LITERAL_PATHSPECS", "1");
        let git = git
            .config("core.quotePath=false")
            .args(["diff-tree", "-r", "--unified=0"]);
        let git = git.args([
            "--text",
            "--full-index",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
        ]);
        let git = git.args([from, to]).args(["--"]);
        let mut hunks = Hunks::new();
        for files in files.chunks(PATHS_AT_ONCE) {
            let patch = git.args(files).run(&self.programs).await?;
            hunks.extend(parse_hunks(&String::from_utf8_lossy(&patch)));
        }
        Ok(hunks)
    }
}

fn parse_hunks(patch: &str) -> Hunks {
    let text = format!("\n{patch}");
    let files = text.split("\ndiff --git ").skip(1);
    files.map(parse_file).collect()
}

fn parse_file(text: &str) -> (String, Vec<Hunk>) {
    let mut parts = text.split("\n@@ ");
    let header = parts.next().unwrap_or_default();
    let mut hunks: Vec<_> = parts.map(parse_hunk).collect();
    // Git is told to show all files as text, since an attribute such as `-diff` would hide conflict markers.
    if hunks.is_empty() || text.contains('\0') {
        hunks = Vec::from_iter(hunk_of_blobs(header));
    }
    // The line is `a/PATH b/PATH`, so its second half has the path once.
    let both = header.lines().next().unwrap_or_default();
    let path = both
        .get(both.len() / 2 + 1..)
        .unwrap_or(both)
        .trim_matches('"');
    (path.strip_prefix("b/").unwrap_or(path).to_owned(), hunks)
}

fn parse_hunk(text: &str) -> Hunk {
    let lines_with = |sign| {
        let lines = text
            .lines()
            .skip(1)
            .filter_map(|line| line.strip_prefix(sign));
        lines.map(str::to_owned).collect()
    };
    Hunk {
        removed: lines_with('-'),
        added: lines_with('+'),
    }
}

fn hunk_of_blobs(header: &str) -> Option<Hunk> {
    let ids = header
        .lines()
        .find_map(|line| line.strip_prefix("index "))?;
    let (old, new) = ids.split(' ').next()?.split_once("..")?;
    let unless_absent =
        |id: &str| Vec::from_iter(id.contains(|it| it != '0').then(|| id.to_owned()));
    Some(Hunk {
        removed: unless_absent(old),
        added: unless_absent(new),
    })
}
