//! What a launch tells the user.

use std::fmt::Display;
use std::path::Path;

use super::Launch;
use super::recorder::Recorder;
use crate::environment::Changes;
use crate::error::Error;
use crate::gpu::Gpu;
use crate::os::output::{print, say, warn};
use crate::os::shown;
use crate::report::Report;
use crate::text::{join, json, or_unknown};

/// Prints each warning at once, and keeps it for the report.
pub(super) fn warnings(recorder: &mut Recorder, warnings: impl IntoIterator<Item = impl Display>) {
    for warning in warnings {
        let line = on_one_line(warning);
        if recorder.note_warning(line.clone()) {
            warn(&line);
        }
    }
}

fn on_one_line(message: impl Display) -> String {
    message.to_string().replace('\n', "; ")
}

pub(super) fn success(
    launch: &Launch,
    report: &Report,
    changes: &Changes,
    report_path: Option<&Path>,
) -> Result<(), Error> {
    for gpu in &report.passed_over {
        tracing::info!(target: "gpurun::select", "passed over GPU {}: {}", gpu.id, gpu.reason);
    }
    // The profile's own variables are left out, since they can be secrets.
    for (name, value) in changes
        .iter()
        .filter(|(name, _)| !report.policy.env.contains_key(*name))
    {
        match value {
            Some(value) => tracing::info!(target: "gpurun::environment", "{name}={}", shown(value)),
            None => tracing::info!(target: "gpurun::environment", "{name} is unset"),
        }
    }
    if launch.invocation.dry_run {
        print(json::pretty(&report.redacted()))?;
    } else if !launch.invocation.quiet {
        say(&summary(report, report_path));
    }
    Ok(())
}

/// Reports a refusal or a failed exec. The error itself is printed where gpurun exits.
pub(super) fn failure(launch: &Launch, recorder: &mut Recorder, error: &Error) {
    if !recorder.note_failure(error) {
        return;
    }
    let written = recorder.draft().and_then(|draft| recorder.publish(draft));
    let mut published = written.map(drop).map_err(Error::from);
    if launch.invocation.dry_run {
        published = print(json::pretty(&recorder.report().redacted())).map_err(Error::from);
    }
    if let Err(unwritten) = published {
        warn(&on_one_line(unwritten));
    }
}

/// "GPU 2 (NVIDIA RTX A6000), report gpurun-reports/NAME.json"
fn summary(report: &Report, path: Option<&Path>) -> String {
    let gpus = match report.device {
        Some(device) if report.gpus.is_empty() => format!("no GPU ({device})"),
        _ => {
            let models = report.gpus.chunk_by(|a, b| a.name == b.name);
            join(models.map(describe_gpus), " and ")
        }
    };
    match path {
        Some(path) => format!("{gpus}, report {}", shown(relative(path))),
        None => format!("{gpus}, no report"),
    }
}

/// For GPUs of one name.
fn describe_gpus(gpus: &[Gpu]) -> String {
    let labels = join(gpus.iter().map(Gpu::label), ",");
    let name = or_unknown(gpus[0].name.as_ref());
    if gpus
        .iter()
        .all(|gpu| gpu.physical_index == Some(gpu.driver_index))
    {
        return format!("GPU {labels} ({name})");
    }
    let on_host = join(gpus.iter().map(|gpu| or_unknown(gpu.physical_index)), ",");
    format!("GPU {labels} ({name}, host index {on_host})")
}

/// Without the working folder at its start, unless that is the root.
fn relative(path: &Path) -> &Path {
    let here = std::env::current_dir()
        .ok()
        .filter(|here| here.parent().is_some());
    here.and_then(|here| path.strip_prefix(here).ok())
        .unwrap_or(path)
}
