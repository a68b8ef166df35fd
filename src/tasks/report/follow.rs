//! A task's log as it is written.

use std::collections::{HashMap, HashSet, VecDeque};
use std::thread;
use std::time::Duration;

use crate::Event;
use crate::journal::{ThreadRecord, TurnRecord};
use crate::tasks::control::Feed;
use crate::tasks::error::Result;
use crate::tasks::spec::{MAX_CANDIDATES, thread_names};
use crate::tasks::store::{
    CheckResult, Origin, Progress, StateReader, TaskResult, TaskStatus, key_of,
};

/// A run holds its folder for a moment before it listens, and after.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// No more than this many entries are read ahead.
const MAX_READY: usize = 64;

/// One entry of [`StateReader::follow`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum LogEntry {
    /// The events that follow are of this turn. Where candidates take turns, it comes again.
    #[non_exhaustive]
    Turn {
        /// The name of the task, or of its candidate.
        thread: String,
        /// The turn, as it was when this was read.
        turn: TurnRecord,
    },
    /// What the CLI has reported.
    Event(Event),
    /// A prompt that was sent into a running turn.
    Steered(String),
    /// One run of the check.
    Check(CheckResult),
    /// The last entry.
    End(Box<TaskResult>),
}

impl StateReader {
    /// What a task's agents have said and done, and then what they say and do until the task ends or
    /// no run is alive. It blocks while it waits. An error is as from [`result`](Self::result), and is
    /// the last item.
    pub fn follow(self, name: impl Into<String>) -> impl Iterator<Item = Result<LogEntry>> {
        Follower {
            state: self,
            name: name.into(),
            ready: VecDeque::new(),
            last_events: HashMap::new(),
            shown_rounds: HashMap::new(),
            shown_steered_prompts: 0,
            present_turn: None,
            feed: None,
            has_ended: false,
        }
    }
}

/// A thread's name and the position of one of its turns. A key can change, and this cannot.
type TurnPlace = (String, usize);

struct Follower {
    state: StateReader,
    name: String,
    ready: VecDeque<LogEntry>,
    last_events: HashMap<TurnPlace, i64>,
    /// By a thread's name and its number of redos, each of which begins the rounds anew.
    shown_rounds: HashMap<(String, u32), usize>,
    shown_steered_prompts: usize,
    present_turn: Option<TurnPlace>,
    /// It says when there is more to read. The entries themselves come from the journal, which has
    /// those from before too.
    feed: Option<Feed>,
    has_ended: bool,
}

impl Iterator for Follower {
    type Item = Result<LogEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.has_ended {
            if let Err(error) = self.read_or_wait() {
                self.ready.clear();
                self.has_ended = true;
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

impl Follower {
    /// The result is read first, so that nothing is missed of a task that has ended.
    fn read_or_wait(&mut self) -> Result<()> {
        self.state.is_live = self.state.journal().has_writer();
        let result = self.state.result(&self.name)?;
        for thread in self.state.threads(&self.name)? {
            self.read_thread(&thread)?;
        }
        let prompts = self.state.steered_prompts(&self.name)?;
        let shown = std::mem::replace(&mut self.shown_steered_prompts, prompts.len());
        self.ready
            .extend(prompts.into_iter().skip(shown).map(LogEntry::Steered));
        if !self.ready.is_empty() {
            return Ok(());
        }
        // A live run takes up what an earlier one has left unfinished.
        let may_go_on = matches!(
            result.status,
            TaskStatus::Running | TaskStatus::Pending | TaskStatus::Interrupted
        );
        if self.state.is_live && may_go_on && !result.has_left_list {
            self.wait();
        } else {
            self.ready.push_back(LogEntry::End(Box::new(result)));
            self.has_ended = true;
        }
        Ok(())
    }

    /// Returns when the journal may have more on the task.
    fn wait(&mut self) {
        if let Some(feed) = &mut self.feed {
            if feed.next().is_none() {
                self.feed = None;
            }
            return;
        }
        // How many candidates the task has is not stored until it begins.
        let mut names = HashSet::from_iter(thread_names(&self.name, MAX_CANDIDATES));
        names.insert(self.name.clone());
        self.feed = Feed::open(&self.state.folder, &names);
        if self.feed.is_none() {
            thread::sleep(RECONNECT_PAUSE);
        }
    }

    fn read_thread(&mut self, thread: &ThreadRecord) -> Result<()> {
        let progress = self.state.record(&thread.name)?.progress;
        for (position, turn) in thread.turns.iter().enumerate() {
            if let Some(Origin::Feedback { round }) = key_of(turn).map(|key| key.origin) {
                self.read_rounds(&thread.name, &progress, round);
            }
            self.read_turn((thread.name.clone(), position), turn)?;
        }
        self.read_rounds(&thread.name, &progress, usize::MAX);
        Ok(())
    }

    fn read_turn(&mut self, place: TurnPlace, turn: &TurnRecord) -> Result<()> {
        while self.ready.len() < MAX_READY {
            let last_event = self.last_events.get(&place).copied().unwrap_or(0);
            let next = self
                .state
                .journal()
                .event_after(&place.0, &turn.key, last_event);
            let Some((number, event)) = next? else {
                break;
            };
            if self.present_turn.replace(place.clone()).as_ref() != Some(&place) {
                self.ready.push_back(LogEntry::Turn {
                    thread: place.0.clone(),
                    turn: turn.clone(),
                });
            }
            self.last_events.insert(place.clone(), number);
            self.ready.push_back(LogEntry::Event(event));
        }
        Ok(())
    }

    /// A round has to wait while events that came before it may be unread.
    fn read_rounds(&mut self, thread: &str, progress: &Progress, up_to: usize) {
        let shown = self
            .shown_rounds
            .entry((thread.to_owned(), progress.taken_commands.redos))
            .or_default();
        while *shown < up_to.min(progress.rounds.len()) && self.ready.len() < MAX_READY {
            self.ready.push_back(LogEntry::Check(CheckResult::of(
                &progress.rounds[*shown],
                *shown + 1,
            )));
            *shown += 1;
        }
    }
}
