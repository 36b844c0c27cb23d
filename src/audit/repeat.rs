//! The line that repeats a run, and what would keep it from doing so. `report show --command` prints
//! one for a person to look over, and `report list --commands` many for a shell to run unseen.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::is_own_report;
use super::manifest::place_in_artifact;
use super::output::print_streamed;
use super::study::{End, Run};
use super::{AuditError, lookup, restore};
use crate::environment::recorded;
use crate::gpu::Vendor;
use crate::os::output::{print, warn};
use crate::os::{Environment, host, shown};
use crate::policy::load::{Project, find_profile};
use crate::policy::{Policy, builtin};
use crate::report::compare::is_masked;
use crate::report::{Outcome, Report, read_report};
use crate::text::{OneLine, clip, counted, is_shell_name, join, json, shell_word};

/// Prints the line for the report at `path`.
pub fn run(path: &Path, env: &Environment) -> Result<(), AuditError> {
    let report = lookup::read(path)?;
    if report.command.is_empty() {
        return Err(AuditError::NoCommand(path.into()));
    }
    let profile = profile_word(&report.policy, env, || Project::find().folder);
    let profile = profile.unwrap_or_else(|word| {
        warn(&changed_profile(&report.policy));
        word
    });
    let line = repeating_line(&report, profile, env);
    if is_masked(&line) {
        warn("the report has *** for each secret; put them back before running this");
    }
    if report.anonymized {
        warn("the report is anonymized, so its paths and ids are stand-ins");
    }
    if report.simulated {
        warn("the run had simulated GPUs, and this line takes real ones");
    }
    if report.attached {
        warn("the run was attached to a running process; this line starts that program anew");
    }
    if report.rank.is_some() {
        warn("the run was one rank; start this line with the same launcher");
    }
    if let Some(folder) = &report.working_directory
        && std::env::current_dir().is_ok_and(|here| here != Path::new(folder.as_str()))
    {
        warn(&format!("the run was started in {folder}"));
    }
    restore::warn_of_other_code(&report, path, env);
    Ok(print(line + "\n")?)
}

/// Prints a line for each of `runs` that does the run again from any folder. With `once`, a piece
/// of work gets one line, however many of its attempts are among them.
pub fn run_all(runs: &[Run], once: bool, env: &Environment) -> Result<(), AuditError> {
    let mut lines = Vec::new();
    let mut left_out: BTreeMap<Unrepeatable, Vec<String>> = BTreeMap::new();
    let mut cautions = BTreeSet::new();
    let mut tasks = HashSet::new();
    // The newest attempt of a piece of work has the options to repeat.
    for run in runs.iter().rev() {
        if once && run.task().is_some_and(|task| !tasks.insert(task)) {
            continue;
        }
        match unattended_line(run, &mut cautions, env) {
            Ok(line) => lines.push((run, line)),
            Err(obstacle) => left_out.entry(obstacle).or_default().push(name_of(run)),
        }
    }
    for (obstacle, names) in left_out {
        let runs = counted(names.len(), "run");
        let names = clip(&join(names.iter().rev(), ", "), 200);
        warn(&format!("left out {runs} ({names}): {obstacle}"));
    }
    cautions.iter().for_each(|caution| warn(caution));
    // A launch inside another is done again by the line of that one.
    let printed: HashSet<u64> = lines.iter().filter_map(|(run, _)| run.task()).collect();
    lines.retain(|(run, _)| !run.outer_tasks().any(|task| printed.contains(&task)));
    // Waiters that are cancelled together write their reports in any order.
    lines.reverse();
    lines.sort_by_key(|(run, _)| run.first().submitted());
    Ok(print_streamed(|output| {
        lines
            .iter()
            .try_for_each(|(_, line)| writeln!(output, "{line}"))
    })?)
}

pub(super) fn name_of(run: &Run) -> String {
    match &run.first().run_id {
        Some(id) => id.chars().take(8).collect(),
        None => shown(&run.first().path),
    }
}

/// Why a shell must not be handed a run's line.
#[derive(PartialEq, Eq, PartialOrd, Ord, thiserror::Error, Debug)]
enum Unrepeatable {
    #[error(
        "a secret was masked; `gpurun report show --command ID` prints the line to put it back in"
    )]
    Masked,
    #[error("it is another user's report, whose command would run as you")]
    NotOwn,
    #[error("it is an exported copy; name the folder that the run wrote to")]
    Exported,
    #[error("it was attached to a process that gpurun did not start")]
    Attached,
    #[error("only its launcher can start its ranks again")]
    Ranks,
    #[error("it was a dry run")]
    DryRun,
    #[error("it is still running")]
    Running,
    #[error("its report does not tell what to run, and where")]
    Incomplete,
}

/// Adds to `cautions` what the line will do otherwise than the run did.
fn unattended_line(
    run: &Run,
    cautions: &mut BTreeSet<String>,
    env: &Environment,
) -> Result<String, Unrepeatable> {
    let path = &run.first().path;
    // A pipe has been read once already, and has no folder for the new report.
    let report = path.is_file().then(|| read_report(path).ok()).flatten();
    let report = report.ok_or(Unrepeatable::Incomplete)?;
    let report_folder = folder_of(path).ok_or(Unrepeatable::Incomplete)?;
    if let Some(obstacle) = obstacle(run, &report, &report_folder) {
        return Err(obstacle);
    }
    // The project around this shell need not be the run's, so its profiles go by their paths.
    let profile = profile_word(&report.policy, env, || None);
    let mut words = Words::of(&report, profile.unwrap_or_else(|word| word), env);
    if (words.outside_text()).any(|text| is_masked(&String::from_utf8_lossy(text))) {
        return Err(Unrepeatable::Masked);
    }
    let folder = report.working_directory.as_ref().map(|it| it.exact());
    let folder = folder.filter(|it| Path::new(it).is_absolute());
    let folder = folder.ok_or(Unrepeatable::Incomplete)?.into_encoded_bytes();
    // No argument can hold a NUL, and a shell would drop it.
    if folder.contains(&0) || words.outside_text().any(|text| text.contains(&0)) {
        return Err(Unrepeatable::Incomplete);
    }
    // The slash keeps it a folder, should it be gone by then.
    words.add_flag(
        "report",
        report_folder.join("").into_os_string().into_encoded_bytes(),
    );
    if report.simulated {
        let is_amd = report.gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd);
        let machine = if is_amd { "amd" } else { "lab" };
        words.add_flag("simulate", machine);
        cautions.insert(format!(
            "runs on simulated GPUs are repeated with --simulate {machine}"
        ));
    }
    cautions.extend(profile.is_err().then(|| changed_profile(&report.policy)));
    cautions.extend(other_place(&report));

    let mut line = OneLine::default();
    let (folder, launch) = (line.word(&folder), words.line(|bytes| line.word(bytes)));
    // The brackets keep the folder from the next line. With the shell's own input, a command
    // that reads would swallow the lines after its own.
    Ok(format!(
        "({}cd {folder} && {launch}) </dev/null",
        line.preamble()
    ))
}

fn folder_of(path: &Path) -> Option<PathBuf> {
    std::path::absolute(path)
        .ok()?
        .parent()?
        .canonicalize()
        .ok()
}

fn obstacle(run: &Run, report: &Report, report_folder: &Path) -> Option<Unrepeatable> {
    Some(if report.command.is_empty() {
        Unrepeatable::Incomplete
    } else if report.anonymized || place_in_artifact(report_folder).is_some() {
        Unrepeatable::Exported
    } else if !is_own_report(&run.first().path, report) {
        Unrepeatable::NotOwn
    } else if report.outcome == Outcome::DryRun {
        Unrepeatable::DryRun
    } else if report.attached {
        Unrepeatable::Attached
    } else if run.membership().is_some() || report.policy.request.per_rank() {
        Unrepeatable::Ranks
    } else if run.end() == End::Running {
        Unrepeatable::Running
    } else {
        return None;
    })
}

fn other_place(report: &Report) -> Option<String> {
    let place = match (&report.job, &report.host.name) {
        (Some(_), _) => "in a scheduler's job".into(),
        (None, Some(name)) if report.host.name != host::name() => format!("on {name}"),
        _ => return None,
    };
    Some(format!(
        "a run that was {place} is repeated wherever you run its line"
    ))
}

/// The profile's name if that finds the same profile here, and otherwise its path. It is an `Err`
/// if neither does. `project` finds the folder of a project's profiles.
fn profile_word<'a>(
    policy: &'a Policy,
    env: &Environment,
    project: fn() -> Option<PathBuf>,
) -> Result<&'a str, &'a str> {
    let is_unchanged = |word: &&String| {
        let loaded = find_profile(word.as_ref(), env, project).and_then(|entry| entry.load());
        loaded.is_ok_and(|(found, _)| found.sha256 == policy.sha256)
    };
    // A FIFO or a device that a report names must not be opened.
    let file = Some(&policy.source).filter(|source| Path::new(source).is_file());
    let name = Some(&policy.profile).filter(|name| !name.contains('/'));
    match name.into_iter().chain(file).find(is_unchanged) {
        Some(word) => Ok(word),
        None if policy.source == builtin::SOURCE => Err(&policy.profile),
        None => Err(&policy.source),
    }
}

fn changed_profile(policy: &Policy) -> String {
    let name = &policy.profile;
    format!("profile {name} is missing here, or has changed since the run")
}

/// A line that launches the run again from a shell that has the variables `env`. `profile` is
/// the name or path that finds the run's profile there.
pub fn repeating_line(report: &Report, profile: &str, env: &Environment) -> String {
    Words::of(report, profile, env).line(|bytes| shell_word(bytes))
}

/// The words of a launch, before they are quoted for one shell or another.
struct Words {
    /// Up to the last of gpurun's flags.
    launch: Vec<Word>,
    command: Vec<Word>,
}

enum Word {
    /// It is gpurun's own, and needs no quotes.
    Own(String),
    /// A start of gpurun's own, such as `--label=`, and then bytes from outside.
    Outside(String, Vec<u8>),
}

impl Words {
    fn of(report: &Report, profile: &str, env: &Environment) -> Self {
        let command = report.command.iter();
        let command =
            command.map(|it| Word::Outside(String::new(), it.exact().into_encoded_bytes()));
        let mut words = Self {
            launch: variable_words(report, env),
            command: command.collect(),
        };
        words.launch.push(Word::Own("gpurun".into()));
        words.add_flag("profile", profile);
        for model in &report.policy.rules.models {
            words.add_flag("model", model.to_string());
        }
        let request = json::tree(&report.policy.request);
        for (key, value) in request.as_object().into_iter().flatten() {
            words.add_request(key, value);
        }
        if report.detached {
            words.launch.push(Word::Own("--detach".into()));
        }
        for (key, value) in &report.labels {
            words.add_flag("label", format!("{key}={value}"));
        }
        words
    }

    /// With the equals sign, a value that starts with a dash is not taken for another flag.
    fn add_flag(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.launch
            .push(Word::Outside(format!("--{name}="), value.into()));
    }

    fn add_request(&mut self, key: &str, value: &Value) {
        let name = key.replace('_', "-");
        match value {
            Value::Bool(true) => self.launch.push(Word::Own(format!("--{name}"))),
            Value::Array(items) if items.is_empty() => {}
            Value::Array(items) => self.add_flag(&name, join(items.iter().map(json::bare), ",")),
            other => self.add_flag(&name, json::bare(other)),
        }
    }

    fn outside_text(&self) -> impl Iterator<Item = &[u8]> {
        (self.launch.iter().chain(&self.command)).filter_map(|word| match word {
            Word::Own(_) => None,
            Word::Outside(_, bytes) => Some(&bytes[..]),
        })
    }

    fn line(&self, mut quote: impl FnMut(&[u8]) -> String) -> String {
        let separator = [Word::Own("--".into())];
        let words = self.launch.iter().chain(&separator).chain(&self.command);
        let quoted = words.map(|word| match word {
            Word::Own(word) => word.clone(),
            Word::Outside(start, bytes) => format!("{start}{}", quote(bytes)),
        });
        join(quoted, " ")
    }
}

/// A call of `env` that leaves the recorded variables as the run had them, if one is needed.
fn variable_words(report: &Report, env: &Environment) -> Vec<Word> {
    let mut words = Vec::new();
    // A launch that got no device recorded no variables, which does not say that it had none.
    for name in env.names().filter(|_| report.device.is_some()) {
        if recorded::affects_numerics(&name) && !report.variables.contains_key(&*name) {
            words.push(Word::Outside("-u ".into(), name.as_bytes().into()));
        }
    }
    // A report from elsewhere must not be able to set PATH or LD_PRELOAD.
    for (name, value) in &report.variables {
        if recorded::affects_numerics(name) && is_shell_name(name) {
            let value = value.exact().into_encoded_bytes();
            words.push(Word::Outside(format!("{name}="), value));
        }
    }
    if !words.is_empty() {
        words.insert(0, Word::Own("env".into()));
    }
    words
}
