//! The host file: what a machine's administrator asks of every launch, whatever its profile.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use sha2::{Digest, Sha256};
use toml::Spanned;
use toml::de::DeValue;
use toml::value::{Datetime, Offset};

use super::ProgramPattern;
use super::syntax::{self, FileError, Mistake, list, name, scalar, string, wrong_type};
use crate::gpu::DeviceId;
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
        syntax::read(source, bytes, |text| file.read_keys(text))?;
        Ok(file)
    }

    fn read_keys(&mut self, text: &str) -> Result<(), Mistake> {
        let table = syntax::parse(text)?;
        for (key, value) in syntax::in_order(&table) {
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

/// One `[[withhold]]`: GPUs that are kept out of use, from whom, and for how long.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Withholding {
    /// An index is the host's, whatever this process's driver calls the GPU.
    pub devices: Vec<DeviceId>,
    pub reason: String,
    /// The users who may still have the GPUs.
    pub except: Vec<String>,
    /// Unix time. With it the GPUs are busy, and without it they do not qualify.
    pub until: Option<u64>,
}

impl Withholding {
    fn read(entry: &Spanned<DeValue>) -> Result<Self, Mistake> {
        let DeValue::Table(table) = entry.get_ref() else {
            let why = wrong_type("a table with device and reason", entry.get_ref());
            return Err(Mistake::at(entry, format!("withhold: {why}")));
        };
        let mut withholding = Self::default();
        for (key, value) in syntax::in_order(table) {
            withholding
                .read_key(key.get_ref(), value.get_ref())
                .map_err(|why| Mistake::at(key, format!("{}: {why}", clip(key.get_ref(), 60))))?;
        }
        let lacking = if withholding.devices.is_empty() {
            "a device, such as device = [\"3\"]"
        } else if withholding.reason.is_empty() {
            "a reason for its users to read, such as reason = \"fan is broken\""
        } else {
            return Ok(withholding);
        };
        Err(Mistake::at(entry, format!("[[withhold]] needs {lacking}")))
    }

    fn read_key(&mut self, key: &str, value: &DeValue) -> Result<(), Invalid> {
        match key {
            "device" => self.devices = list(value, device)?,
            "reason" => self.reason = string(value)?.trim().into(),
            "except" => self.except = list(value, user)?,
            "until" => self.until = Some(moment(value)?),
            // TOML puts every line after [[withhold]] into that table.
            "ignore_processes" | "job_gpus" => {
                return Err(Invalid("move this key above the first [[withhold]]".into()));
            }
            _ => {
                return Err(Invalid(
                    "unknown key; [[withhold]] has device, reason, except and until".into(),
                ));
            }
        }
        Ok(())
    }

    pub fn spares(&self, user: &str) -> bool {
        self.except.iter().any(|spared| spared == user)
    }
}

fn device(value: &DeValue) -> Result<DeviceId, Invalid> {
    let text = scalar(value)?;
    // The parser's own advice is for a flag, to use commas.
    text.parse().map_err(|_| {
        Invalid(format!(
            "{text:?} is not a host index, UUID or PCI address; write several as [\"2\", \"3\"]"
        ))
    })
}

fn user(value: &DeValue) -> Result<String, Invalid> {
    let name = string(value)?.trim().to_owned();
    if name.is_empty() || name.contains(',') {
        return Err(Invalid(format!(
            "{name:?} is not a user's name; write several as [\"ana\", \"ben\"]"
        )));
    }
    Ok(name)
}

/// A date and time, quoted or not. It needs its zone, since each user can have another `TZ`.
fn moment(value: &DeValue) -> Result<u64, Invalid> {
    let written = match value {
        DeValue::Datetime(written) => Some(*written),
        DeValue::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    written.and_then(unix_time).ok_or_else(|| {
        Invalid(
            "expected a date, a time and its zone, such as 2027-01-04T18:00:00Z or 2027-01-04T18:00:00-05:00"
                .into(),
        )
    })
}

fn unix_time(written: Datetime) -> Option<u64> {
    let (date, time) = (written.date?, written.time?);
    let seconds_ahead = match written.offset? {
        Offset::Z => 0,
        Offset::Custom { minutes } => i64::from(minutes) * 60,
    };
    let (hour, minute, second) = (time.hour, time.minute, time.second.unwrap_or(0));
    let as_if_utc = format!("{date}T{hour:02}:{minute:02}:{second:02}Z");
    let since_epoch: Duration = humantime::parse_rfc3339(&as_if_utc)
        .ok()?
        .duration_since(UNIX_EPOCH)
        .ok()?;
    // The end of the year 9999, after which a time cannot be printed.
    const LATEST: u64 = 253_402_300_799;
    Some(
        since_epoch
            .as_secs()
            .saturating_add_signed(-seconds_ahead)
            .min(LATEST),
    )
}
