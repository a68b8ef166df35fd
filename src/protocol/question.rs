//! What an agent asks its user in the middle of a turn.

use serde::{Deserialize, Serialize};

/// A question of the agent's. Only an app-server transport has those. Every field is the agent's own text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Question {
    /// A few words on its subject.
    pub header: String,
    /// The question.
    pub text: String,
    /// The answers that the agent suggests. Any other text will do too.
    pub choices: Vec<Choice>,
}

impl Question {
    /// A question with no choices, for the tests of a handler.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }
}

/// An answer that the agent suggests to a [`Question`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    /// The answer.
    pub label: String,
    /// What it would mean.
    pub description: String,
}
