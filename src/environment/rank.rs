//! Ranks under srun, mpirun, torchrun and their like.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::job::{Job, has_inherited_step};
use crate::os::Environment;
use crate::text::{join, printable};

/// The variables of one launcher.
struct Launcher {
    local: &'static str,
    global: &'static [&'static str],
    size: &'static [&'static str],
    /// How many ranks it has on this node, or on all the `nodes` together.
    tasks: &'static [&'static str],
    nodes: &'static [&'static str],
    id: &'static [&'static str],
    restart_count: &'static [&'static str],
}

const BLANK: Launcher = Launcher {
    local: "",
    global: &[],
    size: &[],
    tasks: &[],
    nodes: &[],
    id: &[],
    restart_count: &[],
};

/// Launchers nest, so the innermost comes first: under mpirun in a batch script, Slurm calls every rank 0.
const LAUNCHERS: [Launcher; 9] = [
    Launcher {
        local: PLAIN_RANK,
        global: &["RANK"],
        size: &["WORLD_SIZE"],
        id: &["TORCHELASTIC_RUN_ID"],
        restart_count: &["TORCHELASTIC_RESTART_COUNT"],
        ..BLANK
    },
    Launcher {
        local: "OMPI_COMM_WORLD_LOCAL_RANK",
        global: &["OMPI_COMM_WORLD_RANK"],
        size: &["OMPI_COMM_WORLD_SIZE"],
        tasks: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
        ..BLANK
    },
    Launcher {
        local: "MPI_LOCALRANKID",
        global: &["PMI_RANK"],
        size: &["PMI_SIZE"],
        tasks: &["MPI_LOCALNRANKS"],
        ..BLANK
    },
    Launcher {
        local: "MV2_COMM_WORLD_LOCAL_RANK",
        global: &["MV2_COMM_WORLD_RANK"],
        size: &["MV2_COMM_WORLD_SIZE"],
        tasks: &["MV2_COMM_WORLD_LOCAL_SIZE"],
        ..BLANK
    },
    Launcher {
        local: "PALS_LOCAL_RANKID",
        global: &["PALS_RANKID"],
        tasks: &["PALS_LOCAL_SIZE"],
        ..BLANK
    },
    Launcher {
        local: "PMI_LOCAL_RANK",
        global: &["PMI_RANK"],
        size: &["PMI_SIZE"],
        tasks: &["PMI_LOCAL_SIZE"],
        ..BLANK
    },
    Launcher {
        local: FLUX_RANK,
        global: &["FLUX_TASK_RANK"],
        size: &["FLUX_JOB_SIZE"],
        tasks: &["FLUX_JOB_SIZE"],
        nodes: &["FLUX_JOB_NNODES"],
        ..BLANK
    },
    Launcher {
        local: "JSM_NAMESPACE_LOCAL_RANK",
        global: &["JSM_NAMESPACE_RANK"],
        size: &["JSM_NAMESPACE_SIZE"],
        tasks: &["JSM_NAMESPACE_LOCAL_SIZE"],
        ..BLANK
    },
    Launcher {
        local: SLURM_RANK,
        global: &["SLURM_PROCID"],
        size: SLURM_TASKS,
        tasks: SLURM_TASKS,
        nodes: &["SLURM_STEP_NUM_NODES", "SLURM_NNODES"],
        ..BLANK
    },
];

/// torchrun's, which scripts also set by hand.
const PLAIN_RANK: &str = "LOCAL_RANK";
const FLUX_RANK: &str = "FLUX_TASK_LOCAL_ID";
const SLURM_RANK: &str = "SLURM_LOCALID";
const SLURM_TASKS: &[&str] = &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];

impl Launcher {
    /// Its local rank, as written.
    fn local_rank(&self, env: &Environment) -> Option<String> {
        if self.local == SLURM_RANK && !is_in_step(env) {
            return None;
        }
        // Training scripts write -1 for "not distributed".
        env.first_of(&[self.local]).filter(|value| value != "-1")
    }

    fn has_several_ranks_on_a_node(&self, env: &Environment) -> bool {
        let nodes = env.number(self.nodes).unwrap_or(1);
        env.number(self.tasks) > Some(nodes) || env.number(&[self.local]) > Some(0)
    }
}

/// A batch script has a local rank too, and salloc's shell a step with a reserved number near 2^32.
fn is_in_step(env: &Environment) -> bool {
    let step = env.number(&["SLURM_STEP_ID", "SLURM_STEPID"]);
    step.is_some_and(|step| step < 0xffff_fff0) && !has_inherited_step(env)
}

/// The launcher whose rank this process is, and the local rank that it gave.
fn innermost_launcher(env: &Environment) -> Option<(&'static Launcher, String)> {
    let mut found =
        (LAUNCHERS.iter()).filter_map(|launcher| Some((launcher, launcher.local_rank(env)?)));
    let first = found.next()?;
    match found.next() {
        Some(next) if first.0.local == PLAIN_RANK && is_plain_rank_stale(next.0, env) => Some(next),
        _ => Some(first),
    }
}

/// Whether `LOCAL_RANK` seems left over from the shell that started `launcher`. It is then the same
/// for all that launcher's ranks, and cannot tell them apart.
fn is_plain_rank_stale(launcher: &Launcher, env: &Environment) -> bool {
    let is_torchruns = env
        .first_of(&["LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"])
        .is_some();
    let was_copied_by_a_wrapper = env.number(&[PLAIN_RANK]) == env.number(&[launcher.local])
        && env.number(&["WORLD_SIZE"]) > Some(1);
    !is_torchruns && !was_copied_by_a_wrapper && launcher.has_several_ranks_on_a_node(env)
}

/// Variables whose values all the ranks of one launcher share, and no other launcher's on the host.
const LAUNCHER_IDS: [&str; 4] = [
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PALS_APID",
];
/// Where ranks meet. Job after job has the same values, though not two at once on one network.
const RENDEZVOUS: [&str; 3] = ["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"];

/// Where no other launcher's ranks can have the same `Rank::group_mark`.
#[derive(Debug, PartialEq)]
pub enum UniqueWithin {
    Host,
    Network,
    /// A shell may have exported them for any number of launchers.
    Nowhere,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rank {
    /// On this node.
    pub local: u32,
    pub global: Option<u32>,
    /// How many ranks there are in all.
    pub size: Option<u32>,
    /// The variable that gave the local rank.
    pub variable: String,
    /// torchrun's id for the job.
    pub launcher_id: Option<String>,
    /// How often torchrun has started this node's ranks again.
    pub restart_count: Option<u32>,
}

impl Rank {
    /// The rank, or why there is none.
    pub fn detect(env: &Environment) -> Result<Self, String> {
        let (launcher, value) = innermost_launcher(env).ok_or(
            "there is no LOCAL_RANK, no rank from MPI or Flux, and no Slurm step of this job's own",
        )?;
        let variable = launcher.local;
        let local = value
            .trim()
            .parse()
            .map_err(|_| format!("{variable}={} is not a number", printable(&value)))?;
        Ok(Self {
            local,
            global: env.number(launcher.global),
            size: env.number(launcher.size),
            variable: variable.into(),
            // torchrun writes "none" when it was given no id.
            launcher_id: env.first_of(launcher.id).filter(|id| id != "none"),
            restart_count: env.number(launcher.restart_count),
        })
    }

    /// Whether the scheduler itself started it, rather than a launcher inside the job.
    pub fn is_schedulers_task(&self) -> bool {
        [SLURM_RANK, FLUX_RANK].contains(&self.variable.as_str())
    }

    /// Whether it is a task of an outer scheduler, which started the pilot that `job` runs in.
    pub fn is_from_outside(&self, job: &Job) -> bool {
        match self.variable.as_str() {
            SLURM_RANK => ["htcondor", "flux"].contains(&job.scheduler.as_str()),
            FLUX_RANK => job.scheduler == "htcondor",
            _ => false,
        }
    }

    /// What tells this rank's files from its siblings', if it has any.
    pub fn number_among_several(&self) -> Option<u32> {
        (self.size != Some(1)).then(|| self.global.unwrap_or(self.local))
    }

    /// A value that sibling ranks share, and where no other ranks can have it.
    pub fn group_mark(env: &Environment) -> (String, UniqueWithin) {
        let values = LAUNCHER_IDS
            .iter()
            .chain(&RENDEZVOUS)
            .map(|name| env.first_of(&[name]).unwrap_or_default());
        let mut ids = LAUNCHER_IDS.to_vec();
        // A step that a batch script inherited is the same for every launcher in that script.
        ids.retain(|&name| name != "SLURM_STEP_ID" || !has_inherited_step(env));
        // Each `flux run` is a job of its own, and siblings are of one job anyway.
        ids.push("FLUX_JOB_ID");
        let unique_within = match (env.first_of(&ids), env.first_of(&RENDEZVOUS[..1])) {
            (Some(_), _) => UniqueWithin::Host,
            (_, Some(_)) => UniqueWithin::Network,
            _ => UniqueWithin::Nowhere,
        };
        (join(values, " "), unique_within)
    }
}
