//! The variables, both ways: what gpurun was given, and what the command gets.

mod export;
mod grant;
mod job;
mod mask;
mod masking;
mod rank;
pub mod recorded;
mod scope;
mod shell;
mod variables;

pub use export::{Device, REPORT, RUN_ID, expose_gpus, expose_no_gpu, fallback_device};
pub use grant::RESTORE_MASK;
pub use job::{Allocation, Clue, Job, Placement, Portion};
pub use mask::{MaskWarning, Masks, Unnameable, check_nameable, escaped, exposes};
pub use masking::Masking;
pub use rank::{Rank, Reach};
pub use scope::{Limit, Scope, ScopeError};
pub use shell::is_plain_variable;
pub use variables::{Changes, Environment};
