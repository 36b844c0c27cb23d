//! The ways to name a GPU.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::Gpu;
use crate::text::Invalid;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
    JsonSchema,
)]
#[schemars(with = "String", inline)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl FromStr for PciAddress {
    type Err = Invalid;

    /// Takes the kernel's spelling, NVML's (upper case, longer domain) and lspci's (no domain).
    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_address(text).ok_or_else(|| {
            Invalid(format!(
                "{text:?} is not a PCI address such as 0000:a1:00.0"
            ))
        })
    }
}

fn parse_address(text: &str) -> Option<PciAddress> {
    let (rest, function) = text.rsplit_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.rsplit_once(':').unwrap_or(("0", rest));
    Some(PciAddress {
        domain: parse_hex(domain)?,
        bus: parse_hex(bus)?,
        device: parse_hex(device)?,
        function: parse_hex(function)?,
    })
}

/// Hex digits alone, with no sign.
fn parse_hex<T: TryFrom<u32>>(digits: &str) -> Option<T> {
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let number = u32::from_str_radix(digits, 16).ok().filter(|_| is_plain)?;
    number.try_into().ok()
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}.{:x}",
            self.domain, self.bus, self.device, self.function
        )
    }
}

/// One entry of `--device`.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub enum DeviceId {
    Index(u32),
    Instance {
        card: u32,
        index: u32,
    },
    /// A UUID or the start of one.
    Uuid(String),
    Pci(PciAddress),
}

impl DeviceId {
    pub fn names(&self, gpu: &Gpu) -> bool {
        match self {
            Self::Instance { .. } => gpu.label() == self.to_string(),
            Self::Uuid(prefix) if gpu.uuids().any(|uuid| starts_with(uuid, prefix)) => true,
            _ => self.names_card_of(gpu),
        }
    }

    /// As opposed to naming one of the card's MIG instances.
    pub fn names_card_of(&self, gpu: &Gpu) -> bool {
        match self {
            Self::Index(index) => gpu.driver_index == *index,
            Self::Pci(address) => gpu.pci_address == Some(*address),
            Self::Uuid(prefix) => gpu
                .parent_uuid()
                .is_some_and(|uuid| starts_with(uuid, prefix)),
            Self::Instance { .. } => false,
        }
    }
}

/// In any letter case, with or without the `GPU-` or `MIG-`.
fn starts_with(uuid: &str, prefix: &str) -> bool {
    [0, 4].iter().any(|&from| {
        uuid.get(from..from + prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    })
}

impl FromStr for DeviceId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let lower = text.to_ascii_lowercase();
        let tagged = lower.strip_prefix("gpu-").or(lower.strip_prefix("mig-"));
        let is_uuid = match tagged {
            Some(rest) => {
                !rest.is_empty()
                    && rest
                        .bytes()
                        .all(|b| b.is_ascii_alphanumeric() || b"-/".contains(&b))
            }
            // Eight digits come before a UUID's first dash, so `0-3` is not mistaken for one.
            None => lower.split('-').next().is_some_and(|head| {
                head.len() >= 4
                    && lower
                        .bytes()
                        .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
            }),
        };
        let instance = text
            .split_once(':')
            .and_then(|(card, index)| card.parse().ok().zip(index.parse().ok()));
        if let Ok(index) = text.parse() {
            Ok(Self::Index(index))
        } else if let Some((card, index)) = instance {
            Ok(Self::Instance { card, index })
        } else if is_uuid {
            Ok(Self::Uuid(text.into()))
        } else {
            text.parse().map(Self::Pci).map_err(|_| {
                Invalid(format!(
                    "{text:?} is not a GPU index, UUID or PCI address; separate several with commas, as in 0,1,2"
                ))
            })
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Instance { card, index } => write!(f, "{card}:{index}"),
            Self::Uuid(prefix) => prefix.fmt(f),
            Self::Pci(address) => address.fmt(f),
        }
    }
}

/// Whether `text` has the shape of a UUID that a driver hands out, rather than of a placeholder.
pub fn is_whole_uuid(text: &str) -> bool {
    let Some(digits) = text.strip_prefix("GPU-").or(text.strip_prefix("MIG-")) else {
        return false;
    };
    let groups: Vec<usize> = digits.split('-').map(str::len).collect();
    matches!(groups[..], [8, 4, 4, 4, 12] | [16])
        && digits
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        && digits.bytes().any(|byte| !b"0-".contains(&byte))
}
