//! Letting go of descriptors, passing them on, and sleeping on them.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// Sleeps until one of them can be read or has ended, and says whether one has. `None` is no limit.
pub fn wait_for_input(descriptors: &[BorrowedFd], limit: Option<Duration>) -> bool {
    let mut polled: Vec<PollFd> = descriptors
        .iter()
        .map(|&descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
        .collect();
    // Rounded up, or the last fraction of a millisecond would be spent spinning.
    let milliseconds = limit.map(|limit| limit.as_micros().div_ceil(1000));
    let timeout = milliseconds.map_or(PollTimeout::NONE, |milliseconds| {
        PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX)
    });
    poll(&mut polled, timeout).is_ok_and(|ready| ready > 0)
}

/// Sends a few bytes, and with them a copy of a descriptor.
pub fn send_with(socket: &UnixStream, bytes: &[u8], descriptor: BorrowedFd) {
    let descriptors = [descriptor];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let _ = sendmsg(
        socket,
        &[IoSlice::new(bytes)],
        &mut control,
        SendFlags::empty(),
    );
}

/// What has come through a socket.
#[derive(Default)]
pub struct Received {
    pub bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

impl Received {
    /// Adds all that has arrived. The error is `WouldBlock` if the other end is still open.
    pub fn read_to_end(&mut self, socket: &UnixStream) -> io::Result<()> {
        let mut block = [0; 16 << 10];
        loop {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let blocks = &mut [IoSliceMut::new(&mut block)];
            let count = recvmsg(socket, blocks, &mut control, RecvFlags::DONTWAIT)?.bytes;
            if count == 0 {
                return Ok(());
            }
            self.bytes.extend(&block[..count]);
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.descriptors.extend(descriptors);
                }
            }
        }
    }
}

/// Closes all that are not `kept`. The standard three lead to /dev/null instead.
///
/// # Safety
///
/// The process must never return to code that owns one of them.
pub unsafe fn close_all_but(kept: &[RawFd]) {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        for standard in (0..3).filter(|descriptor| !kept.contains(descriptor)) {
            // SAFETY: the standard descriptors have no owner, and stay open.
            unsafe { libc::dup2(null.as_raw_fd(), standard) };
        }
    }
    let highest_kept = kept.iter().copied().fold(2, RawFd::max);
    let mut others: Vec<RawFd> = (3..highest_kept).collect();
    if !close_from(highest_kept + 1) {
        let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
        others
            .extend(entries.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()));
        others.extend(3..128);
    }
    for descriptor in others {
        if descriptor > 2 && !kept.contains(&descriptor) {
            // SAFETY: the caller has promised that its owner never runs again.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// Says whether it worked. Linux has had the call since 5.9.
#[cfg(target_os = "linux")]
fn close_from(first: RawFd) -> bool {
    // SAFETY: as for `close_all_but`, the only caller.
    unsafe { libc::syscall(libc::SYS_close_range, first, RawFd::MAX, 0) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn close_from(_: RawFd) -> bool {
    false
}
