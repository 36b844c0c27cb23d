//! A driver that fails in mid-run costs figures, and never the job.

use serde_json::json;

use crate::rig::*;

/// The job goes on until the failing call has been made.
fn failing(call: &str, how: &str) -> (Rig, Run) {
    let rig = Rig::live(&cards![A6000 + "watts=200;load=50", A6000], "");
    let script = format!(
        "card 0 procs=$$:900; sampled
        card 0 {call}={how}; : > calls
        until grep -q {call} calls || [ $((tries += 1)) = 60 ]; do sleep 0.05; done; exit 9"
    );
    let run = rig.watch("-d 0", &script).exits(9);
    (rig, run)
}

#[test]
fn a_driver_that_hangs_or_crashes() {
    for (how, warning) in [
        ("hang", "the driver stopped answering"),
        ("crash", "the driver failed"),
    ] {
        let (rig, run) = failing("nvmlDeviceGetTotalEnergyConsumption", how);
        run.says(&format!("warning: some figures are unknown: {warning}"));
        let run = rig.last_run();
        let gpu = &run["gpus"][0];
        assert_eq!(
            json!([run["exit_code"], gpu["used"], gpu["peak_memory_mib"]]),
            json!([9, true, 900])
        );
        for figure in ["energy_joules", "mean_utilization", "shared", "xids"] {
            assert!(gpu[figure].is_null(), "{how}: {figure}");
        }
        assert!(run["strayed_to"].is_null());
        assert!(run["warnings"].to_string().contains(warning));
        // A sampler can crash for reasons of its own.
        assert_eq!(gpu["lost"], json!((how == "hang").then_some(true)));
    }
}

#[test]
fn a_card_that_is_lost_is_recorded_and_has_no_partial_energy() {
    let (rig, run) = failing("nvmlDeviceGetTotalEnergyConsumption", "15");
    run.says("warning: GPU 0 stopped answering during the run");
    rig.sh("gpurun verify --require healthy gpurun-reports")
        .exits(1);
    let gpu = &rig.last_run()["gpus"][0];
    assert_eq!(
        json!([gpu["lost"], gpu["energy_joules"]]),
        json!([true, null])
    );
}

#[test]
fn a_list_that_fails_is_no_proof_of_absence() {
    let rig = Rig::live(&cards![A6000], "");
    let script = "sampled; card 0 nvmlDeviceGetComputeRunningProcesses_v3=999; sampled";
    rig.watch("", script).ok().says_lines(2);
    assert!(rig.last_run()["gpus"][0]["used"].is_null());
}

#[test]
fn a_driver_without_the_calls_for_watching() {
    let rig = Rig::live(&cards![GTX1080], "version=430.64 nvmlEventSetCreate=3")
        .with("LD_LIBRARY_PATH", &format!("{}/430", tools().display()));
    rig.watch("", "card 0 procs=$$:900; sampled")
        .ok()
        .says_lines(2);
    let gpu = &rig.last_run()["gpus"][0];
    assert_eq!(
        json!([gpu["peak_memory_mib"], gpu["energy_joules"], gpu["xids"]]),
        json!([900, null, null])
    );
}
