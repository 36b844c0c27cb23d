//! What a launch wants, and where it stands.

use super::Like;
use crate::environment::{Changes, Environment, Job, Placement, Portion, Rank, Scope, ScopeError};
use crate::gpu::Inventory;
use crate::policy::{HostFile, Policy, Request, RequestError};

/// Everything but the machine that bears on a choice of GPUs.
#[derive(Clone)]
pub struct Context {
    /// The variables that gpurun was started with.
    pub env: Environment,
    pub policy: Policy,
    pub host: HostFile,
    /// The name that claims and the host file know this user by.
    pub user: String,
    pub like: Option<Like>,
    pub placement: Option<Placement>,
    /// The job of `placement`, if the GPUs in scope are its own.
    pub job: Option<Job>,
    pub rank: Option<Rank>,
}

impl Context {
    pub fn new(env: Environment, policy: Policy, like: Option<Like>) -> Result<Self, RequestError> {
        let rank = match Rank::detect(&env) {
            Err(why) if policy.request.per_rank() => return Err(RequestError::NoRank(why)),
            rank => rank.ok(),
        };
        Ok(Self {
            placement: None,
            job: None,
            env,
            policy,
            host: HostFile::default(),
            user: String::new(),
            like,
            rank,
        })
    }

    pub fn placed(self, placement: Option<Placement>) -> Self {
        let is_from_outside = |rank: &Rank| {
            placement
                .as_ref()
                .is_some_and(|it| rank.is_from_outside(&it.job))
        };
        // A user who asks for a GPU per rank means the rank that there is.
        let per_rank = self.request().per_rank();
        Self {
            rank: self.rank.filter(|rank| per_rank || !is_from_outside(rank)),
            job: placement.as_ref().and_then(Placement::owning_job).cloned(),
            placement,
            ..self
        }
    }

    /// The job that a report records, whether or not it owns any GPU.
    pub fn any_job(&self) -> Option<&Job> {
        self.placement.as_ref().map(|placement| &placement.job)
    }

    pub fn job_in_claims(&self) -> Option<String> {
        let placement = self.job.as_ref().and(self.placement.as_ref())?;
        Some(placement.claim_key.clone())
    }

    pub fn portion(&self) -> Portion {
        self.job.as_ref().map_or(Portion::Whole, Job::portion)
    }

    pub fn request(&self) -> &Request {
        &self.policy.request
    }

    /// What the command will have before gpurun adds its own. A profile can be what points it at MPS.
    pub fn command_env(&self) -> Environment {
        self.env.with(&Changes::of_profile(&self.policy))
    }

    pub fn scope(&self, inventory: &Inventory) -> Result<Scope, ScopeError> {
        let vendor = inventory.vendor_for(self.policy.rules.vendor);
        Scope::of(&self.env, self.placement.as_ref(), inventory, vendor)
    }

    pub fn wants_fallback(&self) -> bool {
        self.request().fallback == Some(true)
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
