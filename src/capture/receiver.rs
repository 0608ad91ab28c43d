//! Answering the program's messages.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::process::Pid;

use super::changes::Changes;
use super::choices::Choices;
use super::conversation::Conversation;
use super::copies::CopyRows;
use super::ending::Ending;
use super::histories::Histories;
use super::images::LoadedImage;
use super::mappings::MappingLists;
use super::openmp::PluginFiles;
use super::problems::{self, Cause, Problems};
use super::results::Collector;
use super::shared_memory::SharedMemory;
use super::storing::State;
use super::trace::Tracer;
use super::{Capture, Summary};
use crate::error::{Error, Result};
use crate::recording::Job;
use crate::recording::native::{self, Writer};
use crate::shared::board::Board;
use crate::shared::protocol::{Message, Welcome};
use crate::support::guard::Guard;

pub(super) struct Receiver {
    shared: SharedMemory,
    plugin_files: PluginFiles,
    copies: CopyRows,
    state: State,
}

impl Receiver {
    pub(super) fn new(settings: Capture, path: Option<&Path>) -> Result<Self> {
        let shared = SharedMemory::new()?;
        let tracer = Tracer::default();
        let state = State {
            writer: path.map(|path| open(&settings, path, &tracer)).transpose()?,
            settings,
            choices: Choices::default(),
            images: Vec::new(),
            tracer,
            histories: Histories::default(),
            running: HashMap::new(),
            incomplete: BTreeSet::new(),
            changes: Changes::default(),
            mappings: MappingLists::default(),
            catalogues: HashMap::new(),
            rows: Vec::new(),
            results: Collector::default(),
            problems: Problems::default(),
            has_runtime: false,
            has_stopped: false,
        };
        Ok(Self {
            shared,
            plugin_files: PluginFiles::default(),
            copies: CopyRows::default(),
            state,
        })
    }

    pub(super) fn board(&self) -> &Board {
        self.shared.board()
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
        let announce_watching = |state: &State| {
            let is_watching = state.changes.has_watched().into();
            self.shared.board().protects_pages.store(is_watching, Ordering::Relaxed);
        };
        match message {
            Message::Hello => {
                state.has_runtime = true;
                // After an `exec`, the process numbers its allocations anew.
                state.with_results(|results, context| results.close_log(process, context));
                state.mappings.forget(process);
                state.histories.forget(process);
                state.catalogues.retain(|&(other, _), _| other != process);
                conversation.answer(&Welcome {
                    shared_memory: self.shared.path().display().to_string(),
                    patience_ms: milliseconds(state.settings.patience),
                    hold_ms: milliseconds(state.settings.hold),
                    fixed_addresses: state.settings.fixed_addresses,
                    is_profile: state.writer.is_none(),
                    result_budget: state.settings.result_budget,
                })
            }
            Message::Choose { kernel, device, shape, origin } => {
                state.choices.add_kernel(&state.settings, &kernel, origin);
                let choice = state.choose(&self.shared, &kernel, device, shape)?;
                conversation.answer(&choice)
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
                let history = state.histories.next(
                    (process, launch.thread_id),
                    self.shared.board(),
                    &launch.accesses,
                );
                let number = state.store_input(&mut conversation, *launch, history, process);
                announce_watching(state);
                conversation.answer(&state.keep_going(number).flatten())
            }
            Message::BeforeCuda { launch, trace } => {
                state.tracer.add(trace);
                let history = state.histories.next(
                    (process, launch.thread_id),
                    self.shared.board(),
                    &launch.accesses,
                );
                let number = state.store_cuda_input(&mut conversation, *launch, history, process);
                conversation.answer(&state.keep_going(number).flatten())
            }
            Message::Withdrawn { launch, was_refused } => {
                let removed = state.withdraw(&self.shared, launch, was_refused);
                state.keep_going(removed);
                conversation.answer(&true)
            }
            Message::Parameters { image, kernel } => {
                let places = state.images.get(image).and_then(|it| it.parameters.get(&kernel));
                conversation.answer(
                    &places
                        .map(|all| all.iter().map(|it| (it.start, it.len())).collect::<Vec<_>>()),
                )
            }
            Message::After { launch, time_ns } => {
                let stored =
                    state.store_output(&mut conversation, launch, Duration::from_nanos(time_ns));
                state.keep_going(stored);
                announce_watching(state);
                conversation.answer(&true)
            }
            Message::Traced { trace } => {
                conversation.answer(&(state.writer.is_some() && state.tracer.add(trace)))
            }
            Message::Copying { copied } => conversation.answer(&self.copies.row_for(copied)),
            Message::OpenResults => conversation
                .answer(&state.with_results(|results, context| results.open_log(process, context))),
            Message::TakeResults => {
                let is_kept = state.with_results(|results, context| {
                    results.take_log(process, context, Some(&mut conversation))
                });
                conversation.answer(&is_kept.unwrap_or(false))
            }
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
        self.state.writer.map(close);
    }

    pub(super) fn finish(
        mut self,
        status: ExitStatus,
        run_time: Duration,
        left_running: Option<Pid>,
    ) -> Summary {
        let results = self.state.finish_results();
        let State {
            settings, writer, choices, rows, incomplete, mut problems, has_runtime, ..
        } = self.state;
        let board = self.shared.board();
        let mut missed = problems::explain_missed(&board.missed);
        missed.extend(left_running.map(problems::explain_left_running));
        let saw_all = missed.is_empty();
        let Some(mut writer) = writer else {
            let idle = problems::explain_no_launch(has_runtime, choices.totals(board));
            let mut problems = problems.into_errors(&settings);
            problems.extend(missed);
            problems.extend(problems::explain_untold(&board.missed));
            problems.extend(idle.filter(|_| problems.is_empty()).map(Error::not_captured));
            return Summary {
                status,
                path: PathBuf::new(),
                kernels: choices.into_summaries(board, saw_all),
                copies: self.copies.into_totals(board),
                run_time,
                problems,
            };
        };
        let path = writer.path().to_owned();
        let totals @ [.., fell_back] = choices.totals(board);
        if !choices.has_chosen && saw_all {
            problems.add_error(problems::explain_nothing_chosen(
                &settings,
                has_runtime,
                &choices,
                totals,
            ));
        }
        // Without a word from a runtime, nothing says that there was no launch.
        let is_idle = has_runtime && !choices.has_chosen && fell_back == 0 && saw_all;
        for error in missed {
            problems.add_error(error);
        }
        let kernels = choices.into_summaries(board, saw_all);
        writer.set_totals(kernels.iter().map(|it| it.total.clone()).collect());
        let ending = Ending { status, saw_all, kernels: &kernels };
        writer.set_run(ending.describe(&settings, board, results));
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
        let closed = if settings.guide.is_some() { writer.release() } else { close(writer) };
        if let Err(error) = closed.and_then(|()| reported()) {
            problems.add_error(error);
        }
        let mut problems = problems.into_errors(&settings);
        problems.extend(problems::explain_held_back(&board.missed, &settings));
        problems.extend(problems::explain_incomplete(&incomplete, &rows));
        // A rank may have other kernels than the rest.
        if settings.rank.is_none() && !rows.is_empty() {
            problems.extend(problems::explain_unused_rules(&settings, &kernels));
        }
        if rows.is_empty() && problems.is_empty() {
            let reason = "nothing was recorded: the driver refused each chosen launch, or the program ended while its data was being mapped; see the program's own messages";
            problems.push(Error::not_captured(reason));
        }
        if let Some((rank, job)) = settings.rank.zip(path.parent()).filter(|_| !problems.is_empty())
        {
            let is_failure = !(is_idle && problems.len() == 1);
            problems.extend(rank.leave_problems(job, &problems, is_failure).err());
        }
        Summary { status, path, kernels, copies: Vec::new(), run_time, problems }
    }
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn open(settings: &Capture, path: &Path, tracer: &Tracer) -> Result<Guard<Writer>> {
    let create = |path| {
        let mut writer = Writer::create(path, settings.durable, tracer.steps.clone())?;
        writer.keep_free(settings.keep_free);
        Ok(writer)
    };
    let Some(rank) = settings.rank else { return create(path) };
    // A rank's directory would hide in another recording, which may also start at the same moment.
    let (of_rank, is_taken) = (rank.path_in(path), || native::is_store(path));
    if !is_taken() {
        let mut writer = create(&of_rank)?;
        if !is_taken() {
            let job = Job::of(rank, &settings.chosen_ranks);
            job.write_to(&of_rank, settings.durable).inspect_err(|_| writer.abandon())?;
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
