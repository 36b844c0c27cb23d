//! Launches on healthy, hidden, dead and crowded cards.

use serde_json::json;

use crate::host::{Host, NAME, WITH_LIBCUDA};
use crate::rig::*;

const TRAIN: &str = "import os\nfor pair in os.environ.items():\n    print(*pair, sep='=')\n";
const NO_LIBCUDA: &str = "cannot find libcuda.so.1";

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn the_main_job_runs_on_a_free_a100_with_a_report_that_verifies() {
    for host in Host::each(2) {
        host.add_process(0, std::process::id(), "C", 9000);
        host.rig.write("train.py", TRAIN);
        let report = host
            .sh(&format!(
                "{WITH_LIBCUDA} gpurun -p a100 -- python3 train.py"
            ))
            .gets("1")
            .has("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"))
            .lacks("warning")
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
            .sh(&format!("{WITH_LIBCUDA} gpurun -n all -- env"))
            .gets("0,1")
            .lacks("warning")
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
        let report = host.sh("gpurun -- env").gets("0").says(NO_LIBCUDA).report();
        assert_eq!(report["cuda_version"], json!(null));

        let run = host.sh(&format!("{WITH_LIBCUDA} gpurun -- env"));
        let report = run.gets("0").lacks(NO_LIBCUDA).report();
        let cuda_version = match host.release {
            470 => "11.4",
            535 => "12.2",
            _ => "12.4",
        };
        assert_eq!(report["cuda_version"], cuda_version);
    }
}

/// The made-up kernel is enough for NVML and not for CUDA, like a host that lacks nvidia-uvm.
#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn check_cuda_refuses_where_the_real_libcuda_cannot_start() {
    for host in Host::each(1) {
        host.sh(&format!("{WITH_LIBCUDA} gpurun --check-cuda -- env"))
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
