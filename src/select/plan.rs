//! What could meet a request if the machine were idle. Falling short here is final: exit 122.

use std::collections::BTreeMap;

use super::{Like, PassedOver, Refusal, Retry};
use crate::environment::{Environment, Job, Limit, Scope, check_nameable};
use crate::gpu::{DeviceId, Gpu, Inventory, Size, Vendor};
use crate::policy::{Count, Policy, RequestError, Sharing, VisibleAs};
use crate::text::{counted, join, or_unknown};

/// What a launch wants, and where it stands.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub policy: &'a Policy,
    pub env: &'a Environment,
    pub job: Option<&'a Job>,
    pub local_rank: Option<u32>,
    pub like: Option<&'a Like>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    /// Every GPU of the pool.
    Pool,
    Between(usize, usize),
    /// Enough for their free memory to add up to this.
    Sum(Size),
}

/// Why a request cannot be met, and what to try if there is something better than the general advice.
pub(super) type Shortfall = (String, Option<String>);

pub struct Plan<'a> {
    pub(super) demand: Demand<'a>,
    pub(super) inventory: &'a Inventory,
    pub(super) scope: &'a Scope,
    /// The GPUs that would do, as positions in the inventory, in the order that the command would see them.
    pub pool: Vec<usize>,
    pub(super) need: Need,
    /// The reason for every GPU outside the pool.
    pub unfit: BTreeMap<usize, String>,
    /// Whether the request is one that sibling ranks share.
    pub shared_by_ranks: bool,
    shortfall: Option<Shortfall>,
}

impl<'a> Plan<'a> {
    pub fn new(
        demand: Demand<'a>,
        inventory: &'a Inventory,
        scope: &'a Scope,
    ) -> Result<Self, RequestError> {
        let (pool, unfit) = (Vec::new(), BTreeMap::new());
        let mut plan = Self {
            demand,
            inventory,
            scope,
            pool,
            need: Need::Pool,
            unfit,
            shared_by_ranks: false,
            shortfall: None,
        };
        for (position, gpu) in inventory.gpus.iter().enumerate() {
            let reason = if scope.gpus.contains(&position) {
                plan.objection(gpu)
            } else {
                Some(plan.exclusion(gpu))
            };
            plan.unfit.extend(reason.map(|reason| (position, reason)));
        }
        plan.pool = scope
            .gpus
            .iter()
            .copied()
            .filter(|position| !plan.unfit.contains_key(position))
            .collect();
        plan.shortfall = match &demand.policy.request.device {
            _ if scope.gpus.is_empty() => Some(plan.explain_empty_scope()),
            Some(ids) => plan.take_named(ids)?,
            None => plan.take_counted(),
        };
        plan.shortfall = plan.shortfall.take().or_else(|| plan.check_keep());
        Ok(plan)
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let Some((headline, advice)) = self.shortfall.clone() else {
            return Ok(());
        };
        let mut reasons = self.unfit.clone();
        for &position in &self.pool {
            let capacity = self
                .gpu(position)
                .capacity_mib()
                .filter(|_| matches!(self.need, Need::Sum(_)));
            reasons.insert(
                position,
                capacity.map_or("qualifies".into(), |mib| {
                    format!("qualifies, with {mib} MiB")
                }),
            );
        }
        let advice = advice.unwrap_or_else(|| self.general_advice());
        Err(Refusal {
            retry: Retry::Elsewhere,
            headline,
            gpus: self.passed_over(reasons),
            advice,
        })
    }

    /// The fewest GPUs that could meet the request, and the most that it will take if that is known.
    pub fn bounds(&self) -> (usize, Option<usize>) {
        match self.need {
            Need::Pool => (self.pool.len(), Some(self.pool.len())),
            Need::Between(min, max) => (min, Some(max)),
            Need::Sum(_) => (1, None),
        }
    }

    pub(super) fn gpu(&self, position: usize) -> &'a Gpu {
        &self.inventory.gpus[position]
    }

    pub(super) fn passed_over(&self, reasons: BTreeMap<usize, String>) -> Vec<PassedOver> {
        reasons
            .into_iter()
            .map(|(position, reason)| PassedOver::new(self.gpu(position), reason))
            .collect()
    }

    /// "profile a100", with whatever else narrows the choice.
    pub(super) fn wanted(&self) -> String {
        let memory = self
            .demand
            .policy
            .request
            .memory
            .map(|size| format!(" with {size} to spare"));
        let like = if self.demand.like.is_some() {
            " and --like"
        } else {
            ""
        };
        format!(
            "{}{like}{}",
            self.demand.policy.wanted(),
            memory.unwrap_or_default()
        )
    }

    fn objection(&self, gpu: &Gpu) -> Option<String> {
        let Demand {
            policy, env, like, ..
        } = self.demand;
        let needs_memory = policy
            .request
            .memory
            .or(policy.request.combined_memory)
            .is_some_and(|size| size.0 > 0);
        if let Some(violation) = policy
            .rules
            .violations(gpu, self.inventory.driver(gpu.vendor))
            .first()
        {
            return Some(violation.reason(gpu));
        }
        let too_small = match (policy.request.sharing(), gpu.capacity_mib()) {
            (Sharing::Beside(size), Some(capacity)) if capacity < size.0 => Some(format!(
                "has {capacity} MiB when idle; {} MiB needed",
                size.0
            )),
            _ if needs_memory && gpu.free_memory_mib.is_none() => {
                Some("its free memory is unknown".into())
            }
            _ => None,
        };
        like.and_then(|like| like.objection(gpu))
            .or(too_small)
            .or_else(|| check_nameable(gpu, policy.request.visible_as(), env, self.inventory))
    }

    fn exclusion(&self, gpu: &Gpu) -> String {
        match &self.scope.limit {
            _ if gpu.vendor == Vendor::Amd && self.scope.vendor != Vendor::Amd => {
                "needs vendor = \"amd\"".into()
            }
            _ if gpu.vendor != self.scope.vendor => format!("not made by {}", self.scope.vendor),
            Limit::Mask(masks) | Limit::EmptyMask(masks) => format!("outside {masks}"),
            Limit::Indistinct { .. } => "may be another job's".into(),
            Limit::NoGrant | Limit::Nothing => "not granted to this job".into(),
        }
    }

    fn narrow(&mut self, kept: Vec<usize>, reason: &str) {
        let dropped = self.pool.iter().filter(|position| !kept.contains(position));
        self.unfit
            .extend(dropped.map(|&position| (position, reason.to_owned())));
        self.pool = kept;
    }

    fn take_named(&mut self, ids: &[DeviceId]) -> Result<Option<Shortfall>, RequestError> {
        let usable = self.pool.iter().map(|&position| self.gpu(position));
        let usable = join(
            usable.map(|gpu| format!("\n  {}  {}", gpu.label(), or_unknown(gpu.uuid.as_ref()))),
            "",
        );
        let refuse = |headline| {
            Ok(Some((
                headline,
                (!usable.is_empty()).then(|| format!("ids that would work:{usable}")),
            )))
        };
        let mut named = Vec::new();
        for id in ids {
            let mut matches: Vec<usize> = self
                .scope
                .gpus
                .iter()
                .copied()
                .filter(|&p| id.names(self.gpu(p)))
                .collect();
            // As in a mask, a card in MIG mode means its first instance.
            matches.dedup_by(|later, first| {
                id.names_card_of(self.gpu(*later))
                    && self.gpu(*later).driver_index == self.gpu(*first).driver_index
            });
            match matches[..] {
                [position] if named.contains(&position) => {
                    return Err(RequestError::RepeatedDevice(self.gpu(position).label()));
                }
                [position] if self.pool.contains(&position) => named.push(position),
                [_] => return refuse(format!("--device {id} does not meet {}", self.wanted())),
                [] if self.inventory.gpus.iter().any(|gpu| id.names(gpu)) => {
                    return refuse(format!(
                        "--device {id} is outside the GPUs that gpurun was given"
                    ));
                }
                [] => return refuse(format!("--device {id} names no GPU here")),
                _ => {
                    return refuse(format!(
                        "--device {id} is ambiguous: it matches {} GPUs",
                        matches.len()
                    ));
                }
            }
        }
        self.narrow(named, "not named by --device");
        Ok(self.check_lone_instance())
    }

    fn take_counted(&mut self) -> Option<Shortfall> {
        let (policy, wanted) = (self.demand.policy, self.wanted());
        let request = &policy.request;
        if self.pool.is_empty() {
            return Some((format!("no GPU here meets {wanted}"), None));
        }
        if let Some(rank) = self.demand.local_rank.filter(|_| request.per_rank()) {
            self.shared_by_ranks = true;
            self.narrow(
                vec![self.pool[rank as usize % self.pool.len()]],
                "another rank's",
            );
            return None;
        }
        if let Some(size) = request.combined_memory {
            self.need = Need::Sum(size);
            let capacity = |position: &usize| self.gpu(*position).capacity_mib().unwrap_or(0);
            let (instances, cards): (Vec<usize>, Vec<usize>) =
                self.pool.iter().partition(|&&p| self.is_instance(p));
            let of_cards = cards.iter().map(capacity).fold(0, u64::saturating_add);
            let most = instances.iter().map(capacity).fold(of_cards, u64::max);
            return (most < size.0).then(|| {
                let headline = format!(
                    "the GPUs that meet {wanted} offer {most} MiB when idle; {} MiB needed",
                    size.0
                );
                (
                    headline,
                    Some("ask for less --combined-memory, or use a larger machine".into()),
                )
            });
        }
        let has_instances = self
            .scope
            .gpus
            .iter()
            .any(|&position| self.is_instance(position));
        let takes_all = request.visible_as() == VisibleAs::Keep
            || (self.demand.job.is_some() && !has_instances);
        let default = if takes_all && !policy.rules.single_gpu_per_process {
            Count::All
        } else {
            Count::ONE
        };
        match request.gpus.unwrap_or(default) {
            Count::All if self.pool.len() < self.scope.gpus.len() => {
                let headline = format!(
                    "all {} GPUs in scope are needed, but only {} of them can meet {wanted}",
                    self.scope.gpus.len(),
                    self.pool.len()
                );
                Some((
                    headline,
                    Some(format!(
                        "to take only those that do, add --gpus {}",
                        self.pool.len()
                    )),
                ))
            }
            Count::All => {
                self.shared_by_ranks = true;
                self.check_lone_instance()
            }
            Count::Between(min, max) => self.take_between(min, max),
        }
    }

    fn take_between(&mut self, min: usize, max: usize) -> Option<Shortfall> {
        self.need = Need::Between(min, max);
        if min > 1 {
            let cards = self
                .pool
                .iter()
                .copied()
                .filter(|&position| !self.is_instance(position))
                .collect();
            self.narrow(cards, "a MIG instance, which can only be used alone");
        }
        let found = self.pool.len();
        (found < min).then(|| {
            let headline = format!(
                "{min} GPUs are needed, but only {found} here can meet {}",
                self.wanted()
            );
            let more = if self.demand.job.is_some() {
                "ask the scheduler for more, or "
            } else {
                ""
            };
            (
                headline,
                Some(format!(
                    "{more}write --gpus 1-{max} to take as many as are free"
                )),
            )
        })
    }

    pub(super) fn is_instance(&self, position: usize) -> bool {
        self.gpu(position).mig_instance.is_some()
    }

    fn check_lone_instance(&self) -> Option<Shortfall> {
        (self.pool.len() > 1 && self.pool.iter().any(|&position| self.is_instance(position))).then(
            || {
                let advice =
                    "ask for one with --gpus 1, or give each process its own with --per-rank";
                (
                    "a process can use one MIG instance, and no other GPU beside it".into(),
                    Some(advice.into()),
                )
            },
        )
    }

    /// With the masks left alone, the command sees the whole scope, so the request must come to exactly that.
    fn check_keep(&mut self) -> Option<Shortfall> {
        if self.demand.policy.request.visible_as() != VisibleAs::Keep {
            return None;
        }
        let count_fits = !matches!(self.need, Need::Between(_, max) if max < self.pool.len());
        self.need = Need::Pool;
        if count_fits && self.pool == self.scope.gpus {
            return self.check_lone_instance();
        }
        let seen = counted(self.scope.gpus.len(), "GPU");
        let headline = format!(
            "visible_as = keep would show the command {seen}, which is not what it may have"
        );
        Some((
            headline,
            Some("narrow the mask yourself, or let gpurun do it with --visible-as auto".into()),
        ))
    }
}
