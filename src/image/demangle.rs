//! Demangling a C++ function's symbol, within bounds.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// The names of PyTorch and Thrust nest deeper than the demangler's default allows.
const MAX_RECURSION: u32 = 320;

/// A symbol may refer to its own parts, so that a short one stands for gigabytes.
const MAX_DEMANGLED_LEN: usize = 1 << 18;

/// A symbol as its source spells it.
pub(crate) struct Demangled {
    pub(crate) text: String,
    /// Whether all of the symbol was read. The name comes first, so it is had even if a parameter's type cannot be read.
    is_whole: bool,
}

impl Demangled {
    /// A function's name, without its parameters. `None` unless `symbol` is a mangled name that can be read.
    #[cfg(feature = "capture")]
    pub(crate) fn name(symbol: &str) -> Option<Self> {
        Self::new(symbol, DemangleOptions::new().no_params())
    }

    /// A function's name, with its parameters.
    pub(crate) fn signature(symbol: &str) -> Option<Self> {
        Self::new(symbol, DemangleOptions::new())
    }

    fn new(symbol: &str, options: DemangleOptions) -> Option<Self> {
        // A C function named `f` would be taken for the type `float`.
        if !symbol.starts_with("_Z") {
            return None;
        }
        let parsing = ParseOptions::default().recursion_limit(MAX_RECURSION);
        let (symbol, tail) = Symbol::with_tail_and_options(symbol, &parsing).ok()?;
        let options = options.no_return_type().recursion_limit(MAX_RECURSION);
        let mut text = BoundedText::default();
        symbol.structured_demangle(&mut text, &options).ok()?;
        Some(Self { text: text.0, is_whole: tail.is_empty() })
    }

    /// The types of a [signature](Self::signature)'s parameters: what stands between the commas of its last pair of brackets.
    pub(crate) fn parameter_types(&self) -> Option<Vec<&str>> {
        if !self.is_whole {
            return None;
        }
        let text = self.text.strip_suffix(')')?;
        let mut types = Vec::new();
        let mut end = text.len();
        let mut depth = 0_u32;
        for (at, letter) in text.char_indices().rev() {
            match (letter, depth) {
                (',' | '(', 0) => {
                    types.extend(Some(text[at + 1..end].trim()).filter(|it| !it.is_empty()));
                    end = at;
                    if letter == '(' {
                        types.reverse();
                        return Some(types);
                    }
                }
                (')' | '>' | ']' | '}', _) => depth += 1,
                ('(' | '<' | '[' | '{', _) => depth = depth.checked_sub(1)?,
                _ => {}
            }
        }
        None
    }
}

#[derive(Default)]
struct BoundedText(String);

impl fmt::Write for BoundedText {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if self.0.len() + more.len() > MAX_DEMANGLED_LEN {
            return Err(fmt::Error);
        }
        self.0.push_str(more);
        Ok(())
    }
}
