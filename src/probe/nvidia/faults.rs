//! Telling a broken card from a query that merely failed.
//!
//! A query that fails leaves its value unknown. Only the errors here say more than that.

use std::sync::Mutex;

use nvml_wrapper::error::NvmlError;

use super::raw;
use crate::gpu::{FaultKind, Gpu};

/// Reads the results of one round of queries to a card, and keeps what their errors say of it.
#[derive(Default)]
pub struct FaultLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    fault: Option<(FaultKind, String)>,
    /// The basic queries that gave "unknown error".
    unknown: Vec<&'static str>,
    /// One of them was a query that every working card answers.
    essential_unknown: bool,
}

impl FaultLog {
    /// For a query that says nothing by failing, unless its error names a fault.
    pub fn optional<T>(&self, result: Result<T, NvmlError>) -> Option<T> {
        match &result {
            Err(error @ NvmlError::GpuLost) => self.lost(error),
            Err(NvmlError::ResetRequired) => self.record(
                FaultKind::NeedsReset,
                "needs a reset (NVML error 16)".into(),
            ),
            _ => {}
        }
        result.ok()
    }

    /// For a query that some healthy cards fail, such as a laptop's load. Two failing is a fault.
    pub fn basic<T>(&self, what: &'static str, result: Result<T, NvmlError>) -> Option<T> {
        if matches!(result, Err(NvmlError::Unknown))
            && let Ok(mut entries) = self.0.lock()
        {
            entries.unknown.push(what);
        }
        self.optional(result)
    }

    /// For a query that no working card answers with "unknown error".
    pub fn essential<T>(&self, what: &'static str, result: Result<T, NvmlError>) -> Option<T> {
        if matches!(result, Err(NvmlError::Unknown))
            && let Ok(mut entries) = self.0.lock()
        {
            entries.essential_unknown = true;
        }
        self.basic(what, result)
    }

    pub fn lost(&self, error: &NvmlError) {
        self.record(FaultKind::Lost, format!("lost: {}", raw::describe(error)));
    }

    pub fn record(&self, kind: FaultKind, cause: String) {
        if let Ok(mut entries) = self.0.lock() {
            entries.fault.get_or_insert((kind, cause));
        }
    }

    /// Marks the card, or each of its MIG instances, with the fault if there was one.
    pub fn apply_to(self, gpus: &mut [Gpu]) {
        if let Some((kind, cause)) = self.0.into_inner().ok().and_then(Entries::into_fault) {
            for gpu in gpus {
                gpu.set_fault(kind, cause.clone());
            }
        }
    }
}

impl Entries {
    fn into_fault(self) -> Option<(FaultKind, String)> {
        if self.fault.is_some() || (!self.essential_unknown && self.unknown.len() < 2) {
            return self.fault;
        }
        let cause = format!(
            "broken: it answers with {} for its {}",
            raw::describe(&NvmlError::Unknown),
            self.unknown.join(", ")
        );
        Some((FaultKind::UnknownError, cause))
    }
}
