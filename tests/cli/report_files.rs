//! Where reports go, and that none is ever lost.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::rig::*;

/// The folder that a launch writes its report to, within the rig.
fn report_folder(rig: &Rig, flags: &str) -> PathBuf {
    let run = rig.launch(flags).ok();
    let report = Path::new(run.var("GPURUN_REPORT").unwrap());
    let folder = report.parent().unwrap();
    folder.strip_prefix(rig.path("")).unwrap().into()
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_default() {
    let rig = Rig::of(1, A6000).with("GPURUN_REPORT_DIR", "from/variable");
    let folders = [
        "",
        "--report new/",
        "--report new",
        "--report a/b/r.json",
        "GPURUN_REPORT_DIR=",
    ]
    .map(|flags| report_folder(&rig, flags));
    assert_eq!(
        folders.each_ref().map(|folder| folder.to_str().unwrap()),
        ["from/variable", "new", "new", "a/b", "gpurun-reports"]
    );
}

#[test]
fn the_report_is_whole_before_the_command_starts() {
    let rig = Rig::of(1, A6000);
    assert_eq!(
        rig.sh("gpurun sh -c 'cat $GPURUN_REPORT'").json(),
        rig.last_report()
    );
    rig.launch("--no-report").says("no report");
    assert_eq!(rig.files("gpurun-reports").len(), 1);
}

#[test]
fn a_launch_keeps_the_earlier_file_and_a_refusal_writes_beside_it() {
    let rig = Rig::of(1, A6000);
    rig.write("out/r.json", "mine");
    let run_ids: Vec<String> = (0..6)
        .map(|_| {
            rig.launch("--report out/r.json")
                .var("GPURUN_RUN_ID")
                .unwrap()
                .into()
        })
        .collect();
    for _ in 0..2 {
        rig.launch("--report out/r.json -p h100")
            .refuses(122, "no GPU here meets profile h100");
    }
    assert_eq!(rig.read("out/r.1.json"), "mine");
    for (name, run_id) in ["r.2", "r.3", "r.4", "r.5", "r.6", "r"]
        .iter()
        .zip(&run_ids)
    {
        assert_eq!(rig.json(&format!("out/{name}.json"))["run_id"], **run_id);
    }
    assert_eq!(rig.json("out/r.refused.1.json")["outcome"], "refused");
    assert_eq!(rig.files("out").len(), 9);
}

#[test]
fn simultaneous_launches_to_one_path_lose_nothing_on_any_file_system() {
    // As on a local disk, on NFS, and where there are no hard links either.
    for lacking in ["", "noreplace:out:22", "noreplace:out:22 link:out:1"] {
        let rig = Rig::of(1, A6000).with("STANDIN_FAIL", lacking);
        let run = rig.sh("for n in $(seq 24); do gpurun --allow-busy --report out/r.json printenv GPURUN_RUN_ID & done; wait");
        let on_disk: BTreeSet<String> = rig
            .files("out")
            .iter()
            .map(|name| {
                rig.json(&format!("out/{name}"))["run_id"]
                    .as_str()
                    .unwrap()
                    .into()
            })
            .collect();
        assert_eq!(
            (on_disk.len(), rig.files("out").len()),
            (24, 24),
            "{lacking}"
        );
        assert_eq!(on_disk, run.stdout.lines().map(String::from).collect());
    }
}

/// This also shows that the stand-in reaches each means, without which the test above proves nothing.
#[test]
fn a_launch_stops_where_every_means_of_renaming_fails() {
    let rig = Rig::of(1, A6000).with("STANDIN_FAIL", "noreplace:out:22 link:out:1 rename:out:5");
    rig.launch("--report out/r.json")
        .refuses(125, "out/r.json: I/O error");
    assert!(rig.files("out").is_empty());
}

#[test]
fn ranks_of_one_launch_write_a_file_each() {
    let rig = Rig::of(1, A6000);
    rig.launch("LOCAL_RANK=0 RANK=8 WORLD_SIZE=16 --report out/r.json")
        .ok();
    rig.launch("LOCAL_RANK=0 RANK=0 WORLD_SIZE=1 --report out/alone.json")
        .ok();
    assert_eq!(rig.files("out"), ["alone.json", "r.rank8.json"]);
}

#[test]
fn five_hundred_and_twelve_ranks_leave_as_many_whole_reports() {
    let rig = Rig::of(8, A6000).with("TORCHELASTIC_RUN_ID", "x");
    let launches = rig.sh("for n in $(seq 0 511); do LOCAL_RANK=$n gpurun -q --per-rank true || echo failed & done; wait")
        .ok();
    assert_eq!(launches.stdout + &launches.stderr, "");
    let ranks: BTreeSet<u64> = rig
        .reports()
        .iter()
        .map(|report| report["rank"]["local"].as_u64().unwrap())
        .collect();
    assert_eq!((ranks.len(), rig.files("gpurun-reports").len()), (512, 512));
}

#[test]
fn generated_names_sort_by_time() {
    let rig = Rig::of(1, A6000);
    (0..5).for_each(|n| drop(rig.launch(&format!("--label n={n}")).ok()));
    assert_eq!(
        rig.reports()
            .iter()
            .map(|report| &report["labels"]["n"])
            .collect::<Vec<_>>(),
        ["0", "1", "2", "3", "4"]
    );
}

#[test]
fn only_a_regular_file_is_ever_moved() {
    let rig = Rig::of(1, A6000);
    rig.sh("mkfifo fifo; ln -s /dev/null null; ln -s /proc/self/fd/1 stdout; ln -s loop loop")
        .ok();
    for path in ["null", "fifo", "loop", "stdout"] {
        rig.sh(&format!("gpurun --report {path} env >log"))
            .refuses(125, "neither a regular file nor a folder");
    }
    rig.write("kept/r.json", "earlier");
    rig.sh("ln -s kept/r.json latest.json; gpurun --report latest.json true; test -L latest.json")
        .ok();
    assert_eq!(rig.files("kept"), ["r.1.json", "r.json"]);
}

#[test]
fn a_place_that_cannot_be_written_stops_the_launch_before_it_waits() {
    let rig = Rig::of(1, A6000);
    let _holder = rig.hold("");
    rig.write("file", "");
    rig.launch("--wait --report file/r.json")
        .refuses(125, "Not a directory");
    rig.launch("GPURUN_REPORT_DIR=file --wait")
        .refuses(125, "cannot write a report");
}

#[test]
fn the_default_folder_is_made_hidden_from_git() {
    let rig = Rig::of(1, A6000);
    rig.sh("umask 077; gpurun true; gpurun --report named/ true")
        .ok();
    assert_eq!(rig.read("gpurun-reports/.gitignore"), "*\n");
    rig.sh("stat -c %a gpurun-reports/.gitignore").prints("644");
    assert!(!rig.path("named/.gitignore").exists());

    rig.sh("rm gpurun-reports/.gitignore; gpurun true").ok();
    assert!(!rig.path("gpurun-reports/.gitignore").exists());
}
