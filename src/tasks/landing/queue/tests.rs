//! Runs the queue against a model of a repository, whose trees are lists of changes.

use std::collections::{BTreeSet, HashSet};

use super::*;

const MAX_ROUNDS: u32 = 2;

/// A change, and how often it has been repaired.
type Version = (usize, u32);

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    Breaks,
    Hangs,
    BreaksWith(usize),
    ConflictsWith(usize),
}

#[derive(Default)]
struct World {
    entries: Vec<Entry>,
    flaws: Vec<Flaw>,
    /// How many repairs it takes to rid each change of its flaw.
    repairs_needed: Vec<u32>,
    is_base_red: bool,
    flake_chance: f32,
    crash_chance: f32,
    trees: Vec<Vec<Version>>,
    ids: HashMap<Vec<Version>, usize>,

    // These two are what a journal keeps.
    tallies: HashMap<ObjectId, Tally>,
    repairs: Vec<u32>,

    flaked: HashSet<ObjectId>,
    checks: Vec<Purpose>,
    blamed: BTreeSet<usize>,
}

impl World {
    fn new(flaws: Vec<Flaw>) -> Self {
        Self {
            entries: vec![Entry::default(); flaws.len()],
            repairs_needed: vec![u32::MAX; flaws.len()],
            repairs: vec![MAX_ROUNDS; flaws.len()],
            flaws,
            ..Self::default()
        }
    }

    fn id_of(&mut self, tree: Vec<Version>) -> ObjectId {
        let number = *self.ids.entry(tree.clone()).or_insert(self.trees.len());
        self.trees
            .extend((number == self.trees.len()).then_some(tree));
        format!("{number:040}").try_into().unwrap()
    }

    fn tree(&self, id: &ObjectId) -> &[Version] {
        &self.trees[id.as_str().parse::<usize>().unwrap()]
    }

    fn flaw_of(&self, (change, repairs): Version) -> Flaw {
        match repairs < self.repairs_needed[change] {
            true => self.flaws[change],
            false => Flaw::None,
        }
    }

    fn has(&self, tree: &ObjectId, change: usize) -> bool {
        self.tree(tree).iter().any(|version| version.0 == change)
    }

    fn hangs(&self, tree: &ObjectId) -> bool {
        self.tree(tree)
            .iter()
            .any(|&version| self.flaw_of(version) == Flaw::Hangs)
    }

    fn is_green(&self, tree: &ObjectId) -> bool {
        let breaks = |&version: &Version| match self.flaw_of(version) {
            Flaw::Breaks | Flaw::Hangs => true,
            Flaw::BreaksWith(other) => self.has(tree, other),
            Flaw::None | Flaw::ConflictsWith(_) => false,
        };
        !self.is_base_red && !self.tree(tree).iter().any(breaks)
    }

    fn merge(&mut self, change: usize, onto: &ObjectId) -> Option<ObjectId> {
        let version = (change, self.repairs[change]);
        if matches!(self.flaw_of(version), Flaw::ConflictsWith(other) if self.has(onto, other)) {
            return None;
        }
        Some(self.id_of([self.tree(onto), &[version]].concat()))
    }

    /// A flake is a failure or a time-out that a second run does not repeat.
    fn check(&mut self, tree: &ObjectId, rng: &mut fastrand::Rng) -> Tally {
        let flakes = rng.f32() < self.flake_chance && self.flaked.insert(tree.clone());
        let (hangs, is_green) = (self.hangs(tree), self.is_green(tree));
        let tally = self.tallies.entry(tree.clone()).or_default();
        assert!(!tally.has_passed, "a pass is asked for again");
        assert!(
            tally.failures.max(tally.lapses) < RUNS_TO_CONFIRM,
            "a verdict was lost"
        );
        match () {
            () if hangs || (flakes && rng.bool()) => tally.lapses += 1,
            () if flakes || !is_green => tally.failures += 1,
            () => tally.has_passed = true,
        }
        *tally
    }

    /// Returns the changes that have landed, or `None` if the queue has given up.
    fn land(&mut self, rng: &mut fastrand::Rng) -> Option<Vec<usize>> {
        let base = self.id_of(Vec::new());
        let restart =
            |world: &Self| Queue::new(base.clone(), world.entries.clone(), world.tallies.clone());
        let mut queue = restart(self);
        loop {
            let action = queue.next();
            let may_crash = matches!(action, Action::Check { .. });
            match action {
                Action::Merge { position, onto } => {
                    queue.merged(position, self.merge(position, &onto))
                }
                Action::Check { tree, purpose } => {
                    self.checks.push(purpose);
                    let tally = self.check(&tree, rng);
                    queue.checked(tree, tally);
                }
                Action::Land(links) => {
                    assert!(self.is_green(&links.last().unwrap().tree));
                    queue.landed(links.len());
                }
                Action::Repair { position, .. } => {
                    assert!(self.is_green(&queue.tip));
                    self.blamed.insert(position);
                    if self.repairs[position] == MAX_ROUNDS {
                        queue.left_out(position);
                    } else {
                        self.repairs[position] += 1;
                        queue.repaired(position);
                    }
                }
                Action::LeaveOut { position, .. } => queue.left_out(position),
                Action::Finish => {
                    assert!(self.is_green(&queue.tip));
                    return Some(
                        self.tree(&queue.tip)
                            .iter()
                            .map(|version| version.0)
                            .collect(),
                    );
                }
                Action::GiveUp => return None,
            }
            if may_crash && rng.f32() < self.crash_chance {
                queue = restart(self);
            }
        }
    }

    /// What lands if the changes are tried one at a time, and which of them are at fault.
    fn expected(&self) -> (Vec<usize>, BTreeSet<usize>) {
        let (mut landed, mut guilty) = (Vec::new(), BTreeSet::new());
        for (change, entry) in self.entries.iter().enumerate() {
            if entry.is_left_out || !entry.after.iter().all(|earlier| landed.contains(earlier)) {
                continue;
            }
            let is_guilty = match self.flaws[change] {
                Flaw::Hangs => continue,
                Flaw::None => false,
                Flaw::Breaks => true,
                Flaw::BreaksWith(other) | Flaw::ConflictsWith(other) => landed.contains(&other),
            };
            guilty.extend(is_guilty.then_some(change));
            landed.extend(
                (!is_guilty || self.repairs_needed[change] <= MAX_ROUNDS).then_some(change),
            );
        }
        (landed, guilty)
    }

    fn runs_on_changes(&self) -> usize {
        self.checks
            .iter()
            .filter(|it| matches!(it, Purpose::Changes(_)))
            .count()
    }
}

fn random_world(rng: &mut fastrand::Rng) -> World {
    let count = rng.usize(..40);
    let odds = rng.u8(4..40);
    let flaw_of = |change| match rng.u8(..odds) {
        0 => Flaw::Breaks,
        1 if change > 0 => Flaw::BreaksWith(rng.usize(..change)),
        2 if change > 0 => Flaw::ConflictsWith(rng.usize(..change)),
        3 if rng.u8(..4) == 0 => Flaw::Hangs,
        _ => Flaw::None,
    };
    let mut world = World::new((0..count).map(flaw_of).collect());
    for (change, entry) in world.entries.iter_mut().enumerate() {
        entry
            .after
            .extend((change > 0 && rng.u8(..6) == 0).then(|| rng.usize(..change)));
        entry.is_left_out = rng.u8(..30) == 0;
        entry.is_suspect = rng.u8(..30) == 0;
    }
    world.repairs = vec![0; count];
    world.repairs_needed = (0..count).map(|_| rng.u32(1..=MAX_ROUNDS + 1)).collect();
    world.flake_chance = [0.0, 0.1, 0.5][rng.usize(..3)];
    world.crash_chance = [0.0, 0.1, 0.5][rng.usize(..3)];
    world
}

#[test]
fn it_always_ends_on_a_green_tip_with_every_innocent_change_and_blames_only_the_guilty() {
    for seed in 0..1000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = random_world(&mut rng);
        let (landed, guilty) = world.expected();
        assert_eq!(world.land(&mut rng), Some(landed), "seed {seed}");
        assert_eq!(world.blamed, guilty, "seed {seed}");
    }
}

#[test]
fn a_red_base_blames_nobody() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = random_world(&mut rng);
        world.is_base_red = true;
        assert_eq!(world.land(&mut rng), None, "seed {seed}");
        assert_eq!(world.blamed, BTreeSet::new(), "seed {seed}");
    }
}

#[test]
fn a_hundred_changes_take_one_run_and_with_three_bad_ones_at_most_24_on_average() {
    let mut rng = fastrand::Rng::with_seed(25);
    let mut world = World::new(vec![Flaw::None; 100]);
    world.land(&mut rng);
    assert_eq!(world.checks, [Purpose::Changes(100)]);

    let runs_with_three_bad = |_| {
        let mut flaws = [vec![Flaw::None; 97], vec![Flaw::Breaks; 3]].concat();
        rng.shuffle(&mut flaws);
        let mut world = World::new(flaws);
        assert_eq!(world.land(&mut rng).unwrap().len(), 97);
        world.runs_on_changes()
    };
    let runs: usize = (0..200).map(runs_with_three_bad).sum();
    assert!(runs <= 24 * 200, "{runs}");
}

#[test]
fn a_later_run_asks_only_the_failures_anew() {
    let mut rng = fastrand::Rng::with_seed(25);
    let mut flaws = vec![Flaw::None; 50];
    flaws[20] = Flaw::Breaks;
    let mut world = World::new(flaws);
    let landed = world.land(&mut rng);

    world.tallies.retain(|_, tally| tally.has_passed);
    world.entries[20].is_suspect = true;
    world.checks.clear();
    assert_eq!(world.land(&mut rng), landed);
    assert_eq!(
        world.checks,
        [Purpose::Changes(1), Purpose::Confirmation(20)]
    );
}
