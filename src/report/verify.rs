//! Whether a report holds up. No check takes its expected value from the field that it checks.

use std::fmt;

use serde::Serialize;

use super::{Document, Kind, Outcome, Report};
use crate::environment::{self, Device, Masks};
use crate::gpu::{Gpu, IndexSource, is_whole_uuid};
use crate::policy::{Policy, VisibleAs, masks};
use crate::text::{clip, join, json, or_unknown, printable};

/// What the auditor asks.
pub struct Standard {
    pub profile: Option<Policy>,
    pub allow_simulated: bool,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Problem {
    pub field: String,
    pub wanted: String,
    pub found: String,
    /// What the wanted value comes from.
    pub against: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, wanted, found, against } = self;
        let line = format!("{field}: wanted {}, found {} ({against})", clip(wanted, 300), clip(found, 400));
        f.write_str(&printable(&line))
    }
}

#[derive(Debug)]
pub enum Verdict {
    /// With no problems, it passed. A launch comes with its report, for the summary.
    Judged(Vec<Problem>, Option<Box<Report>>),
    NotLaunched(Outcome),
    NotAReport,
}

impl Standard {
    /// A file that the auditor `named` must be a launch's report. A folder may hold anything.
    pub fn judge(&self, document: Document, named: bool) -> Verdict {
        let mut problems = Problems(Vec::new());
        match document {
            Document::Other(_) if !named => return Verdict::NotAReport,
            Document::Damaged(cause) | Document::Other(cause) => {
                problems.add("file", "a whole report", format!("that {cause}"), "unreadable");
            }
            Document::Report(report, _) if report.outcome != Outcome::Launched => {
                if !named {
                    return Verdict::NotLaunched(report.outcome);
                }
                problems.add("outcome", "launched", report.outcome.name(), "the command did not run");
            }
            Document::Report(report, kind) => {
                self.check_launch(&report, kind, &mut problems);
                return Verdict::Judged(problems.0, Some(report));
            }
        }
        Verdict::Judged(problems.0, None)
    }

    fn check_launch(&self, report: &Report, kind: Kind, problems: &mut Problems) {
        if report.simulated && !self.allow_simulated {
            problems.add(
                "simulated",
                "false",
                "true",
                "no real GPU was checked; --allow-simulated accepts that",
            );
        }
        match kind {
            Kind::Full => {
                problems.check_summary_fields(report);
                problems.check_masks(report);
                problems.check_gpus(report);
                problems.check_rules(report, &report.policy, "its own policy");
            }
            Kind::Bare => problems.check_bare(report, self.profile.as_ref()),
        }
        if let Some(profile) = &self.profile {
            problems.check_rules(report, profile, &format!("profile {}", profile.profile));
        }
    }
}

struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, field: &str, wanted: impl Into<String>, found: impl Into<String>, against: &str) {
        let problem = Problem {
            field: field.into(),
            wanted: wanted.into(),
            found: found.into(),
            against: against.into(),
        };
        let repeats = |p: &Problem| {
            (&p.field, &p.wanted, &p.found) == (&problem.field, &problem.wanted, &problem.found)
        };
        // A hand-made file can hold any number of faults, and the first few settle the matter.
        if self.0.len() < 50 && !self.0.iter().any(repeats) {
            self.0.push(problem);
        }
    }

    fn agree<T: PartialEq + Serialize>(&mut self, field: &str, found: T, wanted: T, against: &str) {
        if found != wanted {
            let words = |value: &T| json::words(&json::tree(value));
            self.add(field, words(&wanted), words(&found), against);
        }
    }

    fn check_summary_fields(&mut self, report: &Report) {
        let first = report.gpus.first();
        let (uuid, name) = (first.and_then(|gpu| gpu.uuid.as_ref()), first.and_then(|gpu| gpu.name.as_ref()));
        let (index, total) =
            (first.and_then(|gpu| gpu.physical_index), first.and_then(|gpu| gpu.total_memory_mib));
        self.agree("hardware_profile", &report.hardware_profile, &report.policy.profile, "policy.profile");
        self.agree("physical_gpu_index", report.physical_gpu_index, index, "gpus[0].physical_index");
        self.agree("physical_gpu_uuid", report.physical_gpu_uuid.as_ref(), uuid, "gpus[0].uuid");
        self.agree("physical_gpu_name", report.physical_gpu_name.as_ref(), name, "gpus[0].name");
        self.agree("total_memory_mib", report.total_memory_mib, total, "gpus[0].total_memory_mib");
        if let Some(failure) = &report.error {
            self.add("error", "none", &failure.message, "outcome");
        }
    }

    fn check_masks(&mut self, report: &Report) {
        let from_top_level = || -> Masks {
            let order = (masks::CUDA_ORDER.into(), Some("PCI_BUS_ID".into()));
            [(masks::CUDA.into(), report.cuda_visible_devices.clone()), order].into()
        };
        let set = report.masks.as_ref().map_or_else(from_top_level, |record| record.set.clone());
        let cuda = set.get(masks::CUDA).and_then(Option::as_ref);
        self.agree("cuda_visible_devices", report.cuda_visible_devices.as_ref(), cuda, "masks.set");

        // Only `keep` starts a command with no mask at all.
        let masked = [masks::CUDA, masks::ROCR, masks::HIP]
            .iter()
            .any(|&name| set.get(name).is_some_and(Option::is_some));
        let as_recorded = match report.gpus[..] {
            [] => cuda.is_none_or(String::is_empty),
            _ => {
                environment::exposes(&set, &report.gpus)
                    && (masked || report.policy.request.visible_as() == VisibleAs::Keep)
            }
        };
        if !as_recorded {
            let each =
                report.gpus.iter().map(|gpu| format!("{} ({})", gpu.label(), or_unknown(gpu.uuid.as_ref())));
            let wanted =
                if report.gpus.is_empty() { "no GPU".into() } else { format!("GPU {}", join(each, ", ")) };
            let found =
                join(set.iter().filter_map(|(name, mask)| Some(format!("{name}={}", mask.as_ref()?))), " ");
            let field = if report.masks.is_some() { "masks.set" } else { "cuda_visible_devices" };
            self.add(field, wanted, if found.is_empty() { "no mask".into() } else { found }, "gpus");
        }
        let Some(inherited) = report.masks.as_ref().map(|record| &record.inherited) else { return };
        for gpu in &report.gpus {
            if let Some(variable) = environment::escaped(inherited, &set, gpu) {
                let (wanted, found) = (
                    format!("a mask that has GPU {}", gpu.label()),
                    format!("{variable}={}", inherited[variable]),
                );
                self.add("masks.inherited", wanted, found, "gpus");
            }
        }
    }

    fn check_gpus(&mut self, report: &Report) {
        let count = report.gpus.len();
        if count == 0
            && !(matches!(report.device, Some(Device::Cpu | Device::Mps))
                && report.policy.request.fallback == Some(true))
        {
            self.add("gpus", "a GPU", "none", "the run was not a fallback");
        }
        if let Some(exported) = report.exported.get("GPURUN_GPU_COUNT") {
            self.agree("gpus.length", &count.to_string(), exported, "exported.GPURUN_GPU_COUNT");
        }
        if let Some(asked) = report.policy.request.gpus.filter(|asked| count > 0 && !asked.allows(count)) {
            self.add("gpus.length", asked.to_string(), count.to_string(), "policy.request.gpus");
        }
        let mut seen = std::collections::HashSet::new();
        for (at, gpu) in report.gpus.iter().enumerate() {
            if gpu.physical_index_source == Some(IndexSource::Driver) {
                let field = format!("gpus[{at}].physical_index");
                self.agree(
                    &field,
                    gpu.physical_index,
                    Some(gpu.driver_index),
                    "driver_index, its stated source",
                );
            }
            if !seen.insert(gpu.driver_index) {
                self.add(
                    &format!("gpus[{at}].driver_index"),
                    "another GPU",
                    gpu.label(),
                    "the GPUs before it",
                );
            }
        }
    }

    fn check_rules(&mut self, report: &Report, policy: &Policy, against: &str) {
        for (rule, value) in policy.unknown_rules.iter().filter(|(_, value)| !value.is_null()) {
            let wanted = "a rule that this release can evaluate";
            self.add(&format!("policy.{rule}"), wanted, json::words(value), "verify it with a newer gpurun");
        }
        let count = report.gpus.len();
        if count == 0 && !policy.rules.is_empty() {
            self.add("gpus", "a GPU that meets the rules", "none", against);
        }
        if count > 1 && policy.rules.single_gpu_per_process {
            self.add("gpus.length", "1", count.to_string(), &format!("single_gpu_per_process in {against}"));
        }
        let driver = report.driver();
        for (at, gpu) in report.gpus.iter().enumerate() {
            for violation in policy.rules.violations(gpu, Some(&driver)) {
                let field = match violation.field {
                    of_the_host @ ("driver_version" | "cuda_version") => of_the_host.into(),
                    of_the_gpu => format!("gpus[{at}].{of_the_gpu}"),
                };
                self.add(&field, violation.wanted, or_unknown(violation.found), against);
            }
        }
    }

    fn check_bare(&mut self, report: &Report, profile: Option<&Policy>) {
        let Some(profile) = profile else {
            return self.add("policy", "-p PROFILE", "none", "a six-field report has no rules of its own");
        };
        self.agree("hardware_profile", &report.hardware_profile, &profile.profile, "-p");
        let uuid = report.physical_gpu_uuid.as_deref();
        if !uuid.is_some_and(is_whole_uuid) {
            self.add("physical_gpu_uuid", "a GPU's whole UUID", or_unknown(uuid), "its shape");
        }
        match report.physical_gpu_index.map(|index| index.to_string()) {
            None => self.add("physical_gpu_index", "a number", "unknown", "a six-field report needs one"),
            index => {
                self.agree("cuda_visible_devices", &report.cuda_visible_devices, &index, "physical_gpu_index")
            }
        }
    }
}

/// The names that `--same` takes.
pub fn comparable_fields() -> Vec<String> {
    let gpu = json::tree(&Gpu::default());
    let of_gpus = gpu.as_object().into_iter().flat_map(|fields| fields.keys().cloned());
    of_gpus.chain(["driver_version".into(), "cuda_version".into()]).collect()
}
