//! Standard output and standard error. A reader that has gone away never stops a launch.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::{getpgrp, tcgetpgrp, write};

use super::Environment;
use super::signals::SuppressedSignal;
use crate::text::{clip, join, printable};

/// Keeps gpurun's own files off descriptors 0 to 2 where the caller closed them. Writes to the stand-ins
/// fail, and exec closes them again.
pub fn occupy_closed_descriptors() {
    for descriptor in [
        io::stdin().as_fd(),
        io::stdout().as_fd(),
        io::stderr().as_fd(),
    ] {
        if fcntl(descriptor, FcntlArg::F_GETFD) == Err(Errno::EBADF) {
            let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
            let stand_in = open("/dev/null", flags, Mode::empty())
                .or_else(|_| open("/", flags, Mode::empty()));
            let _ = stand_in.map(IntoRawFd::into_raw_fd);
        }
    }
}

fn write_all(descriptor: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    let broken_pipe = SuppressedSignal::new(Signal::SIGPIPE);
    while !bytes.is_empty() {
        match write(descriptor, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) => {
                let _ = poll(
                    &mut [PollFd::new(descriptor, PollFlags::POLLOUT)],
                    PollTimeout::NONE,
                );
            }
            Err(Errno::EPIPE) => {
                broken_pipe.take_back_duplicate();
                return Err(Errno::EPIPE);
            }
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Writes to standard output. A closed pipe is no error: `head` has seen all that it wanted.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Errno> {
    write_all(io::stdout().as_fd(), text.as_ref()).or_else(|errno| {
        if errno == Errno::EPIPE {
            Ok(())
        } else {
            Err(errno)
        }
    })
}

pub fn write_stderr(text: impl AsRef<[u8]>) {
    let _ = write_all(io::stderr().as_fd(), text.as_ref());
}

/// One message on standard error, in one write so that parallel launches do not interleave.
pub fn say(message: &str) {
    write_stderr(format!(
        "gpurun: {}\n",
        join(message.split('\n').map(printable), "\n")
    ));
}

pub fn warn(message: &str) {
    say(&format!("warning: {}", printable(message)));
}

pub fn stdout_takes_colour(env: &Environment) -> bool {
    io::stdout().is_terminal() && env.setting("NO_COLOR").is_none() && !is_dumb(env)
}

fn is_dumb(env: &Environment) -> bool {
    env.get("TERM").as_deref() == Some("dumb")
}

fn is_in_background() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp())
}

/// A line on the terminal that is rewritten in place, and wiped at the end.
pub struct LiveLine {
    supported: bool,
    shown: bool,
}

impl LiveLine {
    pub fn new(env: &Environment) -> Self {
        Self {
            supported: io::stderr().is_terminal() && !is_dumb(env),
            shown: false,
        }
    }

    /// Shows `text`, unless standard error is a log or a background job's terminal, where someone is typing.
    pub fn show(&mut self, text: impl FnOnce() -> String) -> bool {
        self.shown = self.supported && !is_in_background();
        if self.shown {
            // A line that wrapped could not be wiped.
            let width = terminal_size::terminal_size_of(io::stderr())
                .map_or(80, |(width, _)| width.0.into());
            write_stderr(format!(
                "\r{}\x1b[K",
                clip(&format!("gpurun: {}", printable(&text())), width - 1)
            ));
        }
        self.shown
    }

    pub fn wipe(&mut self) {
        if std::mem::take(&mut self.shown) {
            write_stderr("\r\x1b[K");
        }
    }
}

impl Drop for LiveLine {
    fn drop(&mut self) {
        self.wipe();
    }
}
