//! Nesting, siblings and the queue's order: first on two idle GPUs with made-up bookings, and then on
//! random machines that are run until every waiter has started.

use std::time::Duration;

use proptest::prelude::*;

use super::situation::{MOST_OVERTAKES, Seniority, Situation};
use super::{Setback, deadlock, pause_after};
use crate::fuzzing::tests::seeded;
use crate::gpu::{Gpu, GpuIdentity, Inventory, Size};
use crate::policy::Request;
use crate::select::*;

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
        survey: &Survey::default(),
    })
}

/// For each GPU, "free" or what is in the way.
fn verdicts(me: Booking, claims: &[Booking], queue: &[Booking]) -> Vec<String> {
    let inventory = machine();
    let positions = inventory.positions_of(Default::default());
    let verdicts = with_occupancy(me, claims, queue, |occupancy| {
        free_or_busy(&occupancy, &inventory, &positions)
    });
    let words = verdicts.into_values().map(|verdict| match verdict {
        Verdict::Free(_) => "free".into(),
        Verdict::Busy(Obstacle::Claimed(claims)) => format!("claimed by {}", claims[0].run_id),
        Verdict::Busy(Obstacle::Queued(waiter)) => format!("held for {}", waiter.run_id),
        Verdict::Busy(Obstacle::NoRoom { promised, .. }) => format!("{promised} promised"),
        other => panic!("{other:?}"),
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
    let situation =
        |claims: &[Booking]| with_occupancy(me(), claims, &queue, |it| Situation::of(&it));
    let both_claimed = situation(&[booking("job", &[0, 1])]);
    assert_eq!(
        (both_claimed.blocking_waiters.len(), both_claimed.place),
        (0, 3)
    );
    let one_claimed = situation(&[booking("job", &[0])]);
    assert_eq!(one_claimed.blocking_waiters, ["second".into()].into());
    assert!(one_claimed.open_gpus.is_empty());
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
        with_occupancy(waiter.clone(), claims, queue, |it| deadlock::find(&it)).is_some()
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

const GPUS: usize = 4;

#[derive(Clone, Debug)]
struct Wish {
    user: &'static str,
    gpus: Vec<usize>,
    takes: usize,
}

fn launch(users: &'static [&str]) -> impl Strategy<Value = Wish> {
    let gpus = prop::sample::subsequence((0..GPUS).collect::<Vec<_>>(), 1..=GPUS);
    (prop::sample::select(users), gpus, 0..6usize).prop_map(|(user, gpus, size)| Wish {
        user,
        takes: size.saturating_sub(1).clamp(1, gpus.len()),
        gpus,
    })
}

fn one_gpu(user: &'static str, gpus: &[usize]) -> Wish {
    Wish {
        user,
        gpus: gpus.into(),
        takes: 1,
    }
}

struct Lab {
    inventory: Inventory,
    bookings: Bookings,
    launches: usize,
}

impl Lab {
    /// It has one more GPU than waiters can ask for, on which users can hold jobs that never end.
    fn new() -> Self {
        let gpu = |index| Gpu {
            uuid: Some(format!("GPU-{index}")),
            driver_index: index,
            processes: Some(Vec::new()),
            ..Gpu::default()
        };
        Self {
            inventory: Inventory {
                gpus: (0..=GPUS as u32).map(gpu).collect(),
                ..Inventory::default()
            },
            bookings: Bookings::default(),
            launches: 0,
        }
    }

    fn booking(&mut self, launch: &Wish) -> Booking {
        let all = (self.inventory).identities(&self.inventory.positions_of(Default::default()));
        self.launches += 1;
        Booking {
            run_id: self.launches.to_string(),
            user: launch.user.into(),
            gpus: launch.gpus.iter().map(|&at| all[at].clone()).collect(),
            takes: Some(launch.takes),
            waiting: Some(Waiting::default()),
            ..Booking::default()
        }
    }

    fn join(&mut self, launch: &Wish) -> String {
        let booking = self.booking(launch);
        self.bookings.queue.push(booking.clone());
        booking.run_id
    }

    fn hold(&mut self, user: &'static str, gpus: &[usize]) {
        let booking = self.booking(&one_gpu(user, gpus));
        self.bookings.claims.push(booking);
    }

    fn ask<T>(&self, me: &Booking, bookings: &Bookings, ask: impl Fn(Occupancy) -> T) -> T {
        ask(Occupancy {
            me,
            request: &me.request(),
            host: &Default::default(),
            bookings,
            survey: &Survey::default(),
        })
    }

    fn free_for(&self, me: &Booking, bookings: &Bookings) -> Vec<GpuIdentity> {
        let mut positions = self.inventory.positions_of(Default::default());
        positions.retain(|&position| me.covers(&self.inventory.identity(position)));
        let verdicts = self.ask(me, bookings, |it| {
            free_or_busy(&it, &self.inventory, &positions)
        });
        let free = me
            .gpus
            .iter()
            .zip(verdicts.into_values())
            .filter(|(_, it)| matches!(it, Verdict::Free(_)));
        free.map(|(gpu, _)| gpu.clone()).collect()
    }

    /// What a waiter would find free, if that is enough.
    fn offer_to(&self, waiter: &Booking) -> Option<Vec<GpuIdentity>> {
        Some(self.free_for(waiter, &self.bookings)).filter(|free| Some(free.len()) >= waiter.takes)
    }

    fn ready(&self) -> Vec<usize> {
        let queue = &self.bookings.queue;
        let positions = 0..queue.len();
        positions
            .filter(|&at| self.offer_to(&queue[at]).is_some())
            .collect()
    }

    /// Returns its run id.
    fn start(&mut self, position: usize) -> String {
        let mut gpus = self.offer_to(&self.bookings.queue[position]).unwrap();
        let waiter = self.bookings.queue.remove(position);
        gpus.truncate(waiter.takes.unwrap());
        let run_id = waiter.run_id.clone();
        self.bookings.claims.push(Booking { gpus, ..waiter });
        run_id
    }

    /// Lets each waiter say in its ticket if it has moved ahead.
    fn let_waiters_look(&mut self) {
        for position in 0..self.bookings.queue.len() {
            let me = self.bookings.queue[position].clone();
            let mut seniority = Seniority::default();
            seniority.note(&self.ask(&me, &self.bookings, |it| Situation::of(&it)));
            if !me.has_taken_the_lead() && !me.is_overdue() {
                seniority.add_to(&mut self.bookings.queue[position]);
            }
        }
    }

    fn users_in_order_of_service(&self) -> String {
        let nobody = Booking::default();
        let order = self.ask(&nobody, &self.bookings, |it| order::queue_in_order(&it));
        order.iter().map(|waiter| waiter.user.as_str()).collect()
    }

    /// Whoever is offered a GPU takes nothing from an earlier launch of its user, and a launch that
    /// does not wait takes nothing from any waiter.
    fn check_nobody_overtakes(&self) -> Result<(), TestCaseError> {
        let queue = &self.bookings.queue;
        let ready = self.ready();
        let impatient = Booking {
            gpus: (self.inventory).identities(&self.inventory.positions_of(Default::default())),
            ..Booking::default()
        };
        let for_impatient = self.free_for(&impatient, &self.bookings);
        for (position, waiter) in queue.iter().enumerate() {
            if ready.contains(&position) {
                continue;
            }
            prop_assert!(!for_impatient.iter().any(|gpu| waiter.covers(gpu)));
            for later in queue[position..].iter().filter(|it| it.user == waiter.user) {
                let offer = self.offer_to(later).unwrap_or_default();
                prop_assert!(!offer.iter().any(|gpu| waiter.covers(gpu)));
            }
        }
        Ok(())
    }
}

#[test]
fn every_waiter_starts_and_none_overtakes_its_own_user() {
    let launches = prop::collection::vec(launch(&["a", "b", "c"]), 1..12);
    let choices = prop::collection::vec(any::<prop::sample::Index>(), 24);
    let outcome = seeded(300).run(&(launches, choices), |(launches, choices)| {
        let mut machine = Lab::new();
        for launch in &launches {
            machine.join(launch);
        }
        // Each step starts a waiter or ends a job, in any order that can happen.
        for choice in &choices {
            machine.let_waiters_look();
            machine.check_nobody_overtakes()?;
            let ready = machine.ready();
            let Bookings { claims, queue } = &mut machine.bookings;
            if queue.is_empty() {
                break;
            }
            prop_assert!(ready.len() + claims.len() > 0, "deadlock");
            let step = choice.index(ready.len() + claims.len());
            match ready.get(step) {
                Some(&position) => drop(machine.start(position)),
                None => drop(claims.remove(step - ready.len())),
            }
        }
        prop_assert!(machine.bookings.queue.is_empty());
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_user_who_holds_more_is_not_passed_for_ever() {
    let stream = prop::collection::vec(launch(&["b", "c", "d"]), 1..6);
    let outcome = seeded(60).run(&(launch(&["a"]), stream), |(patient, stream)| {
        let mut machine = Lab::new();
        machine.hold("a", &[GPUS]);
        machine.hold("b", &[0, 1, 2, 3]);
        let run_id = machine.join(&patient);
        let mut stream = stream.iter().cycle();
        let mut seniority = Seniority::default();
        let mut times_passed = 0;
        loop {
            while machine.bookings.queue.len() < 6 {
                machine.join(stream.next().unwrap());
            }
            machine.let_waiters_look();
            let me = machine.bookings.queue[0].clone();
            let situation = machine.ask(&me, &machine.bookings, |it| Situation::of(&it));
            seniority.note(&situation);
            seniority.add_to(&mut machine.bookings.queue[0]);

            // The patient one is the slowest to act, and the oldest job is the first to end.
            let Some(&position) = machine.ready().last() else {
                machine.bookings.claims.remove(1);
                continue;
            };
            if position == 0 {
                prop_assert_eq!(machine.start(0), run_id);
                return Ok(());
            }
            let could_have_started = machine.ready().contains(&0);
            machine.start(position);
            let claim = machine.bookings.claims.last().unwrap();
            times_passed += usize::from(claim.overlaps(&me) && !could_have_started);
            prop_assert!(times_passed <= MOST_OVERTAKES);
            if could_have_started && machine.ready().contains(&0) {
                return Ok(());
            }
        }
    });
    outcome.unwrap();
}

#[test]
fn the_user_who_holds_the_fewest_goes_first() {
    let all = [0, 1, 2, 3];
    let mut machine = Lab::new();
    machine.hold("a", &[0, 1]);
    machine.hold("b", &[2]);
    // A second share of one GPU is no second GPU.
    machine.hold("b", &[2]);
    machine.hold("c", &[3]);
    for user in ["a", "a", "c", "b", "d"] {
        machine.join(&one_gpu(user, &all));
    }
    assert_eq!(machine.users_in_order_of_service(), "dcbaa");
}

#[test]
fn gpus_that_are_freed_together_are_shared_out() {
    let mut machine = Lab::new();
    for user in ["a", "a", "a", "a", "b", "b", "b"] {
        machine.join(&one_gpu(user, &[0, 1, 2, 3]));
    }
    assert_eq!(machine.ready(), [0, 1, 4, 5]);
}

#[test]
fn a_fault_is_retried_ever_less_often_for_ten_minutes_and_a_lock_for_ever() {
    let retry = |millis, steps_aside| Some((Duration::from_millis(millis), steps_aside));
    let table = [
        (Setback::Fault, 0, retry(100, false)),
        (Setback::Fault, 29, retry(7250, false)),
        (Setback::Fault, 30, retry(7500, true)),
        (Setback::Fault, 599, retry(15_000, true)),
        (Setback::Fault, 600, None),
        (Setback::Locked, 86_400, retry(15_000, false)),
    ];
    for (setback, seconds, expected) in table {
        assert_eq!(pause_after(setback, Duration::from_secs(seconds)), expected);
    }
}
