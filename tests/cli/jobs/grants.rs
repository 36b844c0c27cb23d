//! Which GPUs are a job's own, where a mask does not say or says too much.

use crate::rig::*;

pub fn with_job_gpus(rig: Rig, value: &str) -> Rig {
    rig.write("host.toml", format!("job_gpus = '{value}'"));
    rig.with("GPURUN_HOST_FILE", "host.toml")
}

/// The host's cards 5 and 7 of eight, as a device cgroup shows them.
pub fn under_a_cgroup() -> Rig {
    let rig = Rig::new(&[5, 7].map(|slot| in_slot(slot, A100)));
    (0..8).for_each(|slot| rig.plug_nvidia(slot));
    rig
}

fn scrubbed(rig: Rig, cgroups: &str) -> Rig {
    rig.write("root/proc/self/cgroup", cgroups);
    rig
}

#[track_caller]
fn has_one_warning(run: &Run, text: &str) {
    let report = run.report();
    let warnings = report["warnings"].as_array().unwrap();
    assert!(
        matches!(&warnings[..], [only] if only.as_str().unwrap().contains(text)),
        "{warnings:?}"
    );
}

const CGROUP_V1: &str = "7:pids:/\n6:freezer:/slurm_n1/uid_1000/job_6/step_2\n";
const CGROUP_V2: &str = "0::/system.slice/slurmstepd.scope/job_6/step_2/user/task_0\n";
const CGROUP_26_05: &str = "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_2/user/task_0\n";

#[test]
fn a_mask_wider_than_the_grant_is_an_error() {
    let rig = Rig::of(8, A100).with("SLURM_JOB_ID", "7");
    for options in ["", "-n 1", "--fallback", "--dry-run"] {
        rig.launch(&format!(
            "SLURM_GPUS_ON_NODE=1 CUDA_VISIBLE_DEVICES=4,5,6,7 {options}"
        ))
        .refuses(
            125,
            "CUDA_VISIBLE_DEVICES=4,5,6,7 has 4 GPUs, but slurm job 7 was granted 1",
        )
        .says("login scripts");
    }
    rig.launch("SLURM_GPUS_ON_NODE=0 CUDA_VISIBLE_DEVICES=4")
        .refuses(125, "was granted 0");
    rig.launch("SLURM_GPUS_ON_NODE=4 CUDA_VISIBLE_DEVICES=4,5")
        .gets("4,5");
}

#[test]
fn so_is_a_mask_of_other_gpus_where_slurm_says_which() {
    let job = "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2";
    let rig = Rig::of(8, A100);
    let launch = |line: &str| rig.launch(&format!("{job} {line}"));
    for mask in ["0".into(), "3,0".into(), uuid(0)] {
        launch(&format!("SLURM_JOB_GPUS=3,4 CUDA_VISIBLE_DEVICES={mask}")).refuses(
            125,
            "is not within SLURM_JOB_GPUS (3,4), which slurm job 7 was granted",
        );
    }
    launch("SLURM_JOB_GPUS=3,4 CUDA_VISIBLE_DEVICES=4").gets("4");
    // The batch script's list is of another node, and a bound task is told of only its own GPU.
    launch("SLURM_JOB_GPUS=3,4 SLURM_STEP_GPUS=0,1 CUDA_VISIBLE_DEVICES=0,1").gets("0,1");
    launch("SLURM_STEP_GPUS=3 CUDA_VISIBLE_DEVICES=4").gets("4");
    under_a_cgroup()
        .launch(&format!(
            "{job} SLURM_JOB_GPUS=5,7 CUDA_VISIBLE_DEVICES=0,1"
        ))
        .gets("0,1");
}

#[test]
fn with_no_mask_and_no_count_it_cannot_tell_and_names_the_ways_in() {
    let rig = Rig::of(2, A100).with("SLURM_JOB_ID", "7");
    let doubt = "cannot tell whether slurm job 7 was granted a GPU";
    let refused = rig.launch("").refuses(122, doubt);
    let fell_back = rig.launch("--fallback").gets("").says(doubt);
    for run in [refused, fell_back] {
        run.says("--gres=gpu:1")
            .says("set CUDA_VISIBLE_DEVICES")
            .says("job_gpus = \"visible\"");
    }
    rig.launch("CUDA_VISIBLE_DEVICES=0,1").gets("0,1");
    with_job_gpus(rig, "visible").launch("").gets("0,1");
}

#[test]
fn a_job_that_is_shown_no_gpu_has_none() {
    for rig in [
        Rig::of(0, ""),
        with_job_gpus(Rig::bare(), "visible"),
        Rig::of(1, A100).driver("init=18"),
    ] {
        rig.launch("SLURM_JOB_ID=7")
            .refuses(122, "gpurun: slurm job 7 was granted no GPU");
        let run = rig.launch("SLURM_JOB_ID=7 --fallback").gets("");
        has_one_warning(&run, "no GPU was granted");
    }
}

#[test]
fn a_driver_that_hangs_does_not_stop_such_a_job_from_falling_back() {
    Rig::of(1, A100)
        .driver("init=hang")
        .launch("SLURM_JOB_ID=7 --fallback --probe-timeout 1s")
        .gets("");
}

#[test]
fn amd_gpus_are_listed_and_held_to_the_grant_too() {
    let rig = Rig::mi210s(4);
    rig.launch("JOB_ID=7 SGE_TASK_ID=1 SGE_HGR_gpu='1 2'")
        .has("HIP_VISIBLE_DEVICES", Some("0,1"));
    assert_eq!(rig.last_report()["physical_gpu_index"], 1);
    rig.launch("SLURM_JOB_ID=7")
        .refuses(122, "set ROCR_VISIBLE_DEVICES");
    let job = "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=1 SLURM_JOB_GPUS=2";
    rig.launch(&format!("{job} ROCR_VISIBLE_DEVICES=1,2"))
        .refuses(125, "was granted 1");
    rig.launch(&format!("{job} ROCR_VISIBLE_DEVICES=1"))
        .refuses(125, "is not within");
    rig.launch(&format!(
        "{job} ROCR_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=2"
    ))
    .ok();
}

#[test]
fn visible_yields_to_whatever_the_scheduler_says() {
    let rig = with_job_gpus(Rig::of(4, A100), "visible").with("SLURM_JOB_ID", "7");
    rig.launch("CUDA_VISIBLE_DEVICES=2").gets("2");
    rig.launch("CUDA_VISIBLE_DEVICES=")
        .refuses(122, "leaves no GPU");
    rig.launch("SLURM_GPUS_ON_NODE=0")
        .refuses(122, "was granted no GPU");
    rig.launch("SLURM_GPUS_ON_NODE=2")
        .refuses(122, "no mask says which");
}

#[test]
fn a_site_lists_the_grant_in_a_variable() {
    let rig = with_job_gpus(Rig::of(4, A100), "$MINE").with("PBS_JOBID", "7");
    let by_uuid = format!("{},{}", uuid(1), &uuid(3)[..12]);
    for list in ["1,3", "3 1", " 1, 3\n", "gpu1 gpu3", "1 1 3", &by_uuid] {
        let report = rig.launch(&format!("MINE='{list}'")).gets("1,3").report();
        assert_eq!(report["job"]["granted_gpus"], 2);
    }
    for none in ["", "MINE="] {
        rig.launch(none)
            .refuses(122, "pbs job 7 was granted no GPU");
    }
    rig.launch("MINE=1,9")
        .refuses(125, "cannot find the job's GPUs from MINE (1,9)")
        .says("out of range");
    rig.launch("MINE=1,9 CUDA_VISIBLE_DEVICES=1,2").gets("1,2");
    rig.launch("MINE=1,3 SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2")
        .gets("1,3");
    rig.launch("MINE=1,3 SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=1")
        .refuses(122, "no mask says which");
    rig.launch("MINE=1,3 _CONDOR_SLOT=1 _CONDOR_AssignedGPUs=CUDA2")
        .gets("2");
    rig.launch("MINE=1,3 -d 0").refuses(122, "outside the GPUs");
    rig.launch("MINE=1,3 --visible-as keep")
        .refuses(122, "would show the command 4 GPUs");
    rig.launch("MINE=1,3 CUDA_VISIBLE_DEVICES=3").gets("3");
    rig.launch("MINE=1,3 CUDA_VISIBLE_DEVICES=0")
        .refuses(125, "is not within MINE");
    rig.launch("CUDA_VISIBLE_DEVICES=0").gets("0");
    // Outside a job it means nothing.
    rig.launch("PBS_JOBID= MINE=3 -n all").gets("0,1,2,3");
}

#[test]
fn a_list_has_the_hosts_numbers_under_a_cgroup() {
    let rig = with_job_gpus(under_a_cgroup(), "$MINE").with("PBS_JOBID", "7");
    assert_eq!(
        rig.launch("MINE=7").gets("1").report()["physical_gpu_index"],
        7
    );
    rig.launch(&format!("MINE={}", uuid(7))).gets("1");
    rig.launch("MINE=0").refuses(125, "matches no GPU here");
}

#[test]
fn a_job_whose_variables_were_cleared_is_known_by_its_cgroup() {
    for (cgroups, id) in [
        (CGROUP_V1, "6"),
        (CGROUP_V2, "6"),
        (CGROUP_26_05, "sEKNKTV3WPV500"),
    ] {
        let rig = scrubbed(Rig::of(4, A100), cgroups);
        rig.launch("")
            .refuses(122, &format!("cannot tell whether slurm job {id} was granted a GPU: its variables have been cleared"))
            .says("env - CUDA_VISIBLE_DEVICES=");
        assert_eq!(rig.last_report()["job"]["step"], "2");
        rig.launch("--fallback").gets("").says("cannot tell");
        rig.launch("CUDA_VISIBLE_DEVICES=2").gets("2");
        let rig = with_job_gpus(rig, "$MINE");
        rig.launch("").refuses(122, "cannot tell");
        rig.launch("MINE=3").gets("3");
        with_job_gpus(rig, "visible").launch("").gets("0,1,2,3");
    }
}

#[test]
fn it_goes_on_where_it_can_take_no_other_jobs_gpu() {
    for rig in [Rig::of(1, A100), under_a_cgroup()] {
        let report = scrubbed(rig, CGROUP_V1).launch("").gets("0").report();
        assert_eq!(report["job"]["id"], "6");
    }
    for cgroups in [
        "0::/system.slice/slurmd.service\n",
        "0::/system.slice/slurmstepd.scope/system\n",
        "0::/ci/job_6/step_0\n",
    ] {
        assert!(
            scrubbed(Rig::of(2, A100), cgroups)
                .launch("")
                .gets("0")
                .report()["job"]
                .is_null()
        );
    }
}

#[test]
fn slurm_gives_each_mig_instance_a_number() {
    let card = format!("{H100};mig=1");
    let cards = [
        card.clone(),
        instance(0),
        card,
        instance(1),
        instance(2),
        instance(3),
    ];
    let rig = Rig::new(&cards).with("SLURM_JOB_ID", "7");
    let step = "SLURM_GPUS_ON_NODE=4 CUDA_VISIBLE_DEVICES=0,1,2,3 SLURM_STEP_ID=0";
    for rank in 0..4 {
        rig.launch(&format!("{step} SLURM_LOCALID={rank} --per-rank"))
            .gets(&mig_uuid(rank));
    }
    rig.launch("SLURM_GPUS_ON_NODE=1 CUDA_VISIBLE_DEVICES=2")
        .gets(&mig_uuid(2));
    rig.launch("SLURM_JOB_ID= CUDA_VISIBLE_DEVICES=2")
        .refuses(125, "out of range");
}

#[test]
fn a_mask_that_no_grant_backs_competes_as_on_a_shared_machine() {
    for holder in ["SLURM_JOB_ID=6 SLURM_GPUS_ON_NODE=1", ""] {
        let rig = Rig::of(2, A100).with("CUDA_VISIBLE_DEVICES", "0");
        let holder = rig.hold(holder);
        for job in ["SLURM_JOB_ID=7", "LSB_JOBID=7", "PBS_JOBID=7"] {
            rig.launch(job)
                .refuses(121, "claimed by ")
                .says(&format!("(pid {}, ", holder.pid()));
            rig.launch(&format!("{job} --allow-busy")).gets("0");
        }
        rig.launch("SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=1")
            .gets("1")
            .says_only_the_launch_line();
        rig.launch("SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=1")
            .gets("0")
            .says_only_the_launch_line();
    }
    let rig = Rig::of(1, A100).with("CUDA_VISIBLE_DEVICES", "0");
    let _own = rig.hold("SLURM_JOB_ID=7 SLURM_STEP_ID=0");
    rig.launch("SLURM_JOB_ID=7 SLURM_STEP_ID=1")
        .gets("0")
        .says_only_the_launch_line();
}

#[test]
fn a_mask_that_the_job_emptied_is_not_blamed_on_the_scheduler() {
    let rig = Rig::of(2, A100)
        .with("SLURM_JOB_ID", "7")
        .with("CUDA_VISIBLE_DEVICES", "");
    let emptied = "slurm job 7 was granted 1 GPU, but its mask was emptied inside the job";
    let refused = rig.launch("SLURM_GPUS_ON_NODE=1").refuses(122, emptied);
    assert!(refused.stderr.ends_with("login scripts\n"), "{refused:?}");
    let fell_back = rig.launch("SLURM_GPUS_ON_NODE=1 --fallback").gets("");
    has_one_warning(&fell_back, emptied);
    rig.launch("SLURM_GPUS_ON_NODE=1 --fallback --simulate lab")
        .gets("")
        .says(&format!("warning: {emptied}"));
    rig.launch("SLURM_GPUS_ON_NODE=0")
        .refuses(122, "--gres=gpu:1");
}
