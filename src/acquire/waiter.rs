//! Between attempts: keeping a place in the queue, and knowing when the driver is worth asking again.

use std::time::{Duration, Instant};

use super::Situation;
use super::status::Status;
use crate::claims::{Folder, Ledger, Locked, Snapshot, Ticket, Watch};
use crate::error::Error;
use crate::gpu::Inventory;
use crate::policy::Wait;
use crate::select::{Booking, Lineages, Occupancy, Outlook, Plan, Refusal};
use crate::text::elapsed;

/// A job's memory can outlast its claim by a moment, so the first look again comes soon.
const FIRST_RECHECK: Duration = Duration::from_millis(50);
/// How often the driver is asked about processes that gpurun did not start, by those first in line alone.
const SLOWEST_RECHECK: Duration = Duration::from_secs(3);
/// The ledger is read again this often even if its folder looks untouched.
const SLOWEST_REFRESH: Duration = Duration::from_secs(60);

pub(super) struct Waiter<'a> {
    situation: &'a Situation,
    started: Instant,
    ticket: Option<Ticket>,
    /// What the last attempt saw. `None` until one has failed.
    standing: Option<Standing>,
    recheck: Duration,
    status: Status,
}

struct Standing {
    me: Booking,
    fewest: usize,
    outlook: Outlook,
    attempted: Instant,
}

impl<'a> Waiter<'a> {
    pub fn new(situation: &'a Situation) -> Self {
        let (started, status) = (Instant::now(), Status::new(&situation.env, situation.quiet));
        Self {
            situation,
            started,
            ticket: None,
            standing: None,
            recheck: FIRST_RECHECK,
            status,
        }
    }

    fn time_left(&self) -> Duration {
        match self.situation.policy.request.wait() {
            Wait::Forever if !self.situation.dry_run => Duration::MAX,
            Wait::For(limit) if !self.situation.dry_run => {
                limit.saturating_sub(self.started.elapsed())
            }
            _ => Duration::ZERO,
        }
    }

    pub fn has_time(&self) -> bool {
        !self.time_left().is_zero()
    }

    pub fn waited(&self) -> Option<Duration> {
        self.standing.as_ref().map(|_| self.started.elapsed())
    }

    pub fn beat(&self) {
        self.ticket.iter().for_each(Ticket::beat);
    }

    /// The ticket, unless someone has removed it from the folder.
    pub fn ticket_in(&mut self, folder: &Folder) -> Option<&Ticket> {
        self.ticket.take_if(|ticket| !ticket.is_in(folder));
        self.ticket.as_ref()
    }

    pub fn leave(&mut self) {
        self.ticket = None;
    }

    /// Takes a place in the queue, or keeps the one that it has.
    pub fn join(
        &mut self,
        locked: &Locked,
        snapshot: &Snapshot,
        occupancy: &Occupancy,
        inventory: &Inventory,
        plan: &Plan,
    ) -> Result<(), Error> {
        let me = occupancy.me.clone();
        if self.ticket.is_none() {
            self.ticket = Some(locked.enqueue(&me, snapshot)?);
        }
        self.status.note_attempt(occupancy, inventory, &plan.pool);
        let outlook = occupancy.outlook(&me.gpus);
        self.standing = Some(Standing {
            me,
            fewest: plan.bounds().0,
            outlook,
            attempted: Instant::now(),
        });
        Ok(())
    }

    /// Returns when another attempt might succeed, or when it is time for the last.
    pub fn wait_or_give_up(&mut self, refusal: Refusal) -> Result<(), Error> {
        match self.standing.take() {
            Some(standing) if self.has_time() => {
                let waited = self.wait(&standing);
                self.standing = Some(standing);
                waited
            }
            Some(_) => {
                let headline = format!(
                    "gave up after {}: {}",
                    elapsed(self.started.elapsed()),
                    refusal.headline
                );
                Err(Refusal {
                    headline,
                    ..refusal
                }
                .into())
            }
            None => Err(refusal.into()),
        }
    }

    fn wait(&mut self, standing: &Standing) -> Result<(), Error> {
        let situation = self.situation;
        let Some(folder) = Folder::open(&situation.env, situation.is_simulated(), false)? else {
            return Ok(());
        };
        let (ledger, no_processes) = (Ledger::new(folder), Lineages::new());
        loop {
            let (stamp, read_at) = (ledger.folder.modified(), Instant::now());
            let Some(ticket) = self.ticket_in(&ledger.folder) else {
                return Ok(());
            };
            let snapshot = ledger.read(Some(ticket))?;
            let occupancy = situation.occupancy(&standing.me, &snapshot.bookings, &no_processes);
            let outlook = occupancy.outlook(&standing.me.gpus);
            let hopeful = outlook.open.len() >= standing.fewest;
            if hopeful
                && (&outlook.open, &outlook.claims)
                    != (&standing.outlook.open, &standing.outlook.claims)
            {
                self.recheck = FIRST_RECHECK;
                return Ok(());
            }
            // Far back in the queue, only the status line needs a fresh reading, and each costs more.
            let refresh = Duration::from_secs(1) + Duration::from_millis(50) * outlook.place as u32;
            let watch = Watch::new(&ledger, &snapshot, &outlook);
            let mut announced: Option<Instant> = None;
            loop {
                if announced.is_none_or(|at| at.elapsed() > Duration::from_millis(900)) {
                    self.beat();
                    let is_news = announced.replace(Instant::now()).is_none();
                    self.status
                        .show(&occupancy, outlook.place, self.started.elapsed(), is_news);
                }
                let until_recheck = self.recheck.saturating_sub(standing.attempted.elapsed());
                let limit = self.time_left().min(if hopeful {
                    until_recheck
                } else {
                    Duration::MAX
                });
                if limit.is_zero() {
                    self.recheck = (self.recheck * 4).min(SLOWEST_RECHECK);
                    return Ok(());
                }
                let is_stale = |age| {
                    age > SLOWEST_REFRESH || (age > refresh && ledger.folder.modified() != stamp)
                };
                if watch.sleep(limit)? || is_stale(read_at.elapsed()) {
                    break;
                }
            }
        }
    }
}
