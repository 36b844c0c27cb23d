//! Feeds each input to every parser, or to the one that FUZZ_PARSER names.
#![no_main]

use std::sync::LazyLock;

static ONLY: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("FUZZ_PARSER").ok());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let wanted = gpurun::fuzzing::PARSERS
        .iter()
        .filter(|(name, _)| ONLY.as_ref().is_none_or(|only| only == name));
    assert!(
        wanted.map(|(_, check)| check(bytes)).count() > 0,
        "FUZZ_PARSER names no parser"
    );
});
