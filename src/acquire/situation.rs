//! Everything that bears on a choice of GPUs, gathered once. A launch and `list` both start from it.

use crate::environment::{Changes, Environment, Job, RUN_ID, Rank, Reach, Scope};
use crate::error::Error;
use crate::gpu::{Inventory, Vendor};
use crate::os::{host, process};
use crate::policy::{Policy, RequestError};
use crate::probe::Source;
use crate::select::{Booking, Bookings, Demand, Like, Lineages, Occupancy, Plan, Refusal, Sibling};
use crate::text::clip;

pub struct Situation {
    pub env: Environment,
    pub policy: Policy,
    pub source: Source,
    pub like: Option<Like>,
    pub job: Option<Job>,
    pub rank: Option<Rank>,
    pub run_id: String,
    /// The command's name, for others to see on its claim.
    pub program: String,
    /// Claim nothing, and wait for nothing.
    pub dry_run: bool,
    pub quiet: bool,
}

impl Situation {
    pub fn new(
        env: Environment,
        policy: Policy,
        source: Source,
        like: Option<Like>,
    ) -> Result<Self, RequestError> {
        let rank = match Rank::detect(&env) {
            Err(why) if policy.request.per_rank() => return Err(RequestError::NoRank(why)),
            rank => rank.ok(),
        };
        let (job, run_id) = (Job::detect(&env), host::new_run_id());
        Ok(Self {
            env,
            policy,
            source,
            like,
            job,
            rank,
            run_id,
            program: String::new(),
            dry_run: false,
            quiet: false,
        })
    }

    /// What the command will have before gpurun adds its own. A profile can be what points it at MPS.
    pub fn command_env(&self) -> Environment {
        self.env.with(&Changes::of_profile(&self.policy))
    }

    pub fn is_simulated(&self) -> bool {
        matches!(self.source, Source::Snapshot(_))
    }

    pub fn scope(&self, inventory: &Inventory) -> Result<Scope, Error> {
        let scope = Scope::of(
            &self.env,
            self.job.as_ref(),
            inventory,
            inventory.vendor_for(self.policy.rules.vendor),
        )?;
        let (found, given) = (inventory.of(scope.vendor).count(), scope.gpus.len());
        tracing::info!(target: "gpurun::scope", "{given} of {found} {} GPUs are in scope", scope.vendor);
        Ok(scope)
    }

    pub fn plan<'a>(
        &'a self,
        inventory: &'a Inventory,
        scope: &'a Scope,
    ) -> Result<Plan<'a>, Error> {
        if let Some(fault) = inventory
            .driver(scope.vendor)
            .and_then(|driver| driver.fault.as_ref())
            && !scope.none_granted()
        {
            let mut refusal = Refusal::of_driver(fault);
            if scope.vendor == Vendor::Nvidia && inventory.has_hardware(Vendor::Amd) {
                refusal.advice +=
                    "\nto use this host's AMD GPUs instead, put vendor = \"amd\" in the profile";
            }
            return Err(refusal.into());
        }
        let local_rank = self.rank.as_ref().map(|rank| rank.local);
        let demand = Demand {
            policy: &self.policy,
            env: &self.env,
            job: self.job.as_ref(),
            local_rank,
            like: self.like.as_ref(),
        };
        Ok(Plan::new(demand, inventory, scope)?)
    }

    /// This launch as the queue would hold it.
    pub fn booking(&self, inventory: &Inventory, plan: &Plan, bookings: &Bookings) -> Booking {
        let pid = std::process::id();
        let lineage = if bookings.claims.is_empty() {
            Vec::new()
        } else {
            process::lineage(pid)
        };
        Booking {
            run_id: self.run_id.clone(),
            user: host::user_name()
                .map_or_else(|| format!("uid {}", nix::unistd::getuid()), String::from),
            pid,
            command: clip(&self.program, 64),
            since: host::unix_time(),
            gpus: plan
                .pool
                .iter()
                .map(|&position| inventory.identity(&inventory.gpus[position]))
                .collect(),
            memory_mib: self.policy.request.memory.map(|size| size.0),
            takes: plan.bounds().1,
            job: self.job.as_ref().map(Job::key),
            sibling: self
                .rank
                .as_ref()
                .filter(|_| plan.shared_by_ranks)
                .map(|rank| self.sibling(rank)),
            within: bookings.enclosing(&lineage, self.env.get(RUN_ID).as_deref()),
            pid_is_current: true,
        }
    }

    fn sibling(&self, rank: &Rank) -> Sibling {
        let (mark, reach) = Rank::group_mark(&self.env);
        let place = match reach {
            Reach::Host => String::new(),
            Reach::Network => process::namespace("net"),
            Reach::Nowhere => format!(
                "{} {}",
                process::namespace("pid"),
                process::setter_of(&rank.variable)
            ),
        };
        let job = self.job.as_ref().map(Job::key).unwrap_or_default();
        let group = format!("{} {job} {mark} {place}", nix::unistd::getuid());
        Sibling {
            group,
            local_rank: rank.local,
            uses_all: self.policy.request.per_rank(),
        }
    }

    pub fn occupancy<'a>(
        &self,
        me: &'a Booking,
        bookings: &'a Bookings,
        lineages: &'a Lineages,
    ) -> Occupancy<'a> {
        Occupancy {
            me,
            sharing: self.policy.request.sharing(),
            bookings,
            lineages,
        }
    }
}

/// The ancestry of every process on a GPU, which tells the claim that it runs under.
pub fn lineages(inventory: &Inventory) -> Lineages {
    let processes = inventory
        .gpus
        .iter()
        .flat_map(|gpu| gpu.processes.iter().flatten());
    processes
        .map(|found| (found.pid, process::lineage(found.pid)))
        .collect()
}
