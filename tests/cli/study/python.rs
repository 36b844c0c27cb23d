//! `--provenance`: the packages of the command's Python.

use serde_json::json;

use super::*;

fn packages(rig: &Rig, line: &str) -> Value {
    let (variables, command) = line.split_once("-- ").unwrap();
    let launch = format!("{variables} gpurun --provenance --dry-run -- {command}");
    rig.sh(&launch).ok().json()["software"]["python_packages"].take()
}

/// An installation under `base`, and a virtual environment on it. Its interpreter is never started.
fn installed() -> Rig {
    let rig = Rig::of(1, A6000);
    rig.script("base/bin/python3.12", "not a program");
    let folders = "base/lib/python3.12/site-packages/numpy-1.26.4.dist-info \
        base/lib/python3.11/site-packages/stale-1.dist-info \
        home/.local/lib/python3.12/site-packages/numpy-2.1.0.dist-info \
        venv/lib/python3.12/site-packages/torch-2.5.1+cu124.dist-info \
        venv/lib/python3.12/site-packages/~orch-2.4.0.dist-info \
        venv/lib/python3.12/site-packages/Flash_Attn-2.7-py3.12.egg-info venv/bin";
    rig.sh(&format!(
        "mkdir -p {folders}; ln -s ../../base/bin/python3.12 venv/bin/python"
    ))
    .ok();
    rig.write(
        "extra/my.lib.egg-info/PKG-INFO",
        "Name: My.Lib\r\nVersion: 0.3\r\n",
    );
    set_venv(&rig, false);
    rig
}

fn set_venv(rig: &Rig, shares_base: bool) {
    let home = rig.path("base/bin").display().to_string();
    rig.write(
        "venv/pyvenv.cfg",
        format!("home = {home}\ninclude-system-site-packages = {shares_base}\n"),
    );
}

#[test]
fn packages_are_those_that_the_interpreter_would_find_first() {
    let rig = installed();
    let own = json!({"flash-attn": "2.7", "torch": "2.5.1+cu124"});
    assert_eq!(packages(&rig, "PATH=venv/bin:$PATH -- python"), own);
    assert_eq!(
        packages(&rig, "PYTHONPATH=extra -- venv/bin/python")["my-lib"],
        "0.3"
    );
    assert_eq!(
        packages(&rig, "-- base/bin/python3.12"),
        json!({"numpy": "2.1.0"})
    );
    set_venv(&rig, true);
    assert_eq!(
        packages(&rig, "PYTHONNOUSERSITE=1 -- venv/bin/python")["numpy"],
        "1.26.4"
    );
}

#[test]
fn a_script_leads_to_its_interpreter_and_anything_else_to_null() {
    let rig = installed();
    let python = rig.path("venv/bin/python").display().to_string();
    let scripts = [
        (format!("#!{python} -u\n"), json!("2.7")),
        ("#!/usr/bin/env -S python -u\n".into(), json!("2.7")),
        (
            format!("#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"),
            json!("2.7"),
        ),
        ("#!/bin/sh\npython train.py\n".into(), Value::Null),
    ];
    for (script, version) in scripts {
        rig.script("tool", &script);
        assert_eq!(
            packages(&rig, "PATH=$PWD/venv/bin:$PATH -- ./tool")["flash-attn"],
            version,
            "{script}"
        );
    }
    rig.script(
        "base/shims/python",
        "#!/usr/bin/env sh\nexec pyenv exec python\n",
    );
    assert_eq!(packages(&rig, "-- base/shims/python"), Value::Null);
}

#[test]
#[ignore = "needs python3 with venv"]
fn a_real_environment_is_read_as_python_reads_it() {
    let rig = Rig::of(1, A6000);
    rig.sh("python3 -m venv own && python3 -m venv --copies --without-pip --system-site-packages shared").ok();
    let script = "
import importlib.metadata, json, re
found = reversed(list(importlib.metadata.distributions()))
print(json.dumps({re.sub('[_.]', '-', each.metadata['Name'].lower()): each.version for each in found}))
";
    rig.write("ask.py", script);
    for python in ["own/bin/python", "shared/bin/python3"] {
        let expected = rig.sh(&format!("{python} ask.py")).ok().json();
        assert_eq!(
            packages(&rig, &format!("-- {python}")),
            expected,
            "{python}"
        );
    }
    assert!(packages(&rig, "PATH=$PWD/own/bin:$PATH -- pip")["pip"].is_string());
}
