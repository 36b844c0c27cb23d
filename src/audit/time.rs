//! Times as people type them, and as tools such as PowerShell write them back into a report.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

const MIDNIGHT: &str = "0000-00-00T00:00:00";
const DATE_LENGTH: usize = "0000-00-00".len();

/// A date with as much of a time as is given, in UTC unless an offset such as +05:30 follows.
pub(super) fn parse(text: &str) -> Option<SystemTime> {
    let sign_at = text.rfind(['+', '-']).filter(|&at| at > DATE_LENGTH);
    let (local, offset) = text.split_at(sign_at.unwrap_or(text.len()));
    let local = local.trim_end_matches(['Z', ' ']);
    let whole = [local, MIDNIGHT.get(local.len()..).unwrap_or_default()].concat();
    let as_if_utc = humantime::parse_rfc3339_weak(&whole).ok()?;
    match offset.split_at_checked(1) {
        None => Some(as_if_utc),
        Some(("+", ahead)) => as_if_utc.checked_sub(length_of(ahead)?),
        Some((_, behind)) => as_if_utc.checked_add(length_of(behind)?),
    }
}

/// Of an offset without its sign: 05:30, 0530 or 05.
fn length_of(offset: &str) -> Option<Duration> {
    let (hours, rest) = offset.split_at_checked(2)?;
    let minutes = match rest.strip_prefix(':').unwrap_or(rest) {
        "" => "00",
        minutes => minutes,
    };
    let [hours, minutes] = [hours, minutes].map(|digits| digits.parse::<u64>().ok());
    let (hours, minutes) = (hours?, minutes?);
    (hours < 24 && minutes < 60).then(|| Duration::from_secs((hours * 60 + minutes) * 60))
}

/// A report's time as gpurun writes it, so that times sort as text. `None` if it is no time.
pub(super) fn in_utc(text: String) -> Option<String> {
    let time = parse(&text).filter(|&time| time >= SystemTime::UNIX_EPOCH)?;
    if text.ends_with('Z') && text.contains('T') {
        return Some(text);
    }
    let mut written = String::new();
    // This fails after the year 9999.
    write!(written, "{}", humantime::format_rfc3339_millis(time)).ok()?;
    Some(written)
}
