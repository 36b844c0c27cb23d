//! What /proc shows of the claims, and of the processes on the GPUs.

use std::collections::HashMap;

use crate::acquire::lineage;
use crate::cli::particulars;
use crate::environment::{Environment, RUN_ID};
use crate::gpu::{Inventory, Process};
use crate::os::process::{has_host_pids, variables_of};
use crate::select::{Booking, Bookings, Lineages, Particulars};

/// Their containers run under a daemon, and so do not descend from the claim.
const CONTAINER_CLIENTS: [&str; 3] = ["docker", "podman", "nerdctl"];

pub struct Sightings<'a> {
    /// By run id.
    launches: HashMap<&'a str, Particulars>,
    processes: HashMap<u32, Sighting<'a>>,
    /// The run ids of the claims that this very listing runs inside.
    enclosing: Vec<String>,
    has_host_pids: bool,
}

struct Sighting<'a> {
    particulars: Option<Particulars>,
    owner: Option<&'a Booking>,
    /// Its variables could be read, and would have named a launch that it no longer descends from.
    is_open: bool,
}

impl<'a> Sightings<'a> {
    pub fn gather(inventory: &Inventory, bookings: &'a Bookings, env: &Environment) -> Self {
        let current = bookings.claims.iter().filter(|claim| claim.pid_is_current);
        let launches = current
            .filter_map(|claim| Some((claim.run_id.as_str(), particulars::of_pid(claim.pid)?)));
        let mut processes = HashMap::new();
        for gpu in &inventory.gpus {
            for process in gpu.processes.iter().flatten() {
                (processes.entry(process.pid)).or_insert_with(|| Sighting::of(process, bookings));
            }
        }
        Self {
            launches: launches.collect(),
            processes,
            enclosing: bookings.enclosing(&lineage(std::process::id()), env.get(RUN_ID).as_deref()),
            has_host_pids: has_host_pids(),
        }
    }

    pub fn of_launch(&self, claim: &Booking) -> Option<&Particulars> {
        self.launches.get(claim.run_id.as_str())
    }

    pub fn of_process(&self, process: &Process) -> Option<&Particulars> {
        self.processes[&process.pid].particulars.as_ref()
    }

    /// The innermost claim that the process is known to run under.
    pub fn owner(&self, process: &Process) -> Option<&'a Booking> {
        self.processes[&process.pid].owner
    }

    pub fn encloses_listing(&self, claim: &Booking) -> bool {
        self.enclosing.contains(&claim.run_id)
    }

    pub fn is_inside_a_claim(&self) -> bool {
        !self.enclosing.is_empty()
    }

    /// Whether a process with no known owner could still be this claim's. Nobody is flagged on a guess.
    pub fn may_belong(&self, process: &Process, claim: &Booking) -> bool {
        let sighting = &self.processes[&process.pid];
        let launch = self.of_launch(claim);
        if sighting.owner.is_some() {
            return false;
        }
        if launch.is_some_and(starts_a_container) {
            return true;
        }
        match &sighting.particulars {
            Some(_) if sighting.is_open => false,
            // It could be an orphan of the claim's, or in the claim's own container.
            Some(seen) => seen.user == claim.user || launch.is_none(),
            // In a container, the driver may list the host's pids.
            None => launch.is_none() || !self.has_host_pids,
        }
    }
}

impl<'a> Sighting<'a> {
    fn of(process: &Process, bookings: &'a Bookings) -> Self {
        let pid = process.pid;
        let particulars = particulars::of_process(process);
        let variables = particulars.as_ref().and_then(|_| variables_of(pid));
        let variables = variables.map(Environment::from_iter);
        let run_id = variables.as_ref().and_then(|env| env.get(RUN_ID));
        let mut claims = bookings.claims.iter();
        let named = claims.find(|claim| Some(claim.run_id.as_str()) == run_id.as_deref());
        let ancestor = bookings.owner(pid, &Lineages::from([(pid, lineage(pid))]));
        Self {
            particulars,
            owner: ancestor.or(named),
            is_open: variables.is_some(),
        }
    }
}

fn starts_a_container(launch: &Particulars) -> bool {
    let arguments = launch.command.iter();
    let mut words = arguments.flat_map(|argument| argument.split([' ', '/']));
    words.any(|word| CONTAINER_CLIENTS.contains(&word))
}
