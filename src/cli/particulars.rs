//! Looking up a process for the screen. Nothing found here goes into a report.

use crate::gpu::Process;
use crate::os::process::{Details, program_name};
use crate::report::Text;
use crate::report::secrets::mask_command;
use crate::select::Particulars;

pub fn of_pid(pid: u32) -> Option<Particulars> {
    let details = Details::of(pid)?;
    let words = details.command.iter();
    let words: Vec<Text> = words.map(|word| word.as_os_str().into()).collect();
    let masked = mask_command(&words);
    Some(Particulars {
        user: details.user,
        command: masked.iter().map(Text::to_string).collect(),
        age: details.age,
    })
}

/// `None` unless the pid is still the program that the probe found. In a snapshot it is another host's.
pub fn of_process(process: &Process) -> Option<Particulars> {
    let is_same = process.name.is_some() && program_name(process.pid) == process.name;
    is_same.then(|| of_pid(process.pid)).flatten()
}
