//! Going through windows of memory on several cores.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use super::bytes::to_usize;
use crate::error::Result;

/// Less work than this is done before a thread would have started.
const MIN_BYTES_PER_THREAD: u64 = 4 << 20;

/// More would only wait for the memory, or for the device's lock.
const MAX_THREADS: usize = 4;

/// Does each job, with scratch space that its thread keeps. They come to `bytes` in all. Returns their
/// results in order, or the error of the first that failed.
pub(crate) fn map<J: Sync, T: Send>(
    jobs: &[J],
    bytes: u64,
    work: impl Fn(&J, &mut Vec<u8>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    map_on(to_usize(bytes / MIN_BYTES_PER_THREAD).min(MAX_THREADS), jobs, work)
}

/// The same for jobs that fill pinned memory, which takes no page faults and no lock of the device's.
pub(crate) fn map_on_all_cores<J: Sync, T: Send>(
    jobs: &[J],
    bytes: u64,
    work: impl Fn(&J, &mut Vec<u8>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    map_on(to_usize(bytes >> 20), jobs, work)
}

fn map_on<J: Sync, T: Send>(
    most_threads: usize,
    jobs: &[J],
    work: impl Fn(&J, &mut Vec<u8>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let work_off = || {
        let (mut results, mut scratch) = (Vec::new(), Vec::new());
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(result) = jobs.get(index).map(|job| work(job, &mut scratch)) else {
                return results;
            };
            if result.is_err() {
                next.store(jobs.len(), Ordering::Relaxed);
            }
            results.push((index, result));
        }
    };
    let threads = match most_threads {
        0 | 1 => 1,
        wanted => thread::available_parallelism().map_or(1, NonZeroUsize::get).min(wanted),
    };
    let mut results = thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let helpers: Vec<_> = (1..threads)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work_off).ok())
            .collect();
        let mut results = work_off();
        results.extend(helpers.into_iter().flat_map(|helper| {
            helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        }));
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn results_keep_their_order_and_the_first_error_wins() {
        let jobs: Vec<u32> = (0..10_000).collect();
        assert_eq!(map(&jobs, u64::MAX, |&job, _| Ok(job)).unwrap(), jobs);
        let failing = map(&jobs, u64::MAX, |&job, _| {
            if job < 5000 { Ok(()) } else { Err(Error::invalid(job.to_string())) }
        });
        assert_eq!(failing.unwrap_err().to_string(), "5000");
    }
}
