//! Made-up KFD topologies.

use super::Rig;

pub const NODES: &str = "root/sys/class/kfd/kfd/topology/nodes";
const GIB: u64 = 1 << 30;

#[derive(Clone)]
pub struct Node {
    pub device_id: u32,
    pub revision: u32,
    pub target: u32,
    pub bus: u32,
    pub partition: u32,
    pub unique_id: u64,
    pub hive: u64,
    pub gib: u64,
}

pub fn amd_uuid(card: usize) -> String {
    format!("GPU-{:016x}", mi210(card).unique_id)
}

/// Later cards are on lower buses: KFD's order is not PCI order.
pub fn mi210(card: usize) -> Node {
    let card = card as u64;
    let (bus, unique_id) = (
        0xe3 - 0x10 * card as u32,
        0xf84c_afea_e17e_7696 - (card << 60),
    );
    Node {
        device_id: 0x740f,
        revision: 2,
        target: 90010,
        bus,
        partition: 0,
        unique_id,
        hive: 0,
        gib: 64,
    }
}

/// MI300X partitions, eight to a card, which share their card's UUID.
pub fn partitions(count: usize) -> Vec<Node> {
    let node = |at: usize| Node {
        device_id: 0x74a1,
        target: 90402,
        partition: at as u32 % 8,
        gib: 24,
        ..mi210(at / 8)
    };
    (0..count).map(node).collect()
}

impl Node {
    pub fn pci_folder(&self) -> String {
        format!("root/sys/bus/pci/devices/0000:{:02x}:00.0", self.bus)
    }
}

impl Rig {
    pub fn mi210s(count: usize) -> Self {
        Self::bare().amd(&(0..count).map(mi210).collect::<Vec<_>>())
    }

    /// Adds two CPU nodes and then these, so that GPU N is node N+2, render minor 128+N and gpu_id 1000+N.
    pub fn amd(self, nodes: &[Node]) -> Self {
        for cpu in 0..2 {
            self.write(&format!("{NODES}/{cpu}/gpu_id"), "0\n");
            self.write(
                &format!("{NODES}/{cpu}/properties"),
                "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n",
            );
        }
        for (index, node) in nodes.iter().enumerate() {
            let Node {
                device_id,
                revision,
                target,
                unique_id,
                hive,
                ..
            } = node;
            let (folder, minor, location) = (
                format!("{NODES}/{}", index + 2),
                128 + index,
                node.bus << 8 | node.partition,
            );
            let properties = format!(
                "cpu_cores_count 0\nsimd_count 416\nmem_banks_count 1\ngfx_target_version {target}\nvendor_id 4098\n\
                 device_id {device_id}\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}\nhive_id {hive}\n\
                 unique_id {unique_id}\nsome_later_key 1\n"
            );
            self.write(&format!("{folder}/properties"), properties);
            self.write(&format!("{folder}/gpu_id"), format!("{}\n", 1000 + index));
            self.write(
                &format!("{folder}/mem_banks/0/properties"),
                format!("heap_type 1\nsize_in_bytes {}\n", node.gib * GIB),
            );
            self.write(&format!("root/dev/dri/renderD{minor}"), "");
            let card_gib: u64 = nodes
                .iter()
                .filter(|other| other.bus == node.bus)
                .map(|other| other.gib)
                .sum();
            let files = [
                ("vendor", "0x1002".into()),
                ("class", "0x038000".into()),
                ("device", format!("{device_id:#06x}")),
                ("revision", format!("{revision:#04x}")),
                ("mem_info_vram_total", (card_gib * GIB).to_string()),
                ("mem_info_vram_used", "0".into()),
                ("vbios_version", "113-D67301-063".into()),
                ("numa_node", "-1".into()),
                ("ras/umc_err_count", "ue: 0\nce: 3".into()),
            ];
            for (name, value) in files {
                self.write(&format!("{}/{name}", node.pci_folder()), value + "\n");
            }
        }
        self.write("root/dev/kfd", "");
        self.write("root/sys/module/amdgpu/version", "6.8.5\n");
        std::fs::create_dir_all(self.path("root/sys/class/kfd/kfd/proc")).unwrap();
        self
    }
}
