//! Profiles as people type and save them, and the errors for their mistakes.

use serde_json::Value;

use crate::rig::*;

#[test]
fn mistakes_are_named_with_file_line_and_cause() {
    let rig = Rig::of(1, A6000);
    let mistakes = [
        (
            "allowed_device_name = ['x']",
            "unknown key `allowed_device_name`; the nearest valid key is `allowed_device_names`",
        ),
        (
            "min-memory = '1G'",
            "the nearest valid key is `min_total_memory`",
        ),
        ("device = 1", "a flag only"),
        ("ecc = 'maybe'", "ecc: expected true or false"),
        ("ecc = True", "lower case"),
        ("ecc: true", "equals sign"),
        (
            "allowed_device_names = [6000]",
            "expected text in \"quotes\", found a number",
        ),
        ("allowed_device_names = [“RTX A6000”]", "curly quotes"),
        ("allowed_device_names = []", "an empty list allows no GPU"),
        (
            "allowed_physical_gpu_indices = [-1]",
            "expected GPU indices",
        ),
        (
            "allowed_physical_gpu_indices = 5, 7",
            "a list goes in [brackets]",
        ),
        ("min_total_memory = '40,5GiB'", "has a comma"),
        ("min_total_memory = 44GiB", "text goes in \"quotes\""),
        ("cuda_version = 12.10", "write \"12.10\" in quotes"),
        ("cuda_version = '12,4'", "has a comma"),
        (
            "driver_version = ['>=560', '<570']",
            "for both bounds write \">=560, <570\"",
        ),
        ("```", "Markdown"),
        ("[profile]", "remove [profile]"),
        ("vendor = 'intel'", "not a vendor"),
        ("gpus = 0", "not a number of GPUs"),
        ("gpus = [1]", "expected a single value, found a list"),
        ("description = 'again'", "duplicate key"),
        (
            "env = { CUDA_VISIBLE_DEVICES = '1' }",
            "may not change CUDA_VISIBLE_DEVICES",
        ),
        ("env = { 'A=B' = '1' }", "not a variable name"),
        ("env = { A = \"\\u0000\" }", "NUL"),
        ("env = { ecc = true }", "move it above [env]"),
        (
            "unset_env = ['GPURUN_RUN_ID']",
            "may not change GPURUN_RUN_ID",
        ),
    ];
    for (line, cause) in mistakes {
        rig.write("p.toml", format!("# comment\ndescription = 'x'\n{line}\n"));
        rig.launch("-p p.toml")
            .refuses(125, "/p.toml:3: ")
            .says(cause);
    }
    rig.write("p.toml", "memory = '1G'\n\nallow_busy = true\n");
    rig.launch("-p p.toml")
        .refuses(125, "p.toml:3: memory and allow_busy conflict");
    rig.write("p.toml", b"\n# caf\xe9\n");
    rig.launch("-p p.toml").refuses(125, "line 2 is not UTF-8");
    rig.write("p.toml", b"e\0c\0c\0=\x001\0");
    rig.launch("-p p.toml").refuses(
        125,
        "p.toml: line 1 is not UTF-8 text; save the file as UTF-8",
    );
    assert!(rig.files("gpurun-reports").is_empty());
}

#[test]
fn of_several_mistakes_the_first_in_the_file_is_named() {
    let rig = Rig::of(1, A6000);
    rig.profile(
        "p",
        "vendor = 'intel'\necc = 'maybe'\n[env]\nGPURUN_X = 1\n",
    );
    rig.launch("-p p").refuses(125, "p.toml:1: vendor: ");
    rig.profile("p", "[env]\nZ = []\nA = []\n");
    rig.launch("-p p").refuses(125, "p.toml:2: env.Z: ");
}

/// The policy that a profile gives, without the hash of its bytes.
fn policy_from(rig: &Rig, bytes: &[u8]) -> Value {
    rig.write("p.toml", bytes);
    let mut policy = rig.launch("-p p.toml").report()["policy"].take();
    policy["sha256"].take();
    policy
}

#[test]
fn a_profile_as_people_save_it_means_the_same() {
    let rig = Rig::of(1, A6000);
    let clean = "allowed_device_names = [\"NVIDIA RTX A6000\"]\nallowed_physical_gpu_indices = [0]\nvendor = \"nvidia\"\n\
                 architecture = [\"8.6\"]\ndriver_version = \"550.54.15\"\ncuda_version = \"12.4\"\nmin_total_memory = \"44GiB\"\n";
    let typed = "allowed_device_names = ' NVIDIA RTX A6000 '\nallowed_physical_gpu_indices = '0'\nvendor = ' NVIDIA'\n\
                 architecture = 8.6\ndriver_version = 550.54.15 # as installed\ncuda_version = 12.4\nmin_total_memory = '44 g'";
    let expected = policy_from(&rig, clean.as_bytes());
    for saved in as_editors_save(clean)
        .into_iter()
        .chain(as_editors_save(typed))
        .chain([clean.replace('\n', "\r").into()])
    {
        assert_eq!(policy_from(&rig, &saved), expected);
    }
}

#[test]
fn profiles_have_limits_of_size_and_nesting() {
    let rig = Rig::of(1, A6000);
    rig.launch("-p /dev/zero")
        .refuses(125, "larger than the limit of 1 MiB");
    rig.write("p.toml", format!("gpus = {}", "[".repeat(1_000_000)));
    rig.launch("-p p.toml")
        .refuses(125, "p.toml:1: not valid TOML");
}

#[test]
fn a_variable_that_looks_like_a_profile_reaches_the_command_unchanged() {
    let rig = Rig::of(1, A6000);
    let lines = "first\ndriver_version = 535.104.05\nlast";
    rig.profile(
        "p",
        format!("driver_version = 550.54.15\n[env]\nCONFIG = \'\'\'{lines}\'\'\'\n"),
    );
    let run = rig.sh("gpurun -p p printenv CONFIG").ok();
    assert_eq!(run.stdout, format!("{lines}\n"));
}

#[test]
fn an_unquoted_version_is_a_rule_and_hides_no_mistake() {
    let rig = Rig::of(1, A6000);
    rig.profile("p", "driver_version = 535.104.05");
    rig.launch("-p p")
        .refuses(122, "is 550.54.15; wanted 535.104.05");
    let mistakes = [
        ("ecc = True", "lower case"),
        ("driver_version = '550'", "duplicate key"),
        ("cuda_version = 12.4.0 x", "text goes in \"quotes\""),
        ("gpus = 1.2.3", "text goes in \"quotes\""),
    ];
    for (line, cause) in mistakes {
        rig.profile("p", format!("driver_version = 550.54.15\n{line}\n"));
        rig.launch("-p p").refuses(125, "p.toml:2: ").says(cause);
    }
}
