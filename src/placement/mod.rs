//! Getting device memory for a range of addresses, by the first step that works.
//!
//! A recorded kernel's pointers are only right at their recorded addresses. [`Device::place`] maps those if it can. If not,
//! it can ask the device's allocator for memory that happens to cover them, or take memory elsewhere. Its guard, [`PlacedMemory`], knows which
//! [step](crate::model::PlacementStep) worked, and releases the memory in the matching way. A step that gives up leaks nothing.

mod guard;
mod pinned;
mod report;
mod reuse;
mod together;

pub use guard::PlacedMemory;
pub use report::Placement;
pub(crate) use report::Steps;
pub(crate) use together::Home;

use crate::device::{Block, Device, Memory, Residence};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, PlacementStep};

/// Relocation moves by a multiple of this, so that all that was aligned stays so.
const RELOCATION_ALIGN: u64 = 4096;

/// How often relocation asks again when an allocation lands on recorded addresses.
const RELOCATION_ATTEMPTS: usize = 16;

const ADDRESSES_TAKEN: &str = "the addresses are in use, or the driver gave others";

/// Memory that stands for a range of addresses, and that goes when this does.
#[derive(Debug)]
pub(crate) struct PlacedBlock {
    pub(crate) block: Block,
    /// The part of the block that stands for the range.
    pub(crate) content: Memory,
    pub(crate) report: Placement,
}

/// A block and the address in it for the start of the range, or why a step cannot give one. A driver
/// that fails is no such reason, but an error.
type Attempt = Result<(Block, DeviceAddr), String>;

impl PlacedBlock {
    /// Memory for `wanted`. If it is relocated, it overlaps none of `recorded`.
    pub(crate) fn at(
        device: &Device,
        wanted: AddrRange,
        steps: &Steps,
        recorded: &[AddrRange],
    ) -> Result<Self> {
        Self::by_first_of(steps, wanted, |step| match step {
            PlacementStep::VaMap => map(Residence::Device, device, wanted),
            PlacementStep::Heuristic => allocate_over(device, wanted),
            PlacementStep::Relocate => {
                allocate_apart(wanted, recorded, |len| Block::allocate(device, len))
            }
        })
    }

    /// Memory of the size of `preferred`, for which any address will do.
    pub(crate) fn anywhere(device: &Device, preferred: AddrRange, steps: &Steps) -> Result<Self> {
        let mut placed = Self::by_first_of(steps, preferred, |step| {
            let block = match step {
                PlacementStep::VaMap if !device.is_va_supported() => {
                    return Ok(Err(cannot_map(device)));
                }
                PlacementStep::VaMap => {
                    Block::map(device, Some(preferred.start()), preferred.len())?
                }
                PlacementStep::Heuristic => Block::allocate(device, preferred.len())?,
                PlacementStep::Relocate => return Ok(Err("it is for replays only".to_owned())),
            };
            let start = block.memory().addr();
            Ok(Ok((block, start)))
        })?;
        placed.report.offset = 0;
        Ok(placed)
    }

    fn by_first_of(
        steps: &Steps,
        wanted: AddrRange,
        mut attempt: impl FnMut(PlacementStep) -> Result<Attempt>,
    ) -> Result<Self> {
        let mut failures = Vec::new();
        for &step in steps.allowed() {
            match attempt(step)? {
                Ok((block, start)) => {
                    let granted = block.memory();
                    let padding = start.get() - granted.addr().get();
                    let report = Placement {
                        step,
                        residence: Residence::Device,
                        asked: (wanted.start(), wanted.len()),
                        granted: (granted.addr(), granted.len()),
                        padding,
                        offset: i128::from(start.get()) - i128::from(wanted.start().get()),
                        failures,
                    };
                    return Ok(Self {
                        content: granted.slice(padding, wanted.len())?,
                        block,
                        report,
                    });
                }
                Err(reason) => failures.push((step, reason)),
            }
        }
        Err(Error::NotPlaced { addr: wanted.start(), len: wanted.len(), failures })
    }
}

fn cannot_map(device: &Device) -> String {
    format!("{} cannot map addresses", device.name())
}

fn map(residence: Residence, device: &Device, wanted: AddrRange) -> Result<Attempt> {
    let Some(granularity) = device.va_granularity() else { return Ok(Err(cannot_map(device))) };
    let Some(pages) = wanted.round_out(granularity) else {
        return Ok(Err("its last page is outside the address space".to_owned()));
    };
    match Block::map_exact_in(residence, device, pages.start(), pages.len()) {
        Err(Error::AddressTaken { .. }) => Ok(Err(ADDRESSES_TAKEN.to_owned())),
        mapped => Ok(Ok((mapped?, wanted.start()))),
    }
}

/// Asks for just the size of `wanted` first. If that lands below it, the next allocation is likely to
/// start at the same address, so one more is made that would reach to its end.
fn allocate_over(device: &Device, wanted: AddrRange) -> Result<Attempt> {
    let mut block = Block::allocate_for(device, wanted.len(), wanted)?;
    let first = block.memory().addr();
    if first < wanted.start() {
        block.release()?;
        let padded = wanted.end().get() - first.get();
        block = match Block::allocate_for(device, padded, wanted) {
            Ok(block) => block,
            Err(error) if is_out_of_memory(&error) => {
                return Ok(Err(format!(
                    "an allocation starts at {first}, and there is no room for the {padded} bytes from there"
                )));
            }
            Err(error) => return Err(error),
        };
    }
    let granted = block.memory().range();
    if granted.encloses(wanted) {
        return Ok(Ok((block, wanted.start())));
    }
    block.release()?;
    Ok(Err(format!("the allocation landed at {granted}")))
}

/// Each back end gives this error for its driver's status.
pub(crate) fn is_out_of_memory(error: &Error) -> bool {
    matches!(error, Error::OutOfMemory { .. })
}

/// If the two ranges overlapped, a moved pointer could not be told from one that was missed.
fn allocate_apart(
    wanted: AddrRange,
    recorded: &[AddrRange],
    allocate: impl Fn(u64) -> Result<Block>,
) -> Result<Attempt> {
    // These are kept until the end, so that each allocation lands somewhere new.
    let mut rejected = Vec::new();
    while rejected.len() < RELOCATION_ATTEMPTS {
        let block = allocate(wanted.len().saturating_add(RELOCATION_ALIGN))?;
        let granted = block.memory().range();
        if touches_any(granted, recorded) {
            rejected.push(block);
            continue;
        }
        rejected.into_iter().try_for_each(Block::release)?;
        let padding = wanted.start().get().wrapping_sub(granted.start().get()) % RELOCATION_ALIGN;
        let start = granted.try_slice(padding, wanted.len())?.start();
        return Ok(Ok((block, start)));
    }
    Ok(Err(format!("{RELOCATION_ATTEMPTS} allocations all landed on recorded addresses")))
}

/// A pointer just past the end of a range counts as one into it, so relocated memory may not touch recorded addresses either.
fn touches_any(granted: AddrRange, recorded: &[AddrRange]) -> bool {
    recorded.iter().any(|old| old.start() <= granted.end() && granted.start() <= old.end())
}
