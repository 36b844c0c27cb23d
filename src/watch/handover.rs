//! What the launch tells the watcher, just before it becomes the command.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gpu::{Driver, Gpu, Platform};
use crate::os::{descriptors, process};
use crate::report::Report;

/// The launch's end of its connection to the watcher. `exec` closes it.
pub struct Watcher(UnixStream);

#[derive(Serialize, Deserialize)]
pub struct Handover {
    /// As it is on disk: without secrets.
    pub report: Report,
    pub report_path: Option<OsString>,
    pub copy_folder: Option<OsString>,
    /// `None` where there is nothing real to sample.
    pub hardware: Option<Hardware>,
    pub quiet: bool,
    /// The kernel will count this as the command's.
    pub launch_cpu_time: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hardware {
    pub driver: Driver,
    pub platform: Option<Platform>,
    pub granted: Vec<Gpu>,
    /// The driver's other GPUs that work, to which the job could stray.
    pub others: Vec<Gpu>,
    /// The command has its work done by processes that are not its descendants.
    pub works_elsewhere: bool,
}

impl Watcher {
    pub(super) fn at(socket: UnixStream) -> Self {
        Self(socket)
    }

    pub fn hand_over(
        &self,
        report: Report,
        path: Option<&Path>,
        copy_folder: Option<&Path>,
        hardware: Option<Hardware>,
        quiet: bool,
    ) {
        self.send(&Some(Handover {
            report,
            report_path: path.map(OsString::from),
            copy_folder: copy_folder.map(OsString::from),
            hardware,
            quiet,
            launch_cpu_time: process::own_cpu_time(),
        }));
    }

    /// Lets the watcher keep the claim after the command has ended.
    pub fn share_claim(&self, claim: impl AsFd) {
        // A descriptor has to travel with some data, and JSON allows a space between messages.
        descriptors::send_with(&self.0, b" ", claim.as_fd());
    }

    /// The command did not start after all.
    pub fn take_back(&self) {
        self.send(&None);
    }

    fn send(&self, message: &Option<Handover>) {
        // A watcher that has gone takes this process with it, so there is no failure to handle.
        let _ = (&self.0).write_all(&serde_json::to_vec(message).unwrap_or_default());
    }
}

impl Handover {
    /// From all that the launch sent, of which the last message counts.
    pub(super) fn from_bytes(sent: &[u8]) -> Option<Self> {
        let messages = serde_json::Deserializer::from_slice(sent).into_iter();
        messages.map_while(Result::ok).last()?
    }
}
