//! What differs between two runs, and whether it could change their results.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::gpu::{Driver, Gpu};
use crate::report::Report;
use crate::text::json::{tree, words};

#[derive(Debug, Serialize)]
pub struct Change {
    pub field: String,
    pub a: String,
    pub b: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    /// These could change results.
    pub differences: Vec<Change>,
    /// These tell the runs apart, and should not.
    pub notes: Vec<Change>,
}

const GPU_KIND: &[&str] = &[
    "vendor",
    "name",
    "architecture",
    "ecc",
    "mig",
    "partition_mode",
    "power_limit_watts",
    "max_sm_clock_mhz",
    "max_memory_clock_mhz",
    "application_sm_clock_mhz",
    "application_memory_clock_mhz",
];
/// Two cards of one kind can differ in any of these, total memory included.
const GPU_IDENTITY: &[&str] = &[
    "uuid",
    "physical_index",
    "total_memory_mib",
    "vbios_version",
];
/// The parts of a policy that say where it was found, or which card and when, rather than what kind.
const INCIDENTAL: &[&str] = &[
    "source",
    "sha256",
    "description",
    "request.device",
    "request.wait",
    "request.visible_as",
    "request.check_cuda",
    "request.ignore_processes",
];

impl Comparison {
    pub fn of_reports(a: &Report, b: &Report) -> Self {
        let mut comparison = Self::of_hardware((&a.gpus, &a.driver()), (&b.gpus, &b.driver()));
        let (a, b) = (tree(a), tree(b));
        for field in ["outcome", "simulated", "device", "rocm_version"] {
            comparison
                .differences
                .extend(change(field, &a[field], &b[field]));
        }
        compare_maps(
            "variables",
            &a["variables"],
            &b["variables"],
            &mut comparison.differences,
        );
        let mut policy = Vec::new();
        compare_maps("policy", &a["policy"], &b["policy"], &mut policy);
        let is_incidental =
            |change: &Change| INCIDENTAL.contains(&&change.field["policy.".len()..]);
        let (notes, differences): (Vec<_>, Vec<_>) = policy.into_iter().partition(is_incidental);
        comparison.differences.extend(differences);
        comparison
            .notes
            .extend(change("host.name", &a["host"]["name"], &b["host"]["name"]));
        comparison.notes.extend(notes);
        comparison.notes.extend(change(
            "gpurun_version",
            &a["gpurun_version"],
            &b["gpurun_version"],
        ));
        let command = |report: &Value| {
            crate::text::join(
                report["command"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(words),
                " ",
            )
            .into()
        };
        comparison
            .notes
            .extend(change("command", &command(&a), &command(&b)));
        comparison
    }

    pub fn of_hardware(a: (&[Gpu], &Driver), b: (&[Gpu], &Driver)) -> Self {
        let mut comparison = Self::default();
        comparison
            .differences
            .extend(change("gpus.length", &a.0.len().into(), &b.0.len().into()));
        for (at, (gpu_a, gpu_b)) in a.0.iter().zip(b.0).enumerate() {
            let (tree_a, tree_b) = (tree(gpu_a), tree(gpu_b));
            let compare = |&field: &&str| {
                change(
                    &format!("gpus[{at}].{field}"),
                    &tree_a[field],
                    &tree_b[field],
                )
            };
            // Drivers differ on the brand before a name, which makes no other card of it.
            let same_model = crate::gpu::is_same_name(gpu_a.name.as_deref(), gpu_b.name.as_deref());
            let kind = GPU_KIND
                .iter()
                .filter(|&&field| field != "name" || !same_model);
            comparison.differences.extend(kind.filter_map(compare));
            comparison
                .notes
                .extend(GPU_IDENTITY.iter().filter_map(compare));
        }
        comparison.differences.extend(change(
            "driver_version",
            &tree(&a.1.version),
            &tree(&b.1.version),
        ));
        comparison.differences.extend(change(
            "cuda_version",
            &tree(&a.1.cuda_version),
            &tree(&b.1.cuda_version),
        ));
        comparison
    }

    /// Without the changes in which one side says nothing.
    pub fn where_known(mut self) -> Self {
        let unknown = words(&Value::Null);
        for changes in [&mut self.differences, &mut self.notes] {
            changes.retain(|change| change.a != unknown && change.b != unknown);
        }
        self
    }
}

fn change(field: &str, a: &Value, b: &Value) -> Option<Change> {
    (a != b).then(|| Change {
        field: field.into(),
        a: words(a),
        b: words(b),
    })
}

/// Compares objects key by key, and the objects inside them too.
fn compare_maps(path: &str, a: &Value, b: &Value, changes: &mut Vec<Change>) {
    if !a.is_object() && !b.is_object() {
        let or_unset = |value: &Value| {
            if value.is_null() {
                "unset".into()
            } else {
                words(value)
            }
        };
        return changes.extend((a != b).then(|| Change {
            field: path.into(),
            a: or_unset(a),
            b: or_unset(b),
        }));
    }
    if [a, b]
        .iter()
        .any(|side| !side.is_object() && !side.is_null())
    {
        return changes.extend(change(path, a, b));
    }
    let keys: BTreeSet<&String> = [a, b]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|map| map.keys())
        .collect();
    for key in keys {
        compare_maps(&format!("{path}.{key}"), &a[key], &b[key], changes);
    }
}
