//! The configurations of a sweep.

use std::fs;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::Tuning;
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{Convention, Dim3, Geometry, Grid, LaunchAttributes, encoding};
use crate::recording::{Argument, Call, Launch};

/// An image is known by its content, so that a rebuilt file is measured again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ImageId {
    pub(super) name: String,
    /// The file that the name stood for, if any, as an absolute path without links.
    pub(super) file: Option<String>,
    #[serde(with = "encoding::hex")]
    pub(super) hash: u128,
}

impl ImageId {
    pub(super) fn new(name: String, hash: u128) -> Self {
        Self { file: file_of(&name), name, hash }
    }

    /// Whether both go by the same name, or by two spellings of one file.
    fn is_namesake_of(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.file.clone().or_else(|| file_of(&it.name)));
        self.name == other.name || ours.is_some() && ours == theirs
    }
}

/// A hash of what a launch runs: its kernel's image, the libraries that this calls, and the order of its arguments.
pub(super) fn hash_of_code(launch: &Launch) -> Result<u128> {
    let image = &launch.images()[0];
    let mut code = image.content().to_vec()?;
    for library in &image.libraries {
        code.extend(library.content.digest()?.to_le_bytes());
    }
    for index in launch.arg_order().into_iter().flatten().filter_map(Argument::index) {
        code.extend(index.to_le_bytes());
    }
    Ok(XxHash3_128::oneshot(&code))
}

fn file_of(name: &str) -> Option<String> {
    fs::canonicalize(name).ok()?.into_os_string().into_string().ok()
}

impl PartialEq for ImageId {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

/// One configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub(super) image: Option<ImageId>,
    teams: Option<NonZeroU32>,
    threads: Option<NonZeroU32>,
}

impl Candidate {
    /// The name of its image, or `None` for the recorded one.
    pub fn image(&self) -> Option<&str> {
        self.image.as_ref().map(|image| image.name.as_str())
    }

    /// The number of teams, or `None` if that is left to the runtime, as it was when it was recorded.
    pub fn teams(&self) -> Option<u32> {
        self.teams.map(u32::from)
    }

    /// The same for threads.
    pub fn threads(&self) -> Option<u32> {
        self.threads.map(u32::from)
    }

    /// The recorded image with these sizes, where 0 stands for the `recorded` one.
    pub(super) fn new(recorded: Geometry, teams: u32, threads: u32) -> Self {
        let size = |wanted, recorded: Option<u32>| {
            NonZeroU32::new(wanted).or(recorded.and_then(NonZeroU32::new))
        };
        Self {
            image: None,
            teams: size(teams, recorded.counts().0),
            threads: size(threads, recorded.counts().1),
        }
    }

    /// Whether its image's name stands for other content among `current`.
    pub(super) fn is_superseded_by(&self, current: &[ImageId]) -> bool {
        self.image.as_ref().is_some_and(|ours| {
            let mut namesakes =
                current.iter().filter(|image| image.is_namesake_of(ours)).peekable();
            namesakes.peek().is_some() && namesakes.all(|image| image != ours)
        })
    }

    pub(super) fn image_hash(&self) -> Option<u128> {
        self.image.as_ref().map(|image| image.hash)
    }

    pub(super) fn geometry(&self, recorded: Geometry) -> Geometry {
        self.threads.into_iter().fold(
            self.teams.into_iter().fold(recorded, Geometry::with_teams),
            Geometry::with_threads,
        )
    }
}

/// All but the recorded configuration, in an order that every shard agrees on.
pub(super) fn list(tuning: &Tuning) -> Result<Vec<Candidate>> {
    let recorded = tuning.launch.geometry();
    let or_recorded = |counts: &[u32]| if counts.is_empty() { vec![0] } else { counts.to_vec() };
    let sizes = match (tuning.has_choices, &tuning.launch.call) {
        (true, _) => each_with_each((or_recorded(&tuning.teams), or_recorded(&tuning.threads))),
        (false, Call::Driver(grid, request)) => with_as_many_threads(*grid, &request.attributes),
        (false, _) => each_with_each(defaults(tuning)?),
    };
    let images = [None].into_iter().chain(tuning.images.iter().map(|(id, _)| Some(id.clone())));
    let mut candidates = vec![Candidate::new(recorded, 0, 0)];
    for image in images {
        for &(teams, threads) in &sizes {
            let candidate =
                Candidate { image: image.clone(), ..Candidate::new(recorded, teams, threads) };
            let is_allowed = tuning.has_choices
                || tuning.ignores_limits
                || tuning.launch.validate_geometry(candidate.geometry(recorded)).is_ok();
            if is_allowed && !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
    }
    if candidates.len() == 1 {
        return Err(Error::invalid(
            "there is nothing to try but the recorded configuration; give other numbers of teams or threads, or another image",
        ));
    }
    Ok(candidates.split_off(1))
}

fn each_with_each((teams, threads): (Vec<u32>, Vec<u32>)) -> Vec<(u32, u32)> {
    teams
        .into_iter()
        .flat_map(|teams| threads.iter().map(move |&threads| (teams, threads)))
        .collect()
}

/// A CUDA kernel without a grid-stride loop needs a thread for each element, and may not check for too many.
fn with_as_many_threads(grid: Grid, attributes: &LaunchAttributes) -> Vec<(u32, u32)> {
    let total = u64::from(grid.teams().x) * u64::from(grid.threads().x);
    let sizes = (0..=10).map(|power| 1_u32 << power).filter_map(|threads| {
        let teams = u32::try_from(total / u64::from(threads))
            .ok()
            .filter(|_| total.is_multiple_of(threads.into()))?;
        let [all_teams, all_threads] =
            [(teams, grid.teams()), (threads, grid.threads())].map(|(x, it)| Dim3 { x, ..it });
        let other = Grid::new(all_teams, all_threads);
        ((32..=1024).contains(&other.team_size()) && attributes.check(other).is_ok())
            .then_some((teams, threads))
    });
    sizes.chain([(0, 0)]).collect()
}

fn defaults(tuning: &Tuning) -> Result<(Vec<u32>, Vec<u32>)> {
    let launch = &tuning.launch;
    let is_host = launch.images()[0].kind()? == ImageKind::NATIVE;
    let doubling = |from: u32, to: u32| {
        std::iter::successors(Some(from), |count| count.checked_mul(2))
            .take_while(move |&count| count <= to)
    };
    let around =
        |count: u32, most: u32| doubling((count / 4).max(1), count.saturating_mul(4).min(most));
    let with_recorded =
        |counts: &mut dyn Iterator<Item = u32>| [0].into_iter().chain(counts).collect();
    let (teams, threads) = launch.geometry().counts();
    Ok(match (is_host, launch.convention(), launch.call.request()) {
        (true, Convention::OpenMp, None) => (vec![0], vec![0]),
        (true, Convention::OpenMp, Some(captured)) => {
            // The recorded count, and not this machine's, is the same for every shard.
            let processors =
                captured.host_thread.as_ref().map_or(1, |thread| thread.processors.unsigned_abs());
            let counts = || doubling(1, processors).chain([processors]);
            (
                with_recorded(&mut counts().filter(|_| captured.teams[0] >= 0)),
                with_recorded(&mut counts()),
            )
        }
        _ => (
            with_recorded(&mut around(teams.unwrap_or(1024), u32::MAX)),
            with_recorded(&mut if is_host {
                around(threads.unwrap_or(1), 1024)
            } else {
                doubling(32, 1024)
            }),
        ),
    })
}
