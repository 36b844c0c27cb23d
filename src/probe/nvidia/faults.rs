//! Telling a broken card from a query that merely failed.
//!
//! A query that fails leaves its value unknown. Only the errors here say more than that.

use nvml_wrapper::error::NvmlError;

use super::raw;
use crate::gpu::{FaultKind, Gpu};

/// Reads the results of one round of queries to a card, and keeps what their errors say of it.
#[derive(Default)]
pub struct FaultLog {
    fault: Option<(FaultKind, String)>,
    /// The basic queries that gave "unknown error".
    unknown: Vec<&'static str>,
    /// One of them was a query that every working card answers.
    has_essential_unknown: bool,
}

impl FaultLog {
    /// For a query that says nothing by failing, unless its error names a fault.
    pub fn optional<T>(&mut self, result: Result<T, NvmlError>) -> Option<T> {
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
    pub fn basic<T>(&mut self, what: &'static str, result: Result<T, NvmlError>) -> Option<T> {
        if matches!(result, Err(NvmlError::Unknown)) && !self.unknown.contains(&what) {
            self.unknown.push(what);
        }
        self.optional(result)
    }

    /// For a query that no working card answers with "unknown error".
    pub fn essential<T>(&mut self, what: &'static str, result: Result<T, NvmlError>) -> Option<T> {
        self.has_essential_unknown |= matches!(result, Err(NvmlError::Unknown));
        self.basic(what, result)
    }

    pub fn lost(&mut self, error: &NvmlError) {
        self.record(FaultKind::Lost, format!("lost: {}", raw::describe(error)));
    }

    pub fn record(&mut self, kind: FaultKind, cause: String) {
        self.fault.get_or_insert((kind, cause));
    }

    /// Marks the card, or each of its MIG instances, with the fault if there was one.
    pub fn apply_to(mut self, gpus: &mut [Gpu]) {
        if self.has_essential_unknown || self.unknown.len() >= 2 {
            let cause = format!(
                "broken: it answers with {} for its {}",
                raw::describe(&NvmlError::Unknown),
                self.unknown.join(", ")
            );
            self.record(FaultKind::UnknownError, cause);
        }
        if let Some((kind, cause)) = self.fault {
            for gpu in gpus {
                gpu.set_fault(kind, cause.clone());
            }
        }
    }
}
