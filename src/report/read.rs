//! Telling reports from damaged reports, and both from the other JSON files in a results folder.

use serde_json::{Map, Value};

use super::{Report, file_name, six_fields};
use crate::text::{self, Invalid, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Written by gpurun.
    Full,
    /// Written by a user's script. Every value outside the six fields is unknown.
    SixFields,
}

/// What a file turned out to be.
#[derive(Debug)]
pub enum Document {
    Report(Box<Report>, Kind),
    /// It is a report, or may have been, and cannot be read.
    Damaged(Invalid),
    /// It is plainly something else.
    Other(Invalid),
}

impl Document {
    /// Reads the file called `name`. `bytes` may stop one byte past the size limit.
    pub fn read(name: &str, bytes: &[u8]) -> Self {
        if bytes.len() > json::MAX_BYTES {
            return Self::unparsed(name, bytes, Invalid::too_large(json::MAX_BYTES));
        }
        let text = match text::decode(bytes) {
            Ok(text) => text,
            Err(cause) => return Self::unparsed(name, bytes, cause),
        };
        let cause = match json::parse::<Report>(&text) {
            Ok(report) => return Self::Report(report.into(), Kind::Full),
            Err(cause) => cause,
        };
        match json::parse::<Value>(&text) {
            Err(_) => Self::unparsed(name, bytes, cause),
            Ok(Value::Object(fields)) if is_meant_as_full(&fields) => Self::Damaged(cause),
            Ok(Value::Object(fields)) if six_fields::are_meant(&fields) => {
                match six_fields::read(&fields) {
                    Ok(report) => Self::Report(report.into(), Kind::SixFields),
                    Err(cause) => Self::Damaged(cause),
                }
            }
            Ok(_) if file_name::is_generated(name) => Self::Damaged(cause),
            Ok(_) => Self::Other(Invalid("it is JSON, but not a gpurun report".into())),
        }
    }

    /// Judges a file that cannot be parsed. Python's `NaN`, JSON lines and huge result files are
    /// common beside reports, and must not fail an audit. Anything in doubt must.
    fn unparsed(name: &str, bytes: &[u8], cause: Invalid) -> Self {
        if is_finder_litter(name) {
            Self::Other(cause)
        } else if file_name::is_generated(name) || starts_like_a_report(bytes) {
            Self::Damaged(cause)
        } else {
            Self::Other(cause)
        }
    }

    pub fn into_report(self) -> Result<(Report, Kind), Invalid> {
        match self {
            Self::Report(report, kind) => Ok((*report, kind)),
            Self::Damaged(cause) | Self::Other(cause) => Err(cause),
        }
    }
}

/// Whether macOS leaves files of this name in folders and archives. It puts `._NAME` beside NAME.
pub fn is_finder_litter(name: &str) -> bool {
    name.starts_with("._") || name == ".DS_Store"
}

/// Users' scripts add fields of their own to the six, so one shared name does not make a full report.
fn is_meant_as_full(fields: &Map<String, Value>) -> bool {
    const OWN_FIELDS: [&str; 5] = ["schema_version", "outcome", "gpus", "masks", "passed_over"];
    let own = OWN_FIELDS
        .iter()
        .filter(|name| fields.contains_key(**name))
        .count();
    let has_outcome_and_policy = fields.contains_key("outcome") && fields.contains_key("policy");
    own >= 2 && (six_fields::are_meant(fields) || has_outcome_and_policy)
}

fn starts_like_a_report(bytes: &[u8]) -> bool {
    const TELLING_KEYS: [&str; 3] = [
        "\"physical_gpu_",
        "\"hardware_profile\"",
        "\"gpurun_version\"",
    ];
    // Keeping only visible ASCII drops indentation, byte-order marks and the zeros of UTF-16.
    let visible = bytes
        .iter()
        .take(1 << 16)
        .filter(|byte| byte.is_ascii_graphic());
    let head: String = visible.map(|&byte| char::from(byte)).collect();
    if TELLING_KEYS.iter().any(|key| head.contains(key)) {
        return true;
    }
    match head
        .strip_prefix("{\"")
        .and_then(|rest| rest.split_once("\":"))
    {
        // An object that is cut short, and whose first key is a report's.
        Some((key, _)) => !head.ends_with('}') && json::tree(&Report::default()).get(key).is_some(),
        // Too little is left to tell, unless it is a list.
        None => !head.starts_with('['),
    }
}
