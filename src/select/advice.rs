//! What a refusal tells the user to try.

use super::plan::Shortfall;
use super::{Demand, Obstacle, Plan};
use crate::environment::{Job, Limit, check_nameable};
use crate::gpu::{Gpu, Vendor};
use crate::policy::{VisibleAs, Wait};
use crate::text::{counted, printable};

impl Plan<'_> {
    pub(super) fn explain_empty_scope(&self) -> Shortfall {
        const FALLBACK: &str =
            "to run without a GPU, add --fallback (or fallback = true, in a profile with rules)";
        let (vendor, job) = (self.scope.vendor, self.demand.job);
        let title = job.map(Job::title).unwrap_or_default();
        let (headline, advice) = match &self.scope.limit {
            Limit::EmptyMask(mask) => (
                format!("{mask} leaves no GPU"),
                job.map_or(format!("unset it to use this machine's GPUs; {FALLBACK}"), |job| {
                    job.how_to_ask().into()
                }),
            ),
            Limit::NoGrant => {
                (format!("{title} was granted no GPU here"), job.map_or("", Job::how_to_ask).into())
            }
            Limit::Indistinct { granted, shown } => (
                format!(
                    "{title} was granted {}, but no mask says which, and the driver shows {shown}",
                    counted(*granted as usize, "GPU")
                ),
                "drop --gpu-bind=none (and leave the mask set), or ask the site for ConstrainDevices=yes"
                    .into(),
            ),
            _ if self.inventory.has_hardware(vendor) => (
                format!("this host has {vendor} GPUs, but the driver shows none to this process"),
                "a container or cgroup may hide them: check its device options, such as docker run --gpus"
                    .into(),
            ),
            _ if self.inventory.has_hardware(vendor.other()) => (
                format!("{} wants {vendor} GPUs, and this machine's are {}", self.wanted(), vendor.other()),
                "see `gpurun list` for what is here, and `gpurun profile list` for other profiles".into(),
            ),
            _ if job.is_some() => (
                format!("{title} was granted GPUs, but none is to be found on this node"),
                "tell the cluster's administrator; a container needs its GPU option, such as apptainer --nv"
                    .into(),
            ),
            _ => (
                "this machine has no GPU".into(),
                format!("{FALLBACK}\nto try gpurun on made-up GPUs, add --simulate lab"),
            ),
        };
        (headline, Some(advice))
    }

    pub(super) fn general_advice(&self) -> String {
        let Demand { policy, job, .. } = self.demand;
        let in_scope = || self.scope.gpus.iter().map(|&position| self.gpu(position));
        let meets_rules = |gpu: &Gpu| {
            policy
                .rules
                .violations(gpu, self.inventory.driver(gpu.vendor))
                .is_empty()
        };
        let unnameable = |gpu| {
            check_nameable(
                gpu,
                policy.request.visible_as(),
                self.demand.env,
                self.inventory,
            )
        };
        let mut patterns = policy
            .rules
            .allowed_device_names
            .iter()
            .flatten()
            .chain(&policy.rules.models);
        let partial = patterns.find(|pattern| {
            in_scope()
                .all(|gpu| !pattern.matches(gpu.name.as_deref().unwrap_or_default(), gpu.vendor))
                && in_scope().any(|gpu| {
                    gpu.name
                        .as_ref()
                        .is_some_and(|name| pattern.is_last_word_of(name))
                })
        });
        if let Some(pattern) = partial {
            return printable(&format!(
                "a name must match whole; if that is the card you mean, write '* {pattern}'"
            ));
        }
        if policy.rules.allowed_physical_gpu_indices.is_some()
            && in_scope().any(|gpu| gpu.physical_index.is_none() && gpu.fault.is_none())
        {
            "the host's numbering cannot be seen from here; name the GPUs with allowed_uuids instead"
        } else if policy.request.visible_as() != VisibleAs::Auto
            && in_scope().any(|gpu| unnameable(gpu).is_some())
        {
            "try --visible-as auto"
        } else if policy.request.memory.is_some() && in_scope().any(meets_rules) {
            "ask for less --memory, or spread it over several GPUs with --combined-memory"
        } else if in_scope().all(|gpu| gpu.fault.is_some()) {
            "tell the machine's administrator, and use another GPU meanwhile"
        } else if job.is_some() {
            "ask the scheduler for the GPUs that the profile wants, or see `gpurun profile list` for another"
        } else if self.scope.vendor == Vendor::Nvidia && self.inventory.has_hardware(Vendor::Amd) {
            "see `gpurun list` for what is here; to use the AMD GPUs, put vendor = \"amd\" in the profile"
        } else {
            "see `gpurun list` for what is here, and `gpurun profile list` for other profiles"
        }
        .into()
    }

    pub(super) fn busy_advice(&self, obstacles: &[Obstacle]) -> String {
        let request = &self.demand.policy.request;
        let mut options = vec![match request.wait() {
            _ if request.per_rank() => "again later (--per-rank never waits)".into(),
            Wait::For(_) => "a longer --wait".into(),
            Wait::Forever => "without --dry-run, to queue".into(),
            _ => "--wait to queue".to_owned(),
        }];
        let neighbours = obstacles.iter().filter_map(|obstacle| match obstacle {
            Obstacle::Processes(processes) => {
                let used = processes
                    .iter()
                    .filter_map(|process| process.used_memory_mib)
                    .fold(0, u64::saturating_add);
                Some((used, format!("pid {}", processes.first()?.pid)))
            }
            Obstacle::Memory { used, .. } => Some((*used, "what is there".into())),
            _ => None,
        });
        options.extend(
            neighbours
                .min()
                .map(|(_, smallest)| format!("--memory SIZE to fit beside {smallest}")),
        );
        if self.demand.job.is_some() && request.gpus.is_none() && self.bounds().0 > 1 {
            options
                .push("--gpus 1 on each launch, since in a job the default is all its GPUs".into());
        }
        if self.demand.local_rank.is_some() && !self.shared_by_ranks {
            options.push("--per-rank or --gpus all, if ranks are meant to share".into());
        }
        format!("try {}", options.join(", or "))
    }
}
