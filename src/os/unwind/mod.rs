//! Walking the stack of an interrupted thread from its signal handler.
//!
//! The system's unwinder takes the loader's lock and may allocate, so it hangs or crashes if the thread was interrupted in either. This one
//! takes no lock and never allocates: it finds code through `/proc/self/maps`, and has gimli interpret the call frame information in
//! storage on the stack. Its only calls out are `pread`s. Nothing in this folder may do more.

mod objects;
mod registers;

use std::fs::File;
use std::io;

use gimli::{
    CfaRule, Encoding, Evaluation, EvaluationResult, EvaluationStorage, Location, Piece, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindTableRow, Value,
};

use objects::{FrameTables, Slice};
use registers::Registers;

/// A spoilt stack may lead in a circle.
const MAX_FRAMES: usize = 1 << 16;

/// The files that a walk reads. They are opened ahead, as a dying process may have run out of descriptors.
#[derive(Debug)]
pub(crate) struct Unwinder {
    maps: File,
    /// Reading a bad address through this is an error, and no further fault.
    memory: File,
}

impl Unwinder {
    pub(crate) fn of_this_process() -> io::Result<Self> {
        Ok(Self { maps: File::open("/proc/self/maps")?, memory: File::open("/proc/self/mem")? })
    }

    /// Visits an address inside the current instruction of each caller of the interrupted function, from the innermost on, until
    /// `visit` returns false. The walk also ends at code without call frame information.
    pub(crate) fn visit_callers(
        &self,
        context: &libc::ucontext_t,
        mut visit: impl FnMut(u64) -> bool,
    ) {
        let mut frame =
            Frame { code: interrupted_code(context), registers: Registers::of(context) };
        let mut tables: Option<FrameTables> = None;
        for _ in 0..MAX_FRAMES {
            if !tables.as_ref().is_some_and(|tables| tables.covers(frame.code)) {
                tables = FrameTables::of_code_at(frame.code, &self.maps, &self.memory);
            }
            match tables.as_ref().and_then(|tables| self.caller_of(&frame, tables)) {
                Some(caller) if visit(caller.code) => frame = caller,
                _ => return,
            }
        }
    }

    fn caller_of(&self, frame: &Frame, tables: &FrameTables) -> Option<Frame> {
        let entry = tables.entry_for(frame.code)?;
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = entry
            .unwind_info_for_address(&tables.frames, &tables.bases, &mut context, frame.code)
            .ok()?;
        let evaluate = |expression: &UnwindExpression<usize>, first: Option<u64>| {
            let code = expression.get(&tables.frames).ok()?.0;
            self.evaluate(code, entry.cie().encoding(), first, &frame.registers)
        };
        // The canonical frame address is the caller's stack pointer.
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                frame.registers.get(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut registers = frame.registers;
        registers.set(Registers::STACK_POINTER, Some(cfa));
        for (register, rule) in row.registers() {
            let value = match rule {
                RegisterRule::SameValue => frame.registers.get(*register),
                RegisterRule::Register(other) => frame.registers.get(*other),
                RegisterRule::Offset(offset) => self.word_at(cfa.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(cfa)).and_then(|addr| self.word_at(addr))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(cfa)),
                _ => None,
            };
            registers.set(*register, value);
        }
        let resumes_at = registers.code_address(entry.cie().return_address_register())?;
        // A return address lies after its call, and may belong to the next line or function. A signal returns to the instruction itself.
        let code = resumes_at.checked_sub(u64::from(!entry.is_signal_trampoline()))?;
        Some(Frame { code, registers })
    }

    /// The result of a DWARF expression, whose stack starts with `first`.
    fn evaluate(
        &self,
        code: Slice,
        encoding: Encoding,
        first: Option<u64>,
        registers: &Registers,
    ) -> Option<u64> {
        let mut evaluation = Evaluation::<Slice, OnStack>::new_in(code, encoding);
        if let Some(first) = first {
            evaluation.set_initial_value(first);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.word_at(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Some(*address),
            _ => None,
        }
    }

    fn word_at(&self, addr: u64) -> Option<u64> {
        objects::read(&self.memory, addr).map(u64::from_le_bytes)
    }
}

/// The address of the instruction that a signal has interrupted.
pub(crate) fn interrupted_code(context: &libc::ucontext_t) -> u64 {
    registers::program_counter(context)
}

struct Frame {
    /// An address inside the instruction that the function is at.
    code: u64,
    registers: Registers,
}

/// Has gimli keep its state in arrays. By default it uses the heap.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 48];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl EvaluationStorage<Slice> for OnStack {
    type Stack = [Value; 16];
    type ExpressionStack = [(Slice, Slice); 0];
    type Result = [Piece<Slice>; 1];
}
