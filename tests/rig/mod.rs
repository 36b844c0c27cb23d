//! A scratch machine for the real binary: a stand-in driver, a made-up sysfs, and a shell to type into.
// Each test or benchmark target uses a part of this.
#![allow(dead_code)]

pub mod amd;
#[macro_use]
mod cards;
mod run;
mod terminal;
mod tools;
pub mod watch;

pub use cards::*;
pub use run::{Background, Run, eventually};
pub use tools::{BINARY, tools};

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde_json::Value;

pub struct Rig {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
    driver: String,
}

impl Rig {
    /// A host whose NVML shows these cards. Lines that start with "mig" are instances of the card before.
    pub fn new(cards: &[String]) -> Self {
        run::stop_ignoring_signals();
        let folder = tempfile::Builder::new()
            .prefix("gpurun-test-")
            .tempdir()
            .unwrap();
        let rig = Self {
            folder,
            variables: Vec::new(),
            driver: String::new(),
        };
        fs::set_permissions(rig.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        rig.set_cards(cards);
        let (tools, at) = (tools().display(), |name: &str| {
            rig.path(name).display().to_string()
        });
        let variables = [
            (
                "PATH",
                format!("{tools}:{}", std::env::var("PATH").unwrap()),
            ),
            ("HOME", at("home")),
            ("GPURUN_CLAIM_DIR", at("claims")),
            ("STANDIN_MACHINE", at("machine")),
            ("STANDIN_ROOT", at("root")),
            ("LD_PRELOAD", format!("{tools}/system.so")),
            ("LD_LIBRARY_PATH", format!("{tools}/current")),
        ];
        variables
            .into_iter()
            .fold(rig, |rig, (name, value)| rig.with(name, &value))
    }

    /// A host with no `GPURUN_CLAIM_DIR`. Its claims reach every test on this machine, so its cards
    /// have UUIDs of their own.
    pub fn with_default_folders(count: usize, card: &str) -> Self {
        let rig = Self::of(0, card).with("GPURUN_CLAIM_DIR", "");
        let inode = rig.path("").metadata().unwrap().ino();
        let cards = (0..count).map(|slot| format!("{card};uuid=GPU-{slot}{inode:x}"));
        rig.set_cards(&Vec::from_iter(cards));
        rig.sh("mkdir -p root/tmp").ok();
        rig
    }

    pub fn of(count: usize, card: &str) -> Self {
        Self::new(&vec![card.to_owned(); count])
    }

    /// A host with no NVIDIA library.
    pub fn bare() -> Self {
        Self::new(&[]).with("STANDIN_NO_NVML", "1")
    }

    /// Sets a variable for every command.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Adds settings to the stand-in's `driver` line.
    pub fn driver(mut self, settings: &str) -> Self {
        self.driver = format!("driver\t{}\n", settings.replace(' ', "\t"));
        self.write("machine", self.read("machine") + &self.driver);
        self
    }

    /// Replaces the machine at once, as a running waiter would see it change.
    /// Plain files, open to all, in place of the device files of this many NVIDIA cards.
    pub fn with_device_files(self, count: usize) -> Self {
        let minors = (0..count).map(|minor| minor.to_string());
        for name in minors.chain(["-uvm".into()]) {
            let file = format!("root/dev/nvidia{name}");
            self.write(&file, "");
            fs::set_permissions(self.path(&file), fs::Permissions::from_mode(0o666)).unwrap();
        }
        self
    }

    pub fn set_cards(&self, cards: &[String]) {
        self.write("machine.new", cards::describe(cards) + &self.driver);
        fs::rename(self.path("machine.new"), self.path("machine")).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The names in a folder, sorted, without the `.gitignore` that the default report folder has.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.unwrap().file_name().to_string_lossy().into())
            .filter(|name| name != ".gitignore")
            .collect();
        names.sort();
        names
    }

    /// The claims and tickets in the claim folder, and the bells in its subfolder.
    pub fn claim_files(&self) -> Vec<String> {
        let mut names = self.files("claims");
        names.retain(|name| name != "bells");
        [names, self.files("claims/bells")].concat()
    }

    /// The reports in the default folder, oldest first.
    pub fn reports(&self) -> Vec<Value> {
        let names = self
            .files("gpurun-reports")
            .into_iter()
            .filter(|name| name.ends_with(".json"));
        names
            .map(|name| self.json(&format!("gpurun-reports/{name}")))
            .collect()
    }

    pub fn last_report(&self) -> Value {
        self.reports().pop().expect("a report")
    }

    /// Saves a profile that `-p NAME` finds.
    pub fn profile(&self, name: &str, text: impl AsRef<[u8]>) {
        self.write(&format!("home/.config/gpurun/profiles/{name}.toml"), text);
    }

    /// Written by another process: a file that this one had open could not be run while other tests fork.
    pub fn script(&self, name: &str, text: &str) {
        self.write("script.new", text);
        self.sh(&format!("install -D -m 755 script.new {name}"))
            .ok();
    }

    /// Puts an NVIDIA card on the PCI bus and in procfs, as the host's kernel lists it.
    pub fn plug_nvidia(&self, slot: usize) {
        let address = pci_address(slot);
        let device = format!("root/sys/bus/pci/devices/{address}");
        self.write(&format!("{device}/vendor"), "0x10de\n");
        self.write(&format!("{device}/class"), "0x030200\n");
        symlink(
            "../../drivers/nvidia",
            self.path(&format!("{device}/driver")),
        )
        .unwrap();
        let information =
            format!("Model: \t\t Unknown\nDevice Minor: \t {slot}\nGPU Excluded:\t No\n");
        self.write(
            &format!("root/proc/driver/nvidia/gpus/{address}/information"),
            information,
        );
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .envs(self.variables.iter().cloned())
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command
    }

    pub fn sh(&self, script: &str) -> Run {
        Run::new(
            script,
            self.command("/bin/sh")
                .args(["-c", script])
                .output()
                .unwrap(),
        )
    }

    /// Runs `[NAME=value ...] [OPTION ...]` as a launch of `env`.
    pub fn launch(&self, line: &str) -> Run {
        self.sh(&format!("{} -- env", as_gpurun(line)))
    }

    /// The same, with a command that stays until it is released.
    pub fn start(&self, line: &str) -> Background {
        self.spawn(&format!(
            "exec env {} -- sh -c 'env; echo STARTED; exec cat'",
            as_gpurun(line)
        ))
    }

    pub fn hold(&self, line: &str) -> Background {
        self.start(line).started()
    }

    /// Starts a launch, and returns once it is in the queue.
    pub fn queue(&self, line: &str) -> Background {
        let waiter = self.start(line);
        eventually("a place in the queue", || {
            waiter.stderr().contains("in the queue")
        });
        waiter
    }

    pub fn spawn(&self, script: &str) -> Background {
        Background::new(script, self.command("/bin/sh").args(["-c", script]))
    }
}

/// Puts `gpurun` before the first option of a line.
fn as_gpurun(line: &str) -> String {
    let at = if line.starts_with('-') {
        Some(0)
    } else {
        line.find(" -")
    };
    let (variables, options) = line.split_at(at.unwrap_or(line.len()));
    format!("{variables} gpurun {options}")
}

/// Checks a report with a validator that shares no code with gpurun.
pub fn schema_errors(report: &Value) -> Option<String> {
    static SCHEMA: OnceLock<(boon::Schemas, boon::SchemaIndex)> = OnceLock::new();
    let (schemas, index) = SCHEMA.get_or_init(|| {
        let printed = Command::new(BINARY)
            .args(["report", "schema"])
            .output()
            .unwrap()
            .stdout;
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler
            .add_resource(
                "urn:gpurun:report",
                serde_json::from_slice(&printed).unwrap(),
            )
            .unwrap();
        let index = compiler.compile("urn:gpurun:report", &mut schemas).unwrap();
        (schemas, index)
    });
    schemas
        .validate(report, *index)
        .err()
        .map(|error| format!("{error:#}"))
}

impl Drop for Rig {
    /// Whatever a test was about, each report that it left must fit the schema, and each launch on GPUs verify.
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let reports = self.reports();
        for report in &reports {
            assert_eq!(schema_errors(report), None);
        }
        let launches = || {
            reports
                .iter()
                .filter(|report| report["outcome"] == "launched")
        };
        if launches().next().is_some() && launches().all(|report| report["device"] == "cuda") {
            let line = format!("{BINARY} verify --json --allow-simulated gpurun-reports");
            let audit = self.sh(&line).json();
            let files = audit["files"].as_array().unwrap().iter();
            for problem in files.flat_map(|file| file["problems"].as_array().unwrap()) {
                // Most test jobs are shell lines, which leave their GPU unused.
                assert_eq!(problem["field"], "run.gpus[].used", "{problem}");
            }
        }
    }
}

/// A text file as Linux, Notepad and PowerShell write it.
pub fn as_editors_save(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    vec![
        text.into(),
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ]
}

pub fn document(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// The fenced blocks of one language in a Markdown file.
pub fn code_blocks(path: &str, language: &str) -> Vec<String> {
    let text = document(path);
    let blocks = text
        .split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect::<Vec<_>>();
    assert!(!blocks.is_empty());
    blocks
}

/// The one block of that language that has these words.
#[track_caller]
pub fn code_block(path: &str, language: &str, words: &str) -> String {
    let mut blocks = code_blocks(path, language);
    blocks.retain(|block| block.contains(words));
    assert_eq!(blocks.len(), 1, "blocks of {path} with {words:?}");
    blocks.remove(0)
}
