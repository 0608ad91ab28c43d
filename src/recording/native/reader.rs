//! Opening a store, and reading its documents and its trace.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::assembler::assemble;
use super::schema::{Finished, Header, Input, Output};
use super::trace::MAX_STEPS;
use super::{MAX_LAUNCHES, PackReader, StorePaths, Tree, document, trace};
use crate::error::{Error, Result};
use crate::model::encoding;
use crate::recording::results::Results;
use crate::recording::{Content, KernelTotal, Launch, Origin, Run, file};
use crate::strategy::{Step, StepChecker, Trace};
use crate::support::bytes::{for_each_window, to_usize};

/// With more launches than this missing, it is their count that is wrong.
const MAX_MISSING: usize = 10_000;

#[derive(Clone, Debug)]
pub(crate) struct Reader {
    layout: StorePaths,
    packs: Arc<PackReader>,
    progress: Progress,
}

#[derive(Clone, Debug)]
enum Progress {
    Finished(Finished),
    Unfinished { launches: usize },
}

impl Progress {
    fn read(layout: &StorePaths) -> Result<Self> {
        let is_starting = !layout.header().exists()
            && !layout.finished().exists()
            && file::list(&layout.launches())?.is_empty();
        if is_starting {
            return Ok(Self::Unfinished { launches: 0 });
        }
        document::read::<Header>(&layout.header())?;
        if file::size_if_present(&layout.finished())?.is_some() {
            let (finished, _) = document::read::<Finished>(&layout.finished())?;
            check_count(layout, finished.launches)?;
            let bounds = finished.withdrawn.iter().chain([&finished.launches]);
            if !bounds.is_sorted_by(|lower, higher| lower < higher) {
                return Err(Error::damaged(
                    &layout.finished(),
                    "its `withdrawn` are no ascending launches",
                ));
            }
            Ok(Self::Finished(finished))
        } else {
            let (files, launches) = survey(layout)?;
            check_few_are_missing(&layout.input(launches.saturating_sub(1)), launches, files)?;
            Ok(Self::Unfinished { launches })
        }
    }
}

impl Reader {
    pub(in crate::recording) fn open(root: &Path) -> Result<Self> {
        let layout = StorePaths { root: root.to_owned() };
        let progress = Progress::read(&layout)?;
        Ok(Self { packs: Arc::new(PackReader::new(layout.packs())), layout, progress })
    }

    #[cfg(feature = "capture")]
    pub(in crate::recording) fn path(&self) -> &Path {
        &self.layout.root
    }

    #[cfg(feature = "archive")]
    pub(super) fn layout(&self) -> &StorePaths {
        &self.layout
    }

    pub(crate) fn len(&self) -> usize {
        self.stored_len() - self.withdrawn().len()
    }

    /// The stored launches that are passed over. Only earlier releases wrote any.
    pub(super) fn withdrawn(&self) -> &[usize] {
        match &self.progress {
            Progress::Finished(finished) => &finished.withdrawn,
            Progress::Unfinished { .. } => &[],
        }
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        match &self.progress {
            Progress::Finished(finished) => finished.run.as_deref(),
            Progress::Unfinished { .. } => None,
        }
    }

    /// Reads their list, but none of their content.
    pub(crate) fn results(&self) -> Result<Option<Results>> {
        let damaged = |reason: &str| Error::damaged(&self.layout.finished(), reason);
        let stored = self.run().and_then(|run| run.results.as_ref());
        stored.map(|it| it.read(&self.packs, damaged)).transpose()
    }

    /// In the order of the kernels' first launches.
    pub(crate) fn totals(&self) -> &[KernelTotal] {
        match &self.progress {
            Progress::Finished(finished) => &finished.totals,
            Progress::Unfinished { .. } => &[],
        }
    }

    /// With those that are withdrawn.
    pub(in crate::recording) fn stored_len(&self) -> usize {
        match self.progress {
            Progress::Finished(Finished { launches, .. }) | Progress::Unfinished { launches } => {
                launches
            }
        }
    }

    pub(in crate::recording) fn is_finished(&self) -> bool {
        matches!(self.progress, Progress::Finished(_))
    }

    pub(in crate::recording) fn launch(&self, index: usize) -> Result<Launch> {
        let stored = self
            .withdrawn()
            .iter()
            .fold(index, |stored, &withdrawn| stored + usize::from(withdrawn <= stored));
        Ok(Launch { index, ..self.stored_launch(stored)? })
    }

    /// The launch with this number in its files' names.
    pub(in crate::recording) fn stored_launch(&self, index: usize) -> Result<Launch> {
        let path = self.layout.input(index);
        let (input, checksum) = document::read::<Input>(&path)?;
        let output = self.output(index, checksum)?;

        let origin = Origin {
            path: self.layout.root.clone(),
            index,
            fingerprint: checksum,
            is_native: true,
        };
        assemble(&self.packs, origin, input, output).map_err(|reason| Error::damaged(&path, reason))
    }

    pub(in crate::recording) fn trace(&self) -> Result<Trace> {
        let pieces = self.trace_pieces()?;
        let (mut steps, count) = (Vec::new(), count_steps(&pieces));
        steps
            .try_reserve_exact(to_usize(count))
            .map_err(|_| Error::HostOutOfMemory { requested: count * size_of::<Step>() as u64 })?;
        self.read_steps(&pieces, |step| steps.push(step))?;
        Ok(Trace::of_checked(steps))
    }

    /// In what belongs to no one launch.
    pub(in crate::recording) fn find_damage(&self) -> Option<Error> {
        let sizes = match &self.progress {
            Progress::Finished(finished) => &finished.packs[..],
            Progress::Unfinished { .. } => &[],
        };
        let packs =
            (0..).zip(sizes).try_for_each(|(pack, &size)| self.packs.check_size(pack, size));
        let results =
            || self.results()?.map_or(Ok(()), |it| it.content.for_each_stored(|_, _| Ok(())));
        let checked = packs.and_then(|()| results());
        let checked = checked.and_then(|()| self.read_steps(&self.trace_pieces()?, drop));
        checked.err().filter(|error| !matches!(error, Error::NoTrace { .. }))
    }

    fn trace_pieces(&self) -> Result<Vec<TracePiece>> {
        let mut pieces = Vec::new();
        for index in 0..self.stored_len() {
            match document::read::<Traced>(&self.layout.input(index))?.0.trace {
                Some(tree) => pieces.push((Some(index), tree)),
                None if index == 0 => {
                    return Err(Error::NoTrace { reason: "a converted recording keeps no trace; use the one that its recorder wrote".to_owned() });
                }
                None => break,
            }
        }
        if let Progress::Finished(Finished { trace: Some(tree), .. }) = self.progress {
            pieces.push((None, tree));
        }
        if let Some(&(launch, tree)) = pieces.iter().find(|(_, tree)| tree.length > trace::MAX_LEN)
        {
            return Err(self.damaged_trace(
                launch,
                format!("its trace has {} bytes, and the limit is {}", tree.length, trace::MAX_LEN),
            ));
        }
        match count_steps(&pieces) {
            0..=MAX_STEPS => Ok(pieces),
            count => Err(Error::damaged(
                &self.layout.root,
                format!("its trace claims {count} steps, and the limit is {MAX_STEPS}"),
            )),
        }
    }

    fn read_steps(&self, pieces: &[TracePiece], mut visit: impl FnMut(Step)) -> Result<()> {
        let mut checker = StepChecker::for_at_most(to_usize(count_steps(pieces)))?;
        for &(launch, tree) in pieces {
            let mut accept = |step| {
                checker
                    .check(step)
                    .map(|()| visit(step))
                    .map_err(|reason| self.damaged_trace(launch, reason))
            };
            let content = Content::in_store(&self.packs, tree);
            for_each_window(content.len(), |offset, window| {
                content.read(offset, window)?;
                let ends_inside =
                    || self.damaged_trace(launch, "its trace ends inside an entry".to_owned());
                trace::decode(window).ok_or_else(ends_inside)?.try_for_each(&mut accept)
            })?;
            launch
                .filter(|it| self.withdrawn().binary_search(it).is_err())
                .map(|_| accept(Step::Launch))
                .transpose()?;
        }
        Ok(())
    }

    fn damaged_trace(&self, launch: Option<usize>, reason: String) -> Error {
        Error::damaged(
            &launch.map_or_else(|| self.layout.finished(), |index| self.layout.input(index)),
            reason,
        )
    }

    fn output(&self, index: usize, input_checksum: u128) -> Result<Option<Output>> {
        let path = self.layout.output(index);
        let is_promised = matches!(&self.progress, Progress::Finished(finished) if finished.without_output.binary_search(&index).is_err());
        if !is_promised && file::size_if_present(&path)?.is_none() {
            return Ok(None);
        }
        let (output, _) = document::read::<Output>(&path)?;
        if output.input_checksum != input_checksum {
            return Err(Error::damaged(&path, "it belongs to another launch's input"));
        }
        Ok(Some(output))
    }
}

/// The one key of an input that the trace needs. An archive keeps no other of a withdrawn launch.
#[derive(Deserialize)]
struct Traced {
    #[serde(with = "encoding::nullable")]
    trace: Option<Tree>,
}

/// The steps before a launch, or else those after the last.
type TracePiece = (Option<usize>, Tree);

fn count_steps(pieces: &[TracePiece]) -> u64 {
    pieces
        .iter()
        .map(|(launch, tree)| tree.length / trace::ENTRY_LEN + u64::from(launch.is_some()))
        .sum()
}

/// How many launches have a file, and how many there are up to the last of them.
fn survey(layout: &StorePaths) -> Result<(usize, usize)> {
    let files = file::list(&layout.launches())?;
    let launches: BTreeSet<usize> =
        files.iter().filter_map(|path| layout.launch_of(path)).collect();
    Ok((launches.len(), launches.last().map_or(0, |last| last + 1)))
}

fn check_count(layout: &StorePaths, claimed: usize) -> Result<()> {
    if claimed > MAX_LAUNCHES {
        let reason = format!("it claims {claimed} launches, and the limit is {MAX_LAUNCHES}");
        return Err(Error::damaged(&layout.finished(), reason));
    }
    // Samples spare a whole recording the listing of its files.
    if claimed <= MAX_MISSING || (1..=16).all(|nth| layout.input(claimed * nth / 16 - 1).exists()) {
        return Ok(());
    }
    check_few_are_missing(&layout.finished(), claimed, survey(layout)?.0)
}

fn check_few_are_missing(claimant: &Path, claimed: usize, present: usize) -> Result<()> {
    if claimed > present + MAX_MISSING {
        return Err(Error::damaged(
            claimant,
            format!(
                "it implies {claimed} launches, and only {present} have files, which may open without it"
            ),
        ));
    }
    Ok(())
}
