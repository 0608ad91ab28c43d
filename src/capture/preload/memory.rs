//! The live allocations of each device, and the steps that led to them.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::{mem, process};

use crate::protocol::{Span, Trace};

/// The recorder is sent the steps once there are this many.
const TRACE_BATCH: usize = 16 * 1024;

#[derive(Default)]
pub(crate) struct Memory {
    /// The number and the size of each allocation, by device and address.
    live: BTreeMap<(c_int, usize), (u64, usize)>,
    allocations: u64,
    frees: u64,
    steps: Vec<(u64, usize)>,
    has_stopped_tracing: bool,
}

impl Memory {
    pub(crate) fn add(&mut self, device: c_int, span: Span) {
        self.allocations += 1;
        self.live.insert((device, span.addr), (self.allocations, span.len));
        self.trace(self.allocations, span.len);
    }

    /// Pinned and shared memory may be freed in the name of another device than its own.
    pub(crate) fn remove(&mut self, device: c_int, addr: usize) {
        let removed = self.live.remove(&(device, addr)).or_else(|| {
            let key = *self.live.keys().find(|key| key.1 == addr)?;
            self.live.remove(&key)
        });
        if let Some((number, _)) = removed {
            self.frees += 1;
            self.trace(number, 0);
        }
    }

    /// By address.
    pub(crate) fn of_device(&self, device: c_int) -> Vec<Span> {
        let live = self.live.range((device, 0)..=(device, usize::MAX));
        live.map(|(&(_, addr), &(_, len))| Span { addr, len }).collect()
    }

    pub(crate) fn allocations(&self) -> u64 {
        self.allocations
    }

    pub(crate) fn frees(&self) -> u64 {
        self.frees
    }

    pub(crate) fn has_long_trace(&self) -> bool {
        self.steps.len() >= TRACE_BATCH
    }

    pub(crate) fn take_trace(&mut self) -> Trace {
        Trace { process: process::id(), steps: mem::take(&mut self.steps) }
    }

    pub(crate) fn stop_tracing(&mut self) {
        self.has_stopped_tracing = true;
    }

    fn trace(&mut self, number: u64, size: usize) {
        if !self.has_stopped_tracing {
            self.steps.push((number, size));
        }
    }
}
