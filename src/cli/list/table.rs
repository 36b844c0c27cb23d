//! A listing, for a person to read.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

use super::listing::{Holder, Listing, Row, Status};
use crate::gpu::Driver;
use crate::text::{Align, clip, columns, join, or_unknown, printable, ranges};

const COLUMNS: [(&str, Align); 7] = [
    ("GPU", Align::Right),
    ("HOST", Align::Right),
    ("NAME", Align::Left),
    ("UUID", Align::Left),
    ("FREE MiB", Align::Right),
    ("TOTAL MiB", Align::Right),
    ("STATUS", Align::Left),
];
/// Shown only where the host numbers the GPUs differently.
const HOST_COLUMN: usize = 1;

pub fn render(listing: &Listing, colour: bool) -> String {
    if let Some(error) = listing
        .error
        .as_ref()
        .filter(|_| listing.has_gpu_without_driver())
    {
        return format!("No GPU can be listed: {}.\n", error.message);
    }
    if listing.gpus.is_empty() {
        return "No GPU is visible here. To see a made-up machine: gpurun list --simulate lab\n"
            .into();
    }
    let mut text = gpu_table(&listing.gpus, colour);
    if !listing.queue.is_empty() {
        text += &format!(
            "\nWaiting:\n  {}\n",
            queue_lines(&listing.queue).join("\n  ")
        );
    }
    if let Some(error) = listing.error.as_ref().filter(|_| listing.is_refused) {
        text += &format!(
            "\nA launch would be refused: {}\n",
            printable(&error.message)
        );
    }
    let drivers = join(listing.drivers.iter().map(describe_driver), "; ");
    let profile = format!("profile {}", printable(listing.profile));
    let footer = [drivers, profile]
        .into_iter()
        .filter(|part| !part.is_empty());
    text + &format!("\n{}\n", join(footer, "; "))
}

fn gpu_table(gpus: &[Row], colour: bool) -> String {
    let mut aligns = COLUMNS.map(|(_, align)| align).to_vec();
    let mut rows = vec![COLUMNS.map(|(title, _)| title.to_owned()).to_vec()];
    rows.extend(gpus.iter().map(cells));
    if gpus
        .iter()
        .all(|row| row.gpu.physical_index == Some(row.gpu.driver_index))
    {
        aligns.remove(HOST_COLUMN);
        for row in &mut rows {
            row.remove(HOST_COLUMN);
        }
    }
    let styles = [Style::new().bold()]
        .into_iter()
        .chain(gpus.iter().map(style_of));
    let mut text = String::new();
    for (line, style) in columns(&rows, &aligns).into_iter().zip(styles) {
        let style = if colour { style } else { Style::new() };
        text += &format!("{style}{line}{style:#}\n");
    }
    text
}

fn style_of(row: &Row) -> Style {
    match row.status {
        Status::Free => AnsiColor::Green.on_default(),
        Status::Busy => AnsiColor::Yellow.on_default(),
        Status::Excluded => Style::new().dimmed(),
    }
}

fn cells(row: &Row) -> Vec<String> {
    let gpu = row.gpu;
    vec![
        gpu.label(),
        or_question_mark(gpu.physical_index),
        clip(&or_question_mark(gpu.name.as_ref()), 60),
        or_question_mark(gpu.uuid.as_ref())
            .chars()
            .take(12)
            .collect(),
        or_question_mark(gpu.available_mib()),
        or_question_mark(gpu.total_memory_mib.or(gpu.capacity_mib())),
        status_cell(row),
    ]
}

fn or_question_mark(value: Option<impl Display>) -> String {
    value.map_or("?".into(), |value| value.to_string())
}

fn status_cell(row: &Row) -> String {
    let mut status = match (row.status, &row.reason) {
        (Status::Free, None) => "free".to_owned(),
        (Status::Free, Some(doubts)) => format!("free, but has {doubts}"),
        (Status::Busy, reason) => or_unknown(reason.as_ref()),
        (Status::Excluded, reason) => format!("excluded: {}", or_unknown(reason.as_ref())),
    };
    // Holders that are not in this launch's way are still worth knowing of.
    if !row.claims.is_empty() && !row.reason_names_claims {
        let holders = join(row.claims.iter().map(|claim| &claim.description), ", ");
        status += &format!("; claimed by {}", clip(&holders, 200));
    }
    status
}

fn queue_lines(queue: &[Holder]) -> Vec<String> {
    let rows: Vec<Vec<String>> = (1..)
        .zip(queue)
        .map(|(place, waiter): (u32, _)| {
            vec![
                format!("{place}."),
                waiter.description.clone(),
                format!("could use GPU {}", ranges(&waiter.gpus)),
            ]
        })
        .collect();
    columns(&rows, &[Align::Right])
}

fn describe_driver(driver: &Driver) -> String {
    if let Some(fault) = &driver.fault {
        return printable(&fault.cause);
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
            text += &format!(", {runtime} {}", printable(version));
        }
    }
    text
}
