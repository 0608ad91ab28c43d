//! Telling a tensor map among a launch's arguments, whose form only the driver knows.

use std::collections::HashMap;

use super::hook::Call;
use crate::shared::cuda_plugin::Status;

/// The size of a `CUtensorMap`.
const LEN: usize = 128;

/// Where the tensor of each map is, by the map's first word. Libraries change bits in later ones.
#[derive(Default)]
pub(super) struct TensorMaps(HashMap<u64, usize>);

impl TensorMaps {
    pub(super) fn targets_among(&self, args: &[Vec<u8>]) -> Vec<usize> {
        let starts = args.iter().flat_map(|bytes| bytes.windows(LEN).step_by(size_of::<u64>()));
        starts
            .filter_map(|map| self.0.get(&u64::from_ne_bytes(*map.first_chunk()?)).copied())
            .collect()
    }
}

impl Call<'_> {
    /// # Safety
    /// The call is one that makes `map` stand for the memory at `tensor`.
    pub(super) unsafe fn encode_tensor_map(self, map: *const u64, tensor: usize) -> Status {
        // SAFETY: a call that has succeeded has written the map.
        self.then(|it| _ = it.state().tensor_maps.0.insert(unsafe { map.read_unaligned() }, tensor))
    }
}
