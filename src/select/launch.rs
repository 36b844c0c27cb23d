//! What a launch was asked to do, and where it stands.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::environment::{Job, Placement, Portion, Rank, Scope, ScopeError};
use crate::gpu::{
    Driver, Gpu, GpuPosition, Inventory, Occupants, Owner, Process, Source, Viewpoint,
};
use crate::os::process::OwnProcess;
use crate::os::{Changes, Environment};
use crate::policy::{Defaulted, HostFile, Policy, Request};

/// All that is known before any driver is asked. `list` has one too, and shows what it would find.
#[derive(Clone, Default)]
pub struct Launch {
    pub run_id: String,
    /// Empty with `attach`, and perhaps in a dry run.
    pub command: Vec<OsString>,
    pub attach: Option<Attach>,
    pub labels: Vec<(String, String)>,
    /// The place that `--report` names.
    pub report: Option<PathBuf>,
    pub no_report: bool,
    /// It claims nothing, waits for nothing and starts nothing.
    pub dry_run: bool,
    pub detach: bool,
    /// Set once `--watch` has given this process a parent of its own.
    pub watcher_pid: Option<u32>,
    pub quiet: bool,
    pub source: Source,
    /// The variables that gpurun was started with.
    pub env: Environment,
    pub policy: Policy,
    /// The keys of its request that neither a flag nor the profile has set.
    pub defaulted: Vec<Defaulted>,
    /// Whether the profile is a project's, which its user may never have read.
    pub has_project_profile: bool,
    /// This alone changes during a launch, when the file is edited while it waits.
    pub host: HostFile,
    /// The name that claims and the host file know this user by.
    pub user: String,
    pub like: Option<Like>,
    pub placement: Option<Placement>,
    pub rank: Option<Rank>,
}

/// For `--attach`: the running process that takes the place of the command.
#[derive(Clone)]
pub struct Attach {
    pub process: OwnProcess,
    pub as_json: bool,
    /// What takes the variables back to before an earlier attach to the process.
    pub undo: Changes,
}

/// For `--like`: the hardware that the earlier run had.
#[derive(Clone, Debug)]
pub struct Like {
    pub run_id: Option<String>,
    pub gpus: Vec<Gpu>,
    pub driver: Driver,
}

impl Launch {
    pub fn request(&self) -> &Request {
        &self.policy.request
    }

    pub fn has_by_default(&self, key: &str) -> bool {
        self.defaulted.iter().any(|default| default.key == key)
    }

    /// Gives up a `confine` that nobody asked of this very launch, and says whether there was one.
    pub fn drop_default_confinement(&mut self) -> bool {
        self.has_by_default("confine") && self.policy.request.confine.take().is_some()
    }

    pub fn is_simulated(&self) -> bool {
        self.source.snapshot.is_some()
    }

    pub fn wants_fallback(&self) -> bool {
        self.request().fallback == Some(true)
    }

    /// The scheduler's job, if the GPUs in scope are its own.
    pub fn job(&self) -> Option<&Job> {
        self.placement.as_ref()?.owning_job()
    }

    /// The job that a report records, whether or not it owns any GPU.
    pub fn any_job(&self) -> Option<&Job> {
        self.placement.as_ref().map(|placement| &placement.job)
    }

    pub fn job_in_claims(&self) -> Option<String> {
        let placement = self.job().and(self.placement.as_ref())?;
        Some(placement.claim_key.clone())
    }

    pub fn portion(&self) -> Portion {
        self.job().map_or(Portion::Whole, Job::portion)
    }

    /// What the command will have before gpurun adds its own. A profile can be what points it at MPS.
    pub fn command_env(&self) -> Environment {
        self.env.with(&self.policy.env_changes())
    }

    pub fn scope(&self, inventory: &Inventory) -> Result<Scope, ScopeError> {
        let vendor = inventory.vendor_for(self.policy.rules.vendor);
        Scope::of(&self.env, self.placement.as_ref(), inventory, vendor)
    }

    /// The GPUs on which the process of `--attach` computes already.
    pub fn gpus_in_use(&self, inventory: &Inventory) -> Vec<GpuPosition> {
        let Some(attach) = &self.attach else {
            return Vec::new();
        };
        let is_in_use = |gpu: &Gpu| {
            let from = Viewpoint {
                pids: inventory.pids(gpu.vendor),
                ..Viewpoint::default()
            };
            let is_attached = |process: &Process| (process.pid == attach.process.pid).then_some(());
            let occupants = Occupants::of(gpu, from, is_attached);
            (occupants.listed.iter()).any(|occupant| occupant.owner == Owner::Job(()))
        };
        let in_use = inventory.iter().filter(|(_, gpu)| is_in_use(gpu));
        in_use.map(|(position, _)| position).collect()
    }

    /// Whether the choice can turn on the health of GPUs that it does not take. Otherwise it is
    /// enough to assume the best of each GPU, and to check only those that come out first.
    pub fn weighs_every_gpu(&self) -> bool {
        let (request, rules) = (self.request(), &self.policy.rules);
        // Ranks divide the GPUs among themselves by counting, so all must find the same ones broken.
        request.per_rank()
            // A share leaves the last idle GPU alone, and a broken one must not count as idle.
            || request.memory.is_some()
            || rules.architecture.is_some()
            || rules.ecc.is_some()
            || self.like.is_some()
    }

    /// For messages: "profile a100", with whatever else narrows the choice.
    pub(super) fn wanted(&self) -> String {
        let mut wanted = self.policy.wanted();
        if self.like.is_some() {
            wanted += " and --like";
        }
        if let Some(size) = self.request().memory {
            wanted += &format!(" with {size} to spare");
        }
        wanted
    }
}
