//! Says in flags what the library's messages say in the names of its options.

use codex_supervisor::tasks::TaskResult;

/// Each phrase of the library's, and what a user of the command line is told in its place. Of two
/// that overlap, the longer comes first.
const HINTS: &[(&str, &str)] = &[
    ("set CodexOptions::codex_path", "pass --codex PATH"),
    ("set Task::check_rounds to 1", "pass --check-rounds 1"),
    ("set RunOptions::redo_changed", "pass --redo-changed"),
    ("set Task::worktree", "pass --worktree"),
    ("use the sandbox mode ", "pass --sandbox "),
    (
        "the sandbox mode workspace-write",
        "--sandbox workspace-write",
    ),
    ("the sandbox mode read-only", "--sandbox read-only"),
    (
        "the sandbox mode danger-full-access",
        "--sandbox danger-full-access",
    ),
    ("name no sandbox mode", "leave --sandbox out"),
    ("name no additional directory", "leave --add-dir out"),
    ("an additional directory", "--add-dir"),
    ("the key check-timeout", "--check-timeout"),
    ("the key max-file-mib", "--max-file-mib"),
    ("the key max-new-files", "--max-new-files"),
    ("the key unprotect", "--unprotect"),
    ("the network option", "--network"),
    ("cannot do token limits", "cannot enforce --task-budget"),
    ("another state folder", "another --state"),
    ("start a Worker", "start one with `codex-supervisor worker`"),
    ("the worker's remote", "its --remote"),
    ("the worker's widest sandbox", "the worker's --sandbox"),
    (
        "a profile, oss or ignore_user_config",
        "--profile, --oss or --ignore-user-config",
    ),
    (": pass_env ", ": --pass-env "),
    ("has pass_env ", "has --pass-env "),
    ("with pass_env", "with --pass-env"),
    (
        "Transport::AppServer or SharedAppServer",
        "--transport app-server or shared",
    ),
    ("Transport::Exec", "--transport exec"),
    ("CodexOptions::base_url", "--base-url"),
    ("CodexOptions::codex_path", "--codex"),
    (
        "CodexOptions::skip_launcher_output",
        "--skip-launcher-output",
    ),
    ("CodexOptions::threads_per_server", "--threads-per-server"),
    ("ThreadOptions::ephemeral", "--ephemeral"),
    ("Landing::check", "--land-check"),
    ("Landing::onto", "--onto"),
    ("Landing::setup", "--land-setup"),
    ("ListReader::commit_message", "--commit-message"),
    ("ListReader::branch", "--branch"),
    ("ListReader::cache", "--cache"),
    ("ListReader::fix", "--fix"),
    ("ListReader::protect", "--protect"),
    ("ListReader::scope", "--scope"),
    ("ListReader::setup_input", "--setup-input"),
    ("ListReader::unprotect", "--unprotect"),
    ("ListReader::check", "--check"),
    ("ListReader::each", "--each"),
    ("ListReader::name", "--name"),
    ("ListReader::only_if", "--if"),
    ("ListReader::prompt", "--prompt"),
    ("ListReader::require_change", "--require-change"),
    ("ListReader::setup", "--setup"),
    ("ListReader::worktree", "--worktree"),
    ("PublishOptions::forge", "--forge"),
    ("PublishOptions::landed", "--landed"),
    ("PublishOptions::max_open", "--max-open"),
    ("PublishOptions::remote", "--remote"),
    ("PublishOptions::take_feedback", "--take-feedback"),
    ("PublishOptions::target", "--target"),
    ("RunOptions::base", "--base"),
    ("RunOptions::check_jobs", "--check-jobs"),
    ("RunOptions::cluster", "--temporal"),
    ("RunOptions::fresh", "--fresh"),
    ("RunOptions::limit", "--limit"),
    ("RunOptions::select", "--select"),
    ("RunOptions::wait_for_reset", "--wait-for-reset"),
    ("RunOptions::land", "--land"),
    ("RunOptions::retry_failed", "--retry-failed"),
    ("RunOptions::state", "--state"),
    ("Task::branch", "--branch"),
    ("Task::worktree", "--worktree"),
    ("WorkerOptions::allow_config", "--allow-config"),
    ("WorkerOptions::allow_env", "--allow-env"),
    ("WorkerOptions::allow_extra_args", "--allow-extra-args"),
    ("WorkerOptions::allow_setup", "--allow-setup"),
    ("WorkerOptions::state", "--state"),
];

/// It is for the library's own messages, and not for what an agent or a check has said.
pub(crate) fn with_flags(message: &str) -> String {
    let mut message = message.to_owned();
    for (phrase, hint) in HINTS {
        if message.contains(phrase) {
            message = message.replace(phrase, hint);
        }
    }
    message
}

pub(crate) fn result_with_flags(mut result: TaskResult) -> TaskResult {
    let errors = result.error.iter_mut().chain(&mut result.landing_error);
    for message in errors.chain(&mut result.warnings) {
        *message = with_flags(message);
    }
    result
}
