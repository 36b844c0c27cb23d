//! `verify --same`: whether a field, or all that could change results, has one value in every run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::str::FromStr;

use serde::Serialize;
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;

use crate::audit::field::Field;
use crate::audit::study::{Entry, Interner, Run, RunGroup, fingerprint, group};
use crate::gpu::{Driver, Gpu, is_one_model};
use crate::report::Report;
use crate::report::compare::{
    Comparison, Fact, blind_spots, deciding_facts, deciding_facts_of_gpu, is_masked,
};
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

/// One value of the field, and how many runs have it.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Variant {
    pub value: Value,
    /// Set where it is the memory that tells cards of one name apart.
    pub total_memory_mib: Option<u64>,
    /// For `all`: what is unrecorded, unknown or masked in these runs, so that nothing was compared with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_compared: Vec<String>,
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
    /// The runs look alike, but a secret was taken out of the value.
    Masked,
    Varies,
    /// The cards have one name, but total memory too far apart for one model.
    MemoryVaries,
}

/// The answer to one word of `--same`.
#[derive(Debug)]
pub struct Sameness {
    pub field: SameField,
    pub finding: Finding,
    /// Those that show the finding.
    pub variants: Vec<Variant>,
}

impl Sameness {
    pub fn of(field: &Field, runs: &[Run]) -> Self {
        let mut variants = by_value(field, runs);
        let mut finding = match &variants[..] {
            [] => Finding::NoRuns,
            [only] if only.value.is_null() => Finding::Unknown,
            [only] if is_masked(&only.value.to_string()) => Finding::Masked,
            [_] => Finding::Same,
            _ => Finding::Varies,
        };
        if finding == Finding::Same && field.is_gpu_name() {
            let sizes = by_memory(runs);
            let cards: Vec<Gpu> = sizes.iter().map(Variant::card).collect();
            if !is_one_model(&cards.iter().collect::<Vec<_>>()) {
                finding = Finding::MemoryVaries;
                variants = sizes;
            }
        }
        Self {
            field: SameField::One(field.clone()),
            finding,
            variants,
        }
    }
}

fn by_value(field: &Field, runs: &[Run]) -> Vec<Variant> {
    let groups = group(runs, |run| {
        // The column `gpu_name` joins the names of a run's cards, which count one by one here.
        let values = if field.is_gpu_name() && run.cards().next().is_some() {
            run.cards().map(|card| json::tree(&card.name)).collect()
        } else {
            field.values(run)
        };
        values.into_iter().map(|value| (field.key(&value), value))
    });
    let variants = groups.into_iter().map(|RunGroup { value, runs }| {
        let run = runs[0];
        let has_value = |rank: &&Entry| field.values_among(run, &[rank]).contains(&value);
        let example = run.reports.iter().copied().find(has_value);
        Variant::new(value, runs.len(), example.unwrap_or(run.first()))
    });
    let mut variants: Vec<Variant> = variants.collect();
    variants.sort_by_cached_key(|variant| variant.value.to_string());
    variants
}

fn by_memory(runs: &[Run]) -> Vec<Variant> {
    let groups = group(runs, |run| {
        let cards = run.cards();
        cards.filter_map(|card| Some((card.total_memory_mib?, card)))
    });
    let variants = groups
        .into_iter()
        .map(|RunGroup { value: card, runs }| Variant {
            total_memory_mib: card.total_memory_mib,
            ..Variant::new(json::tree(&card.name), runs.len(), runs[0].first())
        });
    variants.collect()
}

impl Variant {
    fn new(value: Value, runs: usize, example: &Entry) -> Self {
        Self {
            value,
            total_memory_mib: None,
            not_compared: Vec::new(),
            runs,
            example: example.path.display().to_string(),
        }
    }

    /// A GPU that stands for the cards of a variant from `by_memory`.
    fn card(&self) -> Gpu {
        Gpu {
            name: self.value.as_str().map(String::from),
            total_memory_mib: self.total_memory_mib,
            ..Gpu::default()
        }
    }
}

/// `--same all`: whether `report diff` would find a difference between any two runs.
///
/// Runs that agree in all that could be a difference have one setup. Only setups are compared.
#[derive(Default)]
pub struct Setups {
    distinct: Vec<Setup>,
    by_fingerprint: HashMap<u64, usize>,
    /// The setup of each entry of the study, by its place.
    of_entries: BTreeMap<usize, usize>,
    /// Setups that differ in one variable share their packages and all else.
    facts: Interner<Fact>,
    hardware: Interner<(Vec<Gpu>, Driver)>,
}

/// All of a run that could be a difference.
struct Setup {
    hardware: Rc<(Vec<Gpu>, Driver)>,
    facts: Vec<Rc<Fact>>,
    blind_spots: Vec<String>,
}

/// What the runs of one group have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SetupKey {
    setup: usize,
    /// Over all ranks, which no single report tells.
    gpu_count: usize,
}

impl Setups {
    /// Takes the report of the study's entry at `place`.
    pub fn add(&mut self, place: usize, report: &Report) {
        let of_gpus: Vec<_> = report.gpus.iter().map(deciding_facts_of_gpu).collect();
        let hardware_key = fingerprint(&(of_gpus, &report.driver_version, &report.cuda_version));
        let facts = deciding_facts(report);
        let fact_keys: Vec<u64> = facts.iter().map(fingerprint).collect();
        let key = fingerprint(&(hardware_key, &fact_keys));
        let setup = self.by_fingerprint.entry(key).or_insert_with(|| {
            let hardware = (report.gpus.clone(), report.driver());
            let facts = fact_keys.into_iter().zip(facts);
            self.distinct.push(Setup {
                hardware: self.hardware.share(hardware_key, hardware),
                facts: facts
                    .map(|(key, fact)| self.facts.share(key, fact))
                    .collect(),
                blind_spots: blind_spots(report),
            });
            self.distinct.len() - 1
        });
        self.of_entries.insert(place, *setup);
    }

    /// The commonest of the setups that record most comes first. Runs that lack code or packages
    /// never join a variant that has them. Each other variant's value has its differences from an earlier one.
    pub fn sameness(&self, runs: &[Run]) -> Sameness {
        let mut shown: Vec<Variant> = Vec::new();
        let mut earlier: Vec<SetupKey> = Vec::new();
        let mut varies = false;
        for (key, mut variant) in self.commonest_first(runs) {
            // Code counts only where both runs have it, so matching the first setup is not enough.
            let mut against_each = earlier.iter().map(|&other| self.differences(other, key));
            let differences = against_each.find(|differences| !differences.is_empty());
            let mut variants = shown.iter_mut();
            let alike = variants.find(|other| other.not_compared == variant.not_compared);
            match (differences, alike) {
                (None, Some(alike)) => alike.runs += variant.runs,
                (differences, _) => {
                    varies |= differences.is_some();
                    variant.value = differences.unwrap_or_default().into();
                    shown.push(variant);
                }
            }
            earlier.push(key);
        }
        let finding = match (shown.len(), varies) {
            (0, _) => Finding::NoRuns,
            (_, false) => Finding::Same,
            (_, true) => Finding::Varies,
        };
        Sameness {
            field: SameField::All,
            finding,
            variants: shown,
        }
    }

    fn commonest_first(&self, runs: &[Run]) -> Vec<(SetupKey, Variant)> {
        let groups = group(runs, |run| {
            let gpu_count = run.gpu_count();
            run.reports.iter().map(move |&rank| {
                let setup = self.of_entries[&rank.place];
                let key = SetupKey { setup, gpu_count };
                (key, (key, rank))
            })
        });
        let mut variants = Vec::new();
        for RunGroup { value, runs } in groups {
            let (key, example) = value;
            let variant = Variant {
                not_compared: self.distinct[key.setup].blind_spots.clone(),
                ..Variant::new(Value::Null, runs.len(), example)
            };
            variants.push((key, variant));
        }
        variants.sort_by_key(|(_, variant)| (variant.not_compared.len(), Reverse(variant.runs)));
        variants
    }

    /// "A -> B", by field.
    fn differences(&self, a: SetupKey, b: SetupKey) -> Map<String, Value> {
        let mut differences = Map::new();
        if a.gpu_count != b.gpu_count {
            let change = format!("{} -> {}", a.gpu_count, b.gpu_count);
            differences.insert("gpu_count".into(), change.into());
        }
        let (a, b) = (&self.distinct[a.setup], &self.distinct[b.setup]);
        let ((gpus_a, driver_a), (gpus_b, driver_b)) = (&*a.hardware, &*b.hardware);
        let hardware = Comparison::of_hardware((gpus_a, driver_a), (gpus_b, driver_b));
        let comparison = hardware.with_facts(&a.facts, &b.facts);
        for change in comparison.differences {
            differences.insert(change.field, format!("{} -> {}", change.a, change.b).into());
        }
        differences
    }
}
