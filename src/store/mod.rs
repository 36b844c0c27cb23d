//! Reading input files, and the paths under which `policy::load` and `report::write` are also known.

pub mod artifact;
pub mod finder;
pub mod input;
pub mod job;

pub use crate::report::write as report_file;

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
