//! Product names by PCI device id and revision. The kernel has none to give.

use crate::os::files::read_attribute;
use crate::probe::bus::parse_hex;

/// libdrm's table, which HIP's names come from too. AMD's own packages put a newer one under /opt.
const TABLES: [&str; 3] = [
    "/opt/amdgpu/share/libdrm/amdgpu.ids",
    "/usr/local/share/libdrm/amdgpu.ids",
    "/usr/share/libdrm/amdgpu.ids",
];

/// Device ids, the revision where it matters, and the name as libdrm spells it.
const BUILT_IN: &[(&[u32], Option<u32>, &str)] = &[
    (&[0x66a1], Some(0x02), "AMD Instinct MI60 / MI50"),
    (&[0x66a1], Some(0x06), "AMD Radeon Pro VII"),
    (&[0x6798], None, "AMD Radeon R9 200 / HD 7900 Series"),
    (&[0x6799, 0x679a, 0x679b], None, "AMD Radeon HD 7900 Series"),
    (&[0x738c, 0x738e], None, "AMD Instinct MI100"),
    (&[0x7408], None, "AMD Instinct MI250X"),
    (&[0x740c], None, "AMD Instinct MI250X / MI250"),
    (&[0x740f], None, "AMD Instinct MI210"),
    (&[0x744c], Some(0xc8), "AMD Radeon RX 7900 XTX"),
    (&[0x744c], Some(0xcc), "AMD Radeon RX 7900 XT"),
    (&[0x744c], Some(0xce), "AMD Radeon RX 7900 GRE"),
    (&[0x74a0], None, "AMD Instinct MI300A"),
    (&[0x74a1], None, "AMD Instinct MI300X"),
    (&[0x74a2, 0x74b6], None, "AMD Instinct MI308X"),
    (&[0x74a5], None, "AMD Instinct MI325X"),
    (&[0x74a8], None, "AMD Instinct MI308X HF"),
    (&[0x74a9, 0x74bd], None, "AMD Instinct MI300X HF"),
    (&[0x74b5], None, "AMD Instinct MI300X VF"),
    (&[0x74b9], None, "AMD Instinct MI325X VF"),
    (&[0x75a0], None, "AMD Instinct MI350X"),
    (&[0x75a3], None, "AMD Instinct MI355X"),
    (&[0x75b0], None, "AMD Instinct MI350X VF"),
    (&[0x75b3], None, "AMD Instinct MI355X VF"),
];

/// One line of libdrm's table.
struct NamedModel {
    device: u32,
    revision: u32,
    name: String,
}

impl NamedModel {
    fn parse(line: &str) -> Option<Self> {
        let mut cells = line.splitn(3, ',').map(str::trim);
        Some(Self {
            device: parse_hex(cells.next()?)?,
            revision: parse_hex(cells.next()?)?,
            name: cells.next().filter(|name| !name.is_empty())?.into(),
        })
    }
}

pub struct Names {
    source: &'static str,
    rows: Vec<NamedModel>,
}

impl Names {
    pub fn load() -> Self {
        let found = TABLES
            .iter()
            .find_map(|&path| Some((path, read_attribute(path.as_ref()).ok()?)));
        let (source, text) = found.unwrap_or_default();
        Self {
            source,
            rows: text.lines().filter_map(NamedModel::parse).collect(),
        }
    }

    /// The name, and where it came from.
    pub fn of(&self, device: u32, revision: Option<u32>) -> (String, &'static str) {
        if let Some(name) = self.in_table(device, revision) {
            return (name.into(), self.source);
        }
        let built_in = BUILT_IN.iter().find(|(devices, only_revision, _)| {
            devices.contains(&device) && (only_revision.is_none() || *only_revision == revision)
        });
        match (built_in, revision) {
            (Some((.., name)), _) => ((*name).into(), "built-in"),
            (None, Some(revision)) => (format!("AMD 1002:{device:04x} rev {revision:02x}"), "ids"),
            (None, None) => (format!("AMD 1002:{device:04x}"), "ids"),
        }
    }

    fn in_table(&self, device: u32, revision: Option<u32>) -> Option<&str> {
        let mut rows = self.rows.iter().filter(|row| {
            row.device == device && revision.is_none_or(|known| known == row.revision)
        });
        let first = rows.next()?;
        // With the revision unknown, a name will do only if every revision has it.
        (revision.is_some() || rows.all(|row| row.name == first.name)).then_some(&first.name)
    }
}
