//! NVIDIA, through NVML in a child process. It first tells what choosing needs about every card, and then,
//! with the driver still open, what the report needs about the chosen ones.

mod card;
mod host;
mod raw;

pub(super) use host::place_on_host;

use std::sync::OnceLock;
use std::time::Duration;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::child::{Channel, Child};
use super::parallel::side_by_side;
use super::{Answer, Question};
use crate::gpu::{Driver, Fault, Gpu, Vendor};
use card::Card;

/// Where drivers put the library on systems whose loader is not always told: WSL, NixOS, GKE, Apptainer.
const UNUSUAL_FOLDERS: [&str; 4] = [
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/local/nvidia/lib64",
    "/.singularity.d/libs",
];
const LIBRARY: &str = "libnvidia-ml.so.1";

pub(super) fn spawn(question: Question, timeout: Duration) -> Result<Child, Fault> {
    Child::spawn(Vendor::Nvidia, timeout, |channel| {
        match load().and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
            Ok((count, nvml)) => {
                serve(&nvml, count, question, channel);
                // The process is about to end, which frees all that a shutdown would.
                std::mem::forget(nvml);
            }
            Err(error) => drop(channel.send(&explain(&error))),
        }
    })
}

pub(super) fn receive(
    child: Result<Child, Fault>,
    keep_alive: &dyn Fn(),
) -> (Answer, Option<Child>) {
    match child.and_then(|mut child| Ok((child.receive(keep_alive)?, Some(child)))) {
        Ok(answered) => answered,
        Err(fault) => (Answer::failed(Vendor::Nvidia, fault), None),
    }
}

/// NVIDIA's GPUs come first in an inventory, so their positions are the same for the child.
pub(super) fn finish(
    mut child: Child,
    gpus: &mut [Gpu],
    chosen: &[usize],
    keep_alive: &dyn Fn(),
) -> Result<(), Fault> {
    let chosen: Vec<usize> = chosen
        .iter()
        .copied()
        .filter(|&at| gpus[at].vendor == Vendor::Nvidia)
        .collect();
    if !chosen.is_empty() {
        child.send(&chosen.iter().map(|&at| &gpus[at]).collect::<Vec<_>>());
        for (at, described) in chosen
            .into_iter()
            .zip(child.receive::<Vec<Gpu>>(keep_alive)?)
        {
            gpus[at] = described;
        }
    }
    child.join(keep_alive)
}

fn load() -> Result<Nvml, NvmlError> {
    let init = |path: &str| Nvml::builder().lib_path(path.as_ref()).init();
    match init(LIBRARY) {
        Err(error @ NvmlError::LibloadingError(_)) => {
            let mut paths = UNUSUAL_FOLDERS
                .iter()
                .map(|folder| format!("{folder}/{LIBRARY}"));
            paths
                .find(|path| std::path::Path::new(path).exists())
                .map_or(Err(error), |path| init(&path))
        }
        loaded => loaded,
    }
}

fn explain(error: &NvmlError) -> Answer {
    let (missing, cause, advice) = match error {
        NvmlError::LibloadingError(error) => {
            let why =
                std::error::Error::source(error).map_or(error.to_string(), ToString::to_string);
            if why.contains(&format!("{LIBRARY}: cannot open")) || !cfg!(target_os = "linux") {
                return Answer::default();
            }
            (
                false,
                format!("{LIBRARY} cannot be loaded: {why}"),
                "reinstall the driver, or check LD_LIBRARY_PATH",
            )
        }
        NvmlError::DriverNotLoaded => (
            true,
            "the NVIDIA driver is not loaded (NVML error 9)".into(),
            "see whether nvidia-smi works; if it does, take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH",
        ),
        NvmlError::LibRmVersionMismatch => (
            false,
            format!(
                "the NVIDIA driver/library version mismatch stops NVML (error 18){}",
                host::loaded_module()
            ),
            "the driver was probably upgraded while running: reboot, or reload the nvidia kernel module",
        ),
        NvmlError::NoPermission | NvmlError::Unknown => (
            false,
            format!(
                "the NVIDIA driver cannot be opened: {}",
                raw::describe(error)
            ),
            "check access to /dev/nvidiactl; a container that has lost it must be restarted",
        ),
        _ => (
            false,
            format!(
                "the NVIDIA driver failed to start: {}",
                raw::describe(error)
            ),
            "see whether nvidia-smi works, and tell the machine's administrator",
        ),
    };
    Answer::failed(
        Vendor::Nvidia,
        Fault {
            missing,
            cause,
            advice: advice.into(),
        },
    )
}

fn serve(nvml: &Nvml, count: u32, question: Question, channel: &mut Channel) {
    let asked = OnceLock::new();
    let version = || {
        asked
            .get_or_init(|| nvml.sys_driver_version().ok())
            .as_deref()
    };
    let survey = |index| Card::survey(nvml, index, &version, question);
    let mut driver = Driver {
        vendor: Vendor::Nvidia,
        has_hardware: count > 0,
        ..Driver::default()
    };
    let mut cards: Vec<Card> = side_by_side((0..count).collect(), survey, || {
        driver.version = version().map(String::from);
        driver.cuda_version = nvml
            .sys_cuda_driver_version()
            .ok()
            .map(|v| format!("{}.{}", v / 1000, v % 1000 / 10));
        driver.nvml_version = nvml.sys_nvml_version().ok();
    });
    let denied = cards.iter().filter(|card| card.gpus.is_empty()).count();
    driver.hides_gpus = denied > 0;
    if question.links {
        link(&mut cards);
    }
    let gpus: Vec<Gpu> = cards
        .iter()
        .flat_map(|card| card.gpus.iter().cloned())
        .collect();
    let gpus = if question.everything {
        card::describe(&cards, gpus)
    } else {
        gpus
    };
    if channel
        .send(&Answer {
            driver: Some(driver),
            gpus,
            denied,
        })
        .is_ok()
        && let Some(chosen) = channel.receive()
    {
        let _ = channel.send(&card::describe(&cards, chosen));
    }
}

fn link(cards: &mut [Card]) {
    let devices: Vec<(u32, &Device)> = (0..)
        .zip(&*cards)
        .filter_map(|(index, card)| Some((index, card.whole_device()?)))
        .collect();
    let ask = |(index, device): (u32, &Device)| {
        let later = devices.iter().filter(|(other, _)| *other > index);
        later
            .map(|(other, peer)| (index, *other, raw::has_nvlink(device, peer)))
            .collect::<Vec<_>>()
    };
    for (a, b, linked) in side_by_side(devices.clone(), ask, || ()).concat() {
        for (card, peer) in [(a, b), (b, a)].into_iter().filter(|_| linked.is_some()) {
            let peers = cards[card as usize].gpus[0]
                .nvlink_peers
                .get_or_insert_default();
            peers.extend((linked == Some(true)).then_some(peer));
        }
    }
}
