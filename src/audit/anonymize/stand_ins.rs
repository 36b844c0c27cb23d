//! The table from real names and ids to their stand-ins.
//!
//! A stand-in is drawn at random and has nothing of the real value in it, so a guess at that value
//! cannot be tested. The table is never stored.

use std::collections::{BTreeMap, HashMap, HashSet};

use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::noncontiguous::NFA;
use aho_corasick::{BuildError, Match, MatchKind};

/// Text that is shorter turns up inside other words, so it is replaced only as a whole word.
pub const SHORTEST_DISTINCTIVE: usize = 5;

pub struct StandIns {
    /// Gives random hex digits.
    random: fn() -> String,
    /// By the real value in lower case.
    table: BTreeMap<String, String>,
    drawn: HashSet<String>,
    /// For each start of a real hex id, the digit that stands for its last one.
    digits: HashMap<String, char>,
}

impl StandIns {
    pub fn new(random: fn() -> String) -> Self {
        Self {
            random,
            table: BTreeMap::new(),
            drawn: HashSet::new(),
            digits: HashMap::new(),
        }
    }

    /// The stand-in for `real`, such as "host-3fa9c2" with the prefix "host-".
    pub fn name(&mut self, prefix: &str, real: &str) -> String {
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

    pub fn get(&self, real: &str) -> Option<&str> {
        let stand_in = self.table.get(&real.to_ascii_lowercase())?;
        Some(stand_in)
    }

    /// Does nothing if `real` has a stand-in already.
    pub fn set(&mut self, real: &str, stand_in: &str) {
        if !real.is_empty() {
            let entry = self.table.entry(real.to_ascii_lowercase());
            entry.or_insert_with(|| stand_in.into());
        }
    }

    /// A hex id of the same shape. The start of an id gives the start of its stand-in, so a
    /// shortened UUID in a mask still names its GPU and no other.
    pub fn hex_id(&mut self, real: &str) -> String {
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

    pub fn into_replacer(self) -> Result<Replacer, BuildError> {
        let searcher = NFA::builder()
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
pub struct Replacer {
    /// The plainest of the crate's three searchers, which keeps the other two out of the binary.
    searcher: NFA,
    table: BTreeMap<String, String>,
}

impl Replacer {
    /// The stand-in for a value that is known to be a name or an id.
    pub fn whole(&self, real: &str) -> Option<&str> {
        let stand_in = self.table.get(&real.to_ascii_lowercase())?;
        Some(stand_in)
    }

    /// `text` with a stand-in for each name and id in it.
    pub fn within(&self, text: &str) -> String {
        let mut replaced = String::new();
        let replace = |at: &Match, real: &str, out: &mut String| {
            let is_mention = is_mention(&text[..at.start()], real, &text[at.end()..]);
            out.push_str(self.whole(real).filter(|_| is_mention).unwrap_or(real));
            true
        };
        // It fails only for kinds of search that this is not. The text would then be left out.
        let _ = self
            .searcher
            .try_replace_all_with(text, &mut replaced, replace);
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
