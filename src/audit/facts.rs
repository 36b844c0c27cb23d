//! The fields of a run that `report diff` compares, and how much each weighs.
//!
//! Each function here takes its struct apart without `..`. A new field therefore does not compile
//! until it is either listed as a fact or set aside with `_`, under the reason.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::gpu::Gpu;
use crate::policy::Weight::{self, Difference, Note};
use crate::policy::{Policy, REQUEST_KEYS};
use crate::report::Report;
use crate::text::join;
use crate::text::json::{tree, words};

/// One field of one run.
pub struct Fact {
    pub field: &'static str,
    pub value: Value,
    pub comparison: Compare,
}

/// How a fact of one run is held against the same fact of another.
#[derive(Clone, Copy)]
pub enum Compare {
    /// As one value, in which `null` means unknown.
    Whole(Weight),
    /// As a table, entry by entry, in which a missing entry means unset.
    ByEntry(Weight),
    /// A difference, entry by entry, but only if both runs recorded it.
    WhereRecorded,
    /// A difference, unless the two names are spellings of one.
    AsModelName,
    /// A difference if it makes two models of cards with one name, and otherwise a note.
    AsModelMemory,
}

impl Fact {
    pub fn can_be_a_difference(&self) -> bool {
        !matches!(
            self.comparison,
            Compare::Whole(Note) | Compare::ByEntry(Note)
        )
    }
}

fn fact(field: &'static str, value: &impl Serialize, comparison: Compare) -> Fact {
    Fact {
        field,
        value: tree(value),
        comparison,
    }
}

fn difference(field: &'static str, value: &impl Serialize) -> Fact {
    fact(field, value, Compare::Whole(Difference))
}

fn note(field: &'static str, value: &impl Serialize) -> Fact {
    fact(field, value, Compare::Whole(Note))
}

pub fn of_gpu(gpu: &Gpu) -> Vec<Fact> {
    let Gpu {
        vendor,
        name,
        architecture,
        ecc,
        mig,
        partition_mode,
        power_limit_watts,
        max_sm_clock_mhz,
        max_memory_clock_mhz,
        application_sm_clock_mhz,
        application_memory_clock_mhz,
        uuid,
        physical_index,
        total_memory_mib,
        vbios_version,
        // Where the card sits and how it was identified. `uuid` and `name` already tell cards apart.
        physical_index_source: _,
        driver_index: _,
        minor: _,
        pci_address: _,
        mig_instance: _,
        partition: _,
        numa_node: _,
        local_cpus: _,
        nvlink_peers: _,
        xgmi_hive: _,
        pci_device_id: _,
        pci_revision: _,
        name_source: _,
        unreadable: _,
        // Its state at the moment of the launch.
        free_memory_mib: _,
        used_memory_mib: _,
        reserved_memory_mib: _,
        graphics_memory_mib: _,
        host_memory: _,
        utilization: _,
        processes: _,
        compute_mode: _,
        sm_clock_mhz: _,
        // Its health. `verify` fails a run on a broken GPU, through `Rules::violations`.
        fault: _,
        fault_kind: _,
        uncorrected_ecc_errors: _,
        deferred_errors: _,
        retirement_pending: _,
        fabric_failed: _,
        remap_pending: _,
        remap_failed: _,
        throttled: _,
    } = gpu;
    vec![
        difference("vendor", vendor),
        fact("name", name, Compare::AsModelName),
        difference("architecture", architecture),
        difference("ecc", ecc),
        difference("mig", mig),
        difference("partition_mode", partition_mode),
        difference("power_limit_watts", power_limit_watts),
        difference("max_sm_clock_mhz", max_sm_clock_mhz),
        difference("max_memory_clock_mhz", max_memory_clock_mhz),
        difference("application_sm_clock_mhz", application_sm_clock_mhz),
        difference("application_memory_clock_mhz", application_memory_clock_mhz),
        note("uuid", uuid),
        note("physical_index", physical_index),
        fact("total_memory_mib", total_memory_mib, Compare::AsModelMemory),
        note("vbios_version", vbios_version),
    ]
}

/// The facts of a run other than its GPUs and its driver.
pub fn of_report(report: &Report) -> Vec<Fact> {
    let Report {
        outcome,
        simulated,
        device,
        rocm_version,
        variables,
        policy,
        host,
        gpurun_version,
        command,
        code,
        software,
        job,
        // The hardware, which `Comparison::of_hardware` compares.
        gpus: _,
        driver_version: _,
        cuda_version: _,
        // These follow from the GPUs, the driver and the policy.
        hardware_profile: _,
        cuda_visible_devices: _,
        physical_gpu_index: _,
        physical_gpu_uuid: _,
        physical_gpu_name: _,
        total_memory_mib: _,
        nvml_version: _,
        masks: _,
        exported: _,
        bound_cpus: _,
        cuda_checked: _,
        // When, where and by whom it was launched, which two runs of one experiment need not share.
        schema_version: _,
        run_id: _,
        time: _,
        warnings: _,
        error: _,
        passed_over: _,
        working_directory: _,
        labels: _,
        user: _,
        uid: _,
        pid: _,
        rank: _,
        like: _,
        parent_run_id: _,
        anonymized: _,
        waited_ms: _,
        claim_folder: _,
        host_file: _,
        attached: _,
        // How it went, which is a result and not a condition.
        run: _,
    } = report;
    let command_line = join(command.iter().map(|word| words(&tree(word))), " ");
    vec![
        difference("outcome", outcome),
        difference("simulated", simulated),
        difference("device", device),
        difference("rocm_version", rocm_version),
        fact("variables", variables, Compare::ByEntry(Difference)),
        fact("code", code, Compare::WhereRecorded),
        fact(
            "software.python_packages",
            &report.python_packages(),
            Compare::WhereRecorded,
        ),
        note(
            "software.executable",
            &software.as_ref().map(|it| &it.executable),
        ),
        note("job.shards", &job.as_ref().and_then(|job| job.shards)),
        note(
            "job.mps_percent",
            &job.as_ref().and_then(|job| job.mps_percent),
        ),
        note("host.name", &host.name),
        note("host.cpu", &host.cpu),
        note("host.distribution", &host.distribution),
        fact(
            "policy",
            &part_of_policy(policy, Difference),
            Compare::ByEntry(Difference),
        ),
        fact(
            "policy",
            &part_of_policy(policy, Note),
            Compare::ByEntry(Note),
        ),
        note("gpurun_version", gpurun_version),
        note("command", &command_line),
    ]
}

/// The entries of a policy that have this weight. Every rule is a difference, and each request key
/// declares its own weight.
fn part_of_policy(policy: &Policy, weight: Weight) -> Value {
    let Policy {
        profile,
        source,
        sha256,
        description,
        rules,
        request,
        env,
        unset_env,
        unknown_rules,
    } = policy;
    let mut part = match weight {
        Note => json!({"source": source, "sha256": sha256, "description": description}),
        Difference => {
            let mut part = tree(rules);
            for (rule, value) in unknown_rules {
                part[rule] = value.clone();
            }
            part["profile"] = tree(profile);
            part["env"] = tree(env);
            if !unset_env.is_empty() {
                part["unset_env"] = tree(unset_env);
            }
            part
        }
    };
    let request = tree(request);
    let keys = REQUEST_KEYS.iter().filter(|key| key.in_diff == weight);
    let entries: Map<String, Value> = keys
        .map(|key| (key.name.into(), request[key.name].clone()))
        .collect();
    part["request"] = entries.into();
    part
}
