//! Choosing kernels by what people know them as.

use std::fmt;

use offload_rr::names::KernelInfo;
use regex::Regex;

/// The value of `--kernel`: a name as it is shown, or a regular expression.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    /// `None` if the text can only be a name.
    regex: Option<Regex>,
}

impl Pattern {
    /// A line in the text is a whole number, so that `step:5` does not find `step:59`.
    pub(crate) fn parse(text: &str) -> Result<Self, regex::Error> {
        let line = Regex::new(r":[0-9]+(\||\)|$)")?;
        let regex = Regex::new(&line.replace_all(text, |found: &regex::Captures<'_>| {
            format!(r"{}\b{}", found[0].trim_end_matches(['|', ')']), &found[1])
        }));
        let may_be_name =
            ["<", "{lambda", "operator", " [", "…", "\\u{"].iter().any(|it| text.contains(it));
        let regex = if may_be_name { regex.ok() } else { Some(regex?) };
        Ok(Self { text: text.to_owned(), regex })
    }

    /// Whether the text is the kernel's name or its function, or its symbol, its label or its short name contains a match.
    pub(crate) fn matches(&self, kernel: &KernelInfo) -> bool {
        let label = kernel.label();
        let contains_match = |regex: &Regex| {
            [kernel.symbol(), &label, &kernel.short_name()].iter().any(|it| regex.is_match(it))
        };
        let after_text = label.strip_prefix(&self.text);
        after_text.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
            || self.regex.as_ref().is_some_and(contains_match)
            || kernel.is_named(&self.text)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(text: &str, symbol: &str) -> bool {
        Pattern::parse(text).unwrap().matches(&KernelInfo::of_symbol(symbol))
    }

    #[test]
    fn a_label_as_it_is_printed_chooses_its_kernel() {
        let symbol = "__omp_offloading_1_2__ZN4BudeILm16EE6fastenEv_l239";
        assert!(matches("Bude<(unsigned long)16>::fasten:239", symbol));
        let symbol = "__omp_offloading_1_2__ZZ4stepvENKUliE_clEi_l7";
        assert!(matches("step()::{lambda(int)#1}::operator() const:7", symbol));
    }

    #[test]
    fn details_choose_among_overloads() {
        let chosen = ["_Z5scalePf", "_Z5scalePd"].map(|it| matches("scale [float]", it));
        assert_eq!(chosen, [true, false]);
    }

    #[test]
    fn a_line_in_a_pattern_is_a_whole_number() {
        let chosen = |text| {
            ["l5", "l59", "l5_1", "l7"]
                .map(|line| matches(text, &format!("__omp_offloading_1_2_step_{line}")))
        };
        assert_eq!(chosen("step:5"), [true, false, true, false]);
        assert_eq!(chosen("step:5|(:7)"), [true, false, true, true]);
        assert_eq!(chosen("step:5."), [false, true, true, false]);
    }
}
