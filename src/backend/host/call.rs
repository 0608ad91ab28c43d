//! Calling a C function whose signature is only known at run time.

use std::ffi::c_void;
use std::{iter, ptr};

use libffi::middle::{Arg, Cif, CodePtr, Ret, Type};

use crate::backend::KernelCall;
use crate::error::{Error, Result};
use crate::model::{Convention, Dim3, ValueType};

/// `orr_thread` of `include/offload_rr.h`.
#[repr(C)]
struct Thread {
    index: Dim3,
    team: Dim3,
    threads: Dim3,
    teams: Dim3,
    shared: *mut c_void,
}

/// Runs a whole launch on this thread.
///
/// # Safety
/// The kernel is a loaded function that is sound to call with these arguments by its convention.
pub(super) unsafe fn run(call: &KernelCall) -> Result<()> {
    let code = CodePtr(ptr::with_exposed_provenance_mut(*call.kernel.get()));
    // The target is little-endian, so the address of a slot is that of any narrower value in it.
    let slots: Vec<u64> = call.args.iter().map(|arg| arg.to_bits()).collect();
    let mut args: Vec<Arg<'_>> = slots.iter().map(Arg::new).collect();

    if call.convention == Convention::OpenMp {
        let signature = signature(iter::repeat_n(ValueType::Raw, slots.len()))?;
        // SAFETY: there is a slot for each type of the signature; the caller vouches for the rest.
        unsafe { signature.call_return_into(code, &args, Ret::void()) };
        return Ok(());
    }

    let signature =
        signature(call.args.iter().map(|arg| arg.value_type()).chain([ValueType::Ptr]))?;
    let (teams, threads) = (call.grid.teams(), call.grid.threads());
    let mut shared = vec![0_u128; (call.grid.shared_memory() as usize).div_ceil(size_of::<u128>())];
    let thread_slot = std::cell::Cell::new(ptr::null::<Thread>());
    args.push(Arg::new(&thread_slot));
    for team in teams.indices() {
        shared.fill(0);
        let shared = if shared.is_empty() { ptr::null_mut() } else { shared.as_mut_ptr().cast() };
        for index in threads.indices() {
            let thread = Thread { index, team, threads, teams, shared };
            thread_slot.set(&raw const thread);
            // SAFETY: there is a slot for each type of the signature, and `thread` outlives the
            // call; the caller vouches for the rest.
            unsafe { signature.call_return_into(code, &args, Ret::void()) };
        }
    }
    Ok(())
}

fn signature(parameters: impl Iterator<Item = ValueType>) -> Result<Cif> {
    let types: Vec<Type> = parameters.map(ffi_type).collect();
    Cif::try_new(types, Type::void()).map_err(|status| Error::Driver {
        call: "ffi_prep_cif".to_owned(),
        code: None,
        message: format!("{status:?}"),
    })
}

fn ffi_type(value_type: ValueType) -> Type {
    match value_type {
        ValueType::I8 => Type::i8(),
        ValueType::I16 => Type::i16(),
        ValueType::I32 => Type::i32(),
        ValueType::I64 => Type::i64(),
        ValueType::U8 => Type::u8(),
        ValueType::U16 => Type::u16(),
        ValueType::U32 => Type::u32(),
        ValueType::U64 | ValueType::Raw => Type::u64(),
        ValueType::F32 => Type::f32(),
        ValueType::F64 => Type::f64(),
        ValueType::Ptr => Type::pointer(),
    }
}
