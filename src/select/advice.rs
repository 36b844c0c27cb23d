//! What a refusal can tell the user to try: its words, and the change to the request that it means.

use std::fmt;

use super::{Context, Doubt};
use crate::environment::RESTORE_MASK;
use crate::gpu::{DeviceId, FaultKind, Platform, Size, Vendor};
use crate::policy::{Count, NamePattern, ProgramPattern, VisibleAs, builtin};
use crate::text::{join, or_unknown, printable};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Advice {
    // Changes to the request or its rules. Each is offered only after it has been tried out.
    TakeThoseThatQualify(usize),
    TakeUpTo(usize),
    TakeOneInstance,
    LessMemory(Size),
    LessCombinedMemory(Size),
    CombineMemory(Size),
    MemoryOnOneGpu(Size),
    DropMemory,
    VisibleAsAuto,
    WidenName(NamePattern),
    /// A built-in profile, in place of a `--model` that is all but its name.
    UseProfile(&'static str),
    /// Each GPU's label and UUID.
    UseOtherIds(Vec<(String, Option<String>)>),
    NameDisplayAdapter(String),
    /// What the smallest occupant is called.
    ShareWith(String),
    IgnoreProcesses(Vec<ProgramPattern>),

    // For a GPU that is busy. These follow "try".
    Wait,
    WaitLonger,
    DropDryRun,
    RankTriesLater,
    OneGpuEach,
    ShareAmongRanks,
    /// The variable that gave the local rank, and that rank.
    CheckRank(String, u32),

    // Things to do outside the request.
    FallBack {
        has_rules: bool,
    },
    Simulate,
    UnsetMask,
    RestoreMask,
    /// The scheduler's own way to ask for a GPU.
    AskScheduler(&'static str),
    AskSchedulerForOthers,
    SettleDoubt(Doubt),
    BindGpus,
    ExposeDevices,
    NodeLacksGpus,
    UseVendor(Vendor),
    NameByUuid,
    RunWithoutGpurun(Platform),
    CheckFabric,
    RaiseTimeout,
    AskForReset,
    TellAdministrator,
    /// The host file's path.
    AskAboutWithheld(String),
    OfDriver(String),
    LookAround,
}

impl Advice {
    /// For a broken GPU.
    pub fn repair(kind: Option<FaultKind>) -> Self {
        match kind {
            Some(FaultKind::FabricNotReady) => Self::CheckFabric,
            Some(FaultKind::Hung) => Self::RaiseTimeout,
            Some(FaultKind::NeedsReset) => Self::AskForReset,
            _ => Self::TellAdministrator,
        }
    }

    /// The context of the launch that follows this advice. `None` if the advice is not about it.
    pub fn followed(&self, context: &Context) -> Option<Context> {
        let mut followed = context.clone();
        let policy = &mut followed.policy;
        let request = &mut policy.request;
        match self {
            Self::TakeThoseThatQualify(count) => {
                request.gpus = Some(Count::Between(*count, *count))
            }
            Self::TakeUpTo(most) => request.gpus = Some(Count::Between(1, *most)),
            Self::TakeOneInstance => request.gpus = Some(Count::ONE),
            Self::LessMemory(size) => request.memory = Some(*size),
            Self::LessCombinedMemory(size) => request.combined_memory = Some(*size),
            Self::CombineMemory(size) => {
                request.memory = None;
                request.combined_memory = Some(*size);
            }
            Self::MemoryOnOneGpu(size) => {
                request.combined_memory = None;
                request.memory = Some(*size);
            }
            Self::DropMemory => {
                request.memory = None;
                request.combined_memory = None;
            }
            Self::VisibleAsAuto => request.visible_as = Some(VisibleAs::Auto),
            Self::WidenName(narrow) => {
                let rules = &mut policy.rules;
                let names = rules.allowed_device_names.iter_mut().flatten();
                for pattern in names
                    .chain(&mut rules.models)
                    .filter(|name| *name == narrow)
                {
                    *pattern = format!("* {narrow}").parse().ok()?;
                }
            }
            Self::UseProfile(name) => policy.rules = builtin::rules_of(name)?,
            Self::UseOtherIds(gpus) => request.device = Some(devices(&gpus.first()?.0)?),
            Self::NameDisplayAdapter(label) => request.device = Some(devices(label)?),
            Self::ShareWith(_) => request.memory = Some(Size(1)),
            Self::IgnoreProcesses(names) => {
                let ignored = request.ignore_processes.get_or_insert_default();
                ignored.extend_from_slice(names);
            }
            _ => return None,
        }
        // Given as flags, its keys must not conflict with each other or with the rules.
        let as_flags = policy
            .clone()
            .with_flags(policy.request.clone(), policy.rules.models.clone());
        as_flags.is_ok().then_some(followed)
    }
}

fn devices(label: &str) -> Option<Vec<DeviceId>> {
    Some(vec![label.parse().ok()?])
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::TakeThoseThatQualify(count) => {
                &format!("to take only those that do, add --gpus {count}")
            }
            Self::TakeUpTo(most) => &format!("write --gpus 1-{most} to take as many as are free"),
            Self::TakeOneInstance => {
                "ask for one with --gpus 1, or give each process its own with --per-rank"
            }
            Self::LessMemory(size) => {
                &format!("ask for less: --memory {size} is about the most here")
            }
            Self::LessCombinedMemory(size) => {
                &format!("ask for less: --combined-memory {size} is about the most here")
            }
            Self::CombineMemory(size) => {
                &format!("to spread it over several GPUs, write --combined-memory {size} instead")
            }
            Self::MemoryOnOneGpu(size) => {
                &format!("to book it on one GPU, write --memory {size} instead")
            }
            Self::DropMemory => "to take a whole GPU, ask for no amount of memory",
            Self::VisibleAsAuto => "try --visible-as auto",
            Self::WidenName(pattern) => &printable(&format!(
                "a name must match whole; if that is the card you mean, write '* {pattern}'"
            )),
            Self::UseProfile(name) => {
                &format!("{name} is a profile: write -p {name} instead of --model")
            }
            Self::UseOtherIds(gpus) => {
                let lines = gpus
                    .iter()
                    .map(|(label, uuid)| format!("\n  {label}  {}", or_unknown(uuid.as_ref())));
                &format!("ids that would work:{}", join(lines, ""))
            }
            Self::NameDisplayAdapter(label) => {
                &format!("to run on the display adapter, add --device {label}")
            }
            Self::ShareWith(occupant) => &format!("--memory SIZE to fit beside {occupant}"),
            Self::IgnoreProcesses(names) => &printable(&format!(
                "--ignore-processes {} if that is no job",
                join(names, ",")
            )),

            Self::Wait => "--wait to queue",
            Self::WaitLonger => "a longer --wait",
            Self::DropDryRun => "without --dry-run, to queue",
            Self::RankTriesLater => "again later (--per-rank never waits)",
            Self::OneGpuEach => {
                "--gpus 1 on each launch, since in a job the default is all its GPUs"
            }
            Self::ShareAmongRanks => "--per-rank or --gpus all, if ranks are meant to share",
            Self::CheckRank(variable, rank) => &format!(
                "with {variable} unset if it was only inherited: the holder has {variable}={rank} too"
            ),

            Self::FallBack { has_rules: false } => "to run without a GPU, add --fallback",
            Self::FallBack { has_rules: true } => {
                "to run without a GPU, put fallback = true in the profile (--fallback is for profiles without rules)"
            }
            Self::Simulate => "to try gpurun on made-up GPUs, add --simulate lab",
            Self::UnsetMask => "unset it to use this machine's GPUs",
            Self::RestoreMask => RESTORE_MASK,
            Self::AskScheduler(how) => how,
            Self::AskSchedulerForOthers => {
                "ask the scheduler for the GPUs that the launch needs, or see `gpurun profile list` for another profile"
            }
            Self::SettleDoubt(doubt) => &doubt.ways_in(),
            Self::BindGpus => {
                "drop --gpu-bind=none (and leave the mask set), or ask the site for ConstrainDevices=yes"
            }
            Self::ExposeDevices => {
                "a container or cgroup may hide them: check its device options, such as docker run --gpus"
            }
            Self::NodeLacksGpus => {
                "tell the cluster's administrator; a container needs its GPU option, such as apptainer --nv"
            }
            Self::UseVendor(vendor) => &format!(
                "to use this host's {vendor} GPUs, put vendor = {:?} in the profile",
                vendor.key()
            ),
            Self::NameByUuid => {
                "the host's numbering cannot be seen from here; name the GPUs with allowed_uuids instead"
            }
            Self::RunWithoutGpurun(Platform::Wsl) => {
                "for an NVIDIA card, update its Windows driver; for any other, start the command without gpurun"
            }
            Self::RunWithoutGpurun(_) => {
                "install NVML if the platform has it, or start the command without gpurun"
            }
            Self::CheckFabric => {
                "ask the machine's administrator to check nvidia-fabricmanager; just after a boot, wait a minute"
            }
            Self::RaiseTimeout => {
                "if it is only slow, raise --probe-timeout; otherwise tell the machine's administrator"
            }
            Self::AskForReset => {
                "ask the machine's administrator for that reset (nvidia-smi -r) or reboot"
            }
            Self::TellAdministrator => {
                "tell the machine's administrator, and use another GPU meanwhile"
            }
            Self::AskAboutWithheld(file) => &printable(&format!(
                "{file} sets no end to this, so --wait will not help; ask the machine's administrator"
            )),
            Self::OfDriver(advice) => &printable(advice),
            Self::LookAround => {
                "see `gpurun list` for what is here, and `gpurun profile list` for other profiles"
            }
        };
        f.write_str(text)
    }
}
