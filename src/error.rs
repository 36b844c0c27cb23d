//! Everything that can stop gpurun, and the one place that turns it into an exit code.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::audit::AuditError;
use crate::claims::ClaimError;
use crate::environment::ScopeError;
use crate::escape::Escape;
use crate::launch::DetachError;
use crate::os::exec::ExecError;
use crate::os::files::InputError;
use crate::os::process::NotOwn;
use crate::policy::RequestError;
use crate::policy::load::{HostFileError, LookupError};
use crate::report::write::WriteError;
use crate::select::confinable::Unconfinable;
use crate::select::{PlanError, Refusal, Retry};
use crate::text::{elapsed, join};

/// For `verify` and `report diff`: a failed check, or a difference.
pub const CHECK_FAILED: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", usage_message(.0))]
    Usage(#[from] clap::Error),
    #[error(transparent)]
    Profile(#[from] LookupError),
    #[error(transparent)]
    HostFile(#[from] HostFileError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("cannot attach to pid {0}: {1}")]
    Attach(u32, NotOwn),
    #[error(
        "pid {0} has started CUDA or ROCm already, and no mask can steer it now\n\
         restart it, and attach before it first uses a GPU; or name the GPU that it will use with --device"
    )]
    AttachedTooLate(u32),
    #[error(
        "pid {0} is gpurun itself, so its claim would end at once\nwrite eval \"$(gpurun --attach $$)\""
    )]
    AttachedToItself(u32),
    #[error(transparent)]
    Mask(#[from] ScopeError),
    #[error(transparent)]
    Escape(#[from] Escape),
    #[error("confine cannot go with {0}")]
    Unconfinable(#[from] Unconfinable),
    #[error(transparent)]
    Claim(#[from] ClaimError),
    #[error(transparent)]
    Report(#[from] WriteError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error("cannot write to standard output: {}", .0.desc())]
    Output(#[from] Errno),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Detach(#[from] DetachError),
    #[error("cancelled by {0} while it waited in the queue")]
    Cancelled(Signal),
    /// A wait that ended on something other than a refusal.
    #[error("gave up after {}: {cause}", elapsed(*.waited))]
    GaveUp { waited: Duration, cause: Box<Error> },
    #[error("{error}{}", .hint.as_ref().map(|hint| format!("\n{hint}")).unwrap_or_default())]
    Exec {
        error: ExecError,
        /// What the user may have meant.
        hint: Option<String>,
    },
}

impl From<ExecError> for Error {
    fn from(error: ExecError) -> Self {
        Self::Exec { error, hint: None }
    }
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::Request(error) => error.into(),
            PlanError::Mask(error) => error.into(),
            PlanError::Refused(refusal) => refusal.into(),
        }
    }
}

fn usage_message(error: &clap::Error) -> String {
    let text = error.render().to_string();
    // clap's advice to put `--` before a mistyped flag would make that flag the command.
    let lines = text
        .trim_start_matches("error: ")
        .trim_end()
        .lines()
        .filter(|line| !line.contains("tip: to pass"));
    join(lines, "\n").replace("\n\n\n", "\n\n")
}

impl Error {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Refused(refusal) => match refusal.retry() {
                Retry::Later => 121,
                Retry::Elsewhere => 122,
                Retry::AfterRepair => 123,
            },
            Self::GaveUp { cause, .. } => match **cause {
                // Another launch is in the way, as it is when the GPUs are busy.
                Self::Claim(ClaimError::Stuck { .. }) => 121,
                _ => cause.exit_code(),
            },
            Self::Cancelled(signal) => 128 + *signal as u8,
            Self::Exec { error, .. } if error.errno == Errno::ENOENT => 127,
            Self::Exec { .. } => 126,
            _ => 125,
        }
    }

    /// Whether the launch could have gone on without `confine`.
    pub fn is_of_confinement(&self) -> bool {
        match self {
            Self::Unconfinable(_) => true,
            Self::Refused(refusal) => refusal.is_of_confinement(),
            Self::Escape(escape) => escape.is_of_confinement(),
            _ => false,
        }
    }

    /// What went wrong, without the advice that follows it.
    pub fn headline(&self) -> String {
        let message = self.to_string();
        message.lines().next().unwrap_or_default().into()
    }
}
