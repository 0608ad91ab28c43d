//! What the parameters of a rebuilt kernel get.

use serde::{Deserialize, Serialize};

/// What one parameter gets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Argument {
    /// The recorded argument with this index.
    Recorded(usize),
    /// The address of a new closure of `len` bytes, made from the one that the recorded argument with this index leads to.
    Closure { index: usize, len: u64, pieces: Vec<Piece> },
    /// A [stand-in](Self::STAND_INS), as no recorded argument is known to be for it. `reason` says why, with the remedy.
    Unpaired { reason: String },
}

/// Bytes that move from one offset in the recorded closure to another in the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) len: u64,
}

impl Argument {
    /// The values that an unpaired parameter gets in turn. None is an address. Read as any type, they are NaN or a large
    /// integer, zero or false, and a large negative number.
    pub(crate) const STAND_INS: [u64; 3] = [0x7ff8_dead_7fc0_7f7f, 0, 0xc2d0_dead_ce6e_c0c0];

    /// The index of the recorded argument that it comes from.
    pub(crate) fn index(&self) -> Option<usize> {
        match *self {
            Self::Recorded(index) | Self::Closure { index, .. } => Some(index),
            Self::Unpaired { .. } => None,
        }
    }
}
