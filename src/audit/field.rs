//! The one table of fields, which `--where`, `--by`, `--same` and the columns of a listing share,
//! and the value that a run has for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use serde_json::Value;
use strum::{VariantArray, VariantNames};

use super::study::{End, Entry, Run};
use super::totals::Totals;
use crate::gpu::PlainName;
use crate::report::schema;
use crate::text::json::{extended, tree};
use crate::text::{Invalid, clip, join, nearest, printable};

/// What every listing says of a run.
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
    End,
    Simulated,
    MeanLoad,
    WaitedSeconds,
    Log,
}

impl Column {
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;

    /// A sum or a peak is null unless each of its parts is known.
    pub fn of_run(self, run: &Run) -> Value {
        match self {
            Self::End => run.end().to_string().into(),
            Self::Simulated => run.is_simulated().into(),
            Self::State => tree(&run.progress().map(|progress| progress.state)),
            Self::ExitCode => tree(&run.exit_code()),
            Self::Seconds => tree(&run.seconds()),
            Self::GpuHours => {
                let totals = Totals::of([run]);
                tree(&totals.gpu_hours.filter(|_| totals.without_hours == 0))
            }
            Self::EnergyKwh => {
                let totals = Totals::of([run]);
                tree(&totals.energy_kwh.filter(|_| totals.without_energy == 0))
            }
            Self::GpuCount => run.gpu_count().into(),
            Self::GpuName => run.gpu_name().into(),
            Self::PeakMemoryMib => {
                let peaks = run.cards().map(|card| card.peak_memory_mib);
                let peaks: Option<Vec<u64>> = peaks.collect();
                peaks.and_then(|peaks| peaks.into_iter().max()).into()
            }
            Self::MeanLoad => {
                let loads = run.cards().map(|card| card.mean_load.map(f64::from));
                let count = run.cards().count();
                let sum = loads.sum::<Option<f64>>().filter(|_| count > 0);
                sum.map(|sum| (sum / count as f64).round() as u64).into()
            }
            Self::Log => tree(&run.worst().log),
            _ => self.of_report(run.first()).unwrap_or_default(),
        }
    }

    /// The value that a report has by itself. `None` for a column that is worked out over a job's ranks.
    fn of_report(self, entry: &Entry) -> Option<Value> {
        Some(match self {
            Self::RunId => tree(&entry.run_id),
            Self::Time => entry.time.map(|time| format!("{time:.3}")).into(),
            Self::Outcome => tree(&entry.outcome),
            Self::DriverVersion => tree(&entry.driver_version),
            Self::CudaVersion => tree(&entry.cuda_version),
            Self::Profile => tree(&entry.profile),
            Self::Host => tree(&entry.host),
            Self::User => tree(&entry.user),
            Self::Commit => tree(&entry.commit),
            Self::Dirty => tree(&entry.dirty),
            Self::Command => tree(&Some(&entry.command).filter(|line| !line.is_empty())),
            Self::Path => entry.path.to_string_lossy().into(),
            Self::WaitedSeconds => entry.waited_ms.map(|ms| ms as f64 / 1000.0).into(),
            Self::End
            | Self::Simulated
            | Self::State
            | Self::ExitCode
            | Self::Seconds
            | Self::GpuHours
            | Self::EnergyKwh
            | Self::GpuCount
            | Self::GpuName
            | Self::MeanLoad
            | Self::Log
            | Self::PeakMemoryMib => return None,
        })
    }

    fn domain(self) -> Domain {
        let of_path = |path| KnownPaths::of_reports().domain(path);
        match self {
            Self::End => Domain::Words(End::VARIANTS.iter().map(|&end| end.into()).collect()),
            Self::Outcome => of_path("outcome"),
            Self::State => of_path("run.state"),
            Self::Simulated => of_path("simulated"),
            Self::Dirty => of_path("code.dirty"),
            Self::ExitCode
            | Self::Seconds
            | Self::GpuHours
            | Self::GpuCount
            | Self::PeakMemoryMib
            | Self::EnergyKwh
            | Self::MeanLoad
            | Self::WaitedSeconds => Domain::Numbers,
            _ => Domain::Any,
        }
    }
}

/// The values that a field can have where it is known.
#[derive(Clone, Debug, PartialEq)]
pub enum Domain {
    Words(Vec<String>),
    Numbers,
    Any,
}

impl Domain {
    /// What one node of a JSON Schema allows by itself. `None` if it leaves that to other nodes.
    fn of_schema(node: &Value) -> Option<Self> {
        let listed = node["enum"].as_array().into_iter().flatten();
        let words = listed.chain(node.get("const")).filter_map(Value::as_str);
        let words: Vec<String> = words.map(String::from).collect();
        // A type that may be null is written as a list, with the other type first.
        match node["type"].as_str().or(node["type"][0].as_str())? {
            _ if !words.is_empty() => Some(Self::Words(words)),
            "boolean" => Some(Self::Words(vec!["true".into(), "false".into()])),
            "integer" | "number" => Some(Self::Numbers),
            "null" | "array" => None,
            _ => Some(Self::Any),
        }
    }

    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Words(these), Self::Words(those)) => Self::Words([these, those].concat()),
            (Self::Numbers, Self::Numbers) => Self::Numbers,
            _ => Self::Any,
        }
    }
}

/// A FIELD of the command line.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// As headings and messages have it.
    name: String,
    source: FieldSource,
}

#[derive(Clone, Debug, PartialEq)]
enum FieldSource {
    Column(Column),
    Label(String),
    /// The keys that lead to it from the top of a report.
    Path(Vec<String>),
}

impl Field {
    pub fn of_column(column: Column) -> Self {
        Self {
            name: column.to_string(),
            source: FieldSource::Column(column),
        }
    }

    pub fn of_label(key: &str) -> Self {
        Self {
            name: format!("labels.{key}"),
            source: FieldSource::Label(key.into()),
        }
    }

    pub fn is_end(&self) -> bool {
        self.source == FieldSource::Column(Column::End)
    }

    pub fn label_key(&self) -> Option<&str> {
        match &self.source {
            FieldSource::Label(key) => Some(key),
            FieldSource::Column(_) | FieldSource::Path(_) => None,
        }
    }

    pub fn domain(&self) -> Domain {
        match &self.source {
            FieldSource::Column(column) => column.domain(),
            FieldSource::Label(_) => Domain::Any,
            FieldSource::Path(keys) => {
                let names = keys.iter().filter(|key| key.parse::<usize>().is_err());
                KnownPaths::of_reports().domain(&join(names, "."))
            }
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
            FieldSource::Column(column) => *column == Column::GpuName,
            FieldSource::Path(keys) => keys == &["gpus", "name"],
            FieldSource::Label(_) => false,
        }
    }

    /// The path that a study has to keep for this field. It has every column and label anyway.
    pub fn path(&self) -> Option<Vec<String>> {
        match &self.source {
            FieldSource::Path(keys) => Some(keys.clone()),
            FieldSource::Column(_) | FieldSource::Label(_) => None,
        }
    }

    /// A text that equal values of this field share, as do all spellings of a GPU's name.
    pub fn key(&self, value: &Value) -> String {
        match value.as_str() {
            Some(name) if self.is_gpu_name() => tree(&PlainName::of(name).words).to_string(),
            _ => value.to_string(),
        }
    }

    /// Each value that the run has, once. Its ranks or its GPUs may differ.
    pub fn values(&self, run: &Run) -> Vec<Value> {
        self.values_among(run, &run.reports)
    }

    /// As `values`, for some of the run's ranks.
    pub fn values_among(&self, run: &Run, ranks: &[&Entry]) -> Vec<Value> {
        let mut distinct = Vec::new();
        for rank in ranks {
            let values = match &self.source {
                FieldSource::Column(column) => match column.of_report(rank) {
                    Some(value) => vec![value],
                    None => return vec![column.of_run(run)],
                },
                FieldSource::Label(key) => vec![rank.label(key).into()],
                FieldSource::Path(keys) => run.values_at(rank, keys),
            };
            for value in values {
                if !distinct.contains(&value) {
                    distinct.push(value);
                }
            }
        }
        distinct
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
        let source = FieldSource::Path(keys.ok_or_else(|| unknown_field(typed, known))?);
        Ok(Self { name, source })
    }
}

fn unknown_field(typed: &str, known: &KnownPaths) -> Invalid {
    /// A word that is less like any field than this is more likely the key of a label.
    const LEAST_LIKENESS: f64 = 0.7;
    let columns = <Column as VariantNames>::VARIANTS.iter().copied();
    let paths = known.all();
    let names = paths.map(|path| path.strip_prefix("gpus.").unwrap_or(path));
    let key = printable(&clip(typed.rsplit('.').next().unwrap_or_default(), 60));
    let names: Vec<&str> = names.chain(columns).collect();
    // Among so many names, likeness alone misses two swapped letters in a short one.
    let one_slip_away = names
        .iter()
        .find(|name| strsim::osa_distance(typed, name) == 1);
    let likest = nearest(typed, names.iter().copied());
    let likest = likest.filter(|&(_, likeness)| likeness >= LEAST_LIKENESS || typed.contains('.'));
    let question = match one_slip_away.copied().or(likest.map(|(name, _)| name)) {
        _ if typed.starts_with("label.") => format!("did you mean labels.{key}?"),
        // The flag for a GPU's name is `--model`, so people try that word here.
        _ if typed == "model" => "did you mean name? For a label, write labels.model.".into(),
        Some(name) if typed.contains('.') => format!("did you mean {name}?"),
        Some(name) => format!("did you mean {name}? For a label, write labels.{key}."),
        None => format!("did you mean labels.{key}?"),
    };
    Invalid(format!(
        "{question} A FIELD is a column of `gpurun report list --csv`, labels.KEY, \
         a field of gpus[], or a dotted path in `gpurun report schema`"
    ))
}

/// The dotted paths that a report can have. They come from its schema, so a new field is a FIELD at once.
#[derive(Default)]
struct KnownPaths {
    paths: BTreeSet<String>,
    /// The paths of lists, after which an item's number may come.
    lists: BTreeSet<String>,
    /// The paths of tables whose keys are the user's, such as `variables`.
    tables: BTreeSet<String>,
    domains: BTreeMap<String, Domain>,
}

impl KnownPaths {
    fn of_reports() -> &'static Self {
        static KNOWN: OnceLock<KnownPaths> = OnceLock::new();
        KNOWN.get_or_init(|| {
            let schema = schema();
            let mut known = Self::default();
            known.add_below("", &schema, &schema);
            known
        })
    }

    fn add_below(&mut self, path: &str, node: &Value, schema: &Value) {
        let reference = node["$ref"].as_str().and_then(|to| to.strip_prefix('#'));
        if let Some(target) = reference.and_then(|pointer| schema.pointer(pointer)) {
            self.add_below(path, target, schema);
        }
        let choices = ["anyOf", "oneOf"].map(|key| node[key].as_array());
        for choice in choices.into_iter().flatten().flatten() {
            self.add_below(path, choice, schema);
        }
        let so_far = self.domains.remove(path).into_iter();
        let domain = so_far.chain(Domain::of_schema(node)).reduce(Domain::or);
        self.domains.extend(domain.map(|it| (path.into(), it)));
        if let Some(item) = node.get("items") {
            self.lists.insert(path.into());
            self.add_below(path, item, schema);
        }
        if node["additionalProperties"].is_object() {
            self.tables.insert(path.into());
        }
        for (key, inner) in node["properties"].as_object().into_iter().flatten() {
            let inner_path = extended(path, key);
            self.add_below(&inner_path, inner, schema);
            self.paths.insert(inner_path);
        }
    }

    fn domain(&self, path: &str) -> Domain {
        self.domains.get(path).cloned().unwrap_or(Domain::Any)
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    /// The keys of a path such as `code.commit`, `gpus[0].name` or `variables.XLA_FLAGS`, if a
    /// report can have it.
    fn keys_of(&self, typed: &str) -> Option<Vec<String>> {
        let dotted = typed.replace("[]", "").replace('[', ".").replace(']', "");
        let mut words = dotted.split('.');
        let mut keys = Vec::new();
        let mut path = String::new();
        while let Some(word) = words.next() {
            if self.tables.contains(&path) && !word.is_empty() {
                // A user's key can have dots in it.
                let rest: Vec<&str> = [word].into_iter().chain(words).collect();
                keys.push(rest.join("."));
                break;
            }
            let key = word.to_ascii_lowercase();
            let is_item_number = self.lists.contains(&path) && key.parse::<usize>().is_ok();
            if !is_item_number {
                path = self.paths.get(&extended(&path, &key))?.clone();
            }
            keys.push(key);
        }
        Some(keys)
    }
}
