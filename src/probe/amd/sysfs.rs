//! Reading KFD's and a card's folders of sysfs, in which any file may be missing or garbled.

use std::path::PathBuf;

use crate::gpu::PciAddress;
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

/// One of KFD's `properties` files: lines of a key and a decimal number.
pub struct Properties(String);

impl Properties {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// `None` if the key is missing or its value garbled.
    pub fn get(&self, key: &str) -> Option<u64> {
        self.text_of(key)?.parse().ok()
    }

    fn text_of(&self, key: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| {
                line.strip_prefix(key)
                    .filter(|rest| rest.starts_with([' ', '\t']))
            })
            .map(str::trim)
    }

    /// The keys that gpurun uses whose values are there, and are not numbers.
    pub fn garbled(&self) -> impl Iterator<Item = &'static str> {
        let used = [
            "unique_id",
            "location_id",
            "domain",
            "gfx_target_version",
            "device_id",
            "hive_id",
        ];
        used.into_iter()
            .filter(|key| self.text_of(key).is_some() && self.get(key).is_none())
    }

    pub fn uuid(&self) -> Option<String> {
        self.get("unique_id")
            .filter(|&id| id != 0)
            .map(|id| format!("GPU-{id:016x}"))
    }

    /// On a partitioned card, the function is the partition's number.
    pub fn location(&self) -> Option<PciAddress> {
        let [bus, slot] = u16::try_from(self.get("location_id")?).ok()?.to_be_bytes();
        // Old kernels have no such line.
        let domain = self
            .text_of("domain")
            .map_or(Some(0), |domain| domain.parse().ok())?;
        Some(PciAddress {
            domain,
            bus,
            device: slot >> 3,
            function: slot & 7,
        })
    }

    pub fn target(&self) -> Option<String> {
        let version = self
            .get("gfx_target_version")
            .filter(|&version| version != 0)?;
        Some(format!(
            "gfx{}{:x}{:x}",
            version / 10000 % 100,
            version / 100 % 100,
            version % 100
        ))
    }
}
