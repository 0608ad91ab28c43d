//! The worker's side.
#![expect(unsafe_code, reason = "running a recording's code is what this process is for")]

use std::io::{self, ErrorKind, Write};

use serde::de::DeserializeOwned;

use super::channel::{Channel, Frame};
use super::protocol::{GREETING, Job, Request, Step};
use super::{faults, os, plugin_files};
use crate::device::{BackendKind, Device};
use crate::error::{Error, Result};
use crate::recording::Recording;
use crate::replay::{Carried, Replay, spans};

pub(super) fn serve_and_exit() -> ! {
    match serve() {
        Err(error) if !is_hang_up(&error) => {
            // If standard error is closed too, nobody is left to tell.
            writeln!(io::stderr(), "cannot act as an offload-rr worker: {error}").ok();
            os::exit_now(1)
        }
        _ => os::exit_now(0),
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
    )
}

fn serve() -> io::Result<()> {
    let channel = Channel { socket: os::take_socket()?, peer: None };
    channel.send(&GREETING, &[])?;
    let (job, image) = receive(&channel)?;
    let mut recording = None;
    let mut replay = match start(job, &image, &mut recording) {
        Ok(replay) => replay,
        Err(error) => return channel.send(&Err::<(), Error>(error), &[]),
    };
    // Only now, because a thread's stack might have landed on the recorded addresses.
    os::exit_with_parent(&channel.socket)?;
    faults::report(&channel.socket)?;
    os::unbuffer_c_output();
    channel.send(&Ok::<(), Error>(()), &[])?;
    loop {
        let (request, payload) = receive(&channel)?;
        match request {
            Request::Step(step) => answer(&channel, &mut replay, step, &payload)?,
            Request::MoveTo(next) => {
                let moved = next
                    .read(&payload, &mut recording)
                    .and_then(|next| replay.move_to(next))
                    .ok()
                    .flatten();
                // After a failure, the parent starts a fresh worker, which reports the cause if it meets it too.
                channel.send(&Ok::<bool, Error>(moved.is_some()), &[])?;
                let Some(moved) = moved else { return Ok(()) };
                replay = moved;
            }
        }
    }
}

pub(super) fn start(job: Job, image: &[u8], recording: &mut Option<Recording>) -> Result<Replay> {
    let launch = job.launch.read(image, recording)?;
    // Before a driver or a runtime is loaded.
    let reservations = match spans::reserve(&launch, job.device != BackendKind::Host.to_string()) {
        Err(Error::AddressTaken { .. }) if !job.insists_on_addresses => Vec::new(),
        reserved => reserved?,
    };
    Replay::new(&Device::open(&job.device)?, launch, &job.steps, reservations)
}

fn answer(channel: &Channel, replay: &mut Replay, step: Step, payload: &[u8]) -> io::Result<()> {
    match step {
        Step::Load(global_results) => {
            replay.expect_globals(global_results);
            // SAFETY: it is not known to be, which is why this is a process of its own. Nothing here
            // is shared with the parent, and the parent trusts nothing that comes back.
            let loaded = plugin_files::while_loading(|| unsafe { replay.load() });
            if let Some(a) = replay.host_image() {
                faults::set_image(a);
            }
            channel.send(&loaded.map(|()| (replay.notes(), replay.placements())), &[])
        }
        Step::Restore => channel.send(&replay.restore().map(|()| replay.moved_pointers()), &[]),
        Step::EvictInput => channel.send(&replay.evict_input(), &[]),
        Step::SetConditions(conditions) => channel.send(&replay.set_conditions(conditions), &[]),
        Step::CarryIn { boundary } => channel
            .send(&Carried::unpack(boundary, payload).and_then(|it| replay.carry_in(&it)), &[]),
        Step::CarryOut { exact_bytes } => match replay.carry_out(exact_bytes) {
            Ok((carried, ranges)) => {
                let (boundary, payload) = carried.pack();
                let ranges: Vec<_> = ranges.iter().map(|it| (it.start(), it.len())).collect();
                channel.send(&Ok::<_, Error>((boundary, ranges)), &payload)
            }
            Err(error) => channel.send(&Err::<(), Error>(error), &[]),
        },
        Step::Run => {
            // SAFETY: nobody vouches for the kernel either, and whatever it breaks is in this process.
            let time = unsafe { replay.run() };
            channel.send(&time.map(|time| (time, replay.moved_pointers())), &[])
        }
        Step::RunAndSave(path) => {
            // SAFETY: nobody vouches for the kernel, and whatever it breaks is in this process.
            let time = unsafe { replay.run_and_save(path) };
            channel.send(&time.map(|time| (time, replay.moved_pointers())), &[])
        }
        Step::Observe => channel.send(&replay.observe(), &[]),
        Step::GlobalResults => channel.send(&replay.global_results(), &[]),
        Step::Read { at, len } => match replay.read_resolved(&at, len) {
            Ok(bytes) => channel.send(&Ok::<(), Error>(()), &bytes),
            Err(error) => channel.send(&Err::<(), Error>(error), &[]),
        },
        Step::Write { at } => channel.send(&replay.write_resolved(&at, payload), &[]),
        Step::Change(changes) => channel.send(&replay.change(changes), &[]),
        Step::SetTolerances(tolerances) => channel.send(&replay.set_tolerances(&tolerances), &[]),
    }
}

fn receive<T: DeserializeOwned>(channel: &Channel) -> io::Result<(T, Vec<u8>)> {
    match channel.receive(None)? {
        Frame::Message(message, payload) => Ok((message, payload)),
        Frame::Fault(_) | Frame::FaultingCode(_) => Err(ErrorKind::InvalidData.into()),
    }
}
