//! The six-field reports that users' own scripts write, read as reports whose other values are unknown.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Outcome, Report};
use crate::environment::Masks;
use crate::gpu::{Gpu, Vendor, masks};
use crate::policy::Policy;
use crate::text::{Invalid, clip};

/// Every report of gpurun's own has these too.
pub const NAMES: [&str; 6] = [
    "hardware_profile",
    "cuda_visible_devices",
    "physical_gpu_index",
    "physical_gpu_uuid",
    "physical_gpu_name",
    "total_memory_mib",
];

type Fields = Map<String, Value>;

/// Whether an object has so many of the six that it must have been meant as a report.
pub fn are_meant(fields: &Fields) -> bool {
    NAMES
        .iter()
        .filter(|name| fields.contains_key(**name))
        .count()
        >= 3
}

pub fn read(fields: &Fields) -> Result<Report, Invalid> {
    let gpu = read_gpu(fields)?;
    let profile = text(fields, "hardware_profile")?.unwrap_or_default();
    let mask = text(fields, "cuda_visible_devices")?;
    let outcome = fields
        .get("outcome")
        .and_then(|word| Outcome::deserialize(word).ok());
    let mut report = Report {
        outcome: outcome.unwrap_or(Outcome::Launched),
        simulated: fields.get("simulated") == Some(&Value::Bool(true)),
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
    let uuid = text(fields, "physical_gpu_uuid")?;
    let name = text(fields, "physical_gpu_name")?;
    let physical_index = number(fields, "physical_gpu_index", Fraction::Refused)?;
    // Scripts get this by dividing bytes, and may leave a fraction.
    let total_memory_mib = number(fields, "total_memory_mib", Fraction::Dropped)?;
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
        total_memory_mib: total_memory_mib.map(u64::from),
        ..Gpu::default()
    })
}

/// A field as text. Scripts write numbers with and without quotes, so both are taken.
fn text(fields: &Fields, name: &str) -> Result<Option<String>, Invalid> {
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

#[derive(PartialEq)]
enum Fraction {
    Refused,
    Dropped,
}

fn number(fields: &Fields, name: &str, fraction: Fraction) -> Result<Option<u32>, Invalid> {
    let Some(text) = text(fields, name)? else {
        return Ok(None);
    };
    if let Ok(number) = text.parse::<f64>()
        && (0.0..=u32::MAX.into()).contains(&number)
        && (fraction == Fraction::Dropped || number.fract() == 0.0)
    {
        return Ok(Some(number as u32));
    }
    Err(Invalid(format!(
        "{name} is {:?}, not a whole number",
        clip(&text, 60)
    )))
}
