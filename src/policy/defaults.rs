//! Defaults: the requests that hold under every profile, from the user's file and from the host's.

use toml::Spanned;
use toml::de::{DeString, DeValue};

use super::request::RequestKey;
use super::syntax::{self, FileError, Mistake};
use super::{REQUEST_KEYS, Request, profile};
use crate::text::{Invalid, nearest};

/// These say how a launch goes about its work. None of them bears on which GPUs will do.
const KEYS: [&str; 6] = [
    "wait",
    "watch",
    "provenance",
    "check_cuda",
    "confine",
    "clean_up",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defaults {
    /// The file's path. Empty where there is no file.
    pub source: String,
    pub request: Request,
}

/// A key that a launch has only by default.
#[derive(Clone, Debug)]
pub struct Defaulted {
    pub key: &'static str,
    /// The file's path.
    pub source: String,
}

impl Defaults {
    /// Reads a user's file, whose `bytes` came from `source`.
    pub fn parse(source: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let mut defaults = Self {
            source: source.into(),
            ..Self::default()
        };
        syntax::read(source, bytes, |key, value| {
            defaults.read_entry(key, value.get_ref())
        })?;
        Ok(defaults)
    }

    pub(super) fn read_entry(
        &mut self,
        key: &Spanned<DeString>,
        value: &DeValue,
    ) -> Result<(), Mistake> {
        let read = match request_keys().find(|known| known.name == key.get_ref()) {
            Some(known) => (known.read)(&mut self.request, value),
            None => Err(Invalid(where_it_belongs(key.get_ref()))),
        };
        read.map_err(|why| Mistake::in_key(key, why))
    }

    pub(super) fn has_key(name: &str) -> bool {
        KEYS.contains(&name)
    }
}

fn request_keys() -> impl Iterator<Item = &'static RequestKey> {
    (REQUEST_KEYS.iter()).filter(|key| Defaults::has_key(key.name))
}

fn where_it_belongs(key: &str) -> String {
    const LEAST_LIKENESS: f64 = 0.55;
    let place = match key {
        "defaults" => "remove this line: only the host file has a [defaults] table".into(),
        "withhold" | "job_gpus" => "it belongs at the top level of the host file".into(),
        "ignore_processes" => "it belongs in a profile, or at the top of the host file".into(),
        "profile" => "name one with the variable GPURUN_PROFILE".into(),
        "report" | "report_dir" => "name the folder with the variable GPURUN_REPORT_DIR".into(),
        "detach" | "device" | "label" | "model" | "quiet" => format!("it is only a flag, --{key}"),
        _ if profile::key_names().any(|name| name == key) => {
            "it belongs in a profile, such as ~/.config/gpurun/profiles/default.toml".into()
        }
        _ => match nearest(key, KEYS) {
            Some((name, likeness)) if likeness > LEAST_LIKENESS => {
                format!("unknown key; did you mean {name}?")
            }
            _ => "unknown key".into(),
        },
    };
    format!("{place} (defaults are for {})", KEYS.join(", "))
}

impl Request {
    /// Fills in what neither a flag nor the profile has set. The first of `layers` to have a key
    /// decides it. A launch that starts no command of its own cannot be watched.
    pub fn take_defaults(&mut self, layers: &[&Defaults], can_watch: bool) -> Vec<Defaulted> {
        let mut taken = Vec::new();
        for layer in layers {
            let mut offered = layer.request.clone();
            // Cleaning up implies watching, and so must not undo a `--watch=false`.
            if !can_watch || self.watch == Some(false) {
                offered.watch = None;
                offered.clean_up = None;
            }
            for key in request_keys() {
                if !(key.is_set)(self) && (key.is_set)(&offered) {
                    (key.apply_flag)(self, &offered);
                    taken.push(Defaulted {
                        key: key.name,
                        source: layer.source.clone(),
                    });
                }
            }
        }
        taken
    }
}
