//! `--watch`. The comparisons with `env` are in `exec`.

mod ending;
mod files;
mod signals;
mod trouble;
mod usage;
