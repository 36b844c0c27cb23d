//! What `list` knows: `--json` prints it, and `--simulate` reads it back. Fields are only ever added.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::occupants::{Occupant, Scene};
use super::sightings::Sightings;
use super::standing::Standing;
use crate::error::Error;
use crate::gpu::{Driver, Gpu, GpuIdentity, Inventory, Platform};
use crate::os::host;
use crate::probe::snapshot;
use crate::report::Failure;
use crate::select::{Assessment, Booking, Bookings, Context, Withheld};
use crate::text::clip;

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
    /// The listing runs inside a claim, or a scheduler's job.
    #[serde(skip)]
    pub is_inside_a_job: bool,
    /// Unix time.
    #[serde(skip)]
    pub now: u64,
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub gpu: &'a Gpu,
    pub status: Status,
    pub reason: Option<String>,
    pub claims: Vec<Holder<'a>>,
    pub occupants: Vec<Occupant<'a>>,
    /// Whether or not it applies to this user.
    #[serde(serialize_with = "as_withholding")]
    pub withheld: Option<Withheld>,
    #[serde(skip)]
    pub standing: Standing<'a>,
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
    pub user: String,
    pub pid: u32,
    pub command: String,
    pub seconds: u64,
    memory_mib: Option<u64>,
    /// The labels of the GPUs held or, in the queue, of those that would do.
    pub gpus: Vec<String>,
    labels: &'a BTreeMap<String, String>,
    attached: bool,
    /// False if `pid` is another container's number, or its process has ended.
    pub pid_is_current: bool,
    /// Of a waiter: it keeps its place, and is passed over.
    pub stopped: bool,
}

impl<'a> Listing<'a> {
    pub fn new(
        context: &'a Context,
        inventory: &'a Inventory,
        bookings: &'a Bookings,
        assessment: &'a Result<Assessment, Error>,
        sightings: &'a Sightings,
    ) -> Self {
        let now = host::unix_time();
        let labels = Labels::of(inventory);
        let mut gpus = Vec::new();
        for (at, (position, gpu)) in inventory.iter().enumerate() {
            let identity = inventory.identity(position);
            let mut claims: Vec<&Booking> = bookings.claims.iter().collect();
            claims.retain(|claim| claim.covers(&identity));
            let scene = Scene {
                gpu,
                claims: &claims,
                sightings,
                context,
                gpus_of: &|booking| labels.of_booking(booking),
                now,
            };
            let standing = match assessment {
                Ok(assessment) => Standing::from(&assessment.verdicts[&position]),
                Err(error) => Standing::under(error, at),
            };
            gpus.push(Row {
                gpu,
                status: standing.status(),
                reason: standing.reason(gpu, now),
                claims: (claims.iter())
                    .map(|claim| Holder::new(claim, &labels, now))
                    .collect(),
                occupants: scene.occupants(),
                withheld: Withheld::find(&context.host, NOBODY, gpu, inventory),
                standing,
            });
        }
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
            is_inside_a_job: context.job.is_some() || sightings.is_inside_a_claim(),
            now,
            drivers: &inventory.drivers,
            gpus,
            queue: waiters
                .map(|waiter| Holder::new(waiter, &labels, now))
                .collect(),
        }
    }

    pub fn has_gpu_without_driver(&self) -> bool {
        self.gpus.is_empty() && self.platform.is_some()
    }
}

/// A user whom no withholding spares.
const NOBODY: &str = "";

fn as_withholding<S: serde::Serializer>(
    withheld: &Option<Withheld>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let withholding = withheld.as_ref().map(|withheld| {
        let by = &withheld.by;
        serde_json::json!({"reason": by.reason, "except": by.except, "until": withheld.end()})
    });
    withholding.serialize(serializer)
}

/// Each GPU's identity and label, worked out once for a queue of thousands.
struct Labels(Vec<(GpuIdentity, String)>);

impl Labels {
    fn of(inventory: &Inventory) -> Self {
        let gpus = inventory.iter();
        Self(
            gpus.map(|(position, gpu)| (inventory.identity(position), gpu.label()))
                .collect(),
        )
    }

    fn of_booking(&self, booking: &Booking) -> Vec<String> {
        let booked: BTreeSet<&GpuIdentity> = booking.gpus.iter().collect();
        let gpus = self.0.iter();
        gpus.filter(|(identity, _)| booked.contains(identity))
            .map(|(_, label)| label.clone())
            .collect()
    }
}

impl<'a> Holder<'a> {
    fn new(booking: &'a Booking, labels: &Labels, now: u64) -> Self {
        Self {
            run_id: &booking.run_id,
            user: clip(&booking.user, 64),
            pid: booking.pid,
            command: clip(&booking.command, 64),
            seconds: booking.age(now).as_secs(),
            memory_mib: booking.memory_mib,
            gpus: labels.of_booking(booking),
            labels: &booking.labels,
            attached: booking.attached,
            pid_is_current: booking.pid_is_current,
            stopped: booking.is_stopped,
        }
    }
}
