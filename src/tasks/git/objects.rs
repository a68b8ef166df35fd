//! Commits that carry a task between machines, and the repositories that hold them meanwhile.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::checkout::check_version;
use super::command::{Git, fields, git_error, io_error, text_of};
use super::loose::{Files, LooseObjects};
use super::object_id::ObjectId;
use super::repository::Repository;
use crate::Result;
use crate::tasks::host::Programs;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Author {
    name: String,
    email: String,
}

impl Repository {
    /// Makes a repository with no checkout, unless it is there. It blocks.
    pub(crate) fn create_bare(path: &Path, base: &ObjectId, programs: Programs) -> Result<Self> {
        fs::create_dir_all(path).map_err(|cause| io_error("cannot make", path, &cause))?;
        // No LFS objects travel with a task, and its tags are written as a file.
        let plain_git = Git::find(path)?
            .without_configured_hooks()
            .env("GIT_LFS_SKIP_SMUDGE", "1")
            .env("GIT_DEFAULT_REF_FORMAT", "files");
        let git = plain_git.in_git_dir(path);
        let init = git.args(["init", "--bare", "--template=", "--object-format"]);
        init.args([base.format().name()]).run_blocking()?;
        Ok(Self {
            git_dir: path.to_owned(),
            base: base.clone(),
            base_branch: None,
            plain_git,
            git,
            programs,
            lock: Default::default(),
            filters: Default::default(),
            objects: path.join("objects"),
        })
    }

    /// Makes a new repository with no checkout, which borrows this one's objects and shares what has been read of
    /// the config. It writes the few files itself, which saves each task the processes of `git init`. It blocks.
    pub(crate) fn create_borrower(&self, path: &Path, programs: Programs) -> Result<Self> {
        let objects = path.join("objects");
        borrow_objects(&objects, &self.objects)?;
        let config = format!(
            "[core]\nrepositoryFormatVersion = 1\nbare = true\nprecomposeUnicode = true\n[extensions]\nobjectFormat = {}\n",
            self.base.format().name()
        );
        fs::create_dir(path.join("refs"))
            .and_then(|()| fs::write(path.join("HEAD"), "ref: refs/heads/main\n"))
            .and_then(|()| fs::write(path.join("config"), config))
            .map_err(|cause| io_error("cannot make a repository in", path, &cause))?;
        Ok(Self {
            git_dir: path.to_owned(),
            git: self.plain_git.in_folder(path).in_git_dir(path),
            plain_git: self.plain_git.in_folder(path),
            lock: Default::default(),
            objects,
            programs,
            ..self.clone()
        })
    }

    pub(crate) fn with_author(mut self, author: &Author) -> Self {
        for entry in [
            format!("user.name={}", author.name),
            format!("user.email={}", author.email),
        ] {
            self.plain_git = self.plain_git.config(&entry);
            self.git = self.git.config(&entry);
        }
        self
    }

    /// Fails unless this machine's Git is new enough. It blocks.
    pub(crate) fn check_git(folder: &Path) -> Result<()> {
        check_version(&Git::find(folder)?)
    }

    /// The same repository, but with new objects going to that folder. They are gone with it, unless
    /// they are [taken](Self::take_commits_from).
    pub(crate) fn with_new_objects_in(&self, folder: &Path) -> Result<Self> {
        borrow_objects(folder, &self.objects)?;
        let mut repository = self.clone();
        repository.git = repository.git.env("GIT_OBJECT_DIRECTORY", folder);
        repository.objects = folder.to_owned();
        Ok(repository)
    }

    /// Copies commits, with their history, from what [`Self::with_new_objects_in`] has returned.
    pub(crate) async fn take_commits_from(&self, other: &Self, commits: &[ObjectId]) -> Result<()> {
        let wanted: String = commits.iter().map(|commit| format!("{commit}\n")).collect();
        let pack = other
            .git
            .args(["pack-objects", "--revs", "--local", "--stdout", "--quiet"])
            .input(format!("{wanted}^{}\n", self.base))
            .run(&self.programs)
            .await?;
        self.unpack_objects(pack).await
    }

    pub(crate) async fn unpack_objects(&self, pack: Vec<u8>) -> Result<()> {
        let unpack = self.git.args(["unpack-objects", "-q"]).input(pack);
        unpack.run(&self.programs).await.map(drop)
    }

    /// The tags that the base leads to, as a list for [`set_tags`](Self::set_tags) and a pack of their objects.
    pub(crate) async fn tags_of_base(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let list = self.git.args([
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            "--merged",
            self.base.as_str(),
            "refs/tags",
        ]);
        let list = list.run(&self.programs).await?;
        let wanted: String = text_of(&list)
            .lines()
            .flat_map(|line| [line.split(' ').next().unwrap_or_default(), "\n"])
            .collect();
        let pack = self
            .git
            .args(["pack-objects", "--revs", "--stdout", "--quiet"])
            .input(format!("{wanted}^{}\n", self.base));
        Ok((list, pack.run(&self.programs).await?))
    }

    /// It is for a new repository. One file is much cheaper to write than one for each tag.
    pub(crate) fn set_tags(&self, list: &[u8]) -> Result<()> {
        let file = self.git_dir.join("packed-refs");
        fs::write(&file, list).map_err(|cause| io_error("cannot write", &file, &cause))
    }

    /// Who makes its commits. It blocks.
    pub(crate) fn author(&self) -> Result<Author> {
        let line = text_of(&self.git.args(["var", "GIT_AUTHOR_IDENT"]).run_blocking()?);
        let mut parts = line.split(['<', '>']).map(|part| part.trim().to_owned());
        Ok(Author {
            name: parts.next().unwrap_or_default(),
            email: parts.next().unwrap_or_default(),
        })
    }

    fn loose_objects(&self) -> LooseObjects {
        LooseObjects {
            folder: self.objects.clone(),
            format: self.base.format(),
        }
    }

    /// It does not wait for the disk, so it is not for the user's own folder of objects.
    pub(crate) async fn write_blob(&self, bytes: Vec<u8>) -> Result<ObjectId> {
        let objects = self.loose_objects();
        self.programs
            .run_blocking(move || objects.write_blob(&bytes))
            .await
    }

    pub(crate) async fn read_blobs(&self, blobs: &[&ObjectId]) -> Result<Vec<Vec<u8>>> {
        let wanted: String = blobs.iter().map(|blob| format!("{blob}\n")).collect();
        let git = self
            .git
            .args(["cat-file", "--batch=%(objectsize)"])
            .input(wanted);
        let output = git.run(&self.programs).await?;
        let mut rest = &output[..];
        let next = |blob| {
            take_blob(&mut rest).ok_or_else(|| git_error(format!("the object {blob} is missing")))
        };
        blobs.iter().map(next).collect()
    }

    pub(crate) async fn files_of(&self, commit: &ObjectId) -> Result<Files> {
        let git = self.git.args(["ls-tree", "-z", commit.as_str()]);
        let mut files = Files::new();
        for entry in fields(&git.run(&self.programs).await?).map(text_of) {
            if let [_mode, _kind, blob, name] = entry.split([' ', '\t']).collect::<Vec<_>>()[..] {
                files.insert(name.to_owned(), blob.to_owned().try_into()?);
            }
        }
        Ok(files)
    }

    /// As with [`write_blob`](Self::write_blob), a crash can lose the commit.
    pub(crate) async fn commit_files(
        &self,
        files: Files,
        parents: Vec<ObjectId>,
        message: &'static str,
    ) -> Result<ObjectId> {
        let objects = self.loose_objects();
        let write = move || objects.write_commit(&files, &parents, message);
        self.programs.run_blocking(write).await
    }
}

/// Takes a line with a size, that many bytes and a newline from the front of an output.
fn take_blob(output: &mut &[u8]) -> Option<Vec<u8>> {
    let (line, rest) = output.split_at(memchr::memchr(b'\n', output)? + 1);
    let (blob, rest) = rest.split_at_checked(text_of(line).parse().ok()?)?;
    *output = rest.strip_prefix(b"\n")?;
    Some(blob.to_vec())
}

fn borrow_objects(folder: &Path, lender: &Path) -> Result<()> {
    let info = folder.join("info");
    fs::create_dir_all(&info)
        .and_then(|()| fs::write(info.join("alternates"), lender.as_os_str().as_bytes()))
        .map_err(|cause| io_error("cannot write to", &info, &cause))
}
