//! The code blocks of docs/recipes.md, and the cures that warnings name, run with the real tools.
//!
//! `tests/cluster/offline cargo test --test recipes -- --ignored`, as root. .ci/run lists the tools.

#[macro_use]
#[path = "../rig/mod.rs"]
mod rig;

mod cures;

use std::collections::BTreeMap;

use rig::*;
use serde_json::json;

const PAGE: &str = "docs/recipes.md";

#[track_caller]
fn block(language: &str, words: &str) -> String {
    code_block(PAGE, language, words)
}

/// A host with a `train.py` that notes its GPU, and fails if another run is on it.
fn lab(gpus: usize) -> Rig {
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    let is_offline = interfaces
        .lines()
        .skip(1)
        .all(|route| route.starts_with("lo\t"));
    assert!(is_offline, "run this under tests/cluster/offline");
    let rig = Rig::of(gpus, A6000);
    rig.write("train.py", include_str!("train.py"));
    rig.write("home/.profile", "");
    let folder = rig.path("").display().to_string();
    rig.with("TMUX_TMPDIR", &folder).with("SHELL", "/bin/sh")
}

/// The mask of each call of `train`, by the pid that made it.
fn trainings(rig: &Rig) -> BTreeMap<u32, Vec<String>> {
    let mut masks: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    for line in rig.read("trained").lines() {
        let (pid, mask) = line.split_once(' ').unwrap();
        (masks.entry(pid.parse().unwrap()).or_default()).push(mask.into());
    }
    masks
}

/// Each process that trained did so on the one GPU that its own report names.
#[track_caller]
fn check_trainings(rig: &Rig, count: usize, allowed: &[&str]) {
    let trainings = trainings(rig);
    assert_eq!(trainings.values().flatten().count(), count);
    let reports = rig.reports();
    for (pid, masks) in trainings {
        let own: Vec<_> = reports
            .iter()
            .filter(|report| report["pid"] == pid)
            .collect();
        assert_eq!(own.len(), 1, "reports of pid {pid}");
        assert!(allowed.contains(&masks[0].as_str()), "{masks:?}");
        assert!(
            masks
                .iter()
                .all(|mask| own[0]["cuda_visible_devices"] == *mask)
        );
    }
}

fn claims(rig: &Rig, gpu: usize) -> usize {
    let listing = rig.sh("gpurun list --json").json();
    listing["gpus"][gpu]["claims"].as_array().unwrap().len()
}

#[test]
#[ignore = "needs Jupyter"]
fn a_jupyter_cell() {
    let rig = lab(2);
    let _somebody = rig.hold("-d 0 --no-report");
    let cell = block("python", "gpu_variables");
    let work = "from train import train; train(0.1)";
    let look = "!gpurun list";
    let save = |sources: &[&str]| {
        let cells = sources.iter().map(|source| {
            json!({"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": null})
        });
        let cells = Vec::from_iter(cells);
        let notebook = json!({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells});
        rig.write("work.ipynb", notebook.to_string());
    };
    save(&[&cell, work, &cell, work, look]);
    rig.sh("jupyter execute --inplace work.ipynb").ok();
    check_trainings(&rig, 2, &["1"]);
    let outputs = rig.read("work.ipynb");
    assert!(outputs.contains("gpurun: GPU 1") && outputs.contains("this job"));
    eventually("the claim to end with the kernel", || claims(&rig, 1) == 0);

    let _another = rig.hold("--no-report");
    save(&[&cell, work]);
    rig.sh("jupyter execute work.ipynb")
        .exits(1)
        .says("no free GPU meets profile default");
    check_trainings(&rig, 2, &["1"]);
}

#[test]
#[ignore = "needs Optuna"]
fn optunas_workers_outnumber_the_gpus() {
    let rig = lab(2);
    rig.write("gpu.py", block("python", "def claim_gpu"));
    rig.write("tune.py", block("python", "import optuna"));
    rig.sh("python tune.py").ok().prints("{'lr': ");
    check_trainings(&rig, 20, &["0", "1"]);
}

#[test]
#[ignore = "needs Hydra and its joblib launcher"]
fn hydras_workers_share_out_one_launchs_gpus() {
    let rig = lab(4);
    let _somebody = rig.hold("-d 0 --no-report");
    rig.write("gpu.py", block("python", "def claim_gpu"));
    rig.write("sweep.py", block("python", "import hydra"));
    rig.sh(&block("sh", "--multirun")).ok();
    check_trainings(&rig, 4, &["1", "2"]);
}

/// A server that was started before gpurun, and lasts as long as this.
fn tmux_server(rig: &Rig) -> Background {
    let server = rig.spawn("exec tmux -D");
    eventually("tmux's server", || {
        rig.sh("tmux -N list-sessions").code() == 0
    });
    server
}

#[test]
#[ignore = "needs tmux"]
fn a_pane_of_tmux_keeps_a_gpu() {
    let rig = lab(1);
    let _server = tmux_server(&rig);
    // Not a login shell, whose profile would reset PATH.
    rig.sh("tmux new-session -d -s pane sh").ok();
    rig.write(
        "typed",
        code_block("docs/sharing.md", "sh", "eval") + "env > seen; echo END >> seen\n",
    );
    rig.sh("tmux load-buffer typed; tmux paste-buffer -t pane")
        .ok();
    eventually("the pane", || rig.read("seen").ends_with("END\n"));
    rig.sh("cat seen").gets("0");
    rig.launch("").refuses(121, "claimed by");
    rig.sh("tmux kill-session -t pane").ok();
    eventually("the claim to end with the pane", || claims(&rig, 0) == 0);
}

#[test]
fn docker_is_handed_the_uuids_in_quotes() {
    let rig = Rig::of(3, A6000);
    let _somebody = rig.hold("-d 0");
    rig.script("bin/docker", "#!/bin/sh\nprintf '%s\\n' \"$@\"\n");
    let line = block("sh", "docker run").replace("--wait", "--wait -n 2");
    rig.sh(&format!("PATH=$PWD/bin:$PATH; {line}"))
        .ok()
        .prints(&format!(
            "--gpus\n\"device={},{}\"\nIMAGE",
            uuid(1),
            uuid(2)
        ));
    assert_eq!(rig.last_report()["warnings"], serde_json::json!([]));
}

#[test]
#[ignore = "needs ruff and mypy"]
fn the_python_is_tidy_and_typed() {
    let rig = lab(0);
    for (number, code) in code_blocks(PAGE, "python").iter().enumerate() {
        rig.write(&format!("block{number}.py"), code);
    }
    rig.write("gpu.py", block("python", "def claim_gpu"));
    rig.write("ruff.toml", document("ruff.toml"));
    rig.sh("ruff check . && ruff format --check .").ok();
    // The trackers are not installed, and the others' own modules would take a minute to check.
    rig.sh("mypy --disallow-untyped-defs --ignore-missing-imports --no-site-packages *.py")
        .ok();
}
