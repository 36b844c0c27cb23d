//! The list of what an anonymized report keeps. A field that is not here is dropped.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::Value;

use crate::text::json::extended;

/// What becomes of a kept value.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    /// A number, or a word of gpurun's or of the driver's.
    Keep,
    /// A sentence that can name anybody. Only the fact that there was one is kept.
    Blank,
    /// A stand-in with this prefix, here and wherever free text mentions the name.
    Name(&'static str),
    /// A stand-in that only shows which values are equal.
    Hide,
    /// Other hex digits in the same shape.
    HexId,
    /// Indices, UUIDs or their starts.
    GpuIds,
    /// It stays, with stand-ins for the names that any report states.
    FreeText,
    /// These four stay where everybody has the same, and are hidden otherwise.
    ProfileName,
    ProgramName,
    PackageName,
    PackageVersion,
}

use Treatment::*;

/// Each row has the path of an object, the names of some of its fields, and their treatment.
/// `*` is any key of a table.
#[rustfmt::skip]
const KEPT: &[(&str, &str, Treatment)] = &[
    ("", "schema_version outcome simulated physical_gpu_index physical_gpu_name total_memory_mib run_id parent_run_id \
          like time device driver_version cuda_version nvml_version rocm_version pid waited_ms bound_cpus cuda_checked confined \
          gpurun_version attached detached", Keep),
    ("", "hardware_profile", ProfileName),
    ("", "cuda_visible_devices physical_gpu_uuid", GpuIds),
    ("", "warnings claim_folder", Blank),
    ("", "user", Name("user-")),
    ("", "working_directory", Name("/work-")),
    ("", "command", FreeText),
    ("labels", "*", FreeText),
    ("error", "exit_code", Keep),
    ("error", "message", Blank),
    ("policy", "vendor allowed_device_names models single_gpu_per_process architecture min_total_memory driver_version \
                cuda_version ecc mig", Keep),
    ("policy", "profile", ProfileName),
    ("policy", "sha256", HexId),
    ("policy", "allowed_uuids", GpuIds),
    ("policy", "unset_env", Hide),
    ("policy.env", "*", Hide),
    ("policy.request", "gpus memory combined_memory allow_busy pack wait per_rank gpus_per_rank bind_cpus visible_as \
                        fallback workers headroom first_gpu_headroom check_cuda confine watch clean_up provenance", Keep),
    ("gpus", "vendor name physical_index physical_index_source driver_index minor pci_address architecture \
              total_memory_mib free_memory_mib used_memory_mib reserved_memory_mib graphics_memory_mib utilization \
              compute_mode ecc mig partition partition_mode fault_kind uncorrected_ecc_errors deferred_errors \
              retirement_pending remap_pending remap_failed fabric_failed throttled vbios_version power_limit_watts \
              max_sm_clock_mhz max_memory_clock_mhz application_sm_clock_mhz application_memory_clock_mhz sm_clock_mhz \
              numa_node local_cpus nvlink_peers pci_device_id pci_revision", Keep),
    ("gpus", "uuid", GpuIds),
    ("gpus", "xgmi_hive", HexId),
    ("gpus", "fault", Blank),
    ("gpus.host_memory", "total_mib available_mib", Keep),
    ("gpus.processes", "pid used_memory_mib graphics", Keep),
    ("gpus.processes", "name", ProgramName),
    ("gpus.drawing_clients", "pid used_memory_mib graphics", Keep),
    ("gpus.drawing_clients", "name", ProgramName),
    ("gpus.mig_instance", "index parent_name gpu_instance compute_instance", Keep),
    ("gpus.mig_instance", "parent_uuid legacy_uuid", GpuIds),
    ("passed_over", "vendor id name", Keep),
    ("passed_over", "uuid", GpuIds),
    ("passed_over", "reason", Blank),
    ("masks.inherited", "*", GpuIds),
    ("masks.set", "*", GpuIds),
    ("exported", "GPURUN_GPU_COUNT GPURUN_DEVICE GPURUN_DEVICES GPURUN_MAX_MEMORY", Keep),
    ("exported", "GPURUN_UUIDS", GpuIds),
    ("variables", "CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS CUDA_FORCE_PTX_JIT CUDA_LAUNCH_BLOCKING \
                   CUDA_MPS_ACTIVE_THREAD_PERCENTAGE HIPBLASLT_ALLOW_TF32 HSA_XNACK JAX_DEFAULT_MATMUL_PRECISION \
                   JAX_ENABLE_X64 JAX_PLATFORMS MIOPEN_FIND_MODE MKL_CBWR MKL_NUM_THREADS NCCL_ALGO NCCL_IB_DISABLE \
                   NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_PROTO NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS OPENBLAS_NUM_THREADS \
                   PYTHONHASHSEED PYTORCH_ALLOC_CONF PYTORCH_CUDA_ALLOC_CONF PYTORCH_ENABLE_MPS_FALLBACK \
                   PYTORCH_HIP_ALLOC_CONF PYTORCH_TUNABLEOP_ENABLED TF_CUDNN_DETERMINISTIC TF_DETERMINISTIC_OPS \
                   TF_ENABLE_ONEDNN_OPTS TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", Keep),
    ("variables", "*", Hide),
    ("host", "os architecture cpu cpu_count memory_mib", Keep),
    ("host", "name", Name("host-")),
    ("host", "kernel distribution", Hide),
    ("job", "scheduler step array_task restart_count granted_gpus shards mps_percent", Keep),
    ("job", "id array_id", Name("id-")),
    ("job", "node", Name("host-")),
    ("job", "cluster", Name("cluster-")),
    ("job", "account", Name("account-")),
    ("job", "partition", Name("partition-")),
    ("rank", "local global size variable restart_count", Keep),
    ("rank", "launcher_id", Name("id-")),
    ("code", "dirty", Keep),
    ("code", "commit diff_sha256", HexId),
    ("code", "repository", Name("/work-")),
    ("software", "executable", Hide),
    ("software.container", "runtime", Keep),
    ("software.container", "image", Hide),
    ("software.variables", "LD_LIBRARY_PATH LD_PRELOAD LOADEDMODULES", Hide),
    ("software.python_packages", "*", PackageVersion),
    ("run", "state exit_code signal interrupted_by last_seen seconds cpu_seconds peak_rss_mib", Keep),
    ("run", "strayed_to", GpuIds),
    ("run", "warnings", Blank),
    ("run.left_running", "pid", Keep),
    ("run.left_running", "name", Hide),
    ("run.libraries", "name", Keep),
    ("run.libraries", "path", Hide),
    ("run.libraries", "version", PackageVersion),
    ("run.libraries", "build_id", HexId),
    ("run.gpus", "used peak_memory_mib mean_utilization energy_joules shared xids lost throttled_seconds", Keep),
    ("run.gpus", "uuid", GpuIds),
    ("run.gpus.series", "step_seconds memory_mib utilization", Keep),
];

/// By dotted path. An object on the way to a kept field has `None`.
static TREATMENTS: LazyLock<HashMap<String, Option<Treatment>>> = LazyLock::new(|| {
    let mut treatments = HashMap::new();
    for &(object, names, treatment) in KEPT {
        let outer = object.split('.').next().unwrap_or_default();
        treatments.extend([(outer.into(), None), (object.into(), None)]);
        for name in names.split_whitespace() {
            treatments.insert(extended(object, name), Some(treatment));
        }
    }
    treatments
});

/// The treatment of a table's keys. Those of the other tables are variables that gpurun chose.
fn treatment_of_keys(table: &str) -> Treatment {
    match table {
        "labels" => FreeText,
        "policy.env" => Hide,
        "software.python_packages" => PackageName,
        _ => Keep,
    }
}

/// What is kept of a report, with each text as `treat` gives it.
pub fn kept(report: &Value, treat: &mut impl FnMut(Treatment, &str) -> String) -> Value {
    kept_at("", None, report, treat)
}

fn kept_at(
    path: &str,
    treatment: Option<Treatment>,
    value: &Value,
    treat: &mut impl FnMut(Treatment, &str) -> String,
) -> Value {
    match (value, treatment) {
        (Value::Array(items), _) => (items.iter())
            .map(|item| kept_at(path, treatment, item, treat))
            .collect(),
        (Value::Object(fields), None) => {
            let fields = fields.iter().filter_map(|(key, inner)| {
                let path_of = |key| TREATMENTS.get_key_value(&extended(path, key));
                let (inner_path, &treatment) = path_of(key).or_else(|| path_of("*"))?;
                let key = treat(treatment_of_keys(path), key);
                Some((key, kept_at(inner_path, treatment, inner, treat)))
            });
            fields.collect()
        }
        // This is a `Text` that is not UTF-8. Its exact bytes would give the names away again.
        (Value::Object(_), Some(_)) => kept_at(path, treatment, &value["text"], treat),
        (Value::String(text), Some(treatment)) => treat(treatment, text).into(),
        (_, Some(_)) => value.clone(),
        (_, None) => Value::Null,
    }
}
