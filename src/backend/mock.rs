//! A device that defers queued work until it is waited for, as a GPU may.
//!
//! It panics on whatever a back end may take for granted and the device layer has let through.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{
    Backend, Command, KernelCall, KernelHandle, Module, Properties, Stream, Symbols, Variable,
    VariableClass,
};
use crate::addr::AddrRange;
use crate::bytes::to_usize;
use crate::limits::Limits;
use crate::{Device, DeviceAddr, Error, ImageKind, Result, Value, sync};

const GRANULARITY: u64 = 1 << 16;

/// What fresh memory holds, since no driver promises zeros.
const GARBAGE: u8 = 0xa5;

pub(crate) type KernelFn = fn(&mut State, &[Value]);

/// A back end, and the handle through which a test watches it. Any image loads, and has the given
/// kernels and one 4-byte global, `g`.
#[derive(Clone)]
pub(crate) struct Mock {
    properties: Properties,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(crate) struct State {
    kernels: Vec<(&'static str, KernelFn)>,
    blocks: BTreeMap<DeviceAddr, (Source, Vec<u8>)>,
    streams: Vec<VecDeque<Command>>,
    calls: Vec<&'static str>,
    failing_calls: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Allocate,
    VaMap,
    Load,
}

impl Mock {
    pub(crate) fn new(kernels: &[(&'static str, KernelFn)]) -> Self {
        let properties = Properties {
            name: "mock".to_owned(),
            description: "a device that defers its work".to_owned(),
            index: 0,
            image_kind: ImageKind::Unknown,
            total_memory: 16 << 20,
            va_granularity: Some(GRANULARITY),
            limits: Limits::unbounded(48 << 10),
            gpu: None,
        };
        Self {
            properties,
            state: Arc::new(Mutex::new(State { kernels: kernels.to_vec(), ..State::default() })),
        }
    }

    pub(crate) fn without_va(mut self) -> Self {
        self.properties.va_granularity = None;
        self
    }

    pub(crate) fn device(&self) -> Device {
        Device::new(self.clone())
    }

    /// The names of all calls so far.
    pub(crate) fn calls(&self) -> Vec<&'static str> {
        sync::lock(&self.state).calls.clone()
    }

    /// Makes `count` calls fail, after `calls` more have succeeded.
    pub(crate) fn fail_after(&self, calls: usize, count: usize) {
        let mut state = sync::lock(&self.state);
        let first = state.calls.len() + calls;
        state.failing_calls = first..first + count;
    }

    pub(crate) fn queued_commands(&self) -> usize {
        sync::lock(&self.state).streams.iter().map(VecDeque::len).sum()
    }

    /// The allocations, mappings and images that have not been released.
    pub(crate) fn live_blocks(&self) -> usize {
        sync::lock(&self.state).blocks.len()
    }

    fn call<T>(&self, name: &'static str, body: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut state = sync::lock(&self.state);
        state.calls.push(name);
        if state.failing_calls.contains(&(state.calls.len() - 1)) {
            return Err(Error::Driver {
                call: name.to_owned(),
                code: Some(999),
                message: "as scripted".to_owned(),
            });
        }
        Ok(body(&mut state))
    }
}

impl State {
    /// Device memory, for the back end and for kernels.
    pub(crate) fn memory(&mut self, addr: DeviceAddr, len: u64) -> &mut [u8] {
        assert!(len > 0, "an empty access reached the back end");
        let (start, (_, bytes)) =
            self.blocks.range_mut(..=addr).next_back().expect("the memory is live");
        &mut bytes[to_usize(addr.get() - start.get())..][..to_usize(len)]
    }

    fn acquire(&mut self, source: Source, hint: Option<DeviceAddr>, len: u64) -> AddrRange {
        assert!(len > 0, "an empty allocation reached the back end");
        let is_free = |range: &AddrRange| {
            self.blocks.iter().all(|(&start, (_, bytes))| {
                !AddrRange::new(start, bytes.len() as u64).unwrap().overlaps(*range)
            })
        };
        let anywhere = (1..).map(|slot| DeviceAddr::new(slot << 32));
        let range = hint
            .into_iter()
            .chain(anywhere)
            .map(|addr| AddrRange::new(addr, len).unwrap())
            .find(is_free)
            .unwrap();
        self.blocks.insert(range.start(), (source, vec![GARBAGE; to_usize(len)]));
        range
    }

    fn release(&mut self, source: Source, range: AddrRange) {
        assert!(
            self.streams.iter().all(VecDeque::is_empty),
            "memory was released with work still queued"
        );
        let released =
            self.blocks.remove(&range.start()).map(|(source, bytes)| (source, bytes.len() as u64));
        assert_eq!(
            released,
            Some((source, range.len())),
            "a release does not match its acquisition"
        );
    }

    fn drain(&mut self, stream: usize) {
        while let Some(command) = self.streams[stream].pop_front() {
            self.execute(command);
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Write { to, from } => self.write(to.start(), (*from).as_ref()),
            Command::Fill { to, pattern } => {
                self.write(to.start(), &pattern.repeat(to_usize(to.len()) / pattern.len()));
            }
            Command::Copy { to, from } => {
                let bytes = self.memory(from.start(), from.len()).to_vec();
                self.write(to, &bytes);
            }
            Command::Launch(call) => {
                (self.kernels[*call.kernel.get::<usize>()].1)(self, &call.args);
            }
        }
    }

    fn write(&mut self, to: DeviceAddr, from: &[u8]) {
        self.memory(to, from.len() as u64).copy_from_slice(from);
    }
}

impl Backend for Mock {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, len: u64) -> Result<AddrRange> {
        self.call("allocate", |state| state.acquire(Source::Allocate, None, len))
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        self.call("free", |state| state.release(Source::Allocate, range))
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        let granularity = self.properties.va_granularity.expect("the device supports VA mapping");
        assert!(
            len.is_multiple_of(granularity)
                && hint.unwrap_or_default().get().is_multiple_of(granularity)
        );
        self.call("va_map", |state| state.acquire(Source::VaMap, hint, len))
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        self.call("va_unmap", |state| state.release(Source::VaMap, range))
    }

    unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        self.call("zero", |state| state.memory(range.start(), range.len()).fill(0))
    }

    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        self.call("read", |state| to.copy_from_slice(state.memory(from.start(), from.len())))
    }

    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        self.call("write", |state| state.write(to.start(), from))
    }

    unsafe fn load(&self, _image: &[u8]) -> Result<(Box<dyn Module>, Symbols)> {
        self.call("load", |state| {
            let range = state.acquire(Source::Load, None, 4);
            let symbols = Symbols {
                kernels: state.kernels.iter().map(|(name, _)| (*name).to_owned()).collect(),
                variables: vec![Variable {
                    name: "g".to_owned(),
                    range,
                    class: VariableClass::State,
                }],
                extent: Some(range),
                ..Symbols::default()
            };
            (Box::new(LoadedImage(self.clone(), range)) as Box<dyn Module>, symbols)
        })
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        self.call("create_stream", |state| {
            state.streams.push(VecDeque::new());
            Box::new(Deferred(self.clone(), state.streams.len() - 1)) as Box<dyn Stream>
        })
    }

    fn synchronize(&self) -> Result<()> {
        // The newest stream goes first, to expose code that counts on an order between streams.
        self.call("synchronize", |state| {
            (0..state.streams.len()).rev().for_each(|stream| state.drain(stream));
        })
    }
}

struct LoadedImage(Mock, AddrRange);

impl Module for LoadedImage {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        self.0.call("kernel", |state| {
            KernelHandle::new(state.kernels.iter().position(|(other, _)| *other == name).unwrap())
        })
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        self.0.call("unload", |state| state.release(Source::Load, self.1))
    }
}

struct Deferred(Mock, usize);

impl Stream for Deferred {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        self.0.call("submit", |state| state.streams[self.1].push_back(command))
    }

    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration> {
        self.0.call("run_timed", |state| {
            state.drain(self.1);
            let start = Instant::now();
            state.execute(Command::Launch(call));
            start.elapsed()
        })
    }

    fn wait(&self) -> Result<()> {
        self.0.call("wait", |state| state.drain(self.1))
    }
}
