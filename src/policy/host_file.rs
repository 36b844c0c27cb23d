//! The host file: what a machine's administrator asks of every launch, whatever its profile.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{DateTime, date};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use sha2::{Digest, Sha256};
use toml::Spanned;
use toml::de::DeValue;

use super::syntax::{self, FileError, Mistake, list, name, scalar, string, wrong_type};
use super::{Defaults, ProgramPattern};
use crate::gpu::DeviceId;
use crate::text::{Invalid, is_shell_name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostFile {
    /// Its path. Empty, like the rest, where the host has no file.
    pub source: String,
    /// Of its bytes.
    pub sha256: String,
    pub ignore_processes: Vec<ProgramPattern>,
    pub job_gpus: Option<JobGpus>,
    pub withholdings: Vec<Withholding>,
    pub defaults: Defaults,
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
        syntax::read(source, bytes, |key, value| {
            match (key.get_ref().as_ref(), value.get_ref()) {
                ("withhold", _) => file.withholdings = withholdings(value)?,
                ("defaults", DeValue::Table(table)) => {
                    file.defaults.source = source.into();
                    for (key, value) in table {
                        file.defaults.read_entry(key, value.get_ref())?;
                    }
                }
                (name, value) => {
                    (file.read_key(name, value)).map_err(|why| Mistake::in_key(key, why))?
                }
            }
            Ok(())
        })?;
        Ok(file)
    }

    fn read_key(&mut self, key: &str, value: &DeValue) -> Result<(), Invalid> {
        match key {
            "ignore_processes" => self.ignore_processes = list(value, name)?,
            "job_gpus" => self.job_gpus = Some(name(value)?),
            "device" | "reason" | "except" | "until" => {
                return Err(Invalid("this key belongs under a [[withhold]] line".into()));
            }
            "defaults" => return Err(wrong_type("one [defaults] table", value)),
            _ if Defaults::has_key(key) => return Err(belongs_under_defaults()),
            _ => {
                return Err(Invalid(
                    "unknown key; a host file has ignore_processes, job_gpus, [defaults] and [[withhold]]"
                        .into(),
                ));
            }
        }
        Ok(())
    }

    /// Drops what has run out by `now`, in Unix time.
    pub fn expire(&mut self, now: u64) {
        self.withholdings
            .retain(|withholding| withholding.until.is_none_or(|until| now < until));
    }
}

fn belongs_under_defaults() -> Invalid {
    Invalid("this key belongs under a [defaults] line".into())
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
        for (key, value) in table {
            withholding
                .read_key(key.get_ref(), value.get_ref())
                .map_err(|why| Mistake::in_key(key, why))?;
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
            _ if Defaults::has_key(key) => return Err(belongs_under_defaults()),
            _ => {
                return Err(Invalid(
                    "unknown key; [[withhold]] has device, reason, except and until".into(),
                ));
            }
        }
        Ok(())
    }

    pub fn spares(&self, user: &str) -> bool {
        // A user who has no account is known as "uid 2001".
        let bare = user.strip_prefix("uid ");
        (self.except.iter()).any(|spared| spared == user || Some(&**spared) == bare)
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
    let text = match value {
        DeValue::Datetime(written) => written.to_string(),
        DeValue::String(text) => text.trim().into(),
        _ => String::new(),
    };
    unix_time(&text).ok_or_else(|| {
        Invalid(
            "expected a date, a time and its zone, such as 2027-01-04T18:00:00Z or 2027-01-04T18:00:00-05:00"
                .into(),
        )
    })
}

/// People write 9999-12-31 for "never", and a `jiff::Timestamp` ends the day before.
fn unix_time(text: &str) -> Option<u64> {
    const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    let ahead_of_utc = pieces.to_numeric_offset()?.duration_since(Offset::UTC);
    let since_epoch = local.duration_since(EPOCH) - ahead_of_utc;
    // A time after the year 9999 could not be printed.
    let latest = DateTime::MAX.duration_since(EPOCH);
    Some(since_epoch.min(latest).as_secs().try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn until_is_one_instant_however_it_is_written() {
        let cases = [
            ("2027-01-04T18:00:00Z", 1_799_085_600),
            ("2027-01-04t18:00z", 1_799_085_600),
            ("'2027-01-04 13:00:00.5-05:00'", 1_799_085_600),
            ("1970-01-01T00:00:00+05:00", 0),
            ("9999-12-31T23:59:59Z", 253_402_300_799),
            ("9999-12-31T23:59:59-05:00", 253_402_300_799),
        ];
        for (written, expected) in cases {
            let text = format!("[[withhold]]\ndevice = 0\nreason = 'x'\nuntil = {written}");
            let file = HostFile::parse("host.toml", text.as_bytes()).unwrap();
            assert_eq!(file.withholdings[0].until, Some(expected), "{written}");
        }
    }
}
