//! `--watch`. The comparisons with `env` are in `exec`.

mod ending;
mod files;
mod harmless;
mod libraries;
mod signals;
mod survivors;
mod trouble;
mod usage;
