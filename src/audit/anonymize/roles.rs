//! What each text in a report is, as far as anonymity goes.

use super::stand_ins::SHORTEST_DISTINCTIVE;
use crate::policy::builtin;

/// A path that `role_of` does not know is `Prose`, so that a field of a later release is searched.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Host,
    User,
    /// An id that a scheduler gave, or the name of a cluster or an account.
    Name(&'static str),
    /// A partition or a queue, whose name can be a lab's or an everyday word.
    Partition,
    /// A commit, or another id in hex.
    HexId,
    /// UUIDs or their starts, perhaps among indices.
    GpuIds,
    WorkingFolder,
    /// A sentence of gpurun's, or a setting of the site's. It can name the holders of other GPUs
    /// or a lab, which no report lists.
    Message,
    /// gpurun's or the driver's own word. A user called "nvidia" must not change a GPU's vendor.
    Vocabulary,
    /// Anything else, in which names are replaced where they occur.
    Prose,
}

/// `path` is dotted, with no numbers of items.
pub fn role_of(path: &str) -> Role {
    match path {
        "host.name" | "job.node" => Role::Host,
        "user" => Role::User,
        "job.id" | "job.array_id" | "rank.launcher_id" => Role::Name("id-"),
        "job.cluster" => Role::Name("cluster-"),
        "job.account" => Role::Name("account-"),
        "job.partition" => Role::Partition,
        "code.commit" | "code.diff_sha256" | "policy.sha256" | "host_file.sha256"
        | "gpus.xgmi_hive" => Role::HexId,
        "working_directory" | "working_directory.text" => Role::WorkingFolder,
        "warnings" | "run.warnings" | "error.message" | "passed_over.reason" => Role::Message,
        "host_file.source"
        | "host_file.ignore_processes"
        | "claim_folder"
        | "claim_folder.text" => Role::Message,
        "cuda_visible_devices"
        | "exported.GPURUN_UUIDS"
        | "policy.request.device"
        | "policy.allowed_uuids"
        | "run.strayed_to" => Role::GpuIds,
        "masks.set.CUDA_DEVICE_ORDER" | "masks.inherited.CUDA_DEVICE_ORDER" => Role::Vocabulary,
        _ if path.starts_with("masks.") || is_uuid_field(path) => Role::GpuIds,
        _ if is_within_any(path, &PROSE_AMONG_VOCABULARY) => Role::Prose,
        _ if is_within_any(path, &VOCABULARY) => Role::Vocabulary,
        _ => Role::Prose,
    }
}

const VOCABULARY: [&str; 32] = [
    "outcome",
    "physical_gpu_index",
    "physical_gpu_name",
    "total_memory_mib",
    "run_id",
    "parent_run_id",
    "like",
    "time",
    "device",
    "driver_version",
    "cuda_version",
    "nvml_version",
    "rocm_version",
    "gpurun_version",
    "bound_cpus",
    "rank",
    "run",
    "gpus",
    "passed_over",
    "exported.GPURUN_DEVICE",
    "exported.GPURUN_DEVICES",
    "host.os",
    "host.architecture",
    "job.scheduler",
    "policy.vendor",
    "policy.allowed_device_names",
    "policy.models",
    "policy.architecture",
    "policy.min_total_memory",
    "policy.driver_version",
    "policy.cuda_version",
    "policy.request",
];

const PROSE_AMONG_VOCABULARY: [&str; 5] = [
    "gpus.processes",
    "gpus.fault",
    "gpus.name_source",
    "gpus.unreadable",
    "policy.request.ignore_processes",
];

/// The tables whose keys are the user's, and so are prose too.
pub const TABLES: [&str; 3] = ["labels", "policy.env", "software.python_packages"];

fn is_uuid_field(path: &str) -> bool {
    path.ends_with("uuid") && !is_within_any(path, &TABLES)
}

fn is_within_any(path: &str, outer_paths: &[&str]) -> bool {
    outer_paths.iter().any(|outer| {
        let rest = path.strip_prefix(outer);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    })
}

/// Whether a partition's name would point to a site wherever it occurs. One called "batch" must
/// not change `--batch-size`, nor one called "a100" the name of a profile.
pub fn is_telling_partition(name: &str) -> bool {
    const EVERYDAY: &str = "batch compute debug default devel general interactive large medium \
                            normal shared short small standard train";
    let profiles = builtin::PROFILES.iter().map(|(profile, _)| *profile);
    let mut common = EVERYDAY.split(' ').chain(profiles);
    name.len() >= SHORTEST_DISTINCTIVE && !common.any(|word| word.eq_ignore_ascii_case(name))
}
