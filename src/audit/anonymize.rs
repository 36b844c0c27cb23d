//! `report export --anonymize`: stand-ins for what could tell a reviewer who ran a study.
//!
//! It takes two passes, because a name that one report states can turn up in another's command.
//! It works on JSON and not on `Report`, so that fields which this release does not know survive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use aho_corasick::{AhoCorasick, BuildError, Match, MatchKind};
use serde_json::{Map, Value};

use crate::policy::builtin;
use crate::text::Invalid;
use crate::text::json::extended;

/// Takes the place of each of gpurun's own sentences.
const REMOVED: &str = "(removed for anonymity)";
/// The digits before a UUID's first dash. Fewer could be anything.
const SHORT_UUID: usize = 8;
/// The lengths that git shortens a commit to.
const SHORT_COMMITS: std::ops::RangeInclusive<usize> = 7..=12;

/// The first pass, which collects the names and ids.
pub struct NameSurvey(StandIns);

impl NameSurvey {
    /// `random` gives unpredictable hex digits.
    pub fn new(random: fn() -> String) -> Self {
        Self(StandIns::new(random))
    }

    pub fn add_report(&mut self, report: &Value) {
        let user = report["user"].as_str();
        let mut texts = Vec::new();
        collect_texts(report, "", &mut texts);
        // Homes go first, so that a working folder which is one gets a home's stand-in.
        for (_, text) in &texts {
            self.add_homes_in(text, user);
        }
        for (role, text) in texts {
            self.add_text(role, text);
        }
    }

    pub fn add_home(&mut self, folder: &str) {
        self.add_folder("/home/user-", folder);
    }

    fn add_text(&mut self, role: TextRole, text: &str) {
        match role {
            TextRole::Host => self.add_host(text),
            TextRole::User => drop(self.0.name("user-", text)),
            TextRole::Name(prefix) => self.add_dotted_name(prefix, text),
            TextRole::Partition => self.add_partition(text),
            TextRole::HexId => self.add_hex_id(text),
            TextRole::GpuIds => text.split(',').for_each(|id| self.add_gpu_id(id.trim())),
            TextRole::WorkingFolder => self.add_folder("/work-", text),
            TextRole::Prose => self.add_uuids_in(text),
            TextRole::Message | TextRole::Vocabulary => {}
        }
    }

    fn add_host(&mut self, name: &str) {
        self.add_dotted_name("host-", name);
        // A domain with no dot, such as "local", is an everyday word.
        if let Some((_, domain)) = name.split_once('.')
            && domain.contains('.')
            && domain.contains(char::is_alphabetic)
        {
            self.0.name("domain-", domain);
        }
    }

    /// "node7.example.org" is also "node7", and PBS's job "812.server" is also "812".
    fn add_dotted_name(&mut self, prefix: &str, name: &str) {
        let stand_in = self.0.name(prefix, name);
        let short = name.split('.').next().unwrap_or_default();
        self.0.set(short, &stand_in);
        // As `Report::file_name` spells it.
        self.0.set(&short.replace('-', "_"), &stand_in);
    }

    fn add_partition(&mut self, name: &str) {
        let stand_in = self.0.name("partition-", &partition_key(name));
        if is_telling_partition(name) {
            self.0.set(name, &stand_in);
        }
    }

    fn add_hex_id(&mut self, id: &str) {
        let stand_in = self.0.hex_id(id);
        self.0.set(id, &stand_in);
        for length in SHORT_COMMITS {
            if let Some((short, stand_in)) = id.get(..length).zip(stand_in.get(..length)) {
                self.0.set(short, stand_in);
            }
        }
    }

    /// `id` is an index, a PCI address, or a UUID with or without its tag and its end.
    fn add_gpu_id(&mut self, id: &str) {
        // The older spelling of a MIG instance ends in /GI/CI.
        let id = id.split('/').next().unwrap_or_default();
        let tag_length = ["MIG-GPU-", "GPU-", "MIG-"]
            .iter()
            .find(|tag| id.to_ascii_uppercase().starts_with(*tag))
            .map_or(0, |tag| tag.len());
        let (tag, digits) = id.split_at(tag_length);
        let is_index = tag.is_empty() && (digits.len() < 4 || digits.parse::<u32>().is_ok());
        if is_index || digits.is_empty() || !digits.chars().all(is_part_of_uuid) {
            return;
        }
        let stand_in = self.0.hex_id(digits);
        self.0.set(id, &format!("{tag}{stand_in}"));
        if digits.len() >= SHORT_UUID {
            self.0.set(digits, &stand_in);
            self.0.set(&digits[..SHORT_UUID], &stand_in[..SHORT_UUID]);
        }
    }

    fn add_uuids_in(&mut self, text: &str) {
        for (start, tag) in text.match_indices("GPU-").chain(text.match_indices("MIG-")) {
            let rest = &text[start + tag.len()..];
            let digits = rest
                .split(|c| !is_part_of_uuid(c))
                .next()
                .unwrap_or_default();
            if digits.len() >= SHORT_UUID {
                self.add_gpu_id(&format!("{tag}{digits}"));
            }
        }
    }

    /// A report does not state the home folder. It shows in paths: as a folder that has the user's
    /// name, as one in /home or /Users, or as the one that has the user's profiles.
    fn add_homes_in(&mut self, text: &str, user: Option<&str>) {
        let words = text.split(|c: char| c.is_whitespace() || "=:,;'\"".contains(c));
        for path in words.filter(|word| word.starts_with('/')).map(Path::new) {
            let has_users_name = |folder: &&Path| folder.file_name() == user.map(AsRef::as_ref);
            let is_in_homes = |folder: &&Path| {
                (folder.parent()).is_some_and(|homes| homes == "/home" || homes == "/Users")
            };
            let named = path.ancestors().filter(has_users_name).last();
            let profiles = path
                .ancestors()
                .find(|folder| folder.ends_with(".config/gpurun"));
            let home = named.filter(|_| user.is_some());
            let home = home.or(profiles.and_then(|folder| folder.ancestors().nth(2)));
            if let Some(home) = home.or(path.ancestors().find(is_in_homes)) {
                self.add_home(&home.to_string_lossy());
            }
        }
    }

    /// A folder at the top, such as /tmp or /root, is on every machine.
    fn add_folder(&mut self, prefix: &str, folder: &str) {
        let folder = folder.trim_end_matches('/');
        if folder.starts_with('/') && folder.matches('/').count() > 1 {
            self.0.name(prefix, folder);
        }
    }

    pub fn finish(self) -> Result<Anonymizer, Invalid> {
        let replacer = self.0.into_replacer();
        replacer
            .map(Anonymizer)
            .map_err(|error| Invalid(error.to_string()))
    }
}

/// What a partition's stand-in is filed under. No argument or path has a NUL, so none matches it.
fn partition_key(name: &str) -> String {
    format!("\0{name}")
}

fn is_part_of_uuid(c: char) -> bool {
    c.is_ascii_hexdigit() || c == '-'
}

fn collect_texts<'a>(value: &'a Value, path: &str, texts: &mut Vec<(TextRole, &'a str)>) {
    match value {
        Value::String(text) => texts.push((role_of(path), text)),
        Value::Array(items) => {
            for item in items {
                collect_texts(item, path, texts);
            }
        }
        Value::Object(fields) => {
            for (key, inner) in fields {
                collect_texts(inner, &extended(path, key), texts);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// The second pass, which puts in the stand-ins.
pub struct Anonymizer(Replacer);

impl Anonymizer {
    pub fn report(&self, real: &Value) -> Value {
        let mut report = self.value(real, "");
        if let Some(uid) = report.get_mut("uid") {
            *uid = Value::Null;
        }
        // Everybody has the built-in profiles. The hash of any other could confirm a guess at its text.
        if real["policy"]["source"] == builtin::SOURCE {
            report["policy"]["source"] = builtin::SOURCE.into();
            report["policy"]["sha256"] = real["policy"]["sha256"].clone();
        }
        if let Some(fields) = report.as_object_mut() {
            fields.insert("anonymized".into(), true.into());
        }
        report
    }

    /// For the name of a file or a folder.
    pub fn text(&self, text: &str) -> String {
        self.0.within(text)
    }

    fn value(&self, value: &Value, path: &str) -> Value {
        match value {
            Value::String(text) => self.field(role_of(path), text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item, path)).collect(),
            Value::Object(fields) => self.object(fields, path),
            Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
        }
    }

    fn object(&self, fields: &Map<String, Value>, path: &str) -> Value {
        let is_table = TABLES.contains(&path);
        // A `Text` that is not UTF-8. Its exact bytes would give the names away again.
        if let Some(text) = fields.get("text").filter(|_| fields.contains_key("hex"))
            && !is_table
        {
            return self.value(text, path);
        }
        let entries = fields.iter().map(|(key, inner)| {
            let new_key = if is_table {
                self.text(key)
            } else {
                key.clone()
            };
            (new_key, self.value(inner, &extended(path, key)))
        });
        entries.collect()
    }

    fn field(&self, role: TextRole, text: &str) -> String {
        match role {
            TextRole::Vocabulary => text.into(),
            TextRole::Message => REMOVED.into(),
            TextRole::Prose => self.text(text),
            TextRole::Partition => self.0.whole(&partition_key(text)).unwrap_or(REMOVED).into(),
            TextRole::GpuIds => {
                let ids: Vec<String> = text.split(',').map(|id| self.gpu_id(id)).collect();
                ids.join(",")
            }
            TextRole::Host
            | TextRole::User
            | TextRole::Name(_)
            | TextRole::HexId
            | TextRole::WorkingFolder => self
                .0
                .whole(text)
                .map_or_else(|| self.text(text), String::from),
        }
    }

    fn gpu_id(&self, id: &str) -> String {
        // An index stays, even where a job has that number.
        if id.trim().parse::<u32>().is_ok() {
            id.into()
        } else {
            self.text(id)
        }
    }
}

/// What a text in a report is, as far as anonymity goes.
///
/// A path that `role_of` does not know is `Prose`, so that a field of a later release is searched.
#[derive(Clone, Copy, PartialEq)]
enum TextRole {
    Host,
    User,
    /// An id that a scheduler gave, or the name of a cluster or an account.
    Name(&'static str),
    /// A partition or a queue, whose name can be a lab's or an everyday word.
    Partition,
    /// A commit, or another id in hex.
    HexId,
    /// UUIDs or their starts, perhaps among indices.
    GpuIds,
    WorkingFolder,
    /// A sentence of gpurun's, or a setting of the site's. It can name the holders of other GPUs
    /// or a lab, which no report lists.
    Message,
    /// gpurun's or the driver's own word. A user called "nvidia" must not change a GPU's vendor.
    Vocabulary,
    /// Anything else, in which names are replaced where they occur.
    Prose,
}

/// `path` is dotted, with no numbers of items.
fn role_of(path: &str) -> TextRole {
    match path {
        "host.name" | "job.node" => TextRole::Host,
        "user" => TextRole::User,
        "job.id" | "job.array_id" | "rank.launcher_id" => TextRole::Name("id-"),
        "job.cluster" => TextRole::Name("cluster-"),
        "job.account" => TextRole::Name("account-"),
        "job.partition" => TextRole::Partition,
        "code.commit" | "code.diff_sha256" | "policy.sha256" | "host_file.sha256"
        | "gpus.xgmi_hive" => TextRole::HexId,
        "working_directory" | "working_directory.text" => TextRole::WorkingFolder,
        "warnings" | "run.warnings" | "error.message" | "passed_over.reason" => TextRole::Message,
        "host_file.source"
        | "host_file.ignore_processes"
        | "claim_folder"
        | "claim_folder.text" => TextRole::Message,
        "cuda_visible_devices"
        | "exported.GPURUN_UUIDS"
        | "policy.request.device"
        | "policy.allowed_uuids"
        | "run.strayed_to" => TextRole::GpuIds,
        "masks.set.CUDA_DEVICE_ORDER" | "masks.inherited.CUDA_DEVICE_ORDER" => TextRole::Vocabulary,
        _ if path.starts_with("masks.") || is_uuid_field(path) => TextRole::GpuIds,
        _ if is_within_any(path, &PROSE_AMONG_VOCABULARY) => TextRole::Prose,
        _ if is_within_any(path, &VOCABULARY) => TextRole::Vocabulary,
        _ => TextRole::Prose,
    }
}

const VOCABULARY: [&str; 32] = [
    "outcome",
    "physical_gpu_index",
    "physical_gpu_name",
    "total_memory_mib",
    "run_id",
    "parent_run_id",
    "like",
    "time",
    "device",
    "driver_version",
    "cuda_version",
    "nvml_version",
    "rocm_version",
    "gpurun_version",
    "bound_cpus",
    "rank",
    "run",
    "gpus",
    "passed_over",
    "exported.GPURUN_DEVICE",
    "exported.GPURUN_DEVICES",
    "host.os",
    "host.architecture",
    "job.scheduler",
    "policy.vendor",
    "policy.allowed_device_names",
    "policy.models",
    "policy.architecture",
    "policy.min_total_memory",
    "policy.driver_version",
    "policy.cuda_version",
    "policy.request",
];

const PROSE_AMONG_VOCABULARY: [&str; 5] = [
    "gpus.processes",
    "gpus.fault",
    "gpus.name_source",
    "gpus.unreadable",
    "policy.request.ignore_processes",
];

/// The tables whose keys are the user's, and so are prose too.
const TABLES: [&str; 3] = ["labels", "policy.env", "software.python_packages"];

fn is_uuid_field(path: &str) -> bool {
    path.ends_with("uuid") && !is_within_any(path, &TABLES)
}

fn is_within_any(path: &str, outer_paths: &[&str]) -> bool {
    outer_paths.iter().any(|outer| {
        let rest = path.strip_prefix(outer);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    })
}

/// Whether a partition's name would point to a site wherever it occurs. One called "batch" must
/// not change `--batch-size`, nor one called "a100" the name of a profile.
fn is_telling_partition(name: &str) -> bool {
    const EVERYDAY: &str = "batch compute debug default devel general interactive large medium \
                            normal shared short small standard train";
    let profiles = builtin::PROFILES.iter().map(|(profile, _)| *profile);
    let mut common = EVERYDAY.split(' ').chain(profiles);
    name.len() >= SHORTEST_DISTINCTIVE && !common.any(|word| word.eq_ignore_ascii_case(name))
}

/// Text that is shorter turns up inside other words, so it is replaced only as a whole word.
const SHORTEST_DISTINCTIVE: usize = 5;

/// The table from real names and ids to their stand-ins.
///
/// A stand-in is drawn at random and has nothing of the real value in it, so a guess at that value
/// cannot be tested. The table is never stored.
struct StandIns {
    /// Gives random hex digits.
    random: fn() -> String,
    /// By the real value in lower case.
    table: BTreeMap<String, String>,
    drawn: HashSet<String>,
    /// For each start of a real hex id, the digit that stands for its last one.
    digits: HashMap<String, char>,
}

impl StandIns {
    fn new(random: fn() -> String) -> Self {
        Self {
            random,
            table: BTreeMap::new(),
            drawn: HashSet::new(),
            digits: HashMap::new(),
        }
    }

    /// The stand-in for `real`, such as "host-3fa9c2" with the prefix "host-".
    fn name(&mut self, prefix: &str, real: &str) -> String {
        if let Some(known) = self.get(real) {
            return known.into();
        }
        loop {
            let stand_in = format!("{prefix}{:.6}", (self.random)());
            if self.drawn.insert(stand_in.clone()) {
                self.set(real, &stand_in);
                return stand_in;
            }
        }
    }

    fn get(&self, real: &str) -> Option<&str> {
        let stand_in = self.table.get(&real.to_ascii_lowercase())?;
        Some(stand_in)
    }

    /// Does nothing if `real` has a stand-in already.
    fn set(&mut self, real: &str, stand_in: &str) {
        if !real.is_empty() {
            let entry = self.table.entry(real.to_ascii_lowercase());
            entry.or_insert_with(|| stand_in.into());
        }
    }

    /// A hex id of the same shape. The start of an id gives the start of its stand-in, so a
    /// shortened UUID in a mask still names its GPU and no other.
    fn hex_id(&mut self, real: &str) -> String {
        let mut start = String::new();
        let stand_in = real.chars().map(|c| {
            if !c.is_ascii_hexdigit() {
                return c;
            }
            let digit = self.digit_after(&start, c.to_ascii_lowercase());
            start.push(c.to_ascii_lowercase());
            digit
        });
        stand_in.collect()
    }

    fn digit_after(&mut self, start: &str, real: char) -> char {
        const HEX: &str = "0123456789abcdef";
        if let Some(&digit) = self.digits.get(&format!("{start}{real}")) {
            return digit;
        }
        let siblings = HEX.chars().map(|other| format!("{start}{other}"));
        let taken: Vec<char> = siblings
            .filter_map(|sibling| self.digits.get(&sibling).copied())
            .collect();
        let mut drawn = (self.random)();
        // `--device` takes a UUID's first four digits, which must not read as an index.
        if start.len() == 3 {
            drawn.retain(|digit| digit.is_ascii_alphabetic());
        }
        drawn.extend(HEX.chars().rev());
        let free = drawn.chars().find(|digit| !taken.contains(digit));
        *(self.digits.entry(format!("{start}{real}"))).or_insert(free.unwrap_or('0'))
    }

    fn into_replacer(self) -> Result<Replacer, BuildError> {
        let searcher = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .match_kind(MatchKind::LeftmostLongest)
            .build(self.table.keys())?;
        Ok(Replacer {
            searcher,
            table: self.table,
        })
    }
}

/// The finished table, ready to search text with.
struct Replacer {
    searcher: AhoCorasick,
    table: BTreeMap<String, String>,
}

impl Replacer {
    /// The stand-in for a value that is known to be a name or an id.
    fn whole(&self, real: &str) -> Option<&str> {
        let stand_in = self.table.get(&real.to_ascii_lowercase())?;
        Some(stand_in)
    }

    /// `text` with a stand-in for each name and id in it.
    fn within(&self, text: &str) -> String {
        let mut replaced = String::new();
        let replace = |at: &Match, real: &str, out: &mut String| {
            let is_mention = is_mention(&text[..at.start()], real, &text[at.end()..]);
            out.push_str(self.whole(real).filter(|_| is_mention).unwrap_or(real));
            true
        };
        self.searcher.replace_all_with(text, &mut replaced, replace);
        replaced
    }
}

/// Whether `found`, between `before` and `after`, is the name rather than something that looks like it.
fn is_mention(before: &str, found: &str, after: &str) -> bool {
    let is_distinctive = found.len() >= SHORTEST_DISTINCTIVE;
    let touches =
        |is_part: fn(char) -> bool| before.ends_with(is_part) || after.starts_with(is_part);
    if found.bytes().all(|byte| byte.is_ascii_digit()) {
        // Job 7 must not turn `--seed 7` into something else.
        let word = before.trim_end_matches([' ', '-', '_', '=']);
        let is_announced = word.ends_with("job") || word.ends_with("slurm");
        (is_distinctive || is_announced) && !touches(|c| c.is_ascii_digit())
    } else {
        // Everybody is root in a container, and `--data-root` is no mention of it.
        found != "root" && (is_distinctive || !touches(char::is_alphanumeric))
    }
}
