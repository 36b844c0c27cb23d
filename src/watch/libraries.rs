//! Which mapped files are GPU libraries, and which release and build each one is.

use std::fs::{self, File};
use std::path::Path;

use elf::ElfStream;
use elf::abi::PT_NOTE;
use elf::endian::AnyEndian;
use elf::note::Note;

use crate::os::process::MappedFile;
use crate::report::Library;

/// The libraries whose build can change what a job computes, without their `lib`.
const GPU_LIBRARIES: &str = "\
    cuda cudart cublas cublasLt cufft curand cusolver cusparse cusparseLt cutensor nvrtc nvJitLink nccl nvshmem_host \
    cudnn cudnn_adv cudnn_cnn cudnn_ops cudnn_graph cudnn_heuristic cudnn_engines_precompiled \
    cudnn_engines_runtime_compiled cudnn_adv_infer cudnn_adv_train cudnn_cnn_infer cudnn_cnn_train cudnn_ops_infer \
    cudnn_ops_train nvinfer nvinfer_plugin nvinfer_lean \
    amdhip64 hsa-runtime64 hiprtc amd_comgr rocblas hipblas hipblaslt rocfft hipfft rocrand hiprand rocsolver hipsolver \
    rocsparse hipsparse hipsparselt MIOpen migraphx rccl";

/// `None` unless the file is a GPU library.
pub fn identify(mapped: &MappedFile) -> Option<Library> {
    let (stem, ending) = mapped.path.file_name()?.to_str()?.split_once(".so")?;
    let name = without_hash(stem);
    let short_name = name.strip_prefix("lib")?;
    if !GPU_LIBRARIES.split(' ').any(|known| known == short_name) {
        return None;
    }
    let opened = mapped.open();
    let of_wheel = (opened.as_ref()).and_then(|(path, file)| version_of_wheel(path, file));
    Some(Library {
        name: name.into(),
        path: mapped.path.as_os_str().into(),
        version: version_in_name(ending).or(of_wheel),
        build_id: opened.and_then(|(_, file)| build_id(file)),
    })
}

/// A library that a wheel bundles has a hash in its name, as in `libcudart-d0da41ae.so.11.0`.
fn without_hash(stem: &str) -> &str {
    match stem.rsplit_once('-') {
        Some((name, hash)) if hash.len() == 8 && hex::decode(hash).is_ok() => name,
        _ => stem,
    }
}

/// `ending` follows the `.so`. With fewer than three numbers it names an interface, which many releases share: the
/// runtime of CUDA 11.8 is `libcudart.so.11.0`.
fn version_in_name(ending: &str) -> Option<String> {
    let version = ending.strip_prefix('.')?;
    let mut parts = version.split('.');
    let is_release = parts.clone().count() >= 3 && parts.all(|part| part.parse::<u32>().is_ok());
    is_release.then(|| version.into())
}

/// NVIDIA's wheels each hold one product, under `nvidia/`, and have its version. That of any other wheel, such as
/// PyTorch's, says nothing of a library inside it.
fn version_of_wheel(path: &Path, file: &File) -> Option<String> {
    let packages = path
        .ancestors()
        .find(|it| it.ends_with("nvidia"))?
        .parent()?;
    let start = format!("{},", path.strip_prefix(packages).ok()?.to_str()?);
    // The size tells the wheel that the file came from apart from one that it has overwritten.
    let end = format!(",{}", file.metadata().ok()?.len());
    let mut versions = fs::read_dir(packages).ok()?.flatten().filter_map(|entry| {
        let folder = entry.file_name().into_string().ok()?;
        let wheel = folder.strip_prefix("nvidia_")?.strip_suffix(".dist-info")?;
        let record = fs::read_to_string(entry.path().join("RECORD")).ok()?;
        let mut lines = record.lines();
        lines.find(|line| line.starts_with(&start) && line.ends_with(&end))?;
        Some(wheel.split_once('-')?.1.to_owned())
    });
    versions.next().filter(|_| versions.next().is_none())
}

/// Only the headers and the notes are read, of a file that can have a gigabyte.
fn build_id(file: File) -> Option<String> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let mut segments = elf.segments().clone();
    segments.retain(|segment| segment.p_type == PT_NOTE);
    segments.iter().find_map(|segment| {
        let mut notes = elf.segment_data_as_notes(segment).ok()?;
        notes.find_map(|note| match note {
            Note::GnuBuildId(id) => Some(hex::encode(id.0)),
            _ => None,
        })
    })
}
