//! The program that uses the blocks. All that it does to them is queued, since a wait of the host's would hide races.

use std::sync::{Arc, OnceLock};

use super::transcript::{Detail, Transcript};
use crate::device::{Buffer, Kernel, Queue};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, Grid};
use crate::testing::{MockDevice, MockMemory};

const READ: &str = "read_block";

/// A live block, as its user knows it.
pub(super) struct Block {
    /// Blocks are counted from 0, in the order of their allocation.
    pub(super) number: usize,
    pub(super) buffer: Buffer<u8>,
    /// The index of the queue that all its uses are ordered before.
    pub(super) queue: usize,
    /// What each byte holds once the queued work has run, if it has been written.
    pub(super) content: Option<u8>,
}

pub(super) struct Workload {
    pub(super) queues: Vec<Queue>,
    /// It keeps its image loaded, so it has to go before the mock is asked for leaks.
    read: Option<Kernel>,
    writes: u8,
    /// A sentence on the first block that did not hold what was written to it.
    loss: Arc<OnceLock<String>>,
}

impl Workload {
    /// The mock's device is not open yet.
    pub(super) fn new(mock: &MockDevice, queues: usize) -> Result<Self> {
        let loss = Arc::new(OnceLock::new());
        let noted = Arc::clone(&loss);
        let mock = mock.clone().kernel(READ, move |memory, args| {
            let args = [0, 1, 2, 3].map(|index| args[index].to_bits());
            if let Some(loss) = find_loss(memory, args) {
                noted.get_or_init(|| loss);
            }
            Ok(())
        });
        let device = mock.device();
        #[expect(unsafe_code, reason = "the check's kernel is a closure of the mock's")]
        // SAFETY: the mock runs no foreign code.
        let program = unsafe { device.load(b"the check's kernel") }?;
        let queues = (0..queues).map(|_| device.queue()).collect::<Result<_>>()?;
        Ok(Self { queues, read: Some(program.kernel(READ)?), writes: 0, loss })
    }

    /// Nothing is read after this.
    pub(super) fn unload(&mut self, transcript: &mut Transcript) {
        transcript.begin("the check releases all of its own".to_owned(), Detail::Named);
        self.read = None;
    }

    pub(super) fn loss(&self) -> Option<String> {
        self.loss.get().cloned()
    }

    /// Orders a queue after all uses of the block so far.
    pub(super) fn hand_over(
        &self,
        block: &mut Block,
        queue: usize,
        transcript: &mut Transcript,
    ) -> Result<()> {
        if block.queue == queue {
            return Ok(());
        }
        let (from, to) = (&self.queues[block.queue], &self.queues[queue]);
        transcript.begin(format!("{} waits for {}", to.id(), from.id()), Detail::Numbers);
        block.queue = queue;
        to.wait_for(&from.event()?)
    }

    pub(super) fn write(&mut self, block: &mut Block, transcript: &mut Transcript) -> Result<()> {
        // These bytes are neither the zeros nor the garbage of new memory, nor all ones.
        self.writes = self.writes % 127 + 1;
        block.content = Some(self.writes);
        let queue = &self.queues[block.queue];
        transcript.begin(format!("{} writes block {}", queue.id(), block.number), Detail::Numbers);
        queue.fill(&block.buffer, self.writes)
    }

    pub(super) fn read(&self, block: &Block, transcript: &mut Transcript) -> Result<()> {
        let (Some(content), Some(kernel)) = (block.content, &self.read) else { return Ok(()) };
        let queue = &self.queues[block.queue];
        transcript.begin(format!("{} reads block {}", queue.id(), block.number), Detail::Numbers);
        let args = (&block.buffer, block.buffer.len(), content, block.number);
        #[expect(unsafe_code, reason = "the check's kernel is a closure of the mock's")]
        // SAFETY: the mock runs no foreign code.
        unsafe {
            queue.launch(kernel, Grid::new(1, 1), args)
        }
    }
}

/// The body of the kernel. It never fails, since the allocator's own waits would report that. The mock notes a fault by itself.
fn find_loss(memory: &MockMemory, [addr, len, content, number]: [u64; 4]) -> Option<String> {
    let range = AddrRange::new(DeviceAddr::new(addr), len)?;
    let changed = memory.find_other_than(range, content.try_into().ok()?).ok()??;
    let offset = range.offset_of(changed)?;
    Some(format!("block {number} has lost its content at offset {offset}, while it was live"))
}
