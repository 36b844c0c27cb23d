//! Which command lines lose the mask.

use super::Escape::*;
use super::*;

/// What follows " -c " is one word.
fn found(line: &str) -> Option<Escape> {
    let (start, script) = line.split_at(line.find("sh -c ").map_or(line.len(), |at| at + 6));
    let mut words: Vec<&str> = start.split_whitespace().collect();
    words.extend(Some(script).filter(|script| !script.is_empty()));
    Escape::find(&words, &Environment::default())
}

#[test]
fn each_way_to_lose_the_mask_is_found_behind_any_wrapper() {
    let cases = [
        ("/usr/bin/tmux new -d python t.py", Multiplexer("tmux")),
        ("screen -dm python t.py", Multiplexer("screen")),
        ("docker run image", Elsewhere("docker")),
        ("systemd-run --user job", Elsewhere("systemd-run")),
        ("sudo -u ana python -E t.py", Sudo),
        ("sudo --preserve-env=HOME job", Sudo),
        ("sudo docker run image", Elsewhere("docker")),
        ("sudo -E docker run image", Elsewhere("docker")),
        ("sudo sh -c echo $CUDA_VISIBLE_DEVICES", Sudo),
        ("su - ana", NewLogin("su -")),
        ("env -i A=1 job", EmptyEnvironment(Vec::new())),
        ("env - job", EmptyEnvironment(Vec::new())),
        ("env A=1 CUDA_VISIBLE_DEVICES=3 job", Replaces(masks::CUDA)),
        ("env HIP_VISIBLE_DEVICES= job", Replaces(masks::HIP)),
        ("env -u CUDA_VISIBLE_DEVICES job", Unsets(masks::CUDA)),
        ("env --unset=ROCR_VISIBLE_DEVICES job", Unsets(masks::ROCR)),
        (
            "apptainer -q exec -B /data --nv --cleanenv a.sif job",
            CleanContainer("apptainer"),
        ),
        (
            "apptainer run --env CUDA_VISIBLE_DEVICES=3 a.sif",
            Replaces(masks::CUDA),
        ),
        (
            "env APPTAINERENV_CUDA_VISIBLE_DEVICES=3 job",
            Replaces(masks::CUDA),
        ),
        ("singularity run -eC a.sif", CleanContainer("singularity")),
        ("sh -c CUDA_VISIBLE_DEVICES=3 job", Replaces(masks::CUDA)),
        (
            "bash -c export CUDA_VISIBLE_DEVICES=3; job",
            Replaces(masks::CUDA),
        ),
        ("sh -c cd x && exec docker run image", Elsewhere("docker")),
    ];
    for wrapper in [
        "",
        "nohup",
        "nice -n 5 timeout -s INT 2h env A=1 stdbuf -o L",
    ] {
        for (line, escape) in &cases {
            let line = format!("{wrapper} {line}");
            assert_eq!(found(&line).as_ref(), Some(escape), "{line}");
        }
    }
}

#[test]
fn commands_that_keep_it_are_left_alone() {
    for line in [
        "",
        "env",
        "python docker sudo CUDA_VISIBLE_DEVICES=3",
        "env A=1 python -i t.py",
        "env CUDA_DEVICE_ORDER=PCI_BUS_ID job",
        "sudo -E job",
        "sudo --preserve-env=CUDA_VISIBLE_DEVICES job",
        "apptainer exec --nv a.sif bash -e job",
        "systemd-run --scope job",
        "sh -c APPTAINERENV_CUDA_VISIBLE_DEVICES=$GPURUN_UUIDS exec apptainer run -e a.sif",
        "sh -c ssh store cat data > data; job",
        "sh -c CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} job",
        "sh -c exec docker run --gpus device=$GPURUN_UUIDS image",
    ] {
        assert_eq!(found(line), None, "{line}");
    }
}
