//! Keeps the index true, on a thread of its own.
//!
//! A live run's events say which tasks to read again. Without a run, only commands change the journal, and the
//! times of its files show that.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, mem, thread};

use serde_json::json;
use tokio::sync::watch;

use super::index::Index;
use crate::journal::{self, DATABASE};
use crate::tasks::control::Feed;
use crate::tasks::error::Result;
use crate::tasks::git::BranchReader;
use crate::tasks::report::heading::Heading;
use crate::tasks::report::row::Row;
use crate::tasks::report::sentences::sentence_of;
use crate::tasks::report::view::{
    Detail, Found, MAX_TEXT_BYTES, TASKS_AT_ONCE, TaskView, read_views,
};
use crate::tasks::store::{RunEvent, StateReader, TaskResult, TaskStatus};

/// The files are looked at this often, and a busy run's tasks are read no more often.
const TICK: Duration = Duration::from_millis(200);

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) enum Notice {
    Event(RunEvent),
    RunEnded,
    /// The user has done something to these tasks, and waits to see it.
    Changed(Vec<String>),
    /// A page has been opened. Branches may have moved, of which nothing tells.
    Opened,
}

/// Whether a run has the journal, and the time and length of its files.
type FolderStamp = (bool, [Option<(SystemTime, u64)>; 2]);

pub(super) struct Watcher {
    folder: PathBuf,
    reword: fn(&str) -> String,
    index: watch::Sender<Index>,
    notices: mpsc::Receiver<Notice>,
    /// The thread that reads a run's events sends them here.
    sender: mpsc::Sender<Notice>,
    has_feed: bool,
    folder_stamp: Option<FolderStamp>,
    /// The names, of tasks or not, that are known to have changed, and the time before which they are not read.
    changed: BTreeSet<String>,
    due_at: Instant,
    /// The names that the run's events show to be at work.
    at_work: BTreeSet<String>,
    /// The tasks that the present pass over all of them has yet to look at.
    unswept: VecDeque<String>,
    branches_of_sweep: BranchReader,
    needs_sweep: bool,
}

impl Watcher {
    /// The thread ends once the index has no reader.
    pub(super) fn start(
        folder: PathBuf,
        reword: fn(&str) -> String,
    ) -> io::Result<(watch::Receiver<Index>, mpsc::Sender<Notice>)> {
        let (index, reader) = watch::channel(Index::default());
        let (sender, notices) = mpsc::channel();
        let watcher = Self {
            folder,
            reword,
            index,
            notices,
            sender: sender.clone(),
            has_feed: false,
            folder_stamp: None,
            changed: BTreeSet::new(),
            due_at: Instant::now(),
            at_work: BTreeSet::new(),
            unswept: VecDeque::new(),
            branches_of_sweep: BranchReader::for_many(),
            needs_sweep: true,
        };
        thread::Builder::new()
            .name("codex-page".into())
            .spawn(move || watcher.run())?;
        Ok((reader, sender))
    }

    fn run(mut self) {
        while !self.index.is_closed() {
            self.look_at_folder();
            let is_due = !self.changed.is_empty() && Instant::now() >= self.due_at;
            let mut patience = TICK;
            if is_due || self.needs_sweep || !self.unswept.is_empty() {
                patience = Duration::ZERO;
                if let Err(error) = self.read_more(is_due) {
                    self.show_problem(&error.to_string());
                    patience = RETRY_PAUSE;
                }
            }
            let first = self.notices.recv_timeout(patience).ok();
            for notice in Vec::from_iter(first.into_iter().chain(self.notices.try_iter())) {
                self.take(notice);
            }
        }
    }

    fn take(&mut self, notice: Notice) {
        match notice {
            Notice::Event(event) => self.take_event(&event),
            Notice::RunEnded => {
                self.has_feed = false;
                self.folder_stamp = None;
                self.at_work.clear();
            }
            Notice::Changed(names) => {
                // An action on no task may still have changed the heading.
                self.needs_sweep |= names.is_empty();
                self.changed.extend(names);
                self.due_at = Instant::now();
            }
            Notice::Opened => self.needs_sweep |= self.index.borrow().is_whole,
        }
    }

    fn take_event(&mut self, event: &RunEvent) {
        self.changed.extend(event.name().map(str::to_owned));
        match event {
            RunEvent::PhaseChanged {
                name,
                phase: Some(_),
            } => {
                self.at_work.insert(name.clone());
            }
            RunEvent::PhaseChanged { name, phase: None } => {
                self.at_work.remove(name);
            }
            // A task that is taken up again takes those after it along, which have no event of their own.
            RunEvent::Queued { .. } | RunEvent::Idle | RunEvent::Missed { .. } => {
                self.needs_sweep = true
            }
            _ => {}
        }
    }

    fn look_at_folder(&mut self) {
        if self.has_feed {
            return;
        }
        let stamp = stamp_of_folder(&self.folder);
        self.has_feed = stamp.0 && self.follow_run().is_some();
        self.needs_sweep |= self.has_feed || self.folder_stamp != Some(stamp);
        self.folder_stamp = Some(stamp);
    }

    fn follow_run(&self) -> Option<()> {
        let (feed, sender) = (
            Feed::open(&self.folder, &HashSet::new())?,
            self.sender.clone(),
        );
        let forward = move || {
            feed.map(Notice::Event)
                .chain([Notice::RunEnded])
                .try_for_each(|it| sender.send(it).ok())
        };
        thread::Builder::new()
            .name("codex-page-feed".into())
            .spawn(forward)
            .ok()
            .map(drop)
    }

    /// Reads one batch of tasks. The first sweep goes before all else, as it gives the tasks their order.
    fn read_more(&mut self, is_due: bool) -> Result<()> {
        let state = StateReader::open(&self.folder)?.reword_with(self.reword);
        let is_whole = self.index.borrow().is_whole;
        if is_due && is_whole {
            self.read_changed(&state);
        } else {
            self.sweep_on(&state)?;
        }
        let mut heading = Heading::of(&state);
        for name in &self.at_work {
            if self.index.borrow().stamp_of(name).is_none() && state.find_record(name)?.is_none() {
                heading.other_work = Some(name.clone());
            }
        }
        self.index.send_modify(|index| {
            index.set_heading(heading);
            index.is_whole |= self.unswept.is_empty();
        });
        Ok(())
    }

    fn read_changed(&mut self, state: &StateReader) {
        let began = Instant::now();
        let mut names = BTreeSet::new();
        for name in mem::take(&mut self.changed) {
            names.extend(state.task_of_thread(&name));
        }
        let mut branches = BranchReader::for_count(names.len());
        for names in Vec::from_iter(names).chunks(TASKS_AT_ONCE) {
            self.read_tasks(state, names, &mut branches);
        }
        // Reading must leave the run at least as much of the machine as it takes.
        self.due_at = Instant::now() + TICK.max(began.elapsed());
    }

    fn sweep_on(&mut self, state: &StateReader) -> Result<()> {
        if self.unswept.is_empty() {
            let names = state.task_names()?;
            self.index
                .send_modify(|index| index.forget_all_if_any_is_gone(&names));
            self.unswept = names.into();
            self.branches_of_sweep = BranchReader::for_many();
            self.needs_sweep = false;
        }
        let names: Vec<_> = self
            .unswept
            .drain(..self.unswept.len().min(TASKS_AT_ONCE))
            .collect();
        let mut branches = mem::replace(&mut self.branches_of_sweep, BranchReader::for_one());
        self.read_tasks(state, &names, &mut branches);
        self.branches_of_sweep = branches;
        Ok(())
    }

    /// A task that cannot be read is shown as failed, with the reason.
    fn read_tasks(&self, state: &StateReader, names: &[String], branches: &mut BranchReader) {
        let mut outdated = Vec::new();
        for name in names {
            match Found::read(state, name, branches) {
                // What an agent says changes no stamp.
                Ok(found) if is_at_work(&found) => outdated.push(found),
                Ok(found) if self.index.borrow().stamp_of(name) == Some(stamp_of(&found)) => {}
                Ok(found) => outdated.push(found),
                Err(error) => self.show_unreadable(name, &error.to_string()),
            }
        }
        for (found, view) in outdated
            .iter()
            .zip(read_views(state, &outdated, MAX_TEXT_BYTES))
        {
            match view {
                Ok(view) => self
                    .index
                    .send_modify(|index| index.set_task(view, stamp_of(found))),
                Err(error) => self.show_unreadable(&found.result.name, &error.to_string()),
            }
        }
    }

    fn show_unreadable(&self, name: &str, error: &str) {
        let result = TaskResult {
            status: TaskStatus::Failed,
            error: Some(error.to_owned()),
            ..TaskResult::pending(name)
        };
        let view = TaskView {
            row: Row::new(&result, Vec::new(), None, None),
            detail: Detail::default(),
        };
        self.index.send_modify(|index| index.set_task(view, 0));
    }

    /// All tasks are read anew at the next try.
    fn show_problem(&mut self, error: &str) {
        self.changed.clear();
        self.unswept.clear();
        self.needs_sweep = true;
        self.index.send_modify(|index| {
            let mut heading = index.heading.clone();
            heading.problem = Some(sentence_of(error));
            index.set_heading(heading);
            index.is_whole = true;
        });
    }
}

fn is_at_work(found: &Found) -> bool {
    let mut repairs = found
        .task
        .threads()
        .iter()
        .flat_map(|thread| &thread.progress.repairs);
    found.result.status == TaskStatus::Running || repairs.any(|repair| repair.progress.is_busy)
}

fn stamp_of(Found { task, result }: &Found) -> u64 {
    let progress: Vec<_> = task
        .threads()
        .iter()
        .map(|thread| &thread.progress)
        .collect();
    let mut hasher = DefaultHasher::new();
    json!([result, progress, task.record.commands])
        .to_string()
        .hash(&mut hasher);
    hasher.finish()
}

fn stamp_of_folder(folder: &Path) -> FolderStamp {
    let stamp_of_file = |name: String| {
        let metadata = fs::metadata(folder.join(name)).ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    };
    (
        journal::has_writer(folder),
        [DATABASE.to_owned(), format!("{DATABASE}-wal")].map(stamp_of_file),
    )
}
