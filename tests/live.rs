//! The live layer: the `codex` on PATH, your own login or key, and the real service. Run
//! `scripts/test-live`.

#[path = "support/mod.rs"]
mod support;

use codex_supervisor::{Codex, CodexOptions};

macro_rules! live {
    ($($check:ident),*) => {$(
        #[tokio::test]
        async fn $check() {
            if std::env::var_os("CODEX_LIVE").is_none_or(|value| value != "1") {
                return eprintln!("skipped {}: it costs tokens, so it needs CODEX_LIVE=1", stringify!($check));
            }
            support::live::$check(&Codex::new(CodexOptions::new()).unwrap()).await;
        }
    )*};
}

live!(
    basic_run,
    resume,
    structured_output,
    image,
    event_order,
    bad_invocation
);
