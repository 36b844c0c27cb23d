//! The time to start /bin/true, with a claim and a synced report.

use std::os::unix::process::CommandExt;

use crate::rig::amd::{mi210, partitions};
use crate::rig::*;
use crate::{command, nvidia, peak_megabytes, peer, race};

/// Without the preloaded shim, which an NVIDIA launch does not need and would pay for.
fn a6000s(count: usize) -> Rig {
    Rig::of(count, A6000).with("LD_PRELOAD", "")
}

fn gpurun(rig: &Rig) -> std::process::Command {
    command(rig, BINARY, &["-p", "a6000", "--", "/bin/true"])
}

/// A C program that only forks, loads NVML and writes one synced file.
fn floor(rig: &Rig) -> std::process::Command {
    rig.write("floor.c", include_str!("floor.c"));
    rig.sh("cc -O2 -o floor floor.c -ldl").ok();
    command(rig, "./floor", &["/bin/true"])
}

/// A server's PCI bus, most of which is bridges, with its eight cards.
fn on_a_large_bus() -> Rig {
    let rig = Rig::of(8, A6000);
    (0..8).for_each(|slot| rig.plug_nvidia(slot));
    for number in 8..300 {
        let device = format!(
            "root/sys/bus/pci/devices/0001:{:02x}:{:02x}.0",
            number / 32,
            number % 32
        );
        rig.write(&format!("{device}/class"), "0x060400\n");
        rig.write(&format!("{device}/vendor"), "0x1022\n");
    }
    rig
}

pub fn beside_its_peers() {
    let with_gpu = peer::with_gpu();
    let machines = [
        ("instant driver", a6000s(8), 1000),
        ("instant driver, 300 PCI devices", on_a_large_bus(), 500),
        (
            "1 ms a call, overlapping",
            a6000s(8).driver("delay_us=1000"),
            100,
        ),
        (
            "1 ms a call, one at a time",
            a6000s(8).driver("delay_us=1000 serial_calls=1"),
            100,
        ),
    ];
    for (driver, rig, rounds) in machines {
        peer::build_libcuda(&rig, &with_gpu);
        let rig = rig.with(
            "LD_LIBRARY_PATH",
            &format!("{}/current:cuda", tools().display()),
        );
        let ours = |flags: &[&str]| {
            command(
                &rig,
                BINARY,
                &[flags, &["-p", "a6000", "--", "/bin/true"]].concat(),
            )
        };
        let [env, peer] =
            ["/usr/bin/env", &with_gpu].map(|program| command(&rig, program, &["/bin/true"]));
        let commands = [
            env,
            floor(&rig),
            peer,
            ours(&[]),
            ours(&["--no-report"]),
            ours(&["--no-report", "--simulate", "lab"]),
        ];
        let [env, floor, peer, whole, unreported, unprobed] = race(rounds, commands);
        println!(
            "{driver}: env {env:.2} ms, with-gpu {peer:.2} ms, gpurun {whole:.2} ms ({:.2} x with-gpu)",
            whole / peer
        );
        println!(
            "  the floor: {floor:.2} ms ({:.2} x with-gpu)",
            floor / peer
        );
        println!(
            "  beyond env: options, profile and claim {:.2} ms, probe {:.2} ms, synced report {:.2} ms",
            unprobed - env,
            unreported - unprobed,
            whole - unreported,
        );
    }
    let rig = a6000s(8).driver("log=calls");
    rig.launch("-p a6000").ok();
    println!(
        "driver calls for one of 8 GPUs: {}",
        rig.read("calls").lines().count()
    );
    println!(
        "binary: {:.2} MB",
        std::fs::metadata(BINARY).unwrap().len() as f64 / 1e6
    );
}

/// On eight cards, seven of which are to be denied. Root needs no user namespace, so it runs this as nobody.
pub fn confined() {
    let rig = Rig::of(8, A6000).with_device_files(8);
    let open = "install -D \"$(command -v gpurun)\" bin/gpurun; chmod -R a+rwX .";
    rig.sh(&format!("cp -rL {}/. tools; {open}", tools().display()))
        .ok();
    let launch = |confine: &str| {
        let mut launch = command(&rig, "bin/gpurun", &[confine, "--", "/bin/true"]);
        launch.env("LD_PRELOAD", "tools/system.so");
        launch.env("LD_LIBRARY_PATH", "tools/current");
        if nix::unistd::geteuid().is_root() {
            launch.uid(65534).gid(65534);
        }
        launch
    };
    let [plain, confined] = race(500, ["--confine=false", "--confine"].map(launch));
    let mechanism = rig.sh("grep -h -m1 '\"confined\": \"' -r gpurun-reports | sort -u");
    println!(
        "plain {plain:.2} ms, confined {confined:.2} ms: {:.2} ms more, with{}",
        confined - plain,
        mechanism.ok().stdout.trim_end().replace("  ", " ")
    );
}

pub fn at_scale() {
    let (few, many) = (a6000s(8), a6000s(80));
    let [at_8, at_80] = race(300, [gpurun(&few), gpurun(&many)]);
    println!(
        "8 GPUs {at_8:.2} ms, 80 GPUs {at_80:.2} ms ({:.1} x)",
        at_80 / at_8
    );
    let [at_8, at_80] = [&few, &many].map(|rig| peak_megabytes(rig, "gpurun -p a6000 /bin/true"));
    println!("peak memory: 8 GPUs {at_8:.1} MB, 80 GPUs {at_80:.1} MB");

    let hosts =
        [(0..8).map(mi210).collect(), partitions(63)].map(|nodes: Vec<_>| Rig::bare().amd(&nodes));
    let [cards, parts] = race(
        300,
        hosts
            .each_ref()
            .map(|rig| command(rig, BINARY, &["/bin/true"])),
    );
    println!(
        "AMD: 8 cards {cards:.2} ms, 63 partitions {parts:.2} ms ({:.1} x)",
        parts / cards
    );

    let counts = [0, 10_000, 100_000];
    for count in counts {
        std::fs::create_dir(few.path(&count.to_string())).unwrap();
        (0..count).for_each(|number| {
            few.write(
                &format!("{count}/20260101T000000.000Z-host-{number:012}.json"),
                "{}",
            )
        });
    }
    few.sh("sync").ok();
    let times = race(
        300,
        counts.map(|count| command(&few, BINARY, &["--report", &count.to_string(), "/bin/true"])),
    );
    println!("with {counts:?} reports already in the folder: {times:.2?} ms");
}

/// On NVIDIA's own library over a made-up kernel, which needs root. Each call is an ioctl, and on a
/// real machine those are what a probe costs.
pub fn kernel_calls() {
    for host in nvidia::Host::each(8) {
        let count = |command: &str| {
            let script = format!("rm -f calls; KERNEL_CALLS=calls {command}");
            host.sh(&script).ok();
            host.rig.read("calls").len()
        };
        let listing = count("nvidia-smi -L");
        let masked = count("CUDA_VISIBLE_DEVICES=3 gpurun true");
        println!(
            "  nvidia-smi -L {listing}; gpurun with a one-card mask {masked} ({:.2} x), with none {}",
            masked as f64 / listing as f64,
            count("gpurun true")
        );
    }
}
