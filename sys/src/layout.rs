//! The layouts that liboffload 22 has on 64-bit targets, checked when the crate is built.
#![cfg(target_pointer_width = "64")]

use std::mem::offset_of;

use static_assertions::{assert_eq_size, const_assert_eq};

/// Asserts a structure's size, its alignment and the offset of each field.
macro_rules! assert_layout {
    ($name:ident: $size:literal, $align:literal { $($field:ident: $offset:literal),* }) => {
        const_assert_eq!(size_of::<crate::$name>(), $size);
        const_assert_eq!(align_of::<crate::$name>(), $align);
        $(const_assert_eq!(offset_of!(crate::$name, $field), $offset);)*
    };
}

assert_layout!(ol_error_struct_t: 16, 8 { Code: 0, Details: 8 });
assert_layout!(ol_dimensions_t: 12, 4 { x: 0, y: 4, z: 8 });
assert_layout!(ol_code_location_t: 24, 8 { FunctionName: 0, SourceFile: 8, LineNumber: 16, ColumnNumber: 20 });
assert_layout!(ol_kernel_launch_size_args_t: 40, 8 { Dimensions: 0, NumGroups: 8, GroupSize: 20, DynSharedMemory: 32 });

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
