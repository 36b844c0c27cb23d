//! Commands on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};

use super::{Rig, eventually};

pub struct Terminal {
    /// The end that a terminal emulator holds.
    screen: File,
    pub device: String,
    child: Child,
    seen: String,
}

impl Rig {
    /// Runs a script whose output goes to a terminal.
    pub fn on_terminal(&self, script: &str) -> Terminal {
        self.log_in(&format!("exec < /dev/null; {script}; echo THE END"))
    }

    /// Runs a script as the leader of a session, whose terminal sends it signals.
    pub fn log_in(&self, script: &str) -> Terminal {
        let size = nix::pty::Winsize {
            ws_row: 24,
            ws_col: 120,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pty = nix::pty::openpty(&size, None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let end = || Stdio::from(pty.slave.try_clone().unwrap());
        let child = self
            .command(super::tools().join("process"))
            .args(["session", "--", "/bin/sh", "-c", script])
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn();
        Terminal {
            device: nix::unistd::ttyname(&pty.slave)
                .unwrap()
                .display()
                .to_string(),
            screen: pty.master.into(),
            child: child.unwrap(),
            seen: String::new(),
        }
    }
}

impl Terminal {
    pub fn press(&mut self, keys: &str) {
        self.screen.write_all(keys.as_bytes()).unwrap();
    }

    /// Returns all that the terminal has shown.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &str {
        eventually(&format!("the terminal to show {text:?}"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let mut bytes = Vec::new();
            // It ends in an error once there is nothing more to read.
            let _ = self.screen.read_to_end(&mut bytes);
            self.seen += &String::from_utf8_lossy(&bytes);
            let has_shown = self.seen.contains(text);
            assert!(
                has_shown || !has_ended,
                "{text:?} is not in {:?}",
                self.seen
            );
            has_shown
        });
        &self.seen
    }

    pub fn wait_for_end(mut self) -> String {
        self.wait_for("THE END");
        self.child.wait().unwrap();
        self.seen
    }

    /// Closes the window. Returns the session's leader.
    pub fn hang_up(self) -> Child {
        self.child
    }
}
