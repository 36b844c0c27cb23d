//! The host file: what a machine's administrator asks of every launch, whatever its profile.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};
use toml::Spanned;
use toml::de::DeValue;

use super::document::{self, FileError, Mistake};
use super::syntax::{list, name, wrong_type};
use super::{ProgramPattern, Withholding};
use crate::text::{Invalid, clip, is_shell_name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostFile {
    /// Its path. Empty, like the rest, where the host has no file.
    pub source: String,
    /// Of its bytes.
    pub sha256: String,
    pub ignore_processes: Vec<ProgramPattern>,
    pub job_gpus: Option<JobGpus>,
    pub withholdings: Vec<Withholding>,
}

/// Which GPUs are a scheduler job's own, where the scheduler does not say.
#[derive(Clone, Debug, PartialEq)]
pub enum JobGpus {
    /// All that the driver shows.
    Visible,
    /// Those that the variable of this name lists. The name has no `$`.
    Variable(String),
}

impl FromStr for JobGpus {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let variable = text.strip_prefix('$').map(without_braces);
        match variable {
            None if text.eq_ignore_ascii_case("visible") => Ok(Self::Visible),
            Some(name) if is_shell_name(name) => Ok(Self::Variable(name.into())),
            _ => Err(Invalid(format!(
                "expected \"visible\", or a variable such as \"$JOB_GPUS\", found {text:?}"
            ))),
        }
    }
}

impl fmt::Display for JobGpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Visible => f.write_str("visible"),
            Self::Variable(name) => write!(f, "${name}"),
        }
    }
}

fn without_braces(name: &str) -> &str {
    let inner = name
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    inner.unwrap_or(name)
}

impl HostFile {
    /// Reads `bytes`, which came from `source`.
    pub fn parse(source: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let mut file = Self {
            source: source.into(),
            sha256: hex::encode(Sha256::digest(bytes)),
            ..Self::default()
        };
        document::read(source, bytes, |text| file.read_keys(text))?;
        Ok(file)
    }

    fn read_keys(&mut self, text: &str) -> Result<(), Mistake> {
        let table = document::parse(text)?;
        for (key, value) in document::in_order(&table) {
            if key.get_ref() == "withhold" {
                self.withholdings = withholdings(value)?;
            } else {
                self.read_key(key.get_ref(), value.get_ref())
                    .map_err(|why| {
                        Mistake::at(key, format!("{}: {why}", clip(key.get_ref(), 60)))
                    })?;
            }
        }
        Ok(())
    }

    fn read_key(&mut self, key: &str, value: &DeValue) -> Result<(), Invalid> {
        match key {
            "ignore_processes" => self.ignore_processes = list(value, name)?,
            "job_gpus" => self.job_gpus = Some(name(value)?),
            "device" | "reason" | "except" | "until" => {
                return Err(Invalid("this key belongs under a [[withhold]] line".into()));
            }
            _ => {
                return Err(Invalid(
                    "unknown key; a host file has ignore_processes, job_gpus and [[withhold]]"
                        .into(),
                ));
            }
        }
        Ok(())
    }

    /// Drops what has run out by `now`, in Unix time, and says whether anything had.
    pub fn expire(&mut self, now: u64) -> bool {
        let before = self.withholdings.len();
        self.withholdings
            .retain(|withholding| withholding.until.is_none_or(|until| now < until));
        self.withholdings.len() < before
    }
}

fn withholdings(value: &Spanned<DeValue>) -> Result<Vec<Withholding>, Mistake> {
    match value.get_ref() {
        DeValue::Array(entries) => entries.iter().map(Withholding::read).collect(),
        // `[withhold]`, with single brackets, can mean nothing else.
        DeValue::Table(_) => Ok(vec![Withholding::read(value)?]),
        other => {
            let why = wrong_type("[[withhold]] tables, each with device and reason", other);
            Err(Mistake::at(value, format!("withhold: {why}")))
        }
    }
}
