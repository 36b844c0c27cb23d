//! Its code is in `audit/output.rs`.
