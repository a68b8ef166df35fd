//! Nothing of the real CLI survives a cancel, or the death of its host.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use codex_supervisor::{
    Callbacks, Codex, CodexOptions, ErrorKind, SandboxMode, ThreadOptions, Transport, TurnOptions,
};
use serde_json::json;

use crate::rig::{FAKE, Rig, native_cli, npm_launcher, transport};
use crate::support::processes::{self, TAG};
use crate::support::{host, wait_until};

const PROMPT: &str = "run setsid sleep 301 & sleep 300";

/// With an MCP server that has a child. The CLI clears their environment, so they get the tag by
/// config.
fn thread_options(folder: &Path, sandbox: SandboxMode) -> ThreadOptions {
    let server = json!({
        "command": "/bin/sh",
        "args": ["-c", "sleep 302 & exec \"$0\" mcp", FAKE],
        "env": {TAG: folder},
        "required": true,
    });
    let options = ThreadOptions::new()
        .working_directory(folder.join("work"))
        .skip_git_repo_check(true);
    options
        .sandbox_mode(sandbox)
        .env(TAG, folder)
        .config("mcp_servers.demo", server)
}

fn setups() -> Vec<(PathBuf, SandboxMode)> {
    let sandboxes = [SandboxMode::DangerFullAccess, SandboxMode::WorkspaceWrite];
    [native_cli(), npm_launcher()]
        .iter()
        .flat_map(|cli| sandboxes.map(|sandbox| (cli.clone(), sandbox)))
        .collect()
}

fn commands(rig: &Rig) -> Vec<String> {
    processes::tagged(rig.folder())
        .into_iter()
        .map(processes::command_line)
        .collect()
}

fn started() -> [String; 4] {
    let mcp_server = format!("{FAKE} mcp");
    ["sleep 300", "sleep 301", "sleep 302", &mcp_server].map(String::from)
}

fn wait_until_all_run(rig: &Rig) {
    wait_until("the commands and the server run", || {
        let running = commands(rig);
        started().iter().all(|command| running.contains(command))
    });
}

#[tokio::test]
async fn a_cancel_leaves_no_process_and_the_thread_resumes() {
    for (cli, sandbox) in setups() {
        let rig = Rig::new();
        let codex = Codex::new(rig.codex_options().codex_path(&cli)).unwrap();
        let thread = codex.start_thread(thread_options(rig.folder(), sandbox));
        let turn = thread
            .run_streamed(PROMPT, TurnOptions::new(), Callbacks::new())
            .unwrap();
        wait_until_all_run(&rig);
        turn.cancel();
        assert_eq!(turn.await.unwrap_err().kind(), ErrorKind::Cancelled);
        if transport() == Transport::SharedAppServer {
            let left = commands(&rig);
            assert!(started().iter().all(|it| !left.contains(it)), "{left:?}");
        } else {
            assert_eq!(commands(&rig), [""; 0], "{cli:?} {sandbox}");
        }

        thread.run("say again").await.unwrap();
        assert_eq!(rig.last_request().prompts(), [PROMPT, "say again"]);
        if transport() == Transport::SharedAppServer {
            codex.shutdown().await;
        }
        assert_eq!(commands(&rig), [""; 0], "{cli:?} {sandbox}");
    }
}

#[tokio::test]
async fn a_killed_host_leaves_no_process_and_the_thread_resumes() {
    if let Some(folder) = host::folder() {
        return be_the_host(&folder);
    }
    for (index, setup) in setups().iter().enumerate() {
        let rig = Rig::new();
        let mut host = host::command(
            "cleanup::a_killed_host_leaves_no_process_and_the_thread_resumes",
            rig.folder(),
        );
        let mut host = host
            .env("SETUP", index.to_string())
            .env("URL", rig.model.url())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        wait_until_all_run(&rig);
        let id = || fs::read_to_string(rig.folder().join("id")).unwrap_or_default();
        wait_until("the host has the id", || !id().is_empty());
        host.kill().and_then(|()| host.wait()).unwrap();
        let is_clean = || {
            commands(&rig).is_empty() && host::turn_folders(&rig.folder().join("tmp")).is_empty()
        };
        wait_until(&format!("nothing is left of {setup:?}"), is_clean);

        rig.codex()
            .resume_thread(id(), rig.thread_options())
            .run("say again")
            .await
            .unwrap();
        assert_eq!(rig.last_request().prompts(), [PROMPT, "say again"]);
    }
}

fn be_the_host(folder: &Path) {
    let (cli, sandbox) = setups().remove(env::var("SETUP").unwrap().parse().unwrap());
    let unused_model = codex_supervisor::testing::ScriptedModel::start(crate::rig::obey).unwrap();
    let options: CodexOptions = unused_model
        .codex_options(folder.join("home"))
        .transport(transport())
        .base_url(env::var("URL").unwrap());
    let thread = Codex::new(options.codex_path(cli))
        .unwrap()
        .start_thread(thread_options(folder, sandbox));
    let turn = thread
        .run_streamed(
            PROMPT,
            TurnOptions::new().output_schema(json!({})),
            Callbacks::new(),
        )
        .unwrap();
    wait_until("the thread has an id", || thread.id().is_some());
    fs::write(folder.join("id"), thread.id().unwrap().as_str()).unwrap();
    panic!("the turn should never end: {:?}", turn.wait_blocking());
}
