//! The one table of fields, which `--where`, `--by`, `--same` and the columns of a listing share.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;
use strum::{VariantArray, VariantNames};

use super::paths::KnownPaths;
use crate::text::{Invalid, clip, nearest, printable};

/// What every listing says of a run. `Run::column` has the values.
#[derive(
    Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, VariantArray, VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum Column {
    RunId,
    Time,
    Outcome,
    State,
    ExitCode,
    Seconds,
    GpuHours,
    GpuCount,
    GpuName,
    PeakMemoryMib,
    EnergyKwh,
    DriverVersion,
    CudaVersion,
    Profile,
    Host,
    User,
    Commit,
    Dirty,
    Command,
    Path,
}

impl Column {
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;
}

/// A FIELD of the command line.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// As headings and messages have it.
    name: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Column(Column),
    Label(String),
    /// The keys that lead to it from the top of a report.
    Path(Vec<String>),
}

impl Field {
    pub fn of_column(column: Column) -> Self {
        Self {
            name: column.to_string(),
            source: Source::Column(column),
        }
    }

    pub fn of_label(key: &str) -> Self {
        Self {
            name: format!("labels.{key}"),
            source: Source::Label(key.into()),
        }
    }

    /// Whether its values are ids of which a listing shows only the start.
    pub fn is_long_id(&self) -> bool {
        let names = ["run_id", "parent_run_id", "commit", "code.commit"];
        names.contains(&self.name.as_str())
    }

    /// Whether its values are names of GPUs, which drivers spell in several ways.
    pub fn is_gpu_name(&self) -> bool {
        match &self.source {
            Source::Column(column) => *column == Column::GpuName,
            Source::Path(keys) => keys == &["gpus", "name"],
            Source::Label(_) => false,
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl FromStr for Field {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let typed = text.trim();
        if let Some(key) = typed.strip_prefix("labels.").filter(|key| !key.is_empty()) {
            return Ok(Self::of_label(key));
        }
        let lower = typed.to_ascii_lowercase();
        if let Ok(column) = lower.parse() {
            return Ok(Self::of_column(column));
        }
        let known = KnownPaths::of_reports();
        // A field of gpus[] goes first: `total_memory_mib` at the top is only the first GPU's.
        let (name, keys) = match known.keys_of(&format!("gpus.{lower}")) {
            Some(keys) if !lower.starts_with(|c: char| c.is_ascii_digit()) => (lower, Some(keys)),
            _ => (typed.into(), known.keys_of(typed)),
        };
        let source = Source::Path(keys.ok_or_else(|| unknown_field(typed, known))?);
        Ok(Self { name, source })
    }
}

fn unknown_field(typed: &str, known: &KnownPaths) -> Invalid {
    let columns = <Column as VariantNames>::VARIANTS.iter().copied();
    let paths = known.all();
    let names = paths.map(|path| path.strip_prefix("gpus.").unwrap_or(path));
    let key = printable(&clip(typed.rsplit('.').next().unwrap_or_default(), 60));
    let names: Vec<&str> = names.chain(columns).collect();
    // Among so many names, likeness alone misses two swapped letters in a short one.
    let one_slip_away = names
        .iter()
        .find(|name| strsim::osa_distance(typed, name) == 1);
    let likest = nearest(typed, names.iter().copied()).map(|(name, _)| name);
    let suggestion = match one_slip_away.copied().or(likest) {
        _ if typed.starts_with("label.") => format!("labels.{key}"),
        // The flag for a GPU's name is `--model`, so people try that word here.
        Some(name) if typed != "model" => name.into(),
        _ => "name".into(),
    };
    Invalid(format!(
        "did you mean {suggestion}? A FIELD is a column of `gpurun report list --csv`, labels.KEY, \
         a field of gpus[], or a dotted path in `gpurun report schema`"
    ))
}

/// The values at `keys` below `tree`. A list on the way gives one for each item, unless the key is
/// an item's number. There is always at least one, which is null if the path leads nowhere.
pub fn values_at(tree: &Value, keys: &[String]) -> Vec<Value> {
    let Some((key, rest)) = keys.split_first() else {
        return vec![tree.clone()];
    };
    match (tree, key.parse::<usize>()) {
        (Value::Array(_), Ok(index)) => values_at(&tree[index], rest),
        (Value::Array(items), Err(_)) if !items.is_empty() => items
            .iter()
            .flat_map(|item| values_at(item, keys))
            .collect(),
        _ => values_at(&tree[key], rest),
    }
}
