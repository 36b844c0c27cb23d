//! Commands that would leave their GPUs. Only what is certain counts: the command, what it runs
//! through well-known programs, and a `sh -c` that is one simple command.

mod arguments;
mod programs;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};

use crate::environment::{Portion, Scope, expose_gpus};
use crate::gpu::{GpuPosition, Inventory, Vendor, masks};
use crate::os::Changes;
use crate::select::{Launch, Plan};
use arguments::{Arguments, is_among, simple_command};
use programs::{ENV, Effect, INSIDE, LEAVE_OUT, PROGRAMS, Program, Then};

/// A command can hold a secret, so this repeats only words that the table has.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{program} {harm}\n{}", .cure.replace("{}", .program))]
pub struct Escape {
    program: String,
    harm: Harm,
    cure: &'static str,
}

impl Escape {
    pub fn is_of_confinement(&self) -> bool {
        self.harm == Harm::ChangesUser
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Harm {
    #[error("starts its work elsewhere, where these GPUs, their claim and the report do not apply")]
    Elsewhere,
    #[error("drops {0}, so the command could run on a GPU that it was not given")]
    Drops(String),
    #[error("replaces {0}, so the command would not see the GPUs that it was given")]
    Replaces(String),
    #[error("changes the user, which a confined command cannot")]
    ChangesUser,
}

/// The programs of the table that a command passes through, outermost first.
#[derive(Default)]
pub struct Route {
    steps: Vec<Step>,
    /// The masks that a script reads while they are still gpurun's. It is taken to hand them on.
    handed_on: Vec<&'static str>,
    /// It reads `GPURUN_UUIDS`, which alone means the same to a daemon.
    hands_on_uuids: bool,
    /// A script that is too long to judge names a program that works through a daemon.
    may_use_daemon: bool,
}

struct Step {
    /// With its subcommand.
    name: String,
    program: &'static Program,
    effect: Effect,
}

impl Route {
    pub fn of(command: &[OsString]) -> Self {
        let words = command.iter().map(|word| word.to_string_lossy().into());
        let mut route = Self::default();
        route.follow(&words.collect::<Vec<String>>());
        route
    }

    fn follow(&mut self, mut words: &[String]) {
        while let Some((name, program, arguments, operands)) = recognize(words) {
            self.add(name, program, &arguments);
            words = match (program.then, operands) {
                (Then::Command(skipped), _) => operands.get(skipped..).unwrap_or_default(),
                (Then::Module, _) if arguments.has("-m") => operands,
                (Then::Script, [script, ..]) if arguments.has("-c") => {
                    return self.follow_script(script);
                }
                _ => return,
            };
        }
    }

    fn follow_script(&mut self, script: &str) {
        let Some(words) = simple_command(script) else {
            let names = script.split([' ', '\n', '/', ';', '&', '|']);
            let daemons = PROGRAMS.iter().filter(|program| program.through_daemon);
            self.may_use_daemon = (names.filter(|name| !name.is_empty()))
                .any(|name| daemons.clone().any(|it| is_among(name, it.names[0])));
            return;
        };
        if self.changes().is_empty() {
            let unbraced = script.replace('{', "");
            let reads = |name: &str| unbraced.contains(&format!("${name}"));
            self.handed_on
                .extend(masks::all().filter(|mask| reads(mask)));
            self.hands_on_uuids |= reads("GPURUN_UUIDS");
        }
        let mut assignments = Arguments::default();
        let command = assignments.take_assignments(&words);
        self.add("the command".into(), &ENV, &assignments);
        self.follow(command);
    }

    fn add(&mut self, name: String, program: &'static Program, arguments: &Arguments) {
        let mut effect = (program.effect)(arguments);
        if let Effect::Sets(changes) = &mut effect {
            let is_handed_on =
                |mask: &str| !program.through_daemon && self.handed_on.contains(&mask);
            changes.retain(|mask| !self.hands_on_uuids && !is_handed_on(mask));
        }
        self.steps.push(Step {
            name,
            program,
            effect,
        });
    }

    /// What has become of the masks when the work starts.
    fn changes(&self) -> Changes {
        let mut all = Changes::default();
        for (mask, value) in self.steps.iter().flat_map(Step::changes) {
            all.put(mask, value.map(OsString::from));
        }
        all
    }

    /// Whether the work may be no descendant of the command, so that a watcher would not know it.
    pub fn may_leave_process_tree(&self) -> bool {
        self.may_use_daemon || self.uses_daemon()
    }

    fn uses_daemon(&self) -> bool {
        self.steps.iter().any(|step| step.program.through_daemon)
    }

    /// Fails if the work starts elsewhere, which is wrong on any machine.
    pub fn check_place(&self) -> Result<(), Escape> {
        let mut steps = self.steps.iter();
        match steps.find(|step| matches!(step.effect, Effect::Elsewhere)) {
            Some(step) => Err(step.escape(Harm::Elsewhere)),
            None => Ok(()),
        }
    }

    /// Fails if the command could lose its GPUs, whichever of the plan's it is given.
    pub fn check_masks(&self, plan: &Plan) -> Result<(), Escape> {
        let mut pool = plan.pool().to_vec();
        for _ in 0..pool.len() {
            self.check_masks_for(&pool[..plan.fewest()], plan.launch, plan.inventory)?;
            pool.rotate_left(1);
        }
        Ok(())
    }

    /// `given` is empty for a launch that falls back.
    pub fn check_masks_for(
        &self,
        given: &[GpuPosition],
        launch: &Launch,
        inventory: &Inventory,
    ) -> Result<(), Escape> {
        let has_others = inventory.gpus.len() > given.len();
        if let Some(step) = self.steps.iter().find(|step| step.program.is_setuid)
            && launch.request().confines()
            && has_others
        {
            return Err(step.escape(Harm::ChangesUser));
        }
        let changes = self.changes();
        if changes.is_empty() || self.keeps(given, &changes, launch, inventory) {
            return Ok(());
        }
        // A mask of the launch's own vendor is blamed first, and then their order. Among equals the
        // innermost program is, since in `sudo docker run` curing sudo would not help.
        let vendor = inventory.vendor_for(launch.policy.rules.vendor);
        let steps = self.steps.iter().rev();
        let blamed = steps
            .flat_map(|step| step.changes().map(move |(mask, value)| (step, mask, value)))
            .min_by_key(|(_, mask, _)| {
                (!vendor.masks().contains(mask), *mask != masks::CUDA_ORDER)
            });
        match blamed {
            Some((step, mask, Some(_))) => Err(step.escape(Harm::Replaces(mask.into()))),
            Some((step, mask, None)) => Err(step.escape(Harm::Drops(mask.into()))),
            None => Ok(()),
        }
    }

    /// Whether a command that is `given` these GPUs still has one, and no other, after `changes`.
    fn keeps(
        &self,
        given: &[GpuPosition],
        changes: &Changes,
        launch: &Launch,
        inventory: &Inventory,
    ) -> bool {
        let is_confined = launch.request().confines() && !self.uses_daemon();
        let is_foreign = |position: &GpuPosition| {
            let gpu = &inventory[*position];
            let is_in_reach = !is_confined && gpu.fault.is_none() && !gpu.is_display_adapter();
            is_in_reach && !given.contains(position)
        };
        let mut granted = Changes::default();
        match given {
            [] => (Vendor::all().flat_map(Vendor::masks)).for_each(|mask| granted.set(mask, "")),
            _ => {
                let (gpus, request) = (inventory.at(given), launch.request());
                expose_gpus(&mut granted, &gpus, inventory, request, Portion::Whole);
            }
        }
        let env = launch.env.with(&granted).with(changes);
        Vendor::all().all(|vendor| {
            let all = inventory.positions_of(vendor);
            let leaves_cgroup = self.uses_daemon() && inventory.hides_gpus(vendor);
            match Scope::of(&env, None, inventory, vendor) {
                _ if leaves_cgroup => false,
                Ok(scope) if scope.none_granted() => !given.iter().any(|gpu| all.contains(gpu)),
                Ok(scope) if scope.ambiguous_mask.is_none() => !scope.gpus.iter().any(is_foreign),
                // Nobody knows what the runtime will make of this mask.
                _ => !all.iter().any(is_foreign),
            }
        })
    }
}

impl Step {
    fn escape(&self, harm: Harm) -> Escape {
        Escape {
            program: self.name.clone(),
            cure: match harm {
                Harm::Elsewhere | Harm::Drops(_) => self.program.cure,
                Harm::Replaces(_) => LEAVE_OUT,
                Harm::ChangesUser => INSIDE,
            },
            harm,
        }
    }

    fn changes(&self) -> impl Iterator<Item = (&str, Option<&OsStr>)> {
        let changes = match &self.effect {
            Effect::Sets(changes) => Some(changes),
            Effect::Elsewhere => None,
        };
        changes.into_iter().flat_map(Changes::iter)
    }
}

/// The row for the program that `words` start with: its name, its own arguments, and its operands.
fn recognize(words: &[String]) -> Option<(String, &'static Program, Arguments<'_>, &[String])> {
    PROGRAMS.iter().find_map(|program| {
        let mut name = Vec::new();
        let mut arguments = Arguments::default();
        let mut rest = words;
        for names in program.names {
            let (path, after) = rest.split_first()?;
            let word = path.rsplit('/').next().filter(|it| is_among(it, names))?;
            name.push(word);
            // Only the options of the last subcommand bear on the work.
            arguments = Arguments::default();
            rest = arguments.take_options(after, program.options);
        }
        if program.then == Then::Command(0) {
            rest = arguments.take_assignments(rest);
        }
        Some((name.join(" "), program, arguments, rest))
    })
}
