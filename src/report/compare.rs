//! What differs between two runs, and whether it could change their results.
//!
//! The functions that list the facts take their structs apart without `..`. A new field therefore
//! does not compile until it is either listed as a fact or set aside with `_`, under the reason.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Code, Library, Report, Software};
use crate::gpu::{Driver, Gpu, Vendor, is_one_model, is_same_name};
use crate::policy::Weight::{self, Difference, Note};
use crate::policy::{Policy, REQUEST_KEYS};
use crate::text::join;
use crate::text::json::{tree, words};

/// The parts of a run that every full report has.
const BASIC_PARTS: [&str; 4] = ["hardware", "driver", "recorded variables", "policy"];
/// The parts of a run that are compared only where both runs recorded them.
pub const OPTIONAL_PARTS: [&str; 3] = [CODE, PACKAGES, LIBRARIES];
pub const CODE: &str = "code";
pub const PACKAGES: &str = "Python packages";
pub const LIBRARIES: &str = "GPU libraries";

/// "hardware, driver, ...": the parts of a run that are not, as a whole, blind spots.
pub fn compared_parts(is_blind_spot: impl Fn(&str) -> bool) -> String {
    let parts = BASIC_PARTS.into_iter().chain(OPTIONAL_PARTS);
    join(parts.filter(|part| !is_blind_spot(part)), ", ")
}

/// What could change results and cannot be told from this report: whole parts that it lacks, and
/// fields that are unknown or masked. Two reports that look alike there may still differ.
pub fn blind_spots(report: &Report) -> Vec<String> {
    if report.has_only_six_fields {
        let parts = BASIC_PARTS[1..].iter().chain(&OPTIONAL_PARTS);
        let rest = "hardware other than the first GPU's name and memory";
        return parts.chain([&rest]).map(|&part| part.into()).collect();
    }
    let is_recorded = [
        report.code.is_some(),
        report.python_packages().is_some(),
        libraries(report).is_some(),
    ];
    let parts = OPTIONAL_PARTS.into_iter().zip(is_recorded);
    let lacking = parts.filter(|(_, is_recorded)| !is_recorded);
    let mut spots: Vec<String> = lacking.map(|(part, _)| part.into()).collect();
    let mut unknown = Vec::new();
    for gpu in &report.gpus {
        let is_nvidia = gpu.vendor == Vendor::Nvidia;
        let mut facts = deciding_facts_of_gpu(gpu);
        facts.push(difference("driver_version", &report.driver_version));
        facts.push(difference("cuda_version", &report.cuda_version));
        facts.push(difference("rocm_version", &report.rocm_version));
        // What only the other vendor has is absent, and not unknown.
        let absent: &[&str] = if is_nvidia { &ONLY_AMD } else { &ONLY_NVIDIA };
        facts.retain(|fact| fact.value.is_null() && !absent.contains(&fact.field));
        unknown.extend(facts.iter().map(|fact| fact.field));
    }
    if let Some(code) = &report.code {
        unknown.extend(code.commit.is_none().then_some("code.commit"));
        let has_unknown_edits = code.dirty != Some(false) && code.diff_sha256.is_none();
        unknown.extend(has_unknown_edits.then_some("code.diff_sha256"));
    }
    let unknown: BTreeSet<&str> = unknown.into_iter().collect();
    spots.extend(unknown.into_iter().map(String::from));
    let unidentified = (libraries(report).into_iter().flatten()).filter(|it| it.build_id.is_none());
    let unidentified: BTreeSet<&String> = unidentified.map(|library| &library.name).collect();
    spots.extend(
        unidentified
            .iter()
            .map(|name| format!("the build of {name}")),
    );
    let container = (report.software.as_ref()).and_then(|it| it.container.as_ref());
    if container.is_some_and(|it| it.image.is_none()) {
        spots.push(IMAGE.into());
    }
    let variables =
        (report.variables.iter()).map(|(name, value)| ("variables", name, value.as_str()));
    let env = (report.policy.env.iter()).map(|(name, value)| ("policy.env", name, value.as_str()));
    let masked = variables.chain(env).filter(|(.., value)| is_masked(value));
    spots.extend(masked.map(|(table, name, _)| format!("the masked value of {table}.{name}")));
    spots
}

const IMAGE: &str = "software.container.image";
const PACKAGE_TABLE: &str = "software.python_packages";

/// The Python packages that compute on a GPU. A long list of packages is cut down to these.
const FRAMEWORKS: &str = "bitsandbytes cupy deepspeed flash-attn jax jaxlib keras onnxruntime-gpu sglang tensorflow \
    tensorrt torch transformers triton vllm xformers";

/// A list with more of the other packages than this gives only their number.
pub const MOST_MINOR_PACKAGES: usize = 5;

/// Whether `field` is the version of a Python package that is no GPU framework.
pub fn is_minor_package(field: &str) -> bool {
    let name = (field.strip_prefix(PACKAGE_TABLE)).and_then(|rest| rest.strip_prefix('.'));
    // CuPy has a package for each CUDA, such as cupy-cuda12x.
    name.is_some_and(|name| {
        !name.starts_with("cupy-") && !FRAMEWORKS.split(' ').any(|it| it == name)
    })
}

const ONLY_AMD: [&str; 2] = ["partition_mode", "rocm_version"];
const ONLY_NVIDIA: [&str; 4] = [
    "mig",
    "application_sm_clock_mhz",
    "application_memory_clock_mhz",
    "cuda_version",
];

/// Whether a secret was taken out of this text.
pub fn is_masked(text: &str) -> bool {
    text.contains("***")
}

/// A field whose value was `a` in one run and `b` in the other, as a person reads them.
#[derive(Debug)]
pub struct FieldChange {
    pub field: String,
    pub a: String,
    pub b: String,
    /// False if one of the runs could not read the value.
    both_known: bool,
}

#[derive(Debug, Default)]
pub struct Comparison {
    /// These could change results.
    pub differences: Vec<FieldChange>,
    /// These tell the runs apart, and should not change results.
    pub notes: Vec<FieldChange>,
}

/// The GPUs of a run, and their driver.
type GpusAndDriver<'a> = (&'a [Gpu], &'a Driver);

impl Comparison {
    pub fn of_reports(a: &Report, b: &Report) -> Self {
        let hardware = Self::of_hardware((&a.gpus, &a.driver()), (&b.gpus, &b.driver()));
        hardware.with_facts(&facts_of_report(a), &facts_of_report(b))
    }

    /// Adds the changes between the same facts of two runs.
    pub fn with_facts(mut self, a: &[impl Borrow<Fact>], b: &[impl Borrow<Fact>]) -> Self {
        for (fact_a, fact_b) in a.iter().zip(b) {
            let (fact_a, fact_b) = (fact_a.borrow(), fact_b.borrow());
            self.compare_facts(fact_a.field, fact_a, fact_b, &[]);
        }
        // The facts are listed by how much they matter, but the packages come by name.
        (self.differences).sort_by_key(|change| is_minor_package(&change.field));
        self
    }

    pub fn of_hardware(
        (gpus_a, driver_a): GpusAndDriver,
        (gpus_b, driver_b): GpusAndDriver,
    ) -> Self {
        let mut comparison = Self::default();
        comparison.compare_whole(
            "gpus.length",
            &gpus_a.len().into(),
            &gpus_b.len().into(),
            Difference,
        );
        for (index, (gpu_a, gpu_b)) in gpus_a.iter().zip(gpus_b).enumerate() {
            for (fact_a, fact_b) in facts_of_gpu(gpu_a).iter().zip(&facts_of_gpu(gpu_b)) {
                let field = format!("gpus[{index}].{}", fact_a.field);
                comparison.compare_facts(&field, fact_a, fact_b, &[gpu_a, gpu_b]);
            }
        }
        let versions = [
            ("driver_version", &driver_a.version, &driver_b.version),
            (
                "cuda_version",
                &driver_a.cuda_version,
                &driver_b.cuda_version,
            ),
        ];
        for (field, a, b) in versions {
            comparison.compare_whole(field, &tree(a), &tree(b), Difference);
        }
        comparison
    }

    /// Without the changes in which one run could not read the value.
    pub fn where_known(mut self) -> Self {
        self.differences.retain(|change| change.both_known);
        self.notes.retain(|change| change.both_known);
        self
    }

    /// `gpus` are the two GPUs that the facts are of, or none for facts of a whole run.
    fn compare_facts(&mut self, field: &str, a: &Fact, b: &Fact, gpus: &[&Gpu]) {
        let weight = match a.comparison {
            Compare::ByEntry(weight) => {
                return self.compare_entries(field, &a.value, &b.value, weight);
            }
            Compare::WhereRecorded(_) if a.value.is_null() || b.value.is_null() => return,
            Compare::WhereRecorded(weight) => {
                return self.compare_entries(field, &a.value, &b.value, weight);
            }
            Compare::AsLibraries => return self.compare_libraries(field, &a.value, &b.value),
            Compare::Whole(weight) => weight,
            Compare::AsModelName if have_one_name(gpus) => return,
            Compare::AsModelName => Difference,
            Compare::AsModelMemory if have_one_name(gpus) && !is_one_model(gpus) => Difference,
            Compare::AsModelMemory => Note,
        };
        self.compare_whole(field, &a.value, &b.value, weight);
    }

    fn compare_whole(&mut self, field: &str, a: &Value, b: &Value, weight: Weight) {
        if a != b {
            self.changes_of(weight).push(FieldChange {
                field: field.into(),
                a: words(a),
                b: words(b),
                both_known: !a.is_null() && !b.is_null(),
            });
        }
    }

    /// Compares tables entry by entry, and the tables inside them too.
    fn compare_entries(&mut self, field: &str, a: &Value, b: &Value, weight: Weight) {
        if a == b {
            return;
        }
        if !is_table_or_unset(a) || !is_table_or_unset(b) {
            self.changes_of(weight).push(FieldChange {
                field: field.into(),
                a: words_or_unset(a),
                b: words_or_unset(b),
                both_known: true,
            });
            return;
        }
        let tables = [a, b].into_iter().filter_map(Value::as_object);
        let keys: BTreeSet<&String> = tables.flat_map(|table| table.keys()).collect();
        for key in keys {
            self.compare_entries(&format!("{field}.{key}"), &a[key], &b[key], weight);
        }
    }

    /// Frameworks load a library when they first need it, so one that only one run has is a note.
    fn compare_libraries(&mut self, field: &str, a: &Value, b: &Value) {
        let [Ok(a), Ok(b)] = [a, b].map(BuildsByName::deserialize) else {
            return;
        };
        let names: BTreeSet<&String> = a.keys().chain(b.keys()).collect();
        for name in names {
            let builds = [a.get(name), b.get(name)];
            let weight = match builds {
                [Some(a), Some(b)] if Build::are_known_to_differ(a, b) => Difference,
                [Some(_), Some(_)] => continue,
                _ => Note,
            };
            let [a, b] =
                builds.map(|it| it.map_or("not seen".into(), |builds| join(builds, " and ")));
            self.changes_of(weight).push(FieldChange {
                field: format!("{field}.{name}"),
                a,
                b,
                both_known: true,
            });
        }
    }

    fn changes_of(&mut self, weight: Weight) -> &mut Vec<FieldChange> {
        match weight {
            Difference => &mut self.differences,
            Note => &mut self.notes,
        }
    }
}

/// A job can load one library in several builds.
type BuildsByName = BTreeMap<String, BTreeSet<Build>>;

/// What tells one build of a library from another, wherever it is installed.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Build {
    version: Option<String>,
    id: Option<String>,
}

impl Build {
    pub fn of(library: &Library) -> Self {
        Self {
            version: library.version.clone(),
            id: library.build_id.clone(),
        }
    }

    /// Build ids decide, and versions only where an id is unknown.
    fn are_known_to_differ(a: &BTreeSet<Self>, b: &BTreeSet<Self>) -> bool {
        let differ_in = |part: fn(&Self) -> Option<&String>| {
            let [a, b] = [a, b].map(|it| it.iter().map(part).collect::<Option<BTreeSet<_>>>());
            Some(a? != b?)
        };
        let by_id = differ_in(|build| build.id.as_ref());
        by_id.or_else(|| differ_in(|build| build.version.as_ref())) == Some(true)
    }
}

impl std::fmt::Display for Build {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.version, &self.id) {
            (Some(version), Some(id)) => write!(f, "{version} (build {id:.12})"),
            (Some(version), None) => write!(f, "{version}"),
            (None, Some(id)) => write!(f, "build {id:.12}"),
            (None, None) => write!(f, "an unknown build"),
        }
    }
}

fn libraries(report: &Report) -> Option<&Vec<Library>> {
    report.run.as_ref()?.libraries.as_ref()
}

fn builds_by_name(report: &Report) -> Option<BuildsByName> {
    let mut builds = BuildsByName::new();
    for library in libraries(report)? {
        let of_name = builds.entry(library.name.clone()).or_default();
        of_name.insert(Build::of(library));
    }
    Some(builds)
}

fn have_one_name(gpus: &[&Gpu]) -> bool {
    matches!(gpus, [a, b] if is_same_name(a.name.as_deref(), b.name.as_deref()))
}

fn is_table_or_unset(value: &Value) -> bool {
    value.is_object() || value.is_null()
}

fn words_or_unset(value: &Value) -> String {
    if value.is_null() {
        "unset".into()
    } else {
        words(value)
    }
}

/// One field of one run.
#[derive(Serialize)]
pub struct Fact {
    field: &'static str,
    value: Value,
    #[serde(skip)]
    comparison: Compare,
}

/// How a fact of one run is held against the same fact of another.
#[derive(Clone, Copy)]
enum Compare {
    /// As one value, in which `null` means unknown.
    Whole(Weight),
    /// As a table, entry by entry, in which a missing entry means unset.
    ByEntry(Weight),
    /// The same, but only if both runs recorded it.
    WhereRecorded(Weight),
    /// A difference for each library that both runs loaded, in different builds.
    AsLibraries,
    /// A difference, unless the two names are spellings of one.
    AsModelName,
    /// A difference if it makes two models of cards with one name, and otherwise a note.
    AsModelMemory,
}

/// The facts of a run that could be differences, other than its GPUs and its driver.
pub fn deciding_facts(report: &Report) -> Vec<Fact> {
    deciding(facts_of_report(report))
}

/// All that a run is known to have had and that could change its results, for telling many runs' at once.
#[derive(Default, Serialize)]
pub struct Conditions {
    /// Each field with its value in words, in the order of a comparison. A field of a GPU comes once for each.
    pub values: Vec<(String, String)>,
    /// The recorded tables. An entry that one of these lacks is unset, and any other missing field unknown.
    pub tables: Vec<&'static str>,
    pub blind_spots: Vec<String>,
}

impl Conditions {
    pub fn of(report: &Report) -> Self {
        let mut conditions = Self {
            blind_spots: blind_spots(report),
            ..Self::default()
        };
        for fact in report.gpus.iter().flat_map(deciding_facts_of_gpu) {
            conditions.add(format!("gpus.{}", fact.field), &fact.value);
        }
        conditions.add("driver_version".into(), &tree(&report.driver_version));
        conditions.add("cuda_version".into(), &tree(&report.cuda_version));
        if report.has_only_six_fields {
            return conditions;
        }
        for Fact {
            field,
            value,
            comparison,
        } in deciding_facts(report)
        {
            if matches!(comparison, Compare::AsLibraries) {
                for (name, builds) in builds_by_name(report).unwrap_or_default() {
                    conditions.add(format!("{field}.{name}"), &join(builds, " and ").into());
                }
            } else {
                // What the code's record lacks could not be read.
                let is_table = value.is_object() && field != CODE;
                conditions.tables.extend(is_table.then_some(field));
                conditions.add(field.into(), &value);
            }
        }
        conditions
    }

    fn add(&mut self, field: String, value: &Value) {
        match value {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Object(entries) => {
                for (key, entry) in entries {
                    self.add(format!("{field}.{key}"), entry);
                }
            }
            _ => self.values.push((field, words(value))),
        }
    }
}

/// GPUs that agree in these have no difference.
pub fn deciding_facts_of_gpu(gpu: &Gpu) -> Vec<Fact> {
    deciding(facts_of_gpu(gpu))
}

fn deciding(mut facts: Vec<Fact>) -> Vec<Fact> {
    facts.retain(|fact| {
        !matches!(
            fact.comparison,
            Compare::Whole(Note) | Compare::ByEntry(Note) | Compare::WhereRecorded(Note)
        )
    });
    facts
}

fn fact(field: &'static str, value: &impl Serialize, comparison: Compare) -> Fact {
    Fact {
        field,
        value: tree(value),
        comparison,
    }
}

fn difference(field: &'static str, value: &impl Serialize) -> Fact {
    fact(field, value, Compare::Whole(Difference))
}

fn note(field: &'static str, value: &impl Serialize) -> Fact {
    fact(field, value, Compare::Whole(Note))
}

fn facts_of_gpu(gpu: &Gpu) -> Vec<Fact> {
    let Gpu {
        vendor,
        name,
        architecture,
        ecc,
        mig,
        partition_mode,
        power_limit_watts,
        max_sm_clock_mhz,
        max_memory_clock_mhz,
        application_sm_clock_mhz,
        application_memory_clock_mhz,
        uuid,
        physical_index,
        total_memory_mib,
        vbios_version,
        // Where the card sits and how it was identified. `uuid` and `name` already tell cards apart.
        physical_index_source: _,
        driver_index: _,
        minor: _,
        pci_address: _,
        mig_instance: _,
        partition: _,
        numa_node: _,
        local_cpus: _,
        nvlink_peers: _,
        xgmi_hive: _,
        pci_device_id: _,
        pci_revision: _,
        name_source: _,
        unreadable: _,
        // Its state at the moment of the launch.
        free_memory_mib: _,
        used_memory_mib: _,
        reserved_memory_mib: _,
        graphics_memory_mib: _,
        host_memory: _,
        utilization: _,
        processes: _,
        drawing_clients: _,
        compute_mode: _,
        sm_clock_mhz: _,
        // Its health. `verify` fails a run on a broken GPU, through `Rules::violations`.
        fault: _,
        fault_kind: _,
        uncorrected_ecc_errors: _,
        deferred_errors: _,
        retirement_pending: _,
        fabric_failed: _,
        remap_pending: _,
        remap_failed: _,
        throttled: _,
    } = gpu;
    vec![
        difference("vendor", vendor),
        fact("name", name, Compare::AsModelName),
        difference("architecture", architecture),
        difference("ecc", ecc),
        difference("mig", mig),
        difference("partition_mode", partition_mode),
        difference("power_limit_watts", power_limit_watts),
        difference("max_sm_clock_mhz", max_sm_clock_mhz),
        difference("max_memory_clock_mhz", max_memory_clock_mhz),
        difference("application_sm_clock_mhz", application_sm_clock_mhz),
        difference("application_memory_clock_mhz", application_memory_clock_mhz),
        note("uuid", uuid),
        note("physical_index", physical_index),
        fact("total_memory_mib", total_memory_mib, Compare::AsModelMemory),
        note("vbios_version", vbios_version),
    ]
}

/// The facts of a run other than its GPUs and its driver, with those that matter most first.
fn facts_of_report(report: &Report) -> Vec<Fact> {
    let Report {
        outcome,
        simulated,
        device,
        rocm_version,
        variables,
        policy,
        host,
        gpurun_version,
        command,
        code,
        software,
        job,
        confined,
        // The hardware, which `Comparison::of_hardware` compares.
        gpus: _,
        driver_version: _,
        cuda_version: _,
        // These follow from the GPUs, the driver and the policy.
        hardware_profile: _,
        cuda_visible_devices: _,
        physical_gpu_index: _,
        physical_gpu_uuid: _,
        physical_gpu_name: _,
        total_memory_mib: _,
        nvml_version: _,
        masks: _,
        exported: _,
        bound_cpus: _,
        cuda_checked: _,
        // When, where and by whom it was launched, which two runs of one experiment need not share.
        schema_version: _,
        run_id: _,
        time: _,
        warnings: _,
        error: _,
        passed_over: _,
        working_directory: _,
        labels: _,
        user: _,
        uid: _,
        pid: _,
        rank: _,
        like: _,
        parent_run_id: _,
        anonymized: _,
        waited_ms: _,
        claim_folder: _,
        host_file: _,
        attached: _,
        detached: _,
        output: _,
        has_only_six_fields: _,
        // How it went, which is a result and not a condition, but for the libraries that it loaded.
        run: _,
    } = report;
    let command_line = join(command.iter().map(|word| words(&tree(word))), " ");
    let code = code.as_ref().map(|code| {
        let Code {
            commit,
            dirty,
            diff_sha256,
            // Where the code is, and what its hash already covers.
            repository: _,
            script: _,
            left_out: _,
        } = code;
        json!({"commit": commit, "dirty": dirty, "diff_sha256": diff_sha256})
    });
    let unrecorded = Software::default();
    let Software {
        executable,
        python_packages,
        container,
        variables: loader_variables,
    } = software.as_ref().unwrap_or(&unrecorded);
    // Releases that looked for no container did not record these variables either.
    let no_container = loader_variables.as_ref().map(|_| "no container");
    let (runtime, image) = match container {
        Some(container) => (Some(container.runtime.as_str()), container.image.as_deref()),
        None => (no_container, no_container),
    };
    let loader_variables = loader_variables.as_ref().map(|table| {
        let readable = table.iter().map(|(name, value)| (name, value.as_str()));
        readable.collect::<BTreeMap<_, _>>()
    });
    vec![
        difference("outcome", outcome),
        difference("simulated", simulated),
        difference("device", device),
        difference("rocm_version", rocm_version),
        fact("code", &code, Compare::WhereRecorded(Difference)),
        fact(IMAGE, &image, Compare::WhereRecorded(Difference)),
        fact(
            "run.libraries",
            &builds_by_name(report),
            Compare::AsLibraries,
        ),
        fact(
            PACKAGE_TABLE,
            python_packages,
            Compare::WhereRecorded(Difference),
        ),
        fact("variables", variables, Compare::ByEntry(Difference)),
        note("confined", confined),
        note("software.executable", executable),
        fact(
            "software.container.runtime",
            &runtime,
            Compare::WhereRecorded(Note),
        ),
        fact(
            "software.variables",
            &loader_variables,
            Compare::WhereRecorded(Note),
        ),
        note("job.shards", &job.as_ref().and_then(|job| job.shards)),
        note(
            "job.mps_percent",
            &job.as_ref().and_then(|job| job.mps_percent),
        ),
        note("host.name", &host.name),
        note("host.cpu", &host.cpu),
        note("host.distribution", &host.distribution),
        fact(
            "policy",
            &part_of_policy(policy, Difference),
            Compare::ByEntry(Difference),
        ),
        fact(
            "policy",
            &part_of_policy(policy, Note),
            Compare::ByEntry(Note),
        ),
        note("gpurun_version", gpurun_version),
        note("command", &command_line),
    ]
}

/// The entries of a policy that have this weight. Every rule is a difference, and each request key
/// declares its own weight.
fn part_of_policy(policy: &Policy, weight: Weight) -> Value {
    let Policy {
        profile,
        source,
        sha256,
        description,
        rules,
        request,
        env,
        unset_env,
        unknown_rules,
    } = policy;
    let mut part = match weight {
        Note => json!({"source": source, "sha256": sha256, "description": description}),
        Difference => {
            let mut part = tree(rules);
            for (rule, value) in unknown_rules {
                part[rule] = value.clone();
            }
            part["profile"] = tree(profile);
            part["env"] = tree(env);
            if !unset_env.is_empty() {
                part["unset_env"] = tree(unset_env);
            }
            part
        }
    };
    let request = tree(request);
    let keys = REQUEST_KEYS.iter().filter(|key| key.in_diff == weight);
    let entries: Map<String, Value> = keys
        .map(|key| (key.name.into(), request[key.name].clone()))
        .collect();
    part["request"] = entries.into();
    part
}
