//! What `list` knows: `--json` prints it, and `--simulate` reads it back. Fields are only ever added.

use serde::Serialize;

use crate::error::Error;
use crate::gpu::{Driver, Gpu, GpuPosition, Inventory, Platform};
use crate::os::host;
use crate::probe::snapshot;
use crate::report::Failure;
use crate::select::{Assessment, Booking, Bookings, Context, Reason, Verdict};
use crate::text::{clip, join};

#[derive(Serialize)]
pub struct Listing<'a> {
    schema_version: u32,
    simulated: bool,
    time: String,
    host: Option<String>,
    platform: Option<Platform>,
    pub profile: &'a str,
    /// Why a launch with these options could not start even on an idle machine.
    pub error: Option<Failure>,
    pub drivers: &'a [Driver],
    pub gpus: Vec<Row<'a>>,
    pub queue: Vec<Holder<'a>>,
    /// The error is a verdict on the request, and no failure of the listing.
    #[serde(skip)]
    pub is_refused: bool,
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub gpu: &'a Gpu,
    pub status: Status,
    pub reason: Option<String>,
    pub claims: Vec<Holder<'a>>,
    #[serde(skip)]
    pub reason_names_claims: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Free,
    Busy,
    Excluded,
}

/// A claim, or a waiter.
#[derive(Serialize)]
pub struct Holder<'a> {
    run_id: &'a str,
    user: String,
    pid: u32,
    command: String,
    seconds: u64,
    memory_mib: Option<u64>,
    /// The labels of the GPUs held or, in the queue, of those that would do.
    pub gpus: Vec<String>,
    #[serde(skip)]
    pub description: String,
}

impl<'a> Listing<'a> {
    pub fn new(
        context: &'a Context,
        inventory: &'a Inventory,
        bookings: &'a Bookings,
        assessment: &Result<Assessment, Error>,
    ) -> Self {
        let now = host::unix_time();
        let rows = inventory.iter().enumerate().map(|(at, (position, gpu))| {
            let identity = inventory.identity(position);
            let claims = bookings
                .claims
                .iter()
                .filter(|claim| claim.covers(&identity));
            let (status, reason) = match assessment {
                Ok(assessment) => describe(&assessment.verdicts[&position], gpu, now),
                Err(error) => (Status::Excluded, Some(reason_in(error, at))),
            };
            Row {
                gpu,
                status,
                reason,
                claims: claims
                    .map(|claim| Holder::new(claim, inventory, now))
                    .collect(),
                reason_names_claims: names_claims(assessment, position),
            }
        });
        let waiters = bookings.queue.iter();
        Self {
            schema_version: snapshot::VERSION,
            simulated: inventory.simulated,
            time: host::timestamp(),
            host: host::name(),
            platform: inventory.platform,
            profile: &context.policy.profile,
            error: assessment.as_ref().err().map(|error| Failure {
                exit_code: error.exit_code(),
                message: error.headline(),
            }),
            is_refused: matches!(assessment, Err(Error::Refused(refusal)) if !refusal.is_of_driver()),
            drivers: &inventory.drivers,
            gpus: rows.collect(),
            queue: waiters
                .map(|waiter| Holder::new(waiter, inventory, now))
                .collect(),
        }
    }

    pub fn has_gpu_without_driver(&self) -> bool {
        self.gpus.is_empty() && self.platform.is_some()
    }
}

fn describe(verdict: &Verdict, gpu: &Gpu, now: u64) -> (Status, Option<String>) {
    match verdict {
        Verdict::Busy(obstacle) => (Status::Busy, Some(obstacle.describe(Some(now)))),
        Verdict::Excluded(reason) => (Status::Excluded, Some(reason.describe(gpu))),
        Verdict::Free(free) => {
            let mut doubts: Vec<String> = gpu
                .health_concerns()
                .iter()
                .map(ToString::to_string)
                .collect();
            if let Some(mib) = free.unexplained_mib {
                doubts.push(format!("{mib} MiB in use by no visible process"));
            }
            (
                Status::Free,
                (!doubts.is_empty()).then(|| join(doubts, " and ")),
            )
        }
    }
}

/// Why a launch that fails with `error` would not take the inventory's GPU number `at`.
fn reason_in(error: &Error, at: usize) -> String {
    if let Error::Refused(refusal) = error
        && let Some((gpu, reason)) = refusal.gpus.get(at)
        && !matches!(reason, Reason::Qualifies(_))
    {
        return reason.describe(gpu);
    }
    error.headline()
}

fn names_claims(assessment: &Result<Assessment, Error>, position: GpuPosition) -> bool {
    assessment.as_ref().is_ok_and(|assessment| {
        matches!(&assessment.verdicts[&position], Verdict::Busy(obstacle) if obstacle.names_claims())
    })
}

impl<'a> Holder<'a> {
    fn new(booking: &'a Booking, inventory: &Inventory, now: u64) -> Self {
        let gpus = inventory
            .iter()
            .filter(|&(position, _)| booking.covers(&inventory.identity(position)));
        Self {
            run_id: &booking.run_id,
            user: clip(&booking.user, 32),
            pid: booking.pid,
            command: clip(&booking.command, 40),
            seconds: booking.age(now).as_secs(),
            memory_mib: booking.memory_mib,
            gpus: gpus.map(|(_, gpu)| gpu.label()).collect(),
            description: booking.describe_with_share(Some(now)),
        }
    }
}
