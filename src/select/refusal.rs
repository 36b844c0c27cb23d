//! A refusal: what was wanted, what each GPU had, and what to try.

use std::fmt;
use std::time::Duration;

use super::advice::{self, Advice};
use super::audience::Audience;
use super::booking::Booking;
use super::launch::Launch;
use super::occupancy::Occupancy;
use super::plan::{Need, Plan};
use super::pool::Pool;
use super::shortfall::{Contention, Shortfall};
use super::verdict::{Obstacle, Reason, Verdict, Verdicts};
use crate::environment::Scope;
use crate::gpu::{
    ComputeMode, DriverFault, FaultKind, Gpu, GpuPosition, HiddenSign, Inventory, PassedOver,
    grouped,
};
use crate::policy::builtin;
use crate::text::{columns, elapsed, join, printable, ranges};

/// What would make another try worth while. It decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Later,
    Elsewhere,
    AfterRepair,
}

#[derive(Debug)]
enum Cause {
    /// With the Unix time, for saying how long each claim has stood.
    Contention(Contention, u64),
    Shortfall {
        shortfall: Shortfall,
        /// The labels of the broken GPUs without which the request could be met.
        broken: Vec<String>,
        /// Likewise, of those that the host file withholds.
        withheld: Vec<String>,
        /// The driver is failing on one of them.
        driver_fails: bool,
    },
    Driver(DriverFault),
    /// What keeps this host from confining the command.
    Confinement(String),
}

/// Boxed, since every step of a launch returns a result that may hold one.
#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    cause: Box<Cause>,
    /// What the launch asked for, such as "profile a100".
    wanted: Box<str>,
    /// Whose launch it is.
    user: Box<str>,
    /// The file that has taken the default profile's place, which the user may not know of.
    default_file: Option<Box<str>>,
    /// Every GPU, in the inventory's order. Empty where the driver is at fault.
    pub gpus: Vec<(Gpu, Verdict)>,
    advice: Vec<Advice>,
    /// Set for a launch that was to wait.
    pub end_of_wait: Option<Box<EndOfWait>>,
}

/// Why a launch that was to wait does so no longer.
#[derive(Clone, Debug)]
pub enum EndOfWait {
    /// Its time is up, or its patience with a fault.
    After(Duration),
    /// The queue has this many waiters.
    QueueIsFull(usize),
    /// The claim folder has only what is kept for claims.
    FolderIsFull(String),
    /// The claim that it is waiting for in vain.
    Deadlock(Box<Booking>),
}

impl EndOfWait {
    fn describe(&self, audience: Audience) -> String {
        match self {
            Self::After(waited) => format!("gave up after {}", elapsed(*waited)),
            Self::QueueIsFull(waiters) => {
                format!("cannot wait, since {waiters} launches already do")
            }
            Self::FolderIsFull(folder) => {
                format!("cannot wait, since the claim folder {folder} has no room for more waiters")
            }
            Self::Deadlock(claim) => format!(
                "cannot wait, since a launch inside the job of {} is waiting for this job to end",
                audience.claim(claim, None)
            ),
        }
    }

    /// What takes the place of the advice to wait.
    fn advice(&self) -> Option<&'static str> {
        match self {
            Self::After(_) => None,
            Self::FolderIsFull(_) => Some(
                "make room on its file system or, if waiters fill it, start a large sweep a few at a time, as with `parallel -j 16`",
            ),
            Self::QueueIsFull(_) => Some(
                "try again when the queue is shorter; start a large sweep a few at a time, as with `parallel -j 16`",
            ),
            Self::Deadlock(_) => Some(
                "let one of the two end first; next time have the outer launch ask for all that is needed inside it: as many whole GPUs, or the same --memory",
            ),
        }
    }
}

impl Refusal {
    fn new(
        cause: Cause,
        launch: &Launch,
        inventory: &Inventory,
        verdicts: Verdicts,
        advice: Vec<Advice>,
    ) -> Self {
        let policy = &launch.policy;
        let is_replaced = policy.profile == "default" && policy.source != builtin::SOURCE;
        Self {
            default_file: is_replaced.then(|| policy.source.as_str().into()),
            cause: cause.into(),
            wanted: launch.wanted().into(),
            user: launch.user.as_str().into(),
            gpus: inventory
                .gpus
                .iter()
                .cloned()
                .zip(verdicts.into_values())
                .collect(),
            advice,
            end_of_wait: None,
        }
    }

    /// For a request that could not be met even on an idle machine.
    pub(super) fn of_shortfall(
        shortfall: Shortfall,
        pool: Pool,
        launch: &Launch,
        inventory: &Inventory,
        scope: &Scope,
    ) -> Self {
        let broken = broken_gpus_to_blame(launch, inventory, scope);
        let mut advice =
            advice::for_shortfall(&shortfall, &pool, &broken, launch, inventory, scope);
        let withheld = withheld_gpus_to_blame(&pool, launch, inventory, scope);
        if !withheld.is_empty() {
            advice.retain(|advice| *advice != Advice::LookAround);
            advice.push(Advice::AskAboutWithheld(launch.host.source.clone()));
        }
        let mut reasons = pool.unfit;
        for position in pool.gpus {
            let capacity = inventory[position].capacity_mib();
            let matters = matches!(shortfall, Shortfall::TooLittleMemory { .. });
            reasons.insert(position, Reason::Qualifies(capacity.filter(|_| matters)));
        }
        let broken = inventory.at(&broken);
        let cause = Cause::Shortfall {
            shortfall,
            withheld,
            broken: broken.iter().map(|gpu| gpu.label_on_host()).collect(),
            driver_fails: broken
                .iter()
                .any(|gpu| gpu.fault_kind.is_some_and(FaultKind::is_driver_failure)),
        };
        let verdicts = reasons
            .into_iter()
            .map(|(position, reason)| (position, Verdict::Excluded(reason)));
        Self::new(cause, launch, inventory, verdicts.collect(), advice)
    }

    /// For a request that could be met if more GPUs were free.
    pub(super) fn of_contention(plan: &Plan, occupancy: &Occupancy, verdicts: Verdicts) -> Self {
        let mut rooms = Vec::new();
        let mut obstacles = Vec::new();
        for verdict in verdicts.values() {
            match verdict {
                Verdict::Free(free) => rooms.push(free.room.unwrap_or(0)),
                Verdict::Busy(obstacle) => obstacles.push(obstacle),
                Verdict::Excluded(_) => {}
            }
        }
        let contention = match (plan.need, plan.fewest()) {
            (Need::Sum(size), _) if !rooms.is_empty() => Contention::TooLittleFree {
                free: rooms.into_iter().fold(0, u64::saturating_add),
                needed: size.0,
            },
            _ if plan.launch.request().per_rank() => Contention::RanksGpuBusy,
            (Need::Named, 1) if plan.launch.request().device.is_none() => Contention::GpuInUseBusy,
            (Need::Named, 1) => Contention::NamedGpuBusy,
            (_, 1) => Contention::NoneFree,
            (_, needed) => Contention::TooFewFree {
                needed,
                free: rooms.len(),
            },
        };
        let advice = advice::for_contention(plan, occupancy, &obstacles);
        let cause = Cause::Contention(contention, occupancy.me.since);
        Self::new(cause, plan.launch, plan.inventory, verdicts, advice)
    }

    /// For a launch whose own vendor's driver has failed. Another vendor's GPUs may still do.
    pub(super) fn of_own_driver(
        fault: &DriverFault,
        launch: &Launch,
        inventory: &Inventory,
        scope: &Scope,
    ) -> Self {
        let mut refusal = Self::of_driver(fault);
        refusal
            .advice
            .extend(advice::other_vendor(launch, inventory, scope));
        refusal
    }

    pub fn of_driver(fault: &DriverFault) -> Self {
        let advice = Advice::OfDriver(fault.advice.clone());
        Self::of_host(Cause::Driver(fault.clone()), advice)
    }

    pub fn of_confinement(cause: String) -> Self {
        Self::of_host(Cause::Confinement(cause), Advice::AllowConfining)
    }

    pub fn is_of_confinement(&self) -> bool {
        matches!(*self.cause, Cause::Confinement(_))
    }

    /// For a cause that is no one GPU's.
    fn of_host(cause: Cause, advice: Advice) -> Self {
        Self {
            cause: cause.into(),
            wanted: "".into(),
            user: "".into(),
            default_file: None,
            gpus: Vec::new(),
            advice: vec![advice],
            end_of_wait: None,
        }
    }

    pub fn retry(&self) -> Retry {
        match *self.cause {
            Cause::Contention(..) => Retry::Later,
            Cause::Shortfall {
                driver_fails: false,
                ..
            }
            | Cause::Confinement(_) => Retry::Elsewhere,
            Cause::Shortfall {
                driver_fails: true, ..
            }
            | Cause::Driver(_) => Retry::AfterRepair,
        }
    }

    pub fn is_of_driver(&self) -> bool {
        matches!(*self.cause, Cause::Driver(_))
    }

    /// Whether a repair could change it. Any other refusal would be the same in ten minutes, or is
    /// only that the GPUs are busy.
    pub fn is_of_a_fault(&self) -> bool {
        match &*self.cause {
            Cause::Contention(..) | Cause::Confinement(_) => false,
            Cause::Shortfall { broken, .. } => !broken.is_empty(),
            Cause::Driver(_) => true,
        }
    }

    /// Whether some GPU counts as busy only for its load, which may be that of a job just ended.
    pub fn rests_on_load(&self) -> bool {
        self.gpus.iter().any(|(_, verdict)| {
            matches!(verdict, Verdict::Busy(Obstacle::Hidden(hidden)) if matches!(hidden.sign, HiddenSign::Load(_)))
        })
    }

    pub fn passed_over(&self) -> Vec<PassedOver> {
        self.reasons(self.for_report())
    }

    fn reasons(&self, audience: Audience) -> Vec<PassedOver> {
        let (is_for_a_sum, now) = match *self.cause {
            Cause::Contention(why, now) => {
                (matches!(why, Contention::TooLittleFree { .. }), Some(now))
            }
            _ => (false, None),
        };
        let reasons = self.gpus.iter().map(|(gpu, verdict)| {
            let words = match verdict {
                Verdict::Free(free) => match free.room.filter(|_| is_for_a_sum) {
                    Some(mib) => format!("{mib} MiB free"),
                    None => "free".into(),
                },
                Verdict::Busy(obstacle) => {
                    let obstacles = [obstacle.clone()].into_iter();
                    let all = obstacles.chain(likely_holders(obstacle, gpu, audience));
                    join(all.map(|it| it.describe(now, audience)), ", and ")
                }
                Verdict::Excluded(reason) => reason.describe(gpu, audience),
            };
            PassedOver::new(gpu, words)
        });
        reasons.collect()
    }

    fn for_report(&self) -> Audience<'_> {
        Audience::Report { user: &self.user }
    }

    /// The whole message. Its `Display` is this as a report keeps it.
    pub fn describe(&self, audience: Audience) -> String {
        let mut text = self.headline(audience) + "\n";
        if let Some(file) = self.default_file.as_ref().filter(|_| !audience.is_report()) {
            text += &format!("profile default is {}\n", printable(file));
        }
        for line in columns(&grouped(&self.reasons(audience)), &[]) {
            text += &format!("  {line}\n");
        }
        if let Some(advice) = self.end_of_wait.as_deref().and_then(EndOfWait::advice) {
            return text + advice;
        }
        let names_a_program = |advice: &Advice| matches!(advice, Advice::IgnoreProcesses(_));
        let advice =
            (self.advice.iter()).filter(|it| !(audience.is_report() && names_a_program(it)));
        match self.retry() {
            Retry::Later => text + "try " + &join(advice, ", or "),
            _ => text + &join(advice, "\n"),
        }
    }

    fn headline(&self, audience: Audience) -> String {
        let headline = match &*self.cause {
            Cause::Contention(contention, _) => contention.describe(&self.wanted),
            Cause::Driver(fault) => printable(&fault.cause),
            Cause::Confinement(cause) => format!("cannot confine the command here: {cause}"),
            Cause::Shortfall {
                shortfall,
                broken,
                withheld,
                ..
            } => {
                shortfall.describe(&self.wanted)
                    + &blame(broken, "broken")
                    + &blame(withheld, "withheld")
            }
        };
        match &self.end_of_wait {
            Some(end) => format!("{}: {headline}", end.describe(audience)),
            None => headline,
        }
    }
}

/// Where a claim has no process to name, as when another user's job has left a worker behind, the
/// GPU's own processes say whom to look for.
fn likely_holders(obstacle: &Obstacle, gpu: &Gpu, audience: Audience) -> Option<Obstacle> {
    let Obstacle::Claimed(claims) = obstacle else {
        return None;
    };
    let mut processes = gpu.processes.clone()?;
    processes.retain(|process| !process.is_of_desktop());
    let is_wanted = !processes.is_empty() && claims.iter().any(|it| !audience.has_process_of(it));
    is_wanted.then_some(Obstacle::Processes(processes))
}

/// ": GPUs 2-3 are broken", or nothing.
fn blame(labels: &[String], state: &str) -> String {
    match labels.len() {
        0 => String::new(),
        1 => format!(": GPU {} is {state}", ranges(labels)),
        _ => format!(": GPUs {} are {state}", ranges(labels)),
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(self.for_report()))
    }
}

/// The broken GPUs in scope that would qualify, if repairing them would let the request be met.
fn broken_gpus_to_blame(launch: &Launch, inventory: &Inventory, scope: &Scope) -> Vec<GpuPosition> {
    let mut broken = scope.gpus.clone();
    broken.retain(|&position| inventory[position].is_broken());
    if broken.is_empty() {
        return broken;
    }
    let mut repaired = inventory.clone();
    for &position in &broken {
        let gpu = &mut repaired[position];
        gpu.fault = None;
        gpu.remap_failed = None;
        gpu.compute_mode = Some(ComputeMode::Shared);
        gpu.mig = Some(gpu.mig_instance.is_some());
        // A card that could not tell its size is taken to be as large as any here.
        if gpu.capacity_mib().is_none() {
            gpu.total_memory_mib = inventory
                .gpus
                .iter()
                .filter_map(|gpu| gpu.total_memory_mib)
                .max();
        }
    }
    match Plan::new(launch, &repaired, scope, &broken) {
        Ok(plan) => broken.retain(|position| plan.pool().contains(position)),
        Err(_) => broken.clear(),
    }
    broken
}

/// The labels of the GPUs withheld from `pool`, if with them the request could be met.
fn withheld_gpus_to_blame(
    pool: &Pool,
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<String> {
    let mut released = launch.clone();
    released.host.withholdings.clear();
    let Some(plan) = Plan::if_possible(&released, inventory, scope) else {
        return Vec::new();
    };
    let mut withheld = plan.pool().to_vec();
    withheld.retain(|position| matches!(pool.unfit.get(position), Some(Reason::Withheld(_))));
    inventory
        .at(&withheld)
        .into_iter()
        .map(Gpu::label_on_host)
        .collect()
}
