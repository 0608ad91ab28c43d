//! What a CUDA program's allocations are called.

use crate::recording::DriverRequest;
use crate::shared::protocol::CudaMemory;

/// It is the same in each launch, and in each run of a deterministic program.
pub(in crate::capture) fn block_name(kind: CudaMemory, number: u64) -> String {
    let kind = match kind {
        CudaMemory::Device => "device",
        CudaMemory::Pool => "pool",
        CudaMemory::Mapped => "mapped",
        CudaMemory::Managed => "managed",
        CudaMemory::Pinned => DriverRequest::PINNED,
        CudaMemory::Variable => DriverRequest::VARIABLE,
    };
    format!("{kind}{number}")
}
