//! How far a floating-point result may be from the recorded one.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::anchor::Pointers;
use super::float::{Errors, Float};
use super::selection::Selection;
use super::target::Located;
use super::{Part, Target};
use crate::error::{Error, Result};
use crate::model::{DataType, ValueType};
use crate::recording::Launch;

/// Lets floating-point numbers differ from the recorded ones, or some memory hold anything.
///
/// All other bytes stay exact, and a NaN or an infinity matches only the same bits. Where tolerances
/// overlap, the narrowest kind of target counts: a path, then some bytes, then an allocation, then the whole launch.
/// Of two paths, the one to fewer bytes counts. Among equals, a number has to pass one.
///
/// As text it is `[TARGET=][TYPE:]KIND:VALUE`, or `TARGET=ignore`.
///
/// ```
/// use offload_rr::{Target, Tolerance, ValueType};
///
/// // Memory brings its type along if that is known. Other memory has to be named, and given one.
/// let typed = Tolerance::ulp(4);
/// let part = Tolerance::relative(1e-9).of_type(ValueType::F64).on(Target::from("cells").bytes(0..4096));
/// assert_eq!((typed, part), ("ulp:4".parse()?, "cells[0..4096]=f64:rel:1e-9".parse()?));
///
/// // One member of all elements.
/// assert_eq!(Tolerance::ulp(4).on("particles[].mass"), "particles[].mass=ulp:4".parse()?);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Tolerance {
    target: Option<Target>,
    value_type: Option<ValueType>,
    bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Bound {
    Absolute(f64),
    Relative(f64),
    Ulp(u64),
    Anything,
}

impl Bound {
    fn accepts(self, errors: Errors) -> bool {
        match self {
            Self::Absolute(limit) => errors.absolute <= limit,
            Self::Relative(limit) => errors.relative.is_some_and(|relative| relative <= limit),
            Self::Ulp(limit) => errors.ulp <= limit,
            Self::Anything => true,
        }
    }
}

/// How narrowly a tolerance is aimed. Where rules overlap, the highest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Launch,
    Target,
    Bytes,
    /// A path to this many bytes.
    Path(Reverse<u64>),
}

/// A tolerance as it applies to one place.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// Without a type, its numbers start at the start of this.
    pub(super) selection: Selection,
    pub(super) rank: Rank,
    /// `None` ignores the bytes.
    pub(super) float: Option<Float>,
    pub(super) basis: Basis,
    pub(super) bound: Bound,
}

/// Why a rule takes its bytes for floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    /// The program has declared them so.
    Declared,
    /// The tolerance names their very bytes, or the 16-bit integers that hold them.
    Stated,
    /// The tolerance is for untyped memory that may hold other things too.
    Guessed,
}

impl Rule {
    /// The 16-bit float that this says its target holds, though the program does not.
    pub(super) fn stated_half(&self) -> Option<Float> {
        let is_stated = self.basis != Basis::Declared && self.rank > Rank::Launch;
        self.float.filter(|float| is_stated && float.is_half())
    }

    /// Whether the number in the low bits of `actual` passes.
    pub(super) fn accepts(&self, expected: u64, actual: u64) -> bool {
        let is_guessed = self.basis == Basis::Guessed;
        let errors = self.float.and_then(|float| float.distance(is_guessed, expected, actual));
        errors.is_some_and(|errors| self.bound.accepts(errors))
    }
}

impl Tolerance {
    /// A number may be off by this much.
    pub fn absolute(limit: f64) -> Self {
        Self::new(Bound::Absolute(limit))
    }

    /// A number may be off by this share of the recorded one.
    pub fn relative(limit: f64) -> Self {
        Self::new(Bound::Relative(limit))
    }

    /// A number may be this many representable numbers away.
    pub fn ulp(limit: u64) -> Self {
        Self::new(Bound::Ulp(limit))
    }

    /// The target may hold anything.
    pub fn ignore(target: impl Into<Target>) -> Self {
        Self::new(Bound::Anything).on(target)
    }

    /// Applies only to one of `f16`, `bf16`, `f32` and `f64`, and takes a [target](Self::on) without a type for that. There,
    /// values that look like integers or addresses stay exact, unless the target names their very bytes.
    ///
    /// A target of 16-bit integers may be taken for `f16` or `bf16` too, as many programs store them so.
    pub fn of_type(self, value_type: ValueType) -> Self {
        Self { value_type: Some(value_type), ..self }
    }

    /// Applies only to this target, and not to the whole launch.
    pub fn on(self, target: impl Into<Target>) -> Self {
        Self { target: Some(target.into()), ..self }
    }

    /// Whether the launch has anything that this is for.
    ///
    /// # Errors
    /// If this is not valid, or does not fit its target in that launch.
    pub fn applies_to(&self, launch: &Launch) -> Result<bool> {
        self.check()?;
        let (mut applies, args) = (false, Pointers::of(launch));
        for part in Part::all(launch)? {
            applies |= !self.rules_for(&part, &args)?.is_empty();
        }
        Ok(applies)
    }

    fn new(bound: Bound) -> Self {
        Self { target: None, value_type: None, bound }
    }

    /// Whether it is one that [ignores](Self::ignore) its target.
    pub fn ignores(&self) -> bool {
        self.bound == Bound::Anything
    }

    /// Refuses a tolerance that would have no effect on this launch.
    pub(crate) fn check_applies_to(&self, launch: &Launch) -> Result<()> {
        if self.applies_to(launch)? {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the tolerance `{self}` applies to nothing in the launch; name an allocation, a global or a member that it has, \
             and give the type (f64:rel:1e-9) for memory without one"
        )))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fault = match (self.bound, self.value_type) {
            (Bound::Absolute(limit) | Bound::Relative(limit), _)
                if !(limit.is_finite() && limit >= 0.0) =>
            {
                "its value must be a finite number from 0"
            }
            (_, Some(value_type)) if Float::of(value_type).is_none() => {
                "its type must be f16, bf16, f32 or f64"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("`{self}` is no tolerance: {fault}")))
    }

    /// One for each type of `part` that this applies to.
    pub(super) fn rules_for(&self, part: &Part, args: &Pointers) -> Result<Vec<Rule>> {
        let located = match &self.target {
            None => Some(Located { selection: Selection::of_range(0..part.len()), element: None }),
            Some(target) => target.locate(part, args)?,
        };
        let Some(Located { selection, element: member }) = located else { return Ok(Vec::new()) };
        let rank = match &self.target {
            None => Rank::Launch,
            Some(_) if member.is_some() => Rank::Path(Reverse(selection.len())),
            Some(target) if target.has_range() => Rank::Bytes,
            Some(_) => Rank::Target,
        };
        let rule = |float, basis| Rule {
            selection: selection.clone(),
            rank,
            float,
            basis,
            bound: self.bound,
        };
        if self.bound == Bound::Anything {
            return Ok(vec![rule(None, Basis::Stated)]);
        }
        let element = member.or(part.layout.as_ref().map(|it| &*it.element));
        let rules: Vec<_> = Float::ALL
            .into_iter()
            .filter_map(|float| Some(rule(Some(float), self.basis_for(float, element, rank)?)))
            .collect();
        // The path of a pointer is the name of what it points to, which only other launches may have.
        let is_pointer = matches!(member, Some(DataType::Pointer(_)));
        if rules.is_empty() && self.target.is_some() && !is_pointer {
            let what = if member.is_some() { "that part of " } else { "" };
            let type_name = element.map_or_else(|| "not known".to_owned(), DataType::name);
            return Err(Error::invalid(format!(
                "the tolerance `{self}` does not fit {what}{}, whose type is {type_name}; a tolerance is for the f16, bf16, f32 or f64 in its target, and has to name one if that has no type",
                part.place
            )));
        }
        Ok(rules)
    }

    /// Why this applies to each `float` in memory of the type `element`, if it does.
    fn basis_for(&self, float: Float, element: Option<&DataType>, rank: Rank) -> Option<Basis> {
        let is_named = self.value_type == Some(float.value_type());
        match element {
            None if rank == Rank::Bytes => is_named.then_some(Basis::Stated),
            None => is_named.then_some(Basis::Guessed),
            Some(element) if float.is_half() && may_store_halves(element) => {
                (is_named && rank > Rank::Launch).then_some(Basis::Stated)
            }
            Some(element) => {
                let has_some = element.contains(&|it| *it == DataType::Number(float.value_type()));
                (has_some && (is_named || self.value_type.is_none())).then_some(Basis::Declared)
            }
        }
    }
}

/// Whether all values have two bytes and are no floats, as where a program lacks a type for 16-bit floats.
fn may_store_halves(data_type: &DataType) -> bool {
    match data_type {
        DataType::Number(ValueType::U16 | ValueType::I16) | DataType::Bytes(2) => true,
        DataType::Array { element, .. } => may_store_halves(element),
        DataType::Structure { size, members, .. } => {
            members.iter().all(|it| may_store_halves(&it.data_type))
                && members.iter().map(|it| it.data_type.size()).sum::<u64>() == *size
        }
        _ => false,
    }
}

impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (target, rest) =
            text.rsplit_once('=').map_or((None, text), |(target, rest)| (Some(target), rest));
        let rest = rest.to_ascii_lowercase();
        let words: Vec<&str> = rest.split(':').map(str::trim).collect();
        let value_type =
            Float::ALL.map(Float::value_type).into_iter().find(|it| it.to_string() == words[0]);
        let words = &words[usize::from(value_type.is_some())..];
        let bound = match *words {
            ["abs", limit] => limit.parse().ok().map(Bound::Absolute),
            ["rel", limit] => limit.parse().ok().map(Bound::Relative),
            ["ulp", limit] => limit.parse().ok().map(Bound::Ulp),
            ["ignore"] if target.is_some() && value_type.is_none() => Some(Bound::Anything),
            _ => None,
        };
        let bound = bound.ok_or_else(|| Error::invalid(format!(
            "`{text}` is no tolerance; write [TARGET=]TYPE:KIND:VALUE, like f64:rel:1e-9, with the type f16, bf16, f32 or f64 \
             and the kind abs, rel or ulp, or else TARGET=ignore"
        )))?;
        let tolerance = Self { target: target.map(str::parse).transpose()?, value_type, bound };
        tolerance.check().map(|()| tolerance)
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.iter().try_for_each(|target| write!(f, "{target}="))?;
        self.value_type
            .iter()
            .filter(|_| self.bound != Bound::Anything)
            .try_for_each(|value_type| write!(f, "{value_type}:"))?;
        match self.bound {
            Bound::Absolute(limit) => write!(f, "abs:{limit:e}"),
            Bound::Relative(limit) => write!(f, "rel:{limit:e}"),
            Bound::Ulp(limit) => write!(f, "ulp:{limit}"),
            Bound::Anything => f.write_str("ignore"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_back() {
        for text in [
            "f64:rel:1e-9",
            "ulp:4",
            r#""x[0]"[8..]=ignore"#,
            r#""arg:1"=ulp:1"#,
            "a.b#2=f32:abs:2.5e-1",
            "0x1000[8..]=ignore",
            "arg:2[0..64]=f32:ulp:0",
            "p[17].v[1]=bf16:ulp:2",
            "arg:0[].h[0..2]=f16:rel:1e-2",
            "grid(3, -1)%x=ulp:1",
            r#""a.b"[1].c=ulp:1"#,
            r#""x[0..1]"[2..3]=ignore"#,
            "byte 3 of p[1].u=ignore",
        ] {
            assert_eq!(text.parse::<Tolerance>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn what_could_let_anything_pass_is_refused() {
        for text in [
            "",
            "ignore",
            "f64:rel",
            "f64:rel:nan",
            "f64:abs:inf",
            "f64:abs:-1",
            "f32:ulp:1.5",
            "i32:abs:1",
            "=f64:ulp:1",
            "x[i]=ulp:1",
            "x[1..y]=ulp:1",
            "x]=ulp:1",
            "arg:x=ulp:1",
        ] {
            assert!(text.parse::<Tolerance>().is_err(), "{text}");
        }
    }
}
