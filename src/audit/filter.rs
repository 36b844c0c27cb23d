//! `--latest`, `--since` and `--where`: which runs are listed, verified or exported.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use strum::VariantNames;

use super::field::{Domain, Field};
use super::repeat::name_of;
use super::study::{End, Run, Study};
use crate::gpu::is_same_name;
use crate::os::output::warn;
use crate::report::Outcome;
use crate::text::{
    Invalid, clip, counted, json, parse_time, portable_shell_word, printable, shell_word,
};

#[derive(Clone, Default, clap::Args)]
pub struct Filter {
    /// Only runs such as labels.arm=base or end!=ok
    ///
    /// It may be repeated. != keeps exactly the runs that = leaves out, so also those whose value is
    /// unknown. An empty VALUE means unknown or unset.
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    conditions: Vec<Condition>,
    /// Only the newest attempt of each piece of work
    ///
    /// Attempts have the same user, working folder, command and labels. It applies before --where,
    /// so a failure drops out once it has been run again. An attempt that never started is kept
    /// beside the newest that did.
    #[arg(long)]
    pub latest: bool,
    /// Only runs since 12h or 7d ago, or 2027-01-04 (UTC)
    #[arg(long, value_name = "TIME")]
    since: Option<Since>,
}

impl Filter {
    pub fn keeps_all(&self) -> bool {
        self.conditions.is_empty() && !self.latest && self.since.is_none()
    }

    /// The paths in a report that a study has to keep for it.
    pub fn paths(&self) -> impl Iterator<Item = Vec<String>> {
        self.conditions.iter().filter_map(|test| test.field.path())
    }

    /// The runs of the study that pass, oldest first.
    pub fn runs_of<'a>(&self, study: &'a Study) -> Vec<Run<'a>> {
        warn_of_unused_labels(self.conditions.iter().map(|test| &test.field), study);
        let now = Timestamp::now();
        let mut runs = study.runs();
        if self.latest {
            keep_newest_attempts(&mut runs);
        }
        runs.retain(|run| self.since.is_none_or(|since| since.holds_for(run, now)));
        runs.retain(|run| self.conditions.iter().all(|test| test.holds_for(run)));
        runs
    }

    /// Its flags, for a verdict or an artifact to say what it covers. `None` if it keeps all runs.
    pub fn flags(&self) -> Option<String> {
        self.flags_with(|test| test.spelled(&test.wanted))
    }

    /// As `flags`, without the values that could name a person or a place.
    pub fn anonymous_flags(&self) -> Option<String> {
        self.flags_with(|test| match test.field.domain() {
            Domain::Words(_) | Domain::Numbers => test.spelled(&test.wanted),
            // The user's own key can be part of a path, as in `software.python_packages.smithlab`.
            Domain::Any if test.field.path().is_some() => "...".into(),
            Domain::Any => test.spelled("..."),
        })
    }

    fn flags_with(&self, spell: impl Fn(&Condition) -> String) -> Option<String> {
        let mut flags = Vec::from_iter(self.latest.then(|| "--latest".to_owned()));
        let earliest = self.since.map(|since| since.earliest(Timestamp::now()));
        flags.extend(earliest.map(|time| format!("--since {time:.0}")));
        let conditions = self.conditions.iter().map(spell).map(|text| {
            // `shell_word` would break the quotes around each `!`, which is hard to read.
            match shell_word(&text) == text {
                true => text,
                false => portable_shell_word(printable(&text).as_bytes()),
            }
        });
        flags.extend(conditions.map(|word| format!("--where {word}")));
        (!flags.is_empty()).then(|| flags.join(" "))
    }
}

/// A slip in a label's key would otherwise match no run, or with `!=` every run, in silence.
pub fn warn_of_unused_labels<'a>(fields: impl IntoIterator<Item = &'a Field>, study: &Study) {
    let entries = study.entries();
    for key in fields.into_iter().filter_map(Field::label_key) {
        if !entries.is_empty() && entries.iter().all(|entry| entry.label(key).is_none()) {
            warn(&format!("no run has the label {key}"));
        }
    }
}

/// `runs` are oldest first. An attempt that never started does not replace one that did, whose
/// results are still the ones on disk. So a cancelled rerun cannot hide a failure from an audit.
fn keep_newest_attempts(runs: &mut Vec<Run>) {
    // For each task, when its newest attempt was submitted.
    let mut newest = HashMap::new();
    let mut started = HashSet::new();
    let mut in_doubt = Vec::new();
    runs.reverse();
    runs.retain(|run| match run.task() {
        _ if run.first().outcome == Outcome::DryRun => false,
        None => true,
        Some(task) => {
            let is_newest = !newest.contains_key(&task);
            let newer = *newest.entry(task).or_insert(run.first().submitted());
            let is_newest_to_start = run.first().has_started() && started.insert(task);
            let is_kept = is_newest || is_newest_to_start;
            if !is_kept && run.end() == End::Failed && has_overlap(run, newer) {
                in_doubt.push(name_of(run));
            }
            is_kept
        }
    });
    runs.reverse();
    if !in_doubt.is_empty() {
        warn(&format!(
            "--latest leaves out {} ({}), though the next with the same command and labels was started before its end; \
             if a variable set them apart, tell them apart by --label",
            counted(in_doubt.len(), "failed run"),
            clip(&in_doubt.join(", "), 100),
        ));
    }
}

/// Nobody repeats a run for a failure that is yet to come.
fn has_overlap(run: &Run, next_submitted: Option<Timestamp>) -> bool {
    let end = run.progress().and_then(|progress| progress.last_seen);
    next_submitted
        .zip(end)
        .is_some_and(|(next, end)| next < end)
}

/// `FIELD=VALUE` or `FIELD!=VALUE`
#[derive(Clone, Debug)]
pub struct Condition {
    field: Field,
    wanted: String,
    is_negated: bool,
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_other_test = |(field, _): &(&str, &str)| field.ends_with(['<', '>']);
        let Some((field, wanted)) = text.split_once('=').filter(|it| !is_other_test(it)) else {
            return Err(Invalid(
                "write it as FIELD=VALUE or FIELD!=VALUE; there is no other test".into(),
            ));
        };
        let is_negated = field.ends_with('!');
        let field: Field = field.strip_suffix('!').unwrap_or(field).parse()?;
        Ok(Self {
            wanted: possible_value(&field, wanted)?,
            field,
            is_negated,
        })
    }
}

/// `typed` as reports spell it. A value that the field cannot have, as in `state=failed`, would
/// match nothing, which reads as good news.
fn possible_value(field: &Field, typed: &str) -> Result<String, Invalid> {
    let word = typed.trim().to_ascii_lowercase();
    let means_unknown = matches!(&*word, "" | "null") && !field.is_end();
    let possible = match field.domain() {
        Domain::Any => return Ok(typed.into()),
        _ if means_unknown => return Ok(word),
        Domain::Numbers if word.parse::<f64>().is_ok_and(f64::is_finite) => return Ok(word),
        Domain::Words(words) if words.contains(&word) => return Ok(word),
        Domain::Numbers => "a number".into(),
        Domain::Words(words) => format!("one of {}", words.join(", ")),
    };
    let starts_as = |stems: &[&str]| stems.iter().any(|stem| word.starts_with(stem));
    let meant = if End::VARIANTS.contains(&&*word) {
        Some(&*word)
    } else if starts_as(&["fail", "crash", "error", "kill"]) {
        Some("failed")
    } else if starts_as(&["succe", "finish", "complete", "done"]) {
        Some("ok")
    } else if starts_as(&["refuse", "cancel"]) {
        Some("not_started")
    } else {
        None
    };
    let hint = meant.map(|end| format!("; did you mean end={end}?"));
    let hint = hint.unwrap_or_default();
    Err(Invalid(format!("{field} is {possible}{hint}")))
}

impl Condition {
    /// Where a run's GPUs or ranks differ, one with the value is enough for `=`. `!=` holds exactly
    /// where that does not, so `exit_code!=0` also finds a run that was killed and has no exit code.
    fn holds_for(&self, run: &Run) -> bool {
        let mut values = self.field.values(run);
        values.extend(self.field.values_among(run, &run.unstarted));
        values.iter().any(|value| self.matches(value)) != self.is_negated
    }

    fn spelled(&self, value: &str) -> String {
        let test = if self.is_negated { "!=" } else { "=" };
        format!("{}{test}{value}", self.field)
    }

    fn matches(&self, value: &Value) -> bool {
        let wanted = self.wanted.as_str();
        match value {
            Value::Null => matches!(wanted, "" | "null"),
            Value::Bool(flag) => wanted.eq_ignore_ascii_case(&flag.to_string()),
            Value::Number(number) => wanted.trim().parse().ok() == number.as_f64(),
            Value::String(name) if self.field.is_gpu_name() => {
                is_same_name(Some(name), Some(wanted))
            }
            Value::String(id) if self.field.is_long_id() && !wanted.is_empty() => {
                id.starts_with(&wanted.to_ascii_lowercase())
            }
            Value::Array(items) => items.iter().any(|item| self.matches(item)),
            Value::String(_) | Value::Object(_) => json::bare(value) == wanted,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Since {
    Ago(Duration),
    At(Timestamp),
}

impl FromStr for Since {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        // Lower case keeps "30M" from meaning months.
        if let Ok(ago) = humantime::parse_duration(&text.to_ascii_lowercase()) {
            return Ok(Self::Ago(ago));
        }
        parse_time(text).map(Self::At).ok_or_else(|| {
            Invalid("write a length of time such as 12h or 7d, or a time in UTC such as 2027-01-04 or 2027-01-04T18:00".into())
        })
    }
}

impl Since {
    fn earliest(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(ago) => now.checked_sub(ago).unwrap_or(Timestamp::MIN),
            Self::At(time) => time,
        }
    }

    /// A run with no time, as that of a six-field report, is not known to be recent.
    fn holds_for(self, run: &Run, now: Timestamp) -> bool {
        (run.first().time).is_some_and(|time| time >= self.earliest(now))
    }
}
