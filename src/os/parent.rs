//! Being a command's parent without its noticing: forking it, waiting for it, and ending as it did.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};
use serde::{Deserialize, Serialize};

use super::descriptors::close_all_but;
use super::process::{duration, stat_of};

/// Which of the two processes `fork_command` has returned in.
pub enum Side {
    /// It has all that the caller gave gpurun, and dies with the parent.
    Command,
    Parent {
        command: Pid,
        /// The parent's signals are all blocked, and come only through this.
        signals: SignalQueue,
    },
}

/// The parent keeps only standard error and `keep`, so that a pipe ends when the command closes it.
///
/// # Safety
///
/// This process must have only one thread. The parent must never use or drop another descriptor.
pub unsafe fn fork_command(keep: Option<RawFd>) -> io::Result<Side> {
    let signals = SignalQueue::new()?;
    let inheritance = Inheritance::take(&signals);
    let parent = getpid();
    // SAFETY: the caller has promised that there is one thread.
    match unsafe { fork() } {
        Err(errno) => {
            inheritance.restore();
            Err(errno.into())
        }
        Ok(ForkResult::Child) => {
            let _ = prctl::set_pdeathsig(Signal::SIGKILL);
            if getppid() != parent {
                let _ = kill(getpid(), Signal::SIGKILL);
            }
            inheritance.restore();
            Ok(Side::Command)
        }
        Ok(ForkResult::Parent { child }) => {
            // Workers whose parent has gone become this process's children, and so stay the job's.
            let _ = prctl::set_child_subreaper(true);
            // `pkill -f train.py` must find the command alone, or its signal would be passed on too.
            overwrite_command_line(std::env::args_os().next().unwrap_or_default().as_bytes());
            let mut kept = vec![libc::STDERR_FILENO, signals.as_raw_fd()];
            kept.extend(keep);
            // SAFETY: the caller has promised to use no other.
            unsafe { close_all_but(&kept) };
            Ok(Side::Parent {
                command: child,
                signals,
            })
        }
    }
}

/// Whether this process has children, or will be given orphans whatever it starts.
pub fn has_dependants() -> bool {
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    getpid().as_raw() == 1 || waitid(Id::All, only_look) != Err(Errno::ECHILD)
}

/// A child that has ended or stopped.
pub struct Change {
    pub pid: Pid,
    pub status: ExitStatus,
    /// This and the memory include the children that it waited for.
    pub cpu_time: Duration,
    pub peak_rss_kib: u64,
}

/// The next such child, without waiting for one.
pub fn next_change() -> Option<Change> {
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and both pointers are to locals.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        let pid = libc::wait4(-1, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut usage);
        (pid, usage)
    };
    (pid > 0).then(|| Change {
        pid: Pid::from_raw(pid),
        status: ExitStatus::from_raw(status),
        cpu_time: duration(usage.ru_utime.into()) + duration(usage.ru_stime.into()),
        peak_rss_kib: usage.ru_maxrss as u64,
    })
}

/// Takes the signal by number, since real-time signals have no `Signal`.
pub fn send_signal(pid: Pid, signal: c_int) {
    // SAFETY: kill touches no memory.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

pub fn signal_name(signal: c_int) -> String {
    match Signal::try_from(signal) {
        Ok(named) => named.as_str().into(),
        Err(_) => format!("SIGRTMIN{:+}", signal - libc::SIGRTMIN()),
    }
}

/// Lets a blocked signal do to this thread's process what it does by default: stop it, or end it.
pub fn take_default_action(signal: c_int) {
    // SAFETY: the default action needs no handler, and the set is initialised before it is used.
    unsafe {
        let mut only: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &only, ptr::null_mut());
    }
}

/// Ends this process as a child ended.
pub fn end_like(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else {
        std::process::exit(status.code().unwrap_or_default());
    };
    // A core of gpurun's would replace the command's.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = prctl::set_dumpable(false);
    take_default_action(signal);
    // A container's first process cannot be ended by its own signal. This is how a shell reports one.
    std::process::exit(128 + signal)
}

/// Gives this process another name, so that `pkill`, `killall` and `pidof` do not take it for gpurun.
pub fn rename_self(name: &std::ffi::CStr) {
    let _ = prctl::set_name(name);
    overwrite_command_line(name.to_bytes());
    // This hides /proc/PID/exe from all but root.
    let _ = prctl::set_dumpable(false);
}

fn overwrite_command_line(text: &[u8]) -> Option<()> {
    let stat = stat_of("self")?;
    let (start, end) = (stat.arg_start?, stat.arg_end?);
    let length = end.checked_sub(start + 1)? as usize;
    let mut line = text.to_vec();
    line.resize(length, 0);
    let memory = File::options().write(true).open("/proc/self/mem").ok()?;
    memory.write_all_at(&line, start).ok()
}

const TIMERS: [c_int; 3] = [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF];

/// What a command would inherit through `exec`, and would lose to a parent that forks it.
struct Inheritance {
    mask: SigSet,
    pending: Vec<c_int>,
    /// The parent must not go on ignoring SIGCHLD, or it would get no exit status.
    sigchld: libc::sighandler_t,
    timers: [libc::itimerval; 3],
}

impl Inheritance {
    /// Takes it all from this process, and leaves every signal blocked.
    fn take(signals: &SignalQueue) -> Self {
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        Self {
            mask: mask.unwrap_or(SigSet::empty()),
            pending: signals.arrived().map(|found| found.signal).collect(),
            // SAFETY: the default action needs no handler.
            sigchld: unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) },
            timers: TIMERS.map(take_timer),
        }
    }

    fn restore(self) {
        // SAFETY: after an exec the action can only have been the default, or to ignore.
        unsafe { libc::signal(libc::SIGCHLD, self.sigchld) };
        for (which, timer) in TIMERS.into_iter().zip(&self.timers) {
            // SAFETY: the timer outlives the call.
            unsafe { libc::setitimer(which, timer, ptr::null_mut()) };
        }
        for signal in self.pending {
            send_signal(getpid(), signal);
        }
        let _ = self.mask.thread_set_mask();
    }
}

fn take_timer(which: c_int) -> libc::itimerval {
    // SAFETY: zeros are a timer that is off, and both pointers are to locals.
    unsafe {
        let off: libc::itimerval = std::mem::zeroed();
        let mut before = off;
        libc::setitimer(which, &off, &mut before);
        before
    }
}

/// One signal that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub signal: c_int,
    /// 0 for the kernel, and for a process outside this pid namespace.
    pub sender: u32,
    /// The kernel made it up, as it does for a terminal or about a child.
    pub is_from_kernel: bool,
}

/// Blocked signals, to be read as data.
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
