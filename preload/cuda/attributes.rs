//! The attributes of a launch, of its function and of its context that a replay has to set again.

use std::ffi::c_int;

use super::driver::{self, Function};
use crate::shared::protocol::{CudaAttributes, Obstacle};

/// `CUlaunchAttribute`. Most of its value is left uninitialised.
#[repr(C)]
pub(super) struct Attribute {
    id: u32,
    padding: std::mem::MaybeUninit<u32>,
    value: [std::mem::MaybeUninit<u32>; 16],
}

const COOPERATIVE: u32 = 2;
const CLUSTER: u32 = 4;
const CLUSTER_POLICY: u32 = 5;
const PREFERRED_CLUSTER: u32 = 11;
const CARVEOUT: u32 = 14;

/// These order a launch among other work, or tell the caches about that: nothing, an access policy, a way of waiting, programmatic
/// serialisation and events, a priority, synchronisation domains, a completion event, a graph's node, and scheduling for links.
const ABOUT_OTHER_WORK: [u32; 11] = [0, 1, 3, 6, 7, 8, 9, 10, 12, 13, 16];

const FUNCTION_CARVEOUT: c_int = 9;
const FUNCTION_CLUSTER: [c_int; 3] = [11, 12, 13];
const FUNCTION_LARGE_CLUSTERS: c_int = 14;
const FUNCTION_CLUSTER_POLICY: c_int = 15;

const STACK_SIZE: c_int = 0;
const HEAP_SIZE: c_int = 2;

/// The function's context is current.
///
/// # Safety
/// Each attribute has the value that its kind calls for.
pub(super) unsafe fn collect(
    function: Function,
    of_launch: &[Attribute],
    cooperative: bool,
) -> Result<CudaAttributes, Obstacle> {
    let mut all = CudaAttributes {
        cooperative,
        cluster: FUNCTION_CLUSTER.map(|it| function.attribute(it).unwrap_or(0)),
        preferred_cluster: [0; 3],
        cluster_policy: function.attribute(FUNCTION_CLUSTER_POLICY).unwrap_or(0),
        large_clusters: function.attribute(FUNCTION_LARGE_CLUSTERS).is_some_and(|it| it != 0),
        shared_memory_carveout: function.attribute(FUNCTION_CARVEOUT),
        stack_size: driver::limit(STACK_SIZE),
        heap_size: driver::limit(HEAP_SIZE),
    };
    for Attribute { id, value, .. } in of_launch {
        // SAFETY: only the words that an attribute of this kind has are read.
        let word = |index: usize| unsafe { value[index].assume_init() };
        match *id {
            COOPERATIVE => all.cooperative = word(0) != 0,
            CLUSTER if word(0) == 0 => {}
            CLUSTER => all.cluster = [0, 1, 2].map(word),
            CLUSTER_POLICY => all.cluster_policy = word(0),
            PREFERRED_CLUSTER => all.preferred_cluster = [0, 1, 2].map(word),
            CARVEOUT => all.shared_memory_carveout = Some(word(0)),
            id if ABOUT_OTHER_WORK.contains(&id) => {}
            id => return Err(Obstacle::UnknownAttribute { id }),
        }
    }
    Ok(all)
}
