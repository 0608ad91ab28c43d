//! Telling whether two arguments reach a host kernel where a structure of them would.
//!
//! A structure gets all the registers that it needs or none, whereas each argument takes one as long as any is left.

use super::arguments::Argument;
use crate::model::ValueType;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

const INTEGER_REGISTERS: usize = if IS_AARCH64 { 8 } else { 6 };
const FLOAT_REGISTERS: usize = 8;

/// The most registers of one kind that a structure takes.
const MAX_PER_STRUCTURE: usize = if IS_AARCH64 { 4 } else { 2 };

/// Whether both `words` are sure to be in registers after the `earlier` arguments, or both on the stack.
pub(super) fn travel_together(earlier: &[Argument<'_>], words: &[Argument<'_>]) -> bool {
    let count = |arguments: &[Argument<'_>], is_float| {
        let kinds = arguments.iter().map(|it| it.value_type().map(ValueType::is_float));
        kinds.filter(|&kind| kind == is_float).count()
    };
    // AArch64 puts a structure of a float and an integer into two integer registers.
    let is_mixed = count(words, Some(true)) == 1;
    if count(words, None) > 0 || (IS_AARCH64 && is_mixed) {
        return false;
    }
    let mut are_in_registers = true;
    let mut are_on_stack = true;
    for (is_float, registers) in [(false, INTEGER_REGISTERS), (true, FLOAT_REGISTERS)] {
        let needed = count(words, Some(is_float));
        let least_taken = count(earlier, Some(is_float));
        let most_taken = least_taken + MAX_PER_STRUCTURE * count(earlier, None);
        if needed > 0 {
            are_in_registers &= most_taken + needed <= registers;
            are_on_stack &= least_taken >= registers;
        }
    }
    are_in_registers || are_on_stack
}
