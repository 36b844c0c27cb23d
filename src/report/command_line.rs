//! A report's command as a shell line, and the line that repeats its launch.

use serde_json::Value;

use super::{Report, Text};
use crate::environment::{Environment, recorded};
use crate::text::{join, json, shell_word};

impl Text {
    /// The exact bytes, as one word of a shell line.
    pub fn shell_word(&self) -> String {
        match self {
            Self::Unicode(text) => shell_word(text),
            Self::Bytes { text, hex } => {
                shell_word(hex::decode(hex).unwrap_or_else(|_| text.clone().into()))
            }
        }
    }
}

impl Report {
    /// The command, quoted so that the boundaries of its arguments show.
    pub fn command_line(&self) -> String {
        join(self.command.iter().map(Text::shell_word), " ")
    }

    /// A line that launches the run again from a shell that has the variables `env`. `profile` is
    /// the name or path that finds the run's profile there.
    pub fn repeating_line(&self, profile: &str, env: &Environment) -> String {
        let mut words = self.variable_words(env);
        words.push("gpurun".into());
        words.push(flag("profile", profile));
        for model in &self.policy.rules.models {
            words.push(flag("model", &model.to_string()));
        }
        let request = json::tree(&self.policy.request);
        for (key, value) in request.as_object().into_iter().flatten() {
            words.extend(request_flag(key, value));
        }
        for (key, value) in &self.labels {
            words.push(flag("label", &format!("{key}={value}")));
        }
        words.push("--".into());
        words.push(self.command_line());
        words.join(" ")
    }

    /// A call of `env` that leaves the recorded variables as the run had them, if one is needed.
    fn variable_words(&self, env: &Environment) -> Vec<String> {
        let mut words = Vec::new();
        for name in env.names() {
            if recorded::affects_numerics(&name) && !self.variables.contains_key(&*name) {
                words.push(format!("-u {}", shell_word(&*name)));
            }
        }
        // A report from elsewhere must not be able to set PATH or LD_PRELOAD.
        for (name, value) in &self.variables {
            if recorded::affects_numerics(name) {
                words.push(format!("{}={}", shell_word(name), value.shell_word()));
            }
        }
        if !words.is_empty() {
            words.insert(0, "env".into());
        }
        words
    }
}

/// With the equals sign, a value that starts with a dash is not taken for another flag.
fn flag(name: &str, value: &str) -> String {
    format!("--{name}={}", shell_word(value))
}

fn request_flag(key: &str, value: &Value) -> Option<String> {
    let name = key.replace('_', "-");
    match value {
        Value::Bool(true) => Some(format!("--{name}")),
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => Some(flag(&name, &join(items.iter().map(json::bare), ","))),
        other => Some(flag(&name, &json::bare(other))),
    }
}
