//! From the variables, the host file and at most one other file to a job and its allocation.

use std::ffi::OsStr;

use super::schedulers::{HTCONDOR, Scheduler, key_in_claims, slurm_in_cgroups};
use super::{GpuList, Job, has_inherited_step};
use crate::gpu::Vendor;
use crate::os::{Changes, Environment};
use crate::policy::JobGpus;

/// Where a scheduler has put this process.
#[derive(Clone, Debug)]
pub struct Placement {
    pub job: Job,
    pub allocation: Allocation,
    /// What claims call the job.
    pub claim_key: String,
}

/// How to tell which GPUs are the job's. A mask narrows any of these.
#[derive(Clone, Debug, PartialEq)]
pub enum Allocation {
    /// By its mask, or without one by `Job::granted_gpus`. This has the scheduler's copy of that mask.
    Masked(Option<GpuList>),
    Listed(GpuList),
    /// They are all that the driver shows.
    Visible,
    /// The scheduler does not say, so the node is a shared machine.
    Unassigned,
    /// The variables that said so are gone, and the job is known only by its cgroup.
    Scrubbed,
}

/// A file to read, because the variables do not tell everything about the job.
pub enum Clue<'a> {
    File(&'a OsStr),
    /// Those of this process, as /proc lists them.
    Cgroups,
}

impl Placement {
    /// The variables without HTCondor's, if both it and another scheduler claim this process.
    pub fn besides_htcondor(env: &Environment) -> Option<Environment> {
        env.first_of(HTCONDOR.known_by)?;
        let mut changes = Changes::default();
        for name in HTCONDOR.known_by {
            changes.put(name, None);
        }
        let rest = env.with(&changes);
        Scheduler::of(&rest).map(|_| rest)
    }

    /// What to read for `detect`.
    pub fn clue(env: &Environment) -> Option<Clue<'_>> {
        match Scheduler::of(env) {
            Some(row) => env.setting(row.file.as_ref()?.path).map(Clue::File),
            None => (!has_mask(env)).then_some(Clue::Cgroups),
        }
    }

    /// `clue` is the text of what `Self::clue` asked for, and empty if there is none to be had.
    pub fn detect(
        env: &Environment,
        clue: &str,
        host: &str,
        job_gpus: Option<&JobGpus>,
    ) -> Option<Self> {
        let Some(row) = Scheduler::of(env) else {
            return Self::of_scrubbed(env, &slurm_in_cgroups(clue)?, job_gpus);
        };
        let values = values_for(row, env, clue, host);
        let job = Job::read(row, &values);
        let allocation = allocation_of(&job, row, &values, job_gpus);
        Some(Self::new(job, allocation, env))
    }

    fn of_scrubbed(
        env: &Environment,
        recovered: &Environment,
        job_gpus: Option<&JobGpus>,
    ) -> Option<Self> {
        let job = Job {
            restart_count: None,
            ..Job::read(Scheduler::of(recovered)?, recovered)
        };
        let allocation = match allocation_of_site(env, job_gpus) {
            // That variable was cleared with the rest.
            Some(Allocation::Listed(list)) if list.is_empty() => Allocation::Scrubbed,
            of_site => of_site.unwrap_or(Allocation::Scrubbed),
        };
        Some(Self::new(job, allocation, env))
    }

    fn new(mut job: Job, allocation: Allocation, env: &Environment) -> Self {
        if let Allocation::Listed(list) = &allocation {
            job.granted_gpus.get_or_insert(list.len() as u32);
        }
        Self {
            claim_key: key_in_claims(&job, env),
            job,
            allocation,
        }
    }

    /// The job, if the GPUs in scope are known to be its own. Then the default is to take them all,
    /// and what else is on them is the scheduler's business.
    pub fn owning_job(&self) -> Option<&Job> {
        match self.allocation {
            Allocation::Unassigned | Allocation::Scrubbed => None,
            _ => Some(&self.job),
        }
    }
}

fn has_mask(env: &Environment) -> bool {
    let mut masks = Vendor::all().flat_map(Vendor::masks);
    masks.any(|mask| env.raw(mask).is_some())
}

/// The variables, with what the scheduler's file says, and without what belongs to another job.
fn values_for(row: &Scheduler, env: &Environment, clue: &str, host: &str) -> Environment {
    let mut changes = Changes::default();
    if let Some(file) = &row.file {
        for (name, value) in (file.parse)(clue, host).pairs() {
            changes.set(&name.to_string_lossy(), value);
        }
    }
    if has_inherited_step(env) {
        for name in ["SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_GPUS"] {
            changes.put(name, None);
        }
    }
    env.with(&changes)
}

fn allocation_of(
    job: &Job,
    row: &Scheduler,
    values: &Environment,
    job_gpus: Option<&JobGpus>,
) -> Allocation {
    let of_site = allocation_of_site(values, job_gpus);
    let of_scheduler = list_in(row.gpu_list, row, values).map(Allocation::Listed);
    if row.may_only_count {
        return of_site.or(of_scheduler).unwrap_or(Allocation::Unassigned);
    }
    of_scheduler
        .or(of_site.filter(|allocation| agrees_with_scheduler(allocation, job, values)))
        .unwrap_or_else(|| Allocation::Masked(copy_of_mask(job, row, values)))
}

/// Whether what the host file says leaves standing the scheduler's mask and count, if there are any.
fn agrees_with_scheduler(of_site: &Allocation, job: &Job, values: &Environment) -> bool {
    match of_site {
        Allocation::Listed(list) if !list.is_empty() => {
            (job.granted_gpus).is_none_or(|granted| list.len() <= granted as usize)
        }
        _ => job.granted_gpus.is_none() && !has_mask(values),
    }
}

/// The list is empty where the host file names a variable that is not set.
fn allocation_of_site(env: &Environment, job_gpus: Option<&JobGpus>) -> Option<Allocation> {
    Some(match job_gpus? {
        JobGpus::Visible => Allocation::Visible,
        JobGpus::Variable(name) => {
            Allocation::Listed(GpuList::parse(name, &env.get(name).unwrap_or_default()))
        }
    })
}

fn list_in(names: &[&str], row: &Scheduler, values: &Environment) -> Option<GpuList> {
    let name = names.iter().find_map(|name| values.spelling_of(name))?;
    let text = values.get(&name).filter(|text| Some(&**text) != row.no_gpu);
    let text = text.unwrap_or_default();
    // A resource that is only counted can show as an amount, such as 1.000000.
    let is_amount = row.may_only_count && text.contains('.') && text.parse::<f64>().is_ok();
    (!is_amount).then(|| GpuList::parse(&name, &text))
}

/// Only a copy of all the job's GPUs on this node. A task that is bound to some is told of just
/// those, and an MPS server numbers GPUs its own way.
fn copy_of_mask(job: &Job, row: &Scheduler, values: &Environment) -> Option<GpuList> {
    let list = list_in(row.mask_copy, row, values)?;
    let is_whole = job.granted_gpus == Some(list.len() as u32);
    (is_whole && job.mps_percent.is_none()).then_some(list)
}
