//! Starts a child, marked so that all that it starts can be found.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, getrlimit};
use tokio::sync::oneshot;

use super::mark::{Mark, Marks};
use super::os::LimitMarker;
#[cfg(feature = "app-server")]
use super::subtree::Subtree;
use super::sweep::RootProcess;
use super::sweeper::Sweeper;
use super::temp_folder::{self, TempFolder};
use super::terminal::starts_own_session;
use super::tree::ProcessTree;
use super::watchdog::Watchdog;

/// Children leave the host an eighth of its descriptors, but no more than this many.
const MAX_DESCRIPTORS_LEFT_FREE: u64 = 64;

/// The CLI that a client starts.
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    /// A wrapper that we pass by would have set these.
    pub(crate) variables: Vec<(&'static str, OsString)>,
}

/// Starts the process trees of one client, which all run the same program.
pub(crate) struct Launcher {
    program: Executable,
    marks: Arc<Marks>,
    limit_marker: LimitMarker,
    sweeper: Arc<Sweeper>,
}

impl Launcher {
    /// Only a launcher that `has_subtrees` pays for finding them.
    pub(crate) fn start(program: Executable, has_subtrees: bool) -> io::Result<(Self, Watchdog)> {
        let marks = Arc::new(Marks::new()?);
        temp_folder::remove_stale(&marks.temp_dir);
        let watchdog = Watchdog::start(marks.clone())?;
        let launcher = Self {
            sweeper: Arc::new(Sweeper::start(marks.clone(), has_subtrees)?),
            limit_marker: LimitMarker::new(&program.path),
            program,
            marks,
        };
        Ok((launcher, watchdog))
    }

    pub(crate) fn program(&self) -> &Path {
        &self.program.path
    }

    /// Where the temp folders go.
    pub(crate) fn temp_dir(&self) -> &Path {
        &self.marks.temp_dir
    }

    #[cfg(feature = "app-server")]
    pub(crate) fn new_subtree(&self) -> Subtree {
        Subtree::new(self.marks.clone(), self.sweeper.clone())
    }

    /// The only error is that of making a temp folder.
    pub(crate) fn prepare(&self, may_be_spared: bool) -> io::Result<PreparedTree<'_>> {
        let mut tree = PreparedTree {
            launcher: self,
            mark: self.marks.next(may_be_spared),
            temp_folder: None,
        };
        if may_be_spared {
            // The folder tells the watchdog that the tree has not been spared yet.
            tree.temp_folder()?;
        }
        Ok(tree)
    }
}

/// A process tree that has its mark, and whose files can be written before it starts.
pub(crate) struct PreparedTree<'a> {
    launcher: &'a Launcher,
    mark: Mark,
    temp_folder: Option<TempFolder>,
}

/// The host's ends of a child's pipes.
pub(crate) struct ChildPipes {
    pub(crate) stdin: PipeWriter,
    pub(crate) stdout: PipeReader,
    pub(crate) stderr: PipeReader,
}

impl PreparedTree<'_> {
    /// A folder that lasts as long as the tree. It is made at the first call.
    pub(crate) fn temp_folder(&mut self) -> io::Result<&mut TempFolder> {
        let folder = match self.temp_folder.take() {
            Some(folder) => folder,
            None => TempFolder::new(&self.launcher.marks, self.mark)?,
        };
        Ok(self.temp_folder.insert(folder))
    }

    /// A command that runs the program, for the caller to add arguments and variables to.
    pub(crate) fn command(&self) -> Command {
        self.launcher
            .limit_marker
            .command(&self.launcher.program.path, self.mark)
    }

    /// Blocks until the program has been executed. `cleanup_guard` is dropped once the child is
    /// reaped, and its descendants and files are gone.
    /// A child that has no sibling to wait for may take the last descriptors.
    pub(crate) fn spawn(
        self,
        mut command: Command,
        is_only_child: bool,
        cleanup_guard: oneshot::Sender<()>,
    ) -> io::Result<(ProcessTree, ChildPipes)> {
        let descriptor_limit = if is_only_child {
            u64::MAX
        } else {
            descriptor_limit_for_children()
        };
        let (child_stdin, stdin) = pipe_below(descriptor_limit)?;
        let (stdout, child_stdout) = pipe_below(descriptor_limit)?;
        let (stderr, child_stderr) = pipe_below(descriptor_limit)?;
        command.stdin(child_stdin);
        command.stdout(child_stdout);
        command.stderr(child_stderr);
        command.envs(self.launcher.program.variables.iter().cloned());
        command.env(&self.launcher.marks.variable, self.mark.to_string());
        if !starts_own_session(&command) {
            command.process_group(0);
        }

        let child = command.spawn()?;
        self.launcher
            .limit_marker
            .mark_after_spawn(Pid::from_child(&child), self.mark);
        let root = RootProcess::new(child, self.temp_folder, cleanup_guard);
        let tree = ProcessTree::new(root, self.mark, self.launcher.sweeper.clone());
        Ok((
            tree,
            ChildPipes {
                stdin,
                stdout,
                stderr,
            },
        ))
    }
}

/// If children took every descriptor, the host's own files and sockets would fail to open.
fn descriptor_limit_for_children() -> u64 {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    limit - (limit / 8).min(MAX_DESCRIPTORS_LEFT_FREE)
}

/// The kernel hands out the lowest free numbers, so a high one means that all below it are taken.
fn pipe_below(descriptor_limit: u64) -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    if u64::from(writer.as_raw_fd().unsigned_abs()) >= descriptor_limit {
        return Err(Errno::MFILE.into());
    }
    Ok((reader, writer))
}
