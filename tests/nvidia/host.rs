//! A host of A100s under one release of NVIDIA's driver. The script `host` beside this file sets it up.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::rig::{BINARY, Rig, Run};

pub const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvidia");
pub const NAME: &str = "NVIDIA A100-SXM4-40GB";
/// Put before a command, it lets the loader find the release's libcuda.so.1 too.
pub const WITH_LIBCUDA: &str = "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD/driver/cuda";
const RELEASES: [u32; 3] = [470, 535, 550];

pub struct Host {
    /// The working folder of every command. When dropped, it checks the reports left there.
    pub rig: Rig,
    pub release: u32,
}

impl Host {
    /// The same host under each release in turn.
    pub fn each(cards: usize) -> impl Iterator<Item = Self> {
        RELEASES.into_iter().map(move |release| {
            // Shown only when a test fails, to say under which.
            println!("driver {release}");
            let rig = Rig::bare().with("KERNEL_CARDS", &cards.to_string());
            rig.write("kernel.so", kernel());
            Self { rig, release }
        })
    }

    /// Sets one of the variables of kernel/machine.h.
    pub fn with(self, name: &str, value: &str) -> Self {
        let rig = self.rig.with(name, value);
        Self { rig, ..self }
    }

    /// Lists a process on a card. `kind` is `C`, `G` or `C+G`.
    pub fn add_process(&self, card: usize, pid: u32, kind: &str, mib: u64) {
        let earlier = self.rig.read("processes");
        (self.rig).write("processes", format!("{earlier}{card} {pid} {kind} {mib}\n"));
    }

    /// Such as `550.163.01`.
    pub fn version(&self) -> String {
        let text = fs::read_to_string(self.driver().join("version")).unwrap();
        text.trim().into()
    }

    /// Runs a shell script there as `nobody`, for two minutes at most.
    pub fn sh(&self, script: &str) -> Run {
        let mut command = self.rig.command(format!("{HERE}/host"));
        command.env_remove("LD_PRELOAD");
        command
            .arg(self.driver())
            .args([BINARY, "sh", "-c", script]);
        Run::new(script, command.output().unwrap())
    }

    fn driver(&self) -> PathBuf {
        drivers().join(self.release.to_string())
    }
}

fn drivers() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvidia-drivers");
        let fetched = Command::new(format!("{HERE}/fetch")).arg(&folder).output();
        Run::new("tests/nvidia/fetch", fetched.unwrap()).ok();
        folder
    })
}

/// The made-up kernel, as the bytes of a shared library.
fn kernel() -> &'static [u8] {
    static LIBRARY: OnceLock<Vec<u8>> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        let rig = Rig::bare().with("HERE", HERE);
        rig.sh(r#"cc -O1 -Wall -Wextra -shared -fPIC -o kernel.so "$HERE"/kernel/*.c"#)
            .ok();
        fs::read(rig.path("kernel.so")).unwrap()
    })
}
