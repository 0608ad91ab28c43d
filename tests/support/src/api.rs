//! The listings of what is kept for good.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

/// Compares a listing of what is public with its file in `api/`, or writes that if `UPDATE_API` is set.
pub fn assert_is_listed(name: &str, lines: impl IntoIterator<Item = String>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../api").join(name);
    let actual: BTreeSet<String> = lines.into_iter().collect();
    if env::var_os("UPDATE_API").is_some() {
        fs::write(&path, actual.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    }
    let listed: BTreeSet<String> =
        fs::read_to_string(path).unwrap().lines().map(str::to_owned).collect();
    let [gone, new] = [listed.difference(&actual), actual.difference(&listed)].map(Vec::from_iter);
    assert!(
        gone.is_empty() && new.is_empty(),
        "api/{name} differs. If nothing that was released breaks, run this with UPDATE_API=1.\ngone: {gone:#?}\nnew: {new:#?}"
    );
}
