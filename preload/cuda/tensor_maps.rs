//! Telling a tensor map among a launch's arguments, whose form only the driver knows.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use crate::shared::cuda::CUtensorMap;

const LEN: usize = size_of::<CUtensorMap>();

/// Libraries change a bit in this word after the driver has made a map.
const EDITED: Range<usize> = 8..16;

/// Where the tensor of each map is, by the hash of the map's other bytes. A part would not do: the first word may be a plain address.
#[derive(Default)]
pub(super) struct TensorMaps(HashMap<u64, usize>);

impl TensorMaps {
    pub(super) fn add(&mut self, map: &CUtensorMap, tensor: usize) {
        self.0.insert(key_of(map.bytes), tensor);
    }

    pub(super) fn targets_among(&self, args: &[Vec<u8>]) -> Vec<usize> {
        let candidates = args.iter().flat_map(|bytes| bytes.windows(LEN).step_by(size_of::<u64>()));
        candidates.filter_map(|bytes| self.0.get(&key_of(*bytes.first_chunk()?)).copied()).collect()
    }
}

fn key_of(mut map: [u8; LEN]) -> u64 {
    map[EDITED].fill(0);
    BuildHasherDefault::<DefaultHasher>::new().hash_one(map)
}
