//! Between attempts: keeping a place in the queue, and knowing when the driver is worth asking again.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Situation;
use crate::claims::{Folder, Ledger, Locked, Snapshot, Ticket, Watch};
use crate::error::Error;
use crate::gpu::Inventory;
use crate::os::host;
use crate::os::output::{LiveLine, say};
use crate::policy::Wait;
use crate::select::{
    Booking, Bookings, Lineages, Obstacle, Occupancy, Outlook, PassedOver, Plan, Refusal, grouped,
};
use crate::text::{clip, elapsed, join};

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
    line: LiveLine,
    logged: String,
}

struct Standing {
    me: Booking,
    fewest: usize,
    /// For each GPU that would do, what other than a claim was in the way, if anything.
    gpus: Vec<PassedOver>,
    outlook: Outlook,
    attempted: Instant,
}

impl<'a> Waiter<'a> {
    pub fn new(situation: &'a Situation) -> Self {
        let (started, line) = (Instant::now(), LiveLine::new(&situation.env));
        Self {
            situation,
            started,
            ticket: None,
            standing: None,
            recheck: FIRST_RECHECK,
            line,
            logged: String::new(),
        }
    }

    fn time_left(&self) -> Duration {
        match self.situation.policy.request.wait() {
            Wait::Forever if !self.situation.dry_run => Duration::MAX,
            Wait::For(limit) if !self.situation.dry_run => limit.saturating_sub(self.started.elapsed()),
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
        let describe = |(&position, verdict): (&usize, Result<_, Obstacle>)| {
            let obstacle = verdict
                .err()
                .filter(|obstacle| !matches!(obstacle, Obstacle::Claimed(_) | Obstacle::Queued(_)));
            PassedOver::new(&inventory.gpus[position], obstacle.map(|o| o.summary()).unwrap_or_default())
        };
        let gpus = plan.pool.iter().zip(occupancy.assess(inventory, &plan.pool)).map(describe).collect();
        let outlook = occupancy.outlook(&me.gpus);
        self.standing =
            Some(Standing { me, fewest: plan.bounds().0, gpus, outlook, attempted: Instant::now() });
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
                let headline =
                    format!("gave up after {}: {}", elapsed(self.started.elapsed()), refusal.headline);
                Err(Refusal { headline, ..refusal }.into())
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
            let Some(ticket) = self.ticket_in(&ledger.folder) else { return Ok(()) };
            let snapshot = ledger.read(Some(ticket))?;
            let occupancy = situation.occupancy(&standing.me, &snapshot.bookings, &no_processes);
            let outlook = occupancy.outlook(&standing.me.gpus);
            let hopeful = outlook.open.len() >= standing.fewest;
            if hopeful
                && (&outlook.open, &outlook.claims) != (&standing.outlook.open, &standing.outlook.claims)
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
                    self.announce(
                        standing,
                        &occupancy,
                        &outlook,
                        announced.replace(Instant::now()).is_none(),
                    );
                }
                let until_recheck = self.recheck.saturating_sub(standing.attempted.elapsed());
                let limit = self.time_left().min(if hopeful { until_recheck } else { Duration::MAX });
                if limit.is_zero() {
                    self.recheck = (self.recheck * 4).min(SLOWEST_RECHECK);
                    return Ok(());
                }
                let is_stale =
                    |age| age > SLOWEST_REFRESH || (age > refresh && ledger.folder.modified() != stamp);
                if watch.sleep(limit)? || is_stale(read_at.elapsed()) {
                    break;
                }
            }
        }
    }

    /// On a terminal, one live line. In a log, a line when something other than the time has changed.
    fn announce(&mut self, standing: &Standing, occupancy: &Occupancy, outlook: &Outlook, is_news: bool) {
        if self.situation.quiet {
            return;
        }
        let place = format!("place {} in the queue", outlook.place);
        let waited = elapsed(self.started.elapsed());
        let live = || {
            format!("waiting {waited}, {place}: {}", holders(standing, occupancy, Some(host::unix_time())))
        };
        if !self.line.show(live) && is_news {
            let status = format!("waiting, {place}: {}", holders(standing, occupancy, None));
            if status != self.logged {
                say(&status);
                self.logged = status;
            }
        }
    }
}

/// "0-3 claimed by ana (pid 4121, python); 5 in use by pid 977".
fn holders(standing: &Standing, occupancy: &Occupancy, now: Option<u64>) -> String {
    let Bookings { claims, .. } = occupancy.bookings;
    // A terminal's one line has room for the particulars of only one holder.
    let by_user_alone = now.is_some()
        && claims.iter().filter(|claim| standing.me.gpus.iter().any(|gpu| claim.covers(gpu))).count() > 1;
    let describe = |(gpu, identity): (&PassedOver, &String)| {
        let on_it = claims
            .iter()
            .filter(|claim| claim.covers(identity) && !standing.me.within.contains(&claim.run_id));
        let reason = match on_it.cloned().collect::<Vec<_>>() {
            claims if by_user_alone && !claims.is_empty() => {
                join(claims.iter().map(|claim| clip(&claim.user, 16)).collect::<BTreeSet<_>>(), "+")
            }
            claims if !claims.is_empty() => Obstacle::Claimed(claims).describe(now),
            _ if gpu.reason.is_empty() => "unclaimed".into(),
            _ => gpu.reason.clone(),
        };
        PassedOver { reason, ..gpu.clone() }
    };
    let gpus: Vec<PassedOver> = standing.gpus.iter().zip(&standing.me.gpus).map(describe).collect();
    join(grouped(&gpus).iter().map(|row| format!("GPU {}", row.join(" "))), "; ")
}
