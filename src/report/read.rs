//! Telling reports from damaged reports, and both from the other JSON files in a results folder.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Outcome, Report};
use crate::gpu::{Gpu, Vendor};
use crate::text::{self, Invalid, json};

pub(super) const SIX_FIELDS: [&str; 6] = [
    "hardware_profile",
    "cuda_visible_devices",
    "physical_gpu_index",
    "physical_gpu_uuid",
    "physical_gpu_name",
    "total_memory_mib",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Full,
    /// The six fields that users' own scripts write, dressed as a report whose other values are unknown.
    SixFields,
}

#[derive(Debug)]
pub enum Document {
    Report(Box<Report>, Kind),
    /// It is a report, or may have been, and cannot be read.
    Damaged(Invalid),
    /// It is plainly something else.
    Other(Invalid),
}

impl Document {
    /// `bytes` may stop one byte past the size limit.
    pub fn read(file_name: &str, bytes: &[u8]) -> Self {
        let mut text = text::decode(bytes);
        if bytes.len() > json::MAX_BYTES {
            text = Err(Invalid(format!(
                "it is larger than the limit of {} MiB",
                json::MAX_BYTES >> 20
            )));
        }
        let cause = match text
            .as_deref()
            .map_err(Invalid::clone)
            .and_then(json::parse::<Report>)
        {
            Ok(report) => return Self::Report(report.into(), Kind::Full),
            Err(cause) => cause,
        };
        match text.as_deref().map(json::parse::<Value>) {
            Ok(Ok(Value::Object(fields))) if is_full(&fields) => Self::Damaged(cause),
            Ok(Ok(Value::Object(fields))) if six_field_count(&fields) >= 3 => {
                from_six_fields(&fields).map_or_else(Self::Damaged, |report| {
                    Self::Report(report.into(), Kind::SixFields)
                })
            }
            _ if is_generated_name(file_name) => Self::Damaged(cause),
            Ok(Ok(_)) => Self::Other(Invalid("it is JSON, but not a gpurun report".into())),
            _ if could_be_a_report(bytes) => Self::Damaged(cause),
            _ => Self::Other(cause),
        }
    }

    pub fn into_report(self) -> Result<(Report, Kind), Invalid> {
        match self {
            Self::Report(report, kind) => Ok((*report, kind)),
            Self::Damaged(cause) | Self::Other(cause) => Err(cause),
        }
    }
}

fn six_field_count(fields: &Map<String, Value>) -> usize {
    SIX_FIELDS
        .iter()
        .filter(|name| fields.contains_key(**name))
        .count()
}

/// Users' scripts add fields of their own to the six, so one shared name does not make a full report.
fn is_full(fields: &Map<String, Value>) -> bool {
    let has = |name: &str| fields.contains_key(name);
    let own = ["schema_version", "outcome", "gpus", "masks", "passed_over"]
        .into_iter()
        .filter(|name| has(name))
        .count();
    own >= 2 && (six_field_count(fields) >= 3 || (has("outcome") && has("policy")))
}

fn is_generated_name(name: &str) -> bool {
    const SHAPE: &str = "00000000T000000.000Z-";
    let fits = |(byte, shape): (u8, u8)| {
        if shape == b'0' {
            byte.is_ascii_digit()
        } else {
            byte == shape
        }
    };
    name.len() > SHAPE.len() && name.bytes().zip(SHAPE.bytes()).all(fits)
}

/// Judges a file that does not parse by its start. Python's `NaN`, JSON lines and huge result files are
/// common beside reports and must not fail an audit; anything in doubt must.
fn could_be_a_report(bytes: &[u8]) -> bool {
    // Dropping all but ASCII reads UTF-16 and byte-order marks well enough for this.
    let head: String = bytes
        .iter()
        .take(1 << 16)
        .filter(|byte| byte.is_ascii_graphic())
        .map(|&b| b as char)
        .collect();
    let first_key = head
        .strip_prefix("{\"")
        .and_then(|rest| rest.split_once("\":"))
        .map(|(key, _)| key);
    let marked = [
        "\"physical_gpu_",
        "\"hardware_profile\"",
        "\"gpurun_version\"",
    ]
    .iter()
    .any(|mark| head.contains(mark));
    match first_key {
        _ if marked => true,
        Some(key) => !head.ends_with('}') && json::tree(&Report::default()).get(key).is_some(),
        None => !head.starts_with('['),
    }
}

fn from_six_fields(fields: &Map<String, Value>) -> Result<Report, Invalid> {
    let text = |name: &str| match fields.get(name) {
        None => Err(Invalid(format!("{name} is missing"))),
        Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.trim().to_owned())),
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        Some(other) => Err(Invalid(format!(
            "{name}: expected text or a number, found {}",
            text::clip(&other.to_string(), 60)
        ))),
    };
    let number = |name: &str, whole: bool| {
        let parse = |text: String| {
            let fits = |number: &f64| {
                (0.0..=u32::MAX.into()).contains(number) && (!whole || number.fract() == 0.0)
            };
            let number = text
                .parse::<f64>()
                .ok()
                .filter(fits)
                .map(|number| number as u32);
            number.ok_or_else(|| {
                Invalid(format!(
                    "{name} is {:?}, not a whole number",
                    text::clip(&text, 60)
                ))
            })
        };
        text(name)?.map(parse).transpose()
    };
    let (uuid, name) = (text("physical_gpu_uuid")?, text("physical_gpu_name")?);
    let physical_index = number("physical_gpu_index", true)?;
    let gpu = Gpu {
        // AMD's UUIDs are 16 digits with no dashes.
        vendor: if uuid.as_ref().is_some_and(|uuid| uuid.len() == 20) {
            Vendor::Amd
        } else {
            Vendor::Nvidia
        },
        mig: uuid.as_ref().map(|uuid| {
            uuid.starts_with("MIG-") || name.as_ref().is_some_and(|n| n.contains(" MIG "))
        }),
        uuid,
        name,
        physical_index,
        driver_index: physical_index.unwrap_or_default(),
        // Scripts get this by dividing bytes, and may leave a fraction.
        total_memory_mib: number("total_memory_mib", false)?.map(u64::from),
        ..Gpu::default()
    };
    let mut report = Report {
        outcome: fields
            .get("outcome")
            .and_then(|word| Outcome::deserialize(word).ok())
            .unwrap_or(Outcome::Launched),
        simulated: fields.get("simulated") == Some(&Value::Bool(true)),
        hardware_profile: text("hardware_profile")?.unwrap_or_default(),
        ..Report::default()
    };
    report.policy.profile = report.hardware_profile.clone();
    report.set_gpus(
        vec![gpu],
        [(
            crate::gpu::masks::CUDA.into(),
            text("cuda_visible_devices")?,
        )]
        .into(),
    );
    Ok(report)
}
