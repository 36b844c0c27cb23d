//! `--watch`: staying as the command's parent, to record how its run goes.
//!
//! gpurun forks before anything else. The child is an ordinary launch, which claims, reports and
//! becomes the command, so none of that differs under `--watch`. The parent is the watcher.

mod handover;
mod libraries;
mod recording;
mod relay;
mod sampler;
mod sampling;
mod scanner;
mod survivors;
mod tally;
mod witness;
mod writer;

pub use handover::{Hardware, Watcher};

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;

use nix::unistd::getpid;

use crate::os::parent::{self, Side};
use crate::os::process::Family;
use handover::Handover;
use recording::Recording;
use relay::Relay;

/// Returns only in the child, which goes on with the launch.
#[allow(unsafe_code)]
pub fn start() -> io::Result<Watcher> {
    if parent::has_dependants() {
        leave_dependants_behind()?;
    }
    let (from_launch, to_watcher) = UnixStream::pair()?;

    // SAFETY: gpurun has one thread until it watches, and the watcher never returns from here.
    match unsafe { parent::fork_command(Some(from_launch.as_raw_fd()))? } {
        Side::Command => Ok(Watcher::at(to_watcher)),
        Side::Parent { command, signals } => {
            let relay = Relay::new(command, signals, Family::under(getpid()));
            parent::end_like(watch(relay, from_launch))
        }
    }
}

/// All that descends from the watcher is taken for the job's. But gpurun has children already after
/// `server & exec gpurun` or bash's `> >(tee log)`, and as a container's first process it adopts every orphan. So
/// this returns in a new child, which has none of those, and the first process stays only to relay.
#[allow(unsafe_code)]
fn leave_dependants_behind() -> io::Result<()> {
    // SAFETY: as in `start`.
    if let Side::Parent { command, signals } = unsafe { parent::fork_command(None)? } {
        // `pkill gpurun` must find one process, or its signal would arrive twice.
        parent::rename_self(c"signal-relay");
        let mut relay = Relay::new(command, signals, Family::under(command));
        parent::end_like(relay.until_end().status)
    }
    Ok(())
}

fn watch(mut relay: Relay, from_launch: UnixStream) -> ExitStatus {
    let received = relay.read_to_end(from_launch);
    let Some(handover) = Handover::from_bytes(&received.bytes) else {
        // The launch was refused or failed, and has said so itself.
        return relay.until_end().status;
    };
    let claim = { received }.descriptors;
    let cleans_up = handover.report.policy.request.clean_up == Some(true);
    let mut recording = Recording::start(handover, &mut relay.family);
    let ending = loop {
        if let Some(ending) = relay.ending() {
            break ending;
        }
        relay.sleep(Some(recording.keep_up()));
    };
    let last_write = recording.finish(&ending, &mut relay);
    if cleans_up {
        survivors::end_all(&mut relay);
    }
    drop(claim);
    last_write.wait(&ending, &mut relay);
    ending.status
}
