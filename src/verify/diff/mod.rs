//! Finding where two recorded runs part.

mod addresses;
mod launches;
mod pairing;

use std::collections::{BTreeSet, HashMap, VecDeque};

pub use launches::Divergence;

use super::Tolerance;
use crate::error::{Error, Result};
use crate::image::unnamespaced;
use crate::openmp::TargetRegion;
use crate::recording::Recording;

/// The outcome of comparing two recordings, as before and after a change of compiler or flags. No code is run.
///
/// Launches are paired by rank, kernel and occurrence. Addresses, padding, undefined bytes and the numbers of teams and
/// threads are no difference, so two runs of a deterministic program are equal.
///
/// ```no_run
/// use offload_rr::{Diff, Recording};
///
/// let diff = Diff::between(&Recording::open("O0.rr")?, &Recording::open("O3.rr")?, &["rel:1e-12".parse()?])?;
/// if let Some(first) = diff.divergence() {
///     println!("launch {}: {:?}", first.launches()[0], first.output());
/// }
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a difference is not an error: ask `is_equal`"]
pub struct Diff {
    equal: usize,
    divergence: Option<Divergence>,
    unpaired: [Vec<usize>; 2],
}

impl Diff {
    /// Compares the results of the launches in the order of `first`, until two differ. Tolerances name what is in `first`.
    ///
    /// # Errors
    /// If the recordings have no kernel in common, a launch is damaged or has no output, a result cannot be paired, or a
    /// tolerance applies to no launch.
    pub fn between(
        first: &Recording,
        second: &Recording,
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        let mut waiting = HashMap::<_, VecDeque<_>>::new();
        let [ours, theirs] = identities([first, second], tolerances)?;
        for (index, identity) in theirs.into_iter().enumerate() {
            waiting.entry(identity).or_default().push_back(index);
        }
        let counterparts: Vec<_> = ours.iter().map(|it| waiting.get_mut(it)?.pop_front()).collect();
        if counterparts.iter().all(Option::is_none) {
            return Err(Error::invalid(
                "the recordings have no kernel in common; compare two runs of one program, with the same launches chosen",
            ));
        }
        let unpaired = [
            (0..counterparts.len()).filter(|&index| counterparts[index].is_none()).collect(),
            waiting.into_values().flatten().collect::<BTreeSet<_>>().into_iter().collect(),
        ];
        let mut diff = Self { equal: 0, divergence: None, unpaired };
        for (index, counterpart) in
            counterparts.into_iter().enumerate().filter_map(|(index, it)| Some((index, it?)))
        {
            diff.divergence = Divergence::between(
                [&first.launch(index)?, &second.launch(counterpart)?],
                tolerances,
            )?;
            if diff.divergence.is_some() {
                break;
            }
            diff.equal += 1;
        }
        Ok(diff)
    }

    /// Whether each launch has a counterpart with the same result.
    pub fn is_equal(&self) -> bool {
        self.divergence.is_none() && self.unpaired.iter().all(Vec::is_empty)
    }

    /// How many pairs of launches are equal, before the first that is not.
    pub fn equal_launches(&self) -> usize {
        self.equal
    }

    /// The first pair of launches whose results differ.
    pub fn divergence(&self) -> Option<&Divergence> {
        self.divergence.as_ref()
    }

    /// For each recording, the indices of the launches that the other lacks.
    pub fn unpaired(&self) -> [&[usize]; 2] {
        self.unpaired.each_ref().map(Vec::as_slice)
    }
}

/// What a launch's kernel is known by in any build.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    rank: Option<u32>,
    function: String,
    /// The line and the ordinal of an OpenMP kernel.
    region: Option<(u32, u32)>,
}

/// That of each launch of both. This reads them all, and so also finds a tolerance that applies to none.
fn identities(recordings: [&Recording; 2], tolerances: &[Tolerance]) -> Result<[Vec<Identity>; 2]> {
    let (mut all, mut is_used) = ([Vec::new(), Vec::new()], vec![false; tolerances.len()]);
    for side in [0, 1] {
        for launch in recordings[side].launches() {
            let launch = launch?;
            for (tolerance, is_used) in tolerances.iter().zip(&mut is_used).filter(|_| side == 0) {
                *is_used = *is_used || tolerance.applies_to(&launch)?;
            }
            let region = TargetRegion::of_symbol(launch.kernel_name());
            let function =
                unnamespaced(region.map_or(launch.kernel_name(), TargetRegion::function));
            all[side].push(Identity {
                rank: launch.rank(),
                function,
                region: region.map(|it| (it.line(), it.ordinal())),
            });
        }
    }
    if let Some((tolerance, _)) = tolerances.iter().zip(is_used).find(|(_, is_used)| !is_used) {
        return Err(Error::invalid(format!(
            "the tolerance `{tolerance}` applies to nothing in the first recording; name one of its allocations or globals, and give the type (f64:rel:1e-9) for raw memory"
        )));
    }
    follow_moved_lines(&mut all);
    Ok(all)
}

/// An edit moves the kernels below it. If a function has as many in both, they go by their order.
fn follow_moved_lines([first, second]: &mut [Vec<Identity>; 2]) {
    let [old, new] = [&*first, &*second].map(|all| {
        let mut regions = HashMap::<_, BTreeSet<_>>::new();
        for identity in all {
            regions.entry(identity.function.clone()).or_default().extend(identity.region);
        }
        regions
    });
    for Identity { function, region, .. } in second {
        if let Some(old) = old.get(function).filter(|it| it.len() == new[function].len()) {
            *region = old
                .iter()
                .zip(&new[function])
                .find(|(_, it)| Some(**it) == *region)
                .map(|(&it, _)| it);
        }
    }
}
