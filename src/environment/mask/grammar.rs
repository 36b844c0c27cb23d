//! The grammar that the dialects share: a list of entries, each of which names one GPU.

use std::fmt;

use crate::environment::Environment;
use crate::gpu::GpuPosition;
use crate::text::{clip, counted, printable};

/// A mask variable that is set.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    pub variable: &'static str,
    pub value: String,
}

impl Mask {
    pub fn read(env: &Environment, variable: &'static str) -> Option<Self> {
        Some(Self {
            variable,
            value: env.get(variable)?.into(),
        })
    }

    /// Resolves each entry to a GPU, none twice. `resolve` says what is wrong with a bad entry.
    pub fn resolve(
        &self,
        resolve: impl Fn(&str) -> Result<GpuPosition, String>,
    ) -> Result<Vec<GpuPosition>, MaskError> {
        let mut gpus = Vec::new();
        for entry in entries(&self.value) {
            match resolve(entry) {
                Ok(gpu) if !gpus.contains(&gpu) => gpus.push(gpu),
                Ok(_) => return Err(self.malformed(format!("{entry:?} names a GPU a second time"))),
                Err(cause) => return Err(self.malformed(format!("{entry:?} {cause}"))),
            }
        }
        Ok(gpus)
    }

    pub fn malformed(&self, cause: String) -> MaskError {
        MaskError {
            mask: self.clone(),
            cause,
            advice: "the runtime would ignore part of it, or find no GPU; list each GPU once, as in 0,2, or unset it",
        }
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}={}",
            self.variable,
            printable(&clip(&self.value, 100))
        )
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{}=\"{}\" is malformed: {}\n{advice}",
    .mask.variable,
    printable(&clip(&.mask.value, 200)),
    printable(&clip(.cause, 400))
)]
pub struct MaskError {
    pub(super) mask: Mask,
    pub(in crate::environment) cause: String,
    pub(super) advice: &'static str,
}

pub fn means_none(mask: &str) -> bool {
    matches!(mask, "" | "-1" | "NoDevFiles")
}

/// A mask's entries. One trailing comma, as shell loops leave, loses nothing in any runtime.
pub fn entries(mask: &str) -> impl Iterator<Item = &str> {
    mask.strip_suffix(',').unwrap_or(mask).split(',')
}

/// The GPU that an integer entry means. `counted_by` and `renumbered` only word the error.
pub fn nth(
    gpus: &[GpuPosition],
    index: u32,
    counted_by: &str,
    renumbered: bool,
) -> Result<GpuPosition, String> {
    gpus.get(index as usize).copied().ok_or_else(|| {
        let why = if renumbered || gpus.len() == 1 {
            " (a container or cgroup renumbers its GPUs from 0)"
        } else {
            ""
        };
        let count = counted(gpus.len(), "GPU");
        format!("is out of range: {counted_by} {count}, numbered from 0{why}")
    })
}

/// The one GPU that a UUID prefix means.
pub fn only_match(matches: &[GpuPosition]) -> Result<GpuPosition, String> {
    match matches {
        [gpu] => Ok(*gpu),
        [] => Err("matches no GPU here".into()),
        _ => Err("is ambiguous: it matches several GPUs".into()),
    }
}
