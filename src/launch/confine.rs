//! `--confine`: keeping the command, and all that it starts, from opening any other GPU.
//!
//! A child tries each mechanism, so that the report can name one that works. The launch itself
//! takes that step last, just before exec.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::error::Error;
use crate::gpu::{Gpu, Inventory, Vendor};
use crate::os::child::Child;
use crate::os::{describe, shown};
use crate::probe::device_files;
use crate::report::Confined;
use crate::select::{Launch, Refusal, confinable};
use crate::text::join;

/// A way to confine a command that has been seen to work.
pub struct Confinement {
    pub how: Confined,
    denied: Vec<PathBuf>,
}

impl Confinement {
    /// `None` for a launch that does not ask for it. `gpus` is empty for one that falls back.
    pub fn find(
        launch: &Launch,
        gpus: &[&Gpu],
        inventory: &Inventory,
    ) -> Result<Option<Self>, Error> {
        if !launch.request().confines() {
            return Ok(None);
        }
        confinable::check_gpus(launch, gpus, inventory)?;
        let denied = match launch.is_simulated() {
            true => Vec::new(),
            false => device_files::of_others(gpus),
        };
        let mut confinement = Self {
            how: Confined::NothingToDeny,
            denied,
        };
        if confinement.denied.is_empty() {
            return Ok(Some(confinement));
        }
        let granted: Option<Vec<PathBuf>> = gpus.iter().map(|gpu| device_files::of(gpu)).collect();
        let granted = granted.ok_or_else(|| {
            Refusal::of_confinement("the driver does not say which device file is the GPU's".into())
        })?;
        let vendor = gpus.first().map(|gpu| gpu.vendor);
        if vendor == Some(Vendor::Nvidia) && !launch.dry_run {
            load_unified_memory();
        }
        let mut failures = Vec::new();
        for (how, name) in [
            (Confined::Namespace, "a user namespace"),
            (Confined::Landlock, "Landlock"),
        ] {
            confinement.how = how;
            let tried = match (how, vendor) {
                (Confined::Landlock, Some(Vendor::Amd)) => {
                    Err("its EACCES would stop ROCm for every GPU".into())
                }
                _ => confinement.try_in_child(&granted, launch.source.timeout),
            };
            match tried {
                Ok(()) => return Ok(Some(confinement)),
                Err(why) => failures.push(format!("  {name}: {why}")),
            }
        }
        let cause = format!("neither way works\n{}", join(failures, "\n"));
        Err(Refusal::of_confinement(cause).into())
    }

    pub fn denies_any(&self) -> bool {
        !self.denied.is_empty()
    }

    /// The granted files are opened here, while the probe still keeps their cards awake.
    fn try_in_child(&self, granted: &[PathBuf], timeout: Duration) -> Result<(), String> {
        let trial = || {
            self.enter()?;
            granted.iter().try_for_each(|file| {
                open(file).map_err(|error| format!("{} gives {}", shown(file), describe(&error)))
            })
        };
        // SAFETY: a launch has one thread; only its forked children start others.
        let child = unsafe { Child::fork(|parent| parent.send(&trial())) };
        let answer = child.and_then(|mut child| {
            let answer = child.receive(timeout)?;
            child.join(timeout).map(|()| answer)
        });
        answer.unwrap_or_else(|_| Err("the process that was to try it gave no answer".into()))
    }

    /// Confines this process, and sees each denied file refuse.
    pub fn enter(&self) -> Result<(), String> {
        match self.how {
            Confined::NothingToDeny => {}
            #[cfg(target_os = "linux")]
            Confined::Namespace => crate::os::denial::by_namespace(&self.denied)?,
            #[cfg(target_os = "linux")]
            Confined::Landlock => crate::os::denial::by_landlock(&self.denied)?,
            _ => return Err("it needs Linux".into()),
        }
        let refuses = |file: &&PathBuf| {
            open(file).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        };
        match self.denied.iter().find(|file| !refuses(file)) {
            Some(file) => Err(format!("{} is still in reach", shown(file))),
            None => Ok(()),
        }
    }
}

/// As the runtimes open it.
fn open(file: &Path) -> io::Result<()> {
    File::options().read(true).write(true).open(file).map(drop)
}

/// CUDA has a setuid helper make this file on first use, and no setuid program works once confined.
/// Should this fail too, CUDA says so itself.
fn load_unified_memory() {
    if !Path::new("/dev/nvidia-uvm").exists() {
        let mut helper = Command::new("nvidia-modprobe");
        helper.args(["-u", "-c=0"]).stdin(Stdio::null());
        let _ = helper.output();
    }
}
