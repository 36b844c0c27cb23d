//! `gpurun verify --json`: one object, whose list of files is written while they are being judged.

use std::cell::RefCell;
use std::io;

use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Audit, Output};
use crate::audit::Problem;
use crate::audit::same::{Finding, SameCheck};
use crate::audit::summary::{Hardware, Tally};
use crate::audit::verify::{SkipReason, Verdict};

/// serde writes the fields in order, so `files` runs the audit before `totals` reads its summary.
#[derive(Serialize)]
struct Results<'a, 'b> {
    schema_version: u32,
    #[serde(serialize_with = "judge_files")]
    files: &'a Stream<'b>,
    #[serde(flatten, serialize_with = "totals")]
    totals: &'a Stream<'b>,
}

/// What changes while `Results` is written. serde lends only shared references, hence the cells.
struct Stream<'a> {
    audit: RefCell<Audit<'a>>,
    output: RefCell<&'a mut Output>,
}

#[derive(Serialize)]
struct FileEntry<'a> {
    path: &'a str,
    status: Status,
    reason: Option<SkipReason>,
    problems: &'a [Problem],
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct HardwareEntry<'a> {
    #[serde(flatten)]
    hardware: &'a Hardware,
    #[serde(flatten)]
    tally: &'a Tally,
}

/// Runs the audit, and returns it with its summary complete.
pub fn write<'a>(audit: Audit<'a>, output: &'a mut Output) -> Audit<'a> {
    let stream = Stream {
        audit: audit.into(),
        output: output.into(),
    };
    let results = Results {
        schema_version: 1,
        files: &stream,
        totals: &stream,
    };
    // This cannot fail: every key is a string, and `Output` keeps its own errors for the end.
    let _ = serde_json::to_writer_pretty(&stream, &results);
    stream.output.borrow_mut().push("\n");
    stream.audit.into_inner()
}

impl io::Write for &Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.borrow_mut().push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn judge_files<S: Serializer>(stream: &Stream, serializer: S) -> Result<S::Ok, S::Error> {
    let mut files = serializer.serialize_seq(None)?;
    let mut written = Ok(());
    stream.audit.borrow_mut().judge_files(|path, verdict| {
        if written.is_ok() {
            written = one_line(&FileEntry::new(path, verdict))
                .and_then(|entry| files.serialize_element(&entry));
        }
        stream.output.borrow_mut().end_file();
    });
    written?;
    files.end()
}

/// Each file's entry stays on a line of its own, so that grep can find it.
fn one_line<E: serde::ser::Error>(entry: &FileEntry) -> Result<impl Serialize + use<E>, E> {
    serde_json::value::to_raw_value(entry).map_err(E::custom)
}

impl<'a> FileEntry<'a> {
    fn new(path: &'a str, verdict: &'a Verdict) -> Self {
        match verdict {
            Verdict::Judged(problems, _) => Self {
                path,
                status: if problems.is_empty() {
                    Status::Passed
                } else {
                    Status::Failed
                },
                reason: None,
                problems,
            },
            Verdict::Skipped(reason) => Self {
                path,
                status: Status::Skipped,
                reason: Some(*reason),
                problems: &[],
            },
        }
    }
}

fn totals<S: Serializer>(stream: &Stream, serializer: S) -> Result<S::Ok, S::Error> {
    let audit = stream.audit.borrow();
    let summary = &audit.summary;
    let profile = audit.requirements.profile.as_ref();
    let groups = summary
        .hardware
        .iter()
        .map(|(hardware, tally)| HardwareEntry { hardware, tally });
    let totals = json!({
        "ok": summary.passes(),
        "profile": profile.map(|policy| json!({"name": policy.profile, "sha256": policy.sha256})),
        "passed": summary.total.passed,
        "failed": summary.total.failed,
        "skipped": summary.skipped_count(),
        "copies": summary.copies,
        "groups": groups.collect::<Vec<_>>(),
        "same": summary.same.iter().map(same_entry).collect::<Vec<_>>(),
    });
    totals.serialize(serializer)
}

fn same_entry(check: &SameCheck) -> Value {
    json!({
        "field": check.field.to_string(),
        "ok": check.finding() == Finding::Same,
        "groups": check.groups(),
    })
}
