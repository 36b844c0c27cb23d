//! Reading a report back: telling it from a damaged one, and both from the other JSON files in a
//! results folder.

use std::fs::File;
use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::record::{Outcome, Report, SIX_FIELDS, is_generated_name};
use crate::environment::Masks;
use crate::gpu::{Gpu, Vendor, masks};
use crate::os::describe;
use crate::os::files::{InputError, read_up_to};
use crate::policy::Policy;
use crate::text::{self, Invalid, clip, json};

type Fields = Map<String, Value>;

/// Reads a file that must be a report.
pub fn read_report(path: &Path) -> Result<Report, InputError> {
    let report = Document::open(path).into_report();
    report.map_err(|cause| InputError::of_report(path, cause))
}

/// What a file turned out to be.
#[derive(Debug)]
pub enum Document {
    Report(Box<Report>),
    /// It is a report, or may have been, and cannot be read.
    Damaged(Invalid),
    /// It is plainly something else.
    Other(Invalid),
}

impl Document {
    pub fn open(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match File::open(path).and_then(|file| read_up_to(&file, json::MAX_BYTES)) {
            Ok(bytes) => Self::read(&name, &bytes),
            Err(error) => Self::unopenable(&error),
        }
    }

    /// A file that cannot be opened may be a report, so it counts as a damaged one.
    pub fn unopenable(error: &io::Error) -> Self {
        Self::Damaged(Invalid(format!("it cannot be opened: {}", describe(error))))
    }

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
            Ok(report) => return Self::Report(report.into()),
            Err(cause) => cause,
        };
        match json::parse::<Value>(&text) {
            Err(_) => Self::unparsed(name, bytes, cause),
            Ok(Value::Object(fields)) if is_meant_as_full(&fields) => Self::Damaged(cause),
            Ok(Value::Object(fields)) if is_meant_as_six_fields(&fields) => {
                match read_six_fields(&fields) {
                    Ok(report) => Self::Report(report.into()),
                    Err(cause) => Self::Damaged(cause),
                }
            }
            Ok(_) if is_generated_name(name) => Self::Damaged(cause),
            Ok(_) => Self::Other(Invalid("it is JSON, but not a gpurun report".into())),
        }
    }

    /// Judges a file that cannot be parsed. Python's `NaN`, JSON lines and huge result files are
    /// common beside reports, and must not fail an audit. Anything in doubt must.
    fn unparsed(name: &str, bytes: &[u8], cause: Invalid) -> Self {
        if is_finder_litter(name) {
            Self::Other(cause)
        } else if is_generated_name(name) || starts_like_a_report(bytes) {
            Self::Damaged(cause)
        } else {
            Self::Other(cause)
        }
    }

    pub fn into_report(self) -> Result<Report, Invalid> {
        match self {
            Self::Report(report) => Ok(*report),
            Self::Damaged(cause) | Self::Other(cause) => Err(cause),
        }
    }
}

/// Whether macOS leaves files of this name in folders and archives. It puts `._NAME` beside NAME.
pub fn is_finder_litter(name: &str) -> bool {
    name.starts_with("._") || name == ".DS_Store"
}

/// Users' scripts add fields of their own to the six, so one shared name does not make a full report.
fn is_meant_as_full(fields: &Fields) -> bool {
    const OWN_FIELDS: [&str; 5] = ["schema_version", "outcome", "gpus", "masks", "passed_over"];
    let own = OWN_FIELDS
        .iter()
        .filter(|name| fields.contains_key(**name))
        .count();
    let has_outcome_and_policy = fields.contains_key("outcome") && fields.contains_key("policy");
    own >= 2 && (is_meant_as_six_fields(fields) || has_outcome_and_policy)
}

fn starts_like_a_report(bytes: &[u8]) -> bool {
    const TELLING_KEYS: [&str; 3] = [
        "\"physical_gpu_",
        "\"hardware_profile\"",
        "\"gpurun_version\"",
    ];
    // Keeping only visible ASCII drops indentation, and lets a report be told in any encoding.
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

/// Whether an object has so many of the six that it must have been meant as a report.
fn is_meant_as_six_fields(fields: &Fields) -> bool {
    SIX_FIELDS
        .iter()
        .filter(|name| fields.contains_key(**name))
        .count()
        >= 3
}

/// A report that a user's own script wrote, whose other values are unknown.
fn read_six_fields(fields: &Fields) -> Result<Report, Invalid> {
    let gpu = read_gpu(fields)?;
    let profile = text_field(fields, "hardware_profile")?.unwrap_or_default();
    let mask = text_field(fields, "cuda_visible_devices")?;
    let outcome = fields
        .get("outcome")
        .and_then(|word| Outcome::deserialize(word).ok());
    let mut report = Report {
        outcome: outcome.unwrap_or(Outcome::Launched),
        simulated: fields.get("simulated") == Some(&Value::Bool(true)),
        anonymized: fields.get("anonymized") == Some(&Value::Bool(true)),
        has_only_six_fields: true,
        hardware_profile: profile.clone(),
        policy: Policy {
            profile,
            ..Policy::default()
        },
        ..Report::default()
    };
    report.set_gpus(vec![gpu], Masks::from([(masks::CUDA.into(), mask)]));
    Ok(report)
}

fn read_gpu(fields: &Fields) -> Result<Gpu, Invalid> {
    // "GPU-" and 16 digits, with none of the further dashes that NVIDIA's have.
    const AMD_UUID_LENGTH: usize = 20;
    let uuid = text_field(fields, "physical_gpu_uuid")?;
    let name = text_field(fields, "physical_gpu_name")?;
    let physical_index = match number_field(fields, "physical_gpu_index")? {
        Some(index) if index.fract() != 0.0 => {
            return Err(not_a_whole_number("physical_gpu_index", &index.to_string()));
        }
        index => index.map(|index| index as u32),
    };
    // Scripts get this by dividing bytes, and may leave a fraction.
    let total_memory_mib = number_field(fields, "total_memory_mib")?;
    let is_amd = uuid
        .as_ref()
        .is_some_and(|uuid| uuid.len() == AMD_UUID_LENGTH);
    let has_mig_name = name.as_ref().is_some_and(|name| name.contains(" MIG "));
    Ok(Gpu {
        vendor: if is_amd { Vendor::Amd } else { Vendor::Nvidia },
        mig: uuid
            .as_ref()
            .map(|uuid| uuid.starts_with("MIG-") || has_mig_name),
        uuid,
        name,
        physical_index,
        driver_index: physical_index.unwrap_or_default(),
        total_memory_mib: total_memory_mib.map(|mib| mib as u64),
        ..Gpu::default()
    })
}

/// A field as text. Scripts write numbers with and without quotes, so both are taken.
fn text_field(fields: &Fields, name: &str) -> Result<Option<String>, Invalid> {
    match fields.get(name) {
        None => Err(Invalid(format!("{name} is missing"))),
        Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.trim().to_owned())),
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        Some(other) => Err(Invalid(format!(
            "{name}: expected text or a number, found {}",
            clip(&other.to_string(), 60)
        ))),
    }
}

/// A field as a number that fits in 32 bits, with or without a fraction.
fn number_field(fields: &Fields, name: &str) -> Result<Option<f64>, Invalid> {
    let Some(text) = text_field(fields, name)? else {
        return Ok(None);
    };
    match text.parse() {
        Ok(number) if (0.0..=u32::MAX.into()).contains(&number) => Ok(Some(number)),
        _ => Err(not_a_whole_number(name, &text)),
    }
}

fn not_a_whole_number(name: &str, text: &str) -> Invalid {
    Invalid(format!(
        "{name} is {:?}, not a whole number",
        clip(text, 60)
    ))
}
