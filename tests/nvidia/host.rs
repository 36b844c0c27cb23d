//! A host of A100s under one release of NVIDIA's driver. The script `host` beside this file sets it up.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::rig::{BINARY, Rig, Run};

pub const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvidia");
pub const NAME: &str = "NVIDIA A100-SXM4-40GB";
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
            rig.write("kernel.so", &built().kernel);
            // Another process makes the program: one that this process had open could not be run while other tests fork.
            rig.write("cuda-cards", &built().cuda_cards);
            rig.sh("install -D cuda-cards bin/cuda-cards").ok();
            Self { rig, release }
        })
    }

    /// Sets one of the variables of kernel/machine.h, or of the script.
    pub fn with(self, name: &str, value: &str) -> Self {
        let rig = self.rig.with(name, value);
        Self { rig, ..self }
    }

    /// Lists a process on a card. `kind` is `C`, `G` or `C+G`.
    pub fn add_process(&self, card: usize, pid: u32, kind: &str, mib: u64) {
        let earlier = self.rig.read("processes");
        (self.rig).write("processes", format!("{earlier}{card} {pid} {kind} {mib}\n"));
    }

    /// The same as `sh`, where the loader finds libcuda.so.1 too, and `cuda-cards` prints what that offers.
    pub fn sh_with_cuda(&self, script: &str) -> Run {
        self.sh(&format!(
            "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD/driver/cuda\n{script}"
        ))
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

struct Built {
    kernel: Vec<u8>,
    cuda_cards: Vec<u8>,
}

fn built() -> &'static Built {
    static BUILT: OnceLock<Built> = OnceLock::new();
    BUILT.get_or_init(|| Built {
        kernel: compile("-shared kernel/*.c"),
        cuda_cards: compile("cuda-cards.c -ldl"),
    })
}

/// Puts the program of forbid.c on a host's PATH.
pub fn add_forbid(rig: &Rig) {
    static PROGRAM: OnceLock<Vec<u8>> = OnceLock::new();
    rig.write("forbid", PROGRAM.get_or_init(|| compile("forbid.c")));
    rig.sh("install -D forbid bin/forbid").ok();
}

/// What the C compiler makes of sources in this folder.
pub fn compile(arguments: &str) -> Vec<u8> {
    let rig = Rig::bare().with("HERE", HERE);
    let cc = r#"cc -O1 -Wall -Wextra -fPIC -o "$OLDPWD/output""#;
    rig.sh(&format!(r#"cd "$HERE" && {cc} {arguments}"#)).ok();
    fs::read(rig.path("output")).unwrap()
}
