//! `--watch`: staying as the command's parent, to record how its run goes.
//!
//! gpurun forks before anything else. The child is an ordinary launch, which claims, reports and
//! becomes the command, so none of that differs under `--watch`. The parent is the watcher.

mod handover;
mod recording;
mod relay;
mod sampler;
mod sampling;
mod tally;
mod witness;

pub use handover::{Hardware, Watcher};

use std::io;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::mpsc;
use std::thread;

use crate::os::parent::{self, Side};
use handover::Handover;
use recording::Recording;
use relay::Relay;

/// Returns only in the child, which goes on with the launch.
#[allow(unsafe_code)]
pub fn start() -> io::Result<Watcher> {
    let (from_launch, to_watcher) = UnixStream::pair()?;

    // SAFETY: gpurun has one thread until it watches, and the watcher never returns from here.
    match unsafe { parent::fork_command(&from_launch)? } {
        Side::Command => Ok(Watcher::at(to_watcher)),
        Side::Parent { command, signals } => {
            let relay = Relay::new(command, signals);
            parent::end_like(watch(relay, &from_launch))
        }
    }
}

fn watch(mut relay: Relay, from_launch: &UnixStream) -> ExitStatus {
    let Some(handover) = Handover::from_bytes(&relay.read_to_end(from_launch)) else {
        // The launch was refused or failed, and has said so itself.
        return relay.until_end().status;
    };
    let mut recording = Recording::start(handover, relay.command());
    relay.leave_out(recording.sampler_pid());
    let ending = thread::scope(|scope| {
        // A write can hang, and signals must get through meanwhile. Dropping `_running` ends the thread.
        let (_running, has_ended) = mpsc::channel();

        // Without the thread, only the interim reports are lost.
        let _ = thread::Builder::new().spawn_scoped(scope, || recording.keep_up(has_ended));
        relay.until_end()
    });
    recording.finish(&ending);
    ending.status
}
