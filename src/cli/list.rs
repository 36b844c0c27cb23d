//! `gpurun list`: each GPU, who holds it, and whether a launch could take it.

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::acquire::{Situation, lineages};
use crate::claims::{Folder, Ledger};
use crate::error::Error;
use crate::gpu::{Driver, Gpu, Inventory};
use crate::os::host;
use crate::os::output::{print, stdout_takes_colour, warn};
use crate::probe::{Probe, Question, snapshot};
use crate::select::{Booking, Bookings, Obstacle, Refusal};
use crate::text::{Align, clip, columns, elapsed, join, json, or_unknown, ranges};

/// What `--json` prints, and `--simulate` reads back. Fields are only ever added.
#[derive(Serialize)]
struct Listing<'a> {
    schema_version: u32,
    simulated: bool,
    time: String,
    host: Option<String>,
    profile: &'a str,
    drivers: &'a [Driver],
    gpus: Vec<Row<'a>>,
    queue: Vec<Holder>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    gpu: &'a Gpu,
    status: Status,
    reason: Option<String>,
    claims: Vec<Holder>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Free,
    Busy,
    Excluded,
}

#[derive(Serialize)]
struct Holder {
    run_id: String,
    user: String,
    pid: u32,
    command: String,
    seconds: u64,
    memory_mib: Option<u64>,
    /// Those held or, in the queue, those that would do.
    gpus: Vec<String>,
}

pub fn run(situation: &Situation, as_json: bool) -> Result<(), Error> {
    let probe = Probe::start(
        &situation.source,
        Question::EVERYTHING,
        &situation.command_env(),
        &|| (),
    );
    let inventory = probe
        .finish(&[], &|| ())
        .map_err(|fault| Refusal::of_driver(&fault))?;
    let ledger = Folder::open(&situation.env, inventory.simulated, false)?.map(Ledger::new);
    let bookings = ledger
        .map(|ledger| ledger.read(None))
        .transpose()?
        .unwrap_or_default()
        .bookings;
    // A bad mask or a broken driver is the very time to look, so the list is printed before the error.
    let (verdicts, problem) = match judge(situation, &inventory, &bookings) {
        Ok(verdicts) => (verdicts, None),
        Err(error) => {
            let reason = error.to_string().lines().next().map(String::from);
            (
                vec![(Status::Excluded, reason); inventory.gpus.len()],
                Some(error),
            )
        }
    };
    let holder = |booking: &Booking| Holder::new(booking, &inventory);
    let row = |(gpu, (status, reason))| {
        let claims = bookings
            .claims
            .iter()
            .filter(|claim| claim.covers(&inventory.identity(gpu)));
        Row {
            gpu,
            status,
            reason,
            claims: claims.map(holder).collect(),
        }
    };
    let listing = Listing {
        schema_version: snapshot::VERSION,
        simulated: inventory.simulated,
        time: host::timestamp(),
        host: host::host().name,
        profile: &situation.policy.profile,
        drivers: &inventory.drivers,
        gpus: inventory.gpus.iter().zip(verdicts).map(row).collect(),
        queue: bookings.queue.iter().map(holder).collect(),
    };
    if inventory.simulated {
        warn("these GPUs are simulated");
    }
    if as_json {
        print(json::pretty(&listing))?;
    } else if problem.is_none() || !listing.gpus.is_empty() {
        print(listing.table(stdout_takes_colour(&situation.env)))?;
    }
    problem.map_or(Ok(()), Err)
}

/// The same steps as a launch, short of choosing.
fn judge(
    situation: &Situation,
    inventory: &Inventory,
    bookings: &Bookings,
) -> Result<Vec<(Status, Option<String>)>, Error> {
    let scope = situation.scope(inventory)?;
    let plan = situation.plan(inventory, &scope)?;
    let (me, lineages) = (
        situation.booking(inventory, &plan, bookings),
        lineages(inventory),
    );
    let verdicts = situation
        .occupancy(&me, bookings, &lineages)
        .assess(inventory, &plan.pool);
    let verdict = |(position, gpu): (usize, &Gpu)| {
        let verdict = plan
            .pool
            .iter()
            .position(|&pooled| pooled == position)
            .map(|at| &verdicts[at]);
        match verdict {
            Some(Ok(_)) => (
                Status::Free,
                gpu.health_concerns()
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .reduce(|a, b| format!("{a} and {b}")),
            ),
            Some(Err(obstacle)) => (
                Status::Busy,
                Some(Obstacle::describe(obstacle, Some(me.since))),
            ),
            None => (Status::Excluded, plan.unfit.get(&position).cloned()),
        }
    };
    scope.warnings.iter().for_each(|warning| warn(warning));
    Ok(inventory.gpus.iter().enumerate().map(verdict).collect())
}

impl Holder {
    fn new(booking: &Booking, inventory: &Inventory) -> Self {
        let gpus = inventory
            .gpus
            .iter()
            .filter(|gpu| booking.covers(&inventory.identity(gpu)));
        Self {
            run_id: booking.run_id.clone(),
            user: clip(&booking.user, 32),
            pid: booking.pid,
            command: clip(&booking.command, 40),
            seconds: host::unix_time().saturating_sub(booking.since),
            memory_mib: booking.memory_mib,
            gpus: gpus.map(Gpu::label).collect(),
        }
    }

    fn describe(&self) -> String {
        let Self {
            user, pid, command, ..
        } = self;
        let share = self
            .memory_mib
            .map(|mib| format!(" with {mib} MiB"))
            .unwrap_or_default();
        format!(
            "{user} (pid {pid}, {command}, for {}){share}",
            elapsed(Duration::from_secs(self.seconds))
        )
    }
}

impl Listing<'_> {
    fn table(&self, colour: bool) -> String {
        if self.gpus.is_empty() {
            return "No GPU is visible here. To see a made-up machine: gpurun list --simulate lab\n".into();
        }
        let renumbered = self
            .gpus
            .iter()
            .any(|row| row.gpu.physical_index != Some(row.gpu.driver_index));
        let keep_host_column = |mut cells: Vec<String>| {
            if !renumbered {
                cells.remove(1);
            }
            cells
        };
        let header = [
            "GPU",
            "HOST",
            "NAME",
            "UUID",
            "FREE MiB",
            "TOTAL MiB",
            "STATUS",
        ]
        .map(String::from)
        .to_vec();
        let rows: Vec<Vec<String>> = [header]
            .into_iter()
            .chain(self.gpus.iter().map(Row::cells))
            .map(keep_host_column)
            .collect();
        let aligns = [
            Align::Right,
            Align::Right,
            Align::Left,
            Align::Left,
            Align::Right,
            Align::Right,
        ];
        let styles = [Style::new().bold()]
            .into_iter()
            .chain(self.gpus.iter().map(|row| match row.status {
                Status::Free => AnsiColor::Green.on_default(),
                Status::Busy => AnsiColor::Yellow.on_default(),
                Status::Excluded => Style::new().dimmed(),
            }));
        let paint = |(line, style): (String, Style)| {
            if colour {
                format!("{style}{line}{style:#}\n")
            } else {
                line + "\n"
            }
        };
        let mut text: String = columns(&rows, &aligns[usize::from(!renumbered)..])
            .into_iter()
            .zip(styles)
            .map(paint)
            .collect();

        if !self.queue.is_empty() {
            let row = |(place, waiter): (u32, &Holder)| {
                vec![
                    format!("{place}."),
                    waiter.describe(),
                    format!("could use GPU {}", ranges(&waiter.gpus)),
                ]
            };
            let lines = columns(
                &(1..).zip(&self.queue).map(row).collect::<Vec<_>>(),
                &[Align::Right],
            );
            text += &format!("\nWaiting:\n  {}\n", lines.join("\n  "));
        }
        let describe =
            |driver: &Driver| match (&driver.fault, &driver.cuda_version, &driver.rocm_version) {
                (Some(fault), ..) => or_unknown(Some(&fault.cause)),
                (_, cuda, rocm) => {
                    let runtimes = [("CUDA", cuda), ("ROCm", rocm)].into_iter();
                    let runtimes = runtimes.filter_map(|(name, version)| {
                        Some(format!(", {name} {}", version.as_ref()?))
                    });
                    or_unknown(Some(format!(
                        "{} driver {}{}",
                        driver.vendor,
                        or_unknown(driver.version.as_ref()),
                        join(runtimes, "")
                    )))
                }
            };
        let footer = self
            .drivers
            .iter()
            .map(describe)
            .chain([format!("profile {}", or_unknown(Some(self.profile)))]);
        text + &format!("\n{}\n", join(footer, "; "))
    }
}

impl Row<'_> {
    fn cells(&self) -> Vec<String> {
        let gpu = self.gpu;
        let mut status = match (self.status, &self.reason) {
            (Status::Free, None) => "free".to_owned(),
            (Status::Free, Some(ailments)) => format!("free, but has {ailments}"),
            (Status::Busy, reason) => or_unknown(reason.as_ref()),
            (Status::Excluded, reason) => format!("excluded: {}", or_unknown(reason.as_ref())),
        };
        // Holders that are not in this launch's way are still worth knowing of.
        if !self.claims.is_empty() && !status.contains("claimed by") {
            status += &format!(
                "; claimed by {}",
                clip(&join(self.claims.iter().map(Holder::describe), ", "), 200)
            );
        }
        let number = |number: Option<u64>| number.map_or("?".into(), |number| number.to_string());
        vec![
            gpu.label(),
            number(gpu.physical_index.map(u64::from)),
            clip(gpu.name.as_deref().unwrap_or("?"), 60),
            gpu.uuid
                .as_deref()
                .unwrap_or("?")
                .chars()
                .take(12)
                .collect(),
            number(gpu.free_memory_mib),
            number(gpu.total_memory_mib),
            status,
        ]
    }
}
