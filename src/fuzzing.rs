//! What must hold of each hand-written parser, whatever it is given. cargo-fuzz and the property tests share these.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use crate::audit::field::Field;
use crate::audit::filter::{Condition, Since};
use crate::audit::manifest::Manifest;
use crate::audit::verify::{Origin, Requirements, Verdict};
use crate::claims::record::{Name, Record};
use crate::environment::{Changes, Environment, Placement, Portion, Scope, expose_gpus, exposes};
use crate::gpu::masks;
use crate::gpu::{
    Architecture, CpuList, DeviceId, Inventory, PciAddress, Size, Vendor, VersionRange,
};
use crate::launch::Escape;
use crate::policy::{Count, NamePattern, Policy, Request, Wait};
use crate::probe::{Properties, snapshot};
use crate::report::{Document, secrets};
use crate::text::{printable, shell_word, spreadsheet_cell};

type Check = fn(&[u8]);

pub const PARSERS: [(&str, Check); 14] = [
    ("masks", masks),
    ("sizes", sizes),
    ("versions", versions),
    ("ids", ids),
    ("kfd", kfd),
    ("claims", claims),
    ("profiles", profiles),
    ("host_files", host_files),
    ("documents", documents),
    ("manifests", manifests),
    ("fields", fields),
    ("text", text),
    ("commands", commands),
    ("jobs", jobs),
];

/// Whatever is read, reads the same when written back: reports store values that way.
fn round_trips<T: FromStr + Display + PartialEq + Debug>(bytes: &[u8]) -> Option<T> {
    let value: T = str::from_utf8(bytes).ok()?.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}

/// The input is a mask, and after a `|` a second one, to be stacked on it.
fn masks(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for (machine, variables) in [
        ("lab", [masks::CUDA, masks::HIP]),
        ("amd", [masks::ROCR, masks::HIP]),
        ("amd", [masks::CUDA, masks::ROCR]),
    ] {
        let inventory = Inventory {
            simulated: false,
            ..snapshot::load(machine.as_ref()).unwrap()
        };
        let vendor = inventory.vendor_for(None);
        let env: Environment = variables.into_iter().zip(text.split('|')).collect();
        let scope = Scope::of(&env, None, &inventory, vendor).ok();
        let Some(scope) = scope.filter(|scope| !scope.gpus.is_empty()) else {
            continue;
        };

        // What gpurun exports for a scope means that scope again, to itself and to an auditor.
        let gpus = inventory.at(&scope.gpus);
        let mut changes = Changes::default();
        expose_gpus(
            &mut changes,
            &gpus,
            &inventory,
            &Request::default(),
            Portion::Whole,
        );
        let exported = env.with(&changes);
        assert_eq!(
            Scope::of(&exported, None, &inventory, vendor).unwrap().gpus,
            scope.gpus
        );
        let set = masks::all()
            .map(|name| (name.into(), exported.get(name).map(String::from)))
            .collect();
        assert!(exposes(
            &set,
            &gpus.into_iter().cloned().collect::<Vec<_>>()
        ));
    }
}

/// The input is a job's file, and its list of GPUs too.
fn jobs(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let inventory = snapshot::load("lab".as_ref()).unwrap();
    for variable in ["_CONDOR_SLOT", "PBS_JOBID", "SGE_TASK_ID", "PATH"] {
        let variables = [(variable, "1"), ("JOB_ID", "1"), ("SGE_HGR_gpu", &text)];
        let env: Environment = variables.into_iter().collect();
        let Some(placement) = Placement::detect(&env, &text, "n1", None) else {
            continue;
        };
        assert!(!placement.job.id.is_empty());
        match Scope::of(&env, Some(&placement), &inventory, Vendor::Nvidia) {
            Ok(scope) if placement.owning_job().is_some() => {
                assert!(scope.gpus.len() <= placement.job.granted_gpus.unwrap_or(0) as usize)
            }
            Ok(_) => {}
            Err(error) => assert_eq!(error.to_string().matches(char::is_control).count(), 1),
        }
    }
}

fn sizes(bytes: &[u8]) {
    round_trips::<Size>(bytes);
    round_trips::<Count>(bytes);
    round_trips::<Wait>(bytes);
    round_trips::<CpuList>(bytes);
}

fn versions(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    round_trips::<Architecture>(bytes);
    if let Some(range) = round_trips::<VersionRange>(bytes) {
        let is_bare = !text.contains(['<', '>', '=']);
        assert!(
            range.accepts(text.trim()) || !is_bare,
            "a version is its own prefix"
        );
    }
}

fn ids(bytes: &[u8]) {
    round_trips::<PciAddress>(bytes);
    if let Some(id) = round_trips::<DeviceId>(bytes) {
        let named = snapshot::load("lab".as_ref())
            .unwrap()
            .gpus
            .iter()
            .filter(|gpu| id.names(gpu))
            .count();
        assert!(named <= 1, "no two of that machine's UUIDs start alike");
    }
}

fn kfd(bytes: &[u8]) {
    let properties = Properties::new(String::from_utf8_lossy(bytes).into());
    assert!(
        properties
            .uuid()
            .is_none_or(|uuid| crate::gpu::is_whole_uuid(&uuid))
    );
    assert!(
        properties
            .target()
            .is_none_or(|target| target.parse::<Architecture>().is_ok())
    );
    assert!(
        properties
            .location()
            .is_none_or(|address| address.to_string().parse() == Ok(address))
    );
    assert!(
        properties
            .garbled()
            .all(|key| properties.get(key).is_none())
    );
}

fn claims(bytes: &[u8]) {
    if let Some(name) = str::from_utf8(bytes).ok().and_then(Name::parse) {
        assert_eq!(
            name.partner()
                .and_then(|partner| partner.partner())
                .unwrap_or(name.clone()),
            name
        );
    }
    if let Some(record) = Record::parse(bytes) {
        assert!(!record.booking.describe(Some(0)).contains(char::is_control));
        assert_eq!(
            Record::parse(&serde_json::to_vec(&record).unwrap()),
            Some(record)
        );
    }
}

fn profiles(bytes: &[u8]) {
    match Policy::parse("p", "p.toml", bytes) {
        Ok(policy) => {
            assert_eq!(
                serde_json::from_value::<Policy>(crate::text::json::tree(&policy)).unwrap(),
                policy
            )
        }
        Err(error) => {
            assert!(
                error.to_string().starts_with("p.toml")
                    && !error.to_string().contains(char::is_control)
            )
        }
    }
}

fn host_files(bytes: &[u8]) {
    match crate::policy::HostFile::parse("host.toml", bytes) {
        Ok(file) => {
            for by in file.withholdings {
                assert!(!by.devices.is_empty());
                let withheld = crate::select::Withheld {
                    by,
                    is_in_doubt: false,
                };
                assert!(!withheld.to_string().contains(char::is_control));
            }
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
}

fn documents(bytes: &[u8]) {
    let verdict = Requirements::default().judge(Document::read("r.json", bytes), Origin::Named);
    assert!(
        !matches!(verdict, Verdict::Skipped(_)),
        "a named file is never skipped"
    );
    assert!(
        snapshot::parse(bytes)
            .ok()
            .is_none_or(|inventory| inventory.simulated)
    );
}

fn manifests(bytes: &[u8]) {
    if let Ok(manifest) = Manifest::parse(bytes) {
        assert!(
            manifest
                .0
                .values()
                .all(|digest| hex::decode(digest).is_ok())
        );
    }
}

fn fields(bytes: &[u8]) {
    round_trips::<Field>(bytes);
    let text = String::from_utf8_lossy(bytes);
    assert!(text.parse::<Condition>().is_err() || text.contains('='));
    assert!(text.parse::<Since>().is_err() || text.contains(|c: char| c.is_ascii_digit()));
}

/// A command can be secret, so the warning about it must not repeat what was typed.
fn commands(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let words: Vec<&str> = text.split(' ').collect();
    for command in [&words[..], &["sh", "-c", &text]] {
        let escape = Escape::find(command, &Environment::default());
        assert!(escape.is_none_or(|escape| escape.to_string().is_ascii()));
    }
}

fn text(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(!printable(&text).contains(char::is_control));
    assert!(!shell_word(bytes).contains(char::is_control));
    assert!(!spreadsheet_cell(&text).starts_with(['=', '@']));
    let masked = secrets::mask_value("", &text);
    assert!(masked == text || masked.contains("***"));
    if let Some(pattern) = round_trips::<NamePattern>(bytes).filter(|_| !text.contains('*')) {
        assert!(pattern.matches(&text, Vendor::Nvidia));
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

    pub fn seeded(cases: u32) -> TestRunner {
        let config = Config {
            cases,
            failure_persistence: None,
            ..Config::default()
        };
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
    }

    /// Text that is close to what the parser takes, so that much of it gets past the first check.
    fn near_misses(parser: &str) -> &'static str {
        match parser {
            "masks" => r"(( ?[0-9]|-1|GPU-[1-9](a[b2])?|0[0-9])?[,,,|]){0,3}[0-7]",
            "jobs" => {
                r#"((n[12](\.x)?-gpu|(ClusterId|ProcId|AcctGroup) = "?|0::/slurm/job_|/step_|gpu|GPU-|)[0-9]{1,2}[ ,\n]?){0,4}"#
            }
            "commands" => {
                r"((env|sudo|nohup|sh|apptainer exec|docker|-[iuceB]|--?|é|CUDA_VISIBLE_DEVICES(=é)?|;|&&) ){0,6}"
            }
            "sizes" => r" ?[0-9]{0,21}([.,-][0-9]{0,4})? ?(GiB|mb|T|k|s|m|h30m|all|,9-12|)",
            "versions" => r"( ?(>=|<|==|sm_|gfx|)[0-9a]{1,3}(\.[0-9]{0,11}){0,2},?){1,2}",
            "ids" => r"(gpu-|MIG-|)[0-9a-fA-F]{0,9}([:.-][0-9a-f]{1,3}){0,3}",
            "kfd" => {
                r"((unique_id|location_id|domain|gfx_target_version)[ \t]{0,2}(-|x|)[0-9]{0,21}\n){0,4}"
            }
            "claims" => {
                r#"[0-9]{0,21}-?\w{0,3}\.(claim|ticket|bell)|\{"booking":\{"user":"(\\u001b|\\n|\w){0,40}","since":[0-9]{1,20}\}\}"#
            }
            "profiles" => {
                r#"((gpus|memory|wait|ecc|cuda_version|architecture|unset_env|env\.A) ?= ?(\[?"[>0-9.G]{0,4}"\]?|[0-9.]{1,6}|true|“)\r?\n){0,3}"#
            }
            "host_files" => {
                r#"(job_gpus = "\$?\w{0,3}"\n)?\[\[withhold\]\]\ndevice = \[?"[0-9a:]{1,2}"\]?\nreason = "(\\n|\w){0,2}"\n(until = (1970|2027|9999)-(01-01|02-30|12-31)T23:59(:60)?(Z|[+-]23:59)?)?"#
            }
            "documents" => {
                r#"\{("(gpus|outcome|physical_gpu_(index|name|uuid)|hardware_profile)":(null|\[\]|-?[0-9]|"x"),){0,6}"a":1\}?"#
            }
            "manifests" => r"([0-9a-fA-F]{63,64}[ \t][ *]?(\./|\.\./|/)?[a-cé ]{0,3}\r?\n){0,3}",
            "fields" => {
                r"((gpus|labels|run|code|variables|name|commit|used|0|é)(\.|\[0?\]\.?|=)?){1,3}|20[0-9]{2}(-[0-3][0-9]){0,2}([T é][0-9:]{0,8})?Z?"
            }
            _ => r#"(--token|A_KEY|Bearer|://|[=:@/'" *\x1b]|amd |\w{1,3}){0,9}"#,
        }
    }

    #[test]
    fn each_parser_keeps_its_promises() {
        for (name, check) in super::PARSERS {
            let inputs = prop_oneof![9 => near_misses(name).prop_map(String::into_bytes), 1 => any::<Vec<u8>>()];
            let outcome = seeded(1000).run(&inputs, |bytes| {
                check(&bytes);
                Ok(())
            });
            assert_eq!(outcome, Ok(()), "{name}");
        }
    }
}
