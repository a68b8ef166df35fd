//! The program, its arguments and its environment.

use std::os::unix::fs::symlink;
use std::{env, fs};

use codex_supervisor::testing::Call;
use codex_supervisor::{
    ApprovalPolicy, Codex, CodexOptions, CyberAccessProgram, ErrorKind, Input, ReasoningEffort,
    SandboxMode, ThreadOptions, TurnOptions, WebSearchMode,
};
use serde_json::json;
use tempfile::TempDir;

use crate::rig::{FAKE, Rig, assert_error, run, run_with, started};
use crate::support::{PNG, host};

const ORIGINATOR: &str = "CODEX_INTERNAL_ORIGINATOR_OVERRIDE";
const KEY: &str = "sk-test-0123456789";
const NO_START_UP_FILES: &str =
    r#"--config=shell_environment_policy.set.SHLVL="1" --config=allow_login_shell=false"#;

/// Keeps the keys and providers of whoever runs the tests out of the arguments.
fn isolated(client: CodexOptions) -> CodexOptions {
    client.clear_env(true).env("HOME", "/nonexistent")
}

fn call(client: impl FnOnce(CodexOptions) -> CodexOptions, thread: ThreadOptions) -> Call {
    let rig = Rig::with(client).on_thread(|codex| codex.start_thread(thread));
    run(&rig.thread, "go").unwrap();
    rig.calls().remove(0)
}

#[test]
fn a_plain_turn_only_keeps_the_shells_start_up_files_unread() {
    assert_eq!(
        call(isolated, ThreadOptions::new()).args.join(" "),
        format!("exec --experimental-json {NO_START_UP_FILES}")
    );
}

#[test]
fn every_option_is_sent_on_every_turn_before_resume() {
    let options = ThreadOptions::new()
        .model("m")
        .sandbox_mode(SandboxMode::WorkspaceWrite)
        .working_directory("/w")
        .additional_directories(["/a", "/b"])
        .skip_git_repo_check(true)
        .model_reasoning_effort(ReasoningEffort::XHigh)
        .network_access_enabled(false)
        .web_search_mode(WebSearchMode::Live)
        .approval_policy(ApprovalPolicy::OnRequest)
        .thread_source("batch")
        .config("t", 2);
    let rig = Rig::with(|client| {
        isolated(client)
            .base_url("http://u")
            .config_override("r=[1]")
            .config("c", 1)
    })
    .on_thread(|codex| codex.start_thread(options));
    fs::write(rig.path("i.png"), PNG).unwrap();
    for _ in 0..2 {
        let turn = TurnOptions::new().cyber_access_program(CyberAccessProgram::DaybreakBlue);
        run_with(
            &rig.thread,
            Input::from("go").local_image(rig.path("i.png")),
            turn,
        )
        .unwrap();
    }
    let common = format!(
        "exec --experimental-json --config=c=1 --config=r=[1] --config=t=2 --config=openai_base_url=\"http://u\" \
         --config=model_reasoning_effort=\"xhigh\" --config=sandbox_workspace_write.network_access=false \
         --config=web_search=\"live\" --config=approval_policy=\"on-request\" {NO_START_UP_FILES} \
         --model=m --sandbox=workspace-write --cd=/w --add-dir=/a --add-dir=/b --skip-git-repo-check --cyber-access-program=daybreak_blue --image={}",
        rig.path("i.png").display()
    );
    let calls = rig.calls();
    assert_eq!(
        calls[0].args.join(" "),
        format!("{common} --thread-source=batch")
    );
    assert_eq!(
        calls[1].args.join(" "),
        format!("{common} resume -- {}", rig.thread.id().unwrap())
    );
    assert_eq!(calls[0].env["OPENAI_BASE_URL"], "http://u");
}

#[test]
fn awkward_text_stays_one_value() {
    let text = "--x \"q\" 'r' \\ \n[evil]\nk=1\u{7f}\u{1b}";
    let options = ThreadOptions::new()
        .model(text)
        .model_reasoning_effort(text)
        .config("k", text);
    let rig = Rig::with(isolated).on_thread(|codex| codex.resume_thread("--last", options));
    run(&rig.thread, "go").unwrap();
    let call = &rig.calls()[0];
    assert_eq!(
        (call.values_of("--model"), call.resumed()),
        (vec![text], Some("--last"))
    );
    let config: toml::Table = call.values_of("--config")[..2].join("\n").parse().unwrap();
    assert_eq!(
        json!(config),
        json!({"k": text, "model_reasoning_effort": text})
    );
}

#[test]
fn objects_set_their_entries_unless_a_key_cannot_be_in_a_path() {
    let value =
        json!({"a": {"b": 1.5, "empty": {}}, "dotted": {"x.y": "1"}, "list": [{"k": true}]});
    let call = call(
        |client| isolated(client).config("top", value),
        ThreadOptions::new(),
    );
    let expected = [
        "top.a.b=1.5",
        "top.a.empty={}",
        r#"top.dotted={ "x.y" = "1" }"#,
        "top.list=[{ k = true }]",
    ];
    assert_eq!(call.values_of("--config")[..4], expected);
}

#[test]
fn options_that_cannot_be_sent_are_refused() {
    let fake = || CodexOptions::new().codex_path(FAKE);
    let cases = [
        (fake().config("k", json!(null)), "null"),
        (fake().config("k", json!({"a.b": null, "c": 1})), "null"),
        (fake().config("k", json!([null])), "null"),
        (fake().config("a..b", 1), "dotted path"),
        (fake().config("a=b", 1), "dotted path"),
        (fake().config(["a"; 50_000].join("."), 1), "64 parts"),
        (fake().config_override("novalue"), "key=value"),
        (fake().config_override("k=\0"), "NUL"),
        (fake().env("A=B", "c"), "env name"),
        (fake().api_key("a\0b"), "NUL"),
        (fake().max_running_turns(0), "max_running_turns"),
    ];
    for (options, cause) in cases {
        assert_error(Codex::new(options), ErrorKind::InvalidInput, cause);
    }
    let rig = Rig::new();
    for (options, cause) in [
        (ThreadOptions::new().model("\0"), "--model"),
        (ThreadOptions::new().working_directory(""), "path"),
    ] {
        assert_error(
            run(&rig.codex.start_thread(options), "go"),
            ErrorKind::InvalidInput,
            cause,
        );
    }
}

#[test]
fn relative_paths_start_at_the_hosts_directory() {
    let rig = Rig::new().on_thread(|codex| {
        codex.start_thread(
            ThreadOptions::new()
                .working_directory("src")
                .additional_directories(["-docs"]),
        )
    });
    run(
        &rig.thread,
        Input::from("go").local_image("examples/red.png"),
    )
    .unwrap();
    let here = env::current_dir().unwrap();
    for (flag, path) in [
        ("--cd", "src"),
        ("--add-dir", "-docs"),
        ("--image", "examples/red.png"),
    ] {
        assert_eq!(
            rig.calls()[0].values_of(flag),
            [here.join(path).to_str().unwrap()]
        );
    }
}

#[test]
fn env_goes_on_top_of_the_inherited_environment_unless_that_is_cleared() {
    let thread = || ThreadOptions::new().env("B", "thread");
    let env = call(
        |client| client.env("A", "client").env("B", "client"),
        thread(),
    )
    .env;
    assert_eq!(
        [&env["A"], &env["B"], &env["PATH"]],
        ["client", "thread", &env::var("PATH").unwrap()]
    );

    let env = call(|client| client.clear_env(true), thread()).env;
    let names: Vec<_> = env
        .keys()
        .filter(|name| !name.starts_with("CODEX_SUPERVISOR_"))
        .collect();
    assert_eq!(names, ["B", "CODEX_FAKE_HOME", ORIGINATOR, "TEST_TAG"]);
}

#[test]
fn the_originator_is_the_option_else_the_environments_else_ours() {
    let originator = |client: fn(CodexOptions) -> CodexOptions| {
        call(client, ThreadOptions::new()).env[ORIGINATOR].clone()
    };
    assert_eq!(
        originator(|client| client.originator("option").env(ORIGINATOR, "env")),
        "option"
    );
    assert_eq!(originator(|client| client.env(ORIGINATOR, "env")), "env");
    assert_eq!(
        originator(|client| client.clear_env(true)),
        "codex_sdk_rust"
    );
}

#[test]
fn the_key_reaches_the_environment_and_nothing_else() {
    let rig = Rig::with(|client| {
        client
            .api_key(KEY)
            .env("PLAIN", "env-value")
            .config("k", "config-value")
    });
    let echoes = [
        started()
            .stderr(format!("key {KEY}\n"), 1)
            .fail(&format!("bad key {KEY}")),
        started().stderr(format!("key {KEY}\n"), 1).exit(1),
        started().line(format!("{}{KEY}", "x".repeat(290))),
    ];
    let errors = echoes.map(|script| rig.play(script).unwrap_err());
    let call = &rig.calls()[0];
    assert_eq!(call.env["CODEX_API_KEY"], KEY);
    let blank = r#"shell_environment_policy.set.CODEX_API_KEY="""#;
    assert!(call.values_of("--config").contains(&blank));
    assert!(!call.args.concat().contains(KEY));

    let options = ThreadOptions::new().env("PLAIN", "env-value");
    let shown = format!(
        "{:?} {:?} {options:?} {errors:?} {:?}",
        rig.codex,
        rig.thread,
        rig.deliveries()
    );
    assert!(shown.contains("bad key [redacted]") && shown.contains("PLAIN"));
    assert!(
        !["sk-test", "env-value", "config-value"]
            .iter()
            .any(|secret| shown.contains(secret)),
        "{shown}"
    );
}

#[test]
fn the_program_is_found_on_path_or_the_error_says_what_to_install() {
    const NAME: &str = "invocation::the_program_is_found_on_path_or_the_error_says_what_to_install";
    let Some(folder) = host::folder() else {
        let folder = tempfile::tempdir().unwrap();
        let mut command = host::command(NAME, folder.path());
        let output = command
            .env("PATH", folder.path())
            .env(ORIGINATOR, "inherited")
            .output()
            .unwrap();
        return assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
    };
    assert_error(
        Codex::new(CodexOptions::new()),
        ErrorKind::Spawn,
        "npm install -g @openai/codex",
    );
    assert_error(
        Codex::new(CodexOptions::new().codex_path("/no/codex")),
        ErrorKind::Spawn,
        "/no/codex",
    );

    symlink(FAKE, folder.join("codex")).unwrap();
    let thread = Codex::new(CodexOptions::new())
        .unwrap()
        .start_thread(ThreadOptions::new());
    let script = started().shell(format!("echo ${ORIGINATOR} >&2")).exit(1);
    assert_eq!(
        run(&thread, script.to_prompt()).unwrap_err().stderr(),
        Some("inherited\n")
    );
}

#[test]
fn a_threads_key_wins_over_the_clients() {
    let by_env = || ThreadOptions::new().env("CODEX_API_KEY", "sk-by-env");
    for (thread, expected) in [
        (ThreadOptions::new(), KEY),
        (by_env(), "sk-by-env"),
        (by_env().api_key("sk-by-option"), "sk-by-option"),
    ] {
        assert!(!format!("{thread:?}").contains("sk-"));
        let call = call(|client| client.api_key(KEY), thread);
        assert_eq!(call.env["CODEX_API_KEY"], expected);
        assert!(!call.args.concat().contains(expected));
    }
}

#[test]
fn a_config_key_with_a_quoted_part_is_refused_with_the_way_out() {
    let fake = || CodexOptions::new().codex_path(FAKE);
    for options in [
        fake().config(r#"projects."/a.b/c".trust_level"#, "trusted"),
        fake().config(r#""model""#, "m"),
        fake().config_override(r#"projects."/a=b".trust_level="trusted""#),
        fake().config_override("mcp_servers.'notes'.enabled=false"),
    ] {
        assert_error(Codex::new(options), ErrorKind::InvalidInput, "as a table");
    }
    Codex::new(fake().config("projects./o'brien.trust_level", "trusted")).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn text_that_is_too_long_for_the_kernel_is_refused_by_its_name() {
    let rig = Rig::new();
    let run_on = |options| run(&rig.codex.start_thread(options), "go");
    let filling = |prefix: &str| "x".repeat(128 * 1024 - prefix.len());
    let (model, variable) = (filling("--model="), filling("BIG="));
    for (options, name) in [
        (ThreadOptions::new().model(&model), "--model"),
        (ThreadOptions::new().env("BIG", &variable), "BIG"),
        (ThreadOptions::new().config("a", json!({"b": model})), "a.b"),
    ] {
        let result = run_on(options);
        assert!(!format!("{result:?}").contains("xxxxxxxx"));
        assert_error(result, ErrorKind::InvalidInput, name);
    }

    let longest = ThreadOptions::new()
        .model(&model[1..])
        .env("BIG", &variable[1..]);
    run_on(longest).unwrap();
}

#[test]
fn extra_arguments_come_first_and_the_switches_before_resume_and_fork() {
    let options = ThreadOptions::new()
        .profile("-p")
        .ephemeral(true)
        .oss(true)
        .ignore_user_config(true)
        .extra_args(["--ignore-rules", "-i", "private.png"]);
    assert!(!format!("{options:?}").contains("private"));
    let rig = Rig::with(isolated);
    run(&rig.codex.resume_thread("id", options.clone()), "go").unwrap();
    run(&rig.codex.fork_thread("id", options), "go").unwrap();

    let common = format!(
        "exec --ignore-rules -i private.png --experimental-json {NO_START_UP_FILES} --profile=-p \
         --ephemeral --oss --ignore-user-config"
    );
    let calls = rig.calls();
    assert_eq!(calls[0].args.join(" "), format!("{common} resume -- id"));
    assert_eq!(calls[1].args.join(" "), format!("{common} fork -- id -"));
}

#[test]
fn an_extra_argument_that_would_become_a_prompt_or_a_subcommand_is_refused() {
    let rig = Rig::new();
    let cases: [(&[&str], &str); 7] = [
        (&["review"], "argument 1 is neither"),
        (&["-"], "argument 1 is neither"),
        (&["--color", "--"], "argument 2 is neither"),
        (&["--color=never", "word"], "argument 2 is neither"),
        (&["--ignore-rules", "word"], "argument 2 is neither"),
        (&["--color", "never", "word"], "argument 3 is neither"),
        (&["--color", "\0"], "argument 2 (--color) holds a NUL"),
    ];
    for (args, cause) in cases {
        let thread = rig
            .codex
            .start_thread(ThreadOptions::new().extra_args(args));
        assert_error(run(&thread, "go"), ErrorKind::InvalidInput, cause);
    }
}

/// A home that holds `config`, and the options that make it the CLI's.
fn home_with(config: &str) -> (TempDir, ThreadOptions) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), config).unwrap();
    let options = ThreadOptions::new().env("CODEX_HOME", home.path());
    (home, options)
}

const GATEWAY: &str = r#"
model_provider = "gateway"
[model_providers.gateway]
env_key = "GATEWAY"
env_http_headers = { x-pass = "PASS", x-user = "USER" }
"#;

#[test]
fn a_providers_variables_are_blanked_wherever_it_is_defined() {
    let blanked = |options| {
        let call = call(isolated, options);
        let entries = call.values_of("--config");
        let names: Vec<_> = entries
            .iter()
            .filter_map(|entry| entry.strip_prefix("shell_environment_policy.set."))
            .filter_map(|entry| entry.strip_suffix(r#"="""#))
            .collect();
        names.join(" ")
    };
    let (home, in_home) = home_with(GATEWAY);
    let other = "model_providers.other.env_key='OTHER'";
    fs::write(home.path().join("p.config.toml"), other).unwrap();
    fs::create_dir(home.path().join(".codex")).unwrap();
    fs::write(home.path().join(".codex/config.toml"), other).unwrap();
    let (_broken_home, in_broken_home) = home_with("not toml");
    let ignoring = || in_home.clone().ignore_user_config(true);

    for (options, expected) in [
        (in_home.clone(), "GATEWAY PASS"),
        (in_home.clone().profile("p"), "GATEWAY OTHER PASS"),
        (in_home.clone().extra_args(["-pp"]), "GATEWAY OTHER PASS"),
        (ThreadOptions::new().env("HOME", home.path()), "OTHER"),
        (ignoring().profile("p"), ""),
        (
            ignoring().config("model_providers", json!({"a.b": {"env_key": "X"}})),
            "X",
        ),
        (
            ignoring().extra_args(["-c", "model_providers.a.env_key=X"]),
            "X",
        ),
        (in_broken_home, ""),
    ] {
        assert_eq!(blanked(options), expected);
    }
}

#[test]
fn a_providers_keys_are_redacted_from_errors() {
    let (home, options) = home_with(GATEWAY);
    fs::write(
        home.path().join(".env"),
        "export GATEWAY='from-the-file' # old\n",
    )
    .unwrap();
    let options = options
        .env("GATEWAY", KEY)
        .env("PASS", "Bearer from-a-header");
    let rig = Rig::new().on_thread(|codex| codex.start_thread(options));
    let script = started().fail(&format!("bad {KEY} from-the-file from-a-header"));
    let error = rig.play(script).unwrap_err().to_string();
    assert!(
        error.contains("bad [redacted] [redacted] [redacted]"),
        "{error}"
    );
}

#[test]
fn base_url_goes_to_the_provider_in_use() {
    let call_with = |options| call(|client| client.base_url("http://u"), options);
    let tables = "[profiles.old]\nmodel_provider = 'from-table'";
    let (_home, in_home) = home_with(&format!("oss_provider = 'ollama'{GATEWAY}{tables}"));
    for (options, id) in [
        (in_home.clone(), "gateway"),
        (in_home.clone().config("model_provider", "other"), "other"),
        (in_home.clone().profile("old"), "from-table"),
        (
            in_home
                .clone()
                .extra_args(["--oss", "--local-provider", "own"]),
            "own",
        ),
    ] {
        let entry = format!(r#"model_providers.{id}.base_url="http://u""#);
        assert!(
            call_with(options).values_of("--config").contains(&&*entry),
            "{id}"
        );
    }
    for options in [
        in_home.clone().oss(true),
        in_home.config("model_provider", "lmstudio"),
    ] {
        assert_eq!(call_with(options).env["CODEX_OSS_BASE_URL"], "http://u");
    }
}

#[test]
fn a_profile_that_does_not_exist_is_refused() {
    let (_home, in_home) = home_with("");
    let rig = Rig::new();
    for options in [
        in_home.clone().profile("typo"),
        in_home.extra_args(["-ptypo"]),
    ] {
        let outcome = run(&rig.codex.start_thread(options), "go");
        assert_error(outcome, ErrorKind::InvalidInput, "typo.config.toml");
    }
}
