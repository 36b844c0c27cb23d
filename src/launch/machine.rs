//! The machine as one probe shows it, and how much of it a launch has to ask about.
//!
//! Every GPU in scope tells its memory, which is enough to rank it. The rest is asked only of the
//! GPUs that come out first, and of all before a refusal. What has not been asked counts as fine, so
//! an answer can only lower a GPU's rank, and the choice ends as it would with everything known.

use std::time::Duration;

use super::fallback;
use crate::environment::{Scope, ScopeError};
use crate::error::Error;
use crate::gpu::{Driver, GpuPosition, Inventory};
use crate::probe::{Patience, Probe, Stage, Vendors};
use crate::select::{self, Launch, Plan, Refusal, Retry};

/// The driver's figure for load covers up to this long, so it can outlast a job by as much.
const LOAD_LAG: Duration = Duration::from_secs(1);

const ALL_THAT_CHOOSING_USES: [Stage; 3] = [Stage::Memory, Stage::Modes, Stage::Health];

pub struct Machine {
    /// Its driver is still open, so that the cards stay awake.
    pub probe: Probe,
    scope: Result<Scope, ScopeError>,
    has_read_load_again: bool,
}

impl Machine {
    /// A launch that `may_queue` has to know every GPU, since its ticket says which it could use.
    pub fn probe(launch: &Launch, patience: &Patience, may_queue: bool) -> Self {
        let probe = fallback::without_a_driver(launch).unwrap_or_else(|| {
            let vendors = Vendors::One(launch.policy.rules.vendor);
            Probe::open(&launch.source, vendors, &launch.command_env(), patience)
        });
        let mut machine = Self::of(launch, probe);
        let mut stages = vec![Stage::Memory];
        if may_queue || launch.weighs_every_gpu() {
            stages = ALL_THAT_CHOOSING_USES.into();
        }
        if launch.request().picks_several() {
            stages.push(Stage::Links);
        }
        machine.ask_scope(&stages);
        // Cards that a mask leaves out tell whether the rules settle an ambiguous one, and a process
        // that is being attached may be on any card.
        if let Ok(scope) = &machine.scope
            && (scope.ambiguous_mask.is_some() || launch.attach.is_some())
        {
            let all = machine.inventory().positions_of(scope.vendor);
            machine.probe.ask(&ALL_THAT_CHOOSING_USES, &all);
        }
        machine
    }

    pub fn of(launch: &Launch, probe: Probe) -> Self {
        let inventory = probe.inventory();
        let scope = launch.scope(inventory).inspect(|scope| {
            let (in_scope, all) = (scope.gpus.len(), inventory.of(scope.vendor).count());
            tracing::info!(target: "gpurun::scope", "{in_scope} of {all} {} GPUs are in scope", scope.vendor);
        });
        Self {
            scope,
            probe,
            has_read_load_again: false,
        }
    }

    pub fn inventory(&self) -> &Inventory {
        self.probe.inventory()
    }

    pub fn scope(&self) -> Result<&Scope, Error> {
        self.scope.as_ref().map_err(|error| error.clone().into())
    }

    pub fn driver(&self, launch: &Launch) -> Option<&Driver> {
        let inventory = self.inventory();
        inventory.driver(inventory.vendor_for(launch.policy.rules.vendor))
    }

    pub fn plan<'a>(&'a self, launch: &'a Launch) -> Result<Plan<'a>, Error> {
        Ok(select::plan(launch, self.inventory(), self.scope()?)?)
    }

    /// Asks the rest about GPUs that are about to be taken, and says whether anything was left to ask.
    pub fn examine(&mut self, chosen: &[GpuPosition]) -> bool {
        // CUDA may skip a card that is prohibited or broken, which would shift the numbers of those after it.
        let mut before: Vec<GpuPosition> = self
            .inventory()
            .iter()
            .map(|(position, _)| position)
            .collect();
        before
            .retain(|position| Some(position) < chosen.iter().max() && !chosen.contains(position));
        let has_asked_before = self.probe.ask(&[Stage::Modes], &before);
        let has_asked_chosen = self
            .probe
            .ask(&[Stage::Modes, Stage::Health, Stage::Clocks], chosen);
        has_asked_before || has_asked_chosen
    }

    /// Asks whatever could change a refusal, and says whether there was anything. A launch that
    /// `will_try_again` need not spend a second on a GPU's load.
    pub fn look_closer(&mut self, refusal: &Refusal, will_try_again: bool) -> bool {
        // A refusal must not call a broken GPU free, nor send the user to wait for one.
        if self.ask_scope(&ALL_THAT_CHOOSING_USES) {
            return true;
        }
        let is_final = self.has_read_load_again || self.inventory().simulated;
        if will_try_again || is_final || !refusal.rests_on_load() {
            return false;
        }
        self.has_read_load_again = true;
        std::thread::sleep(LOAD_LAG);
        self.probe.forget(Stage::Memory);
        self.ask_scope(&[Stage::Memory])
    }

    /// Whether the launch failed for want of a card that was called hung early, and may be only slow.
    pub fn needs_more_patience(&self, error: &Error) -> bool {
        let needs_repair =
            matches!(error, Error::Refused(refusal) if refusal.retry() == Retry::AfterRepair);
        needs_repair && self.probe.gave_up_early()
    }

    fn ask_scope(&mut self, stages: &[Stage]) -> bool {
        (self.scope.as_ref()).is_ok_and(|scope| self.probe.ask(stages, &scope.gpus))
    }
}
