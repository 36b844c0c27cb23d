//! Whether one file, taken by itself, passes an audit.

use std::collections::BTreeSet;

use super::consistency::check_consistency;
use super::require::Check;
use super::same::SameField;
use crate::audit::anonymize::is_hidden;
use crate::audit::files::Origin;
use crate::audit::filter::Filter;
use crate::audit::problem::{Problem, Problems};
use crate::gpu::{Vendor, is_whole_uuid, masks};
use crate::policy::Policy;
use crate::report::{Document, Outcome, Report};
use crate::text::{counted, json, or_unknown};

/// What the auditor asks.
#[derive(Default)]
pub struct Requirements {
    pub profile: Option<Policy>,
    pub allow_simulated: bool,
    /// These two take more than one file to judge, which `Inspection` does.
    pub checks: BTreeSet<Check>,
    pub same: Vec<SameField>,
    /// The runs of which all this is asked.
    pub filter: Filter,
}

/// Why a file in a folder is counted and not judged. Summaries list the reasons in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    #[strum(to_string = "dry run")]
    DryRun,
    #[strum(to_string = "excluded")]
    Excluded,
    #[strum(to_string = "exec failed")]
    ExecFailed,
    #[strum(to_string = "not a report")]
    NotAReport,
    #[strum(to_string = "not selected")]
    NotSelected,
    #[strum(to_string = "refused")]
    Refused,
}

impl Requirements {
    /// The file's problems, or why it is not judged. With no problems, it has passed so far.
    pub fn judge(&self, document: &Document, origin: Origin) -> Result<Vec<Problem>, SkipReason> {
        match document {
            Document::Report(report) => self.judge_report(report, origin),
            Document::Other(_) if origin == Origin::InFolder => Err(SkipReason::NotAReport),
            Document::Damaged(cause) | Document::Other(cause) => {
                Ok(vec![Problem::unreadable(cause)])
            }
        }
    }

    fn judge_report(&self, report: &Report, origin: Origin) -> Result<Vec<Problem>, SkipReason> {
        let mut problems = Problems::default();
        check_consistency(report, &mut problems);
        let not_launched = match report.outcome {
            Outcome::Launched => {
                self.check_launch(report, &mut problems);
                return Ok(problems.into_vec());
            }
            Outcome::Refused => SkipReason::Refused,
            Outcome::ExecFailed => SkipReason::ExecFailed,
            Outcome::DryRun => SkipReason::DryRun,
        };
        if origin == Origin::InFolder && problems.is_empty() {
            return Err(not_launched);
        }
        let outcome = report.outcome.to_string();
        problems.add("outcome", "launched", outcome, "the command did not run");
        Ok(problems.into_vec())
    }

    fn check_launch(&self, report: &Report, problems: &mut Problems) {
        if report.simulated && !self.allow_simulated {
            let against = "no real GPU was checked; --allow-simulated accepts that";
            problems.add("simulated", "false", "true", against);
        }
        check_grant(report, problems);
        if report.has_only_six_fields {
            check_six_fields(report, self.profile.as_ref(), problems);
        } else {
            check_rules(report, &report.policy, "its own policy", problems);
        }
        if let Some(profile) = &self.profile {
            check_rules(
                report,
                profile,
                &format!("profile {}", profile.profile),
                problems,
            );
        }
    }
}

/// Holds a launch against the rules of `policy`, which messages call `against`.
fn check_rules(report: &Report, policy: &Policy, against: &str, problems: &mut Problems) {
    for (rule, value) in &policy.unknown_rules {
        if !value.is_null() {
            problems.add(
                &format!("policy.{rule}"),
                "a rule that this release can evaluate",
                json::words(value),
                "verify it with a newer gpurun",
            );
        }
    }
    let count = report.gpus.len();
    if count == 0 && !policy.rules.is_empty() {
        problems.add("gpus", "a GPU that meets the rules", "none", against);
    }
    if count > 1 && policy.rules.single_gpu_per_process {
        let against = format!("single_gpu_per_process in {against}");
        problems.add("gpus.length", "1", count.to_string(), &against);
    }
    let driver = report.driver();
    for (index, gpu) in report.gpus.iter().enumerate() {
        for violation in policy.rules.violations(gpu, Some(&driver)) {
            let field = violation.field(index);
            problems.add(&field, violation.wanted(), violation.found(), against);
        }
    }
}

/// A mask with more GPUs than the scheduler granted did not come from the scheduler, so the run
/// may have been on another job's GPU.
fn check_grant(report: &Report, problems: &mut Problems) {
    let granted = report.job.as_ref().and_then(|job| job.granted_gpus);
    let (Some(granted), Some(gpu), Some(record)) = (granted, report.gpus.first(), &report.masks)
    else {
        return;
    };
    let variables: &[&str] = match gpu.vendor {
        Vendor::Nvidia => &[masks::CUDA],
        Vendor::Amd => &[masks::ROCR, masks::HIP, masks::CUDA],
    };
    // AMD's masks are stacked, so the narrowest decides.
    let inherited = variables
        .iter()
        .filter_map(|name| record.inherited.get(*name));
    let narrowest = inherited
        .map(|mask| mask.split_terminator(',').count())
        .min();
    let width = narrowest.unwrap_or(report.gpus.len());
    if width > granted as usize {
        let wanted = format!("at most {}", counted(granted as usize, "GPU"));
        problems.add(
            "masks.inherited",
            wanted,
            width.to_string(),
            "job.granted_gpus",
        );
    }
}

/// A six-field report has no policy of its own, so it needs the auditor's profile.
fn check_six_fields(report: &Report, profile: Option<&Policy>, problems: &mut Problems) {
    let Some(profile) = profile else {
        let against = "a six-field report has no rules of its own";
        problems.add("policy", "-p PROFILE", "none", against);
        return;
    };
    // Anonymizing hides the name of any profile that could point to a site.
    if !(report.anonymized && is_hidden(&report.hardware_profile)) {
        problems.expect_equal(
            "hardware_profile",
            &report.hardware_profile,
            &profile.profile,
            "-p",
        );
    }
    let uuid = report.physical_gpu_uuid.as_deref();
    if !uuid.is_some_and(is_whole_uuid) {
        problems.add(
            "physical_gpu_uuid",
            "a GPU's whole UUID",
            or_unknown(uuid),
            "its shape",
        );
    }
    match report.physical_gpu_index {
        None => problems.add(
            "physical_gpu_index",
            "a number",
            "unknown",
            "a six-field report needs one",
        ),
        Some(index) => problems.expect_equal(
            "cuda_visible_devices",
            &report.cuda_visible_devices,
            &Some(index.to_string()),
            "physical_gpu_index",
        ),
    }
}
