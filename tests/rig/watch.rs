//! Jobs that act on the stand-in's cards while they are watched.

use serde_json::Value;

use super::Rig;

/// The link that the kernel's first pid namespace has, and one of any other.
pub const ON_THE_HOST: &str = "pid:[4026531836]";
pub const IN_A_CONTAINER: &str = "pid:[4026532999]";

/// What every job script can call.
const FUNCTIONS: &str = r#"
# card LINE KEY=VALUE... adds settings to a line of the machine, counted from 0.
card() {
    line=$(($1 + 1)); shift
    sed "${line}s/\$/$(printf '\t%s' "$@")/" machine > machine.next; mv machine.next machine
}
count_samples() { grep -c TotalEnergy calls; }
# Returns once a whole sample has been taken, in a run on one NVIDIA GPU.
sampled() {
    enough=$(($(count_samples) + 2))
    while [ "$(count_samples)" -lt $enough ]; do sleep 0.05; done
}
# Returns once an interim report has been written.
reported() {
    before=$(grep last_seen "$GPURUN_REPORT")
    while [ "$(grep last_seen "$GPURUN_REPORT")" = "$before" ]; do sleep 0.05; done
}
"#;

impl Rig {
    /// A host whose cards can change during a run. `driver` is added to the stand-in's settings.
    pub fn live(cards: &[String], driver: &str) -> Self {
        Self::new(cards)
            .driver(format!("live=1 log=calls {driver}").trim_end())
            .with("STANDIN_PID_NAMESPACE", ON_THE_HOST)
    }

    /// Saves a script, with the functions above, for `sh job`.
    pub fn job(&self, script: &str) {
        self.write("job", format!("{FUNCTIONS}\n{script}\n"));
    }

    pub fn watch(&self, options: &str, script: &str) -> super::Run {
        self.job(script);
        self.sh(&format!("gpurun --watch {options} -- sh job"))
    }

    pub fn last_run(&self) -> Value {
        self.last_report()["run"].take()
    }

    /// The numbers that `process count FILE` has written.
    pub fn signals(&self, file: &str) -> Vec<i32> {
        let text = self.read(file);
        text.lines().map(|line| line.parse().unwrap()).collect()
    }
}

/// A field of /proc/PID/stat, counted from the one after the name. Empty for a process that has gone.
pub fn stat_field(pid: impl std::fmt::Display, field: usize) -> String {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit_once(')').unwrap_or_default().1;
    let mut fields = after_name.split_whitespace();
    fields.nth(field).unwrap_or_default().into()
}

pub fn is_alive(pid: impl std::fmt::Display) -> bool {
    !["", "Z"].contains(&stat_field(pid, 0).as_str())
}
