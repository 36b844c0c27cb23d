//! Ranks under srun, mpirun, torchrun and their like.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Environment;
use crate::text::{join, printable};

/// The variables of one launcher: local rank, global rank, and number of ranks.
type Launcher = (
    &'static str,
    &'static [&'static str],
    &'static [&'static str],
);

/// Launchers nest, so the innermost comes first: under mpirun in a batch script, Slurm calls every rank 0.
const LAUNCHERS: [Launcher; 8] = [
    ("LOCAL_RANK", &["RANK"], &["WORLD_SIZE"]),
    (
        "OMPI_COMM_WORLD_LOCAL_RANK",
        &["OMPI_COMM_WORLD_RANK"],
        &["OMPI_COMM_WORLD_SIZE"],
    ),
    ("MPI_LOCALRANKID", &["PMI_RANK"], &["PMI_SIZE"]),
    (
        "MV2_COMM_WORLD_LOCAL_RANK",
        &["MV2_COMM_WORLD_RANK"],
        &["MV2_COMM_WORLD_SIZE"],
    ),
    ("PALS_LOCAL_RANKID", &["PALS_RANKID"], &[]),
    ("PMI_LOCAL_RANK", &["PMI_RANK"], &["PMI_SIZE"]),
    (
        "JSM_NAMESPACE_LOCAL_RANK",
        &["JSM_NAMESPACE_RANK"],
        &["JSM_NAMESPACE_SIZE"],
    ),
    (
        SLURM_RANK,
        &["SLURM_PROCID"],
        &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    ),
];

const SLURM_RANK: &str = "SLURM_LOCALID";

/// Variables whose values all the ranks of one launcher share, and no other launcher's on the host.
const LAUNCHER_IDS: [&str; 4] = [
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PALS_APID",
];
/// Where ranks meet. Job after job has the same values, though not two at once on one network.
const RENDEZVOUS: [&str; 3] = ["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"];

/// How far the variables go toward telling one launcher's ranks from another's.
#[derive(Debug, PartialEq)]
pub enum Reach {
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
}

impl Rank {
    /// The rank, or why there is none.
    pub fn detect(env: &Environment) -> Result<Self, String> {
        // A batch script has a local rank too, and salloc's shell a step with a reserved number near 2^32.
        let in_step = env
            .number(&["SLURM_STEP_ID", "SLURM_STEPID"])
            .is_some_and(|step| step < 0xffff_fff0);
        let (value, (variable, global, size)) = LAUNCHERS
            .iter()
            .filter(|(variable, ..)| *variable != SLURM_RANK || in_step)
            // Training scripts write -1 for "not distributed".
            .find_map(|launcher| {
                Some((
                    env.first_of(&[launcher.0]).filter(|value| value != "-1")?,
                    launcher,
                ))
            })
            .ok_or("none of LOCAL_RANK, MPI's rank variables and a step's SLURM_LOCALID is set")?;
        let local = value
            .trim()
            .parse()
            .map_err(|_| format!("{variable}={} is not a number", printable(&value)))?;
        Ok(Self {
            local,
            global: env.number(global),
            size: env.number(size),
            variable: (*variable).into(),
        })
    }

    /// What tells this rank's files from its siblings', if it has any.
    pub fn number_among_several(&self) -> Option<u32> {
        (self.size != Some(1)).then(|| self.global.unwrap_or(self.local))
    }

    /// A value that sibling ranks share, and how far it is theirs alone.
    pub fn group_mark(env: &Environment) -> (String, Reach) {
        let values = LAUNCHER_IDS
            .iter()
            .chain(&RENDEZVOUS)
            .map(|name| env.first_of(&[name]).unwrap_or_default());
        let reach = match (env.first_of(&LAUNCHER_IDS), env.first_of(&RENDEZVOUS[..1])) {
            (Some(_), _) => Reach::Host,
            (_, Some(_)) => Reach::Network,
            _ => Reach::Nowhere,
        };
        (join(values, " "), reach)
    }
}
