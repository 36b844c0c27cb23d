//! Whether a report agrees with itself. No check takes its expected value from the field that it checks.

use std::collections::{BTreeMap, HashSet};

use crate::audit::problem::{Problem, Problems};
use crate::environment::{self, Device, Masks};
use crate::gpu::{Gpu, IndexSource, Vendor, masks, renumbered};
use crate::policy::{Count, VisibleAs};
use crate::report::{Confined, Outcome, Report, RunRecord, RunState};
use crate::text::{join, or_unknown};

/// The ways in which a report contradicts itself.
pub fn contradictions(report: &Report) -> Vec<Problem> {
    let mut problems = Problems::default();
    check_consistency(report, &mut problems);
    problems.into_vec()
}

pub(super) fn check_consistency(report: &Report, problems: &mut Problems) {
    // A six-field report has too little to check; `judge` holds it against a profile.
    if report.has_only_six_fields {
        return;
    }
    // Every field is named here, without `..`, so that a new one does not compile until it has a
    // check or is known to need none.
    let Report {
        // Checked by `check_outcome`.
        outcome,
        error: _,
        claim_folder: _,
        // Checked by `check_repeated_fields`.
        hardware_profile: _,
        physical_gpu_index: _,
        physical_gpu_uuid: _,
        physical_gpu_name: _,
        total_memory_mib: _,
        // Checked by `check_masks`.
        cuda_visible_devices: _,
        masks: _,
        // Checked by `check_gpus` and `check_request`.
        gpus,
        exported,
        policy: _,
        device: _,
        rank: _,
        // Checked by `check_run`.
        run,
        // Held against the rules and the auditor's flags, in `judge`.
        simulated: _,
        has_only_six_fields: _,
        driver_version: _,
        cuda_version: _,
        // Nothing else in a report can confirm or contradict these.
        schema_version: _,
        run_id: _,
        time: _,
        warnings: _,
        nvml_version: _,
        rocm_version: _,
        passed_over: _,
        variables: _,
        command: _,
        working_directory: _,
        labels: _,
        host: _,
        host_file: _,
        attached: _,
        detached: _,
        output: _,
        user: _,
        uid: _,
        pid: _,
        job: _,
        like: _,
        waited_ms: _,
        bound_cpus: _,
        cuda_checked: _,
        confined: _,
        gpurun_version: _,
        parent_run_id: _,
        code: _,
        software: _,
        anonymized: _,
    } = report;
    check_outcome(report, problems);
    if *outcome == Outcome::Launched {
        check_repeated_fields(report, problems);
        check_masks(report, problems);
        check_gpus(gpus, exported, problems);
        check_request(report, problems);
    }
    if let Some(run) = run {
        check_run(run, report, problems);
    }
}

/// A launch must not drop out of an audit because the one word of its outcome was changed.
fn check_outcome(report: &Report, problems: &mut Problems) {
    let against = format!("the outcome is {}", report.outcome);
    match (report.outcome, &report.error) {
        (Outcome::Launched | Outcome::DryRun, Some(failure)) => {
            problems.add("error", "none", &failure.message, &against)
        }
        (Outcome::Refused | Outcome::ExecFailed, None) => {
            problems.add("error", "its cause", "none", &against)
        }
        (Outcome::Refused, _) if !report.gpus.is_empty() => {
            problems.add("gpus", "none", describe(&report.gpus), &against)
        }
        (Outcome::DryRun, _) if report.claim_folder.is_some() => {
            problems.add("claim_folder", "none", "a claim", &against)
        }
        _ => {}
    }
}

/// The top-level fields that repeat the profile's name and the first GPU.
fn check_repeated_fields(report: &Report, problems: &mut Problems) {
    let no_gpu = Gpu::default();
    let first = report.gpus.first().unwrap_or(&no_gpu);
    problems.expect_equal(
        "hardware_profile",
        &report.hardware_profile,
        &report.policy.profile,
        "policy.profile",
    );
    problems.expect_equal(
        "physical_gpu_index",
        report.physical_gpu_index,
        first.physical_index,
        "gpus[0].physical_index",
    );
    problems.expect_equal(
        "physical_gpu_uuid",
        &report.physical_gpu_uuid,
        &first.uuid,
        "gpus[0].uuid",
    );
    problems.expect_equal(
        "physical_gpu_name",
        &report.physical_gpu_name,
        &first.name,
        "gpus[0].name",
    );
    problems.expect_equal(
        "total_memory_mib",
        report.total_memory_mib,
        first.total_memory_mib,
        "gpus[0].total_memory_mib",
    );
}

/// The masks must show the command the recorded GPUs, and stay within those that were inherited.
fn check_masks(report: &Report, problems: &mut Problems) {
    let (field, set) = match &report.masks {
        Some(record) => ("masks.set", record.set.clone()),
        None => ("cuda_visible_devices", masks_from_top_level(report)),
    };
    let cuda_mask = value_of(&set, masks::CUDA);
    problems.expect_equal(
        "cuda_visible_devices",
        report.cuda_visible_devices.as_deref(),
        cuda_mask,
        "masks.set",
    );
    if !shows_recorded_gpus(&set, report) {
        problems.add(field, describe(&report.gpus), describe_masks(&set), "gpus");
    }
    if let Some(record) = &report.masks
        && let Some(variable) = environment::escaped(&record.inherited, &set, &report.gpus)
    {
        let wanted = format!("room for {}", describe(&report.gpus));
        let found = format!("{variable}={}", record.inherited[variable]);
        problems.add("masks.inherited", wanted, found, "gpus");
    }
}

/// The masks that a report without `masks` implies.
fn masks_from_top_level(report: &Report) -> Masks {
    Masks::from([
        (masks::CUDA.into(), report.cuda_visible_devices.clone()),
        (masks::CUDA_ORDER.into(), Some("PCI_BUS_ID".into())),
    ])
}

fn value_of<'a>(set: &'a Masks, name: &str) -> Option<&'a str> {
    set.get(name)?.as_deref()
}

fn shows_recorded_gpus(set: &Masks, report: &Report) -> bool {
    if report.gpus.is_empty() {
        return value_of(set, masks::CUDA).is_none_or(str::is_empty);
    }
    let has_mask = [masks::CUDA, masks::ROCR, masks::HIP]
        .iter()
        .any(|name| value_of(set, name).is_some());
    // Only `visible_as = "keep"` starts a command with no mask at all.
    let may_lack_mask = report.policy.request.visible_as() == VisibleAs::Keep;
    // The masks of a confined command count only the cards that it can open.
    let gpus = match report.confined {
        None | Some(Confined::NothingToDeny) => report.gpus.clone(),
        Some(_) => renumbered(&Vec::from_iter(&report.gpus)),
    };
    environment::exposes(set, &gpus) && (has_mask || may_lack_mask)
}

/// The GPUs must be as many as the command was told, of one vendor, and each listed once.
fn check_gpus(gpus: &[Gpu], exported: &BTreeMap<String, String>, problems: &mut Problems) {
    if let Some(count) = exported.get("GPURUN_GPU_COUNT") {
        problems.expect_equal(
            "gpus.length",
            &gpus.len().to_string(),
            count,
            "exported.GPURUN_GPU_COUNT",
        );
    }
    if let Some(listed) = exported.get("GPURUN_UUIDS") {
        let uuids: Vec<&str> = gpus.iter().filter_map(|gpu| gpu.uuid.as_deref()).collect();
        problems.expect_equal("exported.GPURUN_UUIDS", listed, &uuids.join(","), "gpus");
    }
    let mut driver_indices = HashSet::new();
    let mut identities = HashSet::new();
    for (index, gpu) in gpus.iter().enumerate() {
        problems.expect_equal(
            &format!("gpus[{index}].vendor"),
            gpu.vendor,
            gpus[0].vendor,
            "gpus[0]",
        );
        if gpu.physical_index_source == Some(IndexSource::Driver) {
            let field = format!("gpus[{index}].physical_index");
            problems.expect_equal(
                &field,
                gpu.physical_index,
                Some(gpu.driver_index),
                "its driver_index",
            );
        }
        // AMD's partitions share a UUID and an address, so only their indices tell them apart.
        let has_own_uuid = gpu.vendor == Vendor::Nvidia && gpu.uuid.is_some();
        let address = gpu.pci_address.map(|address| address.to_string());
        let is_repeat = !driver_indices.insert(gpu.driver_index)
            || (has_own_uuid && !identities.insert((&gpu.uuid, address)));
        if is_repeat {
            let field = format!("gpus[{index}].uuid");
            let found = describe(std::slice::from_ref(gpu));
            problems.add(&field, "another GPU", found, "the GPUs before it");
        }
    }
}

/// The launch must have got what its own request asked for.
fn check_request(report: &Report, problems: &mut Problems) {
    const AGAINST: &str = "policy.request";
    let request = &report.policy.request;
    let gpus = &report.gpus;
    if gpus.is_empty() {
        let fell_back = request.fallback == Some(true)
            && matches!(report.device, Some(Device::Cpu | Device::Mps));
        if !fell_back {
            problems.add("gpus", "a GPU", "none", "the run was not a fallback");
        }
        return;
    }
    if let Some(device) = report.device {
        problems.expect_equal("device", device, Device::Cuda, "gpus");
    }
    let count = if request.per_rank() {
        let each = request.gpus_per_rank.unwrap_or(1);
        Some(Count::Between(each, each))
    } else {
        request.gpus
    };
    if let Some(count) = count
        && !count.allows(gpus.len())
    {
        problems.add(
            "gpus.length",
            count.to_string(),
            gpus.len().to_string(),
            AGAINST,
        );
    }
    if let Some(ids) = &request.device
        && (ids.len() != gpus.len() || !ids.iter().zip(gpus).all(|(id, gpu)| id.names(gpu)))
    {
        let wanted = format!("--device {}", join(ids, ","));
        problems.add("gpus", wanted, describe(gpus), AGAINST);
    }
    // A rank is exempt: it may join its siblings' share, and find some of it already in use.
    if let Some(size) = request.memory
        && report.rank.is_none()
        && let Some(gpu) = gpus
            .iter()
            .find(|gpu| gpu.available_mib().unwrap_or(0) < size.0)
    {
        let wanted = format!("at least {}", size.0);
        let found = or_unknown(gpu.available_mib());
        problems.add("gpus[].free_memory_mib", wanted, found, AGAINST);
    }
}

fn describe(gpus: &[Gpu]) -> String {
    if gpus.is_empty() {
        return "no GPU".into();
    }
    let each = gpus
        .iter()
        .map(|gpu| format!("{} ({})", gpu.label(), or_unknown(gpu.uuid.as_ref())));
    format!("GPU {}", join(each, ", "))
}

fn describe_masks(set: &Masks) -> String {
    let assignments: Vec<String> = set
        .iter()
        .filter_map(|(name, mask)| Some(format!("{name}={}", mask.as_ref()?)))
        .collect();
    if assignments.is_empty() {
        "no mask".into()
    } else {
        assignments.join(" ")
    }
}

/// The record of a watched run must agree with its launch.
fn check_run(run: &RunRecord, report: &Report, problems: &mut Problems) {
    if report.outcome != Outcome::Launched {
        let against = format!("the outcome is {}", report.outcome);
        return problems.add("run", "none", run.ending(), &against);
    }
    let state_of_ending = match (run.exit_code, &run.signal) {
        (None, None) => Some(RunState::Running),
        (Some(_), None) => Some(RunState::Exited),
        (None, Some(_)) => Some(RunState::Signalled),
        (Some(_), Some(_)) => None,
    };
    problems.expect_equal(
        "run.state",
        Some(run.state),
        state_of_ending,
        "run.exit_code and run.signal",
    );
    let watched: Vec<_> = run.gpus.iter().map(|usage| &usage.uuid).collect();
    let granted: Vec<_> = report.gpus.iter().map(|gpu| &gpu.uuid).collect();
    problems.expect_equal("run.gpus[].uuid", watched, granted, "gpus");
    if let Some(strays) = run.strayed_to.as_ref().filter(|strays| !strays.is_empty()) {
        let against = "the job ran on a GPU that it was not given";
        problems.add("run.strayed_to", "none", join(strays, ", "), against);
    }
}
