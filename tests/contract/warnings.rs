//! What the real CLI shows, and leaves out, when a turn completes without its work.

use codex_supervisor::testing::Reply;
use codex_supervisor::{FailureReason, SandboxMode, Warning};

use crate::rig::{Rig, lacks, obey};

#[tokio::test]
async fn a_refused_patch_or_command_is_a_warning_and_the_named_setting_allows_it() {
    let rig = Rig::new();
    let run = async |mode, prompt| {
        let thread = rig
            .codex()
            .start_thread(rig.thread_options().sandbox_mode(mode));
        thread.run(prompt).await.unwrap().warnings().to_vec()
    };
    let patch = "patch *** Add File: hello.txt\n+Hello.";
    assert_eq!(
        run(SandboxMode::ReadOnly, patch).await,
        [Warning::PatchRefused]
    );
    assert_eq!(run(SandboxMode::WorkspaceWrite, patch).await, []);
    assert!(rig.work().join("hello.txt").exists());

    if !lacks("item for a command that the sandbox stops", 169) {
        // The CLI reports nothing of a command that is stopped at once.
        let command = "run sleep 1; touch made";
        assert_eq!(
            run(SandboxMode::ReadOnly, command).await,
            [Warning::CommandRefused]
        );
        assert_eq!(run(SandboxMode::WorkspaceWrite, command).await, []);
    }
}

#[tokio::test]
async fn tokens_are_counted_after_a_context_overflow() {
    if lacks("compaction that the scripted model can serve", 169) {
        return;
    }
    let rig = Rig::with(|request| {
        // The CLI has the history compacted before the turn that follows an overflow.
        if request.is_compaction() {
            return Reply::compaction();
        }
        obey(request)
    });
    let thread = rig.thread();
    let first = thread.run("say one").await.unwrap().usage().unwrap();
    thread.run("say two").await.unwrap();
    let error = thread
        .run("refuse 400 context_length_exceeded")
        .await
        .unwrap_err();
    assert_eq!(error.reason(), Some(FailureReason::ContextWindow));
    let compacted = thread.run("say three").await.unwrap();
    assert_eq!(compacted.usage(), Some(first + first));
    assert_eq!(thread.spend().usage, first + first + first + first);
}
