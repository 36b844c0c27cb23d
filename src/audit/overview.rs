//! What the runs of a study had in common and what varied, for a reviewer who has no gpurun.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::study::{Interner, Run, fingerprint};
use crate::report::Report;
use crate::report::compare::{Conditions, MOST_MINOR_PACKAGES, is_masked, is_minor_package};
use crate::text::{columns, counted, join};

const UNSET: &str = "unset";
const MOST_VALUES_OF_A_FIELD: usize = 10;

#[derive(Default)]
pub struct Overview {
    /// For each entry of the study, by its place.
    of_entries: BTreeMap<usize, Rc<Conditions>>,
    pool: Interner<Conditions>,
}

/// The number of runs that had each value of one field.
#[derive(Default)]
struct Spread {
    runs_by_value: BTreeMap<String, usize>,
    /// Those that are known to have had any.
    runs: usize,
}

impl Overview {
    /// Takes the report of the study's entry at `place`.
    pub fn add(&mut self, place: usize, report: &Report) {
        let conditions = Conditions::of(report);
        let shared = self.pool.share(fingerprint(&conditions), conditions);
        self.of_entries.insert(place, shared);
    }

    /// Paragraphs about the runs whose command started.
    pub fn text(&self, runs: &[Run]) -> String {
        let runs: Vec<&Run> = runs
            .iter()
            .filter(|run| run.first().has_started())
            .collect();
        let (mut same, mut partly_known, mut varied) = (Vec::new(), Vec::new(), Vec::new());
        for (field, spread) in self.spreads(&runs) {
            let section = match spread.runs_by_value.len() {
                0 => continue,
                1 if spread.runs == runs.len() => &mut same,
                1 => &mut partly_known,
                _ => &mut varied,
            };
            section.push((field, spread.lines(runs.len())));
        }
        let mut text = section("The same in every run", same);
        text += &section("The same in every run that recorded it", partly_known);
        if varied.is_empty() && runs.len() > 1 {
            text += "Nothing that was recorded and could change results varied.\n\n";
        }
        text + &section("Varied", varied) + &self.not_recorded(&runs)
    }

    fn of_ranks<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Conditions> {
        run.reports
            .iter()
            .map(|rank| &*self.of_entries[&rank.place])
    }

    /// For each field that any run has, in the order in which they are met.
    fn spreads(&self, runs: &[&Run]) -> Vec<(String, Spread)> {
        let mut gpu_count = Spread::default();
        // A sweep has many runs and few sets of conditions, so each set is read once.
        let mut alike: Vec<(Vec<&Conditions>, usize)> = Vec::new();
        let mut places = HashMap::new();
        for run in runs {
            gpu_count.add([run.gpu_count().to_string().as_str()], 1);
            let ranks: Vec<&Conditions> = self.of_ranks(run).collect();
            let key: BTreeSet<_> = ranks.iter().map(|&rank| std::ptr::from_ref(rank)).collect();
            let place = *places.entry(key).or_insert_with(|| {
                alike.push((ranks, 0));
                alike.len() - 1
            });
            alike[place].1 += 1;
        }
        let mut met = HashSet::new();
        let all = alike
            .iter()
            .flat_map(|(ranks, _)| ranks)
            .flat_map(|rank| &rank.values);
        let fields = all
            .map(|(field, _)| field)
            .filter(|&field| met.insert(field));
        let mut spreads: Vec<_> = fields
            .map(|field| (field.clone(), Spread::default()))
            .collect();
        for (ranks, count) in &alike {
            let mut values: HashMap<&str, BTreeSet<&str>> = HashMap::new();
            for (field, value) in ranks.iter().flat_map(|rank| &rank.values) {
                values.entry(field).or_default().insert(value);
            }
            for (field, spread) in &mut spreads {
                let is_blind_spot = ranks[0].blind_spots.contains(field);
                let is_in_table = ranks[0].tables.iter().any(|table| field.starts_with(table));
                match values.remove(field.as_str()) {
                    Some(values) if values.iter().any(|value| is_masked(value)) => {}
                    Some(values) => spread.add(values, *count),
                    None if is_in_table && !is_blind_spot => spread.add([UNSET], *count),
                    None => {}
                }
            }
        }
        spreads.insert(0, ("gpu_count".into(), gpu_count));
        spreads
    }

    fn not_recorded(&self, runs: &[&Run]) -> String {
        let mut runs_by_spot: BTreeMap<&String, usize> = BTreeMap::new();
        for run in runs {
            let spots: BTreeSet<_> = self.of_ranks(run).flat_map(|it| &it.blind_spots).collect();
            for spot in spots {
                *runs_by_spot.entry(spot).or_default() += 1;
            }
        }
        let rows = runs_by_spot.into_iter();
        let rows =
            rows.map(|(spot, count)| (spot.clone(), vec![format!("in {}", counted(count, "run"))]));
        section("Unknown, so it may have varied", rows.collect())
    }
}

impl Spread {
    /// Counts `runs` runs, each of which had all of `values`, on its several GPUs or ranks.
    fn add<'a>(&mut self, values: impl IntoIterator<Item = &'a str>, runs: usize) {
        self.runs += runs;
        for value in values {
            *self.runs_by_value.entry(value.into()).or_default() += runs;
        }
    }

    /// A line for each value, the commonest first.
    fn lines(&self, all_runs: usize) -> Vec<String> {
        let mut values: Vec<_> = self.runs_by_value.iter().collect();
        if let [(value, _)] = values[..]
            && self.runs == all_runs
        {
            return vec![value.clone()];
        }
        values.sort_by_key(|&(_, &runs)| std::cmp::Reverse(runs));
        let shown = values.iter().take(MOST_VALUES_OF_A_FIELD);
        let mut lines: Vec<String> = shown
            .map(|&(value, &runs)| format!("{value} ({})", counted(runs, "run")))
            .collect();
        if values.len() > lines.len() {
            lines.push(format!(
                "and {}",
                counted(values.len() - lines.len(), "other value")
            ));
        }
        lines
    }
}

/// A paragraph with each field beside its lines. It is empty if there is no field.
fn section(heading: &str, mut fields: Vec<(String, Vec<String>)>) -> String {
    let minor = fields
        .iter()
        .filter(|(field, _)| is_minor_package(field))
        .count();
    if minor > MOST_MINOR_PACKAGES {
        fields.retain(|(field, _)| !is_minor_package(field));
        let line = format!("{minor} that are no GPU framework; the reports list them");
        fields.push(("Python packages".into(), vec![line]));
    }
    let mut rows = Vec::new();
    for (mut field, lines) in fields {
        rows.extend(
            lines
                .into_iter()
                .map(|line| vec![std::mem::take(&mut field), line]),
        );
    }
    if rows.is_empty() {
        return String::new();
    }
    format!("{heading}:\n  {}\n\n", join(columns(&rows, &[]), "\n  "))
}
