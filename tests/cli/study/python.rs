//! `--provenance`: the packages of the command's Python.

use serde_json::json;

use super::*;

/// Prints what `importlib.metadata` shows a running script.
const ASK: &str = "
import importlib.metadata, json, re
found = reversed(list(importlib.metadata.distributions()))
print(json.dumps({re.sub('[_.]', '-', each.metadata['Name'].lower()): each.version for each in found}))
";

/// Builds the package `my-lib` with no network. Its console script `launcher` runs a script, as `torchrun` does.
const BACKEND: &str = r#"
import os, zipfile
def build_wheel(folder, *_, editable=False, **__):
    name = 'my_lib-0.3-py3-none-any.whl'
    with zipfile.ZipFile(os.path.join(folder, name), 'w') as wheel:
        info = 'my_lib-0.3.dist-info/'
        wheel.writestr(info + 'METADATA', 'Metadata-Version: 2.1\nName: My.Lib\nVersion: 0.3\n')
        wheel.writestr(info + 'WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
        wheel.writestr(info + 'entry_points.txt', '[console_scripts]\nlauncher = my_lib:main\n')
        wheel.writestr(info + 'RECORD', '')
        wheel.writestr('my_lib.pth', os.getcwd() + '\n') if editable else wheel.write('my_lib.py')
    return name
def build_editable(folder, *_, **__):
    return build_wheel(folder, editable=True)
"#;

fn with_project() -> Rig {
    let rig = Rig::of(1, A6000);
    rig.write("ask.py", ASK);
    rig.write("lib/backend.py", BACKEND);
    rig.write(
        "lib/my_lib.py",
        "import sys\ndef main(): exec(open(sys.argv[1]).read(), {})\n",
    );
    rig.write(
        "lib/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
    );
    rig
}

/// Launches `BEFORE -- COMMAND`, and returns the report's packages if they are what the command saw.
#[track_caller]
fn agreed(rig: &Rig, line: &str) -> Value {
    let (before, command) = line.split_once("-- ").unwrap();
    let seen = rig.sh(&format!("{before} gpurun --provenance -- {command} ask.py"));
    let recorded = rig.last_report()["software"]["python_packages"].take();
    assert_eq!(recorded, seen.ok().json(), "{line}");
    recorded
}

#[test]
#[ignore = "needs python3 with venv"]
fn packages_are_those_that_the_command_imports() {
    let rig = with_project();
    rig.sh("python3 -m venv venv && venv/bin/pip install -q --no-index -e ./lib")
        .ok();
    assert_eq!(agreed(&rig, "-- venv/bin/python")["my-lib"], "0.3");
    assert_eq!(
        agreed(&rig, "PATH=$PWD/venv/bin:$PATH -- launcher")["my-lib"],
        "0.3"
    );
    rig.script(
        "shims/python",
        "#!/usr/bin/env bash\nexec venv/bin/python \"$@\"\n",
    );
    assert_eq!(agreed(&rig, "-- shims/python")["my-lib"], "0.3");

    rig.write(
        "extra/my.lib.egg-info/PKG-INFO",
        "Name: My.Lib\r\nVersion: 0.4\r\n",
    );
    for (flags, version) in [("-u", "0.4"), ("-W ignore -uI", "0.3"), ("-E", "0.3")] {
        let packages = agreed(
            &rig,
            &format!("PYTHONPATH=extra -- venv/bin/python {flags}"),
        );
        assert_eq!(packages["my-lib"], version, "{flags}");
    }
    assert!(agreed(&rig, "PYTHONPATH=extra -- /usr/bin/python3")["my-lib"].is_string());
}

#[test]
#[ignore = "needs uv"]
fn what_uv_lays_over_an_environment_is_there() {
    let rig = with_project();
    rig.sh("cd lib; python3 -c 'import backend; backend.build_wheel(\"..\")'")
        .ok();
    let uv = "uv run -q --offline --no-project --python /usr/bin/python3";
    assert!(agreed(&rig, &format!("{uv} -- python"))["my-lib"].is_null());
    let with = format!("{uv} --with my_lib-0.3-py3-none-any.whl -- python");
    assert_eq!(agreed(&rig, &with)["my-lib"], "0.3");
}

#[test]
#[ignore = "needs GPURUN_TEST_CONDA, a conda environment with python and six"]
fn a_conda_environment_has_its_own_packages() {
    let prefix = std::env::var("GPURUN_TEST_CONDA").unwrap();
    let packages = agreed(
        &with_project(),
        &format!("PATH={prefix}/bin:$PATH -- python"),
    );
    assert!(packages["six"].is_string());
}

#[test]
#[ignore = "needs python3 with venv"]
fn leftovers_are_no_packages_and_the_users_files_are_not_run() {
    let rig = Rig::of(1, A6000);
    rig.sh("python3 -m venv --without-pip venv").ok();
    for (folder, version) in [
        ("torch-2.5", "2.5"),
        ("torch-2.3", "2.3"),
        ("~orch-2.4", "2.4"),
    ] {
        let metadata = format!("Name: torch\nVersion: {version}\n");
        rig.write(&format!("site/{folder}.dist-info/METADATA"), metadata);
    }
    rig.sh("touch -d 2001-01-01 site/torch-2.3.dist-info; mkdir site/gone-1.dist-info")
        .ok();
    rig.write("site/sitecustomize.py", "print('hello', end='')");
    rig.write("json.py", "raise SystemExit(1)");
    rig.sh("PYTHONPATH=site gpurun --provenance venv/bin/python -c pass")
        .ok();
    let packages = rig.last_report()["software"]["python_packages"].take();
    assert_eq!(packages, json!({"torch": "2.5"}));
}

/// A `python` that does `on_question` when gpurun asks it, and otherwise nothing.
fn with_python(on_question: &str) -> Rig {
    let rig = Rig::of(1, A6000);
    let script = format!("#!/bin/sh\nif [ \"$1\" = -B ]; then {on_question}; fi\n");
    rig.script("bin/python", &script);
    rig
}

#[test]
fn an_interpreter_that_fails_or_hangs_costs_only_the_packages() {
    for (on_question, why) in [
        (
            "echo 'ImportError: old' >&2; exit 1",
            "Python said: ImportError: old",
        ),
        ("echo hello", "Python said: nothing"),
        ("exec sleep 600", "Python took longer than 5s"),
    ] {
        let rig = with_python(on_question);
        rig.sh("gpurun --provenance --watch bin/python")
            .ok()
            .says(why);
        let report = rig.last_report();
        assert_eq!(report["software"]["python_packages"], Value::Null);
        assert!(report["software"]["executable"].is_string());
        assert_eq!(report["run"]["left_running"], json!([]));
    }
}

#[test]
fn only_a_real_launch_of_what_is_plainly_python_asks() {
    let rig = with_python("touch asked; echo []");
    rig.script("python3-job", "#!/bin/sh\necho ran >> runs; bin/python\n");
    rig.sh("gpurun --provenance --dry-run bin/python && gpurun --provenance ./python3-job")
        .ok();
    assert_eq!(
        rig.last_report()["software"]["python_packages"],
        Value::Null
    );
    assert_eq!(rig.read("runs"), "ran\n");
    assert!(!rig.path("asked").exists());

    let python = rig.path("bin/python").display().to_string();
    for start in [
        format!("#!{python} -u\n"),
        "#!/usr/bin/env -S python -u\n".into(),
        format!("#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"),
    ] {
        rig.script("tool", &start);
        rig.sh("PATH=$PWD/bin:$PATH gpurun --provenance ./tool")
            .ok();
        assert_eq!(
            rig.last_report()["software"]["python_packages"],
            json!({}),
            "{start}"
        );
    }
}

#[test]
fn the_memory_of_git_and_python_is_not_the_jobs() {
    let use_memory = "dd if=/dev/zero of=/dev/null bs=200M count=1 2> /dev/null";
    let rig = with_python(&format!("{use_memory} && echo []"));
    rig.script("bin/git", &format!("#!/bin/sh\n{use_memory} && exit 1"));
    rig.sh("PATH=$PWD/bin:$PATH gpurun --provenance --watch python")
        .ok()
        .says("no commit yet");
    let report = rig.last_report();
    assert_eq!(report["software"]["python_packages"], json!({}));
    assert!(report["run"]["peak_rss_mib"].as_u64().unwrap() < 100);
}
