//! A launch's labels, as its claim shows them to every user of the machine.

use std::collections::BTreeMap;

use crate::report::secrets::mask_value;
use crate::text::{clip, json};

/// In JSON. With this, even a claim on 64 GPUs stays within one page of 4 kB.
const MOST_BYTES: usize = 768;

/// Redacted as in the report, and as many as fit.
pub fn for_claim(labels: &[(String, String)]) -> BTreeMap<String, String> {
    // Of two with one key the later counts, as in the report.
    let distinct: BTreeMap<&String, &String> =
        labels.iter().map(|(key, value)| (key, value)).collect();
    let mut kept = BTreeMap::new();
    let mut room = MOST_BYTES;
    for (key, value) in distinct {
        // Masked first: a secret that had been cut short might not be recognized.
        let label = (clip(key, 40), clip(&mask_value(key, value), 120));
        if let Some(left) = room.checked_sub(json::tree(&label).to_string().len()) {
            room = left;
            kept.insert(label.0, label.1);
        }
    }
    kept
}
