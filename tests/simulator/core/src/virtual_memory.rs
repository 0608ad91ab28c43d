//! Reserving addresses and putting memory behind them, in the one order that is allowed.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::control::Hints;
use crate::memory::{GPU_PAGE, Kind, PAGE, alias, engine, map_pages, map_shared, unmap_pages};
use crate::{
    Handle, INVALID_VALUE, OUT_OF_MEMORY, Outcome, device, is_hip, require, state, violation,
};

/// `CUmemAllocationProp`, which HIP has had in this layout since 5.4.
#[derive(Debug)]
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    windows_metadata: usize,
    flags: u32,
}

/// `CUmemAccessDesc`
#[derive(Debug)]
#[repr(C)]
pub struct Access {
    location: Location,
    flags: u32,
}

#[derive(Debug)]
#[repr(C)]
struct Location {
    kind: u32,
    device: c_int,
}

impl Location {
    fn device(&self) -> Outcome<usize> {
        require(self.kind == 1, "a location is not a device")?;
        device::check(self.device)
    }
}

impl Properties {
    fn is_on_host(&self) -> bool {
        const HOST_NUMA: u32 = 3;
        !is_hip() && self.location.kind == HOST_NUMA
    }

    fn device(&self) -> Outcome<usize> {
        let is_plain =
            (self.kind, self.handle_types, self.windows_metadata, self.flags) == (1, 0, 0, 0);
        require(is_plain, "an allocation's properties are not those of plain pinned memory")?;
        if !self.is_on_host() {
            return self.location.device();
        }
        require(self.location.device == 0, "the host has no such node")?;
        if state().settings.maps_host_memory { device::current() } else { Err(INVALID_VALUE) }
    }
}

#[derive(Clone, Copy)]
struct Physical {
    len: usize,
    device: usize,
    is_on_host: bool,
    /// A shared mapping, which keeps the content while the memory is not mapped.
    home: usize,
    mappings: usize,
    has_been_mapped: bool,
}

#[derive(Default)]
pub(crate) struct Tables {
    /// By address, the length that was asked for and the one that is taken up.
    reservations: BTreeMap<usize, (usize, usize)>,
    physical: BTreeMap<Handle, Physical>,
    /// Handles by address.
    mappings: BTreeMap<usize, Handle>,
}

impl Tables {
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.reservations.len(), self.physical.len())
    }

    /// The bytes of a device's that are taken and not mapped.
    pub(crate) fn unmapped(&self, device: usize) -> usize {
        let on_device = self.physical.values().filter(|it| it.device == device && !it.is_on_host);
        on_device.filter(|it| it.mappings == 0).map(|it| it.len).sum()
    }
}

fn minimum() -> usize {
    if is_hip() { PAGE } else { GPU_PAGE }
}

fn require_support() -> Outcome {
    let works =
        device::has_virtual_memory() != 0 && !(is_hip() && device::hip_version() < 60_100_000);
    require(works, "virtual memory is used where it is not supported")?;
    device::current().map(drop)
}

fn require_granular(numbers: &[usize]) -> Outcome {
    require(
        numbers.iter().all(|number| number.is_multiple_of(minimum())),
        "an address or a size is no multiple of the granularity",
    )
}

/// The minimum granularity, which is also the recommended one.
pub fn granularity(properties: &Properties, option: u32) -> Outcome<usize> {
    require_support()?;
    require(option <= 1, "unknown granularity option")?;
    properties.device().map(|_| minimum())
}

/// Reserves addresses, at the hint if that is free and the settings allow it.
pub fn reserve(len: usize, alignment: usize, hint: usize, flags: u64) -> Outcome<usize> {
    require_support()?;
    require(
        len > 0 && flags == 0 && (alignment == 0 || alignment.is_power_of_two()),
        "a reservation's size, flags or alignment are wrong",
    )?;
    require_granular(&[len, hint])?;
    // ROCm goes on to any address, whatever is wrong with the hint.
    if hint >= 1 << 48 && !is_hip() {
        return Err(INVALID_VALUE);
    }
    let mut state = state();
    let Hints { limit, unit, margin } = state.settings.hints;
    let (taken, alignment) = (len.next_multiple_of(unit), alignment.max(minimum()).max(unit));
    let keep = |start: usize, total: usize, addr: usize| {
        unmap_pages(start, addr - start);
        unmap_pages(addr + taken, start + total - addr - taken);
        addr
    };
    let hinted = (hint > margin && hint < limit && hint.is_multiple_of(unit))
        .then(|| map_pages(hint - margin, taken + 2 * margin, libc::MAP_FIXED_NOREPLACE))
        .flatten();
    let addr = if let Some(start) = hinted {
        keep(start, taken + 2 * margin, hint)
    } else {
        let start = map_pages(0, taken + alignment, 0).ok_or(OUT_OF_MEMORY)?;
        keep(start, taken + alignment, start.next_multiple_of(alignment))
    };
    state.virtual_memory.reservations.insert(addr, (len, taken));
    Ok(addr)
}

/// Frees exactly one reservation, in which nothing is mapped.
pub fn unreserve(addr: usize, len: usize) -> Outcome {
    require_support()?;
    let tables = &mut state().virtual_memory;
    let reserved = tables.reservations.get(&addr).filter(|&&(asked, _)| asked == len);
    let &(_, taken) = reserved
        .ok_or_else(|| violation(INVALID_VALUE, "what was freed is not exactly a reservation"))?;
    require(
        tables.mappings.range(addr..addr + len).next().is_none(),
        "a reservation was freed while it was mapped",
    )?;
    tables.reservations.remove(&addr);
    unmap_pages(addr, taken);
    Ok(())
}

/// Creates physical memory.
pub fn create(len: usize, properties: &Properties, flags: u64) -> Outcome<Handle> {
    require_support()?;
    require(len > 0 && flags == 0, "an allocation's size or flags are wrong")?;
    require_granular(&[len])?;
    let device = properties.device()?;
    let mut state = state();
    if !properties.is_on_host() {
        state.check_room(device, len)?;
    }
    let handle = state.new_handle();
    let (is_on_host, home) = (properties.is_on_host(), map_shared(len).ok_or(OUT_OF_MEMORY)?);
    let physical = Physical { len, device, is_on_host, home, mappings: 0, has_been_mapped: false };
    state.virtual_memory.physical.insert(handle, physical);
    Ok(handle)
}

/// Releases physical memory. CUDA allows that while it is mapped, and ROCm has bugs with it.
pub fn release(handle: Handle) -> Outcome {
    require_support()?;
    let tables = &mut state().virtual_memory;
    let physical = tables
        .physical
        .remove(&handle)
        .ok_or_else(|| violation(INVALID_VALUE, "what was released is no physical allocation"))?;
    unmap_pages(physical.home, physical.len);
    require(!is_hip() || physical.mappings == 0, "memory was released while it was mapped")
}

/// Maps all of a physical allocation into reserved addresses.
pub fn map(addr: usize, len: usize, offset: usize, handle: Handle, flags: u64) -> Outcome {
    require_support()?;
    require_granular(&[addr, len])?;
    let mut state = state();
    let tables = &state.virtual_memory;
    let physical = tables.physical.get(&handle).filter(|it| (it.len, offset, flags) == (len, 0, 0));
    let &Physical { device, is_on_host, home, has_been_mapped, .. } =
        physical.ok_or_else(|| {
            violation(INVALID_VALUE, "what was mapped is not all of a physical allocation")
        })?;
    let is_reserved = tables
        .reservations
        .range(..=addr)
        .next_back()
        .is_some_and(|(start, (size, _))| addr + len <= start + size);
    let is_free = state
        .blocks
        .range(..addr + len)
        .next_back()
        .is_none_or(|(start, block)| start + block.len <= addr);
    require(is_reserved && is_free, "the addresses of a mapping are not reserved and unmapped")?;
    // HIP reports success all the same.
    if state.settings.maps_fail {
        return if is_hip() { Ok(()) } else { Err(OUT_OF_MEMORY) };
    }
    state.virtual_memory.mappings.insert(addr, handle);
    state.virtual_memory.physical.entry(handle).and_modify(|it| {
        it.mappings += 1;
        it.has_been_mapped = true;
    });
    alias(home, addr, len);
    if !has_been_mapped {
        state.spoil(addr, len);
    }
    state.add_block(addr, len, device, Kind::Mapped { has_access: false }, is_on_host);
    Ok(())
}

/// Lets a device read and write a whole mapping.
pub fn set_access(addr: usize, len: usize, access: &Access, count: usize) -> Outcome {
    require_support()?;
    let device = access.location.device()?;
    let mut state = state();
    if state.settings.maps_fail {
        return Err(INVALID_VALUE);
    }
    let block = state.blocks.get_mut(&addr).filter(|block| {
        matches!(block.kind, Kind::Mapped { .. }) && (block.len, block.device) == (len, device)
    });
    require(access.flags == 3 && count == 1, "access is not read and write, for one device")?;
    block.map(|block| block.kind = Kind::Mapped { has_access: true }).ok_or_else(|| {
        violation(INVALID_VALUE, "access was set on what is not one of the device's mappings")
    })
}

/// Unmaps exactly one mapping. Like the real call, it does not wait for queued work.
pub fn unmap(addr: usize, len: usize) -> Outcome {
    require_support()?;
    let (_engine, mut state) = (engine(), state());
    require(
        state.virtual_memory.mappings.contains_key(&addr) && state.blocks[&addr].len == len,
        "what was unmapped is not exactly a mapping",
    )?;
    let tables = &mut state.virtual_memory;
    if let Some(physical) =
        tables.mappings.remove(&addr).and_then(|it| tables.physical.get_mut(&it))
    {
        physical.mappings -= 1;
    }
    state.blocks.remove(&addr);
    map_pages(addr, len, libc::MAP_FIXED).map(drop).ok_or(OUT_OF_MEMORY)
}
