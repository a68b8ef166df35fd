//! What all the tasks on one worker share.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::fitness::trouble_of_disk;
use super::folder::WorkerFolder;
use super::options::WorkerOptions;
use super::task_folder::TaskFolder;
use crate::tasks::cluster::messages::{Request, base_ref};
use crate::tasks::cluster::tags::unpack_tags;
use crate::tasks::cluster::temporal::process_name;
use crate::tasks::git::{ObjectId, Remote, Repository};
use crate::tasks::host::{InstructionSources, Programs, Scripts, Sessions};
use crate::tasks::options::{Cluster, RunOptions};
use crate::tasks::workspace::{Pool, UnfitFolders, remove_all};
use crate::{Codex, Transport, tasks};

/// Past this, the earlier refusals are forgotten.
const MAX_KNOWN_REFUSALS: usize = 1024;

type CloneWithTags = (Repository, Arc<[u8]>);

pub(super) struct Machine {
    pub(super) name: String,
    /// It tells this process from an earlier one of the same name.
    pub(super) id: String,
    pub(super) options: WorkerOptions,
    pub(super) remote: Remote,
    pub(super) sessions: Sessions,
    pub(super) programs: Programs,
    /// The worker is stopping, and hands its tasks back.
    pub(super) leaving: CancellationToken,
    /// It is set, with a clause on the cause, once no task can run here any more.
    pub(super) unfit: SetOnce<String>,
    /// It is held by a task that has been with several lost workers. Of those that were lost together, only the one that
    /// is the cause then loses another.
    pub(super) last_chance: tokio::sync::Mutex<()>,
    /// Why it has refused each assignment, which it will be offered again.
    refusals: Mutex<HashMap<String, String>>,
    pub(super) attempts: TaskTracker,
    /// The worktrees outlast their tasks, so that the later tasks of a run find them warm.
    pub(super) pool: Pool,
    folder: WorkerFolder,
    /// Each task writes in these, and each may be on a disk of its own.
    written_folders: Vec<PathBuf>,
    clients: Mutex<HashMap<Transport, WorkerClient>>,
    /// The clone and the list of tags, by each run and base that it has fetched.
    clones: tokio::sync::Mutex<HashMap<(String, ObjectId), CloneWithTags>>,
    programs_of_clone: Programs,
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
        let codex_home = InstructionSources::of(&options.codex, &run.thread)?.codex_home;
        let written_folders = vec![
            folder.tasks().to_owned(),
            folder.path().to_owned(),
            codex_home,
        ];
        if let Some(cause) = written_folders
            .iter()
            .find_map(|folder| trouble_of_disk(folder))
        {
            return Err(tasks::Error::Refused(cause));
        }
        let programs = Programs::new(client.codex.clone());
        check_access(&remote, &folder.tasks().join("check.git"), &programs).map_err(|cause| {
            tasks::Error::Refused(format!("cannot push to the remote: {cause:#}"))
        })?;
        Ok(Self {
            name: options.name.clone().unwrap_or_else(process_name),
            id: format!("{:016x}", fastrand::u64(..)),
            unfit: SetOnce::new(),
            last_chance: Default::default(),
            refusals: Mutex::default(),
            remote,
            sessions: Sessions::of(&options.codex)?,
            programs_of_clone: programs.tracked_separately(),
            programs,
            leaving: CancellationToken::new(),
            attempts: TaskTracker::new(),
            pool: Pool::open(&folder.tasks().join("worktrees"), "worker")
                .map_err(tasks::Error::refused)?,
            folder,
            written_folders,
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
    /// lock keeps the two from sharing the folder and the conversation's file.
    pub(super) async fn lock_task_folder(&self, request: &Request) -> TaskFolder {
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
        let guard = lock.lock_owned().await;
        TaskFolder::new(
            folder,
            self.programs.tracked_separately(),
            self.pool.clone(),
            guard,
        )
    }

    /// A repository for one task, which borrows the clone's objects. So no two tasks share a branch, and
    /// all that one adds is gone with its folder. `None` if the remote lacks the base.
    pub(super) async fn repository_for(
        &self,
        request: &Request,
        folder: &TaskFolder,
    ) -> Result<Option<Repository>> {
        let Some((clone, tags)) = self.clone_with_base(request).await? else {
            return Ok(None);
        };
        let path = folder.path.join("repository.git");
        let programs = folder.programs.clone();
        let create = move || {
            let repository = clone.create_borrower(&path, programs)?;
            repository.set_tags(&tags)?;
            Ok(repository)
        };
        Ok(Some(folder.programs.run_blocking(create).await?))
    }

    async fn clone_with_base(&self, request: &Request) -> Result<Option<CloneWithTags>> {
        let (base, run) = (&request.base, &request.id.run);
        let key = (run.clone(), base.clone());
        let mut clones = self.clones.lock().await;
        if let Some(known) = clones.get(&key) {
            return Ok(Some(known.clone()));
        }
        // An attempt that was given up has let go of the lock, while its Git may still be at work in the clone.
        self.programs_of_clone.all_ended().await;
        let clone = self.create_clone(base).await?;
        let Some(commit) = self.remote.fetch_and_keep(&clone, &base_ref(run)).await? else {
            return Ok(None);
        };
        let tags = unpack_tags(&clone, &commit).await?;
        Ok(Some(
            clones.entry(key).or_insert((clone, tags.into())).clone(),
        ))
    }

    /// Keeps a commit of a task's repository in the clone, which outlasts the worker. Returns a phrase that says where.
    pub(super) async fn keep(
        &self,
        request: &Request,
        repository: &Repository,
        commit: &ObjectId,
    ) -> Result<String> {
        let (clone, reference) = (
            self.folder.clone_for(request.base.format().name()),
            format!("refs/kept/{:.12}", commit.as_str()),
        );
        Remote::new(&clone.to_string_lossy())
            .push(repository, commit, &reference)
            .await?;
        Ok(format!("{reference} in {clone:?}"))
    }

    /// A clause on why no task can run here, if none can.
    pub(super) async fn trouble_of_disks(&self) -> Option<String> {
        let folders = self.written_folders.clone();
        let look = move || Ok(folders.iter().find_map(|folder| trouble_of_disk(folder)));
        self.programs.run_blocking(look).await.ok()?
    }

    pub(super) fn known_refusal(&self, request: &Request) -> Option<String> {
        self.refusals.lock().get(&request.id.workflow_id()).cloned()
    }

    pub(super) fn note_refusal(&self, request: &Request, cause: &str) {
        let mut refusals = self.refusals.lock();
        if refusals.len() >= MAX_KNOWN_REFUSALS {
            refusals.clear();
        }
        refusals.insert(request.id.workflow_id(), cause.to_owned());
    }

    async fn create_clone(&self, base: &ObjectId) -> crate::Result<Repository> {
        let path = self.folder.clone_for(base.format().name());
        let (base, programs) = (base.clone(), self.programs_of_clone.clone());
        let create = move || Repository::create_bare(&path, &base, programs);
        self.programs_of_clone.run_blocking(create).await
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

/// The remote may have either kind of hash, and says so only by refusing the other. It blocks.
fn check_access(remote: &Remote, scratch: &Path, programs: &Programs) -> Result<()> {
    let mut access = Ok(());
    for null in ObjectId::nulls() {
        let repository = Repository::create_bare(scratch, &null, programs.clone())?;
        let remote = remote.clone();
        access = programs.wait_for(async move { remote.check_access(&repository).await });
        remove_all(scratch)?;
        if !access
            .as_ref()
            .is_err_and(|cause| cause.to_string().contains("hash algorithm"))
        {
            break;
        }
    }
    Ok(access?)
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
