//! Turns a server's requests for approval into the user's, and a decision into its reply. It does no I/O.

use serde_json::{Value, json};

use super::approvals::Grant;
use super::items::Change;
use super::requests::{CommandApproval, McpApproval, PatchApproval, PermissionsApproval};
use super::wire;
use crate::protocol::{ApprovalRequest, Decision};

pub(super) struct Asked {
    pub(super) request: ApprovalRequest,
    /// All that accepting it would allow.
    pub(super) grants: Vec<Grant>,
}

impl Asked {
    pub(super) fn for_command(approval: CommandApproval) -> Self {
        let host = approval.network_approval_context.map(|access| access.host);
        let permissions = approval.additional_permissions;
        let grant = json!(["command", approval.command, approval.cwd, host, permissions]);
        let for_network = host.map(|host| format!("It wants to reach {host}."));
        let request = ApprovalRequest::Command {
            item_id: approval.item_id,
            command: approval.command.unwrap_or_default(),
            working_directory: approval.cwd,
            reason: approval.reason.or(for_network),
        };
        Self {
            request,
            grants: vec![Grant(grant)],
        }
    }

    pub(super) fn for_patch(approval: PatchApproval, changes: &[Change]) -> Self {
        let mut paths = Vec::new();
        let mut diff = String::new();
        for change in changes {
            let path = change.path.display();
            diff += &format!("{path}\n{}\n", change.diff.trim_end_matches('\n'));
            paths.push(change.path.clone());
            paths.extend(change.action.move_path.clone());
        }
        let grants = paths.iter().map(|path| Grant(json!(["patch", path])));
        Self {
            grants: grants.collect(),
            request: ApprovalRequest::Patch {
                item_id: approval.item_id,
                paths,
                diff,
                reason: approval.reason,
            },
        }
    }

    pub(super) fn for_mcp_call(approval: &McpApproval) -> Self {
        let server = &approval.server_name;
        let tool = approval.meta["tool_name"].as_str();
        let arguments = approval.meta["tool_params"].clone();
        Self {
            request: ApprovalRequest::mcp_call(server, tool.unwrap_or_default(), arguments),
            // A call that does not name its tool must not stand for all that do not.
            grants: Vec::from_iter(tool.map(|tool| Grant(json!(["mcp", server, tool])))),
        }
    }

    pub(super) fn for_permissions(approval: PermissionsApproval) -> Self {
        Self {
            grants: vec![Grant(json!(["permissions", approval.permissions]))],
            request: ApprovalRequest::Permissions {
                permissions: approval.permissions,
                reason: approval.reason,
            },
        }
    }

    pub(super) fn reply(&self, id: &Value, decision: Decision) -> String {
        let is_accepted = decision != Decision::Decline;
        let word = if is_accepted { "accept" } else { "decline" };
        let result = match &self.request {
            ApprovalRequest::Command { .. } | ApprovalRequest::Patch { .. } => {
                json!({"decision": word})
            }
            ApprovalRequest::McpCall { .. } => json!({"action": word}),
            ApprovalRequest::Permissions { permissions, .. } if is_accepted => {
                json!({"permissions": permissions, "scope": "turn"})
            }
            ApprovalRequest::Permissions { .. } => json!({"permissions": {}}),
        };
        wire::reply(id, &result)
    }

    /// The reply if nobody is there to decide. It fails the item, which is what `exec` does.
    pub(super) fn refusal(&self, id: &Value) -> String {
        match self.request {
            ApprovalRequest::Permissions { .. } => self.reply(id, Decision::Decline),
            _ => wire::refusal(id),
        }
    }
}
