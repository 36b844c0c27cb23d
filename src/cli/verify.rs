//! `gpurun verify`: judging files as they are found, and the summary at the end.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;

use super::args::VerifyArgs;
use crate::audit::Problem;
use crate::audit::summary::Summary;
use crate::audit::verify::{Requirements, Verdict};
use crate::environment::Environment;
use crate::error::{CHECK_FAILED, Error};
use crate::os::output::{LiveLine, print};
use crate::store::finder::Finder;
use crate::store::profiles;
use crate::text::{Align, columns, counted, join, json, or_unknown, printable};

#[derive(Serialize)]
struct Entry<'a> {
    path: &'a str,
    status: &'static str,
    reason: Option<&'static str>,
    problems: &'a [Problem],
}

pub fn run(args: &VerifyArgs, env: &Environment) -> Result<u8, Error> {
    // Never GPURUN_PROFILE: what an audit demands must be on its command line.
    let profile = args
        .profile
        .as_ref()
        .map(|name| profiles::find(name, env)?.load())
        .transpose()?;
    let standard = Requirements {
        profile: profile.map(|(policy, _)| policy),
        allow_simulated: args.allow_simulated,
    };
    let (mut summary, mut finder) = (Summary::new(&args.same), Finder::default());
    let mut output = Output::new(args.json, env);
    // Files first: one that was named is held to more than when it is met in a folder.
    let (folders, files): (Vec<_>, Vec<_>) = args.paths.iter().partition(|path| path.is_dir());
    for path in files.into_iter().chain(folders) {
        finder.walk(path, |path, document, named| {
            let (path, verdict) = (path.to_string_lossy(), standard.judge(document, named));
            summary.add(&path, &verdict);
            output.add(&path, &verdict);
        });
    }
    output.finish(&summary, &standard)?;
    Ok(if summary.passes() { 0 } else { CHECK_FAILED })
}

/// Results go out in batches as they come, so that memory does not grow with the folder.
struct Output {
    as_json: bool,
    pending: String,
    files: usize,
    flushed: Instant,
    progress: LiveLine,
    written: Result<(), nix::errno::Errno>,
}

impl Output {
    fn new(as_json: bool, env: &Environment) -> Self {
        let pending = if as_json {
            "{\n  \"schema_version\": 1,\n  \"files\": ["
        } else {
            ""
        }
        .into();
        Self {
            as_json,
            pending,
            files: 0,
            flushed: Instant::now(),
            progress: LiveLine::new(env),
            written: Ok(()),
        }
    }

    fn add(&mut self, path: &str, verdict: &Verdict) {
        let (status, reason, problems) = match verdict {
            Verdict::Judged(problems, _) => (
                if problems.is_empty() {
                    "passed"
                } else {
                    "failed"
                },
                None,
                &problems[..],
            ),
            Verdict::NotLaunched(outcome) => ("skipped", Some(outcome.into()), &[][..]),
            Verdict::NotAReport => ("skipped", Some("not_a_report"), &[][..]),
        };
        if self.as_json {
            let entry = serde_json::to_string(&Entry {
                path,
                status,
                reason,
                problems,
            })
            .unwrap_or_default();
            self.pending += &format!("{}\n    {entry}", if self.files > 0 { "," } else { "" });
        } else if !problems.is_empty() {
            self.pending += &format!("FAIL {}\n  {}\n", printable(path), join(problems, "\n  "));
        }
        self.files += 1;
        if self.flushed.elapsed() > Duration::from_millis(200) {
            self.flush();
            // JSON goes out in partial lines, which a progress line on the same terminal would overwrite.
            if !(self.as_json && std::io::IsTerminal::is_terminal(&std::io::stdout())) {
                self.progress
                    .show(|| format!("checked {}", counted(self.files, "file")));
            }
        }
    }

    fn flush(&mut self) {
        self.progress.wipe();
        self.written = self.written.and(print(std::mem::take(&mut self.pending)));
        self.flushed = Instant::now();
    }

    fn finish(mut self, summary: &Summary, standard: &Requirements) -> Result<(), Error> {
        let profile = standard.profile.as_ref();
        if self.as_json {
            let profile =
                profile.map(|policy| json!({"name": policy.profile, "sha256": policy.sha256}));
            self.pending += &format!(
                "\n  ],{}",
                &json::pretty(&for_scripts(summary, profile))[1..]
            );
        } else {
            let gap = if summary.total.failed > 0 { "\n" } else { "" };
            self.pending += &format!(
                "{gap}{}",
                for_people(summary, profile.map(|policy| policy.profile.as_str()))
            );
        }
        self.flush();
        Ok(self.written?)
    }
}

fn for_scripts(summary: &Summary, profile: Option<serde_json::Value>) -> serde_json::Value {
    let groups = summary.hardware.iter().map(|(hardware, tally)| {
        let mut group = json::tree(hardware);
        (group["passed"], group["failed"]) = (tally.passed.into(), tally.failed.into());
        group
    });
    let same = summary.same.iter().map(|(field, groups)| {
        json!({"field": field, "ok": Summary::is_same(groups), "groups": groups.values().collect::<Vec<_>>()})
    });
    json!({
        "ok": summary.passes(),
        "profile": profile,
        "passed": summary.total.passed,
        "failed": summary.total.failed,
        "skipped": summary.skipped.values().sum::<usize>(),
        "copies": summary.copies,
        "groups": groups.collect::<Vec<_>>(),
        "same": same.collect::<Vec<_>>(),
    })
}

fn for_people(summary: &Summary, profile: Option<&str>) -> String {
    let mut lines = Vec::new();
    if !summary.hardware.is_empty() {
        let header = ["PASSED", "FAILED", "GPUS", "MODEL", "DRIVER", "CUDA"]
            .map(String::from)
            .to_vec();
        let rows = summary.hardware.iter().map(|(hardware, tally)| {
            let counts = [tally.passed, tally.failed, hardware.gpus].map(|count| count.to_string());
            let model = format!(
                "{}{}",
                hardware.model,
                if hardware.simulated {
                    " (simulated)"
                } else {
                    ""
                }
            );
            let versions = [&hardware.driver_version, &hardware.cuda_version]
                .map(|v| v.clone().unwrap_or("-".into()));
            counts.into_iter().chain([model]).chain(versions).collect()
        });
        lines.extend(columns(
            &[header].into_iter().chain(rows).collect::<Vec<_>>(),
            &[Align::Right; 3],
        ));
        lines.push(String::new());
    }
    for (field, groups) in summary.same.iter().filter(|(_, groups)| !groups.is_empty()) {
        if let Some(only) = groups.values().next().filter(|_| Summary::is_same(groups)) {
            lines.push(format!(
                "{field} is the same in every run: {}",
                json::words(&only.value)
            ));
            continue;
        }
        lines.push(format!(
            "FAIL --same {field}: it {}",
            if groups.len() > 1 {
                "varies"
            } else {
                "is unknown"
            }
        ));
        let rows = groups.values().map(|group| {
            vec![
                counted(group.runs, "run"),
                json::words(&group.value),
                format!("such as {}", group.example),
            ]
        });
        lines.extend(
            columns(&rows.collect::<Vec<_>>(), &[Align::Right])
                .iter()
                .map(|line| format!("  {line}")),
        );
    }
    if summary.copies > 0 {
        lines.push(format!(
            "Note: a run id repeats in {}; copies are counted as runs.",
            counted(summary.copies, "report")
        ));
    }
    let varied = summary
        .same
        .iter()
        .filter(|(_, groups)| !groups.is_empty() && !Summary::is_same(groups));
    let skipped = join(
        summary
            .skipped
            .iter()
            .map(|(why, count)| format!("{count} {}", why.replace('_', " "))),
        ", ",
    );
    lines.push(format!(
        "{}{}: {} passed, {} failed, {} skipped{}{}",
        if summary.passes() { "OK" } else { "FAILED" },
        profile
            .map(|name| format!(" against profile {}", or_unknown(Some(name))))
            .unwrap_or_default(),
        summary.total.passed,
        summary.total.failed,
        summary.skipped.values().sum::<usize>(),
        if skipped.is_empty() {
            skipped
        } else {
            format!(" ({skipped})")
        },
        varied
            .map(|(field, _)| format!("; {field} is not the same"))
            .collect::<String>(),
    ));
    if summary.total.passed + summary.total.failed == 0 {
        lines.push("No report of a launch was found, so nothing is proved.".into());
    }
    lines.join("\n") + "\n"
}
