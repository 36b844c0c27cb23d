//! What well-known programs do with the command that they run, and the cure where that is harmful.

use super::arguments::Options::{self, Switches, Valued};
use super::arguments::{Arguments, is_among};
use crate::gpu::masks::{self, CUDA};
use crate::os::Changes;
use crate::text::join;

pub struct Program {
    /// Its file names, and then those of each subcommand. Spaces separate the alternatives.
    pub names: &'static [&'static str],
    pub options: Options,
    pub effect: fn(&Arguments) -> Effect,
    pub then: Then,
    /// A daemon starts its work, which is thus outside the command's process tree and its cgroup.
    pub through_daemon: bool,
    /// It changes the user, which a confined process cannot.
    pub is_setuid: bool,
    /// `{}` stands for the program's name.
    pub cure: &'static str,
}

pub enum Effect {
    /// The work starts on another host, in another job, or outside the claim.
    Elsewhere,
    /// What it does to the masks. A value that a shell has yet to expand is as it was typed.
    Sets(Changes),
}

/// What follows a program's options.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    /// Nothing that can be judged.
    Nothing,
    /// A command, after this many operands.
    Command(usize),
    /// A module's name, if there was a `-m`.
    Module,
    /// A script, if there was a `-c`.
    Script,
}

pub const INSIDE: &str = "gpurun belongs inside it: {} ... gpurun -- COMMAND";
const IN_FRONT_OF_SERVER: &str = "it is only a client: put gpurun in front of its server instead";
pub const LEAVE_OUT: &str =
    "leave that out, and choose the GPUs with gpurun --gpus N or --device ID";
const HAND_TO_DOCKER: &str = r#"keep it in the foreground, and hand the GPUs on: gpurun -- sh -c 'exec docker run --gpus "\"device=$GPURUN_UUIDS\"" ...'"#;

const DOCKER_SWITCHES: &str = "-d --detach -i --interactive -t --tty -P --publish-all -q --quiet \
    -D --debug --rm --init --privileged --read-only";

/// It runs the rest of its line as it is.
const fn wrapper(names: &'static [&'static str], options: Options, operands: usize) -> Program {
    Program {
        names,
        options,
        effect: |_| harmless(),
        then: Then::Command(operands),
        through_daemon: false,
        is_setuid: false,
        cure: "",
    }
}

/// Its work always starts elsewhere.
const fn client(names: &'static [&'static str], cure: &'static str) -> Program {
    Program {
        names,
        options: Switches(""),
        effect: |_| Effect::Elsewhere,
        then: Then::Nothing,
        through_daemon: true,
        is_setuid: false,
        cure,
    }
}

const fn launcher(
    names: &'static [&'static str],
    options: Options,
    effect: fn(&Arguments) -> Effect,
    cure: &'static str,
) -> Program {
    Program {
        names,
        options,
        effect,
        then: Then::Nothing,
        through_daemon: false,
        is_setuid: false,
        cure,
    }
}

/// It also stands for the assignments with which a shell's command can start.
pub const ENV: Program = Program {
    effect: env,
    cure: "leave that out, or hand the masks on: gpurun -- sh -c 'exec env -i $(env | grep -e _VISIBLE_DEVICES= -e ^CUDA_DEVICE_ORDER=) ...'",
    ..wrapper(
        &["env"],
        Valued("-u --unset -C --chdir -S --split-string"),
        0,
    )
};

#[rustfmt::skip]
pub static PROGRAMS: &[Program] = &[
    wrapper(&["nohup exec setsid"], Valued(""), 0),
    wrapper(&["nice"], Valued("-n --adjustment"), 0),
    wrapper(&["ionice"], Valued("-c --class -n --classdata"), 0),
    wrapper(&["time"], Valued("-f --format -o --output"), 0),
    wrapper(&["stdbuf"], Valued("-i -o -e"), 0),
    wrapper(&["timeout"], Valued("-s --signal -k --kill-after"), 1),
    wrapper(&["taskset chrt"], Valued(""), 1),
    wrapper(&["numactl"], Switches("-l --localalloc -a --all -b --balancing"), 0),
    wrapper(&["uv poetry pixi", "run"], Switches("-q --no-sync --frozen --locked --no-project --active"), 0),
    wrapper(&["conda mamba micromamba", "run"], Valued("-n --name -p --prefix --cwd"), 0),
    Program { then: Then::Module, ..wrapper(&["python python3"], Valued("-c -W -X"), 0) },
    Program { then: Then::Script, ..wrapper(&["sh bash dash zsh ksh"], Valued("-o -O"), 0) },

    client(&["srun sbatch qsub qrsh bsub condor_submit ssh tmux byobu"], INSIDE),
    client(&["flux", "run submit batch"], INSIDE),
    client(&["kubectl", "run exec apply create"], INSIDE),
    client(&["ray", "submit exec"], INSIDE),
    client(&["ray", "job", "submit"], "give Ray its GPUs where it starts: gpurun -- ray start --head --block"),
    client(&["docker podman nerdctl", "exec start"], INSIDE),
    client(&["ollama", "run"], IN_FRONT_OF_SERVER),
    client(&["vllm", "chat complete"], IN_FRONT_OF_SERVER),
    client(&["vllm", "bench", "serve"], IN_FRONT_OF_SERVER),
    client(&["sglang.bench_serving"], IN_FRONT_OF_SERVER),
    Program { effect: |it| elsewhere_unless(it.has("--block")), ..client(&["ray", "start"], "add --block, which keeps Ray in the foreground") },
    // With -D -m it does not fork.
    Program { effect: |it| elsewhere_unless(it.has("-D") && it.has("-m")), options: Valued("-S -c"), ..client(&["screen"], INSIDE) },
    Program { effect: |it| elsewhere_unless(it.has("--scope")), ..client(&["systemd-run"], INSIDE) },
    // salloc runs its command where it is, but with the variables of a job that is somewhere else.
    client(&["salloc"], "gpurun belongs inside it: salloc ... srun gpurun -- COMMAND"),

    ENV,
    Program { effect: sudo, is_setuid: true, cure: "write sudo --preserve-env=CUDA_VISIBLE_DEVICES,CUDA_DEVICE_ORDER,ROCR_VISIBLE_DEVICES,HIP_VISIBLE_DEVICES",
        ..wrapper(&["sudo sudo-rs"], Valued("-u --user -g --group -D --chdir -p --prompt"), 0) },
    Program { effect: run0, cure: INSIDE, through_daemon: true,
        ..wrapper(&["run0"], Valued("-u --user -g --group -D --chdir --setenv"), 0) },
    Program { effect: |_| drops_all(), is_setuid: true, cure: INSIDE, ..wrapper(&["doas pkexec"], Valued("-u --user"), 0) },
    Program { is_setuid: true, ..launcher(&["su runuser"], Valued("-c --command -u --user -s --shell -w --whitelist-environment"), su, INSIDE) },

    Program { through_daemon: true, ..launcher(&["docker nerdctl", "run"], Switches(DOCKER_SWITCHES), docker, HAND_TO_DOCKER) },
    Program { through_daemon: true, ..launcher(&["docker", "container", "run"], Switches(DOCKER_SWITCHES), docker, HAND_TO_DOCKER) },
    Program { through_daemon: true, ..launcher(&["docker", "compose", "up run"], Switches(DOCKER_SWITCHES), compose, INSIDE) },
    Program { through_daemon: true, ..launcher(&["podman", "run"], Switches(DOCKER_SWITCHES), docker, INSIDE) },
    launcher(&["apptainer", "exec run shell"], Switches(APPTAINER_SWITCHES), apptainer,
        "leave its variables as they are or, on NVIDIA, hand the GPUs on: gpurun -- sh -c 'APPTAINERENV_CUDA_VISIBLE_DEVICES=$GPURUN_UUIDS exec apptainer ...'"),
    launcher(&["singularity", "exec run shell"], Switches(APPTAINER_SWITCHES), apptainer,
        "leave its variables as they are or, on NVIDIA, hand the GPUs on: gpurun -- sh -c 'SINGULARITYENV_CUDA_VISIBLE_DEVICES=$GPURUN_UUIDS exec singularity ...'"),

    launcher(&["deepspeed ds deepspeed.launcher.runner"], Switches(DEEPSPEED_SWITCHES), deepspeed, LEAVE_OUT),
    launcher(&["accelerate", "launch"], Switches(ACCELERATE_SWITCHES), accelerate, LEAVE_OUT),
    launcher(&["accelerate-launch accelerate.commands.launch"], Switches(ACCELERATE_SWITCHES), accelerate, LEAVE_OUT),
];

const APPTAINER_SWITCHES: &str = "-e --cleanenv -c --contain -C --containall --compat --nv --rocm \
    -f --fakeroot -w --writable --writable-tmpfs --no-home -q --quiet -s --silent";
const DEEPSPEED_SWITCHES: &str = "--module --no_python --no_local_rank --no_ssh --no_ssh_check --force_multi --bind_cores_to_rank";
const ACCELERATE_SWITCHES: &str =
    "-m --module --no_python -q --quiet --cpu --multi_gpu --use_deepspeed --use_fsdp --debug";

fn harmless() -> Effect {
    Effect::Sets(Changes::default())
}

fn elsewhere_unless(stays: bool) -> Effect {
    if stays { harmless() } else { Effect::Elsewhere }
}

fn drops_all() -> Effect {
    Effect::Sets(dropping(|_| true))
}

fn dropping(is_dropped: impl Fn(&str) -> bool) -> Changes {
    let mut changes = Changes::default();
    for mask in masks::all().filter(|mask| is_dropped(mask)) {
        changes.put(mask, None);
    }
    changes
}

/// Drops every mask that is in none of these lists, whose names are separated by commas.
fn keeping<'a>(lists: impl Iterator<Item = &'a str>) -> Changes {
    let kept: Vec<&str> = lists.flat_map(|list| list.split(',')).collect();
    dropping(|mask| !kept.contains(&mask))
}

fn assigning<'a>(
    mut changes: Changes,
    assignments: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Effect {
    for (name, value) in assignments {
        if masks::all().any(|mask| mask == name) {
            changes.set(name, value);
        }
    }
    Effect::Sets(changes)
}

fn env(it: &Arguments) -> Effect {
    let is_emptied = it.has("- -i --ignore-environment");
    let dropped = dropping(|mask| is_emptied || it.values("-u --unset").any(|name| name == mask));
    assigning(dropped, it.assignments.clone())
}

/// A bare `-E` keeps nothing for certain, since sudo-rs ignores it.
fn sudo(it: &Arguments) -> Effect {
    assigning(keeping(it.values("--preserve-env")), it.assignments.clone())
}

fn run0(it: &Arguments) -> Effect {
    let assignments = it.values("--setenv").filter_map(|it| it.split_once('='));
    assigning(keeping(it.values("--setenv")), assignments)
}

fn su(it: &Arguments) -> Effect {
    match it.has("- -l --login") {
        true => Effect::Sets(keeping(it.values("-w --whitelist-environment"))),
        false => harmless(),
    }
}

fn docker(it: &Arguments) -> Effect {
    match it.has("-d --detach") {
        true => Effect::Elsewhere,
        false => drops_all(),
    }
}

/// Its file may read `GPURUN_UUIDS`, so only leaving the claim is certain.
fn compose(it: &Arguments) -> Effect {
    elsewhere_unless(!it.has("-d --detach"))
}

fn apptainer(it: &Arguments) -> Effect {
    let is_cleaned = it.has("-e --cleanenv -C --containall --compat");
    let assignments = it.values("--env").filter_map(|it| it.split_once('='));
    assigning(dropping(|_| is_cleaned), assignments)
}

/// With any of these options it discards the mask, and counts from the host's first GPU.
fn deepspeed(it: &Arguments) -> Effect {
    let count = it.values("--num_gpus --num_accelerators").last();
    let mask = if let Some(hosts) = it.values("-i --include").last() {
        hosts.strip_prefix("localhost:").map(String::from)
    } else if let Some(count) = count.filter(|count| !is_among(count, "0 -1")) {
        count.parse::<u8>().ok().map(|count| join(0..count, ","))
    } else if it.has("-e --exclude") {
        None
    } else {
        return harmless();
    };
    let assignment = mask.as_deref().map(|mask| (CUDA, mask));
    assigning(dropping(|mask| mask == CUDA), assignment)
}

fn accelerate(it: &Arguments) -> Effect {
    let ids = it.values("--gpu_ids --gpu-ids").last();
    let assignment = ids.filter(|&ids| ids != "all").map(|ids| (CUDA, ids));
    assigning(Changes::default(), assignment)
}
