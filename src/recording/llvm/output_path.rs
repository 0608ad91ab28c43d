//! Where LLVM's replay tool saves a result.

use std::path::{Path, PathBuf};

use twox_hash::XxHash3_64;

use crate::model::Geometry;
use crate::recording::{Format, Launch};

pub(in crate::recording) fn replay_output_path(
    launch: &Launch,
    geometry: Geometry,
) -> Option<PathBuf> {
    let (descriptor, kernel) = (launch.path(), launch.kernel_name());
    match (launch.format(), geometry) {
        (Format::Native, _) => None,
        (Format::Llvm23, Geometry::Grid(grid)) => {
            let stem = descriptor.file_stem()?.to_string_lossy();
            let recorded = stem
                .split_once('_')
                .and_then(|(name, sizes)| name.parse().ok().zip(sizes.parse().ok()));
            let name = recorded.map_or_else(|| name_hash(kernel), |(name, _)| name);
            let sizes = [grid.teams().x, grid.threads().x, grid.shared_memory()]
                .map(|size| u64::from(size).to_le_bytes());
            let sizes = recorded
                .filter(|_| geometry == launch.geometry())
                .map_or_else(|| XxHash3_64::oneshot(sizes.as_flattened()), |(_, sizes)| sizes);
            Some(descriptor.with_file_name(format!("{name}_{sizes}.replay_output")))
        }
        // The name comes from a file, and must not lead out of the working directory.
        _ if Path::new(kernel).file_name() == Some(kernel.as_ref()) && !kernel.contains('\0') => {
            Some(format!("{kernel}.replay.output").into())
        }
        _ => Some(Path::new(descriptor.file_name()?).with_extension("replay.output")),
    }
}

/// It leaves out what differs between builds.
fn name_hash(kernel: &str) -> u64 {
    let content = kernel
        .rsplit_once(".content.")
        .map(|(_, content)| content)
        .filter(|content| !content.is_empty());
    let stem = [".llvm.", ".__uniq."]
        .iter()
        .fold(kernel, |name, mark| name.rsplit_once(mark).map_or(name, |(stem, _)| stem));
    XxHash3_64::oneshot(content.unwrap_or(stem).as_bytes())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_hashes_as_in_llvm() {
        assert_eq!(
            ["kernel", "kernel.__uniq.1.llvm.2", "x.content.kernel"].map(super::name_hash),
            [16_289_981_738_923_252_832; 3]
        );
    }
}
