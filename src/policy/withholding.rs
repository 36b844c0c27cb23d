//! One `[[withhold]]` of the host file: GPUs that are kept out of use, from whom, and for how long.

use std::time::{Duration, UNIX_EPOCH};

use toml::Spanned;
use toml::de::DeValue;
use toml::value::{Datetime, Offset};

use super::document::{self, Mistake};
use super::syntax::{list, scalar, string, wrong_type};
use crate::gpu::DeviceId;
use crate::text::{Invalid, clip};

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
    pub(super) fn read(entry: &Spanned<DeValue>) -> Result<Self, Mistake> {
        let DeValue::Table(table) = entry.get_ref() else {
            let why = wrong_type("a table with device and reason", entry.get_ref());
            return Err(Mistake::at(entry, format!("withhold: {why}")));
        };
        let mut withholding = Self::default();
        for (key, value) in document::in_order(table) {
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
