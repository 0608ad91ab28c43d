//! Messages over the socket between a parent and its worker.
//!
//! A frame is two little-endian 64-bit lengths, that much JSON, and that many raw bytes. A frame
//! without JSON is a dying worker's last: its bytes are the faulting address.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{DeviceAddr, bytes};

pub(super) enum Frame<T> {
    Message(T, Vec<u8>),
    Fault(DeviceAddr),
}

/// Made without allocating, so that a signal handler can.
pub(super) fn fault_frame(addr: u64) -> [[u8; 8]; 3] {
    [0, 8, addr].map(u64::to_le_bytes)
}

#[derive(Debug)]
pub(super) struct Channel(pub(super) UnixStream);

impl Channel {
    pub(super) fn send(&self, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let lengths = [json.len(), payload.len()].map(|len| (len as u64).to_le_bytes());
        for mut rest in [lengths.as_flattened(), &json, payload] {
            while !rest.is_empty() {
                // A dead peer must be an error even in a program that lets SIGPIPE kill it.
                let sent = rustix::io::retry_on_intr(|| {
                    rustix::net::send(&self.0, rest, SendFlags::NOSIGNAL)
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
        let mut socket = WithDeadline { socket: &self.0, deadline };
        let mut lengths = [[0; 8]; 2];
        socket.read_exact(lengths.as_flattened_mut())?;
        let [json_len, payload_len] = lengths.map(u64::from_le_bytes);
        let (json, payload) = (socket.read_vec(json_len)?, socket.read_vec(payload_len)?);
        if json.is_empty() && payload.len() == 8 {
            return Ok(Frame::Fault(DeviceAddr::new(bytes::word(&payload))));
        }
        let message = serde_json::from_slice(&json)
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        Ok(Frame::Message(message, payload))
    }
}

struct WithDeadline<'a> {
    socket: &'a UnixStream,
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
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(ErrorKind::TimedOut.into());
        }
        self.socket.set_read_timeout(left)?;
        self.socket.read(to).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}
