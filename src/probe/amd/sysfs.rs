//! Reading a folder of sysfs in which any file may be missing or garbled.

use std::path::PathBuf;

use crate::os::describe;
use crate::os::files::read_attribute;

pub struct SysfsFolder {
    /// `None` for a card whose address is unknown.
    path: Option<PathBuf>,
    /// Each file that gave no value, with the reason.
    pub unreadable: Vec<String>,
}

impl SysfsFolder {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            unreadable: Vec::new(),
        }
    }

    pub fn read<T>(&mut self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let why = match read_attribute(&self.path.as_ref()?.join(name)) {
            Ok(text) => match parse(&text) {
                None => "garbled".into(),
                value => return value,
            },
            Err(error) => describe(&error),
        };
        self.unreadable.push(format!("{name}: {why}"));
        None
    }

    /// For files that most cards lack, whose absence needs no remark.
    pub fn read_rare(&self, name: &str) -> Option<String> {
        let text = read_attribute(&self.path.as_ref()?.join(name)).ok()?;
        Some(text).filter(|text| !text.is_empty())
    }
}
