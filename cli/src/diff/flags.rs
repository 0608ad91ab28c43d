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

/// One range for most kernels, and the kernels that need their own. To spare many that, it may take twice the launches.
fn group(kernels: &[KernelStretch]) -> Option<(Range<u64>, Vec<&KernelStretch>)> {
    const FEW: usize = 2;
    let span = |kernels: &[&KernelStretch]| {
        let start = kernels.iter().map(|it| it.launches.start).min()?;
        Some(start..kernels.iter().map(|it| it.launches.end).max()?)
    };
    let mut by_start = BTreeMap::<_, Vec<_>>::new();
    for kernel in kernels {
        by_start.entry(kernel.launches.start).or_default().push(kernel);
    }
    let usual = span(by_start.values().max_by_key(|it| it.len())?)?;
    let others: Vec<_> = kernels.iter().filter(|it| it.launches.start != usual.start).collect();
    let all = span(&Vec::from_iter(kernels))?;
    let needed: u128 =
        kernels.iter().map(|it| u128::from(it.launches.end - it.launches.start)).sum();
    let taken: u128 =
        kernels.iter().map(|it| u128::from(all.end.min(it.total).saturating_sub(all.start))).sum();
    Some(if others.len() > FEW && taken <= 2 * needed {
        (all, Vec::new())
    } else {
        (usual, others)
    })
}
