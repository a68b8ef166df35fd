//! The same options and inputs through `@openai/codex-sdk` and through this crate.
//! docs/from-typescript.md lists what differs; here those differences are undone or asserted, and
//! all else must be equal.

use std::io::Write;
use std::process::{Command, Stdio};
use std::{env, fs};

use codex_supervisor::testing::Request;
use codex_supervisor::{
    ApprovalPolicy, Codex, Input, ReasoningEffort, SandboxMode, TurnOptions, WebSearchMode,
};
use serde_json::{Value, json};

use crate::rig::{FAKE, Rig, from_script, lacks, native_cli};
use crate::support::PNG;

/// Applies `edit` to every object in a value.
fn each_object(value: &mut Value, edit: &impl Fn(&mut serde_json::Map<String, Value>)) {
    match value {
        Value::Object(fields) => {
            edit(fields);
            fields
                .values_mut()
                .for_each(|value| each_object(value, edit));
        }
        Value::Array(values) => values.iter_mut().for_each(|value| each_object(value, edit)),
        _ => {}
    }
}

/// A request without what differs between any two runs: ids, times and the home folder.
fn comparable(request: &Request) -> Value {
    let mut body = request.body().clone();
    each_object(&mut body, &|fields| {
        let varies = [
            "id",
            "call_id",
            "prompt_cache_key",
            "client_metadata",
            "internal_chat_message_metadata_passthrough",
        ];
        fields.retain(|key, _| !varies.contains(&key.as_str()));
        if let Some(Value::String(output)) = fields.get_mut("output") {
            *output = output
                .lines()
                .filter(|line| !line.starts_with("Chunk ID") && !line.starts_with("Wall time"))
                .collect();
        }
    });
    json!({"body": body, "authorization": request.header("authorization")})
}

fn in_snake_case(mut value: Value) -> Value {
    each_object(&mut value, &|fields| {
        *fields = std::mem::take(fields)
            .into_iter()
            .map(|(key, value)| (key.replace('-', "_"), value))
            .collect();
        if let Some(Value::String(kind)) = fields.get_mut("type") {
            *kind = kind.replace('-', "_");
        }
    });
    value
}

fn run_official(job: &Value) -> Vec<Value> {
    let mut node = Command::new("node");
    let node = node
        .arg(from_script("OFFICIAL_SDK").join("official.mjs"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut node = node.spawn().expect("install Node.js 18 or later");
    node.stdin
        .take()
        .unwrap()
        .write_all(job.to_string().as_bytes())
        .unwrap();
    serde_json::from_slice(&node.wait_with_output().unwrap().stdout).unwrap()
}

#[tokio::test]
async fn both_send_the_same_requests_and_return_the_same_items() {
    if lacks("`--thread-source`", 169) {
        return;
    }
    let rig = Rig::new();
    let (work, extra, home, image) = (
        rig.work(),
        rig.folder().join("extra"),
        rig.folder().join("home"),
        rig.folder().join("i.png"),
    );
    fs::create_dir(&extra)
        .and_then(|()| fs::write(&image, PNG))
        .unwrap();
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let server = json!({"command": FAKE, "args": ["mcp"], "required": true});
    let prompts = [
        "run echo hi",
        "patch *** Add File: new.txt\n+x",
        "mcp ping",
        "refuse 400 invalid_request_error",
    ];

    let parts = json!([{"type": "text", "text": "say a"}, {"type": "local_image", "path": image}, {"type": "text", "text": "b"}]);
    let mut turns = vec![
        json!({"input": parts, "options": {"outputSchema": schema, "cyberAccessProgram": "standard"}}),
    ];
    turns.extend(prompts.map(|prompt| json!({"input": prompt})));
    let theirs = run_official(&json!({
        "client": {
            "codexPathOverride": native_cli(),
            "baseUrl": rig.model.url(),
            "apiKey": "scripted-model-dummy-key",
            "env": {"CODEX_HOME": home, "PATH": env::var("PATH").unwrap(), "NO_PROXY": "127.0.0.1"},
            "config": {"analytics": {"enabled": false}, "features": {"plugins": false}, "mcp_servers": {"demo": server}},
            // This crate turns login shells off by default.
            "configOverrides": ["model_verbosity=\"high\"", "allow_login_shell=false"],
        },
        "thread": {
            "model": "gpt-5.6-luna", "sandboxMode": "workspace-write", "workingDirectory": work,
            "additionalDirectories": [extra], "skipGitRepoCheck": true, "modelReasoningEffort": "low",
            "networkAccessEnabled": true, "webSearchMode": "live", "approvalPolicy": "never", "threadSource": "batch",
        },
        "turns": turns,
    }));
    let their_requests = rig.model.requests();
    fs::remove_file(work.join("new.txt")).unwrap();

    let client = rig
        .codex_options()
        .clear_env(true)
        .env("PATH", env::var("PATH").unwrap());
    let client = client
        .config("mcp_servers.demo", server)
        .config_override("model_verbosity=\"high\"");
    let thread = Codex::new(client).unwrap().start_thread(
        rig.thread_options()
            .model("gpt-5.6-luna")
            .sandbox_mode(SandboxMode::WorkspaceWrite)
            .additional_directories([extra])
            .model_reasoning_effort(ReasoningEffort::Low)
            .network_access_enabled(true)
            .web_search_mode(WebSearchMode::Live)
            .approval_policy(ApprovalPolicy::Never)
            .thread_source("batch"),
    );
    let options = TurnOptions::new()
        .output_schema(schema)
        .cyber_access_program("standard");
    let mut ours = vec![
        thread
            .run_with(Input::from("say a").local_image(image).text("b"), options)
            .await,
    ];
    for prompt in prompts {
        ours.push(thread.run(prompt).await);
    }

    let ours = ours.iter().map(|outcome| match outcome {
        Ok(turn) => {
            json!({"items": turn.items(), "finalResponse": turn.final_response(), "usage": turn.thread_usage()})
        }
        Err(error) => json!({"error": error.to_string()}),
    });
    assert_eq!(ours.map(in_snake_case).collect::<Vec<_>>(), theirs);

    let our_requests = rig.model.requests().split_off(their_requests.len());
    assert_eq!([our_requests.len(), their_requests.len()], [8; 2]);
    for (ours, theirs) in our_requests.iter().zip(&their_requests) {
        assert_eq!(
            [ours.header("originator"), theirs.header("originator")],
            [Some("codex_sdk_rust"), Some("codex_sdk_ts")]
        );
        let [ours, theirs] = [ours, theirs].map(|request| format!("{:#}", comparable(request)));
        ours.lines()
            .zip(theirs.lines())
            .for_each(|(ours, theirs)| assert_eq!(ours, theirs));
        assert_eq!(ours.len(), theirs.len());
    }
}
