//! What a run tells as it goes, and the queues of those who listen.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::result::{CheckResult, TaskResult};
use super::timeline::{Activity, Phase};

/// A listener that is further behind than this misses the oldest events.
const MAX_QUEUED: usize = 4096;

/// Something that has happened in a run. With a state folder, it is in the journal by then.
///
/// A `name` is that of a task, or of one of its candidates. What the agents say and do comes as the
/// deliveries of the run's [client](crate::tasks::Runner::codex), with that name as their label. The phases of a
/// landing's check have the name `landing on BRANCH`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
#[non_exhaustive]
pub enum RunEvent {
    /// A command has added the task, or has taken it up again.
    #[non_exhaustive]
    Queued {
        /// The task.
        name: String,
    },
    /// A task or a candidate has begun another kind of work.
    #[non_exhaustive]
    PhaseChanged {
        /// The task or the candidate.
        name: String,
        /// It is `None` once the work has ended.
        phase: Option<Phase>,
    },
    /// The journal has more of what an agent has said and done. One such event stands for all
    /// that follow until it is read.
    #[non_exhaustive]
    Logged {
        /// The task or the candidate.
        name: String,
    },
    /// A sent prompt has gone into a running turn.
    #[non_exhaustive]
    Steered {
        /// The task.
        name: String,
    },
    /// An agent's edits have been committed.
    #[non_exhaustive]
    Committed {
        /// The task or the candidate.
        name: String,
        /// The commit that holds all of its work so far.
        commit: String,
    },
    /// A round of the check has ended.
    #[non_exhaustive]
    Checked {
        /// The task or the candidate.
        name: String,
        /// How the round went.
        check: CheckResult,
    },
    /// A task's commit has been accepted or rejected.
    #[non_exhaustive]
    Reviewed {
        /// The task.
        name: String,
    },
    /// A task has got a pull request, or that has been merged or closed.
    #[non_exhaustive]
    Published {
        /// The task.
        name: String,
    },
    /// A task has ended. The [`Runner`](crate::tasks::Runner) gives the same result.
    #[non_exhaustive]
    Ended {
        /// What it came to.
        result: Box<TaskResult>,
    },
    /// A completed task has [landed](TaskResult::landed), or has been left out. The
    /// [`Runner`](crate::tasks::Runner) gives the same result.
    #[non_exhaustive]
    LandingDecided {
        /// The task's result, with what has been decided.
        result: Box<TaskResult>,
    },
    /// The run has nothing left to do, unless a command comes.
    Idle,
    /// This listener has fallen behind, and has missed events.
    #[non_exhaustive]
    Missed {
        /// How many it has missed.
        count: u64,
    },
}

impl RunEvent {
    /// The task or the candidate that it is about, unless it is about the whole run.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Queued { name }
            | Self::PhaseChanged { name, .. }
            | Self::Logged { name }
            | Self::Steered { name }
            | Self::Reviewed { name }
            | Self::Published { name }
            | Self::Committed { name, .. }
            | Self::Checked { name, .. } => Some(name),
            Self::Ended { result } | Self::LandingDecided { result } => Some(&result.name),
            Self::Idle | Self::Missed { .. } => None,
        }
    }
}

/// Passes each event on to all listeners, and never waits for one.
#[derive(Clone, Default)]
pub(crate) struct EventHub(Arc<Mutex<Hub>>);

#[derive(Default)]
struct Hub {
    queues: Vec<Weak<Mutex<Queue>>>,
    /// For each task or candidate that is at work: its phase, and when the work began.
    activities: BTreeMap<String, (Phase, Instant)>,
    is_closed: bool,
}

#[derive(Default)]
struct Queue {
    /// If there are any, only the events about these are wanted.
    names: HashSet<String>,
    events: VecDeque<RunEvent>,
    /// The names for which a [`RunEvent::Logged`] is queued.
    logged: HashSet<String>,
    missed: u64,
    is_closed: bool,
    waker: Option<Waker>,
}

impl EventHub {
    pub(crate) fn emit(&self, event: RunEvent) {
        let mut hub = self.0.lock();
        if let RunEvent::PhaseChanged { name, phase } = &event
            && !hub.set_phase(name, *phase)
        {
            return;
        }
        hub.queues.retain(|queue| {
            let queue = queue.upgrade();
            queue.inspect(|queue| queue.lock().push(&event)).is_some()
        });
    }

    /// For a phase that is no fact of a record here: work on another machine, or a wait for a usage limit.
    pub(crate) fn set_phase(&self, name: &str, phase: Option<Phase>) {
        let name = name.to_owned();
        self.emit(RunEvent::PhaseChanged { name, phase });
    }

    /// The events from now on that are about these names, or all events if there are none.
    pub(crate) fn subscribe(&self, names: HashSet<String>) -> EventQueue {
        let mut hub = self.0.lock();
        let queue = Arc::new(Mutex::new(Queue {
            names,
            is_closed: hub.is_closed,
            ..Queue::default()
        }));
        hub.queues.push(Arc::downgrade(&queue));
        EventQueue(queue)
    }

    /// Each listener comes to its end once it has read what is queued.
    pub(crate) fn close(&self) {
        let mut hub = self.0.lock();
        hub.is_closed = true;
        for queue in hub.queues.drain(..).filter_map(|queue| queue.upgrade()) {
            let mut queue = queue.lock();
            queue.is_closed = true;
            queue.wake();
        }
    }

    /// What the changes of phase so far add up to, in the order of the names.
    pub(crate) fn activities(&self) -> Vec<Activity> {
        let describe = |(name, &(phase, began)): (&String, &(_, Instant))| Activity {
            name: name.clone(),
            phase,
            elapsed: began.elapsed(),
        };
        self.0.lock().activities.iter().map(describe).collect()
    }
}

impl Hub {
    /// Returns whether that is a change.
    fn set_phase(&mut self, name: &str, phase: Option<Phase>) -> bool {
        let Some(phase) = phase else {
            return self.activities.remove(name).is_some();
        };
        let earlier = self.activities.get(name).copied();
        let began = earlier.map_or_else(Instant::now, |(_, began)| began);
        self.activities.insert(name.to_owned(), (phase, began));
        earlier.is_none_or(|(earlier, _)| earlier != phase)
    }
}

impl Queue {
    fn push(&mut self, event: &RunEvent) {
        let is_wanted =
            self.names.is_empty() || event.name().is_some_and(|name| self.names.contains(name));
        if !is_wanted {
            return;
        }
        if let RunEvent::Logged { name } = event
            && !self.logged.insert(name.clone())
        {
            return;
        }
        if self.events.len() == MAX_QUEUED {
            self.pop();
            self.missed += 1;
        }
        self.events.push_back(event.clone());
        self.wake();
    }

    fn pop(&mut self) -> Option<RunEvent> {
        let event = self.events.pop_front()?;
        if let RunEvent::Logged { name } = &event {
            self.logged.remove(name);
        }
        Some(event)
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// One listener's events. Dropping it unsubscribes.
pub(crate) struct EventQueue(Arc<Mutex<Queue>>);

impl EventQueue {
    pub(crate) fn poll_next(&self, context: &Context<'_>) -> Poll<Option<RunEvent>> {
        let mut queue = self.0.lock();
        if queue.missed > 0 {
            let count = std::mem::take(&mut queue.missed);
            return Poll::Ready(Some(RunEvent::Missed { count }));
        }
        match queue.pop() {
            None if !queue.is_closed => {
                queue.waker = Some(context.waker().clone());
                Poll::Pending
            }
            event => Poll::Ready(event),
        }
    }

    /// It is cancel safe.
    pub(crate) async fn next(&self) -> Option<RunEvent> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(hub: &EventHub, queue: &EventQueue) -> Vec<RunEvent> {
        hub.close();
        let context = Context::from_waker(Waker::noop());
        let next = || match queue.poll_next(&context) {
            Poll::Ready(event) => event,
            Poll::Pending => panic!("a closed queue must not wait"),
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_slow_listener_is_told_how_many_events_it_has_missed_and_gets_the_newest() {
        let hub = EventHub::default();
        let queue = hub.subscribe(HashSet::new());
        let queued = |number: usize| RunEvent::Queued {
            name: number.to_string(),
        };
        for number in 0..MAX_QUEUED + 3 {
            hub.emit(queued(number));
        }
        let events = read_all(&hub, &queue);
        assert_eq!(events[..2], [RunEvent::Missed { count: 3 }, queued(3)]);
        assert_eq!(events.len(), MAX_QUEUED + 1);
    }

    #[test]
    fn a_listener_gets_only_its_names_and_one_unread_word_on_each_log() {
        let hub = EventHub::default();
        let queue = hub.subscribe(["a".to_owned()].into());
        let logged = |name: &str| RunEvent::Logged {
            name: name.to_owned(),
        };
        for name in ["a", "b", "a"] {
            hub.emit(logged(name));
        }
        assert_eq!(read_all(&hub, &queue), [logged("a")]);
    }
}
