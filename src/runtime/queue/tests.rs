use super::*;

fn group(id: GroupId, max_running: usize) -> GroupLimits {
    GroupLimits {
        id,
        max_running,
        max_waiting: usize::MAX,
    }
}

fn running(queue: &Queue) -> Vec<Position> {
    queue.running.iter().copied().collect()
}

fn queue_of(turns: usize, max_running: usize) -> (Queue, Vec<Place>) {
    let mut queue = Queue::new(max_running, turns);
    let enter = |_| queue.try_enter(group(0, usize::MAX), 0).unwrap();
    let places = (0..turns).map(enter).collect();
    (queue, places)
}

/// Has turns of these groups and priorities arrive, and returns the order in which one slot serves them.
fn order_of(turns: &[(GroupId, i32)]) -> Vec<Position> {
    let mut queue = Queue::new(1, usize::MAX);
    let enter = |&(id, priority)| queue.enter(group(id, usize::MAX), priority, true);
    let places: Vec<_> = turns.iter().map(enter).collect();
    let mut order = Vec::new();
    while let Some(&position) = queue.running.first() {
        order.push(position);
        queue.leave(places[position as usize]);
    }
    order
}

#[test]
fn a_higher_priority_goes_first_and_equals_go_in_order() {
    let turns = [(0, 0), (0, -1), (0, 0), (0, 5), (0, 0), (0, 5)];
    assert_eq!(order_of(&turns), [0, 3, 5, 2, 4, 1]);
}

#[test]
fn groups_take_turns_whatever_their_priorities() {
    let turns = [(1, 9), (1, 9), (1, 9), (1, 9), (2, 0), (2, 0), (3, 0)];
    assert_eq!(order_of(&turns), [0, 4, 6, 1, 5, 2, 3]);
}

#[test]
fn a_free_slot_goes_to_the_group_with_the_fewest() {
    let (mut queue, places) = queue_of(10_000, 4);
    for _ in 0..3 {
        queue.enter(group(1, usize::MAX), 0, true);
    }
    for place in &places[..3] {
        queue.leave(*place);
    }
    assert_eq!(running(&queue), [3, 4, 10_000, 10_001]);
}

#[test]
fn a_parked_turn_lends_its_slot_only_to_other_groups_and_is_the_next_of_its_own() {
    let (mut queue, places) = queue_of(2, 1);
    queue.park(places[0]);
    queue.enter(group(0, usize::MAX), 9, true);
    assert_eq!(running(&queue), [0; 0]);
    let other = queue.enter(group(1, 1), 0, true);
    assert!(queue.poll_slot(places[0], Waker::noop()).is_pending());
    queue.leave(other);
    assert_eq!(running(&queue), [0]);
}

#[test]
fn a_higher_priority_that_came_during_a_hold_goes_first_after_it() {
    let (mut queue, places) = queue_of(2, 1);
    queue.park(places[0]);
    queue.enter(group(0, usize::MAX), 9, true);
    queue.unpark(places[0]);
    assert_eq!(running(&queue), [2]);
}

#[test]
fn a_turn_that_comes_back_is_next() {
    let (mut queue, places) = queue_of(4, 1);
    queue.leave(places[0]);
    assert!(queue.poll_slot(places[0], Waker::noop()).is_pending());
    queue.leave(places[1]);
    assert_eq!(running(&queue), [0]);
}

#[test]
fn a_shortage_lowers_the_slots_and_each_turn_that_ends_raises_them() {
    let (mut queue, places) = queue_of(9, 4);
    assert!(queue.requeue_after_shortage(places[3], Shortage::Descriptors));
    assert!(!queue.requeue_after_shortage(places[2], Shortage::Descriptors));
    assert_eq!(running(&queue), [0, 1]);
    queue.leave(places[0]);
    assert_eq!(running(&queue), [1, 2, 3]);
    queue.leave(places[1]);
    queue.leave(places[2]);
    assert_eq!(running(&queue), [3, 4, 5, 6]);
}

#[test]
fn a_shortage_of_processes_halves_the_slots_and_they_come_back_slowly() {
    let (mut queue, places) = queue_of(100, 9);
    queue.requeue_after_shortage(places[8], Shortage::Processes);
    for place in &places[..15] {
        queue.leave(*place);
    }
    assert_eq!(running(&queue), [15, 16, 17, 18]);
    queue.leave(places[15]);
    assert_eq!(running(&queue), [16, 17, 18, 19, 20]);
}

#[test]
fn turns_that_failed_beside_each_other_each_get_a_try_alone() {
    let (mut queue, places) = queue_of(2, 2);
    queue.requeue_after_shortage(places[0], Shortage::Descriptors);
    assert_eq!(queue.alone, None);
    queue.requeue_after_shortage(places[1], Shortage::Descriptors);
    assert_eq!((running(&queue), queue.alone), (vec![0], Some(0)));
    queue.leave(places[0]);
    assert_eq!((running(&queue), queue.alone), (vec![1], Some(1)));
}

fn assert_invariants(queue: &Queue, running_before: usize) {
    let mut counted = 0;
    for line in queue.lines.values() {
        let waiters = line.waiting.values();
        let own = waiters.filter(|waiter| waiter.is_counted).count();
        assert!(own == line.counted_waiters && own <= line.limits.max_waiting);
        assert!(line.running + line.parked.len() <= line.limits.max_running);
        counted += own;
    }
    assert!(counted == queue.counted_waiters && counted <= queue.max_waiting);

    let lines = queue.lines.values();
    assert_eq!(
        lines.clone().map(|line| line.running).sum::<usize>(),
        queue.running.len()
    );
    assert!(queue.running.len() <= queue.max_running.max(running_before));
    let claims = lines.filter_map(|line| line.claim(queue.max_running));
    assert_eq!(queue.claims, claims.collect());
    assert!(queue.claims.is_empty() || queue.running.len() >= queue.slots);
    assert!(queue.slots > 0 || queue.max_running == 0);
}

#[test]
fn whatever_happens_the_limits_hold_every_turn_is_served_and_nothing_is_kept() {
    let mut rng = fastrand::Rng::with_seed(10);
    for _ in 0..500 {
        let mut queue = Queue::new(rng.usize(1..5), rng.usize(..9));
        let groups = [0, 1, 2].map(|id| GroupLimits {
            id,
            max_running: rng.usize(1..6),
            max_waiting: rng.usize(..6),
        });
        let mut places = vec![queue.enter(groups[0], 0, false)];
        for _ in 0..100 {
            let running_before = queue.running.len();
            let index = rng.usize(..places.len());
            match rng.u8(..13) {
                0..4 => places.extend(queue.try_enter(groups[rng.usize(..3)], rng.i32(-1..2))),
                4..7 => queue.leave(places[index]),
                7 => drop(queue.requeue_after_shortage(places[index], Shortage::Memory)),
                8 => queue.park(places[index]),
                9 => queue.set_max_running(rng.usize(..5)),
                10 => queue.unpark(places[index]),
                _ => drop(queue.poll_slot(places[index], Waker::noop())),
            }
            assert_invariants(&queue, running_before);
        }

        queue.set_max_running(1);
        while !places.is_empty() {
            let has_slot = |place: &Place| queue.poll_slot(*place, Waker::noop()).is_ready();
            let slots: Vec<bool> = places.iter().map(has_slot).collect();
            let served = slots.iter().position(|&has_slot| has_slot).unwrap();
            queue.leave(places.swap_remove(served));
        }
        assert!(queue.lines.is_empty() && queue.claims.is_empty() && queue.running.is_empty());
    }
}
