//! The stack machine whose program a pickle is, without the instructions that run code.

use super::{Id, Object, PROTOCOL};

// The instructions, by their names in Python's `pickletools`.
const MARK: u8 = b'(';
const STOP: u8 = b'.';
const FRAME: u8 = 0x95;
const BINPUT: u8 = b'q';
const LONG_BINPUT: u8 = b'r';
const MEMOIZE: u8 = 0x94;
const BINGET: u8 = b'h';
const LONG_BINGET: u8 = b'j';
const APPEND: u8 = b'a';
const APPENDS: u8 = b'e';
const ADDITEMS: u8 = 0x90;
const SETITEM: u8 = b's';
const SETITEMS: u8 = b'u';
const NONE: u8 = b'N';
const NEWTRUE: u8 = 0x88;
const NEWFALSE: u8 = 0x89;
const BININT: u8 = b'J';
const BININT1: u8 = b'K';
const BININT2: u8 = b'M';
const LONG1: u8 = 0x8a;
const LONG4: u8 = 0x8b;
const BINFLOAT: u8 = b'G';
const SHORT_BINUNICODE: u8 = 0x8c;
const BINUNICODE: u8 = b'X';
const BINUNICODE8: u8 = 0x8d;
const SHORT_BINBYTES: u8 = b'C';
const BINBYTES: u8 = b'B';
const BINBYTES8: u8 = 0x8e;
const BYTEARRAY8: u8 = 0x96;
const EMPTY_LIST: u8 = b']';
const EMPTY_TUPLE: u8 = b')';
const EMPTY_SET: u8 = 0x8f;
const EMPTY_DICT: u8 = b'}';
const TUPLE: u8 = b't';
const TUPLE1: u8 = 0x85;
const TUPLE2: u8 = 0x86;
const TUPLE3: u8 = 0x87;
const FROZENSET: u8 = 0x91;
const GLOBAL: u8 = b'c';
const STACK_GLOBAL: u8 = 0x93;

const CUT_SHORT: &str = "it is cut short";
const DAMAGED: &str = "it is damaged";

type Step<T = ()> = Result<T, &'static str>;

/// Returns the table of objects, and which of them the pickle stands for.
pub(super) fn run(bytes: &[u8]) -> Result<(Vec<Object<'_>>, Id), String> {
    let mut machine = Machine { rest: bytes, ..Machine::default() };
    loop {
        let at = bytes.len() - machine.rest.len();
        match machine.step() {
            Ok(None) => {}
            Ok(Some(root)) => return Ok((machine.objects, root)),
            Err(reason) => return Err(format!("{reason}, at byte {at}")),
        }
    }
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    /// Heights of the stack.
    marks: Vec<usize>,
    /// The objects that may be referred to again.
    memo: Vec<Id>,
}

impl<'a> Machine<'a> {
    /// Carries out one instruction. The last gives the result.
    fn step(&mut self) -> Step<Option<Id>> {
        let [instruction] = self.array()?;
        match instruction {
            STOP => return self.stack.pop().ok_or(DAMAGED).map(Some),
            PROTOCOL => self.take(1).map(drop)?,
            FRAME => self.take(8).map(drop)?,
            MARK => self.marks.push(self.stack.len()),
            BINPUT => self.count::<1>().and_then(|slot| self.remember(slot))?,
            LONG_BINPUT => self.count::<4>().and_then(|slot| self.remember(slot))?,
            MEMOIZE => self.remember(self.memo.len())?,
            BINGET => self.count::<1>().and_then(|slot| self.recall(slot))?,
            LONG_BINGET => self.count::<4>().and_then(|slot| self.recall(slot))?,
            APPEND => self.fill(self.below(1)?, false)?,
            SETITEM => self.fill(self.below(2)?, true)?,
            APPENDS | ADDITEMS => self.mark().and_then(|from| self.fill(from, false))?,
            SETITEMS => self.mark().and_then(|from| self.fill(from, true))?,
            _ => self.make(instruction).and_then(|object| self.push(object))?,
        }
        Ok(None)
    }

    /// Carries out an instruction that gives a new object.
    fn make(&mut self, instruction: u8) -> Step<Object<'a>> {
        let bytes = |_| Object::Other("bytes");
        Ok(match instruction {
            NONE => Object::None,
            NEWTRUE => Object::Bool(true),
            NEWFALSE => Object::Bool(false),
            BININT1 => Object::Unsigned(self.count::<1>()? as u64),
            BININT2 => Object::Unsigned(self.count::<2>()? as u64),
            BININT => integer(self.take(4)?),
            LONG1 => integer(self.counted::<1>()?),
            LONG4 => integer(self.counted::<4>()?),
            BINFLOAT => Object::Float(f64::from_be_bytes(self.array()?)),
            SHORT_BINUNICODE => Object::Text(self.counted::<1>()?),
            BINUNICODE => Object::Text(self.counted::<4>()?),
            BINUNICODE8 => Object::Text(self.counted::<8>()?),
            SHORT_BINBYTES => self.counted::<1>().map(bytes)?,
            BINBYTES => self.counted::<4>().map(bytes)?,
            BINBYTES8 | BYTEARRAY8 => self.counted::<8>().map(bytes)?,
            EMPTY_LIST | EMPTY_TUPLE | EMPTY_SET => Object::List(Vec::new()),
            EMPTY_DICT => Object::Dictionary(Vec::new()),
            TUPLE1 => self.tuple(self.below(1)?),
            TUPLE2 => self.tuple(self.below(2)?),
            TUPLE3 => self.tuple(self.below(3)?),
            TUPLE | FROZENSET => self.mark().map(|from| self.tuple(from))?,
            GLOBAL | STACK_GLOBAL => {
                return Err(
                    "it names a class or a function of Python, and only plain data is read",
                );
            }
            _ => return Err("it is damaged, or holds more than plain data"),
        })
    }

    fn take(&mut self, len: usize) -> Step<&'a [u8]> {
        self.rest.split_off(..len).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Step<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(CUT_SHORT)?;
        self.rest = rest;
        Ok(*array)
    }

    /// A number of `N` bytes, without a sign.
    fn count<const N: usize>(&mut self) -> Step<usize> {
        let mut word = [0; size_of::<usize>()];
        word[..N].copy_from_slice(&self.array::<N>()?);
        Ok(usize::from_le_bytes(word))
    }

    /// The bytes after a length of `N` bytes.
    fn counted<const N: usize>(&mut self) -> Step<&'a [u8]> {
        let len = self.count::<N>()?;
        self.take(len)
    }

    fn push(&mut self, object: Object<'a>) -> Step {
        let index = self.objects.len().try_into().map_err(|_| "it holds too many objects")?;
        self.objects.push(object);
        self.stack.push(Id(index));
        Ok(())
    }

    /// Picklers fill the memo's slots in order.
    fn remember(&mut self, slot: usize) -> Step {
        let top = *self.stack.last().ok_or(DAMAGED)?;
        if slot == self.memo.len() {
            self.memo.push(top);
        } else {
            *self.memo.get_mut(slot).ok_or(DAMAGED)? = top;
        }
        Ok(())
    }

    fn recall(&mut self, slot: usize) -> Step {
        self.stack.push(*self.memo.get(slot).ok_or(DAMAGED)?);
        Ok(())
    }

    /// The height of the stack without its top `count` objects.
    fn below(&self, count: usize) -> Step<usize> {
        self.stack.len().checked_sub(count).ok_or(DAMAGED)
    }

    /// The height of the stack at the last mark, which is used up.
    fn mark(&mut self) -> Step<usize> {
        self.marks.pop().filter(|&height| height <= self.stack.len()).ok_or(DAMAGED)
    }

    fn tuple(&mut self, from: usize) -> Object<'a> {
        Object::List(self.stack.drain(from..).collect())
    }

    /// Moves all that is above the height `from` into the list or dictionary just below.
    fn fill(&mut self, from: usize, are_pairs: bool) -> Step {
        let Id(container) = *self.stack[..from].last().ok_or(DAMAGED)?;
        let items = self.stack.drain(from..);
        match &mut self.objects[container as usize] {
            Object::List(list) if !are_pairs => list.extend(items),
            Object::Dictionary(pairs) if are_pairs && items.len().is_multiple_of(2) => {
                pairs.extend(items);
            }
            _ => return Err(DAMAGED),
        }
        Ok(())
    }
}

/// From two's complement, with the lowest byte first.
fn integer(bytes: &[u8]) -> Object<'static> {
    const TOO_LARGE: Object<'static> = Object::Other("an integer of more than 64 bits");
    let is_negative = bytes.last().is_some_and(|&highest| highest >= 0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; size_of::<i128>()];
    let Some(low) = wide.get_mut(..bytes.len()) else { return TOO_LARGE };
    low.copy_from_slice(bytes);
    let value = i128::from_le_bytes(wide);
    match (value.try_into(), value.try_into()) {
        (Ok(unsigned), _) => Object::Unsigned(unsigned),
        (_, Ok(signed)) => Object::Signed(signed),
        _ => TOO_LARGE,
    }
}
