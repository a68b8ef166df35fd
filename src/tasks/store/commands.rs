//! What the user has asked of one task since it was listed. It does no I/O.
//!
//! The journal keeps commands beside the task's progress, which says how far they have been carried
//! out. So it makes no difference whether a run was alive when they were given.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::progress::TakenCommands;
use super::result::TaskStatus;
use super::turn_key::Origin;
use crate::Input;
use crate::journal::Edit;
use crate::secrets::Secrets;
use crate::tasks::spec::Answers;

/// The way out for a prompt with a secret that would have to be kept whole.
pub(crate) const NAME_THE_VARIABLE: &str =
    "name its variable instead, and let the agent see that with pass_env";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TaskCommand {
    Cancel,
    /// The id is random. It makes it safe to ask again if a run has died without an answer.
    Send {
        id: u64,
        prompt: String,
    },
    Redo,
}

impl TaskCommand {
    pub(crate) fn send(prompt: String) -> Self {
        Self::Send {
            id: fastrand::u64(..),
            prompt,
        }
    }

    pub(crate) fn check_for(&self, secrets: &Secrets) -> Result<()> {
        ensure!(
            !matches!(self, Self::Send { prompt, .. } if secrets.are_in(prompt)),
            "the prompt has a secret in it, and a sent prompt is stored: {NAME_THE_VARIABLE}"
        );
        Ok(())
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Commands {
    pub(crate) is_cancelled: bool,
    pub(crate) redos: u32,
    /// Those since the last redo.
    messages: Vec<Message>,
    /// The answers that the task has taken since the last redo. They are kept, because a turn's prompt must not change.
    #[serde(default, skip_serializing_if = "Answers::is_empty")]
    pub(crate) answers: Answers,
    /// If the latest command is a redo for a change of the prompts, these are the commands without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    before_change: Option<Box<Commands>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Message {
    id: u64,
    prompt: String,
    /// A running turn has had it, so it needs no turn of its own.
    was_steered: bool,
    #[serde(skip)]
    is_being_steered: bool,
}

impl Commands {
    pub(crate) fn to_edit(&self, name: &str) -> Edit {
        Edit::Commands {
            name: name.to_owned(),
            commands: json!(self),
        }
    }

    /// It fails with a clause that follows the task's name.
    pub(crate) fn add(
        &mut self,
        command: &TaskCommand,
        status: TaskStatus,
        is_ephemeral: bool,
    ) -> Result<()> {
        match command {
            TaskCommand::Cancel => {
                ensure!(status != TaskStatus::Completed, "it has completed already");
                self.is_cancelled = true;
            }
            TaskCommand::Send { id, prompt } => {
                ensure!(
                    !self.is_cancelled,
                    "it is cancelled, and stays so until `redo`"
                );
                ensure!(
                    !is_ephemeral,
                    "with ThreadOptions::ephemeral its conversation cannot be resumed"
                );
                Input::from(prompt.as_str()).check()?;
                if self.message(*id).is_none() {
                    self.messages.push(Message {
                        id: *id,
                        prompt: prompt.clone(),
                        was_steered: false,
                        is_being_steered: false,
                    });
                }
            }
            TaskCommand::Redo => {
                self.is_cancelled = false;
                self.add_redo();
            }
        }
        self.before_change = None;
        Ok(())
    }

    /// A task that is cancelled stays so.
    pub(crate) fn add_redo_for_change(&mut self) {
        self.before_change = None;
        self.before_change = Some(Box::new(self.clone()));
        self.add_redo();
    }

    /// Returns whether the latest command was such a redo.
    pub(crate) fn take_back_redo_for_change(&mut self) -> bool {
        let Some(before) = self.before_change.take() else {
            return false;
        };
        *self = *before;
        true
    }

    fn add_redo(&mut self) {
        self.redos = self.redos.saturating_add(1);
        self.messages.clear();
        self.answers.clear();
    }

    pub(crate) fn begin_steering(&mut self, id: u64) {
        if let Some(message) = self.message(id) {
            message.is_being_steered = true;
        }
    }

    pub(crate) fn end_steering(&mut self, id: u64, has_arrived: bool) {
        if let Some(message) = self.message(id) {
            message.is_being_steered = false;
            message.was_steered = has_arrived;
        }
    }

    fn message(&mut self, id: u64) -> Option<&mut Message> {
        self.messages.iter_mut().find(|message| message.id == id)
    }

    /// The sent prompts that are known to need a turn, in order. The first `resent` need one even if
    /// they were steered into a turn.
    pub(crate) fn turns(&self, resent: usize) -> impl Iterator<Item = Origin> {
        (1..)
            .zip(&self.messages)
            .take_while(|(_, message)| !message.is_being_steered)
            .filter(move |(number, message)| !message.was_steered || *number <= resent)
            .map(|(number, _)| Origin::Sent(number))
    }

    /// The sent prompt with that number, which counts from 1.
    pub(crate) fn sent_prompt(&self, number: usize) -> Option<&str> {
        let message = self.messages.get(number.checked_sub(1)?)?;
        Some(&message.prompt)
    }

    pub(crate) fn sent_count(&self) -> usize {
        self.messages.len()
    }

    /// What a run has taken once it has taken them all.
    pub(crate) fn all(&self) -> TakenCommands {
        TakenCommands {
            redos: self.redos,
            messages: self.turns(0).count(),
        }
    }

    /// Whether there is work in them that no run has begun.
    pub(crate) fn are_ahead_of(&self, taken: TakenCommands) -> bool {
        self.all() > taken
    }

    /// The id and the prompt of each message, and whether a running turn has had it.
    #[cfg(feature = "cluster")]
    pub(crate) fn messages(&self) -> impl Iterator<Item = (u64, &str, bool)> {
        self.messages
            .iter()
            .map(|message| (message.id, message.prompt.as_str(), message.was_steered))
    }

    pub(crate) fn steered_prompts(&self) -> impl Iterator<Item = &str> {
        let steered = self.messages.iter().filter(|message| message.was_steered);
        steered.map(|message| message.prompt.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::store::turn_key::TurnKey;

    fn keys(commands: &Commands, resent: usize) -> Vec<String> {
        commands
            .turns(resent)
            .map(|origin| TurnKey::from(origin).to_string())
            .collect()
    }

    #[test]
    fn a_message_gets_a_turn_once_unless_it_was_steered_and_keeps_its_place() {
        let mut commands = Commands::default();
        for id in [1, 2, 2, 3, 4] {
            let send = TaskCommand::Send {
                id,
                prompt: "more".into(),
            };
            commands.add(&send, TaskStatus::Running, false).unwrap();
        }
        commands.begin_steering(2);
        commands.begin_steering(3);
        assert_eq!(keys(&commands, 0), ["send-1"]);
        commands.end_steering(2, true);
        commands.end_steering(3, false);
        assert_eq!(keys(&commands, 0), ["send-1", "send-3", "send-4"]);
        assert_eq!(keys(&commands, 2), ["send-1", "send-2", "send-3", "send-4"]);
    }
}
