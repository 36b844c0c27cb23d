//! Keeping equal values once. Thousands of runs have one list of packages, which is most of a report.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use serde::Serialize;

/// Values by their fingerprints.
pub struct Interner<T>(HashMap<u64, Rc<T>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Interner<T> {
    /// The first value that was given with this fingerprint.
    pub fn share(&mut self, fingerprint: u64, value: T) -> Rc<T> {
        let shared = self.0.entry(fingerprint);
        shared.or_insert_with(|| Rc::new(value)).clone()
    }
}

/// A number that stands for a value within one run of gpurun.
pub fn fingerprint(value: &impl Serialize) -> u64 {
    let mut hasher = DefaultHasher::new();
    serde_json::to_vec(value).ok().hash(&mut hasher);
    hasher.finish()
}
