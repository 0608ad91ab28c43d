//! Copies through one pinned buffer, of which the host works on one half while the other is on the link.

use std::collections::VecDeque;
use std::{ptr, slice};

use super::Extent;
use crate::shared::cuda::{DEFAULT_STREAM, Driver, Failure};

/// It holds pinned memory until it is [released](Self::release).
#[derive(Debug)]
pub(crate) struct Staging {
    driver: &'static Driver,
    start: usize,
    /// The half that the host may use. Only the other can have a copy under way.
    free: usize,
    /// Set while one may be.
    is_busy: bool,
}

impl Staging {
    /// The most bytes that move at a time.
    pub(crate) const HALF: usize = 16 << 20;

    pub(crate) fn new(driver: &'static Driver) -> Option<Self> {
        let mut start = 0;
        // SAFETY: the driver gives that many bytes. Setting them makes it sound to lend them out.
        unsafe {
            driver.cuMemAllocHost_v2(&raw mut start, 2 * Self::HALF).ok()?;
            ptr::with_exposed_provenance_mut::<u8>(start).write_bytes(0, 2 * Self::HALF);
        }
        Some(Self { driver, start, free: 0, is_busy: false })
    }

    fn half(&self, index: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start + index * Self::HALF)
    }

    /// The half that is not on the link.
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is initialised, and no copy uses it or starts while it is borrowed.
        unsafe { slice::from_raw_parts_mut(self.half(self.free), Self::HALF) }
    }

    /// Waits for the copy that is under way.
    pub(crate) fn wait(&mut self) -> Result<(), Failure> {
        if self.is_busy {
            // SAFETY: the default stream always exists.
            unsafe { self.driver.cuStreamSynchronize(DEFAULT_STREAM) }?;
        }
        self.is_busy = false;
        Ok(())
    }

    /// Starts copying [the bytes](Self::bytes), which lie back to back, to `parts`. The other half is then free.
    ///
    /// # Safety
    /// The parts are writable device memory until the next [`wait`](Self::wait).
    pub(crate) unsafe fn send(&mut self, parts: &[Extent]) -> Result<(), Failure> {
        // SAFETY: the caller vouches for the destinations.
        self.swap(parts, |driver, host, (addr, len)| unsafe {
            driver.cuMemcpyHtoDAsync_v2(addr, host.cast(), len, DEFAULT_STREAM)
        })
    }

    /// Gives the free half to one copy for each of `parts`, and takes the other once its copy has ended.
    fn swap(
        &mut self,
        parts: &[Extent],
        copy: impl Fn(&Driver, *mut u8, Extent) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        assert!(parts.iter().map(|it| it.1).sum::<usize>() <= Self::HALF);
        self.wait()?;
        let mut host = self.half(self.free);
        (self.free, self.is_busy) = (1 - self.free, !parts.is_empty());
        for &part in parts {
            copy(self.driver, host, part)?;
            host = host.wrapping_add(part.1);
        }
        Ok(())
    }

    pub(crate) fn release(mut self) -> Result<(), Failure> {
        // SAFETY: the memory is ours, and no copy uses it any more.
        self.wait().and_then(|()| unsafe { self.driver.cuMemFreeHost(self.start) })
    }
}

/// Ranges that are read in order, each half of them ahead of its use.
#[derive(Debug, Default)]
pub(crate) struct Download {
    /// What has not been asked for, what is on the link, and what is in the free half from `position` on.
    wanted: VecDeque<Extent>,
    ordered: VecDeque<Extent>,
    arrived: VecDeque<Extent>,
    position: usize,
}

impl Download {
    pub(crate) fn of(ranges: impl IntoIterator<Item = Extent>) -> Self {
        Self { wanted: ranges.into_iter().filter(|it| it.1 > 0).collect(), ..Self::default() }
    }

    /// Fills as much of `to` as comes next, if that is from `addr` on. Returns the number of bytes.
    ///
    /// # Safety
    /// The ranges are device memory until the next [`Staging::wait`], and nothing else has used `staging` since the first call.
    pub(crate) unsafe fn read(
        &mut self,
        staging: &mut Staging,
        addr: usize,
        to: &mut [u8],
    ) -> Result<usize, Failure> {
        let mut filled = 0;
        while filled < to.len() && self.next().is_some_and(|it| it == addr + filled) {
            let Some(next) = self.arrived.front_mut() else {
                let parts = self.take_a_half();
                // SAFETY: the caller vouches for the sources.
                staging.swap(&parts, |driver, host, (addr, len)| unsafe {
                    driver.cuMemcpyDtoHAsync_v2(host.cast(), addr, len, DEFAULT_STREAM)
                })?;
                (self.arrived, self.position) =
                    (std::mem::replace(&mut self.ordered, parts.into()), 0);
                continue;
            };
            let len = next.1.min(to.len() - filled);
            to[filled..][..len].copy_from_slice(&staging.bytes()[self.position..][..len]);
            (*next, self.position, filled) =
                ((next.0 + len, next.1 - len), self.position + len, filled + len);
            if next.1 == 0 {
                self.arrived.pop_front();
            }
        }
        Ok(filled)
    }

    fn next(&self) -> Option<usize> {
        [&self.arrived, &self.ordered, &self.wanted].iter().find_map(|it| Some(it.front()?.0))
    }

    fn take_a_half(&mut self) -> Vec<Extent> {
        let (mut parts, mut room) = (Vec::new(), Staging::HALF);
        while let Some((addr, len)) = self.wanted.pop_front() {
            let taken = len.min(room);
            parts.extend((taken > 0).then_some((addr, taken)));
            room -= taken;
            if taken < len {
                self.wanted.push_front((addr + taken, len - taken));
                break;
            }
        }
        parts
    }
}
