//! The real binary on NVIDIA's real libnvidia-ml, nvidia-smi and libcuda, over a made-up kernel driver.
//! It needs root on Debian 12, and on its first run downloads NVIDIA's packages into `target/tmp`:
//!
//!     cargo test --test nvidia -- --ignored

#[path = "../rig/mod.rs"]
mod rig;

mod host;
mod launching;
mod witnesses;
