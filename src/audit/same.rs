//! `verify --same FIELD`: whether a field has one value in every run.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Serialize;
use serde_json::Value;
use serde_with::skip_serializing_none;
use strum::VariantNames;

use crate::gpu::{Gpu, PlainName, is_one_model};
use crate::report::Report;
use crate::text::{Invalid, json, nearest};

/// A field that `--same` takes.
#[derive(Clone, Debug, strum::Display)]
pub enum SameField {
    #[strum(transparent)]
    Special(SpecialField),
    /// Any other field of `Gpu`, by its name in a report. A new one can be named here at once.
    #[strum(transparent)]
    OfGpu(String),
}

/// The fields that are not simply read from each GPU.
#[derive(Clone, Copy, Debug, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum SpecialField {
    /// The GPUs must be one model, as `is_one_model` has it.
    Name,
    DriverVersion,
    CudaVersion,
}

impl FromStr for SameField {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let typed = text.trim().to_ascii_lowercase();
        if let Ok(special) = typed.parse() {
            return Ok(Self::Special(special));
        }
        let gpu = json::tree(&Gpu::default());
        if gpu.get(&typed).is_some() {
            return Ok(Self::OfGpu(typed));
        }
        let of_gpu = gpu
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_str());
        let known = of_gpu.chain(SpecialField::VARIANTS.iter().copied());
        let suggestion = match nearest(&typed, known) {
            // The flag for a GPU's name is `--model`, so people try that word here.
            Some((name, _)) if typed != "model" => name,
            _ => "name",
        };
        Err(Invalid(format!(
            "did you mean {suggestion}? `gpurun report schema` lists the fields of gpus[]"
        )))
    }
}

/// The runs in which the field had one value.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Group {
    pub value: Value,
    /// Set where it is the memory that tells cards of one name apart.
    pub total_memory_mib: Option<u64>,
    pub runs: usize,
    /// The path of the first of those runs.
    pub example: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    NoRuns,
    Same,
    /// No run could read the value. Unknown never equals unknown.
    Unknown,
    Varies,
    /// The cards have one name, but total memory too far apart for one model.
    MemoryVaries,
}

/// The values that one field has had so far.
#[derive(Debug)]
pub struct SameCheck {
    pub field: SameField,
    /// By a text that equal values share.
    by_value: BTreeMap<String, Group>,
    /// For `name` only: the same runs, by their cards' total memory.
    by_memory: BTreeMap<u64, Group>,
}

impl SameCheck {
    pub fn new(field: SameField) -> Self {
        Self {
            field,
            by_value: BTreeMap::new(),
            by_memory: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, path: &str, report: &Report) {
        // A run counts once in a group, however many of its GPUs have the value.
        for (key, value) in self.distinct_values(report) {
            let first = Group::empty(value, None, path);
            self.by_value.entry(key).or_insert(first).runs += 1;
        }
        if let SameField::Special(SpecialField::Name) = self.field {
            let names_by_memory: BTreeMap<u64, _> = report
                .gpus
                .iter()
                .filter_map(|gpu| Some((gpu.total_memory_mib?, &gpu.name)))
                .collect();
            for (total, name) in names_by_memory {
                let first = Group::empty(json::tree(name), Some(total), path);
                self.by_memory.entry(total).or_insert(first).runs += 1;
            }
        }
    }

    pub fn finding(&self) -> Finding {
        match self.by_value.values().next() {
            None => Finding::NoRuns,
            Some(_) if self.by_value.len() > 1 => Finding::Varies,
            Some(only) if only.value.is_null() => Finding::Unknown,
            Some(_) if !self.has_one_model() => Finding::MemoryVaries,
            Some(_) => Finding::Same,
        }
    }

    /// The groups that show the finding.
    pub fn groups(&self) -> Vec<&Group> {
        if self.finding() == Finding::MemoryVaries {
            return self.by_memory.values().collect();
        }
        let mut groups: Vec<&Group> = self.by_value.values().collect();
        groups.sort_by_cached_key(|group| group.value.to_string());
        groups
    }

    fn has_one_model(&self) -> bool {
        let cards: Vec<Gpu> = self.by_memory.values().map(Group::card).collect();
        is_one_model(&cards.iter().collect::<Vec<_>>())
    }

    fn distinct_values(&self, report: &Report) -> BTreeMap<String, Value> {
        let gpus = report.gpus.iter();
        match &self.field {
            SameField::Special(SpecialField::DriverVersion) => {
                [keyed(json::tree(&report.driver_version))].into()
            }
            SameField::Special(SpecialField::CudaVersion) => {
                [keyed(json::tree(&report.cuda_version))].into()
            }
            _ if report.gpus.is_empty() => [keyed(Value::Null)].into(),
            SameField::Special(SpecialField::Name) => gpus.map(keyed_name).collect(),
            SameField::OfGpu(field) => gpus
                .map(|gpu| keyed(json::tree(gpu)[field].take()))
                .collect(),
        }
    }
}

impl Group {
    fn empty(value: Value, total_memory_mib: Option<u64>, example: &str) -> Self {
        Self {
            value,
            total_memory_mib,
            runs: 0,
            example: example.into(),
        }
    }

    /// A GPU that stands for the cards of a group in `by_memory`.
    fn card(&self) -> Gpu {
        Gpu {
            name: self.value.as_str().map(String::from),
            total_memory_mib: self.total_memory_mib,
            ..Gpu::default()
        }
    }
}

fn keyed(value: Value) -> (String, Value) {
    (value.to_string(), value)
}

/// All spellings of a name get one key.
fn keyed_name(gpu: &Gpu) -> (String, Value) {
    let plain = gpu.name.as_deref().map(|name| PlainName::of(name).words);
    (json::tree(&plain).to_string(), json::tree(&gpu.name))
}
