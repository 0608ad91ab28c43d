//! The steps of a sweep: listing its candidates, building and measuring them, and confirming the best.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use twox_hash::XxHash3_64;

use super::baseline::Baseline;
use super::builder::Builder;
use super::candidate::{Assignments, hash_of_code};
use super::confirmation::{Confirmation, Duel, Failure, GateVerdict};
use super::images::{Image, Source};
use super::journal::Open;
use super::rounds::Contender;
use super::space::{self, Code, Point};
use super::subject::Subject;
use super::turns::{Activity, Turns};
use super::{Candidate, Entry, Progress, Ranking, Tuning, Verdict, own_sizes};
use crate::error::{Error, Result};
use crate::rebuild::ImageFile;

/// A journal that takes longer to write is not written after each round.
const QUICK_SAVE: Duration = Duration::from_millis(10);

pub(super) struct Sweep<'a> {
    pub(super) tuning: &'a Tuning,
    pub(super) subject: &'a Subject,
    pub(super) file: Open,
    pub(super) baseline: Baseline<'a>,
    /// The given ones, and then those that this shard has built.
    images: Vec<Image>,
    recorded_hash: u128,
    turns: Turns,
    on_progress: &'a mut dyn FnMut(Progress),
    /// When the next save is worth its time.
    next_save: Instant,
}

pub(super) fn run(
    tuning: &Tuning,
    directory: &Path,
    on_progress: &mut dyn FnMut(Progress),
) -> Result<Ranking> {
    let subject = &Subject::new(&tuning.launches, &tuning.tolerances)?;
    let recorded_hash = hash_of_code(subject.first())?;
    let images = tuning
        .images
        .iter()
        .map(|file| Image::load(file.name.clone(), Source::Given(file.clone()), subject.first()));
    let images = images.collect::<Result<Vec<_>>>()?;
    let points = space::list(tuning, subject, &distinct(&images, recorded_hash))?;
    // An image that is the recorded one passes a gate.
    if points.is_empty() && tuning.gate.is_none() {
        return Err(Error::invalid(
            "there is nothing to try but the recorded configuration; give other numbers of teams or threads, or another image",
        ));
    }
    let builder =
        tuning.build.as_ref().map(|it| Builder::new(it, subject, directory)).transpose()?;
    let mut sweep = Sweep {
        tuning,
        subject,
        file: Open::resume(tuning, subject, directory)?,
        baseline: Baseline::new(tuning, subject),
        images,
        recorded_hash,
        turns: Turns::new(directory, builder.is_some()),
        on_progress,
        next_save: Instant::now(),
    };
    sweep.file.journal.gate = tuning.gate.map(|limit| sweep.gate_id(limit, &points));
    let points = space::share(points, tuning.shard);
    let built = match &builder {
        Some(builder) => sweep.build(builder, &points)?,
        None => HashMap::new(),
    };
    sweep.enter_all(&points, &built);
    sweep.drop_losers(|_| true);
    sweep.measure_all()?;
    sweep.try_own_sizes()?;
    sweep.file.journal.share_baseline();
    while let Some(index) = sweep.unconfirmed_leader() {
        sweep.confirm_leader(index)?;
    }
    if let Some(limit) = tuning.gate {
        sweep.hold_to_gate(limit)?;
    }
    sweep.file.finish()
}

/// The indices of the `images` that are neither the recorded one nor an earlier one.
fn distinct(images: &[Image], recorded_hash: u128) -> Vec<usize> {
    let is_new = |&index: &usize| {
        let hash = images[index].id.hash;
        hash != recorded_hash && images[..index].iter().all(|earlier| earlier.id.hash != hash)
    };
    (0..images.len()).filter(is_new).collect()
}

impl Sweep<'_> {
    /// Makes the images of the `points`, and returns the index of each among the sweep's.
    fn build<'p>(
        &mut self,
        builder: &Builder<'_>,
        points: &'p [Point],
    ) -> Result<HashMap<&'p Assignments, usize>> {
        let mut combinations = Vec::new();
        let mut indices = HashMap::new();
        for point in points {
            if let Code::Built(combination) = &point.code {
                indices.entry(combination).or_insert_with(|| {
                    combinations.push(combination);
                    self.images.len() + combinations.len() - 1
                });
            }
        }
        // Builds may take hours, which would be lost on a launch that does not verify.
        self.baseline.check()?;
        let _turn = self.turns.wait_for(Activity::Building)?;
        let total = combinations.len();
        let on_progress = |done| (self.on_progress)(Progress { done, total, is_building: true });
        self.images.extend(builder.build_all(&combinations, on_progress)?);
        Ok(indices)
    }

    /// Gives each of the `points` an entry, which may be one from an earlier run.
    fn enter_all(&mut self, points: &[Point], built: &HashMap<&Assignments, usize>) {
        self.file.set_images(self.images.iter().map(|image| image.id.clone()).collect());
        for entry in &mut self.file.journal.results {
            entry.gate = None;
        }
        for Point { code, parameters, sizes } in points {
            let image = match code {
                Code::Recorded => None,
                Code::Given(index) => Some(*index),
                Code::Built(combination) => Some(built[combination]),
            };
            let image = image.map(|index| &self.images[index]);
            let fault = image.and_then(|image| image.source.as_ref().err().cloned());
            let image = image.map(|image| image.id.clone());
            let candidate =
                Candidate { image, sizes: sizes.clone(), parameters: parameters.clone() };
            if let (Some(entry), Some(fault)) = (self.enter(candidate), fault) {
                entry.reject(fault);
            }
        }
        let results = &mut self.file.journal.results;
        results.retain(|it| it.is_chosen || it.verdict != Verdict::Pending);
    }

    /// Chooses `candidate` for this run, and returns its entry. It gets none if another stands for it.
    fn enter(&mut self, candidate: Candidate) -> Option<&mut Entry> {
        self.forget_rows_without_runs(&candidate);
        let mut entry = Entry::new(candidate, &self.subject.indices(), self.tuning.shard);
        if let Some(original) = self.original_of(&entry.candidate) {
            let has_own_row =
                entry.candidate.command().is_some() && original.image() != entry.candidate.image();
            if has_own_row {
                self.file.journal.results.push(entry.into_duplicate_of(&original));
            }
            return None;
        }
        let results = &mut self.file.journal.results;
        let is_earlier =
            |it: &Entry| it.candidate == entry.candidate && it.verdict != Verdict::Duplicate;
        let index = results.iter().position(is_earlier).unwrap_or(results.len());
        if index < results.len() {
            entry = Entry { candidate: entry.candidate, is_chosen: true, ..results.remove(index) };
            entry.expect_runs(self.tuning.repetitions as usize);
        }
        results.insert(index, entry);
        results.get_mut(index)
    }

    /// Removes what earlier runs have said of `candidate` without measuring it. What was refused may get through with other settings.
    fn forget_rows_without_runs(&mut self, candidate: &Candidate) {
        self.file.journal.results.retain(|earlier| {
            let is_void = match earlier.verdict {
                Verdict::Refused => true,
                Verdict::Duplicate => earlier.candidate.image() == candidate.image(),
                _ => false,
            };
            earlier.is_chosen || earlier.candidate != *candidate || !is_void
        });
    }

    /// The candidate that stands for this one, as it is the same code with the same sizes.
    fn original_of(&self, candidate: &Candidate) -> Option<Candidate> {
        let code = |it: &Candidate| it.image_hash().unwrap_or(self.recorded_hash);
        let is_same = |it: &Candidate| code(it) == code(candidate) && it.sizes == candidate.sizes;
        let recorded = Candidate::with_sizes(self.subject.recorded_sizes());
        if is_same(&recorded) {
            return Some(recorded);
        }
        let is_original = |it: &&Entry| it.verdict != Verdict::Duplicate && is_same(&it.candidate);
        let original = match self.file.journal.results.iter().find(is_original) {
            // One from an earlier run is taken over.
            Some(ours) => Some(ours).filter(|ours| ours.is_chosen),
            // A gate has to see each image itself.
            None if self.tuning.gate.is_some() => None,
            None => {
                let is_built_alike = |it: &&Entry| it.candidate.command() == candidate.command();
                let mut theirs = self.file.of_others().filter(is_original).filter(is_built_alike);
                theirs.find(|it| !matches!(it.verdict, Verdict::Pending | Verdict::Refused))
            }
        };
        original.map(|entry| entry.candidate.clone())
    }

    fn measure_all(&mut self) -> Result<()> {
        let hashes: Vec<_> = self.images.iter().map(|image| Some(image.id.hash)).collect();
        [None].into_iter().chain(hashes).try_for_each(|image| self.measure_image(image))
    }

    fn measure_image(&mut self, image: Option<u128>) -> Result<()> {
        if !self.has_work_for(image) {
            return Ok(());
        }
        let _turn = self.turns.wait_for(Activity::Timing)?;
        // Nothing is written unless the recorded configuration works, so other tolerances can be tried.
        self.baseline.check()?;
        self.measure(Contender::new(image, self.file_of(image)?))
    }

    /// Launches of different configurations share their image, but need not share their sizes.
    fn try_own_sizes(&mut self) -> Result<()> {
        let recorded = Candidate::with_sizes(self.subject.recorded_sizes());
        let Some(candidate) = own_sizes::combine(&self.file.journal, &recorded) else {
            return Ok(());
        };
        let image = candidate.image_hash();
        self.enter(candidate);
        self.measure_image(image)
    }

    fn image_with(&self, hash: u128) -> Option<&Image> {
        self.images.iter().find(|image| image.id.hash == hash && image.source.is_ok())
    }

    /// `None` stands for the recorded image. Any other has to be at hand.
    fn file_of(&self, hash: Option<u128>) -> Result<Option<ImageFile>> {
        let Some(hash) = hash else { return Ok(None) };
        let source = self.image_with(hash).and_then(|image| image.source.as_ref().ok());
        let file = source.expect("only an image that can be used is run").file()?;
        if hash_of_code(&file.apply_to(self.subject.first())?)? != hash {
            return Err(Error::invalid(format!(
                "{} or one of its libraries has changed since the sweep began; run the sweep again, and build nothing there meanwhile",
                file.name
            )));
        }
        Ok(Some(file))
    }

    /// The candidate that would win in this shard, if it has yet to be confirmed and its image is at hand.
    fn unconfirmed_leader(&self) -> Option<usize> {
        let is_at_hand = |entry: &Entry| {
            entry.candidate.image_hash().is_none_or(|it| self.image_with(it).is_some())
        };
        let index = self.fastest(|entry| {
            entry.is_faster()
                && (entry.confirmation == Confirmation::Confirmed || is_at_hand(entry))
        })?;
        (self.file.journal.results[index].confirmation != Confirmation::Confirmed).then_some(index)
    }

    /// The index of the best of the entries that are `wanted`, by verdict and then by speed.
    fn fastest(&self, wanted: impl Fn(&Entry) -> bool) -> Option<usize> {
        let results =
            self.file.journal.results.iter().enumerate().filter(|(_, entry)| wanted(entry));
        let keyed = results.map(|(index, it)| (index, it.verdict, it.ratio().unwrap_or(0.0)));
        keyed.min_by(|a, b| a.1.cmp(&b.1).then(b.2.total_cmp(&a.2))).map(|(index, ..)| index)
    }

    fn confirm_leader(&mut self, index: usize) -> Result<()> {
        #[expect(
            clippy::redundant_closure_for_method_calls,
            reason = "the method alone does not fit every lifetime"
        )]
        let holds = self.duel(index, |duel| duel.is_faster())? == Some(true);
        self.file.journal.results[index].confirmation =
            if holds { Confirmation::Confirmed } else { Confirmation::Refuted };
        self.save()
    }

    /// The same in all shards that are asked the same. It is taken before anything is built.
    fn gate_id(&self, limit: f64, points: &[Point]) -> u64 {
        let mut hasher = XxHash3_64::new();
        limit.to_bits().hash(&mut hasher);
        for image in &self.images {
            image.id.hash.hash(&mut hasher);
        }
        for point in points {
            (&point.code, &point.sizes).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Judges each image by its best candidate.
    fn hold_to_gate(&mut self, limit: f64) -> Result<()> {
        for image in distinct(&self.images, self.recorded_hash) {
            let hash = Some(self.images[image].id.hash);
            let is_of_image = |it: &Entry| it.is_chosen && it.candidate.image_hash() == hash;
            let Some(index) = self.fastest(is_of_image) else { continue };
            let is_rejected = self.file.journal.results[index].is_rejected();
            let verdict =
                if is_rejected { None } else { self.duel(index, |duel| duel.hold_to(limit))? };
            self.file.journal.results[index].gate = Some(verdict.unwrap_or(GateVerdict::Failed));
        }
        Ok(())
    }

    /// Runs the entry at `index` against the recorded configuration in new workers. If it fails there, it is rejected, and there is no answer.
    fn duel<T>(
        &mut self,
        index: usize,
        ask: impl FnOnce(&Duel<'_>) -> Result<Result<T, Failure>>,
    ) -> Result<Option<T>> {
        let _turn = self.turns.wait_for(Activity::Timing)?;
        self.baseline.check()?;
        self.baseline.stop();
        let candidate = &self.file.journal.results[index].candidate;
        let image = self.file_of(candidate.image_hash())?;
        let duel = Duel {
            tuning: self.tuning,
            subject: self.subject,
            baseline: &self.baseline,
            image: image.as_ref(),
            sizes: &candidate.sizes,
        };
        match ask(&duel)? {
            Ok(answer) => Ok(Some(answer)),
            Err(Failure(position, fault)) => {
                self.reject(index, position, fault);
                Ok(None)
            }
        }
    }

    /// Saves, unless that would take more than a tenth of the sweep's time.
    pub(super) fn save_unless_slow(&mut self) -> Result<()> {
        if Instant::now() < self.next_save { Ok(()) } else { self.save() }
    }

    pub(super) fn save(&mut self) -> Result<()> {
        let start = Instant::now();
        self.file.save()?;
        if start.elapsed() > QUICK_SAVE {
            self.next_save = start + 10 * start.elapsed();
        }
        let results = &self.file.journal.results;
        let done = results.iter().filter(|entry| entry.verdict != Verdict::Pending).count();
        (self.on_progress)(Progress { done, total: results.len(), is_building: false });
        Ok(())
    }
}
