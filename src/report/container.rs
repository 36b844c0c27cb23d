//! The container that gpurun runs in, as far as its runtime tells those inside.

use std::path::Path;

use super::Container;
use super::provenance::setting;
use crate::os::Environment;
use crate::os::files::read_attribute;

/// `root` is the top of the file system. Docker comes last, since an image that was exported from
/// it keeps its mark under any other runtime.
pub fn find(root: &Path, env: &Environment) -> Option<Container> {
    let read = |path: &str| read_attribute(&root.join(path)).ok();
    // The variables alone would not do: a job that is submitted from a container inherits them.
    let (runtime, image) = if root.join(".singularity.d").exists() {
        // Apptainer sets both variables, and Singularity only its own.
        let apptainer = env.first_of(&["APPTAINER_CONTAINER"]);
        let (runtime, path) = match (apptainer, env.first_of(&["SINGULARITY_CONTAINER"])) {
            (None, Some(path)) => ("singularity", Some(path)),
            (path, _) => ("apptainer", path),
        };
        let labels = read(".singularity.d/labels.json").unwrap_or_default();
        (runtime, path.map(|path| with_build_date(path, &labels)))
    } else if read("proc/self/mountinfo").is_some_and(|mounts| has_enroots_lock(&mounts)) {
        ("enroot", None)
    } else if let Some(description) = read("run/.containerenv") {
        ("podman", podman_image(&description))
    } else if root.join(".dockerenv").exists() {
        ("docker", None)
    } else {
        return None;
    };
    Some(Container {
        runtime: runtime.into(),
        image,
    })
}

/// The date tells two builds at one path apart. Apptainer can be told to leave out the first label.
fn with_build_date(path: String, labels: &str) -> String {
    let labels: serde_json::Value = serde_json::from_str(labels).unwrap_or_default();
    let names = [
        "org.label-schema.build-date",
        "org.opencontainers.image.created",
    ];
    match names.into_iter().find_map(|name| labels[name].as_str()) {
        Some(date) => format!("{path} ({date})"),
        None => path,
    }
}

/// Enroot sets no variable inside, but it mounts the image's lock file over itself.
fn has_enroots_lock(mounts: &str) -> bool {
    let mut mount_points = mounts.lines().map(|line| line.split(' ').nth(4));
    mount_points.any(|point| point == Some("/.lock"))
}

/// Podman names it only in a privileged container. The id tells two builds of one tag apart.
fn podman_image(description: &str) -> Option<String> {
    let value = |key| {
        let value = setting(description, key, '=')?.trim_matches('"');
        Some(value).filter(|value| !value.is_empty())
    };
    Some(format!("{} ({})", value("image")?, value("imageid")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_is_told_by_its_own_mark() {
        let root = tempfile::tempdir().unwrap();
        let env: Environment = [("SINGULARITY_CONTAINER", "/a.sif")].into_iter().collect();
        assert_eq!(find(root.path(), &env), None);
        let privileged = "engine=\"podman-5.4.2\"\nimage=\"lab/torch:2\"\nimageid=\"ab12\"\n";
        let mounts = "90 81 8:1 /enroot/torch/.lock /.lock ro,nosuid - ext4 /dev/sda1 rw\n";
        for (file, text, runtime, image) in [
            (".dockerenv", "", "docker", None),
            ("run/.containerenv", "", "podman", None),
            (
                "run/.containerenv",
                privileged,
                "podman",
                Some("lab/torch:2 (ab12)"),
            ),
            ("proc/self/mountinfo", mounts, "enroot", None),
            (
                ".singularity.d/runscript",
                "",
                "singularity",
                Some("/a.sif"),
            ),
            (
                ".singularity.d/labels.json",
                r#"{"org.label-schema.build-date": "Monday_4_January_2027_9:30:0_UTC"}"#,
                "singularity",
                Some("/a.sif (Monday_4_January_2027_9:30:0_UTC)"),
            ),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            let found = find(root.path(), &env).unwrap();
            assert_eq!((&*found.runtime, found.image.as_deref()), (runtime, image));
        }
    }
}
