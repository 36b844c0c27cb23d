//! Builds the stand-ins, once for each state of their sources.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpurun");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/standin");

/// The libraries have only their versioned names, as on a host without the development package.
const BUILDS: [(&str, &str, &str); 7] = [
    ("current/libnvidia-ml.so.1", "nvml.c", "-shared"),
    ("470/libnvidia-ml.so.1", "nvml.c", "-shared -DDRIVER=470"),
    ("430/libnvidia-ml.so.1", "nvml.c", "-shared -DDRIVER=430"),
    ("cuda/libcuda.so.1", "cuda.c", "-shared"),
    ("cuda/nvidia-smi", "cuda.c", "-DSMI"),
    ("system.so", "system.c", "-shared -ldl"),
    ("process", "process.c", ""),
];

/// A folder with the stand-ins, and `gpurun` itself.
pub fn tools() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let mut hasher = DefaultHasher::new();
        let read = |name: &str| fs::read(Path::new(SOURCES).join(name)).unwrap();
        (
            BINARY,
            read("machine.h"),
            BUILDS.map(|(name, source, flags)| (name, read(source), flags)),
        )
            .hash(&mut hasher);
        let folder =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("standin-{:x}", hasher.finish()));
        if !folder.exists() {
            let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            build(draft.path());
            // Another test process may have got there first, with the same result.
            let _ = fs::rename(draft.path(), &folder);
        }
        folder
    })
}

fn build(folder: &Path) {
    for (name, source, flags) in BUILDS {
        let output = folder.join(name);
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        cc.args(["-O1", "-fPIC", "-Wall", "-o"])
            .arg(&output)
            .arg(Path::new(SOURCES).join(source));
        let built = cc
            .args(flags.split_whitespace())
            .output()
            .expect("a C compiler");
        assert!(
            built.status.success(),
            "{}",
            String::from_utf8_lossy(&built.stderr)
        );
    }
    std::os::unix::fs::symlink(BINARY, folder.join("gpurun")).unwrap();
}
