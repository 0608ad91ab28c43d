//! The mock as a back end. It notes whatever a driver takes for granted and it is not given.
#![expect(unsafe_code, reason = "the back-end trait has unsafe methods, which are all safe here")]

use std::sync::MutexGuard;

use super::memory::BlockKind;
use super::stream::{Deferred, MockStream};
use super::{MockCall, MockDevice, State};
use crate::backend::{
    Backend, KernelHandle, Module, Properties, Stream, Symbols, Variable, VariableClass,
};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{AddrRange, DeviceAddr, Limits};
use crate::support::guard;
use crate::support::unreported::Unreported;

const FIRST_ADDRESS: DeviceAddr = DeviceAddr::new(1 << 32);
/// Images stay clear of where allocations land.
const FIRST_IMAGE: DeviceAddr = DeviceAddr::new(1 << 46);
const ALIGN: u64 = 256;

pub(super) struct Mock {
    device: MockDevice,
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

impl MockDevice {
    /// For a call that the log leaves out.
    pub(super) fn call<T>(
        &self,
        name: &'static str,
        body: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state();
        let result = state.count(name, false).and_then(|()| body(&mut state));
        end_call(state);
        result
    }

    /// `describe` gives the entry for the log, first without and then with the call's result.
    pub(super) fn logged<T>(
        &self,
        name: &'static str,
        describe: impl Fn(Option<&T>) -> MockCall,
        body: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state();
        let kind = describe(None).kind();
        let scripted = state
            .failing_kinds
            .iter()
            .position(|&it| it == kind)
            .map(|index| state.failing_kinds.remove(index));
        let result = state.count(name, scripted.is_some()).and_then(|()| body(&mut state));
        state.log.push(describe(result.as_ref().ok()));
        end_call(state);
        result
    }
}

/// Unlocks the mock, and goes on with the panic of a kernel that the call has run.
fn end_call(mut state: MutexGuard<'_, State>) {
    let panic = state.panic.take();
    drop(state);
    if let Some(payload) = panic {
        guard::resume_panic(payload);
    }
}

impl State {
    fn count(&mut self, name: &'static str, has_to_fail: bool) -> Result<()> {
        self.calls.push(name);
        if has_to_fail || self.failing_calls.contains(&(self.calls.len() - 1)) {
            return Err(Error::Driver {
                call: name.to_owned(),
                code: Some(999),
                message: "as scripted".to_owned(),
            });
        }
        Ok(())
    }

    fn require(&mut self, holds: bool, breach: &str) {
        if !holds {
            self.breaches.push(format!(
                "call {} ({}): {breach}",
                self.calls.len() - 1,
                self.calls.last().unwrap_or(&"")
            ));
        }
    }

    /// The lowest free range from `from` on. If it is not there, it starts at a multiple of `align`.
    fn find_room(&self, from: DeviceAddr, len: u64, align: u64) -> Option<AddrRange> {
        let mut range = AddrRange::new(from, len)?;
        let mut obstacles: Vec<_> =
            self.memory.live().map(|(range, _)| range).chain(self.taken.iter().copied()).collect();
        obstacles.sort();
        for obstacle in obstacles {
            if obstacle.overlaps(range) {
                range = AddrRange::new(
                    DeviceAddr::new(obstacle.end().get().checked_next_multiple_of(align)?),
                    len,
                )?;
            }
        }
        Some(range)
    }

    fn acquire(
        &mut self,
        source: BlockKind,
        range: Option<AddrRange>,
        len: u64,
    ) -> Result<AddrRange> {
        self.require(len > 0, "the size is 0");
        let used: u64 = self
            .memory
            .live()
            .filter(|&(_, source)| source != BlockKind::Image)
            .map(|(range, _)| range.len())
            .sum();
        let range = range
            .filter(|_| source == BlockKind::Image || used.saturating_add(len) <= self.memory_size);
        let range = range.ok_or_else(|| Error::OutOfMemory {
            device: "mock".to_owned(),
            requested: len,
            total: self.memory_size,
        })?;
        self.memory.add(range, source);
        Ok(range)
    }

    #[expect(clippy::unnecessary_wraps, reason = "it is the whole body of several calls")]
    fn release(&mut self, source: BlockKind, range: AddrRange) -> Result<()> {
        self.require(
            self.streams.iter().all(|it| it.queued_commands() == 0),
            "work is still queued",
        );
        let was_live = self.memory.remove(range, source);
        self.require(was_live, "the release matches no acquisition");
        Ok(())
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
                state.acquire(BlockKind::Allocation, state.find_room(from, len, ALIGN), len)
            },
        )
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        self.device.logged(
            "free",
            |_| MockCall::Free { addr: range.start(), len: range.len() },
            |state| state.release(BlockKind::Allocation, range),
        )
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        self.device.logged(
            "va_map",
            |range| MockCall::VaMap { hint, len, granted: range.copied().map(AddrRange::start) },
            |state| {
                let granularity = self.properties.va_granularity.unwrap_or(1);
                let is_aligned = (len | hint.unwrap_or_default().get()).is_multiple_of(granularity);
                state.require(
                    self.properties.va_granularity.is_some() && is_aligned,
                    "the device cannot map this",
                );
                let at_hint = hint.and_then(|hint| {
                    state.find_room(hint, len, granularity).filter(|range| range.start() == hint)
                });
                state.acquire(
                    BlockKind::Mapping,
                    at_hint.or_else(|| state.find_room(FIRST_ADDRESS, len, granularity)),
                    len,
                )
            },
        )
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        self.device.logged(
            "va_unmap",
            |_| MockCall::VaUnmap { addr: range.start(), len: range.len() },
            |state| state.release(BlockKind::Mapping, range),
        )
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
                let extent = state.acquire(
                    BlockKind::Image,
                    state.find_room(FIRST_IMAGE, len, ALIGN),
                    len,
                )?;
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
            state.streams.push(MockStream::default());
            let index = state.streams.len() - 1;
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

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        self.0.logged(
            "unload",
            |_| MockCall::Unload,
            |state| state.release(BlockKind::Image, self.1),
        )
    }
}
