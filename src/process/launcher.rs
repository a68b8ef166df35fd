//! Starts the CLI, marked so that all that it starts can be found.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, getrlimit};
use serde_json::Value;
use tokio::sync::oneshot;

use super::mark::{Mark, Marks};
use super::os::LimitMarker;
use super::root::Root;
use super::sweeper::Sweeper;
use super::temp_folder::{self, TempFolder};
use super::tree::{Pipes, ProcessTree};
use super::watchdog::Watchdog;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::invocation::{Invocation, ThreadTarget};

/// Turns leave the host an eighth of its descriptors, but no more than this many.
const MAX_DESCRIPTORS_LEFT_FREE: u64 = 64;

/// What one process is to do.
pub(crate) struct Launch {
    pub(crate) invocation: Arc<Invocation>,
    pub(crate) target: ThreadTarget,
    pub(crate) input: Arc<Input>,
    pub(crate) schema: Option<Arc<Value>>,
    pub(crate) may_spare_descendants: bool,
    /// True for a turn that has no other to wait for.
    pub(crate) may_use_last_descriptors: bool,
}

/// The process machinery of one runtime.
pub(crate) struct Launcher {
    program: PathBuf,
    marks: Arc<Marks>,
    limit_marker: LimitMarker,
    sweeper: Arc<Sweeper>,
}

impl Launcher {
    pub(crate) fn start(program: PathBuf) -> io::Result<(Self, Watchdog)> {
        let marks = Arc::new(Marks::new()?);
        temp_folder::remove_stale(&marks.temp_dir);
        let watchdog = Watchdog::start(marks.clone())?;
        let sweeper = Arc::new(Sweeper::start(marks.clone())?);
        Ok((
            Self {
                program,
                marks,
                limit_marker: LimitMarker::new(),
                sweeper,
            },
            watchdog,
        ))
    }

    /// Blocks until the program has been executed. `gone` is dropped once the child is reaped, and
    /// its descendants and files are gone.
    pub(crate) fn spawn(
        &self,
        launch: Launch,
        gone: oneshot::Sender<()>,
    ) -> Result<(ProcessTree, Pipes)> {
        // An image may have changed while the turn waited, and the CLI would drop it without a
        // word.
        launch.input.check_images()?;
        let mark = self.marks.next(launch.may_spare_descendants);
        let files = self.files(&launch, mark).map_err(|cause| {
            let action = format!("cannot write the turn's files in {:?}", self.marks.temp_dir);
            Error::from_io(ErrorKind::SchemaFile, &action, &cause)
        })?;

        let command = launch.invocation.command(
            &self.program,
            &launch.target,
            files.schema.as_deref(),
            &files.images,
        );
        let (process, stdin, output) = self
            .spawn_marked(command, mark, launch.may_use_last_descriptors)
            .map_err(|cause| {
                Error::from_io(
                    ErrorKind::Spawn,
                    &format!("cannot start {:?}", self.program),
                    &cause,
                )
            })?;

        let pid = Pid::from_child(&process);
        let child = ProcessTree::new(
            Root {
                process,
                _temp_folder: files.temp_folder,
                _gone: gone,
            },
            mark,
            self.sweeper.clone(),
        );
        Ok((
            child,
            Pipes {
                pid,
                stdin,
                output,
                input: launch.input,
                secrets: launch.invocation.secrets(),
            },
        ))
    }

    fn spawn_marked(
        &self,
        mut command: Command,
        mark: Mark,
        may_use_last_descriptors: bool,
    ) -> io::Result<(process::Child, PipeWriter, (PipeReader, PipeReader))> {
        let descriptor_limit = if may_use_last_descriptors {
            u64::MAX
        } else {
            descriptor_limit_for_turns()
        };
        let (child_stdin, stdin) = pipe_below(descriptor_limit)?;
        let (stdout, child_stdout) = pipe_below(descriptor_limit)?;
        let (stderr, child_stderr) = pipe_below(descriptor_limit)?;
        command
            .stdin(child_stdin)
            .stdout(child_stdout)
            .stderr(child_stderr);
        command.env(&self.marks.variable, mark.to_string());
        command.process_group(0);
        let process = command.spawn()?;
        // This closes the child's ends of the pipes, which leaves descriptors for the marking.
        drop(command);
        self.limit_marker.mark(Pid::from_child(&process), mark);
        Ok((process, stdin, (stdout, stderr)))
    }

    fn files(&self, launch: &Launch, mark: Mark) -> io::Result<Files> {
        let mut images = launch.input.images().to_vec();
        if launch.schema.is_none()
            && !mark.may_be_spared()
            && !images.iter().any(|image| temp_folder::needs_link(image))
        {
            return Ok(Files {
                temp_folder: None,
                schema: None,
                images,
            });
        }
        let mut temp_folder = TempFolder::new(&self.marks, mark)?;
        for (index, image) in images
            .iter_mut()
            .enumerate()
            .filter(|(_, image)| temp_folder::needs_link(image))
        {
            *image = temp_folder.link_image(index, image)?;
        }
        let schema = launch
            .schema
            .as_ref()
            .map(|schema| temp_folder.write_schema(schema))
            .transpose()?;
        Ok(Files {
            temp_folder: Some(temp_folder),
            schema,
            images,
        })
    }
}

struct Files {
    temp_folder: Option<TempFolder>,
    schema: Option<PathBuf>,
    images: Vec<PathBuf>,
}

/// If turns took every descriptor, the host's own files and sockets would fail to open.
fn descriptor_limit_for_turns() -> u64 {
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
