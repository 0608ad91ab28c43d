//! Leaving out the memory that a launch has nothing to do with, before it is shown to others.

use std::mem;

use super::{Allocation, Content, Image, Launch, Region};
use crate::error::{Error, Result, Setting};
use crate::model::{AddrRange, DeviceAddr, Passing, Value};
use crate::support::bytes::{self, to_usize};

const POINTER_LEN: u64 = 8;

impl Launch {
    /// How the note starts that nearly every extract of adjacent buffers has. It is no doubt about the launch.
    pub(crate) const NOTE_ON_NEIGHBOUR: &str = "This extract lacks the allocation that ends at";

    /// Drops the allocations that the launch has not changed, and that no chain of pointers leads to from its
    /// arguments, its globals or what it has changed. Returns them. This changes this value only, for [`Recording::convert`](super::Recording::convert).
    ///
    /// Any 8 bytes, aligned or not, count as a pointer if they lead into an allocation, just before or just past it. Images and
    /// globals always stay, and so does all memory of LLVM's files, which list no allocations.
    ///
    /// A pointer to the start of one allocation does not keep another that ends there. Unless the launch has written through that
    /// pointer, it may be one from which the kernel reads backwards, and the launch gets a [note](Self::notes) that says so.
    ///
    /// # Errors
    /// If a pointer among the arguments leads to no allocation, so that nothing tells what the kernel uses, or the recording is damaged.
    pub fn drop_unreachable_memory(&mut self) -> Result<Vec<Allocation>> {
        if self.allocations().next().is_none() {
            return Ok(Vec::new());
        }
        if let Some(&(index, addr)) = self.unexplained_pointer_args().first() {
            return Err(cannot_tell(&format!("argument {index}, {addr}, leads to no allocation")));
        }
        if self.call.driver_request().is_some_and(|it| it.has_tensor_map) {
            return Err(cannot_tell(
                "an argument may be a tensor map, whose address only the driver can read",
            ));
        }
        let mut search = Search::new(self);
        search.run()?;
        let (possible_ends, is_reached) = (search.possible_ends()?, search.is_reached);
        self.notes.extend(explain_possible_ends(&possible_ends));
        let (kept, dropped): (Vec<_>, Vec<_>) = mem::take(&mut self.regions)
            .into_iter()
            .zip(is_reached)
            .partition(|&(_, is_reached)| is_reached);
        self.regions = kept.into_iter().map(|(region, _)| region).collect();
        if let Some(history) = &mut self.history {
            history.is_extract |= !dropped.is_empty();
        }
        Ok(dropped.into_iter().flat_map(|(region, _)| region.allocations).collect())
    }

    /// The arguments that are known to be pointers, and stand for no recorded memory, each with its index.
    pub(crate) fn unexplained_pointer_args(&self) -> Vec<(usize, DeviceAddr)> {
        let declared =
            self.declaration.as_ref().and_then(|it| it.parameters.as_deref()).unwrap_or_default();
        let unexplained = |(index, offset, arg): (usize, usize, Value)| {
            let addr = DeviceAddr::new(arg.to_bits());
            let is_pointer = matches!(arg, Value::Ptr(_))
                || declared.get(index).is_some_and(|it| it.passing != Passing::Value);
            let data =
                self.section_of(index).filter(|it| offset == 0 && it.get() != 0).unwrap_or(addr);
            (is_pointer && addr.get() != 0 && !self.is_recorded(data)).then_some((index, addr))
        };
        self.current_parameters().possible_pointers().filter_map(unexplained).collect()
    }

    /// Where the data of a captured launch's argument begins.
    pub(crate) fn section_of(&self, index: usize) -> Option<DeviceAddr> {
        *self.call.request()?.sections.get(index)?
    }
}

fn cannot_tell(reason: &str) -> Error {
    Error::invalid_for(
        Setting::AllMemory,
        format!("{reason}, so nothing tells which memory the launch uses; keep all of it"),
    )
}

fn explain_possible_ends(ends: &[DeviceAddr]) -> Option<String> {
    let (first, others) = ends.split_first()?;
    let more =
        if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
    Some(format!(
        "{} {first}{more}, as a pointer there was taken for the start of the next one. \
         If the kernel reads backwards from it, the extract does not verify; then convert the launch with all of its memory.",
        Launch::NOTE_ON_NEIGHBOUR
    ))
}

/// Following pointers from region to region.
pub(super) struct Search<'a> {
    launch: &'a Launch,
    ranges: Vec<AddrRange>,
    /// The value that a pointer to a section has, and where that section is. They ascend.
    bases: Vec<(DeviceAddr, DeviceAddr)>,
    is_reached: Vec<bool>,
    /// The regions that have been reached and not searched.
    pending: Vec<usize>,
    /// A word that points to no allocation's start, as one to a section would.
    possible_base: Option<DeviceAddr>,
    /// How many words point to the start of each region.
    pointers_to_start: Vec<usize>,
}

impl<'a> Search<'a> {
    pub(super) fn new(launch: &'a Launch) -> Self {
        let mut bases = launch.call.request().and_then(|it| it.bases.clone()).unwrap_or_default();
        bases.sort_unstable();
        Self {
            launch,
            ranges: launch.regions.iter().map(|it| it.range().unwrap_or_default()).collect(),
            bases,
            is_reached: vec![false; launch.regions.len()],
            pending: Vec::new(),
            possible_base: None,
            pointers_to_start: vec![0; launch.regions.len()],
        }
    }

    /// Those of the `regions` that no chain of pointers leads to from the arguments or the globals.
    pub(super) fn unreachable_among(mut self, regions: &[usize]) -> Result<Vec<usize>> {
        self.start_from_arguments_and_globals()?;
        while regions.iter().any(|&index| !self.is_reached[index]) && self.search_next()? {}
        Ok(regions.iter().copied().filter(|&index| !self.is_reached[index]).collect())
    }

    /// Returns whether there was a region left to search.
    fn search_next(&mut self) -> Result<bool> {
        let Some(index) = self.pending.pop() else { return Ok(false) };
        self.search(self.launch.regions[index].snapshot.before()).map(|()| true)
    }

    fn start_from_arguments_and_globals(&mut self) -> Result<()> {
        let launch = self.launch;
        let has_recorded_args = !launch.has_other_args();
        for (index, (_, bytes)) in launch.current_parameters().iter().enumerate() {
            let as_buffer =
                launch.buffer_args.contains(&index).then(|| DeviceAddr::new(bytes::word(bytes)));
            let data = launch.section_of(index).or(as_buffer).and_then(|addr| self.holding(addr));
            data.inspect(|&index| self.reach(index));
            if data.is_none() || !has_recorded_args {
                self.follow_all(bytes);
            }
        }
        let data = launch.images().iter().flat_map(Image::data).map(Region::snapshot);
        for snapshot in launch.globals.iter().map(|it| &it.snapshot).chain(data) {
            self.search(snapshot.before())?;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let launch = self.launch;
        self.start_from_arguments_and_globals()?;
        for (index, region) in launch.regions.iter().enumerate() {
            if region.snapshot.has_changed()? {
                self.reach(index);
            }
        }
        while self.search_next()? {}
        let lacks_bases = launch.call.request().is_some_and(|it| it.bases.is_none());
        match self.possible_base.filter(|_| lacks_bases && self.is_reached.contains(&false)) {
            Some(addr) => Err(cannot_tell(&format!(
                "its memory holds {addr}, and a recording of release 0.1 does not say which array section that may stand for"
            ))),
            None => Ok(()),
        }
    }

    /// The pointers to where a region that has not been reached ends, and the next one starts.
    fn possible_ends(&self) -> Result<Vec<DeviceAddr>> {
        let mut ends = Vec::new();
        for (next, &pointers) in self.pointers_to_start.iter().enumerate().skip(1) {
            let boundary = self.ranges[next].start();
            if pointers == 0 || self.is_reached[next - 1] || self.ranges[next - 1].end() != boundary
            {
                continue;
            }
            // One pointer is needed for what the kernel has written there.
            if pointers > 1 || !self.launch.regions[next].snapshot.has_changed()? {
                ends.push(boundary);
            }
        }
        Ok(ends)
    }

    fn search(&mut self, content: &Content) -> Result<()> {
        let mut bytes = Vec::new();
        // A pointer may have bytes in a chunk of zeros, and in two windows.
        for window in content.stored_ranges()?.into_iter().flat_map(bytes::windows) {
            let start = window.start.saturating_sub(POINTER_LEN - 1);
            bytes.resize(to_usize((window.end + POINTER_LEN - 1).min(content.len()) - start), 0);
            content.read(start, &mut bytes)?;
            self.follow_all(&bytes);
        }
        Ok(())
    }

    fn follow_all(&mut self, bytes: &[u8]) {
        let lowest = self
            .ranges
            .first()
            .map(|it| it.start())
            .into_iter()
            .chain(self.bases.first().map(|it| it.0))
            .min();
        let near =
            lowest.unwrap_or_default()..=self.ranges.last().map(|it| it.end()).unwrap_or_default();
        for word in bytes.windows(to_usize(POINTER_LEN)) {
            let addr = DeviceAddr::new(bytes::word(word));
            if near.contains(&addr) || addr.is_plausible() {
                self.follow(addr);
            }
        }
    }

    fn follow(&mut self, addr: DeviceAddr) {
        let holder = self.holding(addr);
        let started = holder.filter(|&index| self.ranges[index].start() == addr);
        let is_start = started.is_some();
        if let Some(index) = started {
            self.pointers_to_start[index] += 1;
        }
        // The first is for the end of a range. The second is for `a - 1`, of an array that counts from 1; any further back
        // may be in a neighbour on the host's heap.
        let beside =
            [addr.get().checked_sub(1).map(DeviceAddr::new), addr.checked_add(POINTER_LEN)];
        let [ending_here, starting_next] =
            beside.map(|addr| addr.filter(|_| !is_start).and_then(|addr| self.holding(addr)));
        let bases = &self.bases[self.bases.partition_point(|&(base, _)| base < addr)..];
        let sections = bases.iter().take_while(|&&(base, _)| base == addr);
        let sections: Vec<_> = sections.filter_map(|&(_, data)| self.holding(data)).collect();
        for index in [holder, ending_here, starting_next].into_iter().flatten().chain(sections) {
            self.reach(index);
        }
        if !is_start && (holder.is_some() || self.launch.is_lost(addr)) {
            self.possible_base.get_or_insert(addr);
        }
    }

    fn holding(&self, addr: DeviceAddr) -> Option<usize> {
        let index = self.ranges.partition_point(|range| range.end() <= addr);
        self.ranges.get(index).filter(|range| range.start() <= addr).map(|_| index)
    }

    fn reach(&mut self, index: usize) {
        if !mem::replace(&mut self.is_reached[index], true) {
            self.pending.push(index);
        }
    }
}
