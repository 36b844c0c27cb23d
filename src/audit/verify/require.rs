//! `verify --require CHECK`: what an auditor can demand of a run beyond its hardware.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::Serialize;
use strum::{VariantArray, VariantNames};

use crate::audit::anonymize::is_hidden;
use crate::audit::problem::Problem;
use crate::audit::study::{End, Ending, Run};
use crate::environment::recorded;
use crate::gpu::{Gpu, Occupants, Process, Vendor, Viewpoint};
use crate::policy::Policy;
use crate::report::{GpuUsage, Report, RunState, secrets};
use crate::text::{Invalid, clip, join, nearest};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Check {
    Finished,
    Used,
    Clean,
    Alone,
    Healthy,
    Complete,
    Env,
}

/// The checks that one word of `--require` stands for.
pub fn parse_checks(text: &str) -> Result<&'static [Check], Invalid> {
    let typed = text.trim().to_ascii_lowercase();
    let names = <Check as VariantNames>::VARIANTS;
    match names.iter().position(|name| *name == typed) {
        Some(index) => Ok(&Check::ALL[index..=index]),
        None if typed == "all" => Ok(Check::ALL),
        None => {
            let nearest = nearest(&typed, names.iter().copied().chain(["all"]));
            let suggestion = nearest.map_or("all", |(name, _)| name);
            Err(Invalid(format!(
                "did you mean {suggestion}? The checks are {} and all",
                names.join(", ")
            )))
        }
    }
}

/// Why a run does not meet a check. Each has what was found, in words.
#[derive(Clone, Debug)]
pub enum Unmet {
    Amiss(String),
    /// The report cannot tell, which fails a check that is required and is not mentioned otherwise.
    Unknown(String),
}

/// A check that a launch does not meet.
#[derive(Clone)]
pub struct Lapse {
    pub check: Check,
    pub unmet: Unmet,
    /// The GPU's place in the report, for a check that another rank can meet in this one's stead.
    pub gpu: Option<usize>,
}

/// One lapse for each check. `left_to_others` are the GPUs that other ranks answer for: a rank may
/// see its job's whole allocation and use one GPU of it.
pub fn gravest(lapses: &[Lapse], left_to_others: &[usize]) -> Vec<(Check, Unmet)> {
    let is_own = |lapse: &&Lapse| lapse.gpu.is_none_or(|gpu| !left_to_others.contains(&gpu));
    let by_check = lapses.chunk_by(|a, b| a.check == b.check);
    let gravest = by_check.filter_map(|lapses| {
        let outcomes = lapses
            .iter()
            .filter(is_own)
            .map(|lapse| Err(lapse.unmet.clone()));
        Some((lapses[0].check, worst(outcomes).err()?))
    });
    gravest.collect()
}

type CheckResult = Result<(), Unmet>;

fn amiss(found: impl Into<String>) -> CheckResult {
    Err(Unmet::Amiss(found.into()))
}

fn unknown(why: impl Display) -> CheckResult {
    Err(Unmet::Unknown(format!("unknown: {why}")))
}

/// What is known to be amiss outweighs what is unknown.
fn worst(outcomes: impl IntoIterator<Item = CheckResult>) -> CheckResult {
    let unmet = outcomes.into_iter().filter_map(Result::err);
    let first_amiss = unmet.min_by_key(|unmet| matches!(unmet, Unmet::Unknown(_)));
    first_amiss.map_or(Ok(()), Err)
}

impl Check {
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;

    /// Holds one launch against the check. `profile` is the auditor's.
    pub fn lapses(self, report: &Report, profile: Option<&Policy>) -> Vec<Lapse> {
        let of_whole = |outcome: CheckResult| vec![(None, outcome)];
        let of_each_gpu = |check: fn(&Report, usize) -> CheckResult| {
            let places = 0..report.gpus.len();
            places.map(|gpu| (Some(gpu), check(report, gpu))).collect()
        };
        let outcomes = match self {
            // It takes all of a job's reports to tell; see `finished` and `complete`.
            Self::Finished | Self::Complete => Vec::new(),
            _ if report.has_only_six_fields => of_whole(unknown(Ending::OnlySixFields)),
            Self::Used if report.gpus.is_empty() => of_whole(amiss("a run with no GPU")),
            Self::Used => of_each_gpu(used),
            Self::Clean => of_whole(clean(report)),
            Self::Alone => of_each_gpu(alone),
            Self::Healthy => of_whole(worst(
                (0..report.gpus.len()).map(|gpu| healthy(report, gpu)),
            )),
            Self::Env => of_whole(profile.map_or(Ok(()), |profile| env(report, profile))),
        };
        let lapses = outcomes.into_iter().filter_map(|(gpu, outcome)| {
            Some(Lapse {
                check: self,
                unmet: outcome.err()?,
                gpu,
            })
        });
        lapses.collect()
    }

    pub fn problem(self, unmet: &Unmet) -> Problem {
        let (field, wanted) = match self {
            Self::Finished => ("run", "exit 0"),
            Self::Used => ("run.gpus[].used", "each GPU used"),
            Self::Clean => ("code", "a commit with no edits"),
            Self::Alone => ("gpus[].processes", "no neighbour"),
            Self::Healthy => ("gpus[]", "no sign of trouble"),
            Self::Complete => ("rank", "a launch of each rank"),
            Self::Env => ("variables", "those of the profile"),
        };
        let (Unmet::Amiss(found) | Unmet::Unknown(found)) = unmet;
        Problem::new(field, wanted, found, &format!("--require {self}"))
    }

    /// What the runs did for which it is amiss, as in "3 runs did not finish".
    pub fn complaint(self) -> &'static str {
        match self {
            Self::Finished => "did not finish",
            Self::Used => "left a GPU unused",
            Self::Clean => "had uncommitted edits",
            Self::Alone => "shared a GPU",
            Self::Healthy => "had a GPU with signs of trouble",
            Self::Complete => "lacked the launch of a rank",
            Self::Env => "had other variables than the profile",
        }
    }
}

/// What `--watch` saw on one of the report's GPUs.
fn usage(report: &Report, gpu: usize) -> Option<&GpuUsage> {
    report.run.as_ref()?.gpus.get(gpu)
}

/// That nothing was seen proves something only if the whole of the work was watched.
fn watched_throughout(report: &Report) -> CheckResult {
    let Some(run) = &report.run else {
        return unknown(Ending::NotWatched);
    };
    if run.state == RunState::Running {
        return unknown(Ending::LastSeenRunningAt(run.last_seen.clone()));
    }
    match run.left_running.as_deref() {
        Some([_, ..]) => unknown("work that it left behind was not watched"),
        _ => Ok(()),
    }
}

fn used(report: &Report, gpu: usize) -> CheckResult {
    let used = usage(report, gpu).and_then(|usage| usage.used);
    if used == Some(true) {
        return Ok(());
    }
    watched_throughout(report)?;
    match used {
        Some(_) => amiss(format!("GPU {} unused", report.gpus[gpu].label())),
        None => unknown("the job could have gone unseen"),
    }
}

fn clean(report: &Report) -> CheckResult {
    let code = report.code.as_ref();
    match code.map(|code| (&code.commit, code.dirty)) {
        Some((_, Some(true))) => amiss("uncommitted edits"),
        Some((Some(_), Some(false))) => Ok(()),
        _ if report.policy.request.provenance == Some(true) => unknown("git did not tell"),
        _ => unknown("it ran without --provenance"),
    }
}

fn alone(report: &Report, gpu: usize) -> CheckResult {
    let shared = usage(report, gpu).and_then(|usage| usage.shared);
    let gpu = &report.gpus[gpu];
    let while_running = match shared {
        Some(false) => Ok(()),
        Some(true) => amiss(format!("others on GPU {} during the run", gpu.label())),
        None => unknown("others could have gone unseen during the run"),
    };
    worst([
        alone_at_launch(gpu, report),
        watched_throughout(report),
        while_running,
    ])
}

/// A program in `ignore_processes` is a neighbour all the same, since it competes for the card.
fn alone_at_launch(gpu: &Gpu, report: &Report) -> CheckResult {
    let label = gpu.label();
    let is_attached = |process: &Process| report.attached && report.pid == Some(process.pid);
    let occupants = Occupants::of(gpu, Viewpoint::default(), |it| {
        is_attached(it).then_some(())
    });
    if let Some(neighbour) = occupants.others(|()| true).next() {
        let Process {
            pid,
            used_memory_mib,
            ..
        } = neighbour.process;
        let memory = used_memory_mib.map(|mib| format!(" with {mib} MiB"));
        return amiss(format!(
            "pid {pid}{} on GPU {label}",
            memory.unwrap_or_default()
        ));
    }
    if let Some(hidden) = occupants.hidden_job() {
        return amiss(format!("{} MiB in use on GPU {label}", hidden.used));
    }
    match gpu.processes {
        Some(_) => Ok(()),
        None => unknown("the GPU's processes could not be read"),
    }
}

fn healthy(report: &Report, gpu: usize) -> CheckResult {
    let usage = usage(report, gpu).cloned().unwrap_or_default();
    let gpu = &report.gpus[gpu];
    let label = gpu.label();
    let xids = match usage.xids.as_deref() {
        Some(xids @ [_, ..]) => amiss(format!("Xid {} on GPU {label}", join(xids, ", "))),
        None if gpu.vendor == Vendor::Nvidia => unknown("an Xid could have gone unseen"),
        _ => Ok(()),
    };
    let presence = match usage.lost {
        Some(true) => amiss(format!("GPU {label} lost, or its driver not answering")),
        // Older reports lack `lost`, but have the energy only if the card answered to the end.
        None if usage.energy_joules.is_none() => unknown("the GPU could have been lost unseen"),
        _ => Ok(()),
    };
    worst([
        healthy_at_launch(gpu),
        watched_throughout(report),
        xids,
        presence,
    ])
}

fn healthy_at_launch(gpu: &Gpu) -> CheckResult {
    let concerns = gpu.health_concerns();
    if !concerns.is_empty() {
        return amiss(format!("{} on GPU {}", join(concerns, ", "), gpu.label()));
    }
    // A card without ECC has no errors to count.
    if gpu.uncorrected_ecc_errors.is_none() && gpu.ecc != Some(false) {
        return unknown("the GPU's count of ECC errors could not be read");
    }
    Ok(())
}

fn env(report: &Report, profile: &Policy) -> CheckResult {
    let removed: BTreeSet<&String> = report.policy.unset_env.iter().collect();
    let set = (profile.env.iter()).map(|(name, value)| (name, Some(value.as_str())));
    let unset = profile.unset_env.iter().map(|name| (name, None));
    let variables = set.chain(unset);
    worst(variables.map(|(name, wanted)| has_variable(report, &removed, name, wanted)))
}

/// `removed` is the report's `unset_env`. `wanted` is `None` for a variable that must be unset.
fn has_variable(
    report: &Report,
    removed: &BTreeSet<&String>,
    name: &String,
    wanted: Option<&str>,
) -> CheckResult {
    let own = &report.policy;
    let found = if recorded::affects_numerics(name) {
        report.variables.get(name).map(|value| value.as_str())
    } else if own.env.contains_key(name) || removed.contains(name) {
        own.env.get(name).map(String::as_str)
    } else {
        return unknown(format!("{name} is not recorded"));
    };
    let masked = wanted.map(|value| secrets::mask_value(name, value));
    if found == wanted {
        Ok(())
    } else if report.anonymized && found.is_some_and(is_hidden) {
        unknown(format!("{name} is hidden for anonymity"))
    } else if found == masked.as_deref() {
        unknown(format!("{name} is masked as a secret"))
    } else {
        let found = found.map_or(" unset".into(), |value| format!("={}", clip(value, 100)));
        let wanted = masked.unwrap_or("unset".into());
        amiss(format!("{name}{found}, not {wanted}"))
    }
}

pub fn finished(ending: &Ending) -> CheckResult {
    match ending.end() {
        End::Ok => Ok(()),
        End::Unknown | End::Running => unknown(ending),
        End::Failed | End::NotStarted => amiss(ending.to_string()),
    }
}

/// Whether each rank of a job has the report of a launch.
pub fn complete(run: &Run) -> CheckResult {
    if run.membership().is_some_and(|rank| rank.size.is_none()) {
        return unknown("the launcher did not say how many ranks there are");
    }
    run.missing_ranks().map_or(Ok(()), amiss)
}

/// The problem of a run that ended well without touching a GPU, as when a framework falls back to
/// the CPU in silence. Its report names hardware that its results did not come from.
pub fn ran_without_its_gpus(run: &Run) -> Option<Problem> {
    let has_none_used = run.gpu_count() > 0 && run.cards().all(|gpu| gpu.used == Some(false));
    let against = "it exited 0, so its results came from elsewhere";
    (has_none_used && run.end() == End::Ok)
        .then(|| Problem::new("run.gpus[].used", "a GPU used", "none", against))
}
