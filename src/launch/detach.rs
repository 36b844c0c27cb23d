//! `--detach`: going on without the terminal, once the launch has started or has its place in the queue.
//!
//! gpurun forks before anything else. The child is an ordinary launch whose output goes to its log.
//! The parent stays in the foreground, to pass on what the launch said until it let the caller go. If
//! it fails before that, the parent ends as it did, and no log is left.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdout, fork, setsid};

use super::reporter::relative;
use crate::environment::REPORT;
use crate::error::Error;
use crate::os::cancellation::{self, Cancellable};
use crate::os::descriptors::{close_all_but, wait_for_input};
use crate::os::output::{print, say, warn, write_stderr};
use crate::os::process::OwnProcess;
use crate::os::signals::SuppressedSignal;
use crate::os::{describe, shown};
use crate::report::secrets::mask_command;
use crate::report::write::Destination;
use crate::report::{Report, Text, read_report};
use crate::select::Launch;
use crate::text::join;

#[derive(Debug, thiserror::Error)]
pub enum DetachError {
    #[error(
        "--detach cannot be used in a scheduler's job, which ends with its script and takes every launch along\n\
         write gpurun -n 1 --wait --watch -- COMMAND & for each, and end the script with wait"
    )]
    InJob,
    #[error(
        "--detach cannot be used by a container's first process, whose end is the container's\n\
         drop it, and detach the container itself"
    )]
    FirstProcess,
    #[error(
        "--detach cannot be used inside a launch that has clean_up, which ends all that its command leaves behind\n\
         give that launch --clean-up=false, or run this script without it"
    )]
    UnderCleanUp,
    #[error(
        "cannot make the log {}: {}\nchoose another place with --report or GPURUN_REPORT_DIR",
        shown(.0),
        describe(.1)
    )]
    Log(PathBuf, io::Error),
    #[error("cannot detach: {}", describe(.0))]
    Fork(#[from] io::Error),
}

/// The launch's hold on the process in the foreground, which returns once this is dropped or `exec` closes it.
pub struct Caller {
    socket: UnixStream,
    log: File,
}

impl Caller {
    /// The launch has its place, or is about to become the command.
    pub fn let_go(&self) {
        self.send(Some(contents(&self.log)));
    }

    /// The launch has failed after all.
    pub fn take_back(self) {
        self.send(None);
    }

    /// Of all that is sent, the last message counts.
    fn send(&self, said: Option<String>) {
        // A caller that has been killed is no reason to stop.
        let _broken_pipe = SuppressedSignal::new(Signal::SIGPIPE);
        let _ = (&self.socket).write_all(&serde_json::to_vec(&said).unwrap_or_default());
    }
}

/// Returns only in the launch, with `None` if that is to stay in the foreground.
pub fn start(launch: &Launch) -> Result<Option<Caller>, Error> {
    if !launch.detach {
        return Ok(None);
    }
    check_it_would_last(launch)?;
    if launch.dry_run {
        return Ok(None);
    }
    let destination = Destination::new(launch.report.as_deref(), &launch.env, None)?;
    let path = destination.log_path(&launch.run_id);
    let of_log = |error| DetachError::Log(path.clone(), error);
    let log = destination.create_log(&launch.run_id).map_err(of_log)?;
    let caller = write_heading(&log)
        .map_err(of_log)
        .and_then(|()| Ok(fork_launch(launch, log, &path)?));
    if caller.is_err() {
        let _ = fs::remove_file(&path);
    }
    Ok(Some(caller?))
}

fn check_it_would_last(launch: &Launch) -> Result<(), DetachError> {
    let enclosing = (launch.env.setting(REPORT)).and_then(|path| read_report(path.as_ref()).ok());
    let cleans_up = |report: Report| {
        let process = report.pid.and_then(OwnProcess::at);
        report.policy.request.clean_up == Some(true) && process.is_some_and(|it| it.is_ancestor())
    };
    if launch.any_job().is_some() {
        Err(DetachError::InJob)
    } else if std::process::id() == 1 {
        Err(DetachError::FirstProcess)
    } else if enclosing.is_some_and(cleans_up) {
        Err(DetachError::UnderCleanUp)
    } else {
        Ok(())
    }
}

/// A launch that is killed in the queue leaves no report, and only this line says what it was.
fn write_heading(mut log: &File) -> io::Result<()> {
    let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
    let words = std::env::args_os().map(|word| word.as_os_str().into());
    let masked = mask_command(&words.collect::<Vec<Text>>());
    let line = join(masked.iter().map(Text::shell_word), " ");
    let folder = std::env::current_dir().unwrap_or_default();
    writeln!(log, "gpurun: in {}: {line}", shown(folder))
}

fn fork_launch(launch: &Launch, log: File, path: &Path) -> io::Result<Caller> {
    let (from_launch, socket) = UnixStream::pair()?;
    let cancellable = Cancellable::new();
    // With SIGCHLD ignored, the launch's exit status would be lost.
    // SAFETY: this sets no handler.
    let sigchld = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    // SAFETY: a launch has one thread.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        drop(socket);
        let code = match last_message(from_launch, child) {
            Some(said) => announce(launch, &said, path),
            None => end_like(child, &log, path),
        };
        cancellation::end_if_cancelled();
        std::process::exit(code);
    }
    drop((from_launch, cancellable));
    // SAFETY: after an exec the action can only have been the default, or to ignore.
    unsafe { signal(Signal::SIGCHLD, sigchld) }?;
    setsid()?;
    // An open pipe would keep `$(...)` or `ssh` waiting for the whole job.
    // SAFETY: nothing in a launch owns another descriptor yet.
    unsafe { close_all_but(&[socket.as_raw_fd(), log.as_raw_fd()]) };
    dup2_stdout(&log)?;
    dup2_stderr(&log)?;
    Ok(Caller { socket, log })
}

/// Waits for the launch to hang up. Until then Ctrl-C cancels it, as if it were in the foreground.
fn last_message(mut from_launch: UnixStream, launch: Pid) -> Option<String> {
    let mut is_told = false;
    while !wait_for_input(&[from_launch.as_fd()], None) {
        if let Some(signal) = cancellation::signal().filter(|_| !is_told) {
            is_told = kill(launch, signal).is_ok();
        }
    }
    let mut sent = Vec::new();
    from_launch.read_to_end(&mut sent).ok()?;
    let messages = serde_json::Deserializer::from_slice(&sent).into_iter();
    messages.map_while(Result::ok).last()?
}

/// Returns the exit code.
fn announce(launch: &Launch, said: &str, log: &Path) -> i32 {
    write_stderr(said);
    if !launch.quiet {
        say(&format!("detached, log {}", shown(relative(log))));
    }
    // The launch goes on whatever happens here, so this must not look like a refusal.
    if let Err(errno) = print(format!("{}\n", launch.run_id)) {
        warn(&Error::Output(errno).to_string());
    }
    0
}

/// Returns the exit code of a launch that has failed.
fn end_like(launch: Pid, log: &File, path: &Path) -> i32 {
    let status = waitpid(launch, None);
    write_stderr(contents(log));
    let _ = fs::remove_file(path);
    match status {
        Ok(WaitStatus::Exited(_, code)) => code,
        Ok(WaitStatus::Signaled(_, signal, _)) => 128 + signal as i32,
        _ => 125,
    }
}

/// What follows the heading. Only gpurun has written so far, and writes append wherever a read has left off.
fn contents(mut log: &File) -> String {
    let mut text = String::new();
    let _ = log.rewind().and_then(|()| log.read_to_string(&mut text));
    text.split_once('\n').unwrap_or_default().1.into()
}
