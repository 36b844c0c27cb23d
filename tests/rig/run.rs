//! Commands that have run, and commands that are still running.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;

/// Waits for something that must come. The limit only keeps a failure from hanging the suite.
#[track_caller]
pub fn eventually(what: &str, mut has_come: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_come() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "still waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Debug)]
pub struct Run {
    script: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn new(script: &str, output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let run = Self {
            script: script.into(),
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        };
        assert!(!run.stderr.contains("panicked"), "{}", run.transcript());
        run
    }

    fn transcript(&self) -> String {
        format!(
            "\n$ {}\n{}{}[{}]",
            self.script, self.stdout, self.stderr, self.status
        )
    }

    /// As a shell reports it.
    pub fn code(&self) -> i32 {
        self.status
            .code()
            .unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code(), code, "{}", self.transcript());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// The launch ended with this code and this in its message, and the command did not start.
    #[track_caller]
    pub fn refuses(self, code: i32, message: &str) -> Self {
        assert_eq!(self.stdout, "", "{}", self.transcript());
        self.exits(code).says(message)
    }

    #[track_caller]
    pub fn says(self, message: &str) -> Self {
        assert!(
            self.stderr.contains(message),
            "stderr lacks {message:?}{}",
            self.transcript()
        );
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "stdout lacks {text:?}{}",
            self.transcript()
        );
        self
    }

    /// A value that the test has planted, such as a secret, is nowhere in the output. This is not for
    /// gpurun's own wording, since such a check would pass for ever once that wording changed.
    #[track_caller]
    pub fn hides(self, planted: &str) -> Self {
        assert!(
            !self.stdout.contains(planted) && !self.stderr.contains(planted),
            "found {planted:?}{}",
            self.transcript()
        );
        self
    }

    /// Standard error has this many lines, so nothing was said beyond what the test has found there.
    #[track_caller]
    pub fn says_lines(self, count: usize) -> Self {
        assert_eq!(self.stderr.lines().count(), count, "{}", self.transcript());
        self
    }

    /// Standard error ends with this line. In a refusal that is the last piece of advice.
    #[track_caller]
    pub fn ends_with(self, line: &str) -> Self {
        assert_eq!(
            self.stderr.lines().last(),
            Some(line),
            "{}",
            self.transcript()
        );
        self
    }

    /// The command ran, and gpurun said nothing but its one line on the GPUs and the report.
    #[track_caller]
    pub fn says_only_the_launch_line(self) -> Self {
        let lines: Vec<&str> = self.stderr.lines().collect();
        assert!(
            matches!(lines[..], [line] if line.starts_with("gpurun: ") && line.contains(" report")),
            "more than the launch line{}",
            self.transcript()
        );
        self.ok()
    }

    /// A variable that `env` printed.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.stdout
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    }

    #[track_caller]
    pub fn has(self, name: &str, value: Option<&str>) -> Self {
        assert_eq!(
            (self.code(), self.var(name)),
            (0, value),
            "{name}{}",
            self.transcript()
        );
        self
    }

    /// The command ran with this CUDA mask.
    #[track_caller]
    pub fn gets(self, mask: &str) -> Self {
        self.has("CUDA_VISIBLE_DEVICES", Some(mask))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}{}", self.transcript()))
    }

    /// The report that the command was told of.
    #[track_caller]
    pub fn report(&self) -> Value {
        let path = self
            .var("GPURUN_REPORT")
            .unwrap_or_else(|| panic!("no report{}", self.transcript()));
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }
}

/// A command in a process group of its own, killed with all that it started when dropped.
pub struct Background {
    script: String,
    child: Child,
    logs: tempfile::TempDir,
}

impl Background {
    pub fn new(script: &str, command: &mut Command) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let log = |name| fs::File::create(logs.path().join(name)).unwrap();
        let child = command
            .stdin(Stdio::piped())
            .stdout(log("out"))
            .stderr(log("err"))
            .process_group(0)
            .spawn();
        Self {
            script: script.into(),
            child: child.unwrap(),
            logs,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join("err")).unwrap()).into()
    }

    pub fn has_started(&self) -> bool {
        self.so_far(ExitStatus::default())
            .stdout
            .contains("STARTED")
    }

    pub fn has_ended(&mut self) -> bool {
        // Not `wait`, which would close the command's input.
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until the launch has either started its command or been refused, and says which.
    pub fn settle(&mut self) -> Run {
        eventually("a launch to start or end", || {
            self.has_started() || self.has_ended()
        });
        let status = self.child.try_wait().unwrap().unwrap_or_default();
        self.so_far(status)
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.settle().prints("STARTED");
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn signal_group(&self, signal: Signal) {
        killpg(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn ended(&mut self) -> Run {
        eventually("a command to end", || self.has_ended());
        let status = self.child.wait().unwrap();
        self.so_far(status)
    }

    /// Closes the command's input, and waits for it to end.
    pub fn release(&mut self) -> Run {
        drop(self.child.stdin.take());
        self.ended()
    }

    fn so_far(&self, status: ExitStatus) -> Run {
        let log = |name| fs::read(self.logs.path().join(name)).unwrap();
        Run::new(
            &self.script,
            Output {
                status,
                stdout: log("out"),
                stderr: log("err"),
            },
        )
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Once it has been reaped, its number may be another group's.
        if !self.has_ended() {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}

/// Under `nohup`, or started with `&` from a script, the tests would hand ignored signals down to
/// gpurun, which rightly leaves them ignored.
#[allow(unsafe_code)]
pub(super) fn stop_ignoring_signals() {
    use nix::sys::signal::{SigHandler, signal};
    for number in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(number, SigHandler::SigDfl) }.unwrap();
    }
}
