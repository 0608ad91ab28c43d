//! Calling a C function whose signature is only known at run time.

use std::ffi::c_void;
use std::{iter, mem, ptr};

use libffi::middle::{Cif, Type};
use libffi::raw::ffi_call;

use crate::backend::KernelCall;
use crate::error::{Error, Result};
use crate::host_kernel::Thread;
use crate::model::{Convention, ParameterType, Parameters, ValueType};
use crate::openmp::{Generation, TargetRegion};

/// What the handle of a kernel holds.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    addr: usize,
    /// Whether its only parameter is an array of pointers to the arguments.
    takes_array: bool,
}

impl Function {
    pub(crate) fn new(addr: usize, name: &str, generation: Option<Generation>) -> Self {
        Self {
            addr,
            takes_array: generation == Some(Generation::Clang23)
                && TargetRegion::of_symbol(name).is_some(),
        }
    }
}

/// Up to this size, the registers that carry a structure depend on the types of its fields.
const MAX_IN_REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };

/// The error says which structure cannot be passed as a C compiler would.
pub(crate) fn check_structures(parameters: &Parameters) -> Result<(), String> {
    for (index, (kind, bytes)) in parameters.iter().enumerate() {
        let ParameterType::Structure { align, fields } = kind else { continue };
        let widest = fields.iter().map(|field| field.size()).max();
        if *align != widest.unwrap_or((*align).min(8)) {
            return Err(format!(
                "argument {index} is a packed or over-aligned structure, which the host cannot pass"
            ));
        } else if fields.is_empty() && bytes.len() <= MAX_IN_REGISTERS {
            return Err(format!(
                "argument {index} is a structure that the host passes in registers, so it needs `Structure::with_fields`"
            ));
        } else if fields.iter().any(|field| field.is_half()) && bytes.len() <= MAX_IN_REGISTERS {
            return Err(format!(
                "argument {index} is a small structure with a 16-bit float, which the host cannot pass by value"
            ));
        }
    }
    Ok(())
}

/// Runs a whole launch on this thread.
///
/// # Safety
/// The kernel is a loaded function that is sound to call with these arguments by its convention.
pub(crate) unsafe fn run(call: &KernelCall) -> Result<()> {
    let Function { addr, takes_array } = *call.kernel.get();
    // SAFETY: that is the address of a function. libffi only takes it under this type.
    let code =
        unsafe { mem::transmute::<*const (), extern "C" fn()>(ptr::with_exposed_provenance(addr)) };
    // The target is little-endian, so the address of a word is that of any narrower value in it.
    let mut words: Vec<u64> = call.parameters.words().collect();
    let place = |next: &mut *mut u64, (_, bytes): (_, &[u8])| {
        Some(mem::replace(next, next.wrapping_add(bytes.len().div_ceil(8))).cast::<c_void>())
    };
    let mut args: Vec<_> = call.parameters.iter().scan(words.as_mut_ptr(), place).collect();

    if call.convention == Convention::OpenMp {
        let mut array = args.as_mut_ptr();
        let mut only_array = [(&raw mut array).cast()];
        let args = if takes_array { &mut only_array[..] } else { &mut args };
        let signature = signature(vec![Type::u64(); args.len()])?;
        // SAFETY: `args` points to a word for each type of the signature; the caller vouches for the kernel.
        unsafe { ffi_call(signature.as_raw_ptr(), Some(code), ptr::null_mut(), args.as_mut_ptr()) };
        return Ok(());
    }

    let types = call.parameters.iter().map(|(kind, bytes)| parameter_type(kind, bytes.len()));
    let signature = signature(types.chain([Type::pointer()]).collect())?;
    let (teams, threads) = (call.grid.teams(), call.grid.threads());
    let mut shared = vec![0_u128; (call.grid.shared_memory() as usize).div_ceil(size_of::<u128>())];
    let mut fresh_args = Vec::new();
    for team in teams.indices() {
        shared.fill(0);
        let shared = if shared.is_empty() { ptr::null_mut() } else { shared.as_mut_ptr().cast() };
        for index in threads.indices() {
            let thread = Thread { thread: index, team, threads, teams, shared };
            let mut last = &raw const thread;
            // libffi replaces the entry of a large structure by the address of a copy on its own stack.
            fresh_args.clone_from(&args);
            fresh_args.push((&raw mut last).cast());
            // SAFETY: `fresh_args` points to a value for each type of the signature, and `thread` outlives
            // the call; the caller vouches for the kernel.
            unsafe {
                ffi_call(
                    signature.as_raw_ptr(),
                    Some(code),
                    ptr::null_mut(),
                    fresh_args.as_mut_ptr(),
                );
            };
        }
    }
    Ok(())
}

fn parameter_type(kind: &ParameterType, size: usize) -> Type {
    match kind {
        ParameterType::Scalar(scalar) => ffi_type(*scalar),
        // It is passed in memory, so any fields will do that give its size and alignment.
        ParameterType::Structure { align, fields } if fields.is_empty() => {
            let unit = [ValueType::U8, ValueType::U16, ValueType::U32, ValueType::U64]
                [align.ilog2() as usize];
            Type::structure(iter::repeat_n(unit, size / align).map(ffi_type))
        }
        ParameterType::Structure { fields, .. } => {
            // A structure with a 16-bit float is passed in memory too, where only the field's size counts.
            let stored = |&field: &ValueType| if field.is_half() { ValueType::U16 } else { field };
            Type::structure(fields.iter().map(stored).map(ffi_type))
        }
    }
}

fn signature(types: Vec<Type>) -> Result<Cif> {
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
        // libffi has no 16-bit float. One travels in the low bits of the register or the stack slot that an `f32` would take.
        ValueType::F16 | ValueType::Bf16 | ValueType::F32 => Type::f32(),
        ValueType::F64 => Type::f64(),
        ValueType::Ptr => Type::pointer(),
    }
}
