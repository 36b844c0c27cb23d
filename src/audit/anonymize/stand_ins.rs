//! What takes the place of a name or an id.

use sha2::{Digest, Sha256};

use super::kept::Treatment;
use crate::gpu::Process;
use crate::policy::builtin;
use crate::text::join;

const REMOVED: &str = "(removed for anonymity)";
const HIDDEN: &str = "hidden-";
/// The built-in profiles that are named after somebody's host.
const SITE_PROFILES: [&str; 1] = ["timan107_gtx1080"];
/// Any other package could be a lab's own.
const PUBLIC_PACKAGES: &str = "accelerate bitsandbytes cupy datasets deepspeed diffusers flash-attn flax jax jaxlib \
    keras lightning numpy onnxruntime-gpu pandas peft pip pytorch-lightning pyyaml scikit-learn scipy setuptools \
    sglang six tensorflow tensorrt tokenizers torch torchaudio torchvision transformers triton trl vllm xformers";

/// Whether a value of an anonymized report is a stand-in that only shows which values are equal.
pub fn is_hidden(text: &str) -> bool {
    text.starts_with(HIDDEN)
}

pub fn is_public_profile(name: &str) -> bool {
    builtin::PROFILES.iter().any(|(known, _)| *known == name) && !SITE_PROFILES.contains(&name)
}

/// A stand-in is a hash of the real value and of a random key. The key is never stored, so a guess
/// at the value cannot be tested.
pub struct StandIns {
    key: String,
}

impl StandIns {
    pub fn new(key: String) -> Self {
        Self { key }
    }

    pub fn of(&self, treatment: Treatment, text: &str) -> String {
        match treatment {
            Treatment::Keep => text.into(),
            Treatment::Blank => REMOVED.into(),
            Treatment::Name(prefix) => self.name(prefix, text),
            Treatment::HexId => self.hex_id(text),
            Treatment::GpuIds => join(text.split(',').map(|id| self.gpu_id(id)), ","),
            Treatment::ProfileName if is_public_profile(text) => text.into(),
            Treatment::ProgramName if is_system_program(text) => text.into(),
            Treatment::PackageName if PUBLIC_PACKAGES.split(' ').any(|it| it == text) => {
                text.into()
            }
            Treatment::PackageVersion => self.version(text),
            _ => self.name(HIDDEN, text),
        }
    }

    /// Such as "host-3fa9c2d10e7b". With fewer digits, two of a large study's job ids would meet.
    pub fn name(&self, prefix: &str, real: &str) -> String {
        format!("{prefix}{}", hex::encode(&self.hash(real)[..6]))
    }

    /// A hex id of the same shape. The start of an id gives the start of its stand-in, so a
    /// shortened UUID in a mask still names its GPU and no other.
    pub fn hex_id(&self, real: &str) -> String {
        let mut before = String::new();
        let stand_in = real.chars().map(|c| {
            let Some(digit) = c.to_digit(16) else {
                return if c == '-' { c } else { 'x' };
            };
            // The digits before this one choose a shuffle of the sixteen.
            let hash = self.hash(&before);
            let lot = |digit: usize| (&hash[2 * digit..][..2], digit);
            let place = (0..16).filter(|&other| lot(other) < lot(digit as usize));
            before.push(c.to_ascii_lowercase());
            char::from_digit(place.count() as u32, 16).unwrap_or('x')
        });
        stand_in.collect()
    }

    fn gpu_id(&self, id: &str) -> String {
        const WORDS: [&str; 5] = ["all", "none", "void", "PCI_BUS_ID", "FASTEST_FIRST"];
        match split_uuid(id) {
            Some((tag, digits, instance)) => format!("{tag}{}{instance}", self.hex_id(digits)),
            None if has_no_letter(id) || WORDS.contains(&id) => id.into(),
            None => self.name(HIDDEN, id),
        }
    }

    /// What follows the release's numbers can be a commit or a lab's mark, as in "2.6.0+smith1".
    fn version(&self, version: &str) -> String {
        let is_of_release = |c: char| c.is_ascii_digit() || c == '.';
        match version.find(|c| !is_of_release(c)) {
            Some(end) => {
                let (release, rest) = version.split_at(end);
                format!(
                    "{}+{}",
                    release.trim_end_matches('.'),
                    self.name(HIDDEN, rest)
                )
            }
            None => version.into(),
        }
    }

    fn hash(&self, text: &str) -> [u8; 32] {
        Sha256::new_with_prefix(&self.key)
            .chain_update(text)
            .finalize()
            .into()
    }
}

/// The tag of a UUID or of its start, its digits, and the /GI/CI of a MIG instance's older spelling.
pub fn split_uuid(id: &str) -> Option<(&str, &str, &str)> {
    let id = id.trim();
    let has_tag = |tag: &&str| {
        id.get(..tag.len())
            .is_some_and(|it| it.eq_ignore_ascii_case(tag))
    };
    let tag = ["MIG-GPU-", "GPU-", "MIG-"].into_iter().find(has_tag);
    let (tag, rest) = id.split_at(tag.map_or(0, str::len));
    let (digits, instance) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let is_hex = digits.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_index = tag.is_empty() && digits.len() < super::SHORT_UUID;
    (is_hex && !is_index && has_no_letter(instance)).then_some((tag, digits, instance))
}

fn has_no_letter(text: &str) -> bool {
    !text.contains(char::is_alphabetic)
}

/// `--require alone` knows these by their names.
fn is_system_program(name: &str) -> bool {
    let process = Process {
        name: Some(name.into()),
        ..Process::default()
    };
    process.is_of_desktop() || process.is_mps_server()
}
