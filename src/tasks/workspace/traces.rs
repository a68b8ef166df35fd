//! Tells from what a set-up has made which of the base's files it must have dealt with. It blocks.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::manifest::{Manifest, Setup, folders_of};
use super::slot::Slot;

const PYTHON_PACKAGES: &str = "site-packages";

#[derive(Default)]
pub(crate) struct TracesOfSetup {
    /// The set-up writes or removes these, so in a fresh clone it would undo an edit.
    pub(crate) written: HashSet<PathBuf>,
    /// For a file of the repository, the set-up's files that may be a copy of it, as `pip install .` makes.
    pub(crate) copies: HashMap<PathBuf, Vec<PathBuf>>,
}

impl TracesOfSetup {
    /// It looks only at these changed files, and at the Python packages that they are in.
    pub(super) fn find(slot: &Slot, changed: &[PathBuf]) -> io::Result<Self> {
        let manifest = Manifest::load(&slot.manifest_file())?;
        let is_written = |path: &&PathBuf| {
            let setup = manifest.entry(path).setup;
            matches!(setup, Setup::Wrote | Setup::Removed)
        };
        let mut traces = Self {
            written: changed.iter().filter(is_written).cloned().collect(),
            ..Self::default()
        };

        // A file and its copy have the same name, in folders of the same name.
        let mut originals = HashMap::<PathBuf, HashSet<PathBuf>>::new();
        for path in changed {
            originals
                .entry(last_names(path, 2))
                .or_default()
                .insert(path.clone());
            originals
                .entry(Path::new(PYTHON_PACKAGES).join(last_names(path, 1)))
                .or_default()
                .insert(path.clone());
            for marker in folders_of(path).map(|package| package.join("__init__.py")) {
                let installed = Path::new(PYTHON_PACKAGES).join(last_names(&marker, 2));
                originals.entry(installed).or_default().insert(marker);
            }
        }
        let made = manifest.entries().filter(|(_, entry)| {
            entry.setup == Setup::Wrote && !entry.is_in_base && !entry.stamp.is_folder()
        });
        for (path, _) in made {
            // Many packages have such a file, empty, in a folder such as `tests`.
            let fewest = if path.ends_with("__init__.py") { 3 } else { 1 };
            for original in (fewest..=3)
                .filter_map(|count| originals.get(&last_names(path, count)))
                .flatten()
            {
                traces
                    .copies
                    .entry(original.clone())
                    .or_default()
                    .push(slot.pristine(path));
            }
        }
        Ok(traces)
    }
}

fn last_names(path: &Path, count: usize) -> PathBuf {
    path.iter()
        .skip(path.iter().count().saturating_sub(count))
        .collect()
}
