//! The masks that an attach gave a process, and those that it had before.

use serde::{Deserialize, Serialize};

use super::{Changes, Environment, Masks, RUN_ID};
use crate::gpu::masks;

/// A later attach to the same process chooses among the GPUs that the first one was given, and not
/// only among those that it took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Masking {
    before: Masks,
    after: Masks,
    /// The GPURUN_RUN_ID from before.
    outer_run_id: Option<String>,
}

impl Masking {
    pub fn new(env: &Environment, changes: &Changes) -> Self {
        Self {
            before: masks_in(env),
            after: masks_in(&env.with(changes)),
            outer_run_id: env.first_of(&[RUN_ID]),
        }
    }

    /// What takes `env` back to before the attach that has `run_id`. Masks that anyone else has
    /// touched since are theirs, and stay.
    pub fn undo(&self, run_id: &str, env: &Environment) -> Changes {
        let mut changes = Changes::default();
        if masks_in(env) == self.after {
            for name in masks::all() {
                changes.put(
                    name,
                    self.before.get(name).cloned().flatten().map(Into::into),
                );
            }
        }
        if env.get(RUN_ID).as_deref() == Some(run_id) {
            changes.put(RUN_ID, self.outer_run_id.clone().map(Into::into));
        }
        changes
    }
}

fn masks_in(env: &Environment) -> Masks {
    masks::all()
        .map(|name| (name.into(), env.get(name).map(String::from)))
        .collect()
}
