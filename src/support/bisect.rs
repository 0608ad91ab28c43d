//! Searching for the size at which an answer changes.

/// Returns a number in `below + 1..=above` that passes `test` while the one before does not. `below` is known to fail, and `above` to pass.
pub(crate) fn bisect<E>(
    mut below: u64,
    mut above: u64,
    mut test: impl FnMut(u64) -> Result<bool, E>,
) -> Result<u64, E> {
    while above - below > 1 {
        let middle = below.midpoint(above);
        if test(middle)? {
            above = middle;
        } else {
            below = middle;
        }
    }
    Ok(above)
}
