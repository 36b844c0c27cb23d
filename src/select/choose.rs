//! Taking a plan's GPUs now. Falling short here can pass with time: exit 121.

use std::collections::BTreeMap;

use super::plan::Need;
use super::ranking::{self, Candidate};
use super::{Obstacle, Occupancy, PassedOver, Plan, Refusal, Retry};
use crate::environment::Limit;
use crate::gpu::Gpu;
use crate::policy::{Sharing, VisibleAs};
use crate::text::{join, or_unknown};

#[derive(Debug, Default)]
pub struct Choice {
    /// Positions in the inventory, in the command's order.
    pub gpus: Vec<usize>,
    pub passed_over: Vec<PassedOver>,
    pub warnings: Vec<String>,
}

impl Plan<'_> {
    /// `now` is Unix time, for saying how long a claim has stood.
    pub fn choose(&self, occupancy: &Occupancy, now: u64) -> Result<Choice, Refusal> {
        let mut reasons = self.unfit.clone();
        let (mut free, mut obstacles) = (Vec::new(), Vec::new());
        for (&position, verdict) in self
            .pool
            .iter()
            .zip(occupancy.assess(self.inventory, &self.pool))
        {
            match verdict {
                Ok(room) => free.push(self.candidate(position, room, occupancy)),
                Err(obstacle) => {
                    reasons.insert(position, obstacle.describe(Some(now)));
                    obstacles.push(obstacle);
                }
            }
        }
        let picked = match self.need {
            Need::Pool => obstacles.is_empty().then(|| self.pool.clone()),
            Need::Between(min, max) => ranking::between(&free, min, max),
            Need::Sum(size) => ranking::adding_up_to(&free, size.0),
        };
        let Some(picked) = picked else {
            return Err(self.busy(&free, &obstacles, reasons));
        };

        for candidate in free
            .iter()
            .filter(|candidate| !picked.contains(&candidate.position))
        {
            let reason = match candidate
                .gpu
                .health_concerns()
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
            {
                none if none.is_empty() => "not needed, or ranked lower".into(),
                ailments => format!("ranked last for {}", ailments.join(" and ")),
            };
            reasons.insert(candidate.position, reason);
        }
        let gpus: Vec<usize> = self
            .pool
            .iter()
            .copied()
            .filter(|position| picked.contains(position))
            .collect();
        let chosen: Vec<&Gpu> = gpus.iter().map(|&position| self.gpu(position)).collect();
        let warnings = self
            .scope
            .warnings
            .iter()
            .cloned()
            .chain(self.warnings(&chosen, occupancy))
            .collect();
        Ok(Choice {
            gpus,
            passed_over: self.passed_over(reasons),
            warnings,
        })
    }

    fn candidate(
        &self,
        position: usize,
        room: Option<u64>,
        occupancy: &Occupancy,
    ) -> Candidate<'_> {
        let gpu = self.gpu(position);
        let first_in_mask = matches!(self.scope.limit, Limit::Mask(_))
            && self.scope.gpus.first() == Some(&position);
        Candidate {
            position,
            gpu,
            room,
            ailing: !gpu
                .health_concerns()
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .is_empty(),
            misses: self
                .demand
                .like
                .map(|like| like.misses(gpu, first_in_mask))
                .unwrap_or_default(),
            claims: occupancy.claim_count(&self.inventory.identity(gpu)),
        }
    }

    fn warnings(&self, chosen: &[&Gpu], occupancy: &Occupancy) -> Vec<String> {
        let mut warnings = Vec::new();
        for gpu in chosen {
            let ailments = gpu
                .health_concerns()
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>();
            if !ailments.is_empty() {
                warnings.push(format!(
                    "GPU {} has {}",
                    gpu.label(),
                    ailments.join(" and ")
                ));
            }
            if gpu.processes.is_none()
                && occupancy.sharing == Sharing::Nobody
                && occupancy.minds_strangers()
            {
                warnings.push(format!(
                    "whether GPU {} is in use is unknown: its processes cannot be listed",
                    gpu.label()
                ));
            }
        }
        let differ = |pair: &[&Gpu]| {
            !crate::gpu::is_same_name(pair[0].name.as_deref(), pair[1].name.as_deref())
        };
        if chosen.windows(2).any(differ) {
            let each = chosen
                .iter()
                .map(|gpu| format!("{} is {}", gpu.label(), or_unknown(gpu.name.as_ref())));
            warnings.push(format!(
                "the GPUs are of different models: {}",
                join(each, ", ")
            ));
        }
        let vendor = self.scope.vendor;
        if self.demand.policy.request.visible_as() == VisibleAs::Keep
            && self.inventory.has_hardware(vendor.other())
        {
            warnings.push(format!(
                "visible_as = keep leaves this host's {} GPUs unmasked and unverified",
                vendor.other()
            ));
        }
        warnings
    }

    fn busy(
        &self,
        free: &[Candidate],
        obstacles: &[Obstacle],
        mut reasons: BTreeMap<usize, String>,
    ) -> Refusal {
        let wanted = self.wanted();
        for candidate in free {
            let room = candidate.room.filter(|_| matches!(self.need, Need::Sum(_)));
            reasons.insert(
                candidate.position,
                room.map_or("free".into(), |mib| format!("{mib} MiB free")),
            );
        }
        let headline = match (self.need, self.bounds().0) {
            (Need::Sum(size), _) if !free.is_empty() => {
                let sum = free
                    .iter()
                    .filter_map(|candidate| candidate.room)
                    .fold(0, u64::saturating_add);
                format!(
                    "the unclaimed GPUs that meet {wanted} have {sum} MiB free; {} MiB needed",
                    size.0
                )
            }
            _ if self.demand.policy.request.per_rank() => {
                format!("this rank's GPU meets {wanted}, but is busy")
            }
            (_, 1) if self.demand.policy.request.device.is_some() => {
                "the GPU that --device names is busy".into()
            }
            (_, 1) => format!("no free GPU meets {wanted}"),
            (_, needed) => format!(
                "{needed} GPUs that meet {wanted} are needed, with {} free",
                free.len()
            ),
        };
        let advice = self.busy_advice(obstacles);
        Refusal {
            retry: Retry::Later,
            headline,
            gpus: self.passed_over(reasons),
            advice,
        }
    }
}
