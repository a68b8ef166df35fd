//! Knows a change again after a rebase, a cherry-pick or a squash has given it another id.

use sha2::{Digest, Sha256};

use super::object_id::ObjectId;
use super::repository::Repository;
use crate::Result;

/// The patches of so many commits are in memory at once.
const COMMITS_AT_ONCE: usize = 200;

impl Repository {
    /// For each commit, a hash of the lines that it adds and removes, wherever they stand in their files. A merge
    /// has none, and neither has a commit that changes nothing.
    pub(crate) async fn fingerprints(&self, commits: &[ObjectId]) -> Result<Vec<Option<String>>> {
        let mut fingerprints = Vec::new();
        for commits in commits.chunks(COMMITS_AT_ONCE) {
            let lines = commits.iter().map(|commit| format!("{commit}\n"));
            fingerprints.extend(self.read_fingerprints(lines.collect()).await?);
        }
        Ok(fingerprints)
    }

    /// The fingerprint that one commit with all of this difference would have.
    pub(crate) async fn fingerprint_between(
        &self,
        from: &ObjectId,
        to: &ObjectId,
    ) -> Result<Option<String>> {
        let mut fingerprints = self.read_fingerprints(format!("{to} {from}\n")).await?;
        Ok(fingerprints.pop().flatten())
    }

    async fn read_fingerprints(&self, input: String) -> Result<Vec<Option<String>>> {
        let git = self
            .git
            .args(["diff-tree", "--stdin", "--always", "-r", "--unified=0"]);
        let git = git.args([
            "--full-index",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
        ]);
        Ok(hash_patches(&git.input(input).run(&self.programs).await?))
    }
}

/// Each patch follows a line with the id of its commit.
fn hash_patches(output: &[u8]) -> Vec<Option<String>> {
    let mut hashes: Vec<Option<Sha256>> = Vec::new();
    let mut blobs: &[u8] = &[];
    for line in output.split_inclusive(|&byte| byte == b'\n') {
        let content = match line {
            _ if line.len() > 1 && line.trim_ascii_end().iter().all(u8::is_ascii_hexdigit) => {
                hashes.push(None);
                continue;
            }
            _ if line.starts_with(b"index ") => {
                blobs = line;
                continue;
            }
            _ if line.starts_with(b"@@") => continue,
            _ if line.starts_with(b"Binary files ") => blobs,
            _ => line,
        };
        if let Some(hash) = hashes.last_mut() {
            hash.get_or_insert_default().update(content);
        }
    }
    let as_text = |hash: Sha256| format!("{:.32x}", hash.finalize());
    hashes.into_iter().map(|hash| hash.map(as_text)).collect()
}
