pub use crate::report::compare::Comparison;
