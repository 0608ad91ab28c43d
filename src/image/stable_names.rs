//! Symbol names without the parts that change from build to build.

use super::without_rust_hash;

/// A mangled name without what nvcc puts into an anonymous namespace's: a hash of the file's path.
pub(crate) fn unnamespaced(name: &str) -> String {
    const ANONYMOUS: &str = "_GLOBAL__N_";
    let shortened = name.find(ANONYMOUS).and_then(|start| {
        let before = name[..start].trim_end_matches(|it: char| it.is_ascii_digit());
        let len: usize = name[before.len()..start].parse().ok()?;
        Some(format!("{before}{ANONYMOUS}{}", name[start..].get(len..)?))
    });
    shortened.unwrap_or_else(|| name.to_owned())
}

/// A variable's name without what compilers add to make it unique, which changes from build to build.
pub(crate) fn stable_name(name: &str) -> String {
    const POINTER: &str = "_decl_tgt_ref_ptr";
    let name = name.split('#').next().unwrap_or(name);
    let name = &without_rust_hash(name).unwrap_or_else(|| unnamespaced(name));
    let name = [".llvm.", ".__uniq.", ".static.", "__static__", ".intern.", "__intern__"]
        .iter()
        .fold(name.as_str(), |name, mark| name.split(mark).next().unwrap_or(name));
    let is_hash = |text: &str| text.len() >= 4 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if let Some((variable, _)) = name
        .strip_suffix(POINTER)
        .and_then(|rest| rest.rsplit_once('_'))
        .filter(|(_, file)| is_hash(file))
    {
        return format!("{variable}{POINTER}");
    }
    name.rsplit_once('.')
        .filter(|(_, number)| number.parse::<u32>().is_ok())
        .map_or(name, |(variable, _)| variable)
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_makes_a_static_unique_is_left_out() {
        let names = [
            "count.3",
            "count#2",
            "count.llvm.77",
            "step.count",
            "x_9c41d_decl_tgt_ref_ptr",
            "my_x_decl_tgt_ref_ptr",
        ];
        assert_eq!(
            names.map(stable_name),
            [
                "count",
                "count",
                "count",
                "step.count",
                "x_decl_tgt_ref_ptr",
                "my_x_decl_tgt_ref_ptr"
            ]
        );
    }
}
