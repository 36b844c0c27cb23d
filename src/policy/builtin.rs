//! The files of `profiles/`, built into the binary.

/// What `source` says for these.
pub const SOURCE: &str = "built-in";

macro_rules! profiles {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../profiles/", $name, ".toml")))),*]
    };
}

/// Each name with its text.
pub const PROFILES: &[(&str, &str)] = profiles! {
    "default" "a100" "a6000" "b200" "h100" "h200" "l4" "l40s" "mi210" "mi250x" "mi300x"
    "rtx3090" "rtx4090" "t4" "timan107_gtx1080" "v100"
};
