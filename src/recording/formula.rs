//! Sizes that are written as a formula, such as `32x8` or `cover/4`.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::support::number::parse_integer;

/// A number of teams or threads, or of bytes of shared memory, as it is typed.
///
/// | Text | Means |
/// |---|---|
/// | `128` | That many along x. `0` alone is the recorded number |
/// | `32x8`, `8x8x4` | That many along x, y and z. An axis that is left out stays as recorded |
/// | `16*16+8/2` | Sums of products. A quotient is rounded up |
/// | `cover` | As many teams as it takes to have the recorded number of threads along an axis. It also goes for the axes that are left out |
/// | `threads` | For shared memory: the threads of one team |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Formula {
    text: String,
    /// One to three sums.
    axes: Vec<Vec<Product>>,
}

type Product = Vec<Factor>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Factor {
    divides: bool,
    operand: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Number(u32),
    Cover,
    Threads,
}

impl Formula {
    pub(super) fn axis_count(&self) -> usize {
        self.axes.len()
    }

    pub(super) fn has(&self, operand: Operand) -> bool {
        self.axes.iter().flatten().flatten().any(|factor| factor.operand == operand)
    }

    /// Whether it is just `0`.
    pub(super) fn is_zero(&self) -> bool {
        self.axes == Self::from(0).axes
    }

    /// Its value along `axis`, where a word stands for `word`.
    pub(super) fn evaluate(&self, axis: usize, word: u64) -> Result<u32> {
        let value_of = |product: &Product| {
            let mut numerator = 1_u128;
            let mut denominator = 1_u128;
            for factor in product {
                let value = match factor.operand {
                    Operand::Number(number) => number.into(),
                    Operand::Cover | Operand::Threads => word,
                };
                let side = if factor.divides { &mut denominator } else { &mut numerator };
                *side = side.checked_mul(value.into())?;
            }
            (denominator > 0).then(|| numerator.div_ceil(denominator))
        };
        let sum = self.axes[axis].iter().try_fold(0_u128, |sum, it| sum.checked_add(value_of(it)?));
        sum.and_then(|sum| sum.try_into().ok()).ok_or_else(|| {
            Error::invalid(format!("`{self}` divides by 0, or comes to more than {}", u32::MAX))
        })
    }
}

impl From<u32> for Formula {
    fn from(number: u32) -> Self {
        let factor = Factor { divides: false, operand: Operand::Number(number) };
        Self { text: number.to_string(), axes: vec![vec![vec![factor]]] }
    }
}

impl FromStr for Formula {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // `0x10` is a number in hex, and no pair.
        if let Some(number) = parse_number(text) {
            return Ok(number.into());
        }
        let axes = text.split(['x', 'X']).map(|sum| sum.split('+').map(parse_product).collect());
        match axes.collect::<Option<Vec<_>>>() {
            Some(axes) if axes.len() <= 3 => Ok(Self { text: text.to_owned(), axes }),
            _ => Err(Error::invalid(format!(
                "`{text}` is not a number from 0 to {}, or sizes along x, y and z; write it like 128, 32x8 or cover/4",
                u32::MAX
            ))),
        }
    }
}

fn parse_product(text: &str) -> Option<Product> {
    let mut product = Vec::new();
    for quotient in text.split('*') {
        for (index, operand) in quotient.split('/').enumerate() {
            let operand = match operand.trim() {
                "cover" => Operand::Cover,
                "threads" => Operand::Threads,
                number => Operand::Number(parse_number(number)?),
            };
            product.push(Factor { divides: index > 0, operand });
        }
    }
    Some(product)
}

fn parse_number(text: &str) -> Option<u32> {
    parse_integer(text)?.try_into().ok()
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
