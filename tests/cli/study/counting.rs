//! What counts as one run: copies, ranks and nested launches.

use serde_json::json;

use super::*;

#[test]
fn copies_of_a_report_are_one_run() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "", "res/r.json", finished);
    rig.sh("for n in 1 2 3 4; do cp res/r.json res/copy$n.json; done")
        .ok();
    rig.sh("gpurun verify res")
        .ok()
        .prints("5 reports count as 1 run")
        .prints("OK: 1 passed, 0 failed");
    let result = rig.sh("gpurun verify --json --same name res").ok().json();
    assert_eq!(
        pick(&result, &["passed", "copies", "runs"]),
        json!([5, 4, 1])
    );
    assert_eq!(result["groups"][0]["passed"], 5);
    assert_eq!(result["same"][0]["groups"][0]["runs"], 1);
    assert_eq!(listing(&rig, "res")["totals"]["gpu_hours"], 1.0);
}

#[test]
fn the_copy_that_a_job_takes_of_its_report_gives_way_to_the_final_one() {
    let rig = Rig::live(&cards![A6000], "");
    let copy = r#"cp "$GPURUN_REPORT" res/a.json; cp "$GPURUN_REPORT" res/z.json"#;
    rig.watch("--report res/r.json", copy).ok();
    assert_eq!(rig.json("res/a.json")["run"]["state"], "running");
    rig.sh("gpurun verify --require finished res").ok();
    assert_eq!(column(&rig, "res", "path"), json!(["res/r.json"]));
    rig.sh("rm res/r.json; gpurun verify --require finished res")
        .exits(1)
        .prints("it was last seen running");
}

#[test]
fn two_reports_that_differ_under_one_run_id_both_fail() {
    let rig = Rig::of(1, A6000);
    let mut report = launch_as(&rig, "--label seed=1", "res/a.json", finished);
    report["labels"]["seed"] = "2".into();
    rig.write("res/b.json", report.to_string());
    rig.sh("gpurun verify res")
        .exits(1)
        .prints("FAIL res/a.json\n  run_id: wanted one report for each id, found another report with this id in res/b.json")
        .prints("FAIL res/b.json");
    rig.sh("gpurun report list res")
        .ok()
        .says("res/b.json is left out: res/a.json has its run id");
}

#[test]
fn the_ranks_of_a_job_are_one_run_and_all_must_be_there() {
    let rig = Rig::of(4, A6000);
    for number in 0..4 {
        let line = format!("{} --label rank={number}", rank(number, 4));
        launch_as(&rig, &line, &format!("job/{number}.json"), |report| {
            ran(report, 2.0, Some(if number == 2 { 9 } else { 0 }));
        });
    }
    rig.sh("gpurun verify --require complete job")
        .ok()
        .prints("     1       0     4  NVIDIA RTX A6000")
        .prints("the ranks of a job are one run");
    let result = rig.sh("gpurun verify --json job").ok().json();
    assert_eq!(pick(&result, &["passed", "runs"]), json!([4, 1]));
    let runs = &listing(&rig, "job")["runs"];
    assert_eq!(runs.as_array().unwrap().len(), 1);
    let figures = pick(&runs[0], &["gpu_count", "gpu_hours", "exit_code"]);
    assert_eq!(figures, json!([4, 8.0, 9]));

    rig.sh("gpurun verify job/0.json")
        .ok()
        .prints("1 run lacked the launch of a rank; --require complete");
    rig.sh("gpurun verify --require complete job/0.json")
        .exits(1)
        .prints("found only rank 0 of 4");
}

#[test]
fn a_rank_that_was_refused_fails_its_job() {
    let rig = Rig::of(2, A6000);
    let first = launch_as(&rig, &rank(0, 2), "job/0.json", finished);
    rig.launch(&format!("{} -p t4 --report job/1.json", rank(1, 2)))
        .exits(122);
    let listed = listing(&rig, "job");
    assert_eq!(pick(&listed["totals"], &["runs", "failed"]), json!([1, 1]));
    assert_eq!(listed["runs"][0]["exit_code"], 122);
    rig.sh("gpurun verify job")
        .ok()
        .prints("1 run did not finish");
    rig.sh("gpurun verify --require finished job")
        .exits(1)
        .prints("a rank that never started, in job/1.rank1.json");
    let id = first["run_id"].as_str().unwrap();
    rig.sh(&format!("gpurun report show {id} job"))
        .ok()
        .prints("failed: a rank that never started, in job/1.rank1.json");
}

#[test]
fn a_refusal_of_an_earlier_try_does_not_fail_the_next() {
    let rig = Rig::of(2, A6000);
    let at = |report: &mut Value, time| report["time"] = format!("2027-01-04T{time}Z").into();
    rig.launch(&format!("{} -p t4 --report refused.json", rank(1, 2)))
        .exits(122);
    let mut refusal = rig.json("refused.rank1.json");
    at(&mut refusal, "10:00:00.000");
    rig.write("job/refused.json", refusal.to_string());
    for (number, time) in [(0, "10:01:00.000"), (1, "10:01:01.000")] {
        let path = format!("job/{number}.json");
        launch_as(&rig, &rank(number, 2), &path, |report| {
            at(report, time);
            finished(report);
        });
    }
    rig.sh("gpurun verify --require finished,complete job").ok();
}

#[test]
fn torchruns_jobs_and_tries_are_told_apart() {
    let rig = Rig::of(2, A6000);
    for variable in ["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"] {
        for (name, value, number, code) in [("a", 1, 0, 1), ("b", 2, 1, 0), ("c", 2, 0, 0)] {
            let line = format!("{variable}={value} {}", rank(number, 2));
            launch_as(&rig, &line, &format!("{variable}/{name}.json"), |report| {
                ran(report, 1.0, Some(code));
            });
        }
        assert_eq!(column(&rig, variable, "exit_code"), json!([1, 0]));
        assert_eq!(column(&rig, variable, "gpu_count"), json!([1, 2]));
    }
    // Each node counts only the restarts that its own ranks caused.
    for number in 0..2 {
        let line = format!("TORCHELASTIC_RESTART_COUNT={number} {}", rank(number, 2));
        launch_as(&rig, &line, &format!("nodes/{number}.json"), |report| {
            report["host"]["name"] = format!("node{number}").into();
        });
    }
    assert_eq!(column(&rig, "nodes", "gpu_count"), json!([2]));
}

#[test]
fn tasks_that_each_launch_twice_are_paired_by_command() {
    let rig = Rig::of(1, A6000)
        .with("SLURM_JOB_ID", "7")
        .with("SLURM_STEP_ID", "0")
        .with("SLURM_NTASKS", "2")
        .with("CUDA_VISIBLE_DEVICES", "0");
    for number in 0..2 {
        for (stage, code) in [("train", 0), ("test", 1)] {
            let line = format!("SLURM_LOCALID={number} SLURM_PROCID={number}");
            launch_as(
                &rig,
                &line,
                &format!("job/{stage}{number}.json"),
                |report| {
                    report["command"] = json!([stage]);
                    ran(report, 1.0, Some(code));
                },
            );
        }
    }
    assert_eq!(column(&rig, "job", "exit_code"), json!([0, 1]));
}

#[test]
fn ranks_that_see_all_the_gpus_answer_for_those_that_they_use() {
    let rig = Rig::of(2, A6000);
    for (folder, used_by_rank) in [("each", [0, 1]), ("same", [0, 0])] {
        for (number, used) in used_by_rank.into_iter().enumerate() {
            let line = format!("LOCAL_RANK={number} RANK={number} WORLD_SIZE=2 -n all");
            launch_as(&rig, &line, &format!("{folder}/{number}.json"), |report| {
                finished(report);
                let gpus = &mut report["run"]["gpus"];
                gpus[1 - used]["used"] = false.into();
                gpus[used_by_rank[1 - number]]["shared"] = true.into();
                report["driver_version"] = format!("55{number}.1").into();
            });
        }
    }
    rig.sh("gpurun verify --require used,alone each").ok();
    rig.sh("gpurun verify --require used each/0.json").exits(1);
    rig.sh("gpurun verify --require used,alone same")
        .exits(1)
        .prints("GPU 1 unused")
        .prints("others on GPU 0");
    rig.sh("gpurun verify --same driver_version each")
        .prints("551.1  such as each/1.json");
}

#[test]
fn the_ranks_of_other_jobs_do_not_fill_a_gap() {
    let rig = Rig::of(2, A6000);
    let at = |time: &'static str| move |report: &mut Value| report["time"] = time.into();
    launch_as(
        &rig,
        &rank(0, 2),
        "apart/0.json",
        at("2027-01-04T10:00:00.000Z"),
    );
    launch_as(
        &rig,
        &rank(1, 2),
        "apart/1.json",
        at("2027-01-04T11:00:00.000Z"),
    );
    for number in 0..2 {
        let line = format!("{} --label seed={number}", rank(number, 2));
        launch_as(&rig, &line, &format!("unlike/{number}.json"), |_| {});
    }
    for (name, number) in [0, 0, 1].into_iter().enumerate() {
        launch_as(
            &rig,
            &rank(number, 2),
            &format!("retry/{name}.json"),
            |_| {},
        );
    }
    for folder in ["apart", "unlike"] {
        rig.sh(&format!("gpurun verify --require complete {folder}"))
            .exits(1)
            .prints("0 passed, 2 failed");
    }
    rig.sh("gpurun verify --require complete retry")
        .exits(1)
        .prints("FAIL retry/0.json")
        .prints("1 passed, 1 failed");
}

#[test]
fn a_step_makes_a_job_of_sruns_tasks_and_not_of_mpiruns_ranks() {
    let rig = Rig::of(1, A6000)
        .with("SLURM_JOB_ID", "7")
        .with("CUDA_VISIBLE_DEVICES", "0");
    let task = |step, number| {
        format!(
            "SLURM_STEP_ID={step} SLURM_LOCALID=0 SLURM_PROCID={number} SLURM_NTASKS=2 --label seed={number}"
        )
    };
    let mpi = "OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_RANK";
    let cases = [
        ("one_step", [task(0, 0), task(0, 1)], 1),
        ("two_steps", [task(0, 0), task(1, 1)], 2),
        (
            "two_nodes",
            [format!("{mpi}=0"), format!("SLURM_STEP_ID=0 {mpi}=1")],
            1,
        ),
    ];
    for (folder, lines, runs) in cases {
        for line in lines {
            rig.launch(&format!("{line} --report {folder}/")).ok();
        }
        assert_eq!(listing(&rig, folder)["totals"]["runs"], runs, "{folder}");
    }
}

#[test]
fn a_gpu_that_ranks_share_counts_once() {
    let rig = Rig::of(1, A6000);
    for number in 0..2 {
        launch_as(
            &rig,
            &rank(number, 2),
            &format!("job/{number}.json"),
            |report| {
                report["time"] = "2027-01-04T10:00:00.000Z".into();
                finished(report);
            },
        );
    }
    let run = &listing(&rig, "job")["runs"][0];
    let figures = pick(run, &["gpu_count", "gpu_hours", "energy_kwh"]);
    assert_eq!(figures, json!([1, 1.0, 0.5]));
}

#[test]
fn a_gpu_that_nested_launches_share_counts_once() {
    let rig = Rig::of(2, A6000);
    let nested = "gpurun -n 2 --report res/outer.json -- gpurun --report res/inner.json true";
    rig.sh(nested).ok();
    let (mut outer, mut inner) = (rig.json("res/outer.json"), rig.json("res/inner.json"));
    assert_eq!(inner["parent_run_id"], outer["run_id"]);
    assert_eq!(outer.get("parent_run_id"), Some(&Value::Null));
    outer["time"] = "2027-01-04T10:00:00.000Z".into();
    ran(&mut outer, 3.0, Some(0));
    rig.write("res/outer.json", outer.to_string());
    for (start, hours) in [("11:00", 6.0), ("12:30", 6.5)] {
        inner["time"] = format!("2027-01-04T{start}:00.000Z").into();
        finished(&mut inner);
        rig.write("res/inner.json", inner.to_string());
        let totals = &listing(&rig, "res")["totals"];
        let figures = pick(totals, &["runs", "gpu_hours", "energy_kwh"]);
        assert_eq!(figures, json!([2, hours, hours / 2.0]));
    }
}

#[test]
fn a_launch_inside_a_rank_is_not_itself_a_rank() {
    let rig = Rig::of(2, A6000);
    let first = "LOCAL_RANK=0 RANK=0 WORLD_SIZE=2 gpurun --per-rank -- sh job";
    rig.write("job", "[ $RANK = 1 ] || gpurun true");
    rig.sh(&format!("{first}; {}", first.replace("=0", "=1")))
        .ok();
    rig.sh("gpurun verify --require complete gpurun-reports")
        .ok()
        .prints("2 passed");
}
