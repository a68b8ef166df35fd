//! The sets of names that items use.

use serde::{Deserialize, Serialize};

/// Declares a set of names that the CLI may extend. The first is the default.
macro_rules! names {
    ($(#[$doc:meta])* pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $wire:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum $name {
            #[default]
            $($(#[$variant_doc])* #[serde(alias = $wire)] $variant,)*
            /// A value that this version does not know, as it came.
            #[serde(untagged)]
            Other(String),
        }
    };
}

names! {
    /// How far a command, patch or tool call got.
    pub enum Status {
        /// It is under way.
        InProgress = "in_progress",
        /// It succeeded.
        Completed = "completed",
        /// It failed, or needed an approval that nobody can give.
        Failed = "failed",
        /// A reviewer refused it.
        Declined = "declined",
    }
}

names! {
    /// What the model says an [`AgentMessage`](super::AgentMessage) is.
    pub enum Phase {
        /// A remark along the way.
        Commentary = "commentary",
        /// An answer.
        FinalAnswer = "final_answer",
    }
}

names! {
    /// What an [`ItemDelta`](crate::Event::ItemDelta) is a part of.
    pub enum DeltaKind {
        /// The text of an [`AgentMessage`](super::AgentMessage).
        Message = "message",
        /// The text of a [`Reasoning`](super::Reasoning).
        Reasoning = "reasoning",
        /// The output of a [`CommandExecution`](super::CommandExecution).
        CommandOutput = "command_output",
    }
}

names! {
    /// What a patch did to a file.
    pub enum ChangeKind {
        /// Edited or renamed it.
        Update = "update",
        /// Created it.
        Add = "add",
        /// Removed it.
        Delete = "delete",
    }
}

names! {
    /// The kind of a [`SearchAction`](super::SearchAction). Until it is known, the CLI says
    /// `other`.
    pub enum SearchKind {
        /// Ran a query.
        Search = "search",
        /// Opened a page.
        OpenPage = "open_page",
        /// Looked for text in a page.
        FindInPage = "find_in_page",
    }
}

names! {
    /// The tool of a [`CollabToolCall`](super::CollabToolCall).
    pub enum CollabTool {
        /// Starts a sub-agent.
        SpawnAgent = "spawn_agent",
        /// Waits for sub-agents.
        Wait = "wait",
        /// Ends a sub-agent.
        CloseAgent = "close_agent",
        /// Sends a sub-agent a message.
        SendInput = "send_input",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::CollabTool;

    /// A release that did not know the tool stored its name as the CLI spells it.
    #[test]
    fn send_input_is_read_in_the_clis_spelling_and_in_ours() {
        for name in [json!("send_input"), json!(CollabTool::SendInput)] {
            let tool: CollabTool = serde_json::from_value(name).unwrap();
            assert_eq!(tool, CollabTool::SendInput);
        }
    }
}
