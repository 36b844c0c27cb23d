//! `run.libraries`: what a job really loaded, and how two runs are compared by it.

use serde_json::{Value, json};

use crate::rig::*;

/// Builds a library at `path`. `id` is its build id in hex, or `None` for a library without one.
fn build(rig: &Rig, path: impl AsRef<str>, id: Option<&str>) {
    let (path, id) = (
        path.as_ref(),
        id.map_or("none".into(), |id| format!("0x{id}")),
    );
    rig.write("library.c", "int answer(void) { return 42; }");
    rig.sh(&format!(
        "mkdir -p \"$(dirname '{path}')\"; cc -shared -fPIC -Wl,--build-id={id} -o '{path}' library.c"
    ))
    .ok();
}

/// A job's line that keeps `loader` running until the report has libraries. The loader ends with its input.
fn until_recorded(loader: &str) -> String {
    format!(
        "for try in $(seq 600); do grep -q build_id \"$GPURUN_REPORT\" && break; sleep 0.1; done | {loader}"
    )
}

/// Watches a script whose child loads `paths`, and returns the libraries of its report.
fn load(rig: &Rig, paths: &str, report: &str) -> Value {
    let job = until_recorded(&format!("LD_PRELOAD='{paths}' cat"));
    rig.watch(&format!("--report {report}"), &job).ok();
    let mut report = rig.json(report);
    assert_eq!(schema_errors(&report), None);
    report["run"]["libraries"].take()
}

#[test]
fn each_gpu_library_of_a_descendant_is_recorded_with_what_can_be_told_of_it() {
    let rig = Rig::of(1, A6000);
    let in_wheel = "nvidia/cudnn/lib/libcudnn.so.9";
    let files = [
        ("lib/libcublas.so.12.4.5.8".into(), Some("aa11")),
        ("lib/libcudart-d0da41ae.so.11.0".into(), Some("bb22")),
        (format!("site/{in_wheel}"), Some("cc33")),
        ("lib/libhsa-runtime64.so.1".into(), None),
        ("lib/libcudaish.so.1".to_owned(), Some("dd44")),
    ];
    files.iter().for_each(|(path, id)| build(&rig, path, *id));
    let size = rig.path(&files[2].0).metadata().unwrap().len();
    // An upgrade has left the older wheel's record behind.
    for (version, size) in [("9.1.0.70", size), ("9.0.0.312", size + 1)] {
        let record = format!("site/nvidia_cudnn_cu12-{version}.dist-info/RECORD");
        rig.write(&record, format!("{in_wheel},sha256=x,{size}\r\n"));
    }
    rig.sh("ln -s libcublas.so.12.4.5.8 lib/libcublas.so.12")
        .ok();
    let mut paths = files.clone().map(|(path, _)| path);
    paths[0] = "lib/libcublas.so.12".into();

    let path = |index: usize| rig.path(&files[index].0).canonicalize().unwrap();
    assert_eq!(
        load(&rig, &paths.join(":"), "r.json"),
        json!([
            {"name": "libcublas", "path": path(0), "version": "12.4.5.8", "build_id": "aa11"},
            {"name": "libcudart", "path": path(1), "version": null, "build_id": "bb22"},
            {"name": "libcudnn", "path": path(2), "version": "9.1.0.70", "build_id": "cc33"},
            {"name": "libhsa-runtime64", "path": path(3), "version": null, "build_id": null},
        ])
    );
    rig.sh("gpurun report show r.json")
        .prints("9.1.0.70 (build cc33)");
    rig.sh("gpurun report export --anonymize out r.json; cat out/reports/r.json")
        .prints("\"version\": \"9.1.0.70\"")
        .hides("site/nvidia");
}

#[test]
fn a_library_that_was_replaced_after_loading_does_not_get_the_new_file_s_build() {
    let rig = Rig::of(1, A6000);
    build(&rig, "lib/libnccl.so.2", Some("aa11"));
    build(&rig, "upgrade", Some("bb22"));
    // The file is replaced first, and then loaded through a descriptor that still has the old one.
    let loader = until_recorded("LD_PRELOAD=/proc/self/fd/7 cat");
    let job = format!("exec 7< lib/libnccl.so.2; mv upgrade lib/libnccl.so.2; {loader}");
    rig.watch("", &job).ok();
    let path = rig.path("lib/libnccl.so.2").canonicalize().unwrap();
    assert_eq!(
        rig.last_run()["libraries"],
        json!([{"name": "libnccl", "path": path, "version": null, "build_id": null}])
    );
}

#[test]
fn a_job_has_no_libraries_only_if_it_was_looked_at() {
    let rig = Rig::of(1, A6000);
    let until_known = "for try in $(seq 600); do grep -q 'libraries\": \\[' \"$GPURUN_REPORT\" && break; sleep 0.1; done";
    rig.watch("", until_known).ok();
    assert_eq!(rig.last_run()["libraries"], json!([]));
    rig.sh("gpurun --watch true").ok();
    assert_eq!(rig.last_run()["libraries"], Value::Null);
}

#[test]
fn runs_differ_only_if_both_loaded_one_library_in_different_builds() {
    let rig = Rig::of(1, A6000);
    let save = |file: &str, name: &str, version: Option<&str>, id: Option<&str>| {
        rig.sh("gpurun --watch true").ok();
        let mut report = rig.last_report();
        report["run"]["libraries"] =
            json!([{"name": name, "path": file, "version": version, "build_id": id}]);
        rig.write(file, report.to_string());
    };
    save("a.json", "libcudnn", Some("9.1.0"), Some("aa"));
    let cases = [
        (
            "libcudnn",
            Some("9.1.0"),
            Some("bb"),
            1,
            "run.libraries.libcudnn  9.1.0 (build aa) -> 9.1.0 (build bb)",
        ),
        (
            "libcudnn",
            Some("9.2.0"),
            None,
            1,
            "9.1.0 (build aa) -> 9.2.0",
        ),
        ("libcudnn", None, Some("aa"), 0, "policy, GPU libraries."),
        (
            "libcudnn",
            None,
            None,
            0,
            "the build of libcudnn (only in the first)",
        ),
        ("libnccl", None, Some("bb"), 0, "not seen -> build bb"),
    ];
    for (name, version, id, code, line) in cases {
        save("b.json", name, version, id);
        rig.sh("gpurun report diff a.json b.json")
            .exits(code)
            .prints(line);
        rig.sh("gpurun verify --same all a.json b.json").exits(code);
    }
}

#[test]
#[ignore = "needs python3, and two of NVIDIA's wheels under target/cuda-runtime, as .ci/run installs them"]
fn two_releases_of_nvidia_s_runtime_are_told_apart() {
    let rig = Rig::of(1, A6000);
    // The ids are those that `readelf -n` prints.
    for (version, id) in [
        ("12.1.105", "3130ac46e7fb8fe609e75651bc752b0ca5bde565"),
        ("12.4.127", "85e010b7ac7b489d670f700f82c0cbb42f2ee8ea"),
    ] {
        let wheel = format!(
            "{}/target/cuda-runtime/{version}",
            env!("CARGO_MANIFEST_DIR")
        );
        let file =
            std::fs::canonicalize(wheel + "/nvidia/cuda_runtime/lib/libcudart.so.12").unwrap();
        let python = format!(
            "python3 -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1]); sys.stdin.read()' '{}'",
            file.display()
        );
        rig.watch(
            &format!("--report {version}.json"),
            &until_recorded(&python),
        )
        .ok();
        assert_eq!(
            rig.json(&format!("{version}.json"))["run"]["libraries"],
            json!([{"name": "libcudart", "path": file, "version": version, "build_id": id}])
        );
    }
    rig.sh("gpurun report diff 12.1.105.json 12.4.127.json")
        .exits(1)
        .prints("12.1.105 (build 3130ac46e7fb) -> 12.4.127 (build 85e010b7ac7b)");
}
