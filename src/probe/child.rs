//! A forked child that answers in lines of JSON, and is never waited for without limit.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::gpu::{Fault, Vendor};
use crate::os::describe;
use crate::os::signals::Swallow;

/// How long a child gets to die once it has been killed. One stuck in the kernel never does.
const GRACE: Duration = Duration::from_millis(250);

pub struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)
    }

    /// For the child, which waits as long as its parent lives.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).ok()?;
        serde_json::from_slice(&line).ok()
    }
}

pub struct Child {
    vendor: Vendor,
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    channel: Channel,
    timeout: Duration,
    /// Were SIGCHLD blocked, the command would otherwise inherit it pending.
    _sigchld: Swallow,
}

impl Child {
    pub fn spawn(
        vendor: Vendor,
        timeout: Duration,
        work: impl FnOnce(&mut Channel),
    ) -> Result<Self, Fault> {
        let failed = |error: io::Error| Fault {
            missing: false,
            cause: format!(
                "cannot start a process to ask the {vendor} driver: {}",
                describe(&error)
            ),
            advice: "check the limits on processes and open files (ulimit -u, ulimit -n)".into(),
        };
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let sigchld = Swallow::new(Signal::SIGCHLD);
        // SAFETY: this process has one thread, so the child may allocate and load libraries.
        match unsafe { fork() }.map_err(|errno| failed(errno.into()))? {
            ForkResult::Parent { child } => Ok(Self {
                vendor,
                pid: Some(child),
                channel: Channel(BufReader::new(ours)),
                timeout,
                _sigchld: sigchld,
            }),
            ForkResult::Child => {
                isolate(theirs.as_raw_fd());
                // Unwinding would run the parent's destructors, and give up its place in the queue.
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    work(&mut Channel(BufReader::new(theirs)))
                }));
                // SAFETY: ends the child at once, without the exit handlers of this program or the driver.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// A child that has gone shows in the next `receive`.
    pub fn send(&mut self, message: &impl Serialize) {
        let _broken_pipe = Swallow::new(Signal::SIGPIPE);
        let _ = self.channel.send(message);
    }

    pub fn receive<T: DeserializeOwned>(&mut self, keep_alive: &dyn Fn()) -> Result<T, Fault> {
        let line = self.read_line(keep_alive)?;
        serde_json::from_slice(&line).map_err(|_| {
            let how = match self.reap(GRACE) {
                Some(WaitStatus::Signaled(_, signal, _)) => format!("crashed with {signal}"),
                Some(WaitStatus::Exited(_, code)) => {
                    format!("ended its process with status {code}")
                }
                _ => "crashed".into(),
            };
            let cause = format!(
                "the {} driver {how} while it was being asked for the GPUs",
                self.vendor
            );
            Fault {
                missing: false,
                cause,
                advice: self.advice(""),
            }
        })
    }

    /// Waits for the child to end, which is when the driver lets go of the GPUs.
    pub fn join(mut self, keep_alive: &dyn Fn()) -> Result<(), Fault> {
        let deadline = Instant::now() + self.timeout;
        // Sleeping on the socket notices the end sooner than polling would.
        let _ = self.channel.0.get_ref().shutdown(std::net::Shutdown::Write);
        self.read_line(keep_alive)?;
        while self.reap(GRACE).is_none() {
            if Instant::now() > deadline {
                return Err(self.hung());
            }
            keep_alive();
        }
        Ok(())
    }

    /// Up to the end of a line or of the child.
    fn read_line(&mut self, keep_alive: &dyn Fn()) -> Result<Vec<u8>, Fault> {
        let (mut line, mut left) = (Vec::new(), self.timeout);
        // Counted in slices rather than by the clock, so that time spent suspended is not held against the driver.
        while !left.is_zero() {
            let slice = left.min(Duration::from_secs(1));
            let _ = self.channel.0.get_ref().set_read_timeout(Some(slice));
            match self.channel.0.read_until(b'\n', &mut line) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) =>
                {
                    keep_alive()
                }
                _ => return Ok(line),
            }
            left -= slice;
        }
        Err(self.hung())
    }

    fn hung(&self) -> Fault {
        let cause = format!(
            "the {} driver did not answer within {}",
            self.vendor,
            humantime::format_duration(self.timeout)
        );
        Fault {
            missing: false,
            cause,
            advice: self.advice("if it is only slow, raise --probe-timeout; otherwise "),
        }
    }

    fn advice(&self, first: &str) -> String {
        let tool = if self.vendor == Vendor::Nvidia {
            "nvidia-smi"
        } else {
            "rocminfo"
        };
        format!("{first}see whether {tool} works, and tell the machine's administrator")
    }

    /// `None` if it is still there after `patience`.
    fn reap(&mut self, patience: Duration) -> Option<WaitStatus> {
        let (started, mut pause) = (Instant::now(), Duration::from_micros(10));
        while let Some(pid) = self.pid {
            match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) | Err(Errno::EINTR) if started.elapsed() > patience => {
                    return None;
                }
                Ok(WaitStatus::StillAlive) | Err(Errno::EINTR) => std::thread::sleep(pause),
                // With SIGCHLD ignored the kernel reaps it, and its status is lost.
                ended => {
                    self.pid = None;
                    return ended.ok().or(Some(WaitStatus::StillAlive));
                }
            }
            pause = (pause * 2).min(Duration::from_millis(10));
        }
        Some(WaitStatus::StillAlive)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Asked first, since a child that the kernel has reaped may have passed its pid on.
        if self.reap(Duration::ZERO).is_none() {
            let _ = self.pid.map(|pid| kill(pid, Signal::SIGKILL));
            self.reap(GRACE);
        }
    }
}

/// Cuts the child off from everything that it must not hold if it gets stuck: the caller's pipes, and locks.
fn isolate(keep: RawFd) {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
    }
    close_all_but(keep);
    // Otherwise glibc maps a fresh heap for each thread, which costs more than the thread.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this only sets a parameter of the allocator, before any thread has started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
}

fn close_all_but(keep: RawFd) {
    #[cfg(target_os = "linux")]
    {
        let close = |first: RawFd, last: RawFd| {
            // SAFETY: the child never returns to the code that owns these descriptors.
            first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0
        };
        if close(3, keep - 1) && close(keep + 1, RawFd::MAX) {
            return;
        }
    }
    let listed = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let listed: Vec<RawFd> = listed
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in listed
        .into_iter()
        .chain(3..128)
        .filter(|&descriptor| descriptor > 2 && descriptor != keep)
    {
        // SAFETY: as above.
        unsafe { libc::close(descriptor) };
    }
}
