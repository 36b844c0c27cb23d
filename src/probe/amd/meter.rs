//! sysfs's readings for a watched run.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::node::{GpuNode, Node, read_clients};
use super::{KFD, gpu_nodes, load_of};
use crate::gpu::Gpu;
use crate::os::files::read_attribute;
use crate::probe::bus;
use crate::probe::meter::{Counters, Meter};

pub struct KfdMeter {
    nodes: Vec<GpuNode>,
}

impl KfdMeter {
    pub fn open() -> Option<Self> {
        let nodes = gpu_nodes().ok()?.into_iter().filter_map(|node| match node {
            Node::Gpu(node) => Some(node),
            _ => None,
        });
        Some(Self {
            nodes: nodes.collect(),
        })
    }
}

impl Meter for KfdMeter {
    fn usage(&mut self, gpu: &Gpu) -> Option<Gpu> {
        let mut nodes = self.nodes.iter();
        let node = nodes.find(|node| Some(node.render_minor) == gpu.minor)?;
        let mut computing = node.processes(&read_clients(Path::new(KFD))?)?;
        // A few pages are no use of a GPU, and must not make a run one that strayed.
        computing.retain(|process| process.used_memory_mib != Some(0));
        Some(Gpu {
            processes: Some(computing),
            used_memory_mib: None,
            ..gpu.clone()
        })
    }

    fn counters(&mut self, gpu: &Gpu) -> Counters {
        let Some(card) = gpu.pci_address.map(bus::folder_of) else {
            return Counters::default();
        };
        // An APU's power includes the CPU's.
        let microwatts = gpu.host_memory.is_none().then(|| read_microwatts(&card));
        let utilization = load_of(gpu);
        Counters {
            utilization,
            // A card that has gone from the bus has no folder. One that gives no load may only be asleep.
            lost: match utilization {
                Some(_) => Some(false),
                None => fs::read_dir(&card)
                    .is_err_and(|error| error.kind() == ErrorKind::NotFound)
                    .then_some(true),
            },
            power_milliwatts: microwatts.flatten().map(|microwatts| microwatts / 1000),
            ..Counters::default()
        }
    }
}

fn read_microwatts(card: &Path) -> Option<u64> {
    let sensor = fs::read_dir(card.join("hwmon")).ok()?.next()?.ok()?.path();
    let power = read_number(&sensor.join("power1_average"))
        .or_else(|| read_number(&sensor.join("power1_input")));
    // No running card draws nothing, so 0 is a sensor that does not measure.
    power.filter(|&microwatts| microwatts > 0)
}

fn read_number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    read_attribute(path).ok()?.parse().ok()
}
