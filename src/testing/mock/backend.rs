//! The mock as a back end. It notes whatever a driver takes for granted and it is not given.
#![expect(unsafe_code, reason = "the back-end trait has unsafe methods, which are all safe here")]

use super::ledger::BlockKind;
use super::memory::Origin;
use super::queues::MockQueue;
use super::stream::Deferred;
use super::{MockCall, MockDevice, State};
use crate::backend::{
    Backend, KernelHandle, Module, Properties, Stream, Symbols, Variable, VariableClass,
    VirtualMemory,
};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{AddrRange, DeviceAddr, Limits};
use crate::support::unreported::Unreported;

const FIRST_ADDRESS: DeviceAddr = DeviceAddr::new(1 << 32);
/// Images stay clear of where allocations land.
const FIRST_IMAGE: DeviceAddr = DeviceAddr::new(1 << 46);
const ALIGN: u64 = 256;

pub(super) struct Mock {
    pub(super) device: MockDevice,
    properties: Properties,
    unreported: Unreported,
}

impl Mock {
    pub(super) fn new(mock: MockDevice, state: &State) -> Self {
        let properties = Properties {
            name: "mock".to_owned(),
            description: "a scripted device that defers its work".to_owned(),
            index: 0,
            image_kind: ImageKind::Unknown,
            total_memory: state.memory_size,
            va_granularity: state.granularity,
            limits: Limits::unbounded(48 << 10),
            gpu: None,
        };
        Self { device: mock, properties, unreported: state.unreported.clone() }
    }
}

impl Mock {
    /// Free pages at `hint`, or else the lowest.
    pub(super) fn find_pages(
        &self,
        state: &mut State,
        hint: Option<DeviceAddr>,
        len: u64,
    ) -> Option<AddrRange> {
        let granularity = self.properties.va_granularity.unwrap_or(1);
        let is_aligned = (len | hint.unwrap_or_default().get()).is_multiple_of(granularity);
        state.require(
            self.properties.va_granularity.is_some() && is_aligned,
            "the device cannot map this",
        );
        let at_hint = hint.and_then(|hint| state.addresses.room_at(hint, len));
        at_hint.or_else(|| state.addresses.find_room(FIRST_ADDRESS, len, granularity))
    }
}

impl MockDevice {
    /// For a call that releases a block. If it fails, this crate never tries again, so the block is no leak of the user's.
    pub(super) fn release(
        &self,
        name: &'static str,
        call: &MockCall,
        kind: BlockKind,
        range: AddrRange,
    ) -> Result<()> {
        let release = |state: &mut State| {
            state.release(kind, range);
            Ok(())
        };
        let released = self.logged(name, |_| call.clone(), release);
        released.inspect_err(|_| self.state().ledger.abandon(range.start()))
    }
}

impl BlockKind {
    /// What its memory is a part of, if it has any.
    fn origin(self, start: DeviceAddr) -> Option<Origin> {
        match self {
            Self::Allocation => Some(Origin::Allocation(start)),
            Self::Mapping => Some(Origin::Mapping),
            Self::Image => Some(Origin::Image(start)),
            Self::Reservation => None,
        }
    }

    /// Whether its length counts against the device's memory.
    fn is_charged(self) -> bool {
        matches!(self, Self::Allocation | Self::Mapping)
    }
}

impl State {
    pub(super) fn no_room(&self, requested: u64) -> Error {
        Error::OutOfMemory { device: "mock".to_owned(), requested, total: self.memory_size }
    }

    pub(super) fn charge(&mut self, len: u64) -> Result<()> {
        if self.ledger.charge(len, self.memory_size) { Ok(()) } else { Err(self.no_room(len)) }
    }

    /// `range` is the room that has been found for `len` bytes.
    pub(super) fn acquire(
        &mut self,
        kind: BlockKind,
        range: Option<AddrRange>,
        len: u64,
    ) -> Result<AddrRange> {
        let range = range.ok_or_else(|| self.no_room(len))?;
        if kind.is_charged() {
            self.charge(len)?;
        }
        self.addresses.take(range);
        self.ledger.add(range, kind);
        if let Some(origin) = kind.origin(range.start()) {
            self.memory.add(range, origin, None);
        }
        Ok(range)
    }

    /// Work that still needs the memory shows as a fault once it runs.
    fn release(&mut self, kind: BlockKind, range: AddrRange) {
        if !self.ledger.remove(range, kind) {
            return self.require(false, "the release matches no acquisition");
        }
        match kind.origin(range.start()) {
            Some(origin) => drop(self.memory.remove(range, origin)),
            None => self.require(self.memory.live_in(range) == 0, "pages are still mapped"),
        }
        if kind.is_charged() {
            self.ledger.refund(range.len());
        }
        self.races.forget(range);
        self.addresses.give_back(range);
    }
}

impl Backend for Mock {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, len: u64) -> Result<AddrRange> {
        self.device.logged(
            "allocate",
            |range| MockCall::Allocate { len, granted: range.copied().map(AddrRange::start) },
            |state| {
                let from = state.landings.pop_front().unwrap_or(FIRST_ADDRESS);
                let range = state.addresses.find_room(from, len, ALIGN);
                state.acquire(BlockKind::Allocation, range, len)
            },
        )
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        let call = MockCall::Free { addr: range.start(), len: range.len() };
        self.device.release("free", &call, BlockKind::Allocation, range)
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        self.device.logged(
            "va_map",
            |range| MockCall::VaMap { hint, len, granted: range.copied().map(AddrRange::start) },
            |state| {
                let range = self.find_pages(state, hint, len);
                state.acquire(BlockKind::Mapping, range, len)
            },
        )
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        let call = MockCall::VaUnmap { addr: range.start(), len: range.len() };
        self.device.release("va_unmap", &call, BlockKind::Mapping, range)
    }

    fn virtual_memory(&self) -> Result<Option<&dyn VirtualMemory>> {
        Ok(self.properties.va_granularity.is_some().then_some(self))
    }

    fn note_leak(&self, addr: DeviceAddr) {
        self.device.state().ledger.abandon(addr);
    }

    unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        self.device.call("zero", |state| state.memory.fill(range, &[0]))
    }

    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        self.device.logged(
            "read",
            |_| MockCall::Read { addr: from.start(), len: from.len() },
            |state| {
                state.require(!to.is_empty(), "the size is 0");
                state.memory.read_bytes(from.start(), to)
            },
        )
    }

    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        self.device.logged(
            "write",
            |_| MockCall::Write { addr: to.start(), len: to.len() },
            |state| {
                state.require(!from.is_empty(), "the size is 0");
                state.memory.fill(to, from)
            },
        )
    }

    unsafe fn load(&self, _image: &[u8]) -> Result<(Box<dyn Module>, Symbols)> {
        self.device.logged(
            "load",
            |_| MockCall::Load,
            |state| {
                let len = ALIGN
                    + state
                        .globals
                        .iter()
                        .map(|(_, size)| size.next_multiple_of(ALIGN))
                        .sum::<u64>();
                let room = state.addresses.find_room(FIRST_IMAGE, len, ALIGN);
                let extent = state.acquire(BlockKind::Image, room, len)?;
                state.memory.fill(extent, &[0])?;
                let mut symbols = Symbols {
                    kernels: state.kernels.iter().map(|(name, _)| name.clone()).collect(),
                    extent: Some(extent),
                    ..Symbols::default()
                };
                let mut offset = 0;
                for (name, size) in &state.globals {
                    symbols.variables.push(Variable {
                        name: name.clone(),
                        range: extent.try_slice(offset, *size)?,
                        class: VariableClass::State,
                    });
                    offset += size.next_multiple_of(ALIGN);
                }
                Ok((Box::new(LoadedImage(self.device.clone(), extent)) as Box<dyn Module>, symbols))
            },
        )
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        self.device.call("create_stream", |state| {
            state.queues.all.push(MockQueue::default());
            let index = state.queues.all.len() - 1;
            Ok(Box::new(Deferred { mock: self.device.clone(), index }) as Box<dyn Stream>)
        })
    }

    fn synchronize(&self) -> Result<()> {
        self.device.call("synchronize", |state| self.device.drain_all(state))
    }

    fn unreported(&self) -> Unreported {
        self.unreported.clone()
    }
}

struct LoadedImage(MockDevice, AddrRange);

impl Module for LoadedImage {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        self.0.call("kernel", |state| {
            let index = state.kernels.iter().position(|(other, _)| other == name);
            index
                .map(KernelHandle::new)
                .ok_or_else(|| Error::bad_image(format!("it has no kernel `{name}`")))
        })
    }

    fn note_leak(&self) {
        self.0.state().ledger.abandon(self.1.start());
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        self.0.release("unload", &MockCall::Unload, BlockKind::Image, self.1)
    }
}
