//! `report export --anonymize`: what is kept of a report, with stand-ins for names and ids.
//!
//! It takes two passes, because a name that one report states can turn up in another's command.

mod kept;
mod stand_ins;

pub use stand_ins::is_hidden;

use std::collections::BTreeMap;
use std::path::Path;

use aho_corasick::{AhoCorasick, Match, MatchKind};
use serde_json::Value;

use crate::text::Invalid;
use kept::{Treatment, kept};
use stand_ins::{StandIns, is_public_profile, split_uuid};

/// The digits before a UUID's first dash. Fewer could be anything.
const SHORT_UUID: usize = 8;
/// The lengths that git shortens a commit to.
const SHORT_COMMITS: std::ops::RangeInclusive<usize> = 7..=12;
/// Text that is shorter turns up inside other words, so it is replaced only as a whole word.
const SHORTEST_DISTINCTIVE: usize = 5;

/// The first pass, which collects the names and ids that free text could mention.
pub struct NameSurvey {
    stand_ins: StandIns,
    /// Each mention in lower case, with its stand-in.
    mentions: BTreeMap<String, String>,
}

impl NameSurvey {
    /// `random` gives unpredictable text.
    pub fn new(random: fn() -> String) -> Self {
        Self {
            stand_ins: StandIns::new(random()),
            mentions: BTreeMap::new(),
        }
    }

    pub fn add_report(&mut self, report: &Value) {
        // Homes go first, so that free text has a home's stand-in for a working folder that is one.
        let with_paths = [
            "/working_directory",
            "/policy/source",
            "/software/executable",
            "/command",
            "/labels",
        ];
        for value in with_paths.iter().filter_map(|place| report.pointer(place)) {
            self.add_homes_in(&value.to_string(), report["user"].as_str());
        }
        if let Some(repository) = report["code"]["repository"].as_str() {
            self.add_last_part("project-", repository);
        }
        kept(report, &mut |treatment, text| {
            self.add_text(treatment, text);
            String::new()
        });
    }

    pub fn add_home(&mut self, folder: &str) {
        self.add_name("/home/user-", folder);
        self.add_last_part("user-", folder);
    }

    /// A home or a repository is named after its owner or its project, and a reviewer can search for either.
    fn add_last_part(&mut self, prefix: &str, folder: &str) {
        let last_part = Path::new(folder).file_name().and_then(|name| name.to_str());
        if let Some(name) = last_part.filter(|name| is_telling(name)) {
            self.add(name, &self.stand_ins.name(prefix, name));
        }
    }

    fn add_text(&mut self, treatment: Treatment, text: &str) {
        match treatment {
            Treatment::Name(prefix) => self.add_name(prefix, text),
            Treatment::HexId => self.add_hex_id(text, SHORT_COMMITS),
            Treatment::GpuIds => {
                let uuids = text.split(',').filter_map(split_uuid);
                for (_, digits, _) in uuids.filter(|(_, digits, _)| digits.len() >= SHORT_UUID) {
                    self.add_hex_id(digits, SHORT_UUID..=SHORT_UUID);
                }
            }
            _ => {}
        }
    }

    fn add_name(&mut self, prefix: &str, name: &str) {
        let stand_in = self.stand_ins.name(prefix, name);
        if prefix.starts_with('/') {
            // A folder at the top, such as /tmp or /root, is on every machine.
            let folder = name.trim_end_matches('/');
            if folder.matches('/').count() > 1 {
                self.add(folder, &stand_in);
            }
        } else if prefix == "user-" {
            self.add(name, &stand_in);
        } else if prefix != "partition-" || is_telling(name) {
            // "node7.example.org" is also "node7", and PBS's job "812.server" is also "812".
            let (short, domain) = name.split_once('.').unwrap_or((name, ""));
            // The last is as `Report::file_name` spells it.
            for spelling in [name, short, &short.replace('-', "_")] {
                self.add(spelling, &stand_in);
            }
            // A domain with no dot, such as "local", is an everyday word.
            if domain.contains('.') && domain.contains(char::is_alphabetic) {
                self.add(domain, &self.stand_ins.name("domain-", domain));
            }
        }
    }

    fn add_hex_id(&mut self, id: &str, short_lengths: impl Iterator<Item = usize>) {
        let stand_in = self.stand_ins.hex_id(id);
        for length in short_lengths.chain([id.len()]) {
            if let Some((start, stand_in)) = id.get(..length).zip(stand_in.get(..length)) {
                self.add(start, stand_in);
            }
        }
    }

    /// A report does not state the home folder. It shows in paths: as a folder that has the user's
    /// name, as one in /home or /Users, or as the one that has the user's profiles.
    fn add_homes_in(&mut self, text: &str, user: Option<&str>) {
        let words = text.split(|c: char| c.is_whitespace() || "=:,;'\"\\".contains(c));
        for path in words.filter(|word| word.starts_with('/')).map(Path::new) {
            let has_users_name = |folder: &&Path| user.is_some_and(|user| folder.ends_with(user));
            let is_in_homes = |folder: &&Path| {
                (folder.parent()).is_some_and(|homes| homes == "/home" || homes == "/Users")
            };
            let profiles = path.ancestors().find(|it| it.ends_with(".config/gpurun"));
            let home = (path.ancestors().filter(has_users_name).last())
                .or(profiles.and_then(|folder| folder.ancestors().nth(2)))
                .or(path.ancestors().find(is_in_homes));
            if let Some(home) = home {
                self.add_home(&home.to_string_lossy());
            }
        }
    }

    /// The first stand-in for a mention holds.
    fn add(&mut self, mention: &str, stand_in: &str) {
        if !mention.is_empty() {
            let entry = self.mentions.entry(mention.to_ascii_lowercase());
            entry.or_insert_with(|| stand_in.into());
        }
    }

    pub fn finish(self) -> Result<Anonymizer, Invalid> {
        let searcher = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .match_kind(MatchKind::LeftmostLongest)
            .build(self.mentions.keys());
        Ok(Anonymizer {
            searcher: searcher.map_err(|error| Invalid(error.to_string()))?,
            replacements: self.mentions.into_values().collect(),
            stand_ins: self.stand_ins,
        })
    }
}

/// Whether the name of a partition or a folder would point to a site wherever it occurs. One called
/// "batch" must not change `--batch-size`, nor one called "a100" the name of a profile.
fn is_telling(name: &str) -> bool {
    const EVERYDAY: &str = "batch compute debug default devel experiments general interactive large medium \
                            models normal project shared short small source standard train workspace";
    let name = name.to_ascii_lowercase();
    let is_common = EVERYDAY.split(' ').any(|word| word == name) || is_public_profile(&name);
    name.len() >= SHORTEST_DISTINCTIVE && !is_common
}

/// The second pass, which puts in the stand-ins.
pub struct Anonymizer {
    stand_ins: StandIns,
    searcher: AhoCorasick,
    /// One for each of the searcher's patterns.
    replacements: Vec<String>,
}

impl Anonymizer {
    pub fn report(&self, real: &Value) -> Value {
        let mut report = kept(real, &mut |treatment, text| match treatment {
            Treatment::FreeText => self.text(text),
            _ => self.stand_ins.of(treatment, text),
        });
        if let Some(fields) = report.as_object_mut() {
            fields.insert("anonymized".into(), true.into());
        }
        report
    }

    /// Free text, with a stand-in for each name and id in it.
    pub fn text(&self, text: &str) -> String {
        let mut replaced = String::new();
        let replace = |at: &Match, real: &str, out: &mut String| {
            let is_mention = is_mention(&text[..at.start()], real, &text[at.end()..]);
            let stand_in = &self.replacements[at.pattern()];
            out.push_str(if is_mention { stand_in } else { real });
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
