//! A process on a GPU, as its driver lists it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{join, printable, shell_word};

/// Programs of the desktop itself, whatever their size.
const DISPLAY_SERVERS: [&str; 7] = [
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-desktop-daemon",
    "kwin_wayland",
    "kwin_x11",
    "plasmashell",
];
/// A process that both draws and computes in less than this is a terminal, an editor or the like.
const LARGEST_DESKTOP_PROGRAM_MIB: u64 = 512;

/// A process that has a context on a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub pid: u32,
    pub used_memory_mib: Option<u64>,
    /// Its program's file name. Left out where the process cannot be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// It draws, as a terminal or a browser does. Left out if it only computes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub graphics: bool,
}

impl Process {
    /// Whether it is the desktop, or one of the small programs that any desktop runs.
    pub fn is_of_desktop(&self) -> bool {
        let is_small = (self.used_memory_mib).is_some_and(|mib| mib < LARGEST_DESKTOP_PROGRAM_MIB);
        (self.graphics && is_small) || self.is_display_server()
    }

    pub fn is_display_server(&self) -> bool {
        DISPLAY_SERVERS.contains(&self.name.as_deref().unwrap_or_default())
    }

    /// The server of NVIDIA's Multi-Process Service, which stays after its last client has left.
    pub fn is_mps_server(&self) -> bool {
        // The kernel cuts the name to this, where the command line cannot complete it.
        let name = self.name.as_deref().unwrap_or_default();
        matches!(name, "nvidia-cuda-mps-server" | "nvidia-cuda-mps")
    }
}

/// What the pids in a driver's lists mean to the process that asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pids {
    /// It runs on the host, and every process is listed by the pid that it knows.
    #[default]
    Host,
    /// It runs in a container, and the driver should list that container's processes and no others.
    Container,
    /// It runs under gVisor. The driver sees the whole sandbox as one process, which shows as pid 1.
    Sandbox,
    /// It runs in a container, and the driver lists the host's pids.
    #[serde(other)]
    Unrelated,
}

/// What is shown of a process beyond what its driver says.
#[derive(Clone)]
pub struct Particulars {
    pub user: String,
    /// The program and its arguments, redacted.
    pub command: Vec<String>,
    pub age: Option<Duration>,
}

/// The words as a shell line.
pub fn command_line(command: &[String]) -> String {
    match command {
        // A program that has renamed itself has one word, spaces and all.
        [title] => printable(title),
        words => join(words.iter().map(shell_word), " "),
    }
}

/// The same without the program's folder, which would take up the room on a screen.
pub fn short_command_line(command: &[String]) -> String {
    let mut command = command.to_vec();
    if let Some(program) = command.first_mut() {
        let first_word = program.split(' ').next().unwrap_or_default();
        let folder_length = first_word.rfind('/').map_or(0, |at| at + 1);
        program.drain(..folder_length);
    }
    command_line(&command)
}
