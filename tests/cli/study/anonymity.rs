//! `gpurun report export --anonymize`.

use std::collections::BTreeSet;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;

const HOST: &str = "kestrel-07.cs.uni-wald.example";
const USER: &str = "mvogt";
const HOME: &str = "/nfs/lab-fink/m.v";

/// All that is planted, and the telling parts of it.
fn planted() -> Vec<String> {
    let words = [
        "kestrel",
        "uni-wald",
        USER,
        "lab-fink",
        "m.v/",
        "osprey",
        "rival-user",
        "8812345",
        "8812000",
        "heron",
        "grant-4711",
        "wren-owners",
        "finch-claims",
        "plover-sweep",
        "merlin",
        "b1d0b1d0",
        "secret-project",
        &COMMIT[..7],
        &COMMIT[20..],
    ];
    let uuids = (0..3).map(uuid).chain([mig_uuid(0)]);
    let parts = uuids.flat_map(|uuid| [uuid[4..12].to_owned(), uuid[13..].to_owned()]);
    let mut planted: Vec<String> = words.map(String::from).into_iter().chain(parts).collect();
    planted.push(hex::encode(USER));
    planted
}

fn plant(report: &mut Value) {
    built_from(report, false, &format!("2.6.dev0+g{}", &COMMIT[..9]));
    report["host"]["name"] = HOST.into();
    report["user"] = USER.into();
    report["working_directory"] = format!("{HOME}/secret-project").into();
    report["software"]["executable"] = format!("{HOME}/venv/bin/python").into();
    report["software"]["container"] =
        json!({"runtime": "podman", "image": "registry.example/merlin:1"});
    report["software"]["variables"] =
        json!({"LOADEDMODULES": "merlin/1", "LD_PRELOAD": "/merlin.so"});
    report["code"]["repository"] = "/srv/merlin".into();
    report["code"]["script"] = "merlin.py".into();
    report["code"]["left_out"] = json!(["merlin.bin"]);
    report["command"] = json!([
        "python", format!("--data=/scratch/{USER}/data"), "--master=KESTREL-07:29500", format!("{HOME}/secret-project2/x"), "--seed", "7", "/srv/merlin/x", "--run=Merlin-1",
        {"text": format!("{USER}\u{fffd}"), "hex": hex::encode(USER) + "ff"},
    ]);
    report["labels"][format!("{USER}_note")] =
        format!("on {} at {}", &uuid(0)[4..], &COMMIT[..7]).into();
    if report["claim_folder"].is_string() {
        report["claim_folder"] = "/srv/finch-claims".into();
    }
    report["warnings"] = json!(["GPU 1 is claimed by rival-user"]);
    report["field_of_a_later_release"] = json!({"where": format!("{USER}@{HOST}")});
    if report["job"].is_object() {
        report["job"]["cluster"] = "heron".into();
        report["job"]["account"] = "grant-4711".into();
        report["job"]["partition"] = "wren-owners".into();
    }
}

/// Runs whose masks, requests and rules name GPUs in each way that there is.
fn study() -> Rig {
    let rig = Rig::new(&cards![A6000, A6000, H100 + "mig=1", (instance(0))]);
    rig.write(
        "own.toml",
        format!("allowed_uuids = [\"{}\"]\n", uuid(1).to_uppercase()),
    );
    let in_job = "SLURM_JOB_ID=8812345 SLURM_ARRAY_JOB_ID=8812000 SLURMD_NODENAME=osprey-2 CUDA_VISIBLE_DEVICES=0";
    let lines = [
        "-d 0,1".into(),
        "CUDA_VISIBLE_DEVICES=GPU-1f,GPU-0f1c -d 1F1C".into(),
        "LOCAL_RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=plover-sweep -p own.toml".into(),
        format!("-d {}", mig_uuid(0)),
    ];
    for (number, line) in lines.iter().enumerate() {
        launch_as(
            &rig,
            line,
            &format!("res/{USER}/kestrel-07_{number}.json"),
            plant,
        );
    }
    rig.launch(&format!("{in_job} --report res/")).ok();
    let generated = format!("res/{}", rig.files("res")[0]);
    let mut report = rig.json(&generated);
    plant(&mut report);
    rig.write(&generated, report.to_string());
    launch_as(&rig, "-d 0", "res/strayed.json", |report| {
        finished(report);
        report["run"]["strayed_to"] = json!([uuid(1)]);
        report["run"]["libraries"] = json!([{
            "name": "libnccl", "path": "/merlin/libnccl.so.2", "version": "2.21.5+merlin", "build_id": "b1d0".repeat(10),
        }]);
    });
    rig.launch("-p t4 --report res/refused.json").exits(122);
    rig
}

fn export(rig: &Rig, out: &str) {
    rig.sh(&format!(
        "HOME={HOME} gpurun report export --anonymize {out} res"
    ))
    .ok()
    .says("read the commands and labels");
}

/// The name and the contents of every file, in lower case.
fn everything_in(rig: &Rig, folder: &str) -> String {
    let all = rig.sh(&format!(
        "find {folder}; find {folder} -type f -exec cat {{}} +"
    ));
    all.ok().stdout.to_lowercase()
}

#[test]
fn nothing_planted_is_left_in_any_byte_or_file_name() {
    let rig = study();
    export(&rig, "out");
    let (before, after) = (everything_in(&rig, "res"), everything_in(&rig, "out"));
    let scratch_folder = rig
        .path("")
        .to_string_lossy()
        .trim_end_matches('/')
        .to_lowercase();
    for secret in planted().into_iter().chain([scratch_folder]) {
        assert!(before.contains(&secret), "{secret} was not planted");
        let line = after.lines().find(|line| line.contains(&secret));
        assert_eq!(line, None, "{secret}");
    }
    assert!(
        rig.read("out/summary.txt")
            .contains("These reports are anonymized")
    );
    rig.sh("gpurun report show out/reports/strayed.json")
        .prints("launched, anonymized");
}

#[test]
fn it_verifies_and_adds_up_as_the_original_did() {
    let rig = study();
    export(&rig, "out");
    let verdict = |folder: &str| {
        let line = format!("gpurun verify --json --same uuid,host,commit,user {folder}");
        let result = rig.sh(&line).exits(1).json();
        let same = result["same"].as_array().unwrap().iter();
        let groups: Vec<_> = same
            .map(|same| same["groups"].as_array().unwrap().len())
            .collect();
        json!([
            pick(&result, &["passed", "failed", "skipped", "runs", "groups"]),
            groups
        ])
    };
    assert_eq!(verdict("out"), verdict("res"));
    assert_eq!(verdict("out")[0][0], 5);
    assert_eq!(
        listing(&rig, "out")["totals"],
        listing(&rig, "res")["totals"]
    );
    for name in rig
        .files("out/reports")
        .iter()
        .filter(|name| name.ends_with(".json"))
    {
        assert_eq!(
            schema_errors(&rig.json(&format!("out/reports/{name}"))),
            None
        );
    }
}

#[test]
fn a_labs_name_is_left_nowhere_but_in_the_command_and_the_labels() {
    let rig = Rig::new(&cards![A6000 + "procs=4194001:100;used=100"]);
    let profile = "description = 'of finklab'\nunset_env = ['FINKLAB_X']\nignore_processes = ['finklab-d']\n\
                   [env]\nFINKLAB = 'finklab'\nXLA_FLAGS = '--xla_dump_to=finklab'\nOMP_NUM_THREADS = '4'\n";
    rig.write("finklab/finklab.toml", profile);
    let line = "NVIDIA_VISIBLE_DEVICES=finklab -p finklab/finklab.toml --allow-busy";
    for (name, version) in [("a", "1.0+finklab1"), ("b", "1.0+finklab2")] {
        launch_as(&rig, line, &format!("res/{name}.json"), |report| {
            finished(report);
            built_from(report, false, "2.5.1");
            report["software"]["executable"] = "/opt/finklab/python".into();
            report["software"]["python_packages"]["finklab-tools"] = version.into();
            report["host"]["kernel"] = "6.8.0-finklab".into();
            report["gpus"][0]["processes"][0]["name"] = "finklab-d".into();
            report["gpus"][0]["name_source"] = "/opt/finklab/amdgpu.ids".into();
            report["run"]["left_running"] = json!([{"pid": 7, "name": "finklab"}]);
            for place in ["", "/gpus/0", "/run", "/policy/request", "/software"] {
                report.pointer_mut(place).unwrap()["later"] = json!({"finklab": "finklab"});
            }
        });
    }
    export(&rig, "out");
    let all = everything_in(&rig, "out");
    assert_eq!(all.lines().find(|line| line.contains("finklab")), None);
    let report = rig.json("out/reports/a.json");
    assert_eq!(schema_errors(&report), None);
    assert_eq!(report["variables"]["OMP_NUM_THREADS"], "4");
    assert_eq!(report["software"]["python_packages"]["torch"], "2.5.1");
    rig.sh("gpurun verify -p a6000 --same policy.env,variables out")
        .ok();
    rig.sh("gpurun report diff out/reports/*")
        .exits(1)
        .prints("software.python_packages.hidden-");
    rig.sh("gpurun verify -p finklab/finklab.toml --require env out")
        .exits(1)
        .prints("found unknown: ");
}

#[test]
fn a_built_in_profile_does_not_give_away_the_host_in_its_name() {
    let rig = Rig::of(8, GTX1080);
    let real = launch_as(&rig, "-p timan107_gtx1080", "res/r.json", |_| {});
    export(&rig, "out");
    let all = everything_in(&rig, "out");
    for clue in [
        "timan",
        "built-in",
        &real["policy"]["sha256"].as_str().unwrap()[..8],
    ] {
        assert!(!all.contains(clue), "{clue}");
    }
    rig.sh("gpurun verify -p timan107_gtx1080 out").ok();
}

#[test]
fn the_table_has_the_command_and_the_labels_of_every_rank() {
    let rig = Rig::of(1, A6000);
    let in_step =
        "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_LOCALID=0 CUDA_VISIBLE_DEVICES=0";
    for (number, word) in ["train", "serve"].into_iter().enumerate() {
        let line = format!("{in_step} SLURM_PROCID={number} --label part={word}-label");
        launch_as(&rig, &line, &format!("res/{number}.json"), |report| {
            report["command"] = json!([word]);
        });
    }
    export(&rig, "out");
    rig.sh("cat out/runs.csv")
        .prints(",serve + train,")
        .prints(",serve-label + train-label");
}

/// The list of what is kept names each field, so a slip in it would drop one in silence.
#[test]
fn no_figure_of_a_watched_run_is_lost() {
    fn figures(value: &Value, path: String, found: &mut BTreeSet<String>) {
        match value {
            Value::Object(fields) => {
                (fields.iter()).for_each(|(key, it)| figures(it, format!("{path}/{key}"), found))
            }
            Value::Array(items) => (items.iter()).for_each(|it| figures(it, path.clone(), found)),
            Value::String(_) => {}
            Value::Null | Value::Bool(_) | Value::Number(_) => {
                found.insert(format!("{path}={value}"));
            }
        }
    }
    let rig = Rig::live(&cards![A6000], "");
    rig.watch("--report res/r.json", "sampled").ok();
    export(&rig, "out");
    let [real, kept] = ["res/r.json", "out/reports/r.json"].map(|path| {
        let mut found = BTreeSet::new();
        figures(&rig.json(path), String::new(), &mut found);
        found
    });
    let lost: Vec<_> = real.difference(&kept).cloned().collect();
    let uid = format!("/uid={}", rig.json("res/r.json")["uid"]);
    assert_eq!(lost, ["/output/stderr=null", "/output/stdout=null", &uid]);
}

#[test]
fn a_stand_in_cannot_be_recomputed_from_a_guess() {
    let rig = study();
    // Whoever guesses every name right can export the very same reports, and still gets others.
    let stand_ins = |out: &str| -> BTreeSet<String> {
        export(&rig, out);
        let run = &listing(&rig, out)["runs"][0];
        let report = rig.json(run["path"].as_str().unwrap());
        let values = [
            "/host/name",
            "/user",
            "/working_directory",
            "/code/commit",
            "/gpus/0/uuid",
        ];
        values
            .map(|pointer| report.pointer(pointer).unwrap().to_string())
            .into()
    };
    let first = stand_ins("one");
    assert_eq!(first.len(), 5);
    assert!(first.is_disjoint(&stand_ins("two")));
    let all = everything_in(&rig, "one");
    for guess in [HOST, USER, HOME, COMMIT, &uuid(0), &rig.read("own.toml")] {
        assert!(
            !all.contains(&hex::encode(Sha256::digest(guess))[..10]),
            "{guess}"
        );
    }
}

#[test]
fn names_that_are_everyday_words_leave_the_facts_alone() {
    let rig = Rig::of(1, A100);
    let in_job = "SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=0 --label seed=7";
    for (user, host) in [("nvidia", "a100"), ("root", "gpu"), ("cuda", "launched")] {
        launch_as(&rig, in_job, &format!("res/{user}.json"), |report| {
            report["user"] = user.into();
            report["host"]["name"] = host.into();
            report["command"] = json!(["train", "--data-root", "--seed=7", "--gpus"]);
        });
    }
    export(&rig, "out");
    rig.sh("gpurun verify -p a100 out").ok().prints("3 passed");
    let runs = listing(&rig, "out")["runs"].take();
    for run in runs.as_array().unwrap() {
        let facts = pick(run, &["gpu_name", "labels.seed", "command"]);
        assert_eq!(
            facts,
            json!([
                "NVIDIA A100-SXM4-80GB",
                "7",
                "train --data-root --seed=7 --gpus"
            ])
        );
        assert!(run["user"].as_str().unwrap().starts_with("user-"));
    }
}

#[test]
fn reports_of_the_first_format_of_amd_and_of_six_fields_are_anonymized() {
    let rig = Rig::bare();
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/reports");
    rig.sh(&format!("cp -r '{old}' res")).ok();
    rig.write("res/six.json", &code_blocks("docs/reports.md", "json")[0]);
    export(&rig, "out");
    rig.sh("gpurun verify out")
        .prints("6 passed, 2 failed, 3 skipped");
    rig.sh("gpurun verify -p a6000 out/reports/six.json").ok();
    let amd = rig.json("res/amd.json")["physical_gpu_uuid"].take();
    let all = everything_in(&rig, "out");
    for secret in [
        &amd.as_str().unwrap()[4..],
        "5f1c0005",
        "node1",
        "/data/project",
    ] {
        assert!(!all.contains(secret), "{secret}");
    }
}

#[test]
fn a_partition_with_an_everyday_name_changes_no_argument() {
    let rig = Rig::of(1, A6000);
    let in_job = "SLURM_JOB_ID=7 SLURM_JOB_PARTITION=batch CUDA_VISIBLE_DEVICES=0";
    launch_as(&rig, in_job, "res/r.json", |report| {
        report["command"] = json!(["python", "--batch-size=8"]);
    });
    export(&rig, "out");
    let report = rig.json("out/reports/r.json");
    assert_eq!(report["command"][1], "--batch-size=8");
    let partition = report["job"]["partition"].as_str().unwrap();
    assert!(partition.starts_with("partition-"), "{partition}");
}
