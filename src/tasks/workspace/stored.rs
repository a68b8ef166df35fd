//! The repositories that a state folder's runs have worked in, for commands that have no list of tasks. It blocks.

use std::collections::BTreeMap;
use std::path::Path;

use crate::tasks::git::{Base, Checkout, Repository};
use crate::tasks::host::Programs;
use crate::tasks::store::RunRecord;

pub(crate) struct StoredRepository {
    pub(crate) repository: Repository,
    /// The commits that tasks have started from, each with its branch if that is known. The run's own come first.
    pub(crate) bases: Vec<Base>,
}

impl StoredRepository {
    /// Those that are still where the latest run had them, by their Git folders.
    pub(crate) fn all(record: &RunRecord, programs: &Programs) -> BTreeMap<String, Self> {
        let of_run = record
            .bases
            .iter()
            .map(|(root, commit)| (root, None, commit));
        let of_tasks = record.own_bases.iter().flat_map(|(root, bases)| {
            bases
                .iter()
                .map(move |(name, commit)| (root, Some(name), commit))
        });
        let mut all = BTreeMap::new();
        for (root, name, commit) in of_run.chain(of_tasks) {
            let Ok(checkout) = Checkout::containing(Path::new(root)) else {
                continue;
            };
            let checkout = checkout.with_identity_in(Path::new(root));
            let branch = match name {
                Some(name) => checkout.branch_named(name),
                None => record.base_branches.get(root).cloned(),
            };
            let base = Base {
                commit: commit.clone(),
                branch,
            };
            let repository = Repository::new(
                &checkout,
                base.clone(),
                programs.clone(),
                Default::default(),
            );
            let stored = all.entry(repository.git_dir_as_text()).or_insert(Self {
                repository,
                bases: Vec::new(),
            });
            stored.bases.push(base);
        }
        all
    }
}
