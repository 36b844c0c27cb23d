//! What `list` knows: `--json` prints it, and `--simulate` reads it back. Fields are only ever added.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::occupants::{LOOKUP, OccupantRow, ProcessTable, Scene};
use crate::error::Error;
use crate::gpu::{Driver, Gpu, GpuIdentity, Inventory, Platform};
use crate::os::host;
use crate::probe::snapshot;
use crate::report::Failure;
use crate::select::{
    self, Audience, Booking, Bookings, Launch, Lookup, Reason, Verdict, Verdicts, Withheld,
};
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
    /// "free", "busy" or "excluded".
    status: &'static str,
    /// Why it cannot be taken or, if it can, what is doubtful about it.
    pub reason: Option<String>,
    pub claims: Vec<Holder<'a>>,
    pub occupants: Vec<OccupantRow<'a>>,
    /// Whether or not it applies to this user.
    #[serde(serialize_with = "as_withholding")]
    pub withheld: Option<Withheld>,
    /// `None` where the launch would fail for a cause that is not this GPU's.
    #[serde(skip)]
    pub verdict: Option<&'a Verdict>,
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
    pub labels: &'a BTreeMap<String, String>,
    attached: bool,
    /// False if `pid` is another container's number, or its process has ended.
    pub pid_is_current: bool,
    /// Of a waiter: it keeps its place, and is passed over.
    pub stopped: bool,
}

impl<'a> Listing<'a> {
    pub fn new(
        launch: &'a Launch,
        inventory: &'a Inventory,
        bookings: &'a Bookings,
        verdicts: &'a Result<Verdicts, Error>,
        processes: &'a ProcessTable,
    ) -> Self {
        let now = host::unix_time();
        let labels = GpuLabels::of(inventory);
        let mut gpus = Vec::new();
        for (at, (position, gpu)) in inventory.iter().enumerate() {
            let identity = inventory.identity(position);
            let mut claims: Vec<&Booking> = bookings.claims.iter().collect();
            claims.retain(|claim| claim.covers(&identity));
            let verdict = match verdicts {
                Ok(verdicts) => verdicts.get(&position),
                Err(Error::Refused(refusal)) => refusal.gpus.get(at).map(|(_, verdict)| verdict),
                Err(_) => None,
            };
            let verdict =
                verdict.filter(|it| !matches!(it, Verdict::Excluded(Reason::Qualifies(_))));
            let (status, reason) = match verdict {
                Some(Verdict::Free(free)) => ("free", doubts(gpu, free.unexplained_mib)),
                Some(Verdict::Busy(obstacle)) => (
                    "busy",
                    Some(obstacle.describe(
                        Some(now),
                        Audience::Terminal(Lookup {
                            particulars: |_| None,
                            ..LOOKUP
                        }),
                    )),
                ),
                Some(Verdict::Excluded(reason)) => {
                    ("excluded", Some(reason.describe(gpu, Audience::BRIEF)))
                }
                None => ("excluded", verdicts.as_ref().err().map(Error::headline)),
            };
            let scene = Scene {
                occupants: select::occupants(
                    gpu,
                    inventory,
                    launch.request(),
                    &launch.host,
                    |process| processes.claim_of(process),
                ),
                claims: &claims,
                processes,
                gpus_of: &|booking| labels.of_booking(booking),
                now,
            };
            gpus.push(Row {
                gpu,
                status,
                reason,
                claims: (claims.iter())
                    .map(|claim| Holder::new(claim, &labels, now))
                    .collect(),
                occupants: scene.rows(),
                withheld: Withheld::find(&launch.host, NOBODY, gpu, inventory),
                verdict,
            });
        }
        let waiters = bookings.queue.iter();
        Self {
            schema_version: snapshot::VERSION,
            simulated: inventory.simulated,
            time: host::timestamp(),
            host: host::name(),
            platform: inventory.platform,
            profile: &launch.policy.profile,
            error: verdicts.as_ref().err().map(|error| Failure {
                exit_code: error.exit_code(),
                message: error.headline(),
            }),
            is_refused: matches!(verdicts, Err(Error::Refused(refusal)) if !refusal.is_of_driver()),
            is_inside_a_job: launch.job().is_some() || processes.is_inside_a_claim(),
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

/// What is doubtful about a GPU that is free.
fn doubts(gpu: &Gpu, unexplained_mib: Option<u64>) -> Option<String> {
    let mut doubts: Vec<String> = gpu
        .health_concerns()
        .iter()
        .map(ToString::to_string)
        .collect();
    doubts.extend(unexplained_mib.map(|mib| format!("{mib} MiB in use by no visible process")));
    (!doubts.is_empty()).then(|| join(doubts, " and "))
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
struct GpuLabels(Vec<(GpuIdentity, String)>);

impl GpuLabels {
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
    fn new(booking: &'a Booking, labels: &GpuLabels, now: u64) -> Self {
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
