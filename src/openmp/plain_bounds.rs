//! Reading in a Fortran source whether an array's bounds are plain: sums and differences of variables and constants.
//!
//! A kernel gets the same values for `a(nx, max(1, nz))` as for `a(nz, nx)`, and the debug information is the same too.

/// Whether `source` declares the array `name` at this line and column, counted from 1, with plain bounds.
pub(crate) fn has_plain_bounds(source: &str, (line, column): (u32, u32), name: &str) -> bool {
    let is_plain = |letter: char| {
        letter.is_ascii_alphanumeric() || letter.is_whitespace() || "_%,:+-&".contains(letter)
    };
    bounds_at(&source.to_ascii_lowercase(), line as usize, column as usize, name)
        .is_some_and(|bounds| bounds.chars().all(is_plain))
}

/// The text up to the first closing parenthesis, after the name or else in the statement's `dimension` attribute.
fn bounds_at<'a>(source: &'a str, line: usize, column: usize, name: &str) -> Option<&'a str> {
    let earlier_lines: Vec<_> = source.split_inclusive('\n').take(line.checked_sub(1)?).collect();
    let line_start: usize = earlier_lines.iter().map(|it| it.len()).sum();
    let (before, declared) = source.split_at_checked(line_start + column.checked_sub(1)?)?;
    let after = declared.strip_prefix(name)?;
    if after.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_') {
        return None;
    }
    let continued = earlier_lines.iter().rev().take_while(|it| it.trim_end().ends_with('&'));
    let statement = &before[line_start - continued.map(|it| it.len()).sum::<usize>()..];
    let bounds = match after.trim_start().strip_prefix('(') {
        Some(own) => own,
        None => statement.split_once("dimension")?.1.trim_start().strip_prefix('(')?,
    };
    Some(bounds.split_once(')')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sums_of_the_array_s_own_are_plain() {
        let source = "real(8) :: A(nx, 1-h:nz+h), b(nx, max(1, nz)), ab(2*nx, nz/2)\r\n\
                      real, Dimension(nx, &\n  nz) :: c, d(nx*nz)\nreal :: e";
        let is_plain = |position, name| has_plain_bounds(source, position, name);
        assert!(is_plain((1, 12), "a") && is_plain((3, 10), "c"));
        assert!(!is_plain((1, 29), "b") && !is_plain((1, 48), "ab") && !is_plain((3, 13), "d"));
        // Another array is there, or none.
        assert!(!is_plain((1, 12), "b") && !is_plain((4, 9), "e") && !is_plain((9, 99), "a"));
    }
}
