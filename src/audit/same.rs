//! `verify --same FIELD`: whether a field has one value in every run.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Serialize;
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::field::Field;
use super::study::Run;
use crate::gpu::{Gpu, PlainName, is_one_model};
use crate::text::{Invalid, json};

/// One word of `--same`.
#[derive(Clone, Debug, strum::Display)]
pub enum SameField {
    #[strum(transparent)]
    One(Field),
    /// Whatever `report diff` counts as a difference.
    #[strum(to_string = "all")]
    All,
}

impl FromStr for SameField {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().eq_ignore_ascii_case("all") {
            Ok(Self::All)
        } else {
            text.parse().map(Self::One)
        }
    }
}

/// The runs in which the field had one value.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Group {
    pub value: Value,
    /// Set where it is the memory that tells cards of one name apart.
    pub total_memory_mib: Option<u64>,
    /// For `all`: what these runs did not record, so that nothing was compared with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_compared: Vec<&'static str>,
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

/// The answer to one word of `--same`.
#[derive(Debug)]
pub struct Sameness {
    pub field: SameField,
    pub finding: Finding,
    /// The groups that show the finding.
    pub groups: Vec<Group>,
}

impl Sameness {
    pub fn of(field: &Field, runs: &[Run]) -> Self {
        let mut groups = by_value(field, runs);
        let mut finding = match &groups[..] {
            [] => Finding::NoRuns,
            [only] if only.value.is_null() => Finding::Unknown,
            [_] => Finding::Same,
            _ => Finding::Varies,
        };
        if finding == Finding::Same && field.is_gpu_name() {
            let sizes = by_memory(runs);
            let cards: Vec<Gpu> = sizes.iter().map(Group::card).collect();
            if !is_one_model(&cards.iter().collect::<Vec<_>>()) {
                finding = Finding::MemoryVaries;
                groups = sizes;
            }
        }
        Self {
            field: SameField::One(field.clone()),
            finding,
            groups,
        }
    }
}

fn by_value(field: &Field, runs: &[Run]) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for run in runs {
        // A run counts once in a group, however many of its GPUs have the value.
        for (key, value) in keyed_values(field, run) {
            let first = || Group {
                example: run.rank_with(field, &value).path.clone(),
                ..Group::first_in(run, value)
            };
            groups.entry(key).or_insert_with(first).runs += 1;
        }
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_cached_key(|group| group.value.to_string());
    groups
}

/// The run's values, each under a text that equal values share.
fn keyed_values(field: &Field, run: &Run) -> BTreeMap<String, Value> {
    if field.is_gpu_name() && run.cards().next().is_some() {
        return run.cards().map(|card| keyed_name(&card.name)).collect();
    }
    let values = run.values(field).into_iter();
    values.map(|value| (value.to_string(), value)).collect()
}

/// All spellings of a name get one key.
fn keyed_name(name: &Option<String>) -> (String, Value) {
    let plain = name.as_deref().map(|name| PlainName::of(name).words);
    (json::tree(&plain).to_string(), json::tree(name))
}

fn by_memory(runs: &[Run]) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for run in runs {
        let names_by_memory: BTreeMap<u64, _> = run
            .cards()
            .filter_map(|card| Some((card.total_memory_mib?, &card.name)))
            .collect();
        for (total, name) in names_by_memory {
            let first = || Group {
                total_memory_mib: Some(total),
                ..Group::first_in(run, json::tree(name))
            };
            groups.entry(total).or_insert_with(first).runs += 1;
        }
    }
    groups.into_values().collect()
}

impl Group {
    /// A group that `run` is about to be counted in.
    pub(super) fn first_in(run: &Run, value: Value) -> Self {
        Self {
            value,
            total_memory_mib: None,
            not_compared: Vec::new(),
            runs: 0,
            example: run.first().path.clone(),
        }
    }

    /// A GPU that stands for the cards of a group from `by_memory`.
    fn card(&self) -> Gpu {
        Gpu {
            name: self.value.as_str().map(String::from),
            total_memory_mib: self.total_memory_mib,
            ..Gpu::default()
        }
    }
}
