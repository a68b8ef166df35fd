//! Asks a server of its own what the CLI's config comes to. It opens no thread.
//!
//! Unlike the files, a server also shows what a launcher script or a workspace's administrator adds.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::layers::ServerConfig;
use super::plan::Plan;
use super::server::{Server, Tenancy};
use super::support::check_for_app_server;
use crate::options::{CodexOptions, ThreadOptions, TurnOptions};
use crate::transport::cli::{Cli, Permissions};

/// `None` if the options or the program are not a server's. Must run on an arbiter.
pub(in crate::transport) async fn ask_permissions(
    cli: &Arc<Cli>,
    client: &CodexOptions,
    thread: &ThreadOptions,
) -> Option<Permissions> {
    check_for_app_server(thread).ok()?;
    let plan = Plan::new(client, thread, &TurnOptions::new()).ok()?;
    // A stand-in that only plays `exec` would wait for its prompt, and never answer.
    let version = cli.ask(&["--version".as_ref()], &plan.server.env).await;
    if !version.ok()?.stdout.starts_with(b"codex-cli ") {
        return None;
    }

    let (cleanup_guard, cleaned_up) = oneshot::channel();
    let tenancy = Tenancy::Own {
        cleanup_guard,
        may_be_spared: false,
    };
    let server = Server::start(cli, &Arc::default(), &plan.server, tenancy, true);
    let directory = &plan.thread.working_directory;
    let config = match server.ready().await {
        Ok(()) => ServerConfig::read(&server, directory).await,
        Err(error) => Err(error),
    };
    server.close();
    let _ = cleaned_up.await;

    let layers = config.ok()?.layers_with(&plan.thread.config);
    let by_default = || Permissions::by_default(&layers, Path::new(directory));
    Some(Permissions::configured(&layers, None).unwrap_or_else(by_default))
}
