//! A commented profile for the machine at hand, which `gpurun profile init` prints.

use std::collections::BTreeSet;

use crate::gpu::{Driver, Gpu, Size};
use crate::text::{join, printable};

/// One rule of the template.
struct RuleLine {
    key: &'static str,
    /// The TOML value that this machine's GPUs meet, if they have one.
    found: Option<String>,
    /// What is shown otherwise.
    example: &'static str,
}

impl RuleLine {
    fn new(key: &'static str, found: Option<String>, example: &'static str) -> Self {
        Self {
            key,
            found,
            example,
        }
    }

    /// An example is never put in force.
    fn in_force(&self) -> String {
        match &self.found {
            Some(value) => format!("{} = {value}\n", self.key),
            None => self.commented_out(),
        }
    }

    fn commented_out(&self) -> String {
        let value = self.found.as_deref().unwrap_or(self.example);
        format!("# {} = {value}\n", self.key)
    }
}

/// Rules that every one of `gpus` meets. Only the basic ones are in force; the rest are there to uncomment.
pub fn describe(gpus: &[&Gpu], driver: Option<&Driver>) -> String {
    let basic: String = basic_rules(gpus).iter().map(RuleLine::in_force).collect();
    let further: String = further_rules(gpus, driver)
        .iter()
        .map(RuleLine::commented_out)
        .collect();
    format!(
        "# A gpurun profile. Save it as ~/.config/gpurun/profiles/NAME.toml and use it with -p NAME.\n\
         # Every key is described in `man gpurun-profile`.\n\n\
         # Rules: the hardware that qualifies. Names match whole, and * is the only wildcard.\n{basic}\n\
         # Further rules, to uncomment as needed.\n{further}\n\
         # Requests: how much, and how. Flags of the same names replace them.\n\
         # gpus = 1\n# memory = \"10GiB\"\n# wait = \"30m\"\n\n\
         # Variables for the command. Keep this table last.\n# [env]\n# OMP_NUM_THREADS = \"8\"\n",
    )
}

fn basic_rules(gpus: &[&Gpu]) -> [RuleLine; 3] {
    let vendor = gpus.first().map(|gpu| quoted(gpu.vendor.key()));
    let names = list_of(gpus, |gpu| gpu.name.as_deref().map(quoted));
    let all_mig = !gpus.is_empty() && gpus.iter().all(|gpu| gpu.mig_instance.is_some());
    [
        RuleLine::new("vendor", vendor, r#""nvidia""#),
        RuleLine::new(
            "allowed_device_names",
            names,
            r#"["NVIDIA RTX A6000", "A100-*"]"#,
        ),
        RuleLine::new("mig", all_mig.then(|| "true".into()), "true"),
    ]
}

fn further_rules(gpus: &[&Gpu], driver: Option<&Driver>) -> [RuleLine; 8] {
    let indices = list_of(gpus, |gpu| Some(gpu.physical_index?.to_string()));
    let uuids = list_of(gpus, |gpu| gpu.uuid.as_deref().map(quoted));
    let architectures = list_of(gpus, |gpu| gpu.architecture.as_deref().map(quoted));
    let smallest_mib = gpus.iter().map(|gpu| gpu.total_memory_mib).min().flatten();
    let driver_version = driver.and_then(|driver| driver.version.as_deref());
    let cuda_version = driver.and_then(|driver| driver.cuda_version.as_deref());
    let first_ecc = gpus.first().and_then(|gpu| gpu.ecc);
    let common_ecc = first_ecc.filter(|_| gpus.iter().all(|gpu| gpu.ecc == first_ecc));
    [
        RuleLine::new("allowed_physical_gpu_indices", indices, "[0, 1]"),
        RuleLine::new("allowed_uuids", uuids, r#"["GPU-..."]"#),
        RuleLine::new("architecture", architectures, r#"">=8.0""#),
        RuleLine::new(
            "min_total_memory",
            smallest_mib.map(memory_floor),
            r#""44GiB""#,
        ),
        RuleLine::new("driver_version", driver_version.map(at_least), r#"">=535""#),
        RuleLine::new("cuda_version", cuda_version.map(at_least), r#"">=12.2""#),
        RuleLine::new("ecc", common_ecc.map(|ecc| ecc.to_string()), "true"),
        RuleLine::new("single_gpu_per_process", None, "true"),
    ]
}

/// A TOML list of the distinct values, unless there is no GPU or one of them lacks a value.
fn list_of(gpus: &[&Gpu], value: fn(&Gpu) -> Option<String>) -> Option<String> {
    let values: BTreeSet<String> = gpus.iter().map(|gpu| value(gpu)).collect::<Option<_>>()?;
    (!values.is_empty()).then(|| format!("[{}]", join(values, ", ")))
}

/// A TOML string. JSON's escapes are TOML's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(printable(text)).to_string()
}

/// A round size a tenth below the total, since ECC and the driver's version move the total.
fn memory_floor(total_mib: u64) -> String {
    let floor = Size(total_mib / 10 * 9 / 512 * 512);
    quoted(&floor.to_string())
}

/// ">=550.54" for 550.54.15.
fn at_least(version: &str) -> String {
    let components = version.split(|c: char| !c.is_ascii_digit());
    quoted(&format!(">={}", join(components.take(2), ".")))
}
