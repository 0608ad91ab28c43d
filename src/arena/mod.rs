//! A recorder's range of device memory, and the buffers cut from it.

mod red_zones;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::backend::{QUIET_START, next_quiet_address};
use crate::device::{Access, Block, Buffer, Device, Lease, Memory, Owner};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, ValueType};
use crate::placement::{PlacedBlock, Placement, Steps};
use crate::strategy::{Blocks, Step, Strategy};
use crate::support::guard::{self, Guard, PutOff, Resource};
use crate::support::unreported::Unreported;
use crate::support::{bytes, sync};

use red_zones::RedZones;

/// What LLVM's recorder aligns allocations to.
const MIN_ALIGN: u64 = 16;

/// One block of device memory, which goes when the arena does, whatever buffers are left.
pub(crate) struct Arena {
    block: Block,
    placement: Placement,
    ledger: Arc<Mutex<Ledger>>,
}

/// A buffer that is live in an arena.
#[derive(Clone, Debug)]
pub(crate) struct LiveBuffer {
    pub(crate) memory: Memory,
    pub(crate) name: Option<String>,
    pub(crate) element_type: ValueType,
    /// Its place among the allocations of the trace.
    number: usize,
    red_zones: Option<RedZones>,
}

impl LiveBuffer {
    /// For one that is in no arena, and so in no trace.
    pub(crate) fn foreign(memory: Memory, name: String, element_type: ValueType) -> Self {
        Self { memory, name: Some(name), element_type, number: 0, red_zones: None }
    }

    fn check_red_zones(&self, access: &Access<'_>, culprit: &str) -> Result<()> {
        let Some(zones) = &self.red_zones else { return Ok(()) };
        zones.take_first_change(access)?.map_or(Ok(()), |addr| {
            Err(Error::Overrun {
                culprit: culprit.to_owned(),
                addr,
                buffer: self.memory.addr(),
                len: self.memory.len(),
                name: self.name.clone(),
            })
        })
    }
}

/// Who is to blame for an overrun that is not found right after a launch.
pub(crate) const EARLIER_LAUNCH: &str = "a launch that was not recorded";

impl Arena {
    pub(crate) fn new(
        device: &Device,
        capacity: u64,
        steps: &Steps,
        mut strategy: Box<dyn Strategy>,
        on_step: impl Fn(Step) + Send + 'static,
    ) -> Result<Self> {
        if capacity == 0 {
            return Err(Error::invalid(
                "a recorder's arena cannot have 0 bytes; raise `memory_size`",
            ));
        }
        device.check_fits(capacity)?;
        let preferred = AddrRange::new(next_quiet_address(capacity), capacity)
            .ok_or_else(|| Error::address_taken(DeviceAddr::new(QUIET_START), capacity))?;
        let PlacedBlock { block, report: placement, .. } =
            PlacedBlock::anywhere(device, preferred, steps)?;
        let blocks = Blocks::new(&mut *strategy, capacity);
        let ledger = Ledger {
            strategy,
            has_panicked: false,
            blocks,
            live: BTreeMap::new(),
            allocations: 0,
            overrun: None,
            on_step: Box::new(on_step),
        };
        Ok(Self { block, placement, ledger: Arc::new(Mutex::new(ledger)) })
    }

    pub(crate) fn placement(&self) -> &Placement {
        &self.placement
    }

    pub(crate) fn memory(&self) -> &Memory {
        self.block.memory()
    }

    pub(crate) fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let size = bytes::size_of_array::<T>(len)?;
        if size == 0 {
            return Ok(Buffer::new(self.memory().slice(0, 0)?, None));
        }
        let device = self.memory().device();
        // Declared before the locks, so that it is dropped after them.
        let mut put_off = PutOff::default();
        let access = device.shared()?;
        let mut ledger = sync::lock(&self.ledger);
        let align = MIN_ALIGN.max(align_of::<T>() as u64);
        let offset = ledger.find_room(&mut put_off, size, align)?;
        let width = ledger.blocks.red_zone();
        let prepare = || {
            Ok((
                self.block.zeroed_part(&access, offset, size)?,
                RedZones::paint(&access, self.memory(), offset, size, width)?,
            ))
        };
        let (memory, red_zones) =
            prepare().inspect_err(|_: &Error| ledger.give_back(&mut put_off, offset, size))?;
        let number = ledger.allocations;
        ledger.allocations += 1;
        (ledger.on_step)(Step::Allocate { size, align });
        ledger.live.insert(
            offset,
            LiveBuffer {
                memory: memory.clone(),
                name: None,
                element_type: ValueType::of::<T>(),
                number,
                red_zones,
            },
        );
        let (memory, lease) = memory.sublet();
        let slot =
            LedgerEntry { lease, device: device.clone(), ledger: Arc::clone(&self.ledger), offset };
        Ok(Buffer::new(memory, Some(Box::new(Guard::new(slot)))))
    }

    /// The live buffers, by address. Under an exclusive hold, no other can take their place.
    pub(crate) fn buffers(&self, _access: &Access<'_>) -> Vec<LiveBuffer> {
        sync::lock(&self.ledger).live.values().cloned().collect()
    }

    /// Looks at every red zone of an idle device, and blames the first change on `culprit`.
    pub(crate) fn check_red_zones(&self, access: &Access<'_>, culprit: &str) -> Result<()> {
        let mut ledger = sync::lock(&self.ledger);
        let of_released_buffer = ledger.take_overrun();
        // Each is looked at, and so repainted, even after a find.
        let checks = ledger.live.values().map(|buffer| buffer.check_red_zones(access, culprit));
        checks.fold(of_released_buffer, Result::and)
    }

    pub(crate) fn release(self) -> Result<()> {
        self.block.release()
    }
}

/// The strategy, and our own record of what it has handed out.
struct Ledger {
    strategy: Box<dyn Strategy>,
    /// Whether the strategy has. Its state may then be anything, so it is not called again.
    has_panicked: bool,
    blocks: Blocks,
    live: BTreeMap<u64, LiveBuffer>,
    allocations: usize,
    /// The first one that was found as a buffer was released, until it has been reported.
    overrun: Option<Error>,
    on_step: Box<dyn Fn(Step) + Send>,
}

impl Ledger {
    /// Asks the strategy, and trusts nothing that it says.
    fn find_room(&mut self, put_off: &mut PutOff, size: u64, align: u64) -> Result<u64> {
        if size > self.blocks.capacity() {
            return self.blocks.add(None, size, align);
        }
        let answer = self.call_strategy(put_off, |it| it.allocate(size, align)).ok_or_else(|| {
            Error::invalid(
                "the allocation strategy has panicked, so this recorder cannot allocate any more; fix the strategy",
            )
        })?;
        self.blocks.add(answer, size, align)
    }

    fn give_back(&mut self, put_off: &mut PutOff, offset: u64, size: u64) {
        self.blocks.remove(offset);
        self.call_strategy(put_off, |it| it.free(offset, size));
    }

    fn take_overrun(&mut self) -> Result<()> {
        self.overrun.take().map_or(Ok(()), Err)
    }

    /// Passes on a panic of the strategy's. After one, this returns `None`.
    fn call_strategy<T>(
        &mut self,
        put_off: &mut PutOff,
        call: impl FnOnce(&mut dyn Strategy) -> T,
    ) -> Option<T> {
        if self.has_panicked {
            return None;
        }
        let answer = put_off.call(|| call(&mut *self.strategy));
        self.has_panicked = answer.is_err();
        answer.map_err(guard::resume_panic).ok()
    }
}

/// A buffer's place in the ledger.
struct LedgerEntry {
    /// It keeps a slice of the buffer from reaching the next one in its place.
    lease: Lease,
    device: Device,
    ledger: Arc<Mutex<Ledger>>,
    offset: u64,
}

impl Resource for LedgerEntry {
    const NAME: &str = "a recorder's buffer";

    fn wait_until_unused(&self) -> Result<()> {
        self.lease.end();
        self.device.drain()
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn release(self) -> Result<()> {
        // Declared before the locks, so that it is dropped after them.
        let mut put_off = PutOff::default();
        // A launch that is being recorded has listed this buffer, and may yet use it.
        let access = self.device.shared()?;
        let mut ledger = sync::lock(&self.ledger);
        let Some(buffer) = ledger.live.remove(&self.offset) else { return Ok(()) };
        (ledger.on_step)(Step::Free(buffer.number));
        let checked = buffer.check_red_zones(&access, EARLIER_LAUNCH);
        ledger.give_back(&mut put_off, self.offset, buffer.memory.len());
        match checked {
            // The arena has gone first, and nothing is left to check.
            Err(Error::Released { .. }) => Ok(()),
            // A drop has no caller to tell, and the device may have other users.
            Err(overrun @ Error::Overrun { .. }) => {
                log::error!("{overrun}");
                ledger.overrun.get_or_insert(overrun);
                Ok(())
            }
            other => other,
        }
    }
}

impl Owner for Guard<LedgerEntry> {
    fn release(self: Box<Self>) -> Result<()> {
        let ledger = Arc::clone(&self.ledger);
        Self::release(*self)?;
        sync::lock(&ledger).take_overrun()
    }

    fn set_name(&self, name: String) {
        // Inside a strategy, this thread holds the ledger already.
        if guard::check_outside_callback().is_ok()
            && let Some(buffer) = sync::lock(&self.ledger).live.get_mut(&self.offset)
        {
            buffer.name = Some(name);
        }
    }
}
