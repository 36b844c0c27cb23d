//! gpurun beside each release's own nvidia-smi.

use serde_json::Value;

use crate::host::{HERE, Host};
use crate::rig::*;

/// The lines that nvidia-smi prints for a query, sorted.
fn smi(host: &Host, query: &str) -> Vec<String> {
    let run = host.sh(&format!("nvidia-smi {query} --format=csv,noheader,nounits"));
    let mut lines: Vec<String> = run.ok().stdout.lines().map(Into::into).collect();
    lines.sort();
    lines
}

/// Values in nvidia-smi's CSV.
fn csv(values: &[&Value]) -> String {
    let bare = |value: &&Value| value.as_str().map_or(value.to_string(), Into::into);
    values.iter().map(bare).collect::<Vec<_>>().join(", ")
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn nvidia_smi_agrees_on_identity_memory_and_processes() {
    for host in Host::each(4) {
        let host = host.with("KERNEL_DENIED", "1");
        host.add_process(0, 5_000_001, "C", 700);
        host.add_process(0, 5_000_002, "C+G", 40);
        host.add_process(0, 5_000_003, "G", 90);
        host.add_process(3, 5_000_004, "C", 30_000);
        let listing = host.sh("gpurun list --json").ok().json();

        let (mut cards, mut processes) = (Vec::new(), Vec::new());
        for gpu in listing["gpus"].as_array().unwrap() {
            let address = format!("0000{}", gpu["pci_address"].as_str().unwrap());
            cards.push(csv(&[
                &gpu["driver_index"],
                &gpu["uuid"],
                &gpu["name"],
                &address.to_uppercase().into(),
                &gpu["total_memory_mib"],
                &gpu["used_memory_mib"],
                &gpu["free_memory_mib"],
                &listing["drivers"][0]["version"],
            ]));
            for process in gpu["processes"].as_array().unwrap() {
                processes.push(csv(&[
                    &gpu["uuid"],
                    &process["pid"],
                    &process["used_memory_mib"],
                ]));
            }
        }
        assert_eq!((cards.len(), processes.len()), (3, 3));
        let fields =
            "index,uuid,name,pci.bus_id,memory.total,memory.used,memory.free,driver_version";
        assert_eq!(cards, smi(&host, &format!("--query-gpu={fields}")));
        assert_eq!(
            processes,
            smi(&host, "--query-compute-apps=gpu_uuid,pid,used_memory")
        );
    }
}

/// The checkout may be closed to the user nobody.
pub fn copy_hardware_check(rig: &Rig) {
    let copy = format!("cp -r '{HERE}'/../hardware* . && chmod -R a+rX hardware*");
    rig.sh(&copy).ok();
}

/// So that the hardware check's parsing meets the real program. The step `watch` needs a CUDA context, which
/// cannot be made here.
#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn the_hardware_check_reads_the_real_nvidia_smi() {
    for host in Host::each(2) {
        // The nvidia-smi of 470 leaves out a process that draws unless it can read its name.
        let programs = [(); 3].map(|()| host.rig.spawn("exec cat"));
        host.add_process(0, programs[0].pid(), "C", 700);
        host.add_process(1, programs[1].pid(), "C+G", 40);
        host.add_process(1, programs[2].pid(), "G", 12_000);
        copy_hardware_check(&host.rig);

        host.sh_with_cuda("./hardware.sh gpurun masks check-cuda confine identity busy")
            .ok()
            .prints("ok    nvidia 1: --confine leaves CUDA no other GPU (namespace)")
            .prints("ok    nvidia 0: busy for gpurun and nvidia-smi alike, and a launch exits 121")
            .prints("ok    nvidia 1: free for gpurun and nvidia-smi alike, and a launch exits 0")
            .prints("ok    nvidia 1: nvidia-smi agrees with the report")
            .prints("C+G 40 MiB")
            .prints("ok    nvidia 1,0 as index: CUDA shows the report's GPUs")
            .prints("ok    nvidia 1: --check-cuda passes")
            .hides(&uuid(0)[..20]);
    }
}
