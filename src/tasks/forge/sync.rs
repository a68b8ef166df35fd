//! Decides how a branch and its copy on the remote come together. It does no I/O.

/// How a remote's tip stands to the local one, when the two differ.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Relation {
    /// We have pushed that tip, and nobody else had pushed to the branch before.
    pub(super) is_wholly_ours: bool,
    pub(super) local_has_remote: bool,
    pub(super) remote_has_local: bool,
    /// Whether each side still has the latest commit that both had. With no such commit, neither has.
    pub(super) local_has_shared: bool,
    pub(super) remote_has_shared: bool,
    /// That commit comes after the remote's tip.
    pub(super) is_set_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SyncStep {
    InStep,
    /// The remote has no such branch, or nothing on it but ours.
    Replace,
    /// The local branch has all that others have pushed.
    Advance,
    TakeIn(TakeIn),
    /// The remote has commits of others, and the local branch shares no pushed work with it.
    Unrelated,
}

/// How the commits of others get onto the local branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TakeIn {
    FastForward,
    Merge,
    /// They have rewritten what we pushed, so only our later work goes on top of theirs.
    Replay,
}

pub(super) fn decide(relation: Relation) -> SyncStep {
    match relation {
        Relation {
            is_wholly_ours: true,
            ..
        } => SyncStep::Replace,
        Relation {
            remote_has_local: true,
            ..
        } => SyncStep::TakeIn(TakeIn::FastForward),
        Relation {
            local_has_remote: true,
            is_set_back: false,
            ..
        } => SyncStep::Advance,
        Relation {
            local_has_shared: false,
            ..
        } => SyncStep::Unrelated,
        Relation {
            remote_has_shared: true,
            ..
        } => SyncStep::TakeIn(TakeIn::Merge),
        _ => SyncStep::TakeIn(TakeIn::Replay),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_replaces_only_our_own_tip_and_the_commits_of_others_are_taken_in() {
        let diverged = Relation::default();
        let after_our_push = Relation {
            local_has_shared: true,
            remote_has_shared: true,
            ..diverged
        };
        let rewritten = Relation {
            remote_has_shared: false,
            ..after_our_push
        };
        for (relation, step) in [
            (diverged, SyncStep::Unrelated),
            (
                Relation {
                    is_wholly_ours: true,
                    ..diverged
                },
                SyncStep::Replace,
            ),
            (
                Relation {
                    remote_has_shared: true,
                    ..diverged
                },
                SyncStep::Unrelated,
            ),
            (
                Relation {
                    local_has_remote: true,
                    ..rewritten
                },
                SyncStep::Advance,
            ),
            (
                Relation {
                    remote_has_local: true,
                    ..after_our_push
                },
                SyncStep::TakeIn(TakeIn::FastForward),
            ),
            (after_our_push, SyncStep::TakeIn(TakeIn::Merge)),
            (rewritten, SyncStep::TakeIn(TakeIn::Replay)),
            (
                Relation {
                    local_has_remote: true,
                    is_set_back: true,
                    ..rewritten
                },
                SyncStep::TakeIn(TakeIn::Replay),
            ),
        ] {
            assert_eq!(decide(relation), step, "{relation:?}");
        }
    }
}
