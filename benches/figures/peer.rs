//! with-gpu, the fastest tool of this kind that is known to the project.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::rig::Rig;

/// The binary that $WITH_GPU names, or else one installed into the target folder.
pub fn with_gpu() -> String {
    std::env::var("WITH_GPU").unwrap_or_else(|_| {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("with-gpu");
        let mut install = Command::new("cargo");
        install
            .args([
                "install",
                "--quiet",
                "with-gpu",
                "--version",
                "0.6.0",
                "--root",
            ])
            .arg(&root);
        assert!(install.status().unwrap().success());
        root.join("bin/with-gpu").display().to_string()
    })
}

/// Builds `cuda/libcuda.so.1`, with every function that the binary looks up answering 100, "no device".
pub fn build_libcuda(rig: &Rig, binary: &str) {
    let bytes = std::fs::read(binary).unwrap();
    let words = bytes
        .split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')
        .filter_map(|word| str::from_utf8(word).ok());
    // Rust's strings abut, so a name may be the tail of a longer word.
    let tails = words.flat_map(|word| word.match_indices("cu").map(|(at, _)| &word[at..]));
    let names: BTreeSet<&str> = tails
        .filter(|name| name[2..].starts_with(char::is_uppercase) && name.len() < 70)
        .collect();
    rig.write(
        "cuda/cuda.c",
        names
            .iter()
            .map(|name| format!("int {name}(void) {{ return 100; }}\n"))
            .collect::<String>(),
    );
    rig.sh("cd cuda; cc -shared -fPIC -o libcuda.so.1 cuda.c; ln -s libcuda.so.1 libcuda.so")
        .ok();
}
