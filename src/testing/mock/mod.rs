//! A device that a test scripts and watches.

mod addresses;
mod backend;
mod content;
mod counts;
mod first_fit;
mod ledger;
mod log;
mod memory;
mod problems;
mod queues;
mod races;
mod running;
mod script;
mod stream;
mod virtual_memory;

use std::any::Any;
use std::collections::VecDeque;
use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use fastrand::Rng;

pub use log::{CallKind, LogEntry, MockCall, MockLaunch};
pub use memory::MockMemory;
pub use script::Failure;

use crate::device::Device;
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, Value};
use crate::support::guard::PutOff;
use crate::support::sync;
use crate::support::unreported::Unreported;
use addresses::Addresses;
use ledger::Ledger;
use queues::Queues;
use races::RaceDetector;
use script::Script;

type KernelFn =
    Arc<dyn Fn(&mut MockMemory, &MockLaunch) -> Result<(), Box<dyn Error>> + Send + Sync>;

/// A device without hardware, whose abilities, addresses and failures a test decides.
///
/// As a GPU may, it fills fresh memory with garbage, and runs queued work only when that is waited
/// for. Its [`problems`](Self::problems) are the races between queues, the faults and the leaks. Any bytes load as an image, which has the mock's kernels and globals. Clones are the same mock.
///
/// ```
/// use offload_rr::testing::MockDevice;
/// use offload_rr::{DeviceAddr, Grid};
///
/// let mock = MockDevice::new().without_va().kernel("double", |memory, args| {
///     let addr = DeviceAddr::new(args[0].to_bits());
///     memory.write(addr, 2 * memory.read::<u32>(addr)?)
/// });
/// {
///     let device = mock.device();
///     let buffer = device.upload(&[21_u32])?;
///     // SAFETY: the mock runs no foreign code.
///     unsafe { device.queue()?.launch(&device.load(b"any")?.kernel("double")?, Grid::new(1, 1), (&buffer,))? };
///     assert_eq!(buffer.to_vec()?, [42]);
/// }
/// mock.assert_clean();
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone)]
pub struct MockDevice {
    state: Arc<Mutex<State>>,
    /// The thread that is in one of its kernels, and so holds the lock of the state.
    in_kernel: Arc<Mutex<Option<ThreadId>>>,
}

struct State {
    memory_size: u64,
    granularity: Option<u64>,
    addresses: Addresses,
    ledger: Ledger,
    landings: VecDeque<DeviceAddr>,
    kernels: Vec<(String, KernelFn)>,
    globals: Vec<(String, u64)>,
    script: Script,
    log: Vec<LogEntry>,
    memory: MockMemory,
    queues: Queues,
    races: RaceDetector,
    /// What each command has done that has faulted, with its entry in the log.
    faults: Vec<(usize, String)>,
    /// The payload of a kernel's panic, which goes on once the lock is free.
    panic: Option<Box<dyn Any + Send>>,
    /// What kernels have dropped.
    put_off: PutOff,
    unreported: Unreported,
    calls: Vec<&'static str>,
    breaches: Vec<String>,
    /// All users of a device have to share one `Device`, and this does not keep it alive.
    device: Option<crate::device::WeakDevice>,
}

/// These settings take effect when [`device`](Self::device) first opens the device, so give them before.
#[expect(clippy::return_self_not_must_use, reason = "every clone has the new setting too")]
impl MockDevice {
    /// A device of 4 GiB that maps addresses by 64 KiB, with no kernels and no globals.
    pub fn new() -> Self {
        let state = State {
            memory_size: 4 << 30,
            granularity: Some(1 << 16),
            addresses: Addresses::new(),
            ledger: Ledger::default(),
            landings: VecDeque::new(),
            kernels: Vec::new(),
            globals: Vec::new(),
            script: Script::default(),
            log: Vec::new(),
            memory: MockMemory::empty(),
            queues: Queues::default(),
            races: RaceDetector::default(),
            faults: Vec::new(),
            panic: None,
            put_off: PutOff::default(),
            unreported: Unreported::default(),
            calls: Vec::new(),
            breaches: Vec::new(),
            device: None,
        };
        Self { state: Arc::new(Mutex::new(state)), in_kernel: Arc::default() }
    }

    /// The device cannot map addresses.
    pub fn without_va(self) -> Self {
        self.state().granularity = None;
        self
    }

    /// The device maps addresses by this many bytes, rounded up to a power of two.
    pub fn granularity(self, bytes: u32) -> Self {
        self.state().granularity = Some(u64::from(bytes).next_power_of_two());
        self
    }

    /// The most bytes that can be allocated and mapped at once.
    pub fn memory_size(self, bytes: u64) -> Self {
        self.state().memory_size = bytes;
        self
    }

    /// While anything is waited for, the work of all queues runs in an order that follows from `seed`, within one release. Events are
    /// kept to. Without a seed, only the work that is waited for runs, and in a wait for the device the newest queue goes first.
    pub fn seed(self, seed: u64) -> Self {
        self.state().queues.random = Some(Rng::with_seed(seed));
        self
    }

    /// Adds a kernel, which is called once for each launch, whatever the grid. An error that it
    /// returns is the kernel's failure, and the rest of its queue's waiting work is dropped. A panic comes out of the call
    /// that waits for it.
    ///
    /// It reaches memory through the [`MockMemory`]. Inside it, using a device or a buffer is an error, and using the mock
    /// panics. What it drops is released by the next call of [`problems`](Self::problems).
    pub fn kernel(
        self,
        name: impl Into<String>,
        body: impl Fn(&mut MockMemory, &[Value]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.kernel_with(name, move |memory, launch| Ok(body(memory, launch.args())?))
    }

    /// The same for a kernel that sees its grid, and may fail with any error or text.
    pub fn kernel_with(
        self,
        name: impl Into<String>,
        body: impl Fn(&mut MockMemory, &MockLaunch) -> Result<(), Box<dyn Error>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.state().kernels.push((name.into(), Arc::new(body)));
        self
    }

    /// Adds a global of this many bytes, at least 1. Each loaded image has its own, which starts as zeros.
    pub fn global(self, name: impl Into<String>, bytes: u32) -> Self {
        self.state().globals.push((name.into(), bytes.max(1).into()));
        self
    }
}

impl MockDevice {
    /// The device. While it is open, this gives the same one.
    pub fn device(&self) -> Device {
        let mut state = self.state();
        state.device.as_ref().and_then(crate::device::WeakDevice::upgrade).unwrap_or_else(|| {
            let device = Device::new(backend::Mock::new(self.clone(), &state));
            state.device = Some(device.downgrade());
            device
        })
    }

    /// From now on, something else has these addresses: no allocation or mapping gets them.
    pub fn take_addresses(&self, addr: DeviceAddr, len: u64) {
        let end = DeviceAddr::new(addr.get().saturating_add(len));
        self.state().addresses.take_for_ever(AddrRange::between(addr..end));
    }

    /// The next allocation starts at `addr`, or at the first free address above it. Several calls
    /// script as many allocations. Without one, each starts at the lowest free address from 4 GiB on.
    pub fn land_next_allocation_at(&self, addr: DeviceAddr) {
        self.state().landings.push_back(addr);
    }

    /// The calls so far, those that failed included. Queued work shows when it is queued. Waiting, the zeroing of new
    /// memory and the like are left out, so that a test can rely on this.
    ///
    /// ```
    /// use offload_rr::testing::{CallKind, MockCall, MockDevice};
    ///
    /// let mock = MockDevice::new();
    /// mock.fail_next(CallKind::VaMap);
    /// assert!(mock.device().va_map(None, 1).is_err());
    /// let addr = mock.device().alloc::<u32>(8)?.addr();
    /// assert_eq!(mock.log(), [
    ///     MockCall::VaMap { hint: None, len: 1 << 16, granted: None },
    ///     MockCall::Allocate { len: 32, granted: Some(addr) },
    ///     MockCall::Free { addr, len: 32 },
    /// ]);
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    pub fn log(&self) -> Vec<MockCall> {
        self.state().log.iter().map(|entry| entry.call.clone()).collect()
    }

    /// The same calls, each with its queue.
    pub fn log_entries(&self) -> Vec<LogEntry> {
        self.state().log.clone()
    }

    /// The names of all calls so far, which [`fail_after`](Self::fail_after) counts. Unlike the [log](Self::log), they may change in a later release.
    pub fn calls(&self) -> Vec<&'static str> {
        self.state().calls.clone()
    }

    /// The number of queued commands that have not run.
    pub fn queued_commands(&self) -> usize {
        self.state().queues.commands()
    }

    /// The bytes of physical memory that are taken now: by allocations, mapped pages and [`PhysicalMemory`](crate::device::PhysicalMemory).
    /// Reserved addresses and images take none.
    pub fn memory_in_use(&self) -> u64 {
        self.state().ledger.in_use
    }

    /// The most that has been [in use](Self::memory_in_use) at once.
    pub fn peak_memory(&self) -> u64 {
        self.state().ledger.peak
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let is_in_kernel = *sync::lock(&self.in_kernel) == Some(thread::current().id());
        assert!(
            !is_in_kernel,
            "a mock cannot be used inside one of its kernels; use the `MockMemory` that the kernel gets"
        );
        sync::lock(&self.state)
    }
}

impl Default for MockDevice {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MockDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MockDevice").finish_non_exhaustive()
    }
}
