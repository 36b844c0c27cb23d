//! What can change for a waiter outside the claim folder and the driver.

use super::Invocation;
use super::status::Status;
use crate::error::Error;
use crate::policy::HostFile;
use crate::store::host_file::Follower;

pub(super) struct News {
    host_file: Follower,
}

impl News {
    pub fn new(invocation: &Invocation) -> Self {
        let context = &invocation.context;
        Self {
            host_file: Follower::new(
                &context.env,
                invocation.is_simulated(),
                context.host.clone(),
            ),
        }
    }

    /// The host file as it is now, or as it last was good.
    pub fn host_file(&mut self, status: &mut Status) -> &HostFile {
        if let Err(error) = self.host_file.refresh() {
            status.say_host_file_is_bad(&Error::from(error));
        }
        self.host_file.last_good()
    }

    /// Whether an attempt would find something that the last one, made as `invocation`, did not.
    /// Those behind the front of a line learn of a new host file when they get there, so that an
    /// edit does not send a whole queue to the driver.
    pub fn calls_for_attempt(
        &mut self,
        invocation: &Invocation,
        is_at_front: bool,
        status: &mut Status,
    ) -> bool {
        let has_changed = *self.host_file(status) != invocation.context.host;
        let is_orphaned =
            (invocation.attach_to.as_ref()).is_some_and(|process| !process.is_running());
        (has_changed && is_at_front) || is_orphaned
    }
}
