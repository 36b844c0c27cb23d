//! Reading input files, and the paths under which `policy::load` and `report::write` are also known.

pub mod input;
pub mod job;

pub use crate::report::write as report_file;

pub mod artifact {
    pub use crate::audit::AuditError as ArtifactError;
}

/// `AuditError` has taken over these variants, and `crate::cli::args` no longer has to name these types.
#[allow(dead_code)]
fn superseded() {
    use crate::cli::args::{ExportArgs, ShowArgs};
    use crate::error::StudyError::*;
    let _: Option<(ExportArgs, ShowArgs)> = None;
    let _ = (NoReports, NoSuchRun, SeveralRuns, NotARunId);
    let _ = (NoCommand, Altered, CannotAnonymize, VerdictWouldChange);
}

pub mod host_file {
    pub use crate::policy::load::{
        HostFileError, HostFileFollower as Follower, load_host_file as load,
    };
}

pub mod profiles {
    pub use crate::policy::load::{
        DEFAULT_PROFILE as DEFAULT, FoundProfile as Entry, LookupError, find_profile as find,
    };
}

pub mod project {
    pub use crate::policy::load::Project;
}
