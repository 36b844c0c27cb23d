//! The real binary on NVIDIA's real libnvidia-ml, nvidia-smi and libcuda, and on AMD's real ROCr, over made-up
//! kernel drivers. It needs root on Debian 12 with the package `rocminfo`, and on its first run downloads NVIDIA's
//! packages into `target/tmp`:
//!
//!     cargo test --test nvidia -- --ignored

#[path = "../rig/mod.rs"]
mod rig;

mod amd;
mod confine;
mod cuda;
mod cuda_masks;
mod differential;
mod host;
mod launching;
mod witnesses;
