//! Running the kernels of `kernels.c`.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr;

use super::{CHUNK_LEN, Extent};
use crate::shared::cuda::constants::CU_POINTER_ATTRIBUTE_BUFFER_ID;
use crate::shared::cuda::{DEFAULT_STREAM, Driver, Failure, Handle};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The chunks of one launch: 4 GiB of them, with a thread for each place on the largest GPUs.
const CAPACITY: usize = 1 << 16;
const THREADS_PER_CHUNK: usize = 4;
const TEAM_SIZE: u32 = 128;

/// Where the scratch memory has a `range`, a `partial` for each thread, and a hash for each chunk.
const RANGES: usize = 0;
const PARTIALS: usize = RANGES + CAPACITY * 24;
const HASHES: usize = PARTIALS + CAPACITY * THREADS_PER_CHUNK * 24;
const SCRATCH_LEN: usize = HASHES + CAPACITY * 16;

/// Ranges of [`sample`] that take each of the kernels' paths, and the sum of their hashes.
const SAMPLE_RANGES: [Extent; 9] =
    [(0, 2100), (8, 1100), (3, 1100), (1, 3), (1, 7), (1, 13), (1, 99), (1, 200), (2100, 300)];
const SAMPLE_SUM: u128 = 0x703e_dd95_7739_b524_71bf_f2a1_752a_dd61;

fn sample() -> Vec<u8> {
    (0..2100_u32).map(|it| it.wrapping_mul(0x9e37_79b1).to_be_bytes()[0]).chain([0; 300]).collect()
}

/// It holds a module and 9 MiB of the device until it is [released](Self::release).
#[derive(Debug)]
pub(crate) struct Hasher {
    driver: &'static Driver,
    module: Handle,
    kernels: [Handle; 2],
    scratch: usize,
    /// What the driver knows the scratch memory by, and no other for the life of the process.
    identity: Option<u64>,
}

impl Hasher {
    /// Returns `None` if the kernels cannot run here, or do not give the right hashes of a sample.
    pub(crate) fn new(driver: &'static Driver) -> Option<Self> {
        let mut hasher = Self { driver, module: 0, kernels: [0; 2], scratch: 0, identity: None };
        if hasher.set_up().is_ok_and(|sum| sum == SAMPLE_SUM) {
            return Some(hasher);
        }
        // The other way works without what is left.
        hasher.release().ok();
        None
    }

    fn set_up(&mut self) -> Result<u128, Failure> {
        const NAMES: [&CStr; 2] = [c"offload_rr_accumulate", c"offload_rr_finish"];
        let (driver, sample) = (self.driver, sample());
        // SAFETY: the image is ours, and the sample goes where its own few hashes do not.
        unsafe {
            driver.cuModuleLoadData(&raw mut self.module, PTX.as_ptr().cast())?;
            for (kernel, name) in self.kernels.iter_mut().zip(NAMES) {
                driver.cuModuleGetFunction(kernel, self.module, name.as_ptr())?;
            }
            driver.cuMemAlloc_v2(&raw mut self.scratch, SCRATCH_LEN)?;
            self.identity = self.identity_now();
            let start = self.scratch + SCRATCH_LEN - CHUNK_LEN;
            let sample = self.after(sample, |it| {
                driver.cuMemcpyHtoDAsync_v2(start, it.as_ptr().cast(), it.len(), DEFAULT_STREAM)
            });
            let hashes = sample.and_then(|_| {
                self.hash(&SAMPLE_RANGES.map(|(offset, len)| (start + offset, len)))
            })?;
            Ok(hashes.into_iter().fold(0, u128::wrapping_add))
        }
    }

    fn identity_now(&self) -> Option<u64> {
        // SAFETY: this attribute has 8 bytes.
        unsafe { self.driver.pointer_attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, self.scratch) }
    }

    /// Whether it has not gone with its context, whose handle may be another's by now.
    pub(crate) fn is_alive(&self) -> bool {
        self.identity.is_some() && self.identity == self.identity_now()
    }

    /// The hash of each chunk of each range, in order. That of a chunk of zeros is 0.
    ///
    /// # Safety
    /// A kernel may read all of the ranges.
    pub(crate) unsafe fn hash(&mut self, ranges: &[Extent]) -> Result<Vec<u128>, Failure> {
        let (mut hashes, mut table, mut chunks) = (Vec::new(), Vec::new(), 0);
        // SAFETY: each table lists parts of the ranges, with the number of chunks before each.
        unsafe {
            for &(mut addr, mut len) in ranges {
                while len > 0 {
                    let part = len.min((CAPACITY - chunks) * CHUNK_LEN);
                    table.push([addr, part, chunks]);
                    (addr, len, chunks) =
                        (addr + part, len - part, chunks + part.div_ceil(CHUNK_LEN));
                    if chunks == CAPACITY {
                        hashes.extend(
                            self.run(std::mem::take(&mut table), std::mem::take(&mut chunks))?,
                        );
                    }
                }
            }
            if chunks > 0 {
                hashes.extend(self.run(table, chunks)?);
            }
        }
        Ok(hashes)
    }

    /// # Safety
    /// A kernel may read the ranges of `table`, which come to `chunks`, at most [`CAPACITY`].
    unsafe fn run(&self, table: Vec<[usize; 3]>, chunks: usize) -> Result<Vec<u128>, Failure> {
        let (driver, scratch) = (self.driver, self.scratch);
        let args = [scratch + RANGES, table.len(), chunks, scratch + PARTIALS, scratch + HASHES];
        // SAFETY: the scratch memory has room for this many of each, and the first kernel takes the first four arguments.
        let ran = self.after((table, vec![0_u128; chunks]), |(table, hashes)| unsafe {
            driver.cuMemcpyHtoDAsync_v2(
                scratch + RANGES,
                table.as_ptr().cast(),
                size_of_val(&table[..]),
                DEFAULT_STREAM,
            )?;
            for (kernel, threads) in
                self.kernels.into_iter().zip([chunks * THREADS_PER_CHUNK, chunks])
            {
                let teams =
                    u32::try_from(threads).expect("the capacity is small").div_ceil(TEAM_SIZE);
                driver.cuLaunchKernel(
                    kernel,
                    teams,
                    1,
                    1,
                    TEAM_SIZE,
                    1,
                    1,
                    0,
                    DEFAULT_STREAM,
                    args.each_ref().map(|arg| ptr::from_ref(arg).expose_provenance()).as_ptr(),
                    ptr::null(),
                )?;
            }
            driver.cuMemcpyDtoHAsync_v2(
                hashes.as_mut_ptr().cast(),
                scratch + HASHES,
                size_of_val(&hashes[..]),
                DEFAULT_STREAM,
            )
        });
        ran.map(|(_, hashes)| hashes)
    }

    /// Queues `work` on the host's `memory`, and waits for it. If that fails, a copy may still be under way, so the memory is leaked.
    fn after<T>(
        &self,
        memory: T,
        work: impl FnOnce(&mut T) -> Result<(), Failure>,
    ) -> Result<T, Failure> {
        let mut memory = ManuallyDrop::new(memory);
        let queued = work(&mut memory);
        // SAFETY: the default stream always exists.
        unsafe { self.driver.cuStreamSynchronize(DEFAULT_STREAM) }?;
        let memory = ManuallyDrop::into_inner(memory);
        queued.map(|()| memory)
    }

    pub(crate) fn release(self) -> Result<(), Failure> {
        // SAFETY: both are ours, and are given up once nothing uses them.
        unsafe {
            self.driver.cuStreamSynchronize(DEFAULT_STREAM)?;
            let freed =
                if self.scratch == 0 { Ok(()) } else { self.driver.cuMemFree_v2(self.scratch) };
            freed.and(if self.module == 0 {
                Ok(())
            } else {
                self.driver.cuModuleUnload(self.module)
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use twox_hash::XxHash3_128;

    use super::*;

    #[test]
    fn the_sample_s_sum_is_that_of_the_host_s_hashes() {
        let (sample, [not_zeros @ .., _]) = (sample(), SAMPLE_RANGES);
        let hashes = not_zeros.map(|(offset, len)| XxHash3_128::oneshot(&sample[offset..][..len]));
        assert_eq!(hashes.into_iter().fold(0, u128::wrapping_add), SAMPLE_SUM);
    }
}
