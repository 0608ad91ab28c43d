//! The recorder's end of one connection, through which it reads the program's memory.

use std::collections::VecDeque;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;

use rustix::net::SendFlags;

use super::shared_memory::{SLOT_LEN, SLOTS, SharedMemory};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::native::CHUNK_LEN;
use crate::shared::protocol::{Hashes, Message, Order, Span};
use crate::shared::wire::Wire;
use crate::support::bytes::to_usize;

impl Span {
    fn of(range: AddrRange) -> Self {
        Self { addr: to_usize(range.start().get()), len: to_usize(range.len()) }
    }

    pub(super) fn range(self) -> Result<AddrRange> {
        AddrRange::new(DeviceAddr::new(self.addr as u64), self.len as u64)
            .ok_or_else(|| broken(io::ErrorKind::InvalidData.into()))
    }
}

/// Memory arrives as one stream, in the order of [`request`](Self::request). The program copies into
/// the next slots while this process hashes one.
pub(super) struct Conversation<'a> {
    socket: BufReader<&'a UnixStream>,
    shared: &'a SharedMemory,
    /// What has not been ordered yet.
    wanted: VecDeque<Span>,
    /// The number of bytes in each slot that has been ordered and not read to its end.
    ordered: VecDeque<usize>,
    /// The first of those slots, and how much of it has been read, once it is filled.
    slot: usize,
    position: Option<usize>,
    slot_len: usize,
}

impl<'a> Conversation<'a> {
    pub(super) fn open(
        socket: &'a UnixStream,
        shared: &'a SharedMemory,
    ) -> Result<(Self, Message)> {
        let mut socket = BufReader::new(socket);
        let message = Message::take(&mut socket).map_err(broken)?;
        Ok((
            Self {
                socket,
                shared,
                wanted: VecDeque::new(),
                ordered: VecDeque::new(),
                slot: 0,
                position: None,
                slot_len: SLOT_LEN,
            },
            message,
        ))
    }

    pub(super) fn request(&mut self, ranges: impl IntoIterator<Item = AddrRange>) {
        let ranges = ranges.into_iter().filter(|range| !range.is_empty());
        self.wanted.extend(ranges.map(Span::of));
    }

    /// Those of each range that the device can hash. No memory may be under way.
    pub(super) fn hash(&mut self, ranges: &[&AddrRange]) -> Result<Vec<Option<Hashes>>> {
        self.send(
            &Order::Hash { spans: ranges.iter().map(|&&it| Span::of(it)).collect() }.to_bytes(),
        )?;
        let all = <Vec<Option<Hashes>> as Wire>::take(&mut self.socket).map_err(broken)?;
        let fits = |(hashes, range): (&Option<Hashes>, &&AddrRange)| {
            hashes.as_ref().is_none_or(|it| it.len() == to_usize(range.len()).div_ceil(CHUNK_LEN))
        };
        if all.len() != ranges.len() || !all.iter().zip(ranges).all(fits) {
            return Err(broken(io::ErrorKind::InvalidData.into()));
        } else if all.iter().any(Option::is_some) {
            self.slot_len = self.shared.ring_len() / SLOTS;
        }
        Ok(all)
    }

    /// Fills `to` with the next bytes of what has been requested.
    pub(super) fn read(&mut self, mut to: &mut [u8]) -> Result<()> {
        while !to.is_empty() {
            self.order_more()?;
            let filled = *self.ordered.front().expect("only what has been requested is read");
            let position = self.position.map_or_else(|| self.wait_for_slot().map(|()| 0), Ok)?;
            let (part, rest) = to.split_at_mut(to.len().min(filled - position));
            self.shared.read(self.slot * self.slot_len + position, part);
            self.position = Some(position + part.len());
            if self.position == Some(filled) {
                self.ordered.pop_front();
                (self.slot, self.position) = ((self.slot + 1) % SLOTS, None);
            }
            to = rest;
        }
        Ok(())
    }

    /// The number that a new `userfaultfd` has in the program. No memory may have been requested yet.
    pub(super) fn share_faults(&mut self) -> Option<i32> {
        self.send(&Order::ShareFaults.to_bytes()).ok()?;
        <Option<i32> as Wire>::take(&mut self.socket).ok()?
    }

    /// Where the driver has a variable of the module that has been loaded. No memory may be under way.
    pub(super) fn locate(&mut self, variable: &str) -> Result<Option<AddrRange>> {
        self.send(&Order::Locate { variable: variable.to_owned() }.to_bytes())?;
        <Option<Span> as Wire>::take(&mut self.socket).map_err(broken)?.map(Span::range).transpose()
    }

    /// The text of the program's `/proc/self/maps`. No memory may be under way.
    pub(super) fn list_mappings(&mut self) -> Result<String> {
        self.send(&Order::ListMappings.to_bytes())?;
        String::take(&mut self.socket).map_err(broken)
    }

    /// The cubin that the program's driver makes of PTX. No memory may be under way.
    pub(super) fn compile(&mut self, text: Vec<u8>) -> Result<Option<Vec<u8>>> {
        self.send(&Order::Compile { text }.to_bytes())?;
        Wire::take(&mut self.socket).map_err(broken)
    }

    /// The cubin that the program's driver makes of what the loaded module was linked from. No memory may be under way.
    pub(super) fn link_parts(&mut self) -> Result<Option<Vec<u8>>> {
        self.send(&Order::LinkParts.to_bytes())?;
        Wire::take(&mut self.socket).map_err(broken)
    }

    /// A pointer in one of a module's variables, or null if it cannot be read.
    pub(super) fn read_pointer(&mut self, at: DeviceAddr) -> Result<DeviceAddr> {
        self.send(&Order::ReadWord { addr: to_usize(at.get()) }.to_bytes())?;
        let word = <Option<u64> as Wire>::take(&mut self.socket).map_err(broken)?;
        Ok(DeviceAddr::new(word.unwrap_or(0)))
    }

    /// Ends the conversation once the program has stopped writing to the ring, which the next one needs.
    pub(super) fn answer(mut self, answer: &impl Wire) -> Result<()> {
        for _ in usize::from(self.position.is_some())..self.ordered.len() {
            bool::take(&mut self.socket).map_err(broken)?;
        }
        self.send(&[Order::Finish.to_bytes(), answer.to_bytes()].concat())
    }

    fn order_more(&mut self) -> Result<()> {
        while self.ordered.len() < SLOTS && !self.wanted.is_empty() {
            let (mut spans, mut filled) = (Vec::new(), 0);
            while let Some(next) = self.wanted.front_mut().filter(|_| filled < self.slot_len) {
                let len = next.len.min(self.slot_len - filled);
                spans.push(Span { addr: next.addr, len });
                (next.addr, next.len, filled) = (next.addr + len, next.len - len, filled + len);
                if next.len == 0 {
                    self.wanted.pop_front();
                }
            }
            let slot = (self.slot + self.ordered.len()) % SLOTS;
            self.send(&Order::Copy { offset: slot * self.slot_len, spans }.to_bytes())?;
            self.ordered.push_back(filled);
        }
        Ok(())
    }

    fn wait_for_slot(&mut self) -> Result<()> {
        self.position = Some(0);
        if bool::take(&mut self.socket).map_err(broken)? {
            return Ok(());
        }
        Err(Error::Driver {
            call: "copying from the device".to_owned(),
            code: None,
            message:
                "the program could not read its device's memory; see any message of the runtime's, and disassociate memory before freeing it"
                    .to_owned(),
        })
    }

    fn send(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let sent = rustix::io::retry_on_intr(|| {
                rustix::net::send(self.socket.get_ref(), bytes, SendFlags::NOSIGNAL)
            });
            bytes = &bytes[sent.map_err(|errno| broken(errno.into()))?..];
        }
        Ok(())
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
fn broken(cause: io::Error) -> Error {
    Error::not_captured(format!(
        "a process of the program broke off while it was being recorded ({cause}); see whether it crashed or was killed"
    ))
}
