//! A listing, for a person to read: the GPUs, the queue, and a summary.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::listing::{Listing, Status};
use super::occupants::Kind;
use super::screen::{DIM, PLAIN, RED, Screen};
use super::{queue, table};
use crate::gpu::Driver;
use crate::text::{counted, join, or_unknown};

/// `quiet` leaves out the summary.
pub fn render(listing: &Listing, screen: &Screen, quiet: bool) -> String {
    let error = listing.error.as_ref();
    if listing.gpus.is_empty() {
        let words = match error.filter(|_| listing.has_gpu_without_driver()) {
            Some(error) => format!("No GPU can be listed: {}.", error.message),
            None => "No GPU is visible here. To see a made-up machine: gpurun list --simulate lab"
                .into(),
        };
        return screen.paragraph(0, PLAIN, &words).join("\n") + "\n";
    }
    let mut sections = vec![table::lines(listing, screen)];
    if !listing.queue.is_empty() {
        sections.push(queue::lines(listing, screen));
    }
    if let Some(error) = error.filter(|_| listing.is_refused) {
        let words = format!("A launch would be refused: {}", error.message);
        sections.push(screen.paragraph(0, RED, &words));
    }
    if !quiet {
        let mut summary = screen.paragraph(0, PLAIN, &usage(listing));
        summary.extend(screen.paragraph(0, DIM, &setup(listing)));
        sections.push(summary);
    }
    join(sections.iter().map(|lines| lines.join("\n")), "\n\n") + "\n"
}

/// "3 of 8 GPUs available; ana is on 4, ben on 1"
fn usage(listing: &Listing) -> String {
    let mut gpus_by_user: BTreeMap<&str, usize> = BTreeMap::new();
    for row in &listing.gpus {
        let occupants = row.occupants.iter();
        let jobs = occupants.filter(|occupant| occupant.kind != Kind::Resident);
        let users: BTreeSet<&str> = jobs.filter_map(|occupant| occupant.user).collect();
        for user in users {
            *gpus_by_user.entry(user).or_default() += 1;
        }
    }
    let mut users = Vec::from_iter(gpus_by_user);
    users.sort_by_key(|&(_, count)| Reverse(count));
    let free = listing.gpus.iter().filter(|row| row.status == Status::Free);
    let all = counted(listing.gpus.len(), "GPU");
    let available = format!("{} of {all} available", free.count());
    if users.is_empty() {
        return available;
    }
    let each = users
        .iter()
        .map(|(user, count)| format!("{user} on {count}"));
    format!("{available}; {}", join(each, ", "))
}

fn setup(listing: &Listing) -> String {
    let drivers = listing.drivers.iter().map(describe_driver);
    join(
        drivers.chain([format!("profile {}", listing.profile)]),
        "; ",
    )
}

fn describe_driver(driver: &Driver) -> String {
    if let Some(fault) = &driver.fault {
        return fault.cause.clone();
    }
    let mut text = format!(
        "{} driver {}",
        driver.vendor,
        or_unknown(driver.version.as_ref())
    );
    for (runtime, version) in [
        ("CUDA", &driver.cuda_version),
        ("ROCm", &driver.rocm_version),
    ] {
        if let Some(version) = version {
            text += &format!(", {runtime} {version}");
        }
    }
    text
}
