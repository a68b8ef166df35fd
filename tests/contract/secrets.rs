//! Who gets to see a secret, on the real CLI.

use std::fs;

use codex_supervisor::testing::Reply;
use codex_supervisor::{Codex, SandboxMode};
use serde_json::json;

use crate::project::{Project, WRITE};
use crate::rig::{FAKE, Rig, obey};

const CANARY: &str = "canary-0123456789";

#[test]
fn an_inherited_secret_reaches_the_set_up_and_an_mcp_server_but_no_command_and_no_check() {
    let mut project = Project::new();
    project.env = vec![
        ("GITHUB_TOKEN", CANARY.to_owned()),
        ("OPENAI_API_KEY", "model-0123456789".to_owned()),
        ("DATABASE_URL", format!("postgres://app:{CANARY}@db/app")),
        ("DB_PASSWORD", "postgres".to_owned()),
        ("NPM_TOKEN", "named".to_owned()),
        ("TOKENIZERS_PARALLELISM", "plain".to_owned()),
    ];
    project.write("home/.env", &format!("FILE_TOKEN={CANARY}"));
    let server = format!("printenv GITHUB_TOKEN >@/server; exec {FAKE} mcp");
    let config = format!(
        "[mcp_servers.demo]\ncommand = 'sh'\nargs = ['-c', '{server}']\n\
         env_vars = ['GITHUB_TOKEN']\nrequired = true"
    );
    project.write("home/config.toml", &config);

    let show = "echo $GITHUB_TOKEN $OPENAI_API_KEY $DATABASE_URL $DB_PASSWORD $FILE_TOKEN \
                $NPM_TOKEN $TOKENIZERS_PARALLELISM $GIVEN_TOKEN";
    let task = json!({
        "prompt": format!("run {show}"),
        "check": show,
        "setup": project.expand("echo $GITHUB_TOKEN $OPENAI_API_KEY $CODEX_API_KEY >@/set-up"),
        "env": {"GIVEN_TOKEN": "given"},
    });
    let ran = project.run(task, &[WRITE, "--worktree", "--pass-env=NPM_TOKEN"]);

    assert_eq!(ran.exits(0, "").check_output(), "named plain given\n");
    assert_eq!(project.command_output(), "named plain given\n");
    assert_eq!(project.sh("cat @/set-up @/server"), [CANARY; 2].join("\n"));
}

#[test]
fn no_start_up_file_of_a_shell_brings_a_secret_back() {
    let shells = ["bash", "zsh", "sh"].into_iter();
    for shell in shells.filter(|shell| which::which(shell).is_ok()) {
        let mut project = Project::with(move |request| match request.tool_outputs()[..] {
            [] => {
                let call =
                    json!({"cmd": "echo token:$GITHUB_TOKEN", "shell": shell, "workdir": "sub"});
                Reply::tool("exec_command", &call)
            }
            _ => Reply::say("done"),
        });
        for file in [".profile", ".bashrc", ".zshenv", ".zprofile", "bash-env"] {
            project.write(file, &format!("export GITHUB_TOKEN={CANARY}\n"));
        }
        project.env = vec![
            ("GITHUB_TOKEN", CANARY.to_owned()),
            ("BASH_ENV", project.expand("@/bash-env")),
        ];
        project.run(json!({"prompt": "go"}), &[WRITE]).exits(0, "");
        assert_eq!(project.command_output(), "token:\n", "{shell}");
    }
}

#[test]
fn a_known_secret_that_an_agent_finds_in_a_file_is_neither_stored_nor_printed() {
    let mut project = Project::with(|request| match request.tool_outputs()[..] {
        [] => Reply::shell("cat ../home/auth.json ../home/config.toml ../notes"),
        [output, ..] => Reply::say(output),
    });
    let login = json!({"tokens": {"refresh_token": "canary-of-the-login"}});
    project.write("home/auth.json", &login.to_string());
    let server = "[mcp_servers.a]\ncommand = 'true'\nenabled = false\n\
                  env.API_KEY = 'canary-of-the-config'";
    project.write("home/config.toml", server);
    project.write("notes", "canary-of-the-host");
    project.env = vec![("DEPLOY_TOKEN", "canary-of-the-host".to_owned())];

    let task = json!({"prompt": "Use canary-of-the-host.", "check": "cat ../notes"});
    let ran = project.run(task, &[WRITE]).exits(0, "[redacted]");

    assert!(project.was_sent("canary-of-the-login"));
    assert!(!ran.printed.contains("canary"), "{}", ran.printed);
    assert_eq!(project.sh("grep -rl canary @/state || true"), "");
}

#[test]
fn what_is_given_arrives_under_any_policy_which_still_holds_for_the_rest() {
    for policy in [
        "inherit = 'core'",
        "ignore_default_excludes = false\nexclude = ['OTHER', 'PACK*']",
        "include_only = ['PATH']",
        "filters = {PATH = 'include'}",
    ] {
        if policy.contains("filters") && crate::rig::lacks("`filters`", 169) {
            continue;
        }
        let mut project = Project::new();
        let config = format!("[shell_environment_policy]\n{policy}");
        project.write("home/config.toml", &config);
        project.env = vec![("OTHER", "other".into()), ("NPM_TOKEN", "named".into())];
        let show = "echo $PACKAGE $DB_PASSWORD $NPM_TOKEN $OTHER $CODEX_API_KEY";
        let env = json!({"PACKAGE": "billing", "DB_PASSWORD": "given"});
        let task = json!({"prompt": format!("run {show}"), "check": show, "env": env});
        let ran = project.run(task, &[WRITE, "--pass-env=NPM_TOKEN"]);

        let expected = "billing given named\n";
        assert_eq!(ran.exits(0, "").check_output(), expected, "{policy}");
        assert_eq!(project.command_output(), expected, "{policy}");
    }
}

#[tokio::test]
async fn a_secret_in_the_config_gets_to_its_place_without_being_in_argv() {
    let rig = Rig::with(obey);
    let seen = rig.folder().join("seen");
    let record = format!("echo $TRACKER_TOKEN >{seen:?}; exec {FAKE} mcp");
    let server = json!({
        "command": "sh", "args": ["-c", record], "required": true,
        "env": {"TRACKER_TOKEN": "argv-of-the-server"},
    });
    let provider = json!({
        "name": "own",
        "experimental_bearer_token": "argv-of-the-provider",
        "http_headers": {"x-api-key": "argv-of-the-header"},
    });
    let options = rig
        .codex_options()
        .config("mcp_servers.demo", server)
        .config("model_provider", "own")
        .config("model_providers.own", provider)
        .config("shell_environment_policy.set.DB_TOKEN", "argv-of-the-tests");
    let thread = rig.thread_options();
    let thread = thread.sandbox_mode(SandboxMode::DangerFullAccess);

    // The brackets keep the pattern from matching the command's own line.
    let command = "run env | grep -o 'argv-[o]f.*'; grep -ls 'argv-[o]f' /proc/[0-9]*/cmdline";
    let thread = Codex::new(options).unwrap().start_thread(thread);
    thread.run(command).await.unwrap();

    let request = rig.last_request();
    let output = request.tool_outputs()[0].as_str().unwrap().to_owned();
    assert!(output.ends_with("Output:\nargv-of-the-tests\n"), "{output}");
    assert_eq!(
        [request.header("authorization"), request.header("x-api-key")],
        [
            Some("Bearer argv-of-the-provider"),
            Some("argv-of-the-header")
        ]
    );
    assert_eq!(fs::read_to_string(seen).unwrap(), "argv-of-the-server\n");
}

#[test]
fn a_failed_check_that_names_a_hidden_variable_is_told_how_to_get_it() {
    let mut project = Project::new();
    project.env = vec![("DATABASE_URL", "postgres://app:app@db/app".to_owned())];
    let task = json!({"prompt": "say hi", "check": "test $DATABASE_URL"});
    let ran = project.run(task.clone(), &[WRITE]).exits(1, "");
    let error = ran.result["error"].as_str().unwrap();
    assert!(error.contains("--pass-env DATABASE_URL"), "{error}");
    let flags = [WRITE, "--retry-failed", "--pass-env=OTHER,DATABASE_URL"];
    project.run(task, &flags).exits(0, "");
}

#[test]
fn where_login_shells_are_allowed_a_check_has_the_profile_too() {
    let mut project = Project::new();
    project.write(".profile", "export OF_THE_PROFILE=yes");
    let task = json!({"prompt": "say hi", "check": "echo $OF_THE_PROFILE"});
    let ran = project.run(task, &[WRITE, "-callow_login_shell=true"]);
    assert_eq!(ran.exits(0, "").check_output(), "yes\n");
}
