//! The symbols without which the loader refuses a shared object, even if asked to bind lazily.

use object::read::elf::Sym;
use object::{LittleEndian as LE, Object, RelocationFlags, RelocationTarget, elf};

use super::SharedObject;

impl<'data> SharedObject<'data> {
    /// The [required symbols](Self::required_symbols) but for functions that are bound when they are
    /// first called.
    pub(crate) fn symbols_bound_on_loading(&self) -> impl Iterator<Item = &'data str> {
        let (symbols, binds_now) = (self.file.elf_dynamic_symbol_table(), self.binds_now());
        let relocations = self.file.dynamic_relocations().into_iter().flatten();
        relocations.filter_map(move |(_, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let is_call = matches!(
                relocation.flags(),
                RelocationFlags::Elf { r_type: elf::R_X86_64_JUMP_SLOT | elf::R_AARCH64_JUMP_SLOT }
            );
            let symbol = symbols.symbol(index).ok().filter(|symbol| {
                symbol.is_undefined(LE) && !symbol.is_weak() && (binds_now || !is_call)
            })?;
            str::from_utf8(symbols.symbol_name(LE, symbol).ok()?).ok()
        })
    }

    /// Whether it was linked with `-z now`.
    fn binds_now(&self) -> bool {
        self.file.elf_dynamic_table().is_ok_and(|table| {
            table.iter().any(|entry| match entry.tag {
                elf::DT_BIND_NOW => true,
                elf::DT_FLAGS => entry.val & elf::DF_BIND_NOW.0 != 0,
                elf::DT_FLAGS_1 => entry.val & elf::DF_1_NOW.0 != 0,
                _ => false,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::kernels::compile;

    use super::*;

    #[test]
    fn calls_wait_unless_the_image_asks_otherwise_and_weak_symbols_are_optional() {
        let source = "extern int data, optional __attribute__((weak)); int called(void);
                      int kernel(void) { return data + optional + called(); }";
        for (binding, expected) in
            [("-Wl,-z,lazy", &["data"][..]), ("-Wl,-z,now", &["called", "data"])]
        {
            let image = compile(source, &["-nostdlib", binding]);
            let mut bound: Vec<_> =
                SharedObject::parse(&image).unwrap().symbols_bound_on_loading().collect();
            bound.sort_unstable();
            assert_eq!(bound, expected);
        }
    }
}
