//! The layouts that liboffload 22 and 23 have on 64-bit targets, checked when the crate is built.
#![cfg(target_pointer_width = "64")]

use std::mem::offset_of;

use static_assertions::{assert_eq_size, const_assert_eq};

use crate::v23;

/// Asserts a structure's size, its alignment and the offset of each field.
macro_rules! assert_layout {
    ($name:ty: $size:literal, $align:literal { $($field:ident: $offset:literal),* }) => {
        const_assert_eq!(size_of::<$name>(), $size);
        const_assert_eq!(align_of::<$name>(), $align);
        $(const_assert_eq!(offset_of!($name, $field), $offset);)*
    };
}

assert_layout!(crate::ol_error_struct_t: 16, 8 { Code: 0, Details: 8 });
assert_layout!(crate::ol_dimensions_t: 12, 4 { x: 0, y: 4, z: 8 });
assert_layout!(crate::ol_code_location_t: 24, 8 { FunctionName: 0, SourceFile: 8, LineNumber: 16, ColumnNumber: 20 });
assert_layout!(crate::ol_kernel_launch_size_args_t: 40, 8 { Dimensions: 0, NumGroups: 8, GroupSize: 20, DynSharedMemory: 32 });
assert_layout!(v23::ol_init_args_t: 24, 8 { Size: 0, NumPlatforms: 8, Platforms: 16 });
assert_layout!(v23::ol_kernel_launch_prop_t: 16, 8 { type_: 0, data: 8 });

assert_eq_size!(
    u32,
    v23::ol_event_flags_t,
    v23::ol_kernel_launch_prop_type_t,
    v23::ol_mem_migration_flags_t
);
assert_eq_size!(
    u32,
    crate::ol_alloc_type_t,
    crate::ol_device_fp_capability_flags_t,
    crate::ol_device_info_t,
    crate::ol_device_type_t,
    crate::ol_errc_t,
    crate::ol_event_info_t,
    crate::ol_mem_info_t,
    crate::ol_memory_register_flags_t,
    crate::ol_platform_backend_t,
    crate::ol_platform_info_t,
    crate::ol_queue_info_t,
    crate::ol_symbol_info_t,
    crate::ol_symbol_kind_t,
);
assert_eq_size!(
    usize,
    crate::ol_result_t,
    crate::ol_device_iterate_cb_t,
    crate::ol_host_function_cb_t
);
