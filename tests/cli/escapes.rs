//! Commands that would leave their GPUs. The programs are scripts here; tests/recipes runs the real ones.

use crate::rig::*;

const ELSEWHERE: &str = "starts its work elsewhere";

/// Each program only prints its variables.
fn with_programs(rig: Rig) -> Rig {
    let names = "srun sbatch ssh tmux docker ray ollama sudo run0 apptainer deepspeed accelerate";
    for name in names.split(' ') {
        rig.script(&format!("bin/{name}"), "#!/bin/sh\nexec env\n");
    }
    let (bin, tools) = (rig.path("bin"), tools());
    let path = format!("{}:{}:/usr/bin:/bin", bin.display(), tools.display());
    rig.with("PATH", &path)
}

#[test]
fn work_that_starts_elsewhere_is_refused_on_any_machine_and_before_any_wait() {
    let rig = with_programs(Rig::of(1, A6000));
    let _holder = rig.hold("");
    for (command, cure) in [
        ("srun python t.py", "srun ... gpurun -- COMMAND"),
        ("nohup ssh node7 job", "ssh ... gpurun -- COMMAND"),
        ("sh -c 'tmux new -d job'", "tmux ... gpurun -- COMMAND"),
        ("docker run -d image", "keep it in the foreground"),
        ("ray job submit -- python t.py", "ray start --head --block"),
        ("ollama run llama3", "in front of its server"),
    ] {
        for options in ["", "--wait", "--dry-run", "--watch"] {
            rig.sh(&format!("gpurun {options} -- {command}"))
                .refuses(125, ELSEWHERE)
                .says(cure);
        }
    }
    assert_eq!(rig.reports().len(), 1);
    let login_node = with_programs(Rig::bare());
    (login_node.sh("gpurun --dry-run -- sbatch job.sh")).refuses(125, ELSEWHERE);
}

const LOSING_THE_MASK: [(&str, &str); 9] = [
    (
        "sh -c 'CUDA_VISIBLE_DEVICES=$PPID env'",
        "the command replaces",
    ),
    ("env CUDA_VISIBLE_DEVICES=0 env", "env replaces"),
    ("env -i /usr/bin/env", "env drops"),
    ("sudo -E job", "write sudo --preserve-env=CUDA_"),
    ("run0 job", "run0 ... gpurun -- COMMAND"),
    ("sudo docker run --gpus all image", "$GPURUN_UUIDS"),
    ("apptainer exec -e a.sif job", "APPTAINERENV_CUDA_"),
    ("deepspeed --num_gpus 1 t.py", "deepspeed replaces"),
    ("accelerate launch --gpu_ids 0 t.py", "gpurun --gpus N"),
];

#[test]
fn losing_the_mask_is_refused_where_another_gpu_is_in_reach() {
    let rig = with_programs(Rig::new(&cards![GTX1080, H100]));
    let _holder = rig.hold("-p h100");
    for (command, cure) in LOSING_THE_MASK {
        for options in ["-p h100 --wait", "-p h100 --dry-run", ""] {
            rig.sh(&format!("gpurun {options} -- {command}"))
                .refuses(125, cure)
                .says("CUDA_VISIBLE_DEVICES");
        }
    }
}

#[test]
fn and_runs_in_silence_where_none_is() {
    let one = with_programs(Rig::of(1, A6000));
    let whole = with_programs(Rig::of(2, A6000));
    for (command, _) in LOSING_THE_MASK {
        for (rig, options) in [(&one, ""), (&whole, "-n all"), (&whole, "-d 1,0")] {
            let run = rig.sh(&format!("gpurun {options} -- {command}"));
            run.ok().says_only_the_launch_line();
        }
    }
    // The report would name a GPU that the command cannot see.
    one.sh("gpurun env CUDA_VISIBLE_DEVICES= job")
        .refuses(125, "env replaces");
}

#[test]
fn a_daemon_is_not_held_by_the_jobs_cgroup() {
    let rig = with_programs(Rig::of(1, A6000));
    rig.plug_nvidia(0);
    rig.plug_nvidia(1);
    let job = "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=1 CUDA_VISIBLE_DEVICES=0 gpurun";
    (rig.sh(&format!("{job} sudo job")).ok()).says_only_the_launch_line();
    rig.sh(&format!("{job} docker run --gpus all image"))
        .refuses(125, "$GPURUN_UUIDS");
}

#[test]
fn a_mask_of_its_own_is_fine_if_it_is_sure_to_name_what_was_given() {
    let rig = with_programs(Rig::of(4, A6000));
    for (line, code) in [
        ("-d 2,3 deepspeed --include localhost:2,3 t.py", 0),
        ("-d 0,1 deepspeed --num_gpus 2 t.py", 0),
        ("-d 2,3 deepspeed --num_gpus 2 t.py", 125),
        ("-d 2 env CUDA_VISIBLE_DEVICES=2 true", 0),
        ("-n 3 env CUDA_VISIBLE_DEVICES=1 true", 125),
        ("env HIP_VISIBLE_DEVICES=3 true", 0),
    ] {
        rig.sh(&format!("gpurun {line}")).exits(code);
    }
}

#[test]
fn the_order_matters_only_to_integers_on_unlike_cards() {
    let keeping_only_the_mask = "sudo --preserve-env=CUDA_VISIBLE_DEVICES job";
    let alike = with_programs(Rig::of(2, A6000));
    (alike.sh(&format!("gpurun {keeping_only_the_mask}"))).gets("0");
    let unlike = with_programs(Rig::new(&cards![GTX1080, H100]));
    for command in [
        keeping_only_the_mask,
        "env CUDA_DEVICE_ORDER=FASTEST_FIRST true",
    ] {
        (unlike.sh(&format!("gpurun {command}"))).refuses(125, "CUDA_DEVICE_ORDER");
        (unlike.sh(&format!("gpurun --visible-as uuid {command}"))).ok();
    }
}

#[test]
fn a_launch_that_falls_back_must_not_reach_a_gpu_either() {
    let rig = with_programs(Rig::bare());
    rig.sh("gpurun --fallback sudo job").ok();
    let rig = with_programs(Rig::of(1, A6000));
    rig.sh("SLURM_JOB_ID=7 gpurun --fallback sudo job")
        .refuses(125, "sudo drops");
}

#[test]
fn each_cure_is_accepted_and_a_longer_script_is_left_alone() {
    let rig = with_programs(Rig::new(&cards![GTX1080, H100]));
    let cure_of = |command: &str, start: &str| {
        let refusal = rig.sh(&format!("gpurun {command}")).exits(125).stderr;
        refusal[refusal.find(start).expect(&refusal)..].replace("...", "image")
    };
    for line in [
        format!("gpurun {}", cure_of("sudo job", "sudo --preserve-env")),
        cure_of("docker run image", "gpurun -- sh"),
        cure_of("env -i job", "gpurun -- sh").replace("image", "/usr/bin/env"),
        cure_of("apptainer exec -e a.sif job", "gpurun -- sh").replace("image", "exec -e a.sif"),
        "gpurun sh -c 'true; sudo shutdown -h now'".into(),
        "gpurun sh -c 'sudo job; true'".into(),
    ] {
        rig.sh(&line).gets("1").says_only_the_launch_line();
    }
}
