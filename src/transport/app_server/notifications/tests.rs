use serde_json::json;
use serde_json::value::to_raw_value;

use super::*;

fn read(method: &str, params: &Value) -> serde_json::Result<Notification> {
    Notification::read(method, &to_raw_value(params).unwrap())
}

fn in_turn(mut params: Value) -> Value {
    params["threadId"] = "thread".into();
    params["turnId"] = "turn".into();
    params
}

/// Each of these has only fields that the CLI's schema requires and that this crate uses.
fn least_notifications() -> Vec<(&'static str, Value)> {
    let counts = json!({
        "inputTokens": 4, "cachedInputTokens": 3, "outputTokens": 2, "reasoningOutputTokens": 1,
        "totalTokens": 6,
    });
    let delta = json!({"itemId": "a", "delta": "text"});
    let about_a_turn = [
        ("item/agentMessage/delta", delta.clone()),
        ("item/reasoning/summaryTextDelta", delta.clone()),
        ("item/commandExecution/outputDelta", delta),
        (
            "turn/plan/updated",
            json!({"plan": [{"step": "Look.", "status": "pending"}]}),
        ),
        (
            "thread/tokenUsage/updated",
            json!({"tokenUsage": {"total": counts, "last": counts}}),
        ),
        ("error", json!({"error": {"message": "No."}})),
        ("item/autoApprovalReview/completed", json!({})),
        (
            "model/rerouted",
            json!({"fromModel": "a", "toModel": "b", "reason": "c"}),
        ),
        ("rawResponseItem/completed", json!({"item": {}})),
        ("rawResponse/completed", json!({})),
        ("turn/diff/updated", json!({"diff": ""})),
    ];
    let turn = json!({"threadId": "thread", "turn": {"id": "turn", "status": "completed"}});
    let mut notifications = vec![
        ("turn/started", turn.clone()),
        ("turn/completed", turn),
        ("warning", json!({"message": "Mind."})),
        ("guardianWarning", json!({"message": "Mind."})),
        ("deprecationNotice", json!({"summary": "Old."})),
    ];
    notifications.extend(about_a_turn.map(|(method, params)| (method, in_turn(params))));
    for item in least_items() {
        for method in ["item/started", "item/completed"] {
            notifications.push((method, in_turn(json!({"item": item}))));
        }
    }
    notifications
}

fn least_items() -> Vec<Value> {
    let change = json!({"path": "/a", "kind": {"type": "add"}, "diff": "text"});
    vec![
        json!({"type": "userMessage", "id": "a", "content": []}),
        json!({"type": "agentMessage", "id": "a", "text": "Done."}),
        json!({"type": "reasoning", "id": "a"}),
        json!({"type": "commandExecution", "id": "a", "command": "ls", "status": "inProgress"}),
        json!({"type": "fileChange", "id": "a", "changes": [change], "status": "declined"}),
        json!({
            "type": "mcpToolCall", "id": "a", "server": "b", "tool": "c", "arguments": null,
            "status": "failed",
        }),
        json!({
            "type": "dynamicToolCall", "id": "a", "tool": "b", "arguments": {}, "status": "failed",
        }),
        json!({"type": "webSearch", "id": "a", "query": ""}),
        json!({
            "type": "collabAgentToolCall", "id": "a", "tool": "wait", "senderThreadId": "thread",
            "receiverThreadIds": [], "agentsStates": {}, "status": "interrupted",
        }),
        json!({"type": "subAgentActivity", "id": "a", "kind": "started", "agentThreadId": "b"}),
        json!({"type": "contextCompaction", "id": "a"}),
        json!({"type": "imageView", "id": "a", "path": "/a"}),
    ]
}

/// Each field at any depth, as the JSON pointer of its object and its name.
fn fields_of(value: &Value, pointer: &str) -> Vec<(String, String)> {
    let mut fields = Vec::new();
    for (name, inner) in value.as_object().into_iter().flatten() {
        fields.push((pointer.to_owned(), name.clone()));
        fields.extend(fields_of(inner, &format!("{pointer}/{name}")));
    }
    for (index, inner) in value.as_array().into_iter().flatten().enumerate() {
        fields.extend(fields_of(inner, &format!("{pointer}/{index}")));
    }
    fields
}

#[test]
fn a_required_field_that_is_renamed_is_an_error_that_names_it() {
    for (method, params) in least_notifications() {
        for (pointer, name) in fields_of(&params, "") {
            let mut changed = params.clone();
            let object = changed.pointer_mut(&pointer).unwrap();
            object["renamed"] = object.as_object_mut().unwrap().remove(&name).unwrap();
            let Err(error) = read(method, &changed) else {
                panic!("{method} was read from {changed}");
            };
            let expected = format!("missing field `{name}`");
            assert!(error.to_string().contains(&expected), "{method}: {error}");
        }
    }
}

#[test]
fn optional_fields_may_be_absent_and_new_fields_may_be_anywhere() {
    for (method, mut params) in least_notifications() {
        for (pointer, _) in fields_of(&params, "") {
            params.pointer_mut(&pointer).unwrap()["novel"] = json!([{"a": 1}]);
        }
        let notification = read(method, &params).unwrap();
        assert!(
            !matches!(notification, Notification::Unknown(_)),
            "{method}"
        );
        let item = notification.item();
        assert!(!matches!(item, Some(ServerItem::Raw(_))), "{params}");
    }
}

#[test]
fn unknown_methods_item_types_and_statuses_are_no_errors() {
    let notification = read("thread/novel", &json!("any params")).unwrap();
    assert!(matches!(notification, Notification::Unknown(_)));

    let params = in_turn(json!({"item": {"type": "novel", "text": 1}}));
    let notification = read("item/completed", &params).unwrap();
    assert!(matches!(notification.item(), Some(ServerItem::Raw(raw)) if *raw == params["item"]));

    for (method, mut params) in least_notifications() {
        for (pointer, name) in fields_of(&params, "") {
            if name == "status" {
                params.pointer_mut(&pointer).unwrap()[name] = "novel".into();
            }
        }
        assert!(read(method, &params).is_ok(), "{method}: {params}");
    }
}
