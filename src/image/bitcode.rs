//! What LLVM bitcode says about the compiler that wrote it, and about the device that it is for.
//!
//! Only the start of the bitstream is read, up to the module's target triple.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use super::ImageKind;

pub(super) const MAGIC: &[u8] = b"BC\xc0\xde";

/// What the number in front of each item of a block means. Higher ones stand for abbreviations.
const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;

const MODULE_BLOCK: u64 = 8;
const ATTRIBUTE_GROUP_BLOCK: u64 = 10;
const IDENTIFICATION_BLOCK: u64 = 13;
const TRIPLE_RECORD: u64 = 2;

/// The characters that an abbreviation can store in six bits.
const CHAR_6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

/// The facts that are needed to compile a module.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Bitcode {
    /// The major release of LLVM that wrote it.
    pub(crate) release: Option<u32>,
    pub(crate) triple: String,
    /// The `target-cpu` of its first function that has one, such as `sm_90`.
    pub(crate) processor: Option<String>,
}

impl Bitcode {
    /// `None` if it is damaged, or names no target.
    pub(crate) fn parse(file: &[u8]) -> Option<Self> {
        let mut stream = Block { bytes: file.strip_prefix(MAGIC)?, position: 0, width: 2 };
        let mut bitcode = Self::default();
        while stream.item()? == ENTER_BLOCK {
            match stream.inner_block()? {
                (IDENTIFICATION_BLOCK, block) => bitcode.release = release_in(block),
                (MODULE_BLOCK, block) => return bitcode.with_module(block),
                _ => {}
            }
        }
        None
    }

    /// The bitcode that the linker has left in a compiled `image`, when told to embed it.
    pub(crate) fn embedded_in(image: &[u8]) -> Option<&[u8]> {
        let elf = ElfFile64::<LittleEndian>::parse(image).ok()?;
        let section = elf.section_by_name(".llvmbc")?.data().ok()?;
        section.starts_with(MAGIC).then_some(section)
    }

    /// The kind of image that it compiles to.
    pub(crate) fn target(&self) -> ImageKind {
        match self.triple.split('-').next() {
            Some("x86_64") => ImageKind::X86_64,
            Some("aarch64") => ImageKind::Aarch64,
            Some("nvptx64") => ImageKind::Cuda,
            Some("amdgcn") => ImageKind::AmdGpu,
            _ => ImageKind::Unknown,
        }
    }

    fn with_module(mut self, mut module: Block<'_>) -> Option<Self> {
        loop {
            match module.item()? {
                ENTER_BLOCK => {
                    if let (ATTRIBUTE_GROUP_BLOCK, groups) = module.inner_block()? {
                        self.processor = processor_in(groups);
                    }
                }
                DEFINE_ABBREVIATION => module.skip_abbreviation()?,
                PLAIN_RECORD => {
                    if let (TRIPLE_RECORD, text) = module.record()? {
                        self.triple = text;
                        return Some(self);
                    }
                }
                _ => return None,
            }
        }
    }
}

/// The first record names the producer, as `LLVM22.1.8`. It is abbreviated if all its characters allow that.
fn release_in(mut block: Block<'_>) -> Option<u32> {
    let producer = loop {
        match block.item()? {
            END_BLOCK | ENTER_BLOCK => return None,
            DEFINE_ABBREVIATION => block.skip_abbreviation()?,
            PLAIN_RECORD => break block.record()?.1,
            _ => break block.text_of_6_bits()?,
        }
    };
    producer.strip_prefix("LLVM")?.split('.').next()?.parse().ok()
}

/// An attribute's key and its value each end with a zero.
fn processor_in(mut groups: Block<'_>) -> Option<String> {
    while groups.item()? == PLAIN_RECORD {
        let (_, attributes) = groups.record()?;
        if let Some((_, rest)) = attributes.split_once("target-cpu\0") {
            return rest.split('\0').next().map(str::to_owned);
        }
    }
    None
}

/// The unread items of a block.
struct Block<'a> {
    bytes: &'a [u8],
    /// In bits.
    position: usize,
    /// The bits of the number in front of each item.
    width: u64,
}

impl Block<'_> {
    fn item(&mut self) -> Option<u64> {
        self.fixed(self.width)
    }

    fn fixed(&mut self, width: u64) -> Option<u64> {
        let mut number = 0;
        for index in 0..width {
            let bit = self.bytes.get(self.position / 8)? >> (self.position % 8) & 1;
            number |= u64::from(bit) << index;
            self.position += 1;
        }
        Some(number)
    }

    /// A number in chunks of `width` bits, of which the highest says that another follows.
    fn variable(&mut self, width: u64) -> Option<u64> {
        let mut number = 0;
        let mut shift = 0;
        while shift < u64::from(u64::BITS) {
            number |= self.fixed(width - 1)? << shift;
            if self.fixed(1)? == 0 {
                return Some(number);
            }
            shift += width - 1;
        }
        None
    }

    /// The kind and the content of the block that starts here, which is then passed over.
    fn inner_block(&mut self) -> Option<(u64, Self)> {
        let kind = self.variable(8)?;
        let width = self.variable(4).filter(|width| (2..=32).contains(width))?;
        self.position = self.position.next_multiple_of(32);
        let len = usize::try_from(self.fixed(32)? * 4).ok()?;
        let bytes = self.bytes.get(self.position / 8..)?.get(..len)?;
        self.position += len * 8;
        Some((kind, Self { bytes, position: 0, width }))
    }

    /// The code of a record that is not abbreviated, and its operands as characters.
    fn record(&mut self) -> Option<(u64, String)> {
        let code = self.variable(6)?;
        let mut text = String::new();
        for _ in 0..self.variable(6)? {
            let operand = u8::try_from(self.variable(6)?);
            text.push(operand.map_or(char::REPLACEMENT_CHARACTER, char::from));
        }
        Some((code, text))
    }

    fn text_of_6_bits(&mut self) -> Option<String> {
        let mut text = String::new();
        for _ in 0..self.variable(6)? {
            text.push(CHAR_6[usize::try_from(self.fixed(6)?).ok()?].into());
        }
        Some(text)
    }

    fn skip_abbreviation(&mut self) -> Option<()> {
        /// The encodings that a width follows.
        const FIXED_OR_VARIABLE: [u64; 2] = [1, 2];
        for _ in 0..self.variable(5)? {
            let is_literal = self.fixed(1)? == 1;
            if is_literal {
                self.variable(8)?;
            } else if FIXED_OR_VARIABLE.contains(&self.fixed(3)?) {
                self.variable(5)?;
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::openmp::Clang;

    use super::*;

    #[test]
    fn each_clang_s_bitcode_tells_its_release_and_its_device() {
        let targets = [
            ("x86_64-pc-linux-gnu", "-march=", "haswell", ImageKind::X86_64),
            ("nvptx64-nvidia-cuda", "-march=", "sm_90", ImageKind::Cuda),
            ("amdgcn-amd-amdhsa", "-mcpu=", "gfx90a", ImageKind::AmdGpu),
        ];
        for clang in Clang::installed() {
            for (triple, flag, processor, kind) in targets {
                let flags = [&format!("--target={triple}")[..], &format!("{flag}{processor}")];
                let file = clang.bitcode("void kernel(int *x) { *x = 1; }", &flags);
                let bitcode = Bitcode::parse(&file).unwrap();
                assert_eq!(bitcode.release, Some(clang as u32));
                assert_eq!(bitcode.triple, triple);
                assert_eq!(bitcode.processor.as_deref(), Some(processor));
                assert_eq!(bitcode.target(), kind);
                assert_eq!(Bitcode::parse(&file[..200]), None);
            }
        }
    }
}
