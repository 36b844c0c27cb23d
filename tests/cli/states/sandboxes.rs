//! Pids that do not tell whose a process is: all of them under gVisor, and the first of any container.

use serde_json::{Value, json};

use crate::rig::watch::IN_A_CONTAINER;
use crate::rig::*;

const GVISOR: &str = "#1 SMP Sun Jan 10 15:06:54 PST 2016";

/// The same host as gVisor shows it, and as any other container does.
fn sandboxes() -> [Rig; 2] {
    let container = || Rig::live(&cards![CARD48], "").with("STANDIN_PID_NAMESPACE", IN_A_CONTAINER);
    [
        container().with("STANDIN_KERNEL_VERSION", GVISOR),
        container(),
    ]
}

fn let_sandbox_hold(rig: &Rig, gib: u64) {
    rig.set_cards(&cards![CARD48 + format!("procs=1:{0};used={0}", gib << 10)]);
}

#[test]
fn a_watched_job_that_shows_as_pid_1_is_unknown() {
    for rig in sandboxes() {
        rig.watch("", "card 0 procs=1:5224 used=5224; sampled; sampled")
            .ok()
            .says_lines(2);
        let usage = rig.last_run()["gpus"][0].take();
        let figures = ["used", "peak_memory_mib", "shared"].map(|field| &usage[field]);
        assert_eq!(figures, [&Value::Null; 3]);
    }
}

#[test]
fn a_listing_flags_neither_pid_1_nor_the_claim_that_it_may_be() {
    for rig in sandboxes() {
        let job = rig.hold("");
        let_sandbox_hold(&rig, 5);
        let listing = rig.sh("gpurun list --json").ok().json();
        let occupants = listing["gpus"][0]["occupants"].as_array().unwrap().iter();
        let found = occupants.map(|it| json!([it["pid"], it["used_memory_mib"], it["flags"]]));
        assert_eq!(
            Value::from_iter(found),
            json!([[1, 5120, []], [job.pid(), null, []]])
        );
    }
}

#[test]
fn under_gvisor_pid_1_is_not_named_after_the_first_program() {
    let [rig, _] = sandboxes();
    let_sandbox_hold(&rig, 5);
    rig.launch("").refuses(121, "in use by pid 1 (5120 MiB)\n");
    assert_eq!(
        rig.sh("gpurun list --json").json()["drivers"][0]["pids"],
        "sandbox"
    );
}

#[test]
fn under_gvisor_a_share_counts_once() {
    let [rig, _] = sandboxes();
    let mut first = rig.hold("--memory 20GiB");
    let_sandbox_hold(&rig, 20);
    let _second = rig.hold("--memory 20GiB");
    rig.launch("--memory 9GiB")
        .refuses(121, "28672 MiB free, of which 20480 MiB is claimed");

    // What the first share held when the second started is not held against that one for ever.
    first.release();
    let_sandbox_hold(&rig, 20);
    rig.launch("--memory 28GiB").gets("0");
}

#[test]
fn under_gvisor_memory_from_before_a_share_is_not_taken_for_that_shares() {
    let [rig, _] = sandboxes();
    let_sandbox_hold(&rig, 20);
    let _share = rig.hold("--memory 20GiB");
    rig.launch("--memory 9GiB")
        .refuses(121, "28672 MiB free, of which 20480 MiB is claimed");
    let_sandbox_hold(&rig, 35);
    rig.launch("--memory 9GiB")
        .refuses(121, "13312 MiB free, of which 5120 MiB is claimed");
    rig.launch("--memory 8GiB").gets("0");
}
