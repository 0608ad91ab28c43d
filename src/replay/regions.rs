//! The device memory of a launch's regions.

use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::kept::Kept;
use super::paint::Paint;
use super::relocation::Relocation;
use super::spans::{self, Span};
use crate::device::{Block, ChunkHashes, Device, Memory, Residence};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, PlacementStep};
use crate::os::pages::Reservation;
use crate::placement::{Home, PlacedBlock, Placement, Steps, is_out_of_memory};
use crate::recording::{Launch, Region};
use crate::verify::Overrun;

/// The memory of one launch.
#[derive(Debug, Default)]
pub(super) struct Regions {
    blocks: Vec<PlacedBlock>,
    placements: Vec<Placement>,
    /// Of each block, the regions with their surroundings.
    spans: Vec<Memory>,
    /// Each of the launch's regions as it was recorded, and its memory now.
    memory: Vec<(AddrRange, Memory)>,
    /// What lies between and right next to the regions, each part as its block's index, offset and length.
    surroundings: Vec<(usize, u64, u64)>,
    /// The pages next to the mappings, once they have been asked for, as far as they could be had.
    margins: Option<Vec<Block>>,
    /// Whether the margins have been found to hold zeros since the last run.
    are_margins_zero: AtomicBool,
    /// Each relocated range, and where it is now.
    moves: Vec<(AddrRange, DeviceAddr)>,
}

#[derive(Clone, Copy)]
struct StepsByResidence<'a> {
    for_device: &'a Steps,
    for_pinned: &'a Steps,
}

impl Regions {
    /// Places the launch's regions. Each reservation is given up just before its addresses are needed.
    pub(super) fn place(
        device: &Device,
        launch: &Launch,
        steps: &Steps,
        reservations: Vec<Reservation>,
    ) -> Result<Self> {
        let placed = Self::place_with(device, launch, steps, reservations, &[])?;
        let homes = Home::find_all(device, &launch.reservations, &placed.placements)?;
        if homes.is_empty() {
            return Ok(placed);
        }
        placed.release()?;
        Self::place_with(device, launch, steps, Vec::new(), &homes)
    }

    fn place_with(
        device: &Device,
        launch: &Launch,
        steps: &Steps,
        reservations: Vec<Reservation>,
        homes: &[Home],
    ) -> Result<Self> {
        let mut placed = Self::default();
        // A pointer to a reservation's start moves even if no page is there.
        for start in launch.reservations.iter().map(|it| it.start()) {
            let moved = homes.iter().find_map(|home| home.translate(start));
            placed.moves.extend(moved.map(|addr| (AddrRange::between(start..start), addr)));
        }
        let for_all = StepsByResidence { for_device: steps, for_pinned: steps };
        let spans = spans::on(device, launch);
        // These come first, so that no other memory lands on their addresses.
        let at_home = |span: &Span| homes.iter().find_map(|home| home.place(device, span.range));
        let kept = Kept::of(spans.iter().filter_map(at_home).collect::<Result<_>>()?);
        match placed.add(device, launch, &spans, for_all, reservations, kept) {
            // One range's padding may have taken the room of the next.
            Err(error)
                if is_out_of_memory(&error)
                    && placed
                        .placements
                        .iter()
                        .any(|it| it.step() == PlacementStep::Heuristic && it.padding() > 0) =>
            {
                placed.release()?;
                let mut steps = steps.clone();
                steps.forbid(PlacementStep::Heuristic);
                if steps.allowed().contains(&PlacementStep::Relocate) {
                    Self::place_with(device, launch, &steps, Vec::new(), homes)
                } else {
                    Err(error)
                }
            }
            added => added.map(|()| placed),
        }
    }

    /// Places the regions of another launch at their own addresses, and keeps the memory that serves it too.
    pub(super) fn move_to(&mut self, device: &Device, next: &Launch, steps: &Steps) -> Result<()> {
        let spans = spans::on(device, next);
        let kept = Kept::among(mem::take(self).blocks, &spans)?;
        let mut for_pinned = steps.clone();
        for_pinned.forbid(PlacementStep::Relocate);
        let mut for_device = for_pinned.clone();
        if device.is_va_supported() && steps.allowed().contains(&PlacementStep::VaMap) {
            for_device.require(PlacementStep::VaMap);
        }
        let (steps, has_kept) = (
            StepsByResidence { for_device: &for_device, for_pinned: &for_pinned },
            !kept.is_empty(),
        );
        match self.add(device, next, &spans, steps, Vec::new(), kept) {
            // A GPU's mappings share reservations, which may stand in the way of new ones.
            Err(Error::NotPlaced { .. }) if has_kept && device.properties().gpu.is_some() => {
                mem::take(self).release()?;
                self.add(device, next, &spans, steps, Vec::new(), Kept::default())
            }
            added => added,
        }
    }

    fn add(
        &mut self,
        device: &Device,
        launch: &Launch,
        spans: &[Span],
        steps: StepsByResidence<'_>,
        reservations: Vec<Reservation>,
        mut kept: Kept,
    ) -> Result<()> {
        for residence in [Residence::Device, Residence::Pinned] {
            let there = spans.iter().filter(|span| span.residence == residence);
            residence.check_fits(device, there.map(|span| span.range.len()).sum())?;
        }
        let recorded: Vec<_> = spans.iter().map(|span| span.range).collect();
        let regions: Vec<_> = launch.regions().iter().filter_map(Region::range).collect();
        let are_mapped_on_gpu = kept.is_empty()
            && device.properties().gpu.is_some()
            && steps.for_device.allowed().contains(&PlacementStep::VaMap);
        let mut place = |&Span { range, residence }: &Span| {
            let placed = kept.take(device, range).unwrap_or_else(|| match residence {
                Residence::Device => PlacedBlock::at(device, range, steps.for_device, &recorded),
                Residence::Pinned => {
                    PlacedBlock::pinned_at(device, range, steps.for_pinned, &recorded)
                }
            })?;
            let from_first = &regions[regions.partition_point(|it| it.start() < range.start())..];
            self.add_span(
                range,
                placed,
                from_first.iter().copied().take_while(|&it| range.encloses(it)),
            )
        };

        // Pinned memory that the driver does not map must stay outside its reservations, and must not be in their way.
        let is_pinned = |span: &Span| span.residence == Residence::Pinned;
        let pins_last = spans.iter().any(is_pinned) && !device.maps_pinned_memory();
        let is_late = |span: &Span| pins_last && is_pinned(span);
        // They ascend, as the spans do.
        let mut reservations = reservations.into_iter().peekable();
        for group in spans.split(is_late).flat_map(|run| {
            run.chunk_by(|lower, higher| are_mapped_on_gpu && spans::are_near(lower, higher))
        }) {
            let whole = spans::hull(group);
            while reservations.next_if(|it| it.range().start() < whole.end()).is_some() {}
            let mut place_all = || group.iter().try_for_each(&mut place);
            if group.len() > 1 { device.while_reserving(whole, place_all) } else { place_all() }?;
        }
        if pins_last {
            drop(reservations);
            spans.iter().filter(|span| is_pinned(span)).try_for_each(place)?;
            self.memory.sort_by_key(|(recorded, _)| recorded.start());
            self.placements.sort_by_key(Placement::asked);
        }
        Ok(())
    }

    fn add_span(
        &mut self,
        span: AddrRange,
        placed: PlacedBlock,
        regions: impl Iterator<Item = AddrRange>,
    ) -> Result<()> {
        let PlacedBlock { block, content, report } = &placed;
        let first = self.memory.len();
        for region in regions {
            let offset = region.start().get() - span.start().get();
            self.memory.push((region, content.slice(offset, region.len())?));
        }
        // The padding of an allocation may be gigabytes.
        let watched =
            if report.step() == PlacementStep::Heuristic { content } else { block.memory() };
        watched.device().will_fill(watched);
        self.spans.push(watched.clone());
        let gaps =
            watched.range().without(self.memory[first..].iter().map(|(_, memory)| memory.range()));
        let (index, base) = (self.blocks.len(), block.memory().addr().get());
        self.surroundings
            .extend(gaps.iter().map(|gap| (index, gap.start().get() - base, gap.len())));
        self.moves.extend((content.addr() != span.start()).then_some((span, content.addr())));
        self.placements.push(report.clone());
        self.blocks.push(placed);
        Ok(())
    }

    /// The recorded range and the memory of each of the launch's regions, in their order.
    pub(super) fn all(&self) -> &[(AddrRange, Memory)] {
        &self.memory
    }

    pub(super) fn spans(&self) -> &[Memory] {
        &self.spans
    }

    pub(super) fn placements(&self) -> &[Placement] {
        &self.placements
    }

    pub(super) fn is_relocated(&self) -> bool {
        !self.moves.is_empty()
    }

    pub(super) fn add_moves_to(&self, relocation: &mut Relocation) {
        for &(recorded, addr) in &self.moves {
            relocation.add_move(recorded, addr);
        }
    }

    /// The `len` bytes at a recorded address, which must lie in one region.
    pub(super) fn find(&self, addr: DeviceAddr, len: u64) -> Result<Memory> {
        let candidate =
            self.memory[..self.memory.partition_point(|(range, _)| range.start() <= addr)].last();
        match candidate.and_then(|(range, memory)| Some((memory, range.offset_of(addr)?))) {
            Some((memory, offset)) => memory.slice(offset, len),
            None => Err(Error::invalid(format!(
                "{addr} is in none of the launch's regions; use an address that was recorded"
            ))),
        }
    }

    /// Undoes whatever a kernel has written next to the regions.
    pub(super) fn zero_surroundings(&self) -> Result<()> {
        let gaps: Vec<_> = self
            .watched()?
            .into_iter()
            .take(self.surroundings.len())
            .map(|(memory, _)| memory)
            .collect();
        let may_be_written = |hashes: &Option<ChunkHashes>| {
            hashes.as_ref().is_none_or(|all| all.iter().any(|&it| it != 0))
        };
        let mut written =
            self.surroundings.iter().zip(hash(&gaps)?).filter(|(_, hashes)| may_be_written(hashes));
        written.try_for_each(|(&(index, offset, len), _)| {
            let block = &self.blocks[index].block;
            block.zeroed_part(&block.memory().device().shared()?, offset, len).map(drop)
        })
    }

    /// Maps the pages within an overrun's reach of the regions, and zeroes them. An overrun then shows
    /// as what it is, and not as a crash.
    pub(super) fn prepare_margins(&mut self) -> Result<()> {
        // Zeroing pages on the host flushes the other threads' TLBs, after which those start each loop late and miss any race.
        if mem::take(self.are_margins_zero.get_mut()) && self.margins.is_some() {
            return Ok(());
        } else if let Some(margins) = &self.margins {
            return margins.iter().try_for_each(|block| {
                block
                    .zeroed_part(&block.memory().device().shared()?, 0, block.memory().len())
                    .map(drop)
            });
        }
        let mut margins = Vec::new();
        for PlacedBlock { block, content, .. } in
            self.blocks.iter().filter(|it| it.report.step() == PlacementStep::VaMap)
        {
            let (device, granted) = (content.device(), block.memory().range());
            let Some(page) = device.va_granularity() else { continue };
            let used = granted.offsets_of(content.range());
            for (is_below, spare) in [(true, used.start), (false, granted.len() - used.end)] {
                let mut len = Overrun::REACH.saturating_sub(spare).next_multiple_of(page);
                // Other memory may be nearer than that.
                while len > 0 {
                    let below = granted.start().get().checked_sub(len).filter(|&it| it > 0);
                    let addr =
                        if is_below { below.map(DeviceAddr::new) } else { Some(granted.end()) };
                    match addr.map(|addr| Block::map_exact(device, addr, len)) {
                        None
                        | Some(Err(Error::AddressTaken { .. } | Error::OutOfMemory { .. })) => {
                            len = len / page / 2 * page;
                        }
                        Some(mapped) => {
                            margins.push(mapped?);
                            break;
                        }
                    }
                }
            }
        }
        self.margins = Some(margins);
        Ok(())
    }

    pub(super) fn paint_surroundings(&self, paint: Paint) -> Result<()> {
        self.watched()?.iter().try_for_each(|(memory, _)| paint.apply(memory))
    }

    /// The ascending ranges next to the regions that no longer hold `paint`, at their recorded addresses.
    pub(super) fn find_stray_writes(&self, paint: Paint) -> Result<Vec<AddrRange>> {
        let mut written = Vec::new();
        let (watched, offsets): (Vec<_>, Vec<_>) = self.watched()?.into_iter().unzip();
        for ((memory, pointer_offset), hashes) in watched.iter().zip(offsets).zip(hash(&watched)?) {
            let runs = paint.find_writes_by(memory, hashes.as_deref())?;
            let recorded = |run: Range<u64>| {
                let start =
                    u64::try_from(i128::from(memory.addr().get() + run.start) - pointer_offset)
                        .unwrap_or(0);
                AddrRange::new(DeviceAddr::new(start), run.end - run.start)
            };
            written.extend(runs.into_iter().filter_map(recorded));
        }
        self.are_margins_zero.store(paint == Paint::Zeros && written.is_empty(), Ordering::Relaxed);
        Ok(AddrRange::merge(written))
    }

    pub(super) fn surroundings(&self) -> Result<Vec<Memory>> {
        Ok(self.watched()?.into_iter().map(|(memory, _)| memory).collect())
    }

    /// All memory next to the regions, each part with how far it is from its recorded address.
    fn watched(&self) -> Result<Vec<(Memory, i128)>> {
        let gaps = self.surroundings.iter().map(|&(index, offset, len)| {
            Ok((
                self.blocks[index].block.memory().slice(offset, len)?,
                self.blocks[index].report.pointer_offset(),
            ))
        });
        gaps.chain(self.margins.iter().flatten().map(|block| Ok((block.memory().clone(), 0))))
            .collect()
    }

    pub(super) fn has_margins(&self) -> bool {
        self.margins.is_some()
    }

    pub(super) fn release(self) -> Result<()> {
        // Those that follow a failure are released by being dropped.
        self.margins.into_iter().flatten().try_for_each(Block::release)?;
        self.blocks.into_iter().try_for_each(|placed| placed.block.release())
    }
}

fn hash(pieces: &[Memory]) -> Result<Vec<Option<ChunkHashes>>> {
    pieces.first().map_or(Ok(Vec::new()), |it| it.device().shared()?.hash(&Vec::from_iter(pieces)))
}
