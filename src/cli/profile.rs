//! `gpurun profile list|show|init`.

use std::collections::HashSet;

use super::args::ProfileAction;
use super::{find_profile, resolve_source};
use crate::environment::Environment;
use crate::error::Error;
use crate::gpu::Gpu;
use crate::os::output::{print, warn};
use crate::policy::template;
use crate::probe::{Probe, Question};
use crate::select::Refusal;
use crate::store::profiles::{self, Entry};
use crate::text::{self, clip, columns, printable};

pub fn run(action: &ProfileAction, env: &Environment) -> Result<(), Error> {
    let text = match action {
        ProfileAction::List => list(env),
        ProfileAction::Show { profile } => {
            let (policy, bytes) = find_profile(profile.as_deref(), env)?.load()?;
            let text = text::decode(&bytes).unwrap_or_default();
            // Tabs are layout here. TOML allows no other ASCII control character, but does allow others.
            let lines = text
                .lines()
                .map(|line| text::join(line.split('\t').map(printable), "\t") + "\n");
            format!(
                "# {}: {}\n{}",
                printable(&policy.profile),
                printable(&policy.source),
                lines.collect::<String>()
            )
        }
        ProfileAction::Init(source) => {
            let probe = Probe::start(&resolve_source(source)?, Question::EVERYTHING, env, &|| ());
            let inventory = probe
                .finish(&[], &|| ())
                .map_err(|fault| Refusal::of_driver(&fault))?;
            let vendor = inventory.vendor_for(None);
            let driver = inventory.driver(vendor);
            let gpus: Vec<&Gpu> = inventory
                .of(vendor)
                .map(|(_, gpu)| gpu)
                .filter(|gpu| gpu.fault.is_none())
                .collect();
            match driver.and_then(|driver| driver.fault.as_ref()) {
                Some(fault) if !fault.missing => return Err(Refusal::of_driver(fault).into()),
                _ if gpus.is_empty() => {
                    warn("no GPU is visible here, so the values below are only examples")
                }
                _ => {}
            }
            template::describe(&gpus, driver)
        }
    };
    Ok(print(text)?)
}

fn list(env: &Environment) -> String {
    let mut seen = HashSet::new();
    let row = |entry: Entry| {
        let description = match entry.load() {
            _ if !seen.insert(entry.name.clone()) => "(hidden by the one above)".into(),
            Ok((policy, _)) => clip(&policy.description.unwrap_or_default(), 100),
            Err(error) => format!("(unusable: {error})"),
        };
        vec![entry.name.clone(), entry.source(), description]
    };
    let mut rows: Vec<Vec<String>> = profiles::all(env).into_iter().map(row).collect();
    rows.sort_by(|a, b| a[0].cmp(&b[0]));
    rows.insert(
        0,
        ["NAME", "SOURCE", "DESCRIPTION"].map(String::from).to_vec(),
    );
    columns(&rows, &[]).join("\n") + "\n"
}
