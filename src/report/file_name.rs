//! The name of a report that goes into a folder.

use super::Report;

impl Report {
    /// A name that sorts by time, says whose report it is, and is no other report's:
    /// `20270104T180000.000Z-node7-job812-step0-rank3-5f1c0005a2b4.json`.
    pub fn file_name(&self) -> String {
        let mut parts = vec![self.time.replace(['-', ':'], "")];
        let node = self.job.as_ref().and_then(|job| job.node.as_deref());
        parts.extend(node.or(self.host.name.as_deref()).map(safe_word));
        if let Some(job) = &self.job {
            parts.push(format!("job{}", safe_word(&job.id)));
            if let Some(task) = &job.array_task {
                parts.push(format!("task{}", safe_word(task)));
            }
            if let Some(count @ 1..) = job.restart_count {
                parts.push(format!("restart{count}"));
            }
            if let Some(step) = &job.step {
                parts.push(format!("step{}", safe_word(step)));
            }
        }
        if let Some(rank) = &self.rank {
            parts.push(format!("rank{}", rank.global.unwrap_or(rank.local)));
        }
        parts.push(self.run_id.chars().take(12).collect());
        parts.join("-") + ".json"
    }
}

/// Whether `Report::file_name` could have made this name, which it starts with a time.
pub fn is_generated(name: &str) -> bool {
    const SHAPE: &str = "00000000T000000.000Z-";
    let shape = name.replace(|c: char| c.is_ascii_digit(), "0");
    shape.len() > SHAPE.len() && shape.starts_with(SHAPE)
}

/// The short form of a host's name or a job's id, in characters that any file system takes. These
/// come from variables, and can hold a path, a domain or anything else.
fn safe_word(value: &str) -> String {
    let last_segment = value.rsplit('/').next().unwrap_or_default();
    let without_domain = last_segment.split('.').next().unwrap_or_default();
    let short = without_domain.chars().take(32);
    short
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
        .collect()
}
