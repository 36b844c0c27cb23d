//! The only variables that a report records. The rest of an environment is full of secrets.

/// They say where the job was put, and differ from run to run. Recorded beside the inherited masks.
pub const PLACEMENT: &[&str] = &[
    crate::gpu::masks::CONTAINER,
    "CUDA_VISIBLE_DEVICES_ORIG",
    "SGE_GPU",
    "SGE_HGR_GPU",
    "SGE_HGR_gpu",
    "SGE_HGR_gpu_card",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "ZE_AFFINITY_MASK",
    "_CONDOR_AssignedGPUs",
];

/// gpurun sets them to describe the grant.
pub const GRANT: &[&str] = &[
    "GPURUN_GPU_COUNT",
    "GPURUN_DEVICE",
    "GPURUN_DEVICES",
    "GPURUN_MAX_MEMORY",
    "GPURUN_UUIDS",
];

/// They can change a run's numbers, or how much of a GPU it gets.
pub const NUMERICS: &[&str] = &[
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
    "HIPBLASLT_ALLOW_TF32",
    "HSA_CU_MASK",
    "HSA_XNACK",
    "JAX_DEFAULT_MATMUL_PRECISION",
    "JAX_ENABLE_X64",
    "JAX_PLATFORMS",
    "MIOPEN_FIND_MODE",
    "MKL_CBWR",
    "MKL_NUM_THREADS",
    "NCCL_ALGO",
    "NCCL_IB_DISABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_PROTO",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTHONHASHSEED",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ENABLE_MPS_FALLBACK",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_TUNABLEOP_ENABLED",
    "ROC_GLOBAL_CU_MASK",
    "TF_CUDNN_DETERMINISTIC",
    "TF_DETERMINISTIC_OPS",
    "TF_ENABLE_ONEDNN_OPTS",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "XLA_FLAGS",
];

pub fn affects_numerics(name: &str) -> bool {
    // This one also comes with a node's number appended.
    NUMERICS.contains(&name) || name.starts_with("HSA_OVERRIDE_GFX_VERSION")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_guide_lists_each() {
        let guide = include_str!("../../docs/reports.md");
        assert_eq!(
            super::NUMERICS
                .iter()
                .find(|name| !guide.contains(&format!("`{name}`"))),
            None
        );
    }
}
