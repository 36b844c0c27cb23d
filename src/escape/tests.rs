//! What is read from a command line. tests/cli/escapes.rs has what then becomes of a launch.

use super::*;
use crate::text::join;

/// "elsewhere", or each change that is made to CUDA's two variables.
fn reading(line: &str) -> String {
    let words = shlex::split(line).unwrap();
    let route = Route::of(&Vec::from_iter(words.iter().map(OsString::from)));
    if route.check_place().is_err() {
        return "elsewhere".into();
    }
    let changes = route.changes();
    let described = changes.iter().filter_map(|(name, value)| {
        let name = [(masks::CUDA, "mask"), (masks::CUDA_ORDER, "order")]
            .iter()
            .find_map(|&(variable, short)| (variable == name).then_some(short))?;
        Some(match value {
            Some(value) => format!("{name}={}", value.display()),
            None => format!("-{name}"),
        })
    });
    let mut described: Vec<String> = described.collect();
    described.sort();
    join(described, " ")
}

#[track_caller]
fn all_read_as(expected: &str, lines: &[&str]) {
    for wrapper in [
        "",
        "nohup",
        "nice -n 5 timeout -s INT 2h /usr/bin/env A=1 stdbuf -oL taskset -c 0-3",
        "uv run --no-sync --with torch conda run -n ml --no-capture-output",
    ] {
        for line in lines {
            let line = format!("{wrapper} {line}");
            assert_eq!(reading(&line), expected, "{line}");
        }
    }
}

#[test]
fn work_that_starts_elsewhere() {
    all_read_as(
        "elsewhere",
        &[
            "srun -n 4 python t.py",
            "/usr/bin/tmux new -d python t.py",
            "screen -dmS job python t.py",
            "ssh node7 python t.py",
            "docker run --rm -v /a:/b -itd image",
            "sudo docker --context lab container run --detach image",
            "docker compose -f lab.yaml up -d",
            "podman exec box python t.py",
            "sh -c 'exec docker run -d --gpus device=$GPURUN_UUIDS image'",
            "kubectl -n lab apply -f job.yaml",
            "systemd-run --user job",
            "ray job submit --address here -- python t.py",
            "ray start --head",
            "ollama run llama3",
            "vllm bench serve",
            "python3 -u -m sglang.bench_serving",
            "bash -lc 'sbatch job.sh > log 2>&1'",
            r#"sh -c 'ssh node "cd x; python t.py";'"#,
        ],
    );
}

#[test]
fn masks_that_are_dropped() {
    all_read_as(
        "-mask -order",
        &[
            "sudo -u ana python t.py",
            "sudo -E job",
            "sudo --preserve-env job",
            "sudo --preserve-env=HOME job",
            "sudo sh -c 'job $CUDA_VISIBLE_DEVICES'",
            "run0 job",
            "doas job",
            "su - ana -c job",
            "env -i A=1 job",
            "env - job",
            "docker run --gpus all image job -d",
            "docker run --detach=false image",
            "sh -c 'docker run --gpus device=$CUDA_VISIBLE_DEVICES image'",
            "apptainer -q exec -B /data --nv --cleanenv a.sif job",
            "singularity run -eC a.sif",
            "sh -c 'sudo python -c \"a; b\"'",
        ],
    );
    all_read_as(
        "-mask",
        &[
            "env -u CUDA_VISIBLE_DEVICES job",
            "env -uCUDA_VISIBLE_DEVICES job",
            "env --unset=CUDA_VISIBLE_DEVICES job",
            "sh -c 'deepspeed --num_gpus $GPURUN_GPU_COUNT t.py'",
            "deepspeed -e localhost:0 t.py",
        ],
    );
    all_read_as("-order", &["sudo --preserve-env=CUDA_VISIBLE_DEVICES job"]);
}

#[test]
fn masks_that_are_replaced() {
    all_read_as("mask=$RANK", &["sh -c 'CUDA_VISIBLE_DEVICES=$RANK job'"]);
    all_read_as(
        "mask=0,1",
        &[
            "env A=1 CUDA_VISIBLE_DEVICES=0,1 job",
            "sh -c 'CUDA_VISIBLE_DEVICES=\"0,1\" job'",
            "apptainer run --env CUDA_VISIBLE_DEVICES=0,1 a.sif",
            "deepspeed --master_port 1234 --num_gpus 2 t.py",
            "ds --num_gpus=2 --module t",
            "deepspeed --include localhost:0,1 t.py",
            "accelerate launch --multi_gpu --gpu_ids 0,1 t.py",
            "python -m accelerate.commands.launch --gpu-ids=0,1 t.py",
        ],
    );
}

#[test]
fn what_is_harmless_or_uncertain() {
    all_read_as(
        "",
        &[
            "",
            "env",
            "python ssh sudo CUDA_VISIBLE_DEVICES=3",
            "env A=1 python -i t.py",
            "sudo --preserve-env=CUDA_VISIBLE_DEVICES,CUDA_DEVICE_ORDER job",
            "su ana -c job",
            "apptainer exec --nv a.sif bash -e job",
            "systemd-run --scope job",
            "screen -DmS job python t.py",
            "ray start --head --block",
            "docker ps",
            "docker compose up",
            "ollama serve",
            "vllm serve model",
            "deepspeed t.py --num_gpus 2",
            "deepspeed --num_nodes 1 t.py",
            "accelerate launch --gpu_ids all t.py",
            "sh job.sh sudo",
            "sh -c 'command -v srun'",
            "sh -c 'python t.py; sudo shutdown -h now'",
            "sh -c 'sudo python t.py; echo done'",
            "sh -c 'ssh store cat data | job'",
            "sh -c 'CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} job'",
            "sh -c 'exec sudo docker run --gpus device=$GPURUN_UUIDS image'",
            "sh -c 'sudo \"unclosed'",
        ],
    );
}
