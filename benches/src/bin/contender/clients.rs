//! One turn, as each contender runs it: by its streaming interface, keeping no events.

use std::hint::black_box;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use codex_supervisor::{Codex, CodexOptions, ThreadOptions, TurnOptions, WhenSlow};
use codex_supervisor_benches::sibling;
use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Events seen, over all turns.
static SEEN: AtomicUsize = AtomicUsize::new(0);

pub fn seen() -> usize {
    SEEN.load(Relaxed)
}

fn see<T>(event: T) {
    black_box(event);
    SEEN.fetch_add(1, Relaxed);
}

pub enum Client {
    Ours(Codex),
    CodexClientSdk(codex::Codex),
    Wrapper(codex_wrapper::Codex),
    Apiari(apiari_codex_sdk::CodexClient),
    Floor(String),
}

impl Client {
    pub fn new(who: &str) -> &'static Self {
        Self::with_slots(who, 64)
    }

    pub fn with_slots(who: &str, slots: usize) -> &'static Self {
        let program = sibling("cheap-codex").to_str().unwrap().to_owned();
        Box::leak(Box::new(match who {
            "codex-supervisor" => {
                let codex = Codex::new(
                    CodexOptions::new()
                        .codex_path(program)
                        .max_running_turns(slots),
                )
                .unwrap();
                let mut events = codex.events(WhenSlow::Wait);
                tokio::spawn(async move {
                    while let Some(delivery) = events.recv().await {
                        delivery.events().iter().for_each(see);
                    }
                });
                Self::Ours(codex)
            }
            "codex-client-sdk" => {
                let options = codex::CodexOptions {
                    codex_path_override: Some(program),
                    ..Default::default()
                };
                Self::CodexClientSdk(codex::Codex::new(Some(options)).unwrap())
            }
            "codex-wrapper" => Self::Wrapper(
                codex_wrapper::Codex::builder()
                    .binary(program)
                    .build()
                    .unwrap(),
            ),
            "apiari-codex-sdk" => {
                Self::Apiari(apiari_codex_sdk::CodexClient::with_cli_path(program))
            }
            "floor" => Self::Floor(program),
            _ => panic!("no such contender: {who}"),
        }))
    }

    pub async fn turn(&self) {
        match self {
            Self::Ours(codex) => {
                let thread = codex.start_thread(ThreadOptions::new());
                thread
                    .run_with("go", TurnOptions::new().keep_items(false))
                    .await
                    .unwrap();
            }
            Self::CodexClientSdk(codex) => {
                let events = codex
                    .start_thread(None)
                    .run_streamed("go", None)
                    .await
                    .unwrap()
                    .events;
                events.for_each(async |event| see(event.unwrap())).await;
            }
            Self::Wrapper(codex) => {
                codex_wrapper::streaming::stream_exec(
                    codex,
                    &codex_wrapper::ExecCommand::new("go"),
                    see,
                )
                .await
                .unwrap();
            }
            Self::Apiari(client) => {
                let mut execution = client.exec("go", Default::default()).await.unwrap();
                while let Some(event) = execution.next_event().await.unwrap() {
                    see(event);
                }
            }
            Self::Floor(program) => {
                let mut child = spawn(program).await;
                let (mut stdout, mut buffer) =
                    (child.stdout.take().unwrap(), Vec::with_capacity(64 << 10));
                while stdout.read_buf(&mut buffer).await.unwrap() > 0 {
                    SEEN.fetch_add(memchr::memchr_iter(b'\n', &buffer).count(), Relaxed);
                    buffer.clear();
                }
                assert!(child.wait().await.unwrap().success());
            }
        }
    }
}

/// With bare `tokio::process`, and the prompt sent.
pub async fn spawn(program: impl AsRef<std::ffi::OsStr>) -> tokio::process::Child {
    let mut child = tokio::process::Command::new(program)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"go").await.unwrap();
    child
}
