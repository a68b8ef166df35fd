//! What all the tasks on one worker share.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::folder::WorkerFolder;
use super::options::WorkerOptions;
use crate::tasks::cluster::messages::{Request, base_ref};
use crate::tasks::cluster::temporal::process_name;
use crate::tasks::git::{ObjectId, Remote, Repository};
use crate::tasks::host::{Programs, Scripts, Sessions};
use crate::tasks::options::{Cluster, RunOptions};
use crate::tasks::workspace::{Pool, UnfitFolders, remove_all};
use crate::{Codex, Transport, tasks};

pub(super) struct Machine {
    pub(super) name: String,
    pub(super) options: WorkerOptions,
    pub(super) remote: Remote,
    pub(super) sessions: Sessions,
    pub(super) programs: Programs,
    /// The worker is stopping, and hands its tasks back.
    pub(super) leaving: CancellationToken,
    pub(super) attempts: TaskTracker,
    /// The worktrees outlast their tasks, so that the later tasks of a run find them warm.
    pub(super) pool: Pool,
    folder: WorkerFolder,
    clients: Mutex<HashMap<Transport, WorkerClient>>,
    /// The clone, by each base that it is known to have.
    clones: tokio::sync::Mutex<HashMap<String, Repository>>,
    task_locks: Mutex<HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>>,
}

#[derive(Clone)]
pub(super) struct WorkerClient {
    pub(super) codex: Codex,
    pub(super) scripts: Arc<Scripts>,
}

impl Machine {
    /// It blocks.
    pub(super) fn new(cluster: &Cluster, mut options: WorkerOptions) -> tasks::Result<Self> {
        // With these, an agent could reach the queue, and through it every worker.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"TEMPORAL_") {
                options.codex = options.codex.env(name, "");
            }
        }
        let client = start_client(&options, Transport::Exec)?;
        let run = RunOptions::new().codex(options.codex.clone());
        let unfit = UnfitFolders::writable_by(std::iter::empty(), &run)?;
        let folder = WorkerFolder::take(options.state.as_deref(), &cluster.remote.0, &unfit)
            .map_err(tasks::Error::refused)?;
        Repository::check_git(folder.tasks())?;

        let remote = Remote::new(&cluster.remote.0);
        let scratch = folder.tasks().join("check.git");
        let programs = Programs::new(client.codex.clone());
        let access =
            remote.check_access(&Repository::create_bare(&scratch, None, programs.clone())?);
        remove_all(&scratch).map_err(tasks::Error::refused)?;
        access.map_err(|cause| {
            tasks::Error::Refused(format!("cannot push to the remote: {cause}"))
        })?;
        Ok(Self {
            name: options.name.clone().unwrap_or_else(process_name),
            remote,
            sessions: Sessions::of(&options.codex)?,
            programs,
            leaving: CancellationToken::new(),
            attempts: TaskTracker::new(),
            pool: Pool::open(&folder.tasks().join("worktrees"), "worker")
                .map_err(tasks::Error::refused)?,
            folder,
            clients: Mutex::new(HashMap::from([(Transport::Exec, client)])),
            clones: Default::default(),
            task_locks: Mutex::default(),
            options,
        })
    }

    pub(super) fn client(&self, transport: Transport) -> crate::Result<WorkerClient> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&transport) {
            return Ok(client.clone());
        }
        let client = start_client(&self.options, transport)?;
        clients.insert(transport, client.clone());
        Ok(client)
    }

    /// A worker that has lost a task may be given it again while its agent is still being stopped. The
    /// guard keeps the two from sharing the folder and the conversation's file.
    pub(super) async fn lock_task_folder(
        &self,
        request: &Request,
    ) -> (PathBuf, OwnedMutexGuard<()>) {
        let name = format!("{}-{:016x}", request.id.run, request.id.task);
        let folder = self.folder.tasks().join(name);
        let lock = {
            let mut locks = self.task_locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks
                .get(&folder)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            locks.insert(folder.clone(), Arc::downgrade(&lock));
            lock
        };
        (folder, lock.lock_owned().await)
    }

    /// A repository for one task, which borrows the clone's objects. So no two tasks share a branch, and
    /// all that one adds is gone with its folder. `None` if the remote lacks the base.
    pub(super) async fn repository_for(
        &self,
        request: &Request,
        path: &Path,
    ) -> Result<Option<Repository>> {
        let Some(clone) = self.clone_with_base(request).await? else {
            return Ok(None);
        };
        let repository = self.create_bare(path.to_owned(), &request.base).await?;
        repository.borrow_objects_of(&clone)?;
        Ok(Some(repository))
    }

    async fn clone_with_base(&self, request: &Request) -> Result<Option<Repository>> {
        let base = &request.base;
        let mut clones = self.clones.lock().await;
        if let Some(clone) = clones.get(base.as_str()) {
            return Ok(Some(clone.clone()));
        }
        let clone = self
            .create_bare(self.folder.clone_for(base.format()), base)
            .await?;
        if !self
            .remote
            .fetch_and_keep(&clone, &base_ref(&request.id.run))
            .await?
        {
            return Ok(None);
        }
        clones.insert(base.to_string(), clone.clone());
        Ok(Some(clone))
    }

    async fn create_bare(&self, path: PathBuf, base: &ObjectId) -> crate::Result<Repository> {
        let base = base.clone();
        let programs = self.programs.clone();
        let create = move || Repository::create_bare(&path, Some(&base), programs);
        self.programs.run_blocking(create).await
    }

    /// Returns once no task is left.
    pub(super) async fn hand_back_tasks(&self) {
        self.leaving.cancel();
        self.attempts.close();
        self.attempts.wait().await;
    }

    pub(super) async fn shut_down(&self) {
        self.attempts.wait().await;
        let pool = self.pool.clone();
        let _ = self
            .programs
            .run_blocking(move || {
                pool.clear([]);
                Ok(())
            })
            .await;
        let clients = std::mem::take(&mut *self.clients.lock());
        for client in clients.into_values() {
            client.codex.shutdown().await;
        }
    }
}

fn start_client(options: &WorkerOptions, transport: Transport) -> crate::Result<WorkerClient> {
    let codex_options = options.codex.clone().transport(transport);
    let codex = Codex::new(codex_options.max_running_turns(options.jobs))?;
    let check_jobs = options.check_jobs.unwrap_or(options.jobs);
    let scripts = Scripts::new(codex.clone(), Programs::new(codex.clone()), check_jobs);
    Ok(WorkerClient {
        codex,
        scripts: Arc::new(scripts),
    })
}

/// The names by which the pool knows the threads of the task with that folder begin with this.
pub(super) fn owner_prefix(task_folder: &Path) -> String {
    format!("{}/", task_folder.display())
}
