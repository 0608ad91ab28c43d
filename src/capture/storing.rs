//! Storing the input and the output of each chosen launch.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::time::Duration;

use rustix::process::Pid;

use super::changes::Changes;
use super::choices::{Choices, Chosen};
use super::conversation::Conversation;
use super::histories::Histories;
use super::images::LoadedImage;
use super::mappings::MappingLists;
use super::openmp::{Catalogue, LaunchState};
use super::problems::Problems;
use super::results::{Collector, Context};
use super::shared_memory::SharedMemory;
use super::trace::Tracer;
use super::{Capture, cuda};
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::model::AddrRange;
use crate::recording::llvm::ReportRow;
use crate::recording::native::{Begun, StoredResults, Writer};
use crate::recording::{Draft, History};
use crate::shared::protocol::{Choice, CudaLaunch, Kernel, Launch, Shape};
use crate::support::guard::Guard;

/// All that the recorder knows of a run.
pub(super) struct State {
    pub(super) settings: Capture,
    /// A profile has none.
    pub(super) writer: Option<Guard<Writer>>,
    pub(super) choices: Choices,
    pub(super) images: Vec<LoadedImage>,
    pub(super) tracer: Tracer,
    pub(super) histories: Histories,
    /// The launches whose kernels are running.
    pub(super) running: HashMap<usize, Pending>,
    /// The launches whose output is wanted, and has not been stored.
    pub(super) incomplete: BTreeSet<usize>,
    pub(super) changes: Changes,
    pub(super) mappings: MappingLists,
    /// By process and device.
    pub(super) catalogues: HashMap<(Pid, u32), Catalogue>,
    /// One for each launch.
    pub(super) rows: Vec<ReportRow>,
    pub(super) results: Collector,
    pub(super) problems: Problems,
    pub(super) has_runtime: bool,
    /// Set once the store cannot be written.
    pub(super) has_stopped: bool,
}

pub(super) struct Pending {
    begun: Begun<AddrRange>,
    chosen: Chosen,
    /// Its process, if its pages can be watched.
    host: Option<Pid>,
}

impl State {
    pub(super) fn choose(
        &mut self,
        shared: &SharedMemory,
        kernel: &Kernel,
        device: Option<u32>,
        shape: Shape,
    ) -> Result<Choice> {
        let choice = self.choices.choose(&self.settings, shared.board(), kernel, device, shape);
        let choice = choice.ok_or_else(|| Error::invalid("the program launches more kernels than can be counted; record a smaller part of it"))?;
        Ok(if self.has_stopped {
            Choice { record: false, ask_again_at: u64::MAX, ..choice }
        } else {
            choice
        })
    }

    pub(super) fn keep_going<T>(&mut self, result: Result<T>) -> Option<T> {
        result
            .map_err(|error| {
                self.has_stopped |= error.kind() == ErrorKind::Recording
                    || error.settings().contains(&Setting::KeepFree);
                self.problems.add_error(error);
            })
            .ok()
    }

    /// Lets `work` store results. Returns `None` if that fails, which is a problem, or if this is a profile.
    pub(super) fn with_results<T>(
        &mut self,
        work: impl FnOnce(&mut Collector, &mut Context<'_>) -> Result<T>,
    ) -> Option<T> {
        let mut context = Context {
            writer: self.writer.as_deref_mut()?,
            catalogues: &self.catalogues,
            known: self.settings.guide.as_ref().map(|it| &it.results),
        };
        let result = work(&mut self.results, &mut context);
        self.keep_going(result)
    }

    /// For when the program has ended. Returns `None` if a result is missing.
    pub(super) fn finish_results(&mut self) -> Option<StoredResults> {
        self.writer.as_mut()?.lift_disk_limit();
        let images = mem::take(&mut self.images);
        self.with_results(|results, context| mem::take(results).finish(context, &images))?
    }

    pub(super) fn store_input(
        &mut self,
        conversation: &mut Conversation<'_>,
        launch: Launch,
        history: History,
        process: Pid,
    ) -> Result<Option<usize>> {
        let Launch { occurrence, shape, device, .. } = launch;
        let chosen = Chosen { kernel: launch.kernel.clone(), occurrence, shape };
        let written = self.bytes_written();
        // Foreign memory may be shared, and so be written through other mappings.
        let is_private = launch.allocations.iter().all(|it| !it.is_foreign);
        let host = (launch.thread.is_some() && is_private).then_some(process);
        let snapshot = LaunchState::plan(launch, &self.images)?;
        if !self.has_room_for(&chosen.kernel, snapshot.allocated_bytes()) {
            return Ok(None);
        }
        let mappings = self.mappings.for_launch(process, &chosen.kernel, conversation)?;
        let catalogue = self.catalogues.entry((process, device)).or_default();
        let draft = snapshot.into_draft(
            opened(&mut self.writer)?,
            &mut self.images,
            catalogue,
            mappings,
            conversation,
        )?;
        let draft = Draft { history: Some(history), ..draft };
        self.publish(conversation, draft, chosen, host, written).map(Some)
    }

    pub(super) fn store_cuda_input(
        &mut self,
        conversation: &mut Conversation<'_>,
        launch: CudaLaunch,
        history: History,
        process: Pid,
    ) -> Result<Option<usize>> {
        let CudaLaunch { occurrence, shape, .. } = launch;
        let chosen = Chosen { kernel: launch.kernel.clone(), occurrence, shape };
        let written = self.bytes_written();
        if !self.has_room_for(
            &chosen.kernel,
            launch.blocks.iter().map(|it| it.span.len as u64).fold(0, u64::saturating_add),
        ) {
            return Ok(None);
        }
        let mappings = self.mappings.for_launch(process, &chosen.kernel, conversation)?;
        let image = self
            .images
            .get_mut(launch.image)
            .ok_or_else(|| Error::invalid("the program named an image that it never loaded"))?;
        let draft = cuda::draft(launch, image, opened(&mut self.writer)?, mappings)?;
        let draft = Draft { history: Some(history), ..draft };
        self.publish(conversation, draft, chosen, None, written).map(Some)
    }

    /// Removes a launch that was given up, or that the driver has refused. Its input stays, as an incomplete launch, if another
    /// process has begun a later one meanwhile.
    pub(super) fn withdraw(
        &mut self,
        shared: &SharedMemory,
        launch: usize,
        was_refused: bool,
    ) -> Result<()> {
        let Some(Pending { begun, chosen, .. }) = self.running.remove(&launch) else {
            return Ok(());
        };
        if was_refused {
            self.choices.take_back(shared.board(), &chosen);
        }
        if let Some(summary) = self.choices.kernel(&chosen.kernel) {
            summary.recorded -= u64::from(!self.settings.save_output);
        }
        self.incomplete.insert(launch);
        if opened(&mut self.writer)?.remove_if_last(&begun)? {
            self.incomplete.remove(&launch);
            self.rows.pop();
        }
        Ok(())
    }

    pub(super) fn store_output(
        &mut self,
        conversation: &mut Conversation<'_>,
        launch: usize,
        time: Duration,
    ) -> Result<()> {
        let Some(Pending { begun, chosen, host }) = self.running.remove(&launch) else {
            return Ok(());
        };
        let written = self.bytes_written();
        self.rows[launch].time = time;
        if self.settings.save_output {
            let source = &mut self.changes.source(conversation, host);
            opened(&mut self.writer)?.publish_output(&begun, Some(time), source)?;
            self.incomplete.remove(&launch);
        }

        let added = self.bytes_written() - written;
        if let Some(summary) = self.choices.kernel(&chosen.kernel) {
            summary.recorded += u64::from(self.settings.save_output);
            summary.time = Some(summary.time.unwrap_or_default().saturating_add(time));
            summary.bytes_stored += added;
        }
        Ok(())
    }

    fn bytes_written(&self) -> u64 {
        self.writer.as_ref().map_or(0, |it| it.bytes_written())
    }

    fn has_room_for(&mut self, kernel: &Kernel, bytes: u64) -> bool {
        if bytes > self.settings.memory_size {
            self.problems.add_too_large(&kernel.symbol, bytes);
        }
        bytes <= self.settings.memory_size
    }

    /// `written` is what the recording had before this launch's images.
    fn publish(
        &mut self,
        conversation: &mut Conversation<'_>,
        mut draft: Draft<AddrRange>,
        chosen: Chosen,
        host: Option<Pid>,
        written: u64,
    ) -> Result<usize> {
        draft.occurrence = Some(chosen.occurrence);
        draft.declaration.get_or_insert_default().program = Some(chosen.kernel.program());
        let begun = opened(&mut self.writer)?
            .publish_input(draft, &mut self.changes.source(conversation, host))?;
        let launch = begun.launch;
        self.incomplete.extend(self.settings.save_output.then_some(launch));
        let added = self.bytes_written() - written;
        if let Some(summary) = self.choices.kernel(&chosen.kernel) {
            summary.recorded += u64::from(!self.settings.save_output);
            summary.bytes_stored += added;
        }
        self.rows.push(ReportRow {
            launch,
            kernel: chosen.kernel.symbol.clone(),
            time: Duration::ZERO,
        });
        self.running.insert(launch, Pending { begun, chosen, host });
        Ok(launch)
    }
}

fn opened(writer: &mut Option<Guard<Writer>>) -> Result<&mut Writer> {
    writer
        .as_deref_mut()
        .ok_or_else(|| Error::invalid("the program offered a launch that was not chosen"))
}
