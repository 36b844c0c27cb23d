//! Commands whose output goes to a terminal.

use std::fs::File;
use std::io::Read;
use std::process::Child;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::Rig;

pub struct Terminal {
    screen: File,
    child: Child,
    seen: String,
}

impl Rig {
    pub fn on_terminal(&self, script: &str) -> Terminal {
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
        let script = format!("{script}; echo THE END");
        let mut command = self.command("/bin/sh");
        let child = command
            .args(["-c", &script])
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave)
            .spawn();
        Terminal {
            screen: pty.master.into(),
            child: child.unwrap(),
            seen: String::new(),
        }
    }
}

impl Terminal {
    pub fn wait_for(&mut self, text: &str) -> &str {
        let mut buffer = [0; 4096];
        while !self.seen.contains(text) {
            let count = self.screen.read(&mut buffer).unwrap_or(0);
            assert!(
                count > 0,
                "the terminal never showed {text:?}: {:?}",
                self.seen
            );
            self.seen += &String::from_utf8_lossy(&buffer[..count]);
        }
        &self.seen
    }

    pub fn wait_for_end(mut self) -> String {
        self.wait_for("THE END");
        self.child.wait().unwrap();
        self.seen
    }
}
