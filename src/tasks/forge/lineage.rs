//! Which tasks come after which. It does no I/O.

use std::collections::{HashMap, HashSet};

use super::head::Head;

pub(super) struct Lineage<'a> {
    by_branch: HashMap<&'a str, &'a Head>,
}

impl<'a> Lineage<'a> {
    pub(super) fn of(heads: &'a [Head]) -> Self {
        Self {
            by_branch: heads
                .iter()
                .map(|head| (head.branch.as_str(), head))
                .collect(),
        }
    }

    /// The tasks whose work this one has started from, also by way of others. The earliest come first.
    pub(super) fn earlier_tasks(&self, head: &'a Head) -> Vec<&'a Head> {
        let mut earlier = self.in_order([head]);
        earlier.pop();
        earlier
    }

    /// These heads in their order, but that each follows those that it comes after.
    pub(super) fn in_order(&self, heads: impl IntoIterator<Item = &'a Head>) -> Vec<&'a Head> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        for head in heads {
            let mut path = Vec::from_iter(
                seen.insert(&head.branch)
                    .then_some((head, head.after.iter())),
            );
            while let Some((head, after)) = path.last_mut() {
                match after.find_map(|branch| {
                    self.by_branch
                        .get(branch.as_str())
                        .filter(|it| seen.insert(&it.branch))
                }) {
                    Some(&earlier) => path.push((earlier, earlier.after.iter())),
                    None => {
                        order.push(*head);
                        path.pop();
                    }
                }
            }
        }
        order
    }
}
