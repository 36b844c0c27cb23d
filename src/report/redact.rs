//! The one place where a finished report loses its secrets, on its way to a file or the screen.

use std::collections::BTreeMap;

use super::secrets::{KnownSecrets, mask_command, mask_text, mask_value};
use super::{Failure, MaskRecord, Report, Software, Text};
use crate::policy::Policy;
use crate::text::join;

impl Report {
    /// The report as it may be stored or printed.
    ///
    /// The structs are rebuilt without `..`, so a new field does not compile until it has a line
    /// here. Text that a user wrote must go through a masking function.
    pub fn redacted(&self) -> Self {
        let report = self.clone().without_profile_secrets();
        let command = mask_command(&report.command);
        let program = report.command.first().zip(command.first());
        let warnings = report
            .warnings
            .iter()
            .map(|text| mask_message(text, program))
            .collect();
        let error = report.error.map(|failure| Failure {
            exit_code: failure.exit_code,
            message: mask_message(&failure.message, program),
        });
        Self {
            command,
            warnings,
            error,
            policy: mask_policy(report.policy),
            labels: mask_table(report.labels),
            variables: report.variables.into_iter().map(mask_variable).collect(),
            software: report.software.map(mask_software),
            masks: report.masks.map(|masks| MaskRecord {
                inherited: mask_table(masks.inherited),
                set: masks.set,
            }),
            // Paths and names of places, which an audit needs exactly.
            hardware_profile: report.hardware_profile,
            working_directory: report.working_directory,
            output: report.output,
            claim_folder: report.claim_folder,
            host: report.host,
            host_file: report.host_file,
            user: report.user,
            job: report.job,
            code: report.code,
            // What the driver said.
            gpus: report.gpus,
            physical_gpu_index: report.physical_gpu_index,
            physical_gpu_uuid: report.physical_gpu_uuid,
            physical_gpu_name: report.physical_gpu_name,
            total_memory_mib: report.total_memory_mib,
            driver_version: report.driver_version,
            cuda_version: report.cuda_version,
            nvml_version: report.nvml_version,
            rocm_version: report.rocm_version,
            // Numbers, and words of gpurun's own.
            schema_version: report.schema_version,
            outcome: report.outcome,
            simulated: report.simulated,
            cuda_visible_devices: report.cuda_visible_devices,
            run_id: report.run_id,
            time: report.time,
            device: report.device,
            passed_over: report.passed_over,
            exported: report.exported,
            uid: report.uid,
            pid: report.pid,
            rank: report.rank,
            like: report.like,
            parent_run_id: report.parent_run_id,
            anonymized: report.anonymized,
            attached: report.attached,
            detached: report.detached,
            waited_ms: report.waited_ms,
            bound_cpus: report.bound_cpus,
            cuda_checked: report.cuda_checked,
            confined: report.confined,
            gpurun_version: report.gpurun_version,
            run: report.run,
            has_only_six_fields: report.has_only_six_fields,
        }
    }

    /// The profile's variables are part of the command's environment, though not of gpurun's own.
    fn without_profile_secrets(mut self) -> Self {
        let secrets = KnownSecrets::among(self.policy.env.clone());
        for word in &mut self.command {
            *word = word.clone().masked_as(secrets.mask(word.as_str()));
        }
        let message = self.error.as_mut().map(|failure| &mut failure.message);
        let texts = (self.labels.values_mut())
            .chain(self.policy.env.values_mut())
            .chain(&mut self.warnings)
            .chain(message);
        texts.for_each(|text| *text = secrets.mask(text));
        self
    }
}

fn mask_policy(policy: Policy) -> Policy {
    Policy {
        description: policy.description.as_deref().map(mask_text),
        env: mask_table(policy.env),
        // Names, and the rules and requests that `verify` evaluates again.
        profile: policy.profile,
        source: policy.source,
        sha256: policy.sha256,
        rules: policy.rules,
        request: policy.request,
        unset_env: policy.unset_env,
        unknown_rules: policy.unknown_rules,
    }
}

fn mask_software(software: Software) -> Software {
    Software {
        variables: (software.variables).map(|all| all.into_iter().map(mask_variable).collect()),
        // Paths and names, which an audit needs exactly.
        executable: software.executable,
        python_packages: software.python_packages,
        container: software.container,
    }
}

fn mask_table(mut table: BTreeMap<String, String>) -> BTreeMap<String, String> {
    for (name, value) in &mut table {
        *value = mask_value(name, value);
    }
    table
}

fn mask_variable((name, value): (String, Text)) -> (String, Text) {
    let masked = mask_value(&name, value.as_str());
    (name, value.masked_as(masked))
}

/// `program` is the command's first word, as typed and as masked.
///
/// Messages quote that word, and by a slip it can be `TOKEN=a b` or a whole command line. Within a
/// sentence nothing shows where its secret ends, so its masked form is put in whole.
fn mask_message(message: &str, program: Option<(&Text, &Text)>) -> String {
    match program {
        Some((typed, masked)) if typed != masked => join(
            message.split(typed.as_str()).map(mask_text),
            masked.as_str(),
        ),
        _ => mask_text(message),
    }
}
