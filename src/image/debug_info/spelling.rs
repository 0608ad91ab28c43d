//! A type as its source spells it, for messages.

use gimli::constants as dw;

use super::{Place, Units};

/// How many pointers and qualifiers are followed. A damaged file may have a cycle of them.
const MAX_STEPS: u32 = 16;

impl Units<'_> {
    /// As in `const float *` or `uint64_t`. Aliases are kept, and Rust's DWARF names even its pointers.
    pub(super) fn spelling(&self, place: Place) -> String {
        self.spell(Some(place), MAX_STEPS)
    }

    fn spell(&self, place: Option<Place>, steps: u32) -> String {
        let Some(place) = place else { return "void".to_owned() };
        let (Some(entry), Some(steps)) = (self.entry(place), steps.checked_sub(1)) else {
            return "...".to_owned();
        };
        if let Some(name) = self.text(place.0, &entry, dw::DW_AT_name) {
            return name;
        }
        let inner = self.spell(self.type_of(place.0, &entry), steps);
        let is_pointer = inner.ends_with('*');
        match entry.tag() {
            dw::DW_TAG_pointer_type if is_pointer => format!("{inner}*"),
            dw::DW_TAG_pointer_type => format!("{inner} *"),
            dw::DW_TAG_reference_type => format!("{inner} &"),
            dw::DW_TAG_rvalue_reference_type => format!("{inner} &&"),
            dw::DW_TAG_const_type if !is_pointer => format!("const {inner}"),
            dw::DW_TAG_array_type => format!("{inner}[]"),
            dw::DW_TAG_subroutine_type => format!("{inner}(...)"),
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type => "struct".to_owned(),
            dw::DW_TAG_union_type => "union".to_owned(),
            // The other qualifiers make no difference to a caller.
            _ => inner,
        }
    }
}
