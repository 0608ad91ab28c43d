//! Telling a tensor map among a launch's arguments, whose form only the driver knows.

use std::collections::HashMap;

use crate::shared::cuda::CUtensorMap;

const LEN: usize = size_of::<CUtensorMap>();

/// Where the tensor of each map is, by the map's first word. Libraries change bits in later ones.
#[derive(Default)]
pub(super) struct TensorMaps(HashMap<u64, usize>);

impl TensorMaps {
    pub(super) fn add(&mut self, map: &CUtensorMap, tensor: usize) {
        self.0.insert(u64::from_ne_bytes(map.bytes.as_chunks().0[0]), tensor);
    }

    pub(super) fn targets_among(&self, args: &[Vec<u8>]) -> Vec<usize> {
        let starts = args.iter().flat_map(|bytes| bytes.windows(LEN).step_by(size_of::<u64>()));
        starts
            .filter_map(|map| self.0.get(&u64::from_ne_bytes(*map.first_chunk()?)).copied())
            .collect()
    }
}
