//! Cards for the stand-in NVML. See tests/standin/machine.h for the keys.

pub const A6000: &str = "name=NVIDIA RTX A6000;total=49140;cc=8.6;ecc=0";
pub const GTX1080: &str = "name=NVIDIA GeForce GTX 1080;total=8192;cc=6.1";
pub const A100: &str = "name=NVIDIA A100-SXM4-80GB;total=81920;cc=8.0;ecc=1;mig=0";
pub const H100: &str = "name=NVIDIA H100 80GB HBM3;total=81559;cc=9.0;ecc=1;mig=0";
/// Exactly 48 GiB, for round sums.
pub const CARD48: &str = "name=NVIDIA RTX A6000;total=49152;cc=8.6;ecc=0";

/// `cards![A6000, A6000 + "used=100"]`
#[allow(unused_macros)]
macro_rules! cards {
    ($($card:tt $(+ $extra:expr)?),* $(,)?) => {
        [$([$card.to_string() $(, $extra.to_string())?].join(";")),*]
    };
}

/// The UUID of the card in a slot. Each starts with a digit of its own.
pub fn uuid(slot: usize) -> String {
    format!(
        "GPU-{:x}f1c{slot:04x}-8d3e-4f7a-b5c9-2e4d8a1f6c3b",
        slot % 16
    )
}

pub fn mig_uuid(instance: usize) -> String {
    format!("MIG-{instance:x}a2b0000-1c2d-5e3f-9a4b-5c6d7e8f9a0b")
}

pub fn pci_address(slot: usize) -> String {
    format!("0000:{:02x}:00.0", 0x1a + slot)
}

/// A card with the UUID, address and minor of a host's `slot`, whatever index the driver gives it.
pub fn in_slot(slot: usize, card: &str) -> String {
    format!(
        "uuid={};bus={};minor={slot};{card}",
        uuid(slot),
        0x1a + slot
    )
}

/// A 2g.20gb instance of the H100 before it.
pub fn instance(slot: usize) -> String {
    let name = "NVIDIA H100 80GB HBM3 MIG 2g.20gb";
    format!(
        "mig;slot={slot};gi={};ci=0;uuid={};name={name};total=20096",
        slot + 3,
        mig_uuid(slot)
    )
}

pub fn describe(cards: &[String]) -> String {
    let mut slots = 0..;
    let line = |card: &String| match card.starts_with("mig;") {
        true => format!("{card}\n"),
        false => format!("gpu;{}\n", in_slot(slots.next().unwrap(), card)),
    };
    cards
        .iter()
        .map(line)
        .collect::<String>()
        .replace(';', "\t")
}
