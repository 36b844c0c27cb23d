//! A forked child that talks in lines of JSON, and is never waited for without limit.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setpgid, setsid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cancellation;
use super::descriptors::{close_all_but, wait_for_input};
use super::signals::SuppressedSignal;

/// How long a child gets to die once it has been killed. One stuck in the kernel never does.
const TIME_TO_DIE: Duration = Duration::from_millis(250);

/// Children that took longer. A driver can need seconds to let go of its cards.
static STRAGGLERS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Reaps those that have died since. A long wait would otherwise fill the process table with
/// zombies, and the command would inherit them.
pub fn reap_stragglers() {
    if let Ok(mut stragglers) = STRAGGLERS.lock() {
        stragglers
            .retain(|&pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
    }
}

#[derive(Debug)]
pub enum ChildError {
    CannotStart(io::Error),
    /// It said nothing for this long.
    Silent(Duration),
    Killed(Signal),
    Exited(i32),
    /// It ended, or spoke nonsense, and its status cannot be had.
    Vanished,
}

/// The child's end of the connection. Its threads may share it.
pub struct Parent {
    socket: &'static UnixStream,
    incoming: Mutex<BufReader<&'static UnixStream>>,
    /// Held while a line is written, so that the lines of two threads do not mix.
    writing: Mutex<()>,
}

impl Parent {
    /// The connection is never closed: it lasts as long as the child does.
    pub fn over(socket: UnixStream) -> &'static Self {
        let socket: &'static UnixStream = Box::leak(Box::new(socket));
        Box::leak(Box::new(Self {
            socket,
            incoming: Mutex::new(BufReader::new(socket)),
            writing: Mutex::new(()),
        }))
    }

    /// A parent that has gone shows in the next `receive`.
    pub fn send(&self, message: &impl Serialize) {
        let _turn = self.writing.lock();
        let _ = write_line(self.socket, message);
    }

    /// Whether `receive` has something to return, or comes to within `limit`.
    pub fn has_message(&self, limit: Duration) -> bool {
        let is_buffered = (self.incoming.lock()).is_ok_and(|reader| !reader.buffer().is_empty());
        is_buffered || wait_for_input(&[self.socket.as_fd()], Some(limit))
    }

    /// Waits for as long as the parent keeps its end open.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        let mut line = Vec::new();
        self.incoming
            .lock()
            .ok()?
            .read_until(b'\n', &mut line)
            .ok()?;
        serde_json::from_slice(&line).ok()
    }
}

impl AsFd for Parent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Killed when dropped, if it is still there.
pub struct Child {
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    socket: BufReader<UnixStream>,
    /// What has come of a line that the last `receive` gave up on.
    partial_line: Vec<u8>,
    /// Were SIGCHLD blocked, a program that this process becomes would otherwise inherit it pending.
    _sigchld: SuppressedSignal,
}

impl Child {
    /// Runs `work` in a copy of this process that holds none of its descriptors, and dies with it.
    ///
    /// # Safety
    ///
    /// This process must have only one thread. The copy allocates and loads libraries, which would
    /// deadlock on any lock that another thread held at the moment of the fork.
    pub unsafe fn fork(work: impl FnOnce(&'static Parent)) -> Result<Self, ChildError> {
        reap_stragglers();
        let (ours, theirs) = UnixStream::pair().map_err(ChildError::CannotStart)?;
        let sigchld = SuppressedSignal::new(Signal::SIGCHLD);
        // SAFETY: the caller has promised that there is one thread.
        match unsafe { fork() } {
            Err(errno) => Err(ChildError::CannotStart(errno.into())),
            Ok(ForkResult::Parent { child }) => Ok(Self {
                pid: Some(child),
                socket: BufReader::new(ours),
                partial_line: Vec::new(),
                _sigchld: sigchld,
            }),
            Ok(ForkResult::Child) => {
                isolate(theirs.as_raw_fd());
                // Unwinding would run the parent's destructors, which remove its files.
                let _ = catch_unwind(AssertUnwindSafe(|| work(Parent::over(theirs))));
                end()
            }
        }
    }

    /// `None` once it has been reaped.
    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    /// For a parent that also waits for any child. One that it has reaped so may have passed its pid on.
    pub fn note_unreaped(&mut self, unreaped: &[Pid]) {
        self.pid = self.pid.filter(|pid| unreaped.contains(pid));
    }

    /// Whether the child has begun a message, or has gone.
    pub fn has_message(&self) -> bool {
        let socket = self.socket.get_ref().as_fd();
        !self.socket.buffer().is_empty() || wait_for_input(&[socket], Some(Duration::ZERO))
    }

    /// A child that has gone shows in the next `receive`.
    pub fn send(&mut self, message: &impl Serialize) {
        let _broken_pipe = SuppressedSignal::new(Signal::SIGPIPE);
        let _ = write_line(self.socket.get_ref(), message);
    }

    pub fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T, ChildError> {
        let line = self.read_line(timeout)?;
        serde_json::from_slice(&line).map_err(|_| match self.reap(TIME_TO_DIE) {
            Some(WaitStatus::Signaled(_, signal, _)) => ChildError::Killed(signal),
            Some(WaitStatus::Exited(_, code)) => ChildError::Exited(code),
            _ => ChildError::Vanished,
        })
    }

    /// Tells the child that nothing more will come.
    pub fn dismiss(&self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
    }

    /// Dismisses the child, and waits for it to end.
    pub fn join(mut self, timeout: Duration) -> Result<(), ChildError> {
        self.dismiss();
        // Sleeping on the socket notices the end sooner than polling for it would.
        while !self.read_line(timeout)?.is_empty() {}
        match self.reap(timeout) {
            Some(_) => Ok(()),
            None => Err(ChildError::Silent(timeout)),
        }
    }

    /// Reads up to the end of a line, or of the child.
    fn read_line(&mut self, timeout: Duration) -> Result<Vec<u8>, ChildError> {
        // The time is counted in slices and not by the clock, so that the time that both processes
        // spend suspended by Ctrl-Z is not held against the child.
        let mut left = timeout;
        while !left.is_zero() {
            let slice = left.min(Duration::from_secs(1));
            let _ = self.socket.get_ref().set_read_timeout(Some(slice));
            // `read_until` would go on after any signal, so it gets only what has arrived.
            let mut arrived = match self.socket.fill_buf() {
                Ok(arrived) => arrived,
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted if cancellation::signal().is_some() => break,
                    ErrorKind::Interrupted => continue,
                    ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                        left -= slice;
                        continue;
                    }
                    _ => &[],
                },
            };
            let count = (arrived.read_until(b'\n', &mut self.partial_line)).unwrap_or_default();
            self.socket.consume(count);
            if count == 0 || self.partial_line.ends_with(b"\n") {
                return Ok(std::mem::take(&mut self.partial_line));
            }
        }
        Err(ChildError::Silent(timeout))
    }

    /// How the child ended, or `None` if it is still there after `patience`.
    fn reap(&mut self, patience: Duration) -> Option<WaitStatus> {
        let started = Instant::now();
        let mut pause = Duration::from_micros(10);
        while let Some(pid) = self.pid {
            match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) | Err(Errno::EINTR) if started.elapsed() >= patience => {
                    return None;
                }
                Ok(WaitStatus::StillAlive) | Err(Errno::EINTR) => std::thread::sleep(pause),
                Ok(status) => {
                    self.pid = None;
                    return Some(status);
                }
                // With SIGCHLD ignored the kernel reaps it, and its status is lost.
                Err(_) => self.pid = None,
            }
            pause = (pause * 2).min(Duration::from_millis(10));
        }
        Some(WaitStatus::StillAlive)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Asked first, since a child that the kernel has reaped may have passed its pid on.
        if self.reap(Duration::ZERO).is_none()
            && let Some(pid) = self.pid
        {
            let _ = kill(pid, Signal::SIGKILL);
            if self.reap(TIME_TO_DIE).is_none()
                && let Ok(mut stragglers) = STRAGGLERS.lock()
            {
                stragglers.push(pid);
            }
        }
    }
}

/// Ends a child at once, from any of its threads, without the exit handlers of any loaded library.
pub fn end() -> ! {
    // SAFETY: this only ends the process.
    unsafe { libc::_exit(0) }
}

/// For a `Child` whose `work` starts other programs. They all end when the parent hangs up, and the
/// memory and time that they used are never added to the parent's, which a watched job inherits.
///
/// # Safety
///
/// This process must have only one thread.
pub unsafe fn run_apart(parent: &Parent, work: impl FnOnce()) {
    // In a session of their own they cannot prompt on the terminal.
    let _ = setsid();
    #[cfg(target_os = "linux")]
    {
        // This process must outlive a parent that is killed, to end the others.
        let _ = nix::sys::prctl::set_pdeathsig(None);
        let _ = nix::sys::prctl::set_child_subreaper(true);
    }
    // The kernel discards the usage of children whose parent ignores SIGCHLD.
    // SAFETY: this sets no handler.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) };
    // SAFETY: the caller has promised that there is one thread.
    match unsafe { fork() } {
        Err(_) => {}
        Ok(ForkResult::Child) => {
            let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
            // SAFETY: this sets the default action, without which no exit status could be read.
            let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
            work();
            // While this process lives, no other group can get its number.
            parent.receive::<()>();
        }
        Ok(ForkResult::Parent { child }) => {
            let _ = setpgid(child, child);
            parent.receive::<()>();
            let _ = killpg(child, Signal::SIGKILL);
            // With SIGCHLD ignored, this returns once no child is left.
            let _ = waitpid(None, None);
        }
    }
}

fn write_line(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// Cuts the child off from all that it must not hold if it gets stuck: the caller's pipes, and locks.
fn isolate(keep: RawFd) {
    // SAFETY: the child never returns to the code that owns the descriptors.
    unsafe { close_all_but(&[keep]) };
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
