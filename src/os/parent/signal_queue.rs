//! Reading blocked signals as data.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::{Deserialize, Serialize};

/// One signal that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub signal: c_int,
    /// 0 for the kernel, and for a process outside this pid namespace.
    pub sender: u32,
    /// The kernel made it up, as it does for a terminal or about a child.
    pub is_from_kernel: bool,
}

pub struct SignalQueue(SignalFd);

impl SignalQueue {
    /// It gets the signals that this process blocks.
    pub fn new() -> io::Result<Self> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Self(SignalFd::with_flags(&SigSet::all(), flags)?))
    }

    /// Those that have arrived, without waiting for more.
    pub fn arrived(&self) -> impl Iterator<Item = Delivery> {
        std::iter::from_fn(|| self.0.read_signal().ok()?).map(|info| Delivery {
            signal: info.ssi_signo as c_int,
            sender: info.ssi_pid,
            is_from_kernel: info.ssi_code > 0,
        })
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for SignalQueue {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
