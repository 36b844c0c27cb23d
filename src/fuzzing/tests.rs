//! The checks as property tests.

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
        "variables" => {
            r"((SLURM_(JOB_ID|STEP_ID|LOCALID|JOB_GPUS|GPUS_ON_NODE)|LOCAL_RANK|FLUX_JOB_ID|CUDA_VISIBLE_DEVICES)=-?[0-9,]{0,3}\n){0,5}"
        }
        "python" => {
            r#"(/bin/env( -S)? python|~?[a-c_.]{0,3}(-[0-9v.]{0,3})?)\n('''exec' "é" "\$0"|(Name|Version): ?[A_.1]{0,3}\r?\n){0,2}"#
        }
        "arguments" => r"((-[pnq]|--|--wait|--attach|1|list|profile|report|show|verify|é) ){0,5}x?",
        "studies" => {
            r"([0-9]{1,3}=(null|-1|0|1e308|18446744073709551615|4294967295|true|\[\]|\x22(é|\\u001b|GPU-|/home/){0,3}\x22)\n){0,2}"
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
        let inputs =
            prop_oneof![9 => near_misses(name).prop_map(String::into_bytes), 1 => any::<Vec<u8>>()];
        // These two do a whole subcommand's work for each input.
        let is_slow = matches!(name, "studies" | "arguments");
        let outcome = seeded(if is_slow { 150 } else { 1000 }).run(&inputs, |bytes| {
            check(&bytes);
            Ok(())
        });
        assert_eq!(outcome, Ok(()), "{name}");
    }
}
