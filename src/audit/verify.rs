//! Whether a report passes an audit.

use super::contradictions;
use super::problem::{Problem, Problems};
use crate::gpu::{Gpu, is_whole_uuid};
use crate::policy::Policy;
use crate::report::{Document, Kind, Outcome, Report};
use crate::text::{json, or_unknown};

/// What the auditor asks.
pub struct Requirements {
    pub profile: Option<Policy>,
    pub allow_simulated: bool,
}

#[derive(Debug)]
pub enum Verdict {
    /// With no problems, it passed. A launch comes with its report, for the summary.
    Judged(Vec<Problem>, Option<Box<Report>>),
    NotLaunched(Outcome),
    NotAReport,
}

impl Requirements {
    /// A file that the auditor `named` must be a launch's report. A folder may hold anything.
    pub fn judge(&self, document: Document, named: bool) -> Verdict {
        let (report, kind) = match document {
            Document::Report(report, kind) => (report, kind),
            Document::Other(_) if !named => return Verdict::NotAReport,
            Document::Damaged(cause) | Document::Other(cause) => {
                let mut problems = Problems::default();
                problems.add(Problem::FILE, "a whole report", cause.0, "the format");
                return Verdict::Judged(problems.0, None);
            }
        };
        let mut problems = Problems(if kind == Kind::Full {
            contradictions(&report)
        } else {
            Vec::new()
        });
        match report.outcome {
            Outcome::Launched => {
                self.check_launch(&report, kind, &mut problems);
                Verdict::Judged(problems.0, Some(report))
            }
            outcome if !named && problems.0.is_empty() => Verdict::NotLaunched(outcome),
            outcome => {
                problems.add(
                    "outcome",
                    "launched",
                    outcome.to_string(),
                    "the command did not run",
                );
                Verdict::Judged(problems.0, None)
            }
        }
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
            Kind::Full => problems.check_rules(report, &report.policy, "its own policy"),
            Kind::Bare => problems.check_bare(report, self.profile.as_ref()),
        }
        if let Some(profile) = &self.profile {
            problems.check_rules(report, profile, &format!("profile {}", profile.profile));
        }
    }
}

impl Problems {
    fn check_rules(&mut self, report: &Report, policy: &Policy, against: &str) {
        for (rule, value) in policy
            .unknown_rules
            .iter()
            .filter(|(_, value)| !value.is_null())
        {
            let wanted = "a rule that this release can evaluate";
            self.add(
                &format!("policy.{rule}"),
                wanted,
                json::words(value),
                "verify it with a newer gpurun",
            );
        }
        let count = report.gpus.len();
        if count == 0 && !policy.rules.is_empty() {
            self.add("gpus", "a GPU that meets the rules", "none", against);
        }
        if count > 1 && policy.rules.single_gpu_per_process {
            self.add(
                "gpus.length",
                "1",
                count.to_string(),
                &format!("single_gpu_per_process in {against}"),
            );
        }
        let driver = report.driver();
        for (at, gpu) in report.gpus.iter().enumerate() {
            for violation in policy.rules.violations(gpu, Some(&driver)) {
                let field = match violation.field {
                    of_the_host @ ("driver_version" | "cuda_version") => of_the_host.into(),
                    of_the_gpu => format!("gpus[{at}].{of_the_gpu}"),
                };
                self.add(
                    &field,
                    violation.wanted,
                    or_unknown(violation.found),
                    against,
                );
            }
        }
    }

    fn check_bare(&mut self, report: &Report, profile: Option<&Policy>) {
        let Some(profile) = profile else {
            return self.add(
                "policy",
                "-p PROFILE",
                "none",
                "a six-field report has no rules of its own",
            );
        };
        self.agree(
            "hardware_profile",
            &report.hardware_profile,
            &profile.profile,
            "-p",
        );
        let uuid = report.physical_gpu_uuid.as_deref();
        if !uuid.is_some_and(is_whole_uuid) {
            self.add(
                "physical_gpu_uuid",
                "a GPU's whole UUID",
                or_unknown(uuid),
                "its shape",
            );
        }
        match report.physical_gpu_index.map(|index| index.to_string()) {
            None => self.add(
                "physical_gpu_index",
                "a number",
                "unknown",
                "a six-field report needs one",
            ),
            index => self.agree(
                "cuda_visible_devices",
                &report.cuda_visible_devices,
                &index,
                "physical_gpu_index",
            ),
        }
    }
}

/// The names that `--same` takes.
pub fn comparable_fields() -> Vec<String> {
    let gpu = json::tree(&Gpu::default());
    let of_gpus = gpu
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys().cloned());
    of_gpus
        .chain(["driver_version".into(), "cuda_version".into()])
        .collect()
}
