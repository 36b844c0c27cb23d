//! `report export --anonymize`: stand-ins for what could tell a reviewer who ran a study.
//!
//! It takes two passes, because a name that one report states can turn up in another's command.
//! It works on JSON and not on `Report`, so that fields which this release does not know survive.

mod roles;
mod stand_ins;

use std::path::Path;

use serde_json::{Map, Value};

use super::paths::extended;
use crate::policy::builtin;
use crate::text::Invalid;
use roles::{Role, TABLES, is_telling_partition, role_of};
use stand_ins::{Replacer, StandIns};

/// Takes the place of each of gpurun's own sentences.
const REMOVED: &str = "(removed for anonymity)";
/// The digits before a UUID's first dash. Fewer could be anything.
const SHORT_UUID: usize = 8;
/// The lengths that git shortens a commit to.
const SHORT_COMMITS: std::ops::RangeInclusive<usize> = 7..=12;

/// The first pass, which collects the names and ids.
pub struct Survey(StandIns);

impl Survey {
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

    fn add_text(&mut self, role: Role, text: &str) {
        match role {
            Role::Host => self.add_host(text),
            Role::User => drop(self.0.name("user-", text)),
            Role::Name(prefix) => self.add_dotted_name(prefix, text),
            Role::Partition => self.add_partition(text),
            Role::HexId => self.add_hex_id(text),
            Role::GpuIds => text.split(',').for_each(|id| self.add_gpu_id(id.trim())),
            Role::WorkingFolder => self.add_folder("/work-", text),
            Role::Prose => self.add_uuids_in(text),
            Role::Message | Role::Vocabulary => {}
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

fn collect_texts<'a>(value: &'a Value, path: &str, texts: &mut Vec<(Role, &'a str)>) {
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

    fn field(&self, role: Role, text: &str) -> String {
        match role {
            Role::Vocabulary => text.into(),
            Role::Message => REMOVED.into(),
            Role::Prose => self.text(text),
            Role::Partition => self.0.whole(&partition_key(text)).unwrap_or(REMOVED).into(),
            Role::GpuIds => {
                let ids: Vec<String> = text.split(',').map(|id| self.gpu_id(id)).collect();
                ids.join(",")
            }
            Role::Host | Role::User | Role::Name(_) | Role::HexId | Role::WorkingFolder => self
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
