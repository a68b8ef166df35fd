//! What the flags for several machines do.

use std::time::Duration;

use anyhow::Result;
use codex_supervisor::tasks::{Cluster, RunOptions, RunOutcome, Worker, WorkerOptions};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::{ClusterArgs, WorkerArgs};
use crate::run::exit_code;
use crate::signals::stop_on_signal;
use crate::terminal::{tell, tell_logs};

const LOG_INTERVAL: Duration = Duration::from_millis(100);

impl ClusterArgs {
    pub(crate) fn add_to(&self, options: RunOptions) -> Result<RunOptions> {
        let (Some(address), Some(queue), Some(remote)) =
            (&self.temporal, &self.queue, &self.remote)
        else {
            return Ok(options);
        };
        let mut cluster = Cluster::new(address, queue, remote);
        if let Some(lease) = self.lease {
            cluster = cluster.lease(lease);
        }
        Ok(options.cluster(cluster))
    }
}

impl WorkerArgs {
    pub(crate) fn work(&self) -> Result<()> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let cluster = Cluster::new(&self.temporal, &self.queue, &self.remote);
        let worker = Worker::start(&cluster, self.options())?;
        let (sender, signalled) = oneshot::channel();
        let on_signal = async {
            let _ = sender.send(());
        };
        stop_on_signal(on_signal, exit_code(RunOutcome::Interrupted))?;
        tell(&format!(
            "The worker {} takes tasks from the queue {:?}.",
            worker.name(),
            self.queue
        ));

        let stop = async {
            let _ = signalled.await;
            tell("Handing back the tasks. Another Ctrl-C leaves at once.");
        };
        let end = runtime.block_on(async {
            tokio::select! {
                end = worker.run_until(stop) => end,
                () = keep_telling_logs() => Ok(()),
            }
        });
        tell_logs();
        Ok(end?)
    }

    fn options(&self) -> WorkerOptions {
        let mut options = WorkerOptions::new()
            .codex(self.codex.options())
            .allow_setup(self.allow_setup)
            .allow_env(self.allow_env)
            .allow_config(self.allow_config)
            .allow_extra_args(self.allow_extra_args);
        if let Some(count) = self.jobs {
            options = options.jobs(count.get());
        }
        if let Some(count) = self.check_jobs {
            options = options.check_jobs(count.get());
        }
        if let Some(name) = &self.name {
            options = options.name(name);
        }
        if let Some(folder) = &self.state {
            options = options.state(folder);
        }
        if let Some(mode) = self.sandbox {
            options = options.sandbox_mode(mode);
        }
        options
    }
}

async fn keep_telling_logs() {
    loop {
        tokio::time::sleep(LOG_INTERVAL).await;
        tell_logs();
    }
}
