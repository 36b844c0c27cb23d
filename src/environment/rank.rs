//! Ranks under srun, mpirun, torchrun and their like.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Environment;
use crate::text::{join, printable};

/// The variables of one launcher: local rank, global rank, and number of ranks.
type Launcher = (&'static str, &'static [&'static str], &'static [&'static str]);

/// Launchers nest, so the innermost comes first: under mpirun in a batch script, Slurm calls every rank 0.
const LAUNCHERS: [Launcher; 8] = [
    ("LOCAL_RANK", &["RANK"], &["WORLD_SIZE"]),
    ("OMPI_COMM_WORLD_LOCAL_RANK", &["OMPI_COMM_WORLD_RANK"], &["OMPI_COMM_WORLD_SIZE"]),
    ("MPI_LOCALRANKID", &["PMI_RANK"], &["PMI_SIZE"]),
    ("MV2_COMM_WORLD_LOCAL_RANK", &["MV2_COMM_WORLD_RANK"], &["MV2_COMM_WORLD_SIZE"]),
    ("PALS_LOCAL_RANKID", &["PALS_RANKID"], &[]),
    ("PMI_LOCAL_RANK", &["PMI_RANK"], &["PMI_SIZE"]),
    ("JSM_NAMESPACE_LOCAL_RANK", &["JSM_NAMESPACE_RANK"], &["JSM_NAMESPACE_SIZE"]),
    (SLURM_RANK, &["SLURM_PROCID"], &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
];

const SLURM_RANK: &str = "SLURM_LOCALID";

/// Variables whose values all the ranks of one launcher share, and no other launcher's do.
const GROUP_MARKS: [&str; 6] = [
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PALS_APID",
    "TORCHELASTIC_RUN_ID",
    "MASTER_PORT",
];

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
        let in_step = env.number(&["SLURM_STEP_ID", "SLURM_STEPID"]).is_some_and(|step| step < 0xffff_fff0);
        let (value, (variable, global, size)) = LAUNCHERS
            .iter()
            .filter(|(variable, ..)| *variable != SLURM_RANK || in_step)
            // Training scripts write -1 for "not distributed".
            .find_map(|launcher| Some((env.first_of(&[launcher.0]).filter(|value| value != "-1")?, launcher)))
            .ok_or("none of LOCAL_RANK, MPI's rank variables and a step's SLURM_LOCALID is set")?;
        let local =
            value.trim().parse().map_err(|_| format!("{variable}={} is not a number", printable(&value)))?;
        Ok(Self { local, global: env.number(global), size: env.number(size), variable: (*variable).into() })
    }

    /// What tells this rank's files from its siblings', if it has any.
    pub fn number_among_several(&self) -> Option<u32> {
        (self.size != Some(1)).then(|| self.global.unwrap_or(self.local))
    }

    /// A value that sibling ranks share, where their launcher exports one.
    pub fn group_mark(env: &Environment) -> Option<String> {
        let values = GROUP_MARKS.map(|name| env.first_of(&[name]));
        values.iter().any(Option::is_some).then(|| join(values.map(Option::unwrap_or_default), " "))
    }
}
