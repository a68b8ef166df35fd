//! The part of a reset that needs no Git: what has to go, and what comes from the pristine copy. It blocks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::aside::Aside;
use super::files::{copy_exactly, is_reached_without_links, remove_all, touch};
use super::manifest::{Entry, Manifest, Setup, Stamp, entries_below, folders_of};
use super::scan::{scan, scan_again, walk};
use super::slot::Slot;
use crate::tasks::git::{PathChange, TreeDiff};
use crate::tasks::spec::Globs;

/// The coarsest clock of a file system has steps of two seconds.
const LONGEST_TICK: Duration = Duration::from_secs(3);

/// What a path should have.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Tracked,
    Pristine,
    /// It stays as long as anything is in it.
    Folder,
    Nothing,
}

/// A reset between its two halves. Git writes the tracked files in between.
pub(super) struct Restoration {
    manifest: Manifest,
    /// The paths that were not as they should be, each after its folders.
    touched: BTreeSet<PathBuf>,
    /// The files that Git has to write.
    pub(super) tracked: Vec<PathBuf>,
    has_caches: bool,
}

impl Restoration {
    /// Removes all that does not belong to the commit with that diff, and puts the set-up's files back.
    /// With `aside`, what is not tracked goes there instead.
    pub(super) fn begin(
        slot: &Slot,
        diff: TreeDiff,
        caches: &Globs,
        mut aside: Option<Aside>,
    ) -> io::Result<Self> {
        let mut manifest = Manifest::load(&slot.manifest_file())?;
        let last_scan = slot.recent.lock().scan.take();
        let found = match last_scan {
            Some(paths) => scan_again(&slot.files, &manifest, caches, &paths)?,
            None => scan(&slot.files, &manifest, caches)?,
        };
        let is_own_file =
            |path: &&PathBuf| !manifest.is_tracked(path) && !manifest.entry(path).stamp.is_folder();
        for path in found
            .added
            .iter()
            .chain(found.changed.iter().filter(is_own_file))
        {
            match &mut aside {
                Some(aside) => aside.take(path)?,
                None => remove_all(&slot.files.join(path))?,
            }
        }
        aside.map_or(Ok(()), Aside::finish)?;

        let mut touched = paths_that_differ(&manifest, &diff);
        touched.extend(found.changed.into_iter().chain(found.missing));
        // An added file may stand where the set-up has removed one.
        touched.extend(
            found
                .added
                .into_iter()
                .filter(|path| manifest.entry(path).is_in_base),
        );
        let folders: Vec<_> = touched
            .iter()
            .flat_map(|it| folders_of(it))
            .map(Path::to_owned)
            .collect();
        touched.extend(folders);
        let earlier = std::mem::replace(&mut manifest.diff, diff);

        let mut restoration = Self {
            manifest,
            touched,
            tracked: Vec::new(),
            has_caches: !caches.is_empty(),
        };
        restoration.restore(slot, &earlier)?;
        Ok(restoration)
    }

    fn restore(&mut self, slot: &Slot, earlier: &TreeDiff) -> io::Result<()> {
        let manifest = &self.manifest;
        let present = manifest
            .diff
            .paths
            .iter()
            .filter(|(_, change)| change.is_present());
        let new_folders: BTreeSet<_> = present.flat_map(|(path, _)| folders_of(path)).collect();
        let is_in_either_diff =
            |path| earlier.paths.contains_key(path) || manifest.diff.paths.contains_key(path);
        for path in &self.touched {
            // What is below a link has gone with the folder that the link has replaced.
            if !is_reached_without_links(&slot.files, path) {
                continue;
            }
            let file = slot.files.join(path);
            let entry = manifest.entry(path);
            let is_folder = file.symlink_metadata().is_ok_and(|it| it.is_dir());
            match (wanted_at(path, manifest, &new_folders), entry.stamp) {
                (Wanted::Pristine, _) => {
                    copy_exactly(&slot.pristine(path), &file)?;
                    // With its old time, a build would keep what it has made of the agent's version.
                    if self.has_caches {
                        touch(&file)?;
                    }
                }
                (Wanted::Folder, Stamp::Folder { mode }) if is_folder => {
                    fs::set_permissions(&file, fs::Permissions::from_mode(mode))?;
                }
                // This is a submodule of the base, whose files are the set-up's.
                (Wanted::Tracked, Stamp::Folder { .. })
                    if is_folder && !is_in_either_diff(path) => {}
                (wanted, _) => {
                    remove_all(&file)?;
                    self.tracked
                        .extend((wanted == Wanted::Tracked).then(|| path.clone()));
                }
            }
        }
        Ok(())
    }

    /// The submodules that the commit has moved or added, each with its commit. They are empty so far.
    pub(super) fn new_submodules(&self) -> Vec<(PathBuf, String)> {
        let changes = self.manifest.diff.paths.iter();
        let submodules = changes.filter(|(_, change)| change.is_submodule());
        submodules
            .map(|(path, change)| (path.clone(), change.new_id.clone()))
            .collect()
    }

    /// Removes the folders that have become empty, and saves how the files stand now.
    pub(super) fn finish(mut self, slot: &Slot) -> io::Result<()> {
        for path in self.touched.iter().rev() {
            let is_reached = is_reached_without_links(&slot.files, path);
            if is_reached
                && !self.manifest.is_tracked(path)
                && !self.manifest.has_pristine_file(path)
            {
                self.remove_unless_in_use(slot, path)?;
            }
            self.manifest.restamp(&slot.files, path);
            if !is_reached {
                self.manifest.entry_mut(path).stamp = Stamp::Absent;
            }
        }
        for (submodule, _) in self.new_submodules() {
            walk(&slot.files, &submodule, |path, metadata| {
                self.manifest.entry_mut(path).stamp = Stamp::of(metadata);
                true
            })?;
        }
        if self.touched.is_empty() {
            return Ok(());
        }
        save_stamps(&self.manifest, slot)
    }

    /// A folder is in use if the manifest knows anything in it. A cache alone does not keep it.
    fn remove_unless_in_use(&self, slot: &Slot, folder: &Path) -> io::Result<()> {
        let place = slot.files.join(folder);
        if !place.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return Ok(());
        }
        for entry in fs::read_dir(&place)? {
            let path = folder.join(entry?.file_name());
            if self.manifest.entry(&path).stamp != Stamp::Absent {
                return Ok(());
            }
        }
        remove_all(&place)
    }
}

/// `new_folders` are those of the files that the commit has added or changed.
fn wanted_at(path: &Path, manifest: &Manifest, new_folders: &BTreeSet<&Path>) -> Wanted {
    let entry = manifest.entry(path);
    let is_replaced = |folder: &Path| {
        let change = manifest.diff.paths.get(folder);
        change.is_some_and(|it| it.is_present() || it.was_submodule())
    };
    match manifest.diff.paths.get(path) {
        Some(change) if change.is_present() => Wanted::Tracked,
        _ if new_folders.contains(path) => Wanted::Folder,
        Some(_) => Wanted::Nothing,
        None if folders_of(path).any(is_replaced) => Wanted::Nothing,
        None if entry.has_pristine_copy() => Wanted::Pristine,
        None if entry.setup == Setup::Removed => Wanted::Nothing,
        None if entry.is_in_base => Wanted::Tracked,
        None => Wanted::Folder,
    }
}

/// The paths that a worktree with that manifest has to change to hold the commit with that diff.
fn paths_that_differ(manifest: &Manifest, diff: &TreeDiff) -> BTreeSet<PathBuf> {
    let (old, new) = (&manifest.diff.paths, &diff.paths);
    let is_about_submodule = |change: &PathChange| change.is_submodule() || change.was_submodule();
    let differs = |(path, change): &(&PathBuf, &PathChange)| {
        old.get(*path) != new.get(*path) || is_about_submodule(change)
    };
    let mut paths: BTreeSet<_> = old
        .iter()
        .chain(new)
        .filter(differs)
        .map(|(path, _)| path.clone())
        .collect();

    // A file can take the place of a folder with the set-up's files in it, or give that place back.
    let has_entries_below = |path: &&PathBuf| {
        let entry = manifest.entry(path);
        entry.stamp.is_folder()
            || entry.has_pristine_copy()
            || old.get(*path).is_some_and(PathChange::was_submodule)
    };
    let tops: BTreeSet<_> = paths.iter().filter(has_entries_below).cloned().collect();
    if !tops.is_empty() {
        paths.extend(entries_below(manifest, |folder| tops.contains(folder)));
    }
    // Attributes decide how the files below them are written, as with which line ends.
    let attributes = paths.iter().filter(|path| path.ends_with(".gitattributes"));
    let folders: Vec<_> = attributes
        .filter_map(|path| Some(path.parent()?.to_owned()))
        .collect();
    if !folders.is_empty() {
        let known = manifest.entries().map(|(path, _)| path);
        let is_affected = |path: &&Path| {
            manifest.is_tracked(path) && folders.iter().any(|it| path.starts_with(it))
        };
        paths.extend(known.filter(is_affected).map(Path::to_owned));
    }
    paths
}

pub(super) fn save_stamps(manifest: &Manifest, slot: &Slot) -> io::Result<()> {
    wait_for_tick(slot, || manifest.save(&slot.manifest_file()))
}

/// Does that work, and returns once the file system's clock has moved on. A write within the tick in
/// which a file was stamped could leave its stamp as it is.
pub(super) fn wait_for_tick(
    slot: &Slot,
    meanwhile: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let clock = File::create(slot.store.join("clock"))?;
    let read_clock = || {
        clock.set_modified(SystemTime::now())?;
        clock.metadata().map(|it| (it.ctime(), it.ctime_nsec()))
    };
    let (stamped_at, began) = (read_clock()?, Instant::now());
    meanwhile()?;
    while read_clock()? == stamped_at && began.elapsed() < LONGEST_TICK {
        thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}

/// Takes back all that the set-up has done, and returns the tracked files that Git has to write for
/// that. The manifest stays as it is, so the next reset brings it all back.
pub(super) fn undo_setup(slot: &Slot) -> io::Result<Vec<PathBuf>> {
    let manifest = Manifest::load(&slot.manifest_file())?;
    let is_the_setups = |(path, entry): &(&Path, Entry)| {
        matches!(entry.setup, Setup::Wrote | Setup::Removed)
            && !manifest.diff.paths.contains_key(*path)
    };
    let paths: BTreeSet<_> = manifest
        .entries()
        .filter(is_the_setups)
        .map(|(path, _)| path)
        .collect();
    let mut tracked = Vec::new();
    for path in paths
        .into_iter()
        .rev()
        .filter(|it| is_reached_without_links(&slot.files, it))
    {
        let file = slot.files.join(path);
        // A folder stays if it has a cache in it, or files of the commit.
        let _ = fs::remove_file(&file).or_else(|_| fs::remove_dir(&file));
        tracked.extend(manifest.is_tracked(path).then(|| path.to_owned()));
    }
    Ok(tracked)
}
