//! Whether a report agrees with itself. No check takes its expected value from the field that it checks.

use std::collections::HashSet;

use super::problem::{Problem, Problems};
use crate::environment::{self, Device, Masks};
use crate::gpu::masks;
use crate::gpu::{Gpu, IndexSource, Vendor};
use crate::policy::{Count, VisibleAs};
use crate::report::{Outcome, Report};
use crate::text::{join, or_unknown};

/// The ways in which a full report contradicts itself.
pub fn contradictions(report: &Report) -> Vec<Problem> {
    let mut problems = Problems::default();
    problems.check_outcome(report);
    if report.outcome == Outcome::Launched {
        problems.check_summary_fields(report);
        problems.check_masks(report);
        problems.check_gpus(report);
        problems.check_request(report);
    }
    problems.0
}

fn named(gpus: &[Gpu]) -> String {
    let each = gpus
        .iter()
        .map(|gpu| format!("{} ({})", gpu.label(), or_unknown(gpu.uuid.as_ref())));
    if gpus.is_empty() {
        "no GPU".into()
    } else {
        format!("GPU {}", join(each, ", "))
    }
}

impl Problems {
    /// A launch must not drop out of an audit because one word was changed.
    fn check_outcome(&mut self, report: &Report) {
        let against = format!("the outcome is {}", report.outcome);
        match (report.outcome, &report.error) {
            (Outcome::Launched | Outcome::DryRun, Some(failure)) => {
                self.add("error", "none", &failure.message, &against)
            }
            (Outcome::Refused | Outcome::ExecFailed, None) => {
                self.add("error", "its cause", "none", &against)
            }
            (Outcome::Refused, _) if !report.gpus.is_empty() => {
                self.add("gpus", "none", named(&report.gpus), &against)
            }
            (Outcome::DryRun, _) if report.claim_folder.is_some() => {
                self.add("claim_folder", "none", "a claim", &against)
            }
            _ => {}
        }
    }

    fn check_summary_fields(&mut self, report: &Report) {
        let first = report.gpus.first();
        let (uuid, name) = (
            first.and_then(|gpu| gpu.uuid.as_ref()),
            first.and_then(|gpu| gpu.name.as_ref()),
        );
        let (index, total) = (
            first.and_then(|gpu| gpu.physical_index),
            first.and_then(|gpu| gpu.total_memory_mib),
        );
        self.agree(
            "hardware_profile",
            &report.hardware_profile,
            &report.policy.profile,
            "policy.profile",
        );
        self.agree(
            "physical_gpu_index",
            report.physical_gpu_index,
            index,
            "gpus[0].physical_index",
        );
        self.agree(
            "physical_gpu_uuid",
            report.physical_gpu_uuid.as_ref(),
            uuid,
            "gpus[0].uuid",
        );
        self.agree(
            "physical_gpu_name",
            report.physical_gpu_name.as_ref(),
            name,
            "gpus[0].name",
        );
        self.agree(
            "total_memory_mib",
            report.total_memory_mib,
            total,
            "gpus[0].total_memory_mib",
        );
    }

    fn check_masks(&mut self, report: &Report) {
        let from_top_level = || -> Masks {
            let order = (masks::CUDA_ORDER.into(), Some("PCI_BUS_ID".into()));
            [
                (masks::CUDA.into(), report.cuda_visible_devices.clone()),
                order,
            ]
            .into()
        };
        let set = report
            .masks
            .as_ref()
            .map_or_else(from_top_level, |record| record.set.clone());
        let cuda = set.get(masks::CUDA).and_then(Option::as_ref);
        self.agree(
            "cuda_visible_devices",
            report.cuda_visible_devices.as_ref(),
            cuda,
            "masks.set",
        );

        // Only `keep` starts a command with no mask at all.
        let masked = [masks::CUDA, masks::ROCR, masks::HIP]
            .iter()
            .any(|&name| set.get(name).is_some_and(Option::is_some));
        let as_recorded = match report.gpus[..] {
            [] => cuda.is_none_or(String::is_empty),
            _ => {
                environment::exposes(&set, &report.gpus)
                    && (masked || report.policy.request.visible_as() == VisibleAs::Keep)
            }
        };
        if !as_recorded {
            let found = join(
                set.iter()
                    .filter_map(|(name, mask)| Some(format!("{name}={}", mask.as_ref()?))),
                " ",
            );
            let field = if report.masks.is_some() {
                "masks.set"
            } else {
                "cuda_visible_devices"
            };
            self.add(
                field,
                named(&report.gpus),
                if found.is_empty() {
                    "no mask".into()
                } else {
                    found
                },
                "gpus",
            );
        }
        let Some(inherited) = report.masks.as_ref().map(|record| &record.inherited) else {
            return;
        };
        if let Some(variable) = environment::escaped(inherited, &set, &report.gpus) {
            let found = format!("{variable}={}", inherited[variable]);
            self.add(
                "masks.inherited",
                format!("room for {}", named(&report.gpus)),
                found,
                "gpus",
            );
        }
    }

    fn check_gpus(&mut self, report: &Report) {
        if let Some(exported) = report.exported.get("GPURUN_GPU_COUNT") {
            self.agree(
                "gpus.length",
                &report.gpus.len().to_string(),
                exported,
                "exported.GPURUN_GPU_COUNT",
            );
        }
        let mut seen = HashSet::new();
        for (at, gpu) in report.gpus.iter().enumerate() {
            let field = |name: &str| format!("gpus[{at}].{name}");
            self.agree(
                &field("vendor"),
                gpu.vendor,
                report.gpus[0].vendor,
                "gpus[0]",
            );
            if gpu.physical_index_source == Some(IndexSource::Driver) {
                self.agree(
                    &field("physical_index"),
                    gpu.physical_index,
                    Some(gpu.driver_index),
                    "its driver_index",
                );
            }
            // AMD's partitions share a UUID and an address.
            let place = gpu
                .uuid
                .as_ref()
                .filter(|_| gpu.vendor == Vendor::Nvidia)
                .map(|uuid| format!("{uuid} {:?}", gpu.pci_address));
            if ![Some(gpu.driver_index.to_string()), place]
                .into_iter()
                .flatten()
                .all(|key| seen.insert(key))
            {
                self.add(
                    &field("uuid"),
                    "another GPU",
                    named(std::slice::from_ref(gpu)),
                    "the GPUs before it",
                );
            }
        }
    }

    fn check_request(&mut self, report: &Report) {
        let (request, gpus) = (&report.policy.request, &report.gpus);
        if gpus.is_empty() {
            if request.fallback != Some(true)
                || !matches!(report.device, Some(Device::Cpu | Device::Mps))
            {
                self.add("gpus", "a GPU", "none", "the run was not a fallback");
            }
            return;
        }
        if let Some(device) = report.device {
            self.agree("device", device, Device::Cuda, "gpus");
        }
        let count = if request.per_rank() {
            Some(Count::ONE)
        } else {
            request.gpus
        };
        if let Some(count) = count.filter(|count| !count.allows(gpus.len())) {
            self.add(
                "gpus.length",
                count.to_string(),
                gpus.len().to_string(),
                "policy.request",
            );
        }
        if let Some(ids) = &request.device
            && (ids.len() != gpus.len() || !ids.iter().zip(gpus).all(|(id, gpu)| id.names(gpu)))
        {
            self.add(
                "gpus",
                format!("--device {}", join(ids, ",")),
                named(gpus),
                "policy.request",
            );
        }
        let lacks =
            |gpu: &&Gpu| gpu.free_memory_mib.unwrap_or(0) < request.memory.map_or(0, |size| size.0);
        // A rank that joins its siblings' share finds some of it already in use.
        if let Some((gpu, size)) = gpus
            .iter()
            .find(lacks)
            .zip(request.memory)
            .filter(|_| report.rank.is_none())
        {
            self.add(
                "gpus[].free_memory_mib",
                format!("at least {}", size.0),
                or_unknown(gpu.free_memory_mib),
                "policy.request",
            );
        }
    }
}
