//! A child process in which a driver is asked, and what to tell the user when it fails.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::gpu::{DriverFault, Vendor};
use crate::os::child::{Child, ChildError, Parent};
use crate::os::describe;

/// Starts a child to talk to a driver. Drivers hang, crash, and leave threads and descriptors behind.
#[allow(unsafe_code)]
pub(super) fn start(work: impl FnOnce(&'static Parent)) -> Result<Child, ChildError> {
    // SAFETY: gpurun's main process has one thread. Only these children start others.
    unsafe { Child::fork(work) }
}

/// Runs `work` in a child, and returns its result once the child has ended.
pub(super) fn ask_once<T: Serialize + DeserializeOwned>(
    timeout: Duration,
    work: impl FnOnce() -> T,
) -> Result<T, ChildError> {
    let mut child = start(|parent| parent.send(&work()))?;
    let result = child.receive(timeout)?;
    child.join(timeout)?;
    Ok(result)
}

pub(super) fn fault(vendor: Vendor, error: ChildError) -> DriverFault {
    let usual_advice = ask_the_administrator(vendor);
    let (cause, advice) = match error {
        ChildError::CannotStart(error) => (
            format!(
                "cannot start a process to ask the {vendor} driver: {}",
                describe(&error)
            ),
            "check the limits on processes and open files (ulimit -u, ulimit -n)".into(),
        ),
        ChildError::Silent(timeout) => (
            format!(
                "the {vendor} driver did not answer within {}",
                humantime::format_duration(timeout)
            ),
            format!("if it is only slow, raise --probe-timeout; otherwise {usual_advice}"),
        ),
        ChildError::Killed(signal) => (
            died(vendor, &format!("crashed with {signal}")),
            usual_advice,
        ),
        ChildError::Exited(code) => (
            died(vendor, &format!("ended its process with status {code}")),
            usual_advice,
        ),
        ChildError::Vanished => (died(vendor, "crashed"), usual_advice),
    };
    DriverFault {
        missing: false,
        cause,
        advice,
    }
}

pub(super) fn ask_the_administrator(vendor: Vendor) -> String {
    format!(
        "see whether {} works, and tell the machine's administrator",
        vendor.tool()
    )
}

fn died(vendor: Vendor, how: &str) -> String {
    format!("the {vendor} driver {how} while it was being asked for the GPUs")
}
