//! `--confine` on true device files, as an ordinary user, with libcuda and nvidia-smi as the judges.

use crate::differential::cards_in;
use crate::host::{Host, add_forbid};
use crate::rig::*;

/// What goes before gpurun, and the mechanism that it is then left with.
const MECHANISMS: [(&str, &str); 3] = [
    ("", "namespace"),
    ("forbid unshare", "landlock"),
    ("forbid mount", "landlock"),
];

fn hosts() -> impl Iterator<Item = Host> {
    Host::each(4).inspect(|host| add_forbid(&host.rig))
}

/// The cards on each line of output.
fn lines_of_cards(run: Run) -> Vec<Vec<String>> {
    run.ok().stdout.lines().map(cards_in).collect()
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn a_script_that_sets_its_own_mask_sees_only_what_was_granted() {
    for host in hosts() {
        host.rig.script(
            "job",
            "#!/bin/sh\ncuda-cards\nfor mask in 0 0,1,2,3; do CUDA_VISIBLE_DEVICES=$mask cuda-cards; done\n\
             unset CUDA_VISIBLE_DEVICES; cuda-cards\nnvidia-smi --query-gpu=uuid --format=csv,noheader | xargs",
        );
        let all = Vec::from_iter((0..4).map(uuid));
        let unconfined = lines_of_cards(host.sh_with_cuda("gpurun -d 2 ./job"));
        assert_eq!(unconfined[..3], [vec![uuid(2)], vec![uuid(0)], all]);
        assert!(host.rig.last_report()["confined"].is_null());

        for (before, mechanism) in MECHANISMS {
            let line = format!("{before} gpurun --confine --check-cuda -d 2 ./job");
            assert_eq!(lines_of_cards(host.sh_with_cuda(&line)), vec![[uuid(2)]; 5]);
            let report = host.rig.last_report();
            assert_eq!(report["confined"], mechanism);
            assert_eq!(report["cuda_checked"], true);
            assert_eq!(report["cuda_visible_devices"], "0");
            assert_eq!(report["physical_gpu_index"], 2);
        }
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn several_gpus_keep_the_order_that_was_asked_for() {
    for host in hosts() {
        for (before, _) in MECHANISMS {
            for options in [
                "--check-cuda",
                "--watch --wait",
                "--memory 1GiB --visible-as uuid",
            ] {
                let line = format!("{before} gpurun --confine -d 3,0,2 {options} cuda-cards");
                assert_eq!(
                    lines_of_cards(host.sh_with_cuda(&line)),
                    [[3, 0, 2].map(uuid)]
                );
            }
        }
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn dead_cards_and_those_outside_the_mask_are_denied_too() {
    for host in hosts() {
        let host = host.with("KERNEL_DEAD", "0");
        for (before, _) in MECHANISMS {
            let opened =
                "for n in 0 1 2 3; do (: <> /dev/nvidia$n) 2> /dev/null && echo $n; done; true";
            let mask = format!("CUDA_VISIBLE_DEVICES={}", uuid(2));
            let run = host.sh(&format!(
                "{mask} {before} gpurun --confine sh -c '{opened}'"
            ));
            assert_eq!(run.ok().stdout, "2\n");
        }
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn nested_launches_share_out_its_cards_and_report_the_hosts_indices() {
    for host in hosts() {
        host.rig.script(
            "ranks",
            "#!/bin/sh\nfor rank in 0 1; do LOCAL_RANK=$rank gpurun --per-rank cuda-cards; done\n\
             gpurun --confine -d 1 --report inner.json env CUDA_VISIBLE_DEVICES=0 cuda-cards",
        );
        for (before, _) in MECHANISMS {
            let run = host.sh_with_cuda(&format!("{before} gpurun --confine -d 1,3 ./ranks"));
            assert_eq!(lines_of_cards(run), [[uuid(1)], [uuid(3)], [uuid(3)]]);
            assert_eq!(host.rig.json("inner.json")["physical_gpu_index"], 3);
        }
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn a_host_with_neither_mechanism_is_refused_with_what_is_missing() {
    let host = hosts().next().unwrap();
    host.sh("forbid unshare,landlock gpurun --confine touch ran")
        .refuses(122, "a user namespace: none can be made")
        .says("Landlock: it is missing");
    assert_eq!(host.rig.last_report()["outcome"], "refused");
    assert!(!host.rig.path("ran").exists());
    host.sh("forbid unshare,landlock gpurun --confine -n all true")
        .ok();
    assert_eq!(host.rig.last_report()["confined"], "nothing to deny");
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn files_are_written_and_moved_as_ever() {
    let host = hosts().next().unwrap();
    let work = "mkdir -p a b; echo kept > a/f; mv a/f b; ln -f b/f a; echo > /dev/null; echo > /dev/shm/f; cat a/f; id -u";
    for (before, _) in MECHANISMS {
        let run = host.sh(&format!(
            "{before} gpurun --confine sh -ec '{work}'; rm -r a b"
        ));
        assert_eq!(run.ok().stdout, "kept\n65534\n");
    }
}
