//! The attributes of a launch, of its function and of its context that a replay has to set again.

use std::ffi::{c_int, c_uint};

use super::queries::{self, Function};
use crate::shared::cuda::{CUlaunchAttribute, constants};
use crate::shared::protocol::{CudaAttributes, Obstacle};

/// These order a launch among other work, or tell the caches about that.
const ABOUT_OTHER_WORK: [c_uint; 11] = [
    constants::CU_LAUNCH_ATTRIBUTE_IGNORE,
    constants::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
    constants::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY,
    constants::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
    constants::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT,
    constants::CU_LAUNCH_ATTRIBUTE_PRIORITY,
    constants::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
    constants::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
    constants::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT,
    constants::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
    constants::CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING,
];

const FUNCTION_CLUSTER: [c_int; 3] = [
    constants::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    constants::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    constants::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
];

/// The function's context is current.
///
/// # Safety
/// Each attribute has the value that its kind calls for.
pub(super) unsafe fn collect(
    function: Function,
    of_launch: &[CUlaunchAttribute],
    cooperative: bool,
) -> Result<CudaAttributes, Obstacle> {
    let mut all = CudaAttributes {
        cooperative,
        cluster: FUNCTION_CLUSTER.map(|it| function.attribute(it).unwrap_or(0)),
        preferred_cluster: [0; 3],
        cluster_policy: function
            .attribute(constants::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
            .unwrap_or(0),
        large_clusters: function
            .attribute(constants::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
            .is_some_and(|it| it != 0),
        shared_memory_carveout: function
            .attribute(constants::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT),
        stack_size: queries::limit(constants::CU_LIMIT_STACK_SIZE),
        heap_size: queries::limit(constants::CU_LIMIT_MALLOC_HEAP_SIZE),
    };
    for CUlaunchAttribute { id, value, .. } in of_launch {
        // SAFETY: only the words that an attribute of this kind has are read.
        let word = |index: usize| unsafe { value[index].assume_init() };
        match *id {
            constants::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => all.cooperative = word(0) != 0,
            constants::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION if word(0) == 0 => {}
            constants::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => all.cluster = [0, 1, 2].map(word),
            constants::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                all.cluster_policy = word(0);
            }
            constants::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION => {
                all.preferred_cluster = [0, 1, 2].map(word);
            }
            constants::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                all.shared_memory_carveout = Some(word(0));
            }
            id if ABOUT_OTHER_WORK.contains(&id) => {}
            id => return Err(Obstacle::UnknownAttribute { id }),
        }
    }
    Ok(all)
}
