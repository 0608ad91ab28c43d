//! Addresses without memory, into which pages are mapped one range at a time.
#![expect(unsafe_code, reason = "this is where the back ends' preconditions are established")]

mod backing;
mod page_table;
mod physical;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::Pod;

pub(super) use page_table::PageLease;
pub use physical::PhysicalMemory;

use super::{Access, Buffer, Device, Lease, Memory};
use crate::backend::VirtualMemory;
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::guard::{self, Guard, Resource};
use crate::support::unreported::Unreported;
use crate::support::{bytes, sync};
use backing::Backing;
use page_table::PageTable;

impl Device {
    /// Takes at least `len` bytes of addresses, at `hint` if those are free and else anywhere. They have no memory until it is
    /// [mapped](VaReservation::map), so there may be many more than the device has bytes.
    ///
    /// The hint is rounded down and the size up to the [granularity](Self::va_granularity). Without a hint, the addresses are
    /// ones that a replay in another process is likely to find free, for as long as 32 TiB hold all reservations.
    ///
    /// # Errors
    /// If `len` is 0, there are not that many free addresses, or the device cannot map addresses.
    #[doc(alias = "cuMemAddressReserve")]
    pub fn va_reserve(&self, hint: Option<DeviceAddr>, len: u64) -> Result<VaReservation> {
        let virtual_memory = self.virtual_memory()?;
        if len == 0 {
            return Err(Error::zero_size());
        }
        let explain = |error| match error {
            Error::OutOfMemory { .. } => {
                Error::OutOfAddresses { device: self.name().to_owned(), requested: len }
            }
            other => other,
        };
        let (hint, len) = self.pages_for(hint, len).map_err(explain)?;
        let range = virtual_memory.reserve(hint, len).map_err(explain)?;
        let lease = Lease::default();
        let pages =
            ReservedPages { whole: Memory::new(self, range, true, &lease), table: Arc::default() };
        Ok(VaReservation(Guard::new(Reserved { pages, lease, backing: Mutex::default() })))
    }

    fn virtual_memory(&self) -> Result<&dyn VirtualMemory> {
        self.require_va()?;
        self.backend()?.virtual_memory()?.ok_or_else(|| {
            self.unsupported(
                "reserve addresses, as its vendor's driver was not found; use `va_map`",
            )
        })
    }
}

/// Addresses from [`Device::va_reserve`]: the room for a vector or a pool that grows in place.
///
/// Offsets and lengths are in bytes. Dropping it waits for the device, unmaps what is still mapped, and frees the addresses.
///
/// ```
/// use offload_rr::{Device, Error};
///
/// let device = Device::host();
/// let page = device.va_granularity().unwrap();
/// let space = device.va_reserve(None, 1 << 40)?;
/// space.map(0, page)?;
/// space.map(page, page)?;
///
/// let across = space.buffer::<f32>(page - 4, 2)?;
/// across.write(0, &[1.0, 2.0])?;
/// space.unmap(page, page)?;
/// assert!(matches!(across.to_vec(), Err(Error::Released { .. })));
/// assert_eq!(space.buffer::<f32>(page - 4, 1)?.to_vec()?, [1.0]);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[must_use = "dropping a reservation frees it"]
pub struct VaReservation(Guard<Reserved>);

struct Reserved {
    pages: ReservedPages,
    lease: Lease,
    /// It is locked throughout each mapping and unmapping, and before the device's gate.
    backing: Mutex<Backing>,
}

impl VaReservation {
    /// The first address that was granted.
    pub fn addr(&self) -> DeviceAddr {
        self.0.pages.range().start()
    }

    /// The number of addresses that were granted.
    #[expect(clippy::len_without_is_empty, reason = "a reservation is never empty")]
    pub fn len(&self) -> u64 {
        self.0.pages.range().len()
    }

    /// The device whose addresses these are.
    pub fn device(&self) -> &Device {
        self.0.pages.whole.device()
    }

    /// The offsets that have memory, in order. Neighbours are joined.
    pub fn mapped(&self) -> Vec<Range<u64>> {
        let whole = self.0.pages.range();
        self.table().usable().map(|pages| whole.offsets_of(pages)).collect()
    }

    /// Gives the pages from `offset` on at least `len` bytes of zeroed memory. No queue is waited for.
    ///
    /// `offset` is a multiple of the [granularity](Device::va_granularity), and `len` is rounded up to one.
    ///
    /// # Errors
    /// If the range is empty, out of bounds or mapped in part, or the device has no room. Nothing has changed then,
    /// except that pages which HIP has failed half-way through mapping are lost, as the error then says.
    #[doc(alias = "cuMemMap", alias = "commit")]
    pub fn map(&self, offset: u64, len: u64) -> Result<()> {
        let pages = self.pages_at(offset, len)?;
        self.device().check_fits(pages.len())?;
        // SAFETY: `fill` gives pages of this reservation that have no memory.
        self.fill(pages, |backing| unsafe { backing.commit(self.device(), pages) })
    }

    /// Puts all of `memory` at `offset`, with the content that it has. It stays there until it is unmapped, even if its guard is dropped.
    ///
    /// # Errors
    /// As for [`map`](Self::map), and if the memory is mapped already or is another device's.
    pub fn map_physical(&self, offset: u64, memory: &PhysicalMemory) -> Result<()> {
        self.device().check_owns("piece of physical memory", &memory.0.device)?;
        let pages = self.pages_at(offset, memory.len())?;
        // SAFETY: `fill` gives pages of this reservation that have no memory, as many as this device's `memory` has.
        self.fill(pages, |backing| unsafe { backing.map(self.device(), pages, memory) })
    }

    /// Takes the memory from each page that holds any of the `len` bytes at `offset`. The pages may be those of several calls of
    /// [`map`](Self::map), or some of one. A buffer over any of them gives [`Error::Released`] from now on, even if they are mapped again.
    ///
    /// It waits for the queues that may still use the pages: one with a copy or a fill of them, or with any kernel that was launched
    /// while they were mapped, since that may follow stored pointers. Work that you have waited for, also by an event, does not count.
    /// A queue from another library is always waited for, and that library's other streams never.
    ///
    /// # Errors
    /// If the range is empty, out of bounds, not all mapped, or holds only a part of some [`PhysicalMemory`]. Nothing has changed then.
    /// If waiting or the driver fails, the pages cannot be used but may keep their memory, and unmapping or mapping them tries again.
    #[doc(alias = "cuMemUnmap", alias = "decommit")]
    pub fn unmap(&self, offset: u64, len: u64) -> Result<()> {
        let pages = self.pages_at(offset, len)?;
        let mut backing = sync::lock(&self.0.backing);
        let is_being_retried =
            self.table().first_usable_in(pages).is_none() && backing.has_any_in(pages);
        if let Some(gap) = backing.first_gap_in(pages).filter(|_| !is_being_retried) {
            return Err(self.refuse(gap, "are not mapped; unmap only what is"));
        }
        self.check_cuts_nothing(&backing, pages)?;
        let nobody_is_submitting = self.device().exclusive()?;
        self.table().withdraw(pages, self.device().timeline().tick());
        drop(nobody_is_submitting);
        self.empty(&mut backing, pages)
    }

    /// Views `len` elements, from `byte_offset` on, as a buffer. They may lie in several mappings.
    ///
    /// The buffer does not keep its pages: once one is unmapped, using it gives [`Error::Released`].
    ///
    /// # Errors
    /// If the elements are not all in mapped pages, or are not aligned for `T`.
    pub fn buffer<T: Pod>(&self, byte_offset: u64, len: usize) -> Result<Buffer<T>> {
        let range = self.0.pages.range().try_slice(byte_offset, bytes::size_of_array::<T>(len)?)?;
        let table = self.table();
        if let Some(gap) = table.first_gap_in(range) {
            return Err(
                self.refuse(gap, "are not mapped; map them before you make a buffer of them")
            );
        }
        Buffer::view(&self.0.pages.leased(&table, range), byte_offset, len)
    }

    /// Does what dropping does, and reports a failure.
    ///
    /// # Errors
    /// If waiting for the device or releasing fails. The addresses are then leaked rather than reused.
    #[doc(alias = "cuMemAddressFree")]
    pub fn release(self) -> Result<()> {
        self.0.release()
    }

    pub(crate) fn pages(&self) -> &ReservedPages {
        &self.0.pages
    }

    fn table(&self) -> MutexGuard<'_, PageTable> {
        sync::lock(&self.0.pages.table)
    }

    /// The pages that a call means.
    fn pages_at(&self, offset: u64, len: u64) -> Result<AddrRange> {
        guard::check_outside_callback()?;
        let granularity = self.device().require_va()?;
        if len == 0 {
            return Err(Error::invalid("cannot map or unmap 0 bytes; ask for at least 1"));
        }
        if !offset.is_multiple_of(granularity) {
            return Err(Error::invalid(format!(
                "offset {offset} is not a multiple of the mapping granularity, {granularity} bytes; round it"
            )));
        }
        let whole = self.0.pages.range();
        whole.try_slice(offset, len)?;
        whole.try_slice(offset, len.next_multiple_of(granularity))
    }

    /// Has `back` give memory to `pages`, which then have none, and lets buffers use them.
    fn fill(&self, pages: AddrRange, back: impl FnOnce(&mut Backing) -> Result<()>) -> Result<()> {
        let mut backing = sync::lock(&self.0.backing);
        if let Some(mapped) = self.table().first_usable_in(pages) {
            return Err(self.refuse(mapped, "are mapped already; unmap them, or map others"));
        }
        // An earlier call may have failed to take their memory.
        self.check_cuts_nothing(&backing, pages)?;
        self.empty(&mut backing, pages)?;
        back(&mut backing)?;
        self.table().admit(pages);
        Ok(())
    }

    /// Takes the memory from `pages`, which buffers cannot use and which cut through no physical memory.
    fn empty(&self, backing: &mut Backing, pages: AddrRange) -> Result<()> {
        backing.wait_for_users(self.device(), pages)?;
        // SAFETY: no work on the pages is left, and none can follow.
        unsafe { backing.release(self.device(), pages) }
    }

    fn check_cuts_nothing(&self, backing: &Backing, pages: AddrRange) -> Result<()> {
        backing.physical_cut_by(pages).map_or(Ok(()), |whole| {
            Err(self.refuse(whole, "are one piece of physical memory; unmap all of it"))
        })
    }

    fn refuse(&self, part: AddrRange, reason: &str) -> Error {
        let offsets = self.0.pages.range().offsets_of(part);
        Error::invalid(format!(
            "the bytes {offsets:?} of the reservation at {} {reason}",
            self.addr()
        ))
    }
}

impl Resource for Reserved {
    const NAME: &str = "a reservation";

    fn wait_until_unused(&self) -> Result<()> {
        self.lease.revoke(self.pages.whole.device())
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.pages.whole.device().unreported())
    }

    fn note_leak(&self) {
        self.pages.whole.note_leak();
    }

    fn release(self) -> Result<()> {
        let whole = &self.pages.whole;
        let mut backing = sync::into_inner(self.backing);
        // SAFETY: with the lease revoked, no earlier work is left and none can follow.
        let emptied = unsafe { backing.release(whole.device(), whole.range()) };
        if backing.leak_rest() {
            whole.note_leak();
            return emptied;
        }
        // SAFETY: the range came from `reserve`, and has no memory left.
        emptied.and(unsafe { whole.device().virtual_memory()?.unreserve(whole.range()) })
    }
}

impl fmt::Debug for VaReservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VaReservation")
            .field("addr", &self.addr())
            .field("len", &self.len())
            .finish()
    }
}

/// A reservation's pages as they come and go. It does not keep the reservation.
#[derive(Clone, Debug)]
pub(crate) struct ReservedPages {
    /// It knows nothing of the pages, so no access may be given it as it is.
    whole: Memory,
    table: Arc<Mutex<PageTable>>,
}

impl ReservedPages {
    pub(crate) fn range(&self) -> AddrRange {
        self.whole.range()
    }

    /// Refuses a reservation that is gone or another device's.
    pub(crate) fn check_usable(&self, access: &Access<'_>) -> Result<()> {
        access.device().check_owns("reservation", self.whole.device())?;
        self.whole.check_live()
    }

    /// Each stretch of mapped pages, in order.
    pub(crate) fn mapped(&self) -> Result<Vec<Memory>> {
        let table = sync::lock(&self.table);
        let stretch = |pages: AddrRange| {
            self.leased(&table, pages).slice(self.range().offsets_of(pages).start, pages.len())
        };
        table.usable().map(stretch).collect()
    }

    /// All addresses, of which only `range`, which is usable in `table`, may be given to an access.
    fn leased(&self, table: &PageTable, range: AddrRange) -> Memory {
        self.whole.clone().in_pages(PageLease::new(&self.table, table, range))
    }
}
