//! Nesting, siblings and the queue, on two idle GPUs with made-up bookings.

use super::*;
use crate::gpu::{Gpu, Inventory, Size};
use crate::policy::Request;

const TOTAL_MIB: u64 = 100;

fn machine() -> Inventory {
    let gpu = |index| Gpu {
        uuid: Some(format!("GPU-{index}")),
        driver_index: index,
        total_memory_mib: Some(TOTAL_MIB),
        free_memory_mib: Some(TOTAL_MIB),
        used_memory_mib: Some(0),
        processes: Some(Vec::new()),
        ..Gpu::default()
    };
    Inventory {
        gpus: vec![gpu(0), gpu(1)],
        ..Inventory::default()
    }
}

fn booking(run_id: &str, gpus: &[usize]) -> Booking {
    let inventory = machine();
    let all = inventory.identities(&inventory.positions_of(Default::default()));
    Booking {
        run_id: run_id.into(),
        gpus: gpus.iter().map(|&index| all[index].clone()).collect(),
        takes: Some(1),
        ..Booking::default()
    }
}

impl Booking {
    fn inside(self, outer: &[&str]) -> Self {
        let within = outer.iter().map(ToString::to_string).collect();
        Self { within, ..self }
    }

    fn rank(self, group: &str, local_rank: u32) -> Self {
        let sibling = Sibling {
            group: group.into(),
            local_rank,
            uses_all: true,
        };
        Self {
            sibling: Some(sibling),
            ..self
        }
    }

    fn share(self, mib: u64) -> Self {
        Self {
            memory_mib: Some(mib),
            ..self
        }
    }

    fn waiting(self, fewest: usize) -> Self {
        let waiting = Waiting {
            fewest,
            capacity_mib: Some(TOTAL_MIB),
            ..Waiting::default()
        };
        Self {
            waiting: Some(waiting),
            ..self
        }
    }

    fn taking(self, count: usize) -> Self {
        Self {
            takes: Some(count),
            ..self
        }
    }
}

fn me() -> Booking {
    booking("me", &[0, 1])
}

fn with_occupancy<T>(
    me: Booking,
    claims: &[Booking],
    queue: &[Booking],
    ask: impl Fn(Occupancy) -> T,
) -> T {
    ask(Occupancy {
        host: &Default::default(),
        request: &Request {
            memory: me.memory_mib.map(Size),
            ..Request::default()
        },
        me: &me,
        bookings: &Bookings {
            claims: claims.into(),
            queue: queue.into(),
        },
        lineages: &Lineages::new(),
    })
}

/// For each GPU, "free" or what is in the way.
fn verdicts(me: Booking, claims: &[Booking], queue: &[Booking]) -> Vec<String> {
    let inventory = machine();
    let positions = inventory.positions_of(Default::default());
    let verdicts = with_occupancy(me, claims, queue, |occupancy| {
        occupancy.assess(&inventory, &positions)
    });
    let words = verdicts.into_iter().map(|verdict| match verdict {
        Ok(_) => "free".into(),
        Err(Obstacle::Claimed(claims)) => format!("claimed by {}", claims[0].run_id),
        Err(Obstacle::Queued(waiter)) => format!("held for {}", waiter.run_id),
        Err(Obstacle::NoRoom { promised, .. }) => format!("{promised} promised"),
        Err(other) => panic!("{other:?}"),
    });
    words.collect()
}

#[test]
fn a_launch_is_inside_a_claim_by_ancestry_or_by_its_variable() {
    let of_process = |booking, pid, pid_is_current| Booking {
        pid,
        pid_is_current,
        ..booking
    };
    let bookings = Bookings {
        claims: vec![
            of_process(booking("outer", &[0, 1]), 10, true),
            of_process(booking("inner", &[0]).inside(&["outer", "ended"]), 20, true),
            of_process(booking("in a container", &[1]), 30, false),
        ],
        queue: Vec::new(),
    };
    let lineage = |pids: [u32; 2]| pids.map(|pid| Ancestor { start_time: 0, pid });
    assert_eq!(bookings.enclosing(&lineage([99, 10]), None), ["outer"]);
    assert_eq!(
        bookings.enclosing(&lineage([99, 1]), Some("inner")),
        ["inner", "outer"]
    );
    assert!(
        bookings
            .enclosing(&lineage([99, 30]), Some("ended"))
            .is_empty()
    );
}

#[test]
fn launches_inside_a_claim_compete_only_with_each_other() {
    let claims = [
        booking("outer", &[0, 1]),
        booking("first", &[0]).inside(&["outer"]),
    ];
    assert_eq!(
        verdicts(me().inside(&["outer"]), &claims, &[]),
        ["claimed by first", "free"]
    );
    assert_eq!(verdicts(me(), &claims, &[]), ["claimed by outer"; 2]);
}

#[test]
fn a_share_inside_a_share_is_counted_once() {
    let claims = [
        booking("outer", &[0]).share(60),
        booking("inner", &[0]).share(50).inside(&["outer"]),
    ];
    assert_eq!(verdicts(me().share(40), &claims, &[]), ["free", "free"]);
    assert_eq!(
        verdicts(me().share(41), &claims, &[]),
        ["60 promised", "free"]
    );
}

#[test]
fn siblings_are_other_ranks_of_one_group() {
    let claims = [
        booking("rank 0", &[0]).rank("job", 0),
        booking("child", &[0]).inside(&["rank 0"]),
    ];
    assert_eq!(verdicts(me().rank("job", 1), &claims, &[])[0], "free");
    for stranger in [me().rank("job", 0), me().rank("another job", 1), me()] {
        assert_eq!(verdicts(stranger, &claims, &[])[0], "claimed by rank 0");
    }
}

#[test]
fn a_waiter_holds_only_what_it_is_about_to_take() {
    let queue = [booking("small", &[0, 1])];
    assert_eq!(verdicts(me(), &[], &queue), ["held for small", "free"]);
    let queue = [booking("choosy", &[1])];
    assert_eq!(verdicts(me(), &[], &queue), ["free", "held for choosy"]);
}

#[test]
fn a_large_waiter_is_not_starved_by_small_launches() {
    let queue = [booking("large", &[0, 1]).taking(2)];
    let found = verdicts(me(), &[booking("job", &[0])], &queue);
    assert_eq!(found, ["claimed by job", "held for large"]);
}

#[test]
fn the_queue_does_not_stop_a_launch_that_a_waiter_is_waiting_for() {
    let queue = [booking("outsider", &[0])];
    let outer = [booking("outer", &[0])];
    assert_eq!(verdicts(me().inside(&["outer"]), &outer, &queue)[0], "free");
    let sibling = [booking("rank 0", &[0]).rank("job", 0)];
    assert_eq!(verdicts(me().rank("job", 1), &sibling, &queue)[0], "free");
}

#[test]
fn a_waiter_watches_only_those_that_keep_it_from_an_unclaimed_gpu() {
    let queue = [booking("first", &[0]), booking("second", &[0, 1]), me()];
    let outlook = |claims: &[Booking]| with_occupancy(me(), claims, &queue, |it| it.outlook());
    let both_claimed = outlook(&[booking("job", &[0, 1])]);
    assert_eq!((both_claimed.holders.len(), both_claimed.place), (0, 3));
    let one_claimed = outlook(&[booking("job", &[0])]);
    assert_eq!(one_claimed.holders, ["second".into()].into());
    assert!(one_claimed.open.is_empty());
}

#[test]
fn waiters_inside_one_claim_can_start_together() {
    let outer = [booking("outer", &[0, 1])];
    let queue = [booking("first", &[0, 1]).inside(&["outer"]).waiting(1)];
    let found = verdicts(me().inside(&["outer"]), &outer, &queue);
    assert_eq!(found, ["held for first", "free"]);
}

#[test]
fn a_parked_waiter_holds_nothing_until_what_it_lacks_is_free() {
    let mut large = booking("large", &[0, 1]).taking(2).waiting(2);
    large.waiting.as_mut().unwrap().reach = Reach {
        out_of_reach: booking("", &[0]).gpus,
        parked: true,
    };
    let queue = [large];
    let found = verdicts(me(), &[booking("notebook", &[0])], &queue);
    assert_eq!(found, ["claimed by notebook", "free"]);
    assert_eq!(verdicts(me(), &[], &queue), ["held for large"; 2]);
}

/// The run ids of the waiters that give up.
fn leavers(claims: &[Booking], queue: &[Booking]) -> Vec<String> {
    let leaving = queue.iter().filter(|&waiter| {
        with_occupancy(waiter.clone(), claims, queue, |it| it.deadlock()).is_some()
    });
    leaving.map(|waiter| waiter.run_id.clone()).collect()
}

#[test]
fn of_jobs_that_wait_for_each_other_the_youngest_gives_up() {
    let shares = [booking("a", &[0]).share(40), booking("b", &[0]).share(40)];
    let inner = |outer: &str, gpus| {
        booking(&format!("in {outer}"), gpus)
            .inside(&[outer])
            .waiting(1)
    };
    let whole = [inner("b", &[0]), inner("a", &[0])];
    assert_eq!(leavers(&shares, &whole), ["in b"]);
    assert!(leavers(&shares, &whole[..1]).is_empty());
    let too_large = [inner("a", &[0]).share(61), inner("b", &[0]).share(61)];
    assert_eq!(leavers(&shares, &too_large), ["in b"]);
    let one_fits = [inner("a", &[0]).share(60), inner("b", &[0]).share(61)];
    assert!(leavers(&shares, &one_fits).is_empty());

    let apart = [booking("a", &[0]), booking("b", &[1])];
    assert_eq!(
        leavers(&apart, &[inner("a", &[1]), inner("b", &[0])]),
        ["in b"]
    );
    assert!(leavers(&apart, &[inner("a", &[1]), inner("b", &[0, 1])]).is_empty());
}
