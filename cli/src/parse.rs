//! Values as they are typed on a command line.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use offload_rr::recording::Formula;

/// The text of a formula, which can be checked only later if it has a parameter.
pub(crate) fn formula(text: &str) -> offload_rr::Result<String> {
    if !text.contains('{') {
        text.parse::<Formula>()?;
    }
    Ok(text.to_owned())
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .ok_or_else(|| "give a number of seconds, such as 30 or 0.5, or 0 for no limit".to_owned())
}

/// One item of a list such as `0,4-7`.
pub(crate) fn range<T: FromStr + PartialOrd>(
    text: &str,
) -> Result<RangeInclusive<T>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range =
        first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range
        .filter(|range| !range.is_empty())
        .ok_or("give numbers from 0 and ranges of them, such as 0,4-7")
}
