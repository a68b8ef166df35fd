//! Works out how the tasks of each repository land, and refuses a landing that could not go well. It only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::SandboxMode;
use crate::options::Overrides;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::{Base, Checkout};
use crate::tasks::options::{Landing, RunOptions};
use crate::tasks::spec::{CheckedSchemas, Keys, Role, Task, Timeout, valid_branch_name};
use crate::tasks::store::{LandedBranch, StateReader};
use crate::tasks::workspace::Repositories;

/// A task with a branch, and where it works.
pub(crate) struct Placed<'a> {
    pub(crate) task: &'a Task,
    /// The root of its checkout.
    pub(crate) root: &'a Path,
    pub(crate) subfolder: &'a Path,
    pub(crate) base: Base,
    /// It has completed, or has yet to run. The set-up of any other may be what has failed it.
    pub(crate) may_land: bool,
}

/// How the tasks of one repository land.
pub(crate) struct LandingPlan {
    /// It has the check and the set-up, and what the tasks share of their sandbox and environment.
    pub(crate) trial: Task,
    /// Where the check runs, from the repository's root.
    pub(crate) subfolder: PathBuf,
    /// The name of the commit to start from.
    pub(crate) onto: String,
}

impl LandingPlan {
    /// There has to be a task.
    pub(crate) fn new(
        tasks: &[Placed<'_>],
        landing: &Landing,
        options: &RunOptions,
    ) -> Result<Self> {
        let subfolder = folder_of_check(tasks, landing, options);
        let mut trial = shared_settings(tasks, format!("landing on {}", landing.branch), options)?;
        trial.keys.check = Some(check_of(tasks, landing, options)?);
        trial.keys.setup = landing
            .setup
            .clone()
            .or_else(|| all_setups(tasks, &subfolder));
        trial.keys.working_directory = Some(tasks[0].root.join(&subfolder));
        trial
            .validate(&mut CheckedSchemas::default())
            .map_err(|cause| {
                Error::Refused(format!("{cause:#}: see Landing::check and Landing::setup"))
            })?;
        Ok(Self {
            trial,
            subfolder,
            onto: onto_of(tasks, landing)?,
        })
    }
}

/// The value that all tasks have, if they do.
fn shared<'a, T: PartialEq>(
    tasks: &'a [Placed<'a>],
    value_of: impl Fn(&'a Placed<'a>) -> T,
) -> Option<T> {
    let first = value_of(tasks.first()?);
    tasks
        .iter()
        .all(|task| value_of(task) == first)
        .then_some(first)
}

fn check_of(tasks: &[Placed<'_>], landing: &Landing, options: &RunOptions) -> Result<String> {
    let of_tasks = || match options.reader.has_check() {
        true => options.reader.plain_check(),
        false => shared(tasks, |it| it.task.keys.check.clone()).flatten(),
    };
    landing.check.clone().or_else(of_tasks).ok_or_else(|| {
        Error::refused("RunOptions::land needs Landing::check, unless all tasks have one check with no placeholder")
    })
}

/// A check of the tasks runs where theirs does, and one of the landing's own where the run was started.
fn folder_of_check(tasks: &[Placed<'_>], landing: &Landing, options: &RunOptions) -> PathBuf {
    let of_tasks = shared(tasks, |it| it.subfolder.to_owned());
    let directory = options
        .thread
        .directory()
        .canonicalize()
        .unwrap_or_default();
    let of_run = directory
        .strip_prefix(tasks[0].root)
        .ok()
        .map(Path::to_owned);
    let folder = match landing.check {
        Some(_) => of_run.or(of_tasks),
        None => of_tasks.or(of_run),
    };
    folder.unwrap_or_default()
}

/// One command that runs each of the tasks' set-ups once, in its own folder.
fn all_setups(tasks: &[Placed<'_>], subfolder: &Path) -> Option<String> {
    let mut seen = BTreeSet::new();
    let setups = tasks
        .iter()
        .filter(|it| it.may_land)
        .filter_map(|it| Some((it.subfolder, it.task.keys.setup.as_ref()?)));
    let setups: Vec<_> = setups.filter(|setup| seen.insert(*setup)).collect();
    if let [(folder, only)] = setups[..]
        && folder == subfolder
    {
        return Some(only.clone());
    }
    let to_root = "../".repeat(subfolder.iter().count());
    let in_its_folder = |(folder, setup): (&Path, _)| {
        let folder = folder.to_string_lossy().replace('\'', r"'\''");
        format!("(cd './{to_root}{folder}' || exit\n{setup}\n)")
    };
    let commands: Vec<_> = setups.into_iter().map(in_its_folder).collect();
    (!commands.is_empty()).then(|| commands.join(" && "))
}

/// What only some tasks have is left out, but their caches and set-up inputs all count.
fn shared_settings(tasks: &[Placed<'_>], name: String, options: &RunOptions) -> Result<Task> {
    let all = || tasks.iter().map(|it| it.task);
    let union = |globs_of: fn(&Keys) -> &Option<Vec<String>>| {
        let mut seen = BTreeSet::new();
        let globs = all().flat_map(|task| globs_of(&task.keys).iter().flatten());
        let globs: Vec<_> = globs.filter(|glob| seen.insert(*glob)).cloned().collect();
        (!globs.is_empty()).then_some(globs)
    };
    let mut trial = Task::new(name, "Land.").worktree(true);
    trial.role = Role::Trial;
    trial.keys.cache = union(|keys| &keys.cache);
    trial.keys.setup_input = union(|keys| &keys.setup_input);
    trial.keys.timeout = all().filter_map(Task::own_timeout).max().map(Timeout);
    trial.keys.check_timeout = all().map(Task::check_time_limit).max().map(Timeout);

    let narrowest = narrowest_of(tasks, options)?;
    trial.keys.sandbox = narrowest.keys.sandbox;
    trial.thread.clone_from(&narrowest.thread);
    trial.overrides = narrowest.overrides.clone();
    let Overrides { env, config, .. } = &mut trial.overrides;
    env.retain(|entry| all().all(|task| task.overrides.env.contains(entry)));
    config.retain(|entry| {
        is_of_sandbox(&entry.0) || all().all(|task| task.overrides.config.contains(entry))
    });
    Ok(trial)
}

/// The task in whose sandbox the check runs, as that runs the code of all of them.
fn narrowest_of<'a>(tasks: &[Placed<'a>], options: &RunOptions) -> Result<&'a Task> {
    let reach_of = |task: &Task| {
        let mut thread = options.thread_options_for(task);
        thread
            .overrides
            .config
            .retain(|(key, _)| is_of_sandbox(key));
        (
            thread.network_access_enabled,
            thread.additional_directories,
            thread.profile,
            thread.overrides.config,
        )
    };
    // An agent that may not write has brought no code.
    let width_of = |task: &Task| match task
        .own_sandbox_mode()
        .or(options.thread_of(task).sandbox_mode)
    {
        Some(SandboxMode::WorkspaceWrite) => 0,
        None => 1,
        Some(SandboxMode::ReadOnly) => 3,
        Some(_) => 2,
    };
    let all = || tasks.iter().map(|it| it.task);
    let narrowest = all()
        .min_by_key(|task| width_of(task))
        .unwrap_or(tasks[0].task);
    let (width, reach) = (width_of(narrowest), reach_of(narrowest));
    let is_sandboxed = |task: &&Task| width_of(task) <= width.max(1);
    match all()
        .filter(is_sandboxed)
        .find(|task| reach_of(task) != reach)
    {
        None => Ok(narrowest),
        Some(other) => Err(Error::Refused(format!(
            "the landing's check runs the code of all tasks in one sandbox, but {:?} and {:?} have different settings for theirs",
            narrowest.name, other.name
        ))),
    }
}

fn is_of_sandbox(config_key: &str) -> bool {
    config_key.starts_with("sandbox") || config_key.contains("permissions")
}

fn onto_of(tasks: &[Placed<'_>], landing: &Landing) -> Result<String> {
    let start_of = |it: &Placed<'_>| {
        it.base
            .branch
            .clone()
            .unwrap_or_else(|| it.base.commit.to_string())
    };
    landing.onto.clone().or_else(|| shared(tasks, start_of)).ok_or_else(|| {
        Error::Refused(format!(
            "the tasks in {:?} start from different branches: say with Landing::onto where they land, or split the list",
            tasks[0].root
        ))
    })
}

pub(super) fn check_landing(
    tasks: &[Task],
    found: &Repositories,
    options: &RunOptions,
    state: Option<&StateReader>,
) -> Result<()> {
    let Some(landing) = &options.landing else {
        return Ok(());
    };
    let name = &landing.branch;
    refuse_unless!(
        options.state.is_some(),
        "RunOptions::land needs RunOptions::state"
    );
    refuse_unless!(
        tasks.is_empty() || tasks.iter().any(Task::has_worktree),
        "RunOptions::land needs Task::worktree"
    );
    refuse_unless!(
        valid_branch_name(name) == *name,
        "RunOptions::land: {name:?} is no good name for a branch"
    );

    let mut by_repository = BTreeMap::<_, (&Checkout, Vec<_>)>::new();
    for (&index, place) in found
        .places
        .iter()
        .filter(|(index, _)| tasks[**index].has_worktree())
    {
        let found = &found.checkouts[place.checkout];
        let (_, placed) = by_repository
            .entry(&found.checkout.git_dir)
            .or_insert((&found.checkout, Vec::new()));
        placed.push(Placed {
            task: &tasks[index],
            root: &found.checkout.root,
            subfolder: &place.subfolder,
            base: found.base.clone(),
            may_land: true,
        });
    }
    let known = state
        .map(|state| state.landing_entries(None))
        .transpose()?
        .unwrap_or_default();
    for (checkout, placed) in by_repository.into_values() {
        let onto = LandingPlan::new(&placed, landing, options)?.onto;
        refuse_unless!(
            checkout.resolve(&onto).is_ok(),
            "{onto:?} is no commit of the repository {:?}: say with Landing::onto where the tasks land",
            checkout.root
        );
        check_branch(checkout, name, &placed, &known)?;
        refuse_unless!(
            checkout.branch_named(&onto) != Some(format!("refs/heads/{name}")),
            "the branch {name:?} is built anew each time, so it cannot be Landing::onto as well"
        );
    }
    Ok(())
}

fn check_branch(
    checkout: &Checkout,
    name: &str,
    tasks: &[Placed<'_>],
    known: &BTreeMap<String, LandedBranch>,
) -> Result<()> {
    if let Some(tip) = checkout.tip_of(name).map_err(Error::refused)? {
        let place = (&*checkout.git_dir.to_string_lossy(), name);
        if let Some(objection) = LandedBranch::objection(known.values(), place, &tip) {
            return Err(Error::Refused(objection));
        }
        checkout.check_is_free(name).map_err(Error::refused)?;
    }
    let mut others = checkout.branches().map_err(Error::refused)?;
    others.remove(name);
    others.extend(tasks.iter().filter_map(|it| it.task.branch_name()));
    let is_in_the_way =
        |other: &&String| Path::new(other).starts_with(name) || Path::new(name).starts_with(other);
    match others.iter().find(is_in_the_way) {
        Some(other) if other == name => Err(Error::Refused(format!(
            "{name:?} is the branch of a task: name another with RunOptions::land"
        ))),
        Some(other) => Err(Error::Refused(format!(
            "Git cannot keep the landing's branch {name:?} beside the branch {other:?}: name another with RunOptions::land"
        ))),
        None => Ok(()),
    }
}
