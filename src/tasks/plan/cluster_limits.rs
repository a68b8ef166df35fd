//! What cannot work across machines, and is refused before anything starts.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::secrets::{is_secret, secret_after_flag, secret_entries};
use crate::tasks::options::{Cluster, LEASE_RANGE, RunOptions, SentOverrides};
use crate::tasks::spec::Task;
use crate::{CodexOptions, SandboxMode};

pub(crate) fn check_cluster_options(cluster: &Cluster, options: &RunOptions) -> Result<()> {
    ensure!(
        options.state.is_some(),
        "RunOptions::cluster needs RunOptions::state, without which tasks that are with workers could not be found again"
    );
    cluster.check()?;
    ensure!(
        LEASE_RANGE.contains(&cluster.lease),
        "the lease must be from 2s to 24h"
    );

    let (codex, thread) = (&options.codex, &options.thread);
    for (name, is_set) in [
        // A landing's check runs here, in the CLI's sandbox.
        (
            "CodexOptions::codex_path",
            codex.codex_path.is_some() && options.landing.is_none(),
        ),
        ("CodexOptions::base_url", codex.base_url.is_some()),
        (
            "CodexOptions::skip_launcher_output",
            codex.skip_launcher_output,
        ),
        (
            "CodexOptions::threads_per_server",
            codex.threads_per_server != CodexOptions::new().threads_per_server,
        ),
        ("RunOptions::check_jobs", options.check_jobs.is_some()),
        (
            "the API key",
            codex.api_key.is_some() || thread.api_key.is_some(),
        ),
        ("clear_env", codex.clear_env),
    ] {
        ensure!(
            !is_set,
            "{name} is each worker's own: give it to the workers, and not to the run"
        );
    }
    for (name, is_set) in [
        (
            "an additional directory",
            !thread.additional_directories.is_empty(),
        ),
        ("a tool", !thread.tools.is_empty()),
        ("on_approval", thread.on_approval.is_some()),
        ("on_question", thread.on_question.is_some()),
        ("a group", thread.group.is_some()),
        (
            "keep_background_processes",
            thread.keep_background_processes,
        ),
    ] {
        ensure!(
            !is_set,
            "{name} belongs to this machine, so it cannot be used with RunOptions::cluster"
        );
    }
    Ok(())
}

pub(crate) fn check_cluster_task(task: &Task, options: &RunOptions) -> Result<()> {
    ensure!(
        task.thread.is_none(),
        "Task::thread belongs to this machine, so it cannot be used with RunOptions::cluster"
    );
    ensure!(
        task.keys.base.is_none(),
        "with RunOptions::cluster, all tasks have one base: name it with RunOptions::base"
    );
    let thread = options.thread_options_for(task);
    ensure!(
        task.has_worktree() || matches!(thread.sandbox_mode, None | Some(SandboxMode::ReadOnly)),
        "it may edit files, and without a worktree the edits would stay on a worker: set Task::worktree"
    );

    ensure!(
        task.inputs.iter().all(|input| input.untrusted.is_empty()),
        "it has untrusted input, which cannot be sent to a worker"
    );

    if let Some(name) = name_of_a_secret(&SentOverrides::of(&options.codex, &thread)?) {
        bail!(
            "the value of {name:?} looks like a secret, and none may pass through Temporal or Git: \
             put it in the environment or the config of each worker"
        );
    }
    Ok(())
}

fn name_of_a_secret(sent: &SentOverrides) -> Option<String> {
    if let Some((name, _)) = sent.env.iter().find(|(name, value)| is_secret(name, value)) {
        return Some(name.clone());
    }
    for entry in sent.config.iter().chain(&sent.extra_args) {
        let (key, value) = name_and_value(entry);
        if let Some(secret) = secret_entries(key, &value).first() {
            return Some(secret.path.join("."));
        }
    }
    let arguments: Vec<_> = sent.extra_args.iter().map(String::as_str).collect();
    secret_after_flag(&arguments).map(|_| "an argument".to_owned())
}

/// The name is quoted in an error, so an entry that does not begin with a plain key has none.
fn name_and_value(entry: &str) -> (&str, Value) {
    let is_plain = |name: &str| {
        name.chars()
            .all(|letter| letter.is_alphanumeric() || "._- ".contains(letter))
    };
    let parts = entry.trim_start_matches("--config=").split_once('=');
    let Some((name, value)) = parts.filter(|(name, _)| is_plain(name)) else {
        return ("an argument", json!(entry));
    };
    match value.trim().parse::<toml::Value>() {
        Ok(value) => (name, json!(value)),
        Err(_) => (name, json!(value)),
    }
}
