//! Tokens and refusals that `exec` leaves out of its stream.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::protocol::{Event, Item, ThreadId, Usage};
use crate::transport::cli::{ExtraArgs, Settings, codex_home};
use crate::transport::rollout::{self, CompactionCost, SavedTurn};

/// Unless the config says otherwise, the CLI compacts no history that is shorter than this.
const USUAL_COMPACTION_TOKENS: u64 = 100_000;

/// What the settings say about the tokens that a turn could use unseen.
pub(super) struct BlindSpots {
    /// `None` for an ephemeral thread, which has no rollout.
    sessions: Option<PathBuf>,
    /// A model decides on approvals. Its tokens are not reported, and neither is its being asked.
    has_reviewer: bool,
    compaction_tokens: u64,
}

impl BlindSpots {
    pub(super) fn new(settings: &Settings, extra: &ExtraArgs, is_ephemeral: bool) -> Self {
        let setting = |key| settings.layers.setting(&[key]);
        let count = |key| u64::try_from(setting(key)?.as_integer()?).ok();
        let reviewer = setting("approvals_reviewer").and_then(toml::Value::as_str);
        let home = codex_home(&settings.env).filter(|_| !is_ephemeral);
        Self {
            sessions: home.map(|home| home.join("sessions")),
            has_reviewer: reviewer.is_some_and(|name| name != "user")
                || extra.flags.iter().any(|it| it.name == "--approve-for-me"),
            compaction_tokens: count("model_auto_compact_token_limit")
                .or(count("model_context_window").map(|window| window / 2))
                .unwrap_or(USUAL_COMPACTION_TOKENS),
        }
    }
}

/// What one attempt's events suggest has gone unreported.
pub(super) struct Unreported {
    began: SystemTime,
    thread: Option<ThreadId>,
    has_sub_agent: bool,
    has_call: bool,
}

impl Unreported {
    pub(super) fn since(began: SystemTime) -> Self {
        Self {
            began,
            thread: None,
            has_sub_agent: false,
            has_call: false,
        }
    }

    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::ThreadStarted { thread_id } => self.thread = Some(thread_id.clone()),
            Event::ItemStarted { item } | Event::ItemCompleted { item } => match item {
                Item::CollabToolCall(_) => self.has_sub_agent = true,
                Item::CommandExecution(_) | Item::FileChange(_) | Item::McpToolCall(_) => {
                    self.has_call = true;
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// The work of reading the attempt's turn from its rollout, which blocks. `None` if there can be none.
    pub(super) fn reading(
        &self,
        blind_spots: &BlindSpots,
    ) -> Option<impl FnOnce() -> Option<SavedTurn> + use<>> {
        let thread = self.thread.as_ref()?;
        rollout::created_at_ms(thread.as_str())?;
        let (thread, sessions) = (thread.clone(), blind_spots.sessions.clone()?);
        let began_ms = self.began.duration_since(UNIX_EPOCH).ok()?.as_millis();
        Some(move || {
            let turn = SavedTurn::read(&rollout::find(&sessions, &thread)?);
            // A CLI that is stopped early may not have saved this turn.
            let is_this_turn = u128::from(rollout::created_at_ms(&turn.id)?) >= began_ms;
            is_this_turn.then_some(turn)
        })
    }

    /// The events for the tokens that the thread's total lacks.
    pub(super) fn events(
        &self,
        blind_spots: &BlindSpots,
        saved: Option<&SavedTurn>,
        total: Option<Usage>,
    ) -> Vec<Event> {
        let compactions = saved.map_or(&[][..], |turn| &turn.compactions);
        let may_have_compacted = saved.is_none()
            && total.is_some_and(|it| it.total_tokens() >= blind_spots.compaction_tokens);
        let has_unknown_cost = self.has_sub_agent
            || saved.is_some_and(|turn| turn.has_sub_agent)
            || (self.has_call && blind_spots.has_reviewer)
            || compactions.contains(&CompactionCost::Unknown)
            || (self.has_call && may_have_compacted);

        let mut events = Vec::new();
        for compaction in compactions {
            if let CompactionCost::Extra(usage) = *compaction {
                events.push(Event::ExtraUsage { usage: Some(usage) });
            }
        }
        if has_unknown_cost {
            events.push(Event::ExtraUsage { usage: None });
        }
        events
    }
}
