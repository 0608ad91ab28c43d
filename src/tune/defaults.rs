//! The sizes that a sweep tries if it is given nothing to try.

use std::iter;
use std::ops::RangeInclusive;

use super::Sizes;
use super::subject::Subject;
use crate::error::Result;
use crate::image::ImageKind;
use crate::model::{Convention, Dim3, Geometry, Grid};
use crate::recording::{Launch, Resize};

/// From one warp to the most that a GPU takes.
const TEAM_SIZES: RangeInclusive<u64> = 32..=1024;

/// Narrower rows waste most of each access to memory.
const MIN_THREADS_X: u32 = 8;
const MAX_THREADS_Z: u32 = 4;

/// For each candidate, the sizes of each configuration. One that a choice does not fit keeps its recorded sizes.
pub(super) fn list(subject: &Subject, ignores_limits: bool) -> Result<Vec<Vec<Sizes>>> {
    let mut candidates = Vec::new();
    for (configuration, launch) in subject.examples().enumerate() {
        let geometries = geometries_for(launch)?;
        if candidates.len() < geometries.len() {
            candidates.resize(geometries.len(), subject.recorded_sizes());
        }
        for (sizes, geometry) in candidates.iter_mut().zip(geometries) {
            let is_allowed =
                |it: &Geometry| ignores_limits || launch.validate_geometry(*it).is_ok();
            if let Some(geometry) = geometry.filter(is_allowed) {
                sizes[configuration] = Sizes::of(launch, geometry);
            }
        }
    }
    Ok(candidates)
}

/// The Nth geometries of all launches make up one candidate. A choice that does not fit is `None`, so that the later ones keep their places.
fn geometries_for(launch: &Launch) -> Result<Vec<Option<Geometry>>> {
    let is_host = launch.images()[0].kind()? == ImageKind::NATIVE;
    let recorded = launch.geometry();
    if let Geometry::Grid(grid) = recorded {
        let has_rows = grid.team_size() > grid.threads().x.into();
        if launch.attributes().is_some() || has_rows {
            return Ok(with_as_many_threads(launch, grid, is_host));
        }
    }
    let (teams, threads) = counts_for(launch, is_host);
    let mut geometries = Vec::new();
    for teams in iter::once(0).chain(teams) {
        for threads in iter::once(0).chain(threads.iter().copied()) {
            let resize = Resize::new().teams(teams.into()).threads(threads.into());
            geometries.push(Some(resize.apply_to(launch)?));
        }
    }
    Ok(geometries)
}

/// The numbers of teams and of threads along x, besides the recorded ones.
fn counts_for(launch: &Launch, is_host: bool) -> (Vec<u32>, Vec<u32>) {
    let around =
        |count: u32, most: u32| doubling((count / 4).max(1), count.saturating_mul(4).min(most));
    let (teams, threads) = launch.geometry().counts();
    match (is_host, launch.convention(), launch.call.request()) {
        (true, Convention::OpenMp, None) => (Vec::new(), Vec::new()),
        (true, Convention::OpenMp, Some(captured)) => {
            // The recorded count, and not this machine's, is the same for every shard.
            let processors =
                captured.host_thread.as_ref().map_or(1, |thread| thread.processors.unsigned_abs());
            let counts = [doubling(1, processors), vec![processors]].concat();
            let has_teams = captured.teams[0] >= 0;
            (if has_teams { counts.clone() } else { Vec::new() }, counts)
        }
        (true, ..) => (around(teams.unwrap_or(1024), u32::MAX), around(threads.unwrap_or(1), 1024)),
        (false, ..) => (around(teams.unwrap_or(1024), u32::MAX), doubling(32, 1024)),
    }
}

/// A kernel without a grid-stride loop needs a thread for each element, and may not check for too many. So these
/// have as many along each axis. Teams vary along y and z only if they were recorded with several threads there.
fn with_as_many_threads(launch: &Launch, recorded: Grid, is_host: bool) -> Vec<Option<Geometry>> {
    let old = recorded.threads();
    let team_sizes = if is_host {
        recorded.team_size() / 4..=recorded.team_size().saturating_mul(4)
    } else {
        TEAM_SIZES
    };
    let fit = |threads: Dim3| {
        let is_like_recorded = threads.x >= MIN_THREADS_X.min(old.x)
            && (threads.y == 1 || old.y > 1)
            && (threads.z == 1 || old.z > 1 && threads.z <= MAX_THREADS_Z.max(old.z));
        let mut teams = recorded.teams().axes();
        for (axis, teams) in teams.iter_mut().enumerate() {
            let all = u64::from(*teams) * u64::from(old.axes()[axis]);
            let each = u64::from(threads.axes()[axis]);
            *teams = u32::try_from(all / each).ok().filter(|_| all.is_multiple_of(each))?;
        }
        let grid = Grid::new(Dim3::from_axes(teams), threads)
            .with_shared_memory(recorded.shared_memory_for(threads));
        let suits_attributes = launch.attributes().is_none_or(|it| it.check(grid).is_ok());
        (is_like_recorded && team_sizes.contains(&grid.team_size()) && suits_attributes)
            .then_some(grid.into())
    };
    let powers = Dim3 { x: 11, y: 11, z: 7 }.indices();
    powers.map(|powers| fit(Dim3::from_axes(powers.axes().map(|power| 1 << power)))).collect()
}

fn doubling(from: u32, to: u32) -> Vec<u32> {
    iter::successors(Some(from), |count| count.checked_mul(2)).take_while(|&it| it <= to).collect()
}
