//! The environment variables of LLVM's recorder.

use std::env;
use std::ffi::OsString;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use super::Report;
use crate::error::{Error, Result, Setting};
use crate::recording::native;
use crate::support::number::parse_size_in;

const SIZE: &str = "a size above 0, such as 4G";
const SWITCH: &str = "1, true, yes or on, or else 0, false, no or off";

/// Each is `None` if it is not set, or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Variables {
    pub(crate) directory: Option<PathBuf>,
    pub(crate) memory_size: Option<u64>,
    pub(crate) save_output: Option<bool>,
    pub(crate) device: Option<u32>,
    pub(crate) report: Option<Report>,
}

impl Variables {
    pub(crate) fn from_env() -> Result<Self> {
        Self::read(|name| env::var_os(name))
    }

    pub(crate) fn read(get: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let source = Environment(get);
        let size_in = |unit| move |text: &str| parse_size_in(unit, text).filter(|&size| size > 0);
        let file = source.parse(
            "RECORD_REPORT_FILENAME",
            "a plain file name that is not one of a recording's own",
            |name| native::is_free_name(name).then(|| name.to_owned()),
        )?;
        let report = match (source.parse("RECORD_REPORT", SWITCH, switch)?, file) {
            // As in LLVM, a name turns the report on.
            (_, Some(name)) => Some(Report::File(name)),
            (Some(true), None) => Some(Report::StandardOutput),
            _ => None,
        };
        Ok(Self {
            directory: source.get("RECORD_DIR").map(PathBuf::from),
            memory_size: source.either(
                SIZE,
                ("RECORD_MEMSIZE", size_in(1)),
                ("RR_DEVMEM_SIZE", size_in(1 << 30)),
            )?,
            save_output: source.either(
                SWITCH,
                ("RECORD_OUTPUT", switch),
                ("RR_SAVE_OUTPUT", switch),
            )?,
            device: source.parse("RECORD_DEVICE", "a device's number, from 0", |text| {
                text.trim().parse().ok()
            })?,
            report,
        })
    }

    /// The directory stands in for the working directory, as it does in LLVM.
    pub(crate) fn locate(&self, path: &Path) -> Result<PathBuf> {
        let path = self
            .directory
            .as_ref()
            .map_or_else(|| path.to_owned(), |directory| directory.join(path));
        if path.as_os_str().is_empty() {
            return Err(Error::invalid_for(
                Setting::Output,
                "the recording has no directory; set LIBOMPTARGET_RECORD_DIR, or name one",
            ));
        }
        Ok(path.components().collect())
    }
}

struct Environment<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Environment<F> {
    fn get(&self, name: &str) -> Option<OsString> {
        self.0(&format!("LIBOMPTARGET_{name}")).filter(|value| !value.is_empty())
    }

    fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parsed = self.get(name).map(|value| {
            value.to_str().and_then(parse).ok_or_else(|| Error::BadVariable {
                name: format!("LIBOMPTARGET_{name}"),
                reason: format!("is `{}`; set it to {expected}, or unset it", value.display()),
            })
        });
        parsed.transpose()
    }

    /// A setting that LLVM 23 has renamed.
    fn either<T: Debug + PartialEq, P: Fn(&str) -> Option<T>>(
        &self,
        expected: &str,
        new: (&str, P),
        old: (&str, P),
    ) -> Result<Option<T>> {
        match (self.parse(new.0, expected, new.1)?, self.parse(old.0, expected, old.1)?) {
            (Some(first), Some(second)) if first != second => Err(Error::BadVariable {
                name: format!("LIBOMPTARGET_{}", new.0),
                reason: format!(
                    "says {first:?}, and LIBOMPTARGET_{} says {second:?}; unset one of them",
                    old.0
                ),
            }),
            (first, second) => Ok(first.or(second)),
        }
    }
}

fn switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(settings: &str) -> Result<Variables> {
        Variables::read(|name| {
            let mut pairs = settings.split(';').filter_map(|setting| setting.split_once('='));
            pairs
                .find(|(key, _)| name.strip_prefix("LIBOMPTARGET_") == Some(key))
                .map(|(_, value)| value.into())
        })
    }

    #[test]
    fn the_old_names_count_in_their_own_units() {
        let variables =
            read("RR_DEVMEM_SIZE=4;RECORD_MEMSIZE=4 GiB;RR_SAVE_OUTPUT=OFF;RECORD_DIR=").unwrap();
        assert_eq!(
            variables,
            Variables {
                memory_size: Some(4 << 30),
                save_output: Some(false),
                ..Variables::default()
            }
        );
    }

    #[test]
    fn a_switch_may_be_in_any_case() {
        for on in ["ON", "On", "TRUE"] {
            assert_eq!(read(&format!("RECORD_OUTPUT={on}")).unwrap().save_output, Some(true));
        }
    }

    #[test]
    fn what_cannot_be_used_is_an_error_that_names_the_variable() {
        for settings in [
            "RECORD_MEMSIZE=0",
            "RECORD_MEMSIZE=lots",
            "RR_DEVMEM_SIZE=-1",
            "RR_DEVMEM_SIZE=99999999999999",
            "RECORD_OUTPUT=2",
            "RECORD_DEVICE=-1",
            "RECORD_REPORT=maybe",
            "RECORD_REPORT_FILENAME=../report",
            "RECORD_REPORT_FILENAME=finished.json",
            "RECORD_MEMSIZE=4;RR_DEVMEM_SIZE=4",
            "RECORD_OUTPUT=1;RR_SAVE_OUTPUT=0",
        ] {
            let error = read(settings).unwrap_err().to_string();
            assert!(error.contains(settings.split('=').next().unwrap()), "{settings}: {error}");
        }
    }
}
