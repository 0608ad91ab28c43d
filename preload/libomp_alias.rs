//! A library named `libomp.so`, which leads to the libomp that the program uses.
//!
//! libomptarget opens that name to reach OMPT. Where libomp's own is `libomp.so.5`, it may find
//! nothing, or another version, which aborts the program.
#![expect(unsafe_code, reason = "the functions are called from C")]

use std::ffi::c_void;
use std::sync::OnceLock;

type Connect = unsafe extern "C" fn(*mut c_void);

static REAL: OnceLock<Connect> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn offload_rr_lead_to(real: Connect) {
    REAL.get_or_init(|| real);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_libomp_connect(tool: *mut c_void) {
    if let Some(real) = REAL.get() {
        // SAFETY: the caller meant this call for that function.
        unsafe { real(tool) };
    }
}
