/// How a [`Codex`](crate::Codex) talks to the CLI. Needs the `app-server` feature.
///
/// Options, items, usage and outcomes mean the same on all three, and a thread that one has saved
/// can be resumed by another. What a transport cannot do is refused as
/// [`InvalidInput`](crate::ErrorKind::InvalidInput).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// One `codex exec` process for each turn.
    #[default]
    Exec,
    /// One `codex app-server` process for each turn. It adds deltas, steering, hard budgets,
    /// approvals and tools, and cleans up as thoroughly as `Exec`. It needs CLI 0.169 or later.
    AppServer,
    /// As `AppServer`, but threads share a pool of servers, which takes far less memory and CPU
    /// time. A turn's commands end with it, but a daemon that hides its environment ends only with
    /// the server.
    SharedAppServer,
}
