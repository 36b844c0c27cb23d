//! A commented profile for the machine at hand.

use std::collections::BTreeSet;

use crate::gpu::{Driver, Gpu, Size};
use crate::text::{join, printable};

/// Rules that every one of `gpus` meets. Only the names are in force; the rest are there to uncomment.
pub fn describe(gpus: &[&Gpu], driver: Option<&Driver>) -> String {
    let quoted = |text: &str| serde_json::Value::from(printable(text)).to_string();
    let list = |value: &dyn Fn(&Gpu) -> Option<String>| {
        let values: Option<BTreeSet<String>> = gpus.iter().map(|gpu| value(gpu)).collect();
        values
            .filter(|values| !values.is_empty())
            .map(|values| format!("[{}]", join(values, ", ")))
    };
    let texts = |field: fn(&Gpu) -> &Option<String>| list(&|gpu| field(gpu).as_deref().map(quoted));
    let at_least = |version: Option<&String>| {
        version.map(|version| quoted(&format!(">={}", leading(version))))
    };
    let smallest = gpus.iter().map(|gpu| gpu.total_memory_mib).min().flatten();
    let instances = gpus.iter().filter(|gpu| gpu.mig_instance.is_some()).count();
    let same_ecc = gpus
        .first()
        .and_then(|first| first.ecc)
        .filter(|&ecc| gpus.iter().all(|gpu| gpu.ecc == Some(ecc)));

    let in_force = [
        (
            "vendor",
            gpus.first().map(|gpu| quoted(gpu.vendor.key())),
            "\"nvidia\"",
        ),
        (
            "allowed_device_names",
            texts(|gpu| &gpu.name),
            "[\"NVIDIA RTX A6000\", \"A100-*\"]",
        ),
        (
            "mig",
            (instances > 0 && instances == gpus.len()).then(|| "true".into()),
            "true",
        ),
    ];
    let optional = [
        (
            "allowed_physical_gpu_indices",
            list(&|gpu| gpu.physical_index.map(|index| index.to_string())),
            "[0, 1]",
        ),
        ("allowed_uuids", texts(|gpu| &gpu.uuid), "[\"GPU-...\"]"),
        ("architecture", texts(|gpu| &gpu.architecture), "\">=8.0\""),
        // ECC and the driver's version move the total, so leave a tenth of room.
        (
            "min_total_memory",
            smallest.map(|mib| quoted(&Size(mib / 10 * 9 / 512 * 512).to_string())),
            "\"44GiB\"",
        ),
        (
            "driver_version",
            at_least(driver.and_then(|driver| driver.version.as_ref())),
            "\">=535\"",
        ),
        (
            "cuda_version",
            at_least(driver.and_then(|driver| driver.cuda_version.as_ref())),
            "\">=12.2\"",
        ),
        ("ecc", same_ecc.map(|ecc| ecc.to_string()), "true"),
        ("single_gpu_per_process", None, "true"),
    ];
    let line = |(key, found, example): (&str, Option<String>, &str), active: bool| {
        let comment = if active && found.is_some() { "" } else { "# " };
        format!("{comment}{key} = {}\n", found.as_deref().unwrap_or(example))
    };
    format!(
        "# A gpurun profile. Save it as ~/.config/gpurun/profiles/NAME.toml and use it with -p NAME.\n\
         # Every key is described in `man gpurun-profile`.\n\n\
         # Rules: the hardware that qualifies. Names match whole, and * is the only wildcard.\n{}\n\
         # Further rules, to uncomment as needed.\n{}\n\
         # Requests: how much, and how. Flags of the same names replace them.\n\
         # gpus = 1\n# memory = \"10GiB\"\n# wait = \"30m\"\n\n\
         # Variables for the command. Keep this table last.\n# [env]\n# OMP_NUM_THREADS = \"8\"\n",
        in_force.map(|rule| line(rule, true)).concat(),
        optional.map(|rule| line(rule, false)).concat(),
    )
}

/// The first two components of a version.
fn leading(version: &str) -> String {
    join(version.split(|c: char| !c.is_ascii_digit()).take(2), ".")
}
