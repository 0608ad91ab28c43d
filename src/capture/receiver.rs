//! Answering the program's messages.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Pid;

use super::changes::Changes;
use super::choices::Choices;
use super::conversation::Conversation;
use super::images::LoadedImage;
use super::mappings::MappingLists;
use super::openmp::{Catalogue, LaunchState, PluginFiles};
use super::problems::{self, Cause, Problems};
use super::protocol::{Choice, Kernel, Launch, Message, Shape, Welcome};
use super::shared_memory::SharedMemory;
use super::trace::Tracer;
use super::{Capture, Summary};
use crate::error::{Error, ErrorKind, Result};
use crate::model::AddrRange;
use crate::os::memory_file::MemoryFile;
use crate::recording::llvm::ReportRow;
use crate::recording::native::{self, Begun, Writer};
use crate::support::guard::Guard;

static LIBOMP_ALIAS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libomp.so"));

pub(super) struct Receiver {
    shared: SharedMemory,
    libomp_alias: MemoryFile,
    plugin_files: PluginFiles,
    state: State,
}

struct State {
    settings: Capture,
    writer: Guard<Writer>,
    choices: Choices,
    images: Vec<LoadedImage>,
    tracer: Tracer,
    /// The launches whose kernels are running.
    running: HashMap<usize, Pending>,
    /// The launches whose output is wanted, and has not been stored.
    incomplete: BTreeSet<usize>,
    changes: Changes,
    mappings: MappingLists,
    /// By process and device.
    catalogues: HashMap<(Pid, u32), Catalogue>,
    /// One for each launch.
    rows: Vec<ReportRow>,
    /// The idle launches that readers pass over.
    withdrawn: BTreeSet<usize>,
    problems: Problems,
    has_runtime: bool,
    /// Set once the store cannot be written.
    has_stopped: bool,
}

struct Pending {
    begun: Begun<AddrRange>,
    kernel: Kernel,
    shape: Shape,
    /// Its process, if its pages can be watched.
    host: Option<Pid>,
}

impl Receiver {
    pub(super) fn new(settings: Capture, path: &Path) -> Result<Self> {
        let (shared, libomp_alias) =
            (SharedMemory::new()?, MemoryFile::holding("offload-rr-libomp", LIBOMP_ALIAS)?);
        let tracer = Tracer::default();
        let state = State {
            writer: open(&settings, path, &tracer)?,
            settings,
            choices: Choices::default(),
            images: Vec::new(),
            tracer,
            running: HashMap::new(),
            incomplete: BTreeSet::new(),
            changes: Changes::default(),
            mappings: MappingLists::default(),
            catalogues: HashMap::new(),
            rows: Vec::new(),
            withdrawn: BTreeSet::new(),
            problems: Problems::default(),
            has_runtime: false,
            has_stopped: false,
        };
        Ok(Self { shared, libomp_alias, plugin_files: PluginFiles::default(), state })
    }

    /// Holds one conversation. Whatever goes wrong, the program gets an answer that lets it go on.
    pub(super) fn serve(&mut self, socket: &UnixStream, process: Pid) {
        if let Err(error) = self.converse(socket, process) {
            self.state.problems.add_error(error);
        }
    }

    fn converse(&mut self, socket: &UnixStream, process: Pid) -> Result<()> {
        let (mut conversation, message) = Conversation::open(socket, &self.shared)?;
        let state = &mut self.state;
        match message {
            Message::Hello => {
                state.has_runtime = true;
                // After an `exec`, the process numbers its allocations anew.
                state.mappings.forget(process);
                state.catalogues.retain(|&(other, _), _| other != process);
                conversation.answer(&Welcome {
                    shared_memory: self.shared.path().display().to_string(),
                    libomp_alias: self.libomp_alias.path().display().to_string(),
                    patience_ms: state.settings.patience.as_millis().try_into().unwrap_or(u64::MAX),
                    fixed_addresses: state.settings.fixed_addresses,
                })
            }
            Message::Choose { kernel, device, shape } => {
                conversation.answer(&state.choose(&self.shared, &kernel, device, shape)?)
            }
            Message::Failed { kernel, obstacle } => {
                state.problems.add(&kernel, Cause::InProgram(obstacle));
                conversation.answer(&true)
            }
            Message::Loaded { bytes, place } => {
                self.plugin_files.forget_removed(process);
                state.mappings.forget(process);
                let image = LoadedImage::receive(&mut conversation, bytes, &place);
                let number = state.keep_going(image).map(|image| {
                    state.images.push(image);
                    state.images.len() - 1
                });
                conversation.answer(&number)
            }
            Message::Before { launch, trace } => {
                state.tracer.add(trace);
                let number = state.store_input(&mut conversation, *launch, process);
                conversation.answer(&state.keep_going(number).flatten())
            }
            Message::After { launch, time_ns } => {
                let stored =
                    state.store_output(&mut conversation, launch, Duration::from_nanos(time_ns));
                state.keep_going(stored);
                conversation.answer(&true)
            }
            Message::Traced { trace } => conversation.answer(&state.tracer.add(trace)),
            Message::Creating { suffix } => {
                self.plugin_files.expect(process, &suffix);
                conversation.answer(&true)
            }
        }
    }

    pub(super) fn add_problem(&mut self, error: Error) {
        self.state.problems.add_error(error);
    }

    /// For a program that did not start.
    pub(super) fn abandon(self) {
        close(self.state.writer).ok();
    }

    pub(super) fn finish(self, status: ExitStatus) -> Summary {
        let State {
            settings,
            writer,
            choices,
            mut rows,
            incomplete,
            withdrawn,
            mut problems,
            has_runtime,
            ..
        } = self.state;
        let as_read = |launch: usize| launch - withdrawn.range(..launch).count();
        let incomplete = incomplete.into_iter().map(as_read).collect();
        rows.retain(|row| !withdrawn.contains(&row.launch));
        for row in &mut rows {
            row.launch = as_read(row.launch);
        }
        let (path, counters) = (writer.path().to_owned(), self.shared.counters());
        let totals @ [.., fell_back] = choices.totals(counters);
        let missed = problems::explain_missed(counters);
        if !choices.has_chosen && missed.is_empty() {
            problems.add_error(problems::explain_nothing_chosen(
                &settings,
                has_runtime,
                &choices,
                totals,
            ));
        }
        // Without a word from a runtime, nothing says that there was no launch.
        let is_idle = has_runtime && !choices.has_chosen && fell_back == 0 && missed.is_empty();
        for error in missed {
            problems.add_error(error);
        }
        let kernels = choices.into_summaries(counters);
        let mut seen = HashMap::<_, u64>::new();
        for kernel in &kernels {
            *seen.entry(kernel.name()).or_default() += kernel.seen;
        }
        let report = settings.variables.report.as_ref().filter(|_| !rows.is_empty());
        let reported = || {
            report.map_or(Ok(()), |report| {
                report.write(&path, &rows, |kernel| seen.get(kernel).copied().unwrap_or(0))
            })
        };
        if let Err(error) = close(writer).and_then(|()| reported()) {
            problems.add_error(error);
        }
        let mut problems = problems.into_errors(&settings);
        problems.extend(problems::explain_incomplete(&incomplete, &rows));
        if rows.is_empty() && problems.is_empty() {
            let reason = "nothing was recorded: the program ended while the data of a chosen launch was being mapped; see its own messages";
            problems.push(Error::not_captured(reason));
        }
        if let Some((rank, job)) = settings.rank.zip(path.parent()).filter(|_| !problems.is_empty())
        {
            let is_failure = !(is_idle && problems.len() == 1);
            problems.extend(rank.leave_problems(job, &problems, is_failure).err());
        }
        Summary { status, path, kernels, problems }
    }
}

fn open(settings: &Capture, path: &Path, tracer: &Tracer) -> Result<Guard<Writer>> {
    let create = |path| Writer::create(path, settings.durable, tracer.steps.clone());
    let Some(rank) = settings.rank else { return create(path) };
    // A rank's directory would hide in another recording, which may also start at the same moment.
    let (of_rank, is_taken) = (rank.path_in(path), || native::is_store(path));
    if !is_taken() {
        let writer = create(&of_rank)?;
        if !is_taken() {
            rank.clear_problems(path);
            return Ok(writer);
        }
        close(writer)?;
        fs::remove_dir(&of_rank).map_err(Error::io("remove", &of_rank))?;
    }
    Err(Error::AlreadyExists { path: path.to_owned() })
}

/// A recording without launches would only be in the way of the next try.
fn close(mut writer: Guard<Writer>) -> Result<()> {
    if writer.launches() == 0 {
        writer.abandon();
    }
    writer.release()
}

impl State {
    fn choose(
        &mut self,
        shared: &SharedMemory,
        kernel: &Kernel,
        device: Option<u32>,
        shape: Shape,
    ) -> Result<Choice> {
        let choice = self.choices.choose(&self.settings, shared.counters(), kernel, device, shape);
        let choice = choice.ok_or_else(|| Error::invalid("the program launches more kernels than can be counted; record a smaller part of it"))?;
        Ok(if self.has_stopped {
            Choice { record: false, ask_again_at: u64::MAX, ..choice }
        } else {
            choice
        })
    }

    fn keep_going<T>(&mut self, result: Result<T>) -> Option<T> {
        result
            .map_err(|error| {
                self.has_stopped |= error.kind() == ErrorKind::Recording;
                self.problems.add_error(error);
            })
            .ok()
    }

    fn store_input(
        &mut self,
        conversation: &mut Conversation<'_>,
        launch: Launch,
        process: Pid,
    ) -> Result<Option<usize>> {
        let (kernel, written) = (launch.kernel.clone(), self.writer.bytes_written());
        // Foreign memory may be shared, and so be written through other mappings.
        let is_private = launch.allocations.iter().all(|it| !it.is_foreign);
        let host = (launch.thread.is_some() && is_private).then_some(process);
        let (shape, catalogue) =
            (launch.shape, self.catalogues.entry((process, launch.device)).or_default());
        let snapshot = LaunchState::plan(launch, &self.images)?;
        if snapshot.allocated_bytes() > self.settings.memory_size {
            self.problems.add_too_large(&kernel.symbol, snapshot.allocated_bytes());
            return Ok(None);
        }
        let mappings = self.mappings.for_launch(process, &kernel, conversation)?;
        let draft = snapshot.into_draft(
            &mut self.writer,
            &mut self.images,
            catalogue,
            mappings,
            conversation,
        )?;
        let begun =
            self.writer.publish_input(draft, &mut self.changes.source(conversation, host))?;
        let launch = begun.launch;

        self.incomplete.extend(self.settings.save_output.then_some(launch));
        if let Some(summary) = self.choices.kernel(&kernel) {
            summary.recorded += u64::from(!self.settings.save_output);
            summary.bytes_stored += self.writer.bytes_written() - written;
        }
        self.rows.push(ReportRow { launch, kernel: kernel.symbol.clone(), time: Duration::ZERO });
        self.running.insert(launch, Pending { begun, kernel, shape, host });
        Ok(Some(launch))
    }

    fn store_output(
        &mut self,
        conversation: &mut Conversation<'_>,
        launch: usize,
        time: Duration,
    ) -> Result<()> {
        let Some(Pending { begun, kernel, shape, host }) = self.running.remove(&launch) else {
            return Ok(());
        };
        let written = self.writer.bytes_written();
        self.rows[launch].time = time;
        let mut is_idle = false;
        if self.settings.save_output {
            is_idle = !self.writer.publish_output(
                &begun,
                Some(time),
                &mut self.changes.source(conversation, host),
            )?;
            self.incomplete.remove(&launch);
        }

        let useless = self.choices.conclude(&kernel, shape, launch, is_idle);
        if let Some(useless) = useless {
            self.writer.withdraw(useless);
            self.withdrawn.insert(useless);
        }
        if let Some(summary) = self.choices.kernel(&kernel) {
            summary.recorded += u64::from(self.settings.save_output && useless.is_none());
            let withdrawn_time = useless.map(|it| self.rows[it].time).unwrap_or_default();
            summary.time = Some(
                summary
                    .time
                    .unwrap_or_default()
                    .saturating_add(time)
                    .saturating_sub(withdrawn_time),
            );
            summary.bytes_stored += self.writer.bytes_written() - written;
        }
        Ok(())
    }
}
