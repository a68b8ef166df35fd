//! Starts the CLI, marked so that all that it starts can be found.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::Pid;
use serde_json::Value;
use tokio::sync::oneshot;

use super::child::{Child, Pipes};
use super::marker::{Family, Marker};
use super::root::Root;
use super::scratch::{self, Scratch};
use super::sweeper::Sweeper;
use super::watchdog::Watchdog;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::invocation::{Invocation, Target};

/// What one process is to do.
pub(crate) struct Launch {
    pub(crate) invocation: Arc<Invocation>,
    pub(crate) target: Target,
    pub(crate) input: Arc<Input>,
    pub(crate) schema: Option<Arc<Value>>,
    pub(crate) may_spare_descendants: bool,
}

/// The process machinery of one runtime.
pub(crate) struct Launcher {
    program: PathBuf,
    marker: Marker,
    sweeper: Arc<Sweeper>,
    launched: AtomicU64,
}

impl Launcher {
    pub(crate) fn start(program: PathBuf) -> io::Result<(Self, Watchdog)> {
        let marker = Marker::new()?;
        scratch::remove_stale(&marker.temp_dir);
        let watchdog = Watchdog::start(marker.clone())?;
        let sweeper = Arc::new(Sweeper::start(&marker)?);
        Ok((Self { program, marker, sweeper, launched: AtomicU64::new(0) }, watchdog))
    }

    /// Blocks until the program has been executed. `gone` is dropped once the child is reaped, and its
    /// descendants and files are gone.
    pub(crate) fn spawn(&self, launch: Launch, gone: oneshot::Sender<()>) -> Result<(Child, Pipes)> {
        let number = self.launched.fetch_add(1, Ordering::Relaxed);
        let family = Family { number, may_be_spared: launch.may_spare_descendants };
        let files = self.files(&launch, family).map_err(|cause| {
            let message = format!("cannot write the turn's files in {:?}: {cause}", self.marker.temp_dir);
            Error::new(ErrorKind::SchemaFile, message)
        })?;

        let mut command =
            launch.invocation.command(&self.program, &launch.target, files.schema.as_deref(), &files.images);
        command.env(&self.marker.variable, family.to_string()).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command
            .spawn()
            .map_err(|cause| Error::new(ErrorKind::Spawn, format!("cannot start {:?}: {cause}", self.program)))?;

        let pid = Pid::from_child(&process);
        let (stdin, output) = (process.stdin.take(), process.stdout.take().zip(process.stderr.take()));
        let child = Child::new(Root { process, _scratch: files.scratch, _gone: gone }, family, self.sweeper.clone());
        let (stdin, output) =
            stdin.zip(output).ok_or_else(|| Error::new(ErrorKind::Internal, "the child has no pipes"))?;
        Ok((child, Pipes { pid, stdin, output, input: launch.input, secrets: launch.invocation.secrets() }))
    }

    fn files(&self, launch: &Launch, family: Family) -> io::Result<Files> {
        let mut images = launch.input.images().to_vec();
        if launch.schema.is_none() && !family.may_be_spared && !images.iter().any(|image| scratch::needs_link(image)) {
            return Ok(Files { scratch: None, schema: None, images });
        }
        let scratch = Scratch::new(&self.marker, family)?;
        for (index, image) in images.iter_mut().enumerate().filter(|(_, image)| scratch::needs_link(image)) {
            *image = scratch.link_image(index, image)?;
        }
        let schema = launch.schema.as_ref().map(|schema| scratch.write_schema(schema)).transpose()?;
        Ok(Files { scratch: Some(scratch), schema, images })
    }
}

struct Files {
    scratch: Option<Scratch>,
    schema: Option<PathBuf>,
    images: Vec<PathBuf>,
}
