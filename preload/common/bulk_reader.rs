//! Reading an NVIDIA GPU for one snapshot: it hashes its own memory, and copies what is then wanted straight into the ring.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::common::own_calls;
use crate::common::recorder::Recorder;
use crate::lock::lock;
use crate::shared::bulk::{self, CHUNK_LEN, Hasher};
use crate::shared::cuda::constants::{
    CU_MEMHOSTREGISTER_PORTABLE, CU_MEMORYTYPE_DEVICE, CU_POINTER_ATTRIBUTE_CONTEXT,
    CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
};
use crate::shared::cuda::{Driver, Handle};
use crate::shared::protocol::{Hashes, Span};

/// By context, or that none can be had there. Only a thread that is recording a launch, or has run out of memory, locks it.
static HASHERS: Mutex<BTreeMap<Handle, Option<Hasher>>> = Mutex::new(BTreeMap::new());

/// Whether any snapshot has been large. It may be so for its variables, which `prepare` is not told of.
static IS_WANTED: AtomicBool = AtomicBool::new(false);

/// The context has to be live for as long as this is used, and current except for `prepare`.
pub(crate) struct BulkReader {
    context: Handle,
    /// What has been hashed, by address.
    hashed: RefCell<Vec<Span>>,
}

impl BulkReader {
    /// Gets ready for a snapshot with `len` bytes in allocations. This takes the loader's lock, so it must not
    /// be done while other threads are kept waiting without a limit.
    pub(crate) fn prepare(recorder: &Recorder, context: Handle, len: usize) -> Self {
        if (len >= bulk::MIN_LEN || IS_WANTED.load(Ordering::Relaxed)) && !bulk::is_turned_off() {
            let renew = || {
                let mut hashers = lock(&HASHERS);
                hashers.retain(|&it, hasher| {
                    it != context || hasher.as_ref().is_none_or(Hasher::is_alive)
                });
                hashers.entry(context).or_insert_with(|| set_up(recorder));
                Ok(())
            };
            // SAFETY: the context is live.
            own_calls::during(|| unsafe { Driver::found().in_context(context, renew) }).ok();
        }
        Self { context, hashed: RefCell::default() }
    }

    /// `is_allocation` says of a span that the program holds all of it as one, and `is_variable` the same of a variable. A kernel
    /// that read any other might fault, which would end the program's use of the GPU.
    pub(crate) fn hash(
        &self,
        spans: &[Span],
        is_allocation: impl Fn(Span) -> bool,
        is_variable: impl Fn(Span) -> bool,
    ) -> Vec<Option<Hashes>> {
        let is_safe = |span: Span| {
            (is_allocation(span) || is_variable(span) && bulk::may_hash_variable(span.len))
                && is_memory_of(self.context, span.addr)
        };
        own_calls::during(|| self.try_hash(spans, is_safe))
            .unwrap_or_else(|| vec![None; spans.len()])
    }

    fn try_hash(
        &self,
        spans: &[Span],
        is_safe: impl Fn(Span) -> bool,
    ) -> Option<Vec<Option<Hashes>>> {
        if spans.iter().map(|it| it.len).sum::<usize>() < bulk::MIN_LEN {
            return None;
        }
        IS_WANTED.store(true, Ordering::Relaxed);
        let mut hashers = lock(&HASHERS);
        let hasher = hashers.get_mut(&self.context)?.as_mut().filter(|it| it.is_alive())?;
        let chosen: Vec<_> = spans.iter().map(|&it| is_safe(it).then_some(it)).collect();
        let ranges: Vec<_> = chosen.iter().flatten().map(|it| (it.addr, it.len)).collect();
        // SAFETY: each range is a live allocation or variable in the GPU's own memory.
        let mut of_chunks = unsafe { hasher.hash(&ranges) }.ok()?.into_iter();
        let mut by_address: Vec<_> = chosen.iter().flatten().copied().collect();
        by_address.sort_by_key(|it| it.addr);
        self.hashed.replace(by_address);
        Some(
            chosen
                .into_iter()
                .map(|span| Some(of_chunks.by_ref().take(span?.len.div_ceil(CHUNK_LEN)).collect()))
                .collect(),
        )
    }

    /// Copies a part of what has been hashed, and says whether that worked. Returns `None` for any other memory.
    ///
    /// # Safety
    /// As much as `from` has may be written at `to`.
    pub(crate) unsafe fn copy(&self, from: Span, to: usize) -> Option<bool> {
        let hashed = self.hashed.borrow();
        hashed[..hashed.partition_point(|it| it.addr <= from.addr)]
            .last()
            .filter(|it| from.addr + from.len <= it.addr + it.len)?;
        // SAFETY: the caller vouches for the destination.
        Some(own_calls::during(|| unsafe { read_device(from, to) }))
    }
}

/// Frees the memory of all hashers, for good, since the program has run out. Returns whether there was any.
pub(crate) fn give_memory_back() -> bool {
    let mut has_freed = false;
    for (&context, hasher) in &mut *lock(&HASHERS) {
        if let Some(hasher) = hasher.take().filter(Hasher::is_alive) {
            // SAFETY: the context of a live hasher is live.
            has_freed |=
                unsafe { Driver::found().in_context(context, || hasher.release()) }.is_ok();
        }
    }
    has_freed
}

/// Copies from the device, and says whether that worked.
///
/// # Safety
/// As much as `from` has may be written at `to`.
pub(crate) unsafe fn read_device(from: Span, to: usize) -> bool {
    let to = ptr::with_exposed_provenance_mut(to);
    // SAFETY: the caller vouches for the destination, and the driver checks the source.
    unsafe { Driver::found().cuMemcpyDtoH_v2(to, from.addr, from.len) }.is_ok()
}

/// For the current context.
fn set_up(recorder: &Recorder) -> Option<Hasher> {
    let driver = Driver::found();
    let hasher = Hasher::new(driver)?;
    let ring = recorder.ring();
    // SAFETY: the attribute is an `int`. The ring is never unmapped, and copies to it work whether or not it is pinned.
    unsafe {
        if driver.pointer_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ring.addr).is_none() {
            driver.cuMemHostRegister_v2(ring.addr, ring.len, CU_MEMHOSTREGISTER_PORTABLE).ok();
        }
    }
    Some(hasher)
}

/// Pinned memory would cross the link anyway, reading managed memory would move it, and a kernel cannot read another context's.
fn is_memory_of(context: Handle, addr: usize) -> bool {
    // SAFETY: these attributes have at most 8 bytes.
    let attribute = |which| unsafe { Driver::found().pointer_attribute(which, addr) };
    attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == Some(CU_MEMORYTYPE_DEVICE)
        && attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED) == Some(0)
        // Pools and mappings belong to no context.
        && attribute(CU_POINTER_ATTRIBUTE_CONTEXT).is_some_and(|it| it == context as u64 || it == 0)
}
