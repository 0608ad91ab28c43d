//! Messages over the socket between a parent and its worker.
//!
//! A frame is two little-endian 64-bit lengths, that much JSON, and that many raw bytes. A frame
//! without JSON is from a dying worker: its bytes are the faulting address, or a word of zeros and a place in the image's code.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::DeviceAddr;
use crate::support::bytes;

/// How many places in its image's code a dying worker sends. A panic passes through some twenty functions of Rust's own.
pub(super) const MAX_FAULTING_FRAMES: usize = 64;

pub(super) enum Frame<T> {
    Message(T, Vec<u8>),
    Fault(DeviceAddr),
    /// An offset from the start of the image.
    FaultingCode(u64),
}

/// Made without allocating, so that a signal handler can.
pub(super) fn fault_frame(addr: u64) -> [[u8; 8]; 3] {
    [0, 8, addr].map(u64::to_le_bytes)
}

pub(super) fn faulting_code_frame(offset: u64) -> [[u8; 8]; 4] {
    [0, 16, 0, offset].map(u64::to_le_bytes)
}

#[derive(Debug)]
pub(super) struct Channel {
    pub(super) socket: UnixStream,
    /// Becomes readable when the peer's process ends. The socket may not tell, if a kernel forked.
    pub(super) peer: Option<OwnedFd>,
}

impl Channel {
    pub(super) fn send(&self, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let lengths = [json.len(), payload.len()].map(|len| (len as u64).to_le_bytes());
        for mut rest in [lengths.as_flattened(), &json, payload] {
            while !rest.is_empty() {
                // A dead peer must be an error even in a program that lets SIGPIPE kill it.
                let sent = rustix::io::retry_on_intr(|| {
                    rustix::net::send(&self.socket, rest, SendFlags::NOSIGNAL)
                })?;
                rest = &rest[sent..];
            }
        }
        Ok(())
    }

    /// Fails with `TimedOut` at the deadline, and with `InvalidData` if the frame is not a `T`.
    pub(super) fn receive<T: DeserializeOwned>(
        &self,
        deadline: Option<Instant>,
    ) -> io::Result<Frame<T>> {
        let mut socket = WithDeadline { channel: self, deadline };
        let mut lengths = [[0; 8]; 2];
        socket.read_exact(lengths.as_flattened_mut())?;
        let [json_len, payload_len] = lengths.map(u64::from_le_bytes);
        let (json, payload) = (socket.read_vec(json_len)?, socket.read_vec(payload_len)?);
        if json.is_empty() && payload.len() == 8 {
            return Ok(Frame::Fault(DeviceAddr::new(bytes::word(&payload))));
        } else if json.is_empty() && payload.len() == 16 {
            return Ok(Frame::FaultingCode(bytes::word(&payload[8..])));
        }
        let message = serde_json::from_slice(&json)
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        Ok(Frame::Message(message, payload))
    }
}

struct WithDeadline<'a> {
    channel: &'a Channel,
    deadline: Option<Instant>,
}

impl WithDeadline<'_> {
    /// Grows only as bytes arrive: a kernel may have scribbled over the length.
    fn read_vec(&mut self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.take(len).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

impl Read for WithDeadline<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let Channel { socket, peer } = self.channel;
        let left = self.deadline.and_then(|deadline| {
            deadline.saturating_duration_since(Instant::now()).try_into().ok()
        });
        let watched = [Some(socket.as_fd()), peer.as_ref().map(AsFd::as_fd)];
        let mut watched: Vec<_> = watched
            .into_iter()
            .flatten()
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        match rustix::event::poll(&mut watched, left.as_ref())? {
            0 => Err(ErrorKind::TimedOut.into()),
            _ if watched[0].revents().is_empty() => Ok(0),
            _ => (&*socket).read(to),
        }
    }
}
