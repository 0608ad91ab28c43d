//! A dimension of a sweep that has a name and a list of values.

use std::str::FromStr;

use super::template;
use crate::error::{Error, Result};

/// A name with the values to try for it. `{NAME}` stands for each of them in a [build's command](super::Build) and in
/// [formulas for sizes](super::Tuning::thread_formulas).
///
/// As text it is `NAME=V,V`. A comma is part of a value inside parentheses, as in `function(sroa,gvn)`, or after a backslash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub(super) name: String,
    pub(super) values: Vec<String>,
}

impl Parameter {
    /// A value may be empty.
    ///
    /// # Errors
    /// If there is no value, or `name` is not made of letters, digits and `_`, or has another meaning in a command.
    pub fn new(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Result<Self> {
        if !template::is_identifier(name) {
            return Err(Error::invalid(format!(
                "`{name}` cannot be a parameter's name; use letters, digits and _, and start with no digit"
            )));
        }
        if super::build::OWN_NAMES.contains(&name) {
            return Err(Error::invalid(format!(
                "{{{name}}} has its own meaning in a build's command; give the parameter another name"
            )));
        }
        let mut parameter = Self { name: name.to_owned(), values: Vec::new() };
        parameter.extend(values.into_iter().map(|value| value.to_string()));
        if parameter.values.is_empty() {
            return Err(Error::invalid(format!(
                "the parameter `{name}` has no value; give it one"
            )));
        }
        Ok(parameter)
    }

    /// Adds those of the `values` that are new.
    pub(super) fn extend(&mut self, values: impl IntoIterator<Item = String>) {
        for value in values {
            if !self.values.contains(&value) {
                self.values.push(value);
            }
        }
    }
}

impl FromStr for Parameter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((name, list)) = text.split_once('=') else {
            return Err(Error::invalid(format!(
                "`{text}` is no parameter; write it like TILE=8,16"
            )));
        };
        let mut values = Vec::new();
        let mut value = String::new();
        let mut depth = 0_usize;
        let mut characters = list.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\\' => value.push(characters.next_if(|it| ",()".contains(*it)).unwrap_or('\\')),
                ',' if depth == 0 => values.push(std::mem::take(&mut value)),
                '(' => {
                    depth += 1;
                    value.push(character);
                }
                ')' => {
                    depth = depth.saturating_sub(1);
                    value.push(character);
                }
                _ => value.push(character),
            }
        }
        if depth > 0 {
            return Err(Error::invalid(format!(
                "`{text}` leaves a parenthesis open, so nothing tells where its values end; close it, or write it as \\("
            )));
        }
        values.push(value);
        Self::new(name.trim(), values.iter().map(|value| value.trim()))
    }
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::assert_mentions;

    use super::*;

    #[test]
    fn commas_part_the_values_except_in_parentheses_and_after_a_backslash() {
        let parameter: Parameter =
            r"P=a=1, function(sroa,loop(licm,x)),,-Wl\,-z,c:\d,a=1".parse().unwrap();
        assert_eq!(parameter.values, ["a=1", "function(sroa,loop(licm,x))", "", "-Wl,-z", r"c:\d"]);
    }

    #[test]
    fn what_is_no_parameter_is_refused() {
        for (text, cause) in [
            ("TILE", "write it like"),
            ("=1", "name"),
            ("a b=1", "name"),
            ("out=1", "own meaning"),
            ("P=f(a,b", "parenthesis"),
        ] {
            assert_mentions(&text.parse::<Parameter>().unwrap_err(), &[cause]);
        }
    }
}
