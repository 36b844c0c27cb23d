//! What is shown of a process beyond what its driver says.

use std::time::Duration;

use crate::gpu::Process;
use crate::text::{join, printable, shell_word};

#[derive(Clone)]
pub struct Particulars {
    pub user: String,
    /// The program and its arguments, redacted.
    pub command: Vec<String>,
    pub age: Option<Duration>,
}

/// Finds a process's particulars. They can be another user's, so a report's wording uses `no_lookup`.
pub type Lookup = fn(&Process) -> Option<Particulars>;

pub(super) fn no_lookup(_: &Process) -> Option<Particulars> {
    None
}

/// The words as a shell line.
pub fn command_line(command: &[String]) -> String {
    match command {
        // A program that has renamed itself has one word, spaces and all.
        [title] => printable(title),
        words => join(words.iter().map(shell_word), " "),
    }
}

/// The same without the program's folder, which would take up the room on a screen.
pub fn short_command_line(command: &[String]) -> String {
    let mut command = command.to_vec();
    if let Some(program) = command.first_mut() {
        let first_word = program.split(' ').next().unwrap_or_default();
        let folder_length = first_word.rfind('/').map_or(0, |at| at + 1);
        program.drain(..folder_length);
    }
    command_line(&command)
}
