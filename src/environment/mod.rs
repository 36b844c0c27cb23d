//! The variables, both ways: what gpurun was given, and what the command gets.

mod attach;
mod export;
mod job;
mod mask;
mod rank;
pub mod recorded;
mod scope;

pub use attach::{Masking, is_plain_variable};
pub use export::{Device, REPORT, RUN_ID, expose_gpus, expose_no_gpu, fallback_device};
pub use job::{Allocation, Job, Placement, Portion, load_placement};
pub use mask::{MaskWarning, Masks, Unnameable, check_nameable, escaped, exposes};
pub use rank::{Rank, UniqueWithin};
pub use scope::{Limit, RESTORE_MASK, Scope, ScopeError};
