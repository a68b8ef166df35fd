//! A secret stays out of argv, and out of all that a run stores or prints.

use codex_supervisor::{Codex, ErrorKind, ThreadOptions};
use serde_json::json;

use crate::cli::Ran;
use crate::project::Project;
use crate::rig::{Rig, assert_error, run};

const CANARY: &str = "canary-0123456789";

#[test]
fn a_secret_that_only_argv_could_carry_is_refused_and_not_quoted() {
    let rig = Rig::new();
    let options = ThreadOptions::new;
    let url = format!("https://me:{CANARY}@mcp.example.com");
    let entry = format!("mcp_servers.a.url={url:?}");
    for options in [
        options().config("mcp_servers.a.url", url.as_str()),
        options().config("mcp_servers.a.args", json!(["--token", CANARY])),
        options().config("otel.exporter.otlp-http.headers.x-api-key", CANARY),
        options().extra_args(["-c", &entry]),
        options().config("mcp_servers.a.env.HTTPS_PROXY", url.as_str()),
        options()
            .config("mcp_servers.a.env.TRACKER_TOKEN", CANARY)
            .config("mcp_servers.b.env_vars", json!(["TRACKER_TOKEN"])),
    ] {
        let outcome = run(&rig.codex.start_thread(options), "go");
        let error = assert_error(outcome, ErrorKind::InvalidInput, "config.toml");
        assert!(!format!("{error:?}").contains(CANARY), "{error:?}");
    }
    assert!(rig.calls().is_empty());

    let client = Codex::new(rig.fake.codex_options().base_url(&url));
    let error = assert_error(client, ErrorKind::InvalidInput, "CODEX_API_KEY");
    assert!(!format!("{error:?}").contains(CANARY), "{error:?}");
}

#[test]
fn a_secret_in_a_prompt_reaches_the_agent_and_is_neither_stored_nor_printed() {
    let prompt = format!("Use {CANARY} and postgres.\n$ echo {CANARY} | cksum >>a.txt");
    let project = Project::with_tasks([json!({"name": "t", "prompt": prompt})]);
    let with_secrets = |mut command: std::process::Command| -> Ran {
        command.env("DEPLOY_TOKEN", CANARY);
        command.env("DB_PASSWORD", "postgres");
        let ran = Ran::from(command.output().unwrap());
        assert!(!(ran.stdout.clone() + &ran.stderr).contains(CANARY));
        ran
    };

    // The last run shows that the stored prompt is still known to be the list's.
    for flags in [&["--dry-run"][..], &[], &[]] {
        let ran = with_secrets(project.command(flags)).exits(0, "");
        assert!(ran.stdout.contains("Use [redacted] and postgres."));
    }
    assert_eq!(project.rig.prompts(), [prompt.as_str()]);
    with_secrets(project.command(&[])).exits(0, "where it had the value of a secret");

    project.set_tasks([json!({"name": "added", "prompt": prompt})]);
    for order in [&["send", "t", &prompt][..], &["add", "../tasks.jsonl"]] {
        let mut command = project.binary(order);
        command.args(["--state", "state"]);
        with_secrets(command).exits(2, "has a secret in it");
    }
    let report = ["report", "--state=state", "--html=state/report.html"];
    with_secrets(project.binary(&report)).exits(0, "");
    let stored = "{ git log --all; cat state/* 2>/dev/null; } | grep -ac canary || true";
    assert_eq!(project.sh(stored), "0");
}
