//! The queue's order, on random machines that are run until every waiter has started.

use proptest::prelude::*;

use super::order::MOST_PASSES;
use super::*;
use crate::fuzzing::tests::seeded;
use crate::gpu::{Gpu, GpuIdentity, Inventory};

const GPUS: usize = 4;

#[derive(Clone, Debug)]
struct Launch {
    user: &'static str,
    gpus: Vec<usize>,
    takes: usize,
    is_of_first_release: bool,
}

fn launch(users: &'static [&str], share_of_first_release: f64) -> impl Strategy<Value = Launch> {
    let gpus = prop::sample::subsequence((0..GPUS).collect::<Vec<_>>(), 1..=GPUS);
    let is_old = prop::bool::weighted(share_of_first_release);
    (prop::sample::select(users), gpus, 0..6usize, is_old).prop_map(|(user, gpus, size, is_old)| {
        Launch {
            user,
            takes: size.saturating_sub(1).clamp(1, gpus.len()),
            gpus,
            is_of_first_release: is_old,
        }
    })
}

fn one_gpu(user: &'static str, gpus: &[usize]) -> Launch {
    Launch {
        user,
        gpus: gpus.into(),
        takes: 1,
        is_of_first_release: false,
    }
}

struct Machine {
    inventory: Inventory,
    bookings: Bookings,
    launches: usize,
}

impl Machine {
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

    fn booking(&mut self, launch: &Launch) -> Booking {
        let all = (self.inventory).identities(&self.inventory.positions_of(Default::default()));
        self.launches += 1;
        Booking {
            run_id: self.launches.to_string(),
            user: launch.user.into(),
            gpus: launch.gpus.iter().map(|&at| all[at].clone()).collect(),
            takes: Some(launch.takes),
            waiting: (!launch.is_of_first_release).then(Waiting::default),
            ..Booking::default()
        }
    }

    fn join(&mut self, launch: &Launch) -> String {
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
            lineages: &Lineages::new(),
        })
    }

    fn free_for(&self, me: &Booking, bookings: &Bookings) -> Vec<GpuIdentity> {
        let mut positions = self.inventory.positions_of(Default::default());
        positions.retain(|&position| me.covers(&self.inventory.identity(position)));
        let verdicts = self.ask(me, bookings, |it| it.assess(&self.inventory, &positions));
        let free = me.gpus.iter().zip(verdicts).filter(|(_, it)| it.is_ok());
        free.map(|(gpu, _)| gpu.clone()).collect()
    }

    /// What a waiter would find free, if that is enough. One of the first release sees only arrival.
    fn offer_to(&self, waiter: &Booking) -> Option<Vec<GpuIdentity>> {
        let mut seen = Bookings {
            claims: self.bookings.claims.clone(),
            queue: self.bookings.queue.clone(),
        };
        if waiter.waiting.is_none() {
            seen.queue.iter_mut().for_each(|it| it.waiting = None);
        }
        Some(self.free_for(waiter, &seen)).filter(|free| Some(free.len()) >= waiter.takes)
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
            let mut passes = Passes::default();
            passes.note(&self.ask(&me, &self.bookings, |it| it.outlook()));
            if !me.has_taken_the_lead() && !me.is_overdue() {
                passes.mark(&mut self.bookings.queue[position]);
            }
        }
    }

    fn users_in_order_of_service(&self) -> String {
        let nobody = Booking::default();
        let order = self.ask(&nobody, &self.bookings, |it| it.queue_in_order());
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
    let launches = prop::collection::vec(launch(&["a", "b", "c"], 0.1), 1..12);
    let choices = prop::collection::vec(any::<prop::sample::Index>(), 24);
    let outcome = seeded(300).run(&(launches, choices), |(launches, choices)| {
        let mut machine = Machine::new();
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
    let stream = prop::collection::vec(launch(&["b", "c", "d"], 0.0), 1..6);
    let outcome = seeded(60).run(&(launch(&["a"], 0.0), stream), |(patient, stream)| {
        let mut machine = Machine::new();
        machine.hold("a", &[GPUS]);
        machine.hold("b", &[0, 1, 2, 3]);
        let run_id = machine.join(&patient);
        let mut stream = stream.iter().cycle();
        let mut passes = Passes::default();
        let mut times_passed = 0;
        loop {
            while machine.bookings.queue.len() < 6 {
                machine.join(stream.next().unwrap());
            }
            machine.let_waiters_look();
            let me = machine.bookings.queue[0].clone();
            let outlook = machine.ask(&me, &machine.bookings, |it| it.outlook());
            passes.note(&outlook);
            passes.mark(&mut machine.bookings.queue[0]);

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
            prop_assert!(times_passed <= MOST_PASSES);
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
    let mut machine = Machine::new();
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
    let mut machine = Machine::new();
    for user in ["a", "a", "a", "a", "b", "b", "b"] {
        machine.join(&one_gpu(user, &[0, 1, 2, 3]));
    }
    assert_eq!(machine.ready(), [0, 1, 4, 5]);
}

#[test]
fn a_waiter_of_the_first_release_puts_its_gpus_in_order_of_arrival() {
    let mut machine = Machine::new();
    machine.hold("a", &[0, 1, 2, 3]);
    for (user, gpus) in [("a", &[0, 1][..]), ("b", &[1]), ("a", &[3]), ("c", &[3])] {
        machine.join(&one_gpu(user, gpus));
    }
    assert_eq!(machine.users_in_order_of_service(), "bcaa");
    machine.join(&Launch {
        is_of_first_release: true,
        ..one_gpu("d", &[0])
    });
    assert_eq!(machine.users_in_order_of_service(), "abdca");
}
