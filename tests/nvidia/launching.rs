//! Launches on healthy, hidden, dead and crowded cards.

use serde_json::json;

use crate::differential::cards_in;
use crate::host::{Host, NAME};
use crate::rig::*;

const TRAIN: &str = "import os\nfor pair in os.environ.items():\n    print(*pair, sep='=')\n";

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn the_main_job_runs_on_a_free_a100_with_a_report_that_verifies() {
    for host in Host::each(2) {
        host.add_process(0, std::process::id(), "C", 9000);
        host.rig.write("train.py", TRAIN);
        let report = host
            .sh_with_cuda("gpurun -p a100 -- python3 train.py")
            .gets("1")
            .has("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"))
            .says_only_the_launch_line()
            .report();
        let gpu = &report["gpus"][0];
        assert_eq!(
            json!([
                gpu["uuid"],
                gpu["name"],
                gpu["pci_address"],
                gpu["architecture"]
            ]),
            json!([uuid(1), NAME, pci_address(1), "8.0"])
        );
        assert_eq!(report["driver_version"], host.version());
        assert_eq!(report["user"], "nobody");
        let verified = host.sh("gpurun verify --json -p a100 gpurun-reports").ok();
        assert_eq!(verified.json()["passed"], 1);

        host.sh("gpurun -p h100 -- python3 train.py")
            .refuses(122, NAME);
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn denied_cards_are_no_fault_and_the_others_keep_their_physical_index() {
    for host in Host::each(4) {
        let host = host.with("KERNEL_DENIED", "0,2");
        let report = host
            .sh_with_cuda("gpurun -n all -- env")
            .gets("0,1")
            .says_only_the_launch_line()
            .report();
        let gpus = report["gpus"].as_array().unwrap().iter();
        let found = gpus.map(|gpu| json!([gpu["physical_index"], gpu["uuid"], gpu["fault"]]));
        assert_eq!(
            found.collect::<Vec<_>>(),
            [json!([1, uuid(1), null]), json!([3, uuid(3), null])]
        );
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn fallback_does_not_hide_that_the_only_card_is_dead() {
    for host in Host::each(1) {
        host.with("KERNEL_DEAD", "0")
            .sh("gpurun --fallback -- env")
            .refuses(123, "failed to start")
            .says(&format!("/dev/nvidia0 ({})", pci_address(0)));
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn one_dead_card_of_four_fails_all_and_is_passed_over_otherwise() {
    for host in Host::each(4) {
        let host = host.with("KERNEL_DEAD", "0");
        let dead = format!("/dev/nvidia0 ({})", pci_address(0));
        host.sh("gpurun -n all -- env")
            .refuses(123, "failed to start")
            .says(&dead);
        let report = host
            .sh("gpurun -- env")
            .gets(&uuid(1))
            .says("was passed over: failed to start")
            .says(&dead)
            .report();
        assert_eq!(report["physical_gpu_index"], 1);
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn a_hundred_processes_are_all_seen_with_their_memory() {
    // Above the largest pid that Linux gives out, so none is a process of this machine.
    let processes = || (0..100).map(|n| (5_000_000 + n, 100 + u64::from(n)));
    for host in Host::each(1) {
        processes().for_each(|(pid, mib)| host.add_process(0, pid, "C", mib));
        let listing = host.sh("gpurun list --json").ok().json();
        let wanted = processes().map(|(pid, mib)| json!({"pid": pid, "used_memory_mib": mib}));
        assert_eq!(
            listing["gpus"][0]["processes"],
            json!(wanted.collect::<Vec<_>>())
        );
        host.sh("gpurun -- env").refuses(121, "in use by pid 5000");
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn a_command_that_gets_on_its_card_is_seen_there_until_it_leaves() {
    let script = r#"echo "0 $$ C 1234" > processes; gpurun list --json; : > processes"#;
    for host in Host::each(1) {
        let listing = host.sh(&format!("gpurun -- sh -c '{script}'")).ok().json();
        let pid = &host.rig.last_report()["pid"];
        assert_eq!(
            listing["gpus"][0]["processes"],
            json!([{"pid": pid, "used_memory_mib": 1234, "name": "sh"}])
        );
        host.sh("gpurun -- env").gets("0");
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn a_missing_libcuda_is_a_warning() {
    for host in Host::each(1) {
        let report = host
            .sh("gpurun -- env")
            .gets("0")
            .says("cannot find libcuda.so.1")
            .report();
        assert_eq!(report["cuda_version"], json!(null));

        let run = host.sh_with_cuda("gpurun -- env");
        let report = run.gets("0").says_only_the_launch_line().report();
        let cuda_version = match host.release {
            470 => "11.4",
            535 => "12.2",
            _ => "12.4",
        };
        assert_eq!(report["cuda_version"], cuda_version);
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn check_cuda_passes_and_the_command_has_the_one_free_card_in_cuda() {
    // Left to itself, CUDA would number the faster card 0, and so the free one 2.
    for host in Host::each(3) {
        let host = host.with("KERNEL_FAST", "2");
        host.add_process(0, std::process::id(), "C", 9000);
        host.add_process(2, std::process::id(), "C", 9000);
        let unmasked = host.sh_with_cuda("cuda-cards").ok();
        assert_eq!(unmasked.stdout.trim(), [2, 0, 1].map(uuid).join(" "));

        let run = host
            .sh_with_cuda("gpurun -p a100 --check-cuda -- cuda-cards")
            .says_only_the_launch_line();
        assert_eq!(run.stdout.trim(), uuid(1));
        let report = host.rig.last_report();
        assert_eq!(report["gpus"][0]["uuid"], uuid(1));
        assert_eq!(report["cuda_checked"], true);
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn check_cuda_refuses_where_one_dead_card_stops_cuda_for_all() {
    for host in Host::each(2) {
        let host = host.with("KERNEL_DEAD", "0");
        host.sh_with_cuda("gpurun --check-cuda -- cuda-cards")
            .ok()
            .prints(&uuid(1));

        let host = host.with("KERNEL_DEAD_WITH", "0x40");
        host.sh_with_cuda(&format!("CUDA_VISIBLE_DEVICES={} cuda-cards", uuid(1)))
            .prints("error 101");
        host.sh_with_cuda("gpurun --check-cuda -- cuda-cards")
            .refuses(123, "cuInit gave CUDA error 101")
            .says("failed to start");
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn a_device_file_that_its_mode_closes_is_a_card_that_nobody_sees() {
    for host in Host::each(3) {
        let host = host.with("CLOSED_CARD", "1");
        let run = host.sh_with_cuda("cuda-cards; gpurun -n all --check-cuda -- cuda-cards");
        let cards = [0, 2].map(uuid).join(" ");
        assert_eq!(run.ok().stdout, format!("{cards}\n{cards}\n"));
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn check_cuda_refuses_without_the_module_nvidia_uvm() {
    for host in Host::each(1) {
        let host = host.with("WITHOUT_UVM", "1");
        host.sh_with_cuda("gpurun --check-cuda -- env")
            .refuses(123, "CUDA does not start: cuInit gave CUDA error 999")
            .says("nvidia_uvm");
        let report = host.rig.last_report();
        assert_eq!(report["outcome"], "refused");
        assert_eq!(report["cuda_checked"], false);
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn a_watched_command_is_seen_on_its_card_and_on_another() {
    let script = r#"printf "0 $$ C 1234\n1 $$ C 300\n" > processes
        until grep -q "^ *.used.: true" r.json; do sleep 0.1; done; : > processes"#;
    for host in Host::each(2) {
        host.sh(&format!(
            "gpurun --watch -d 0 --report r.json sh -c '{script}'"
        ))
        .ok()
        .says("GPU 0 peaked at 1.2 GiB")
        .says("the job ran on GPU 1");
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn an_integer_that_cuda_takes_for_the_faster_card_is_refused() {
    for host in Host::each(2) {
        let host = host.with("KERNEL_FAST", "1");
        let shown = |line: &str| cards_in(&host.sh_with_cuda(line).ok().stdout);
        assert_eq!(shown("CUDA_VISIBLE_DEVICES=0 cuda-cards"), [uuid(1)]);
        for order in ["", "CUDA_DEVICE_ORDER=FASTEST_FIRST"] {
            host.sh_with_cuda(&format!("{order} CUDA_VISIBLE_DEVICES=0 gpurun cuda-cards"))
                .refuses(125, "is ambiguous");
        }
        let pinned = "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=0";
        assert_eq!(shown(&format!("{pinned} gpurun cuda-cards")), [uuid(0)]);
        let by_uuid = format!("CUDA_VISIBLE_DEVICES={} gpurun cuda-cards", uuid(1));
        assert_eq!(shown(&by_uuid), [uuid(1)]);
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn attaching_after_cuda_has_started_needs_the_gpu_named() {
    let host = Host::each(2).next().unwrap();
    let attach = |options: &str| {
        host.sh(&format!(
            "exec 9< /dev/nvidia-uvm; gpurun {options} --attach $$; exit $?"
        ))
    };
    attach("").exits(125).says("no mask can steer it now");
    for options in ["-d 1", "-n all"] {
        attach(options)
            .ok()
            .says("has started CUDA or ROCm already");
    }
}
