//! The flags with which `record` takes a stretch of a run.

use std::collections::BTreeMap;
use std::ops::Range;

use offload_rr::names::KernelInfo;
use offload_rr::verify::KernelStretch;

use super::Report;

/// Those for the first build and for the second, in which kernels may have other lines.
pub(super) fn for_stretch(report: &Report<'_>) -> Option<[Vec<String>; 2]> {
    let stretch = report.diff.stretch()?;
    let (usual, others) = group(&stretch.kernels)?;
    Some([0, 1].map(|side| {
        let mut flags = Vec::new();
        let mut add = |whose: &str, launches: &Range<u64>| {
            let count = (launches.end - launches.start).div_ceil(stretch.every);
            flags.extend(["--skip".to_owned(), format!("{whose}{}", launches.start)]);
            flags.extend(["--limit".to_owned(), format!("{whose}{count}")]);
        };
        add("", &usual);
        for kernel in &others {
            let name = report.names[side].of(&KernelInfo::of_symbol(&kernel.symbols[side]));
            add(&format!("{name}="), &kernel.launches);
        }
        flags.extend(
            (stretch.every > 1)
                .then(|| ["--every".to_owned(), stretch.every.to_string()])
                .into_iter()
                .flatten(),
        );
        flags
    }))
}

/// One range for most kernels, and the kernels that need their own. It may take twice the launches to spare them that.
fn group(kernels: &[KernelStretch]) -> Option<(Range<u64>, Vec<&KernelStretch>)> {
    let start = kernels.iter().map(|it| it.launches.start).min()?;
    let end = kernels.iter().map(|it| it.launches.end).max()?;
    let needed: u128 =
        kernels.iter().map(|it| u128::from(it.launches.end - it.launches.start)).sum();
    let taken: u128 =
        kernels.iter().map(|it| u128::from(end.min(it.total).saturating_sub(start))).sum();
    if taken <= 2 * needed {
        return Some((start..end, Vec::new()));
    }
    let mut ends = BTreeMap::<_, Vec<_>>::new();
    for kernel in kernels {
        ends.entry(kernel.launches.start).or_default().push(kernel.launches.end);
    }
    let (start, ends) = ends.into_iter().max_by_key(|(_, ends)| ends.len())?;
    Some((
        start..ends.into_iter().max()?,
        kernels.iter().filter(|it| it.launches.start != start).collect(),
    ))
}
