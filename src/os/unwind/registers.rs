//! The general registers of one frame, by their numbers in DWARF.

use gimli::Register;

/// A register whose value has been lost is `None`.
#[derive(Clone, Copy)]
pub(super) struct Registers([Option<u64>; 32]);

impl Registers {
    pub(super) const STACK_POINTER: Register =
        if cfg!(target_arch = "aarch64") { gimli::AArch64::SP } else { gimli::X86_64::RSP };

    #[cfg(target_arch = "x86_64")]
    pub(super) fn of(context: &libc::ucontext_t) -> Self {
        use libc::{
            REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP,
            REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
        };
        const IN_DWARF_ORDER: [libc::c_int; 17] = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        let mut values = [None; 32];
        for (value, index) in values.iter_mut().zip(IN_DWARF_ORDER) {
            *value = Some(context.uc_mcontext.gregs[index.unsigned_abs() as usize].cast_unsigned());
        }
        Self(values)
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn of(context: &libc::ucontext_t) -> Self {
        let machine = &context.uc_mcontext;
        // The stack pointer follows x0 to x30.
        Self(std::array::from_fn(|index| Some(*machine.regs.get(index).unwrap_or(&machine.sp))))
    }

    pub(super) fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    /// Ignores any but a general register.
    pub(super) fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    /// A return address, without the signature that `AArch64` may keep in its upper bits.
    pub(super) fn code_address(&self, register: Register) -> Option<u64> {
        const ADDRESS_BITS: u64 =
            if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { u64::MAX };
        Some(self.get(register)? & ADDRESS_BITS)
    }
}

pub(super) fn program_counter(context: &libc::ucontext_t) -> u64 {
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.gregs[libc::REG_RIP as usize].cast_unsigned();
    #[cfg(target_arch = "aarch64")]
    context.uc_mcontext.pc
}
