//! Finding a recorded kernel again in a program that has been rebuilt.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use crate::error::{Error, Result};
use crate::image::{
    Architecture, Declarations, GpuImage, ImageKind, check_has_kernel, embedded_images, ptx,
    unnamespaced,
};
use crate::openmp::TargetRegion;

/// The device image in `file`, which is one or holds some.
pub(crate) fn choose_image<'a>(file: &'a [u8], recorded: Option<&[u8]>) -> Result<&'a [u8]> {
    let mut images = embedded_images(file);
    if images.is_empty() {
        images.push(file);
    }
    // A program may have been built for several devices.
    if let Some(recorded) = recorded {
        prefer(&mut images, |image| ImageKind::of(image) == ImageKind::of(recorded));
        let architecture = Architecture::of(recorded);
        prefer(&mut images, |image| Architecture::of(image).runs_on(architecture));
        prefer(&mut images, |image| Architecture::of(image).is_same_model(architecture));
        prefer(&mut images, |image| Architecture::of(image) == architecture);
    }
    let [image] = images[..] else {
        let kinds: Vec<String> = images
            .iter()
            .map(|image| format!("{} of {} bytes", Architecture::of(image), image.len()))
            .collect();
        return Err(Error::bad_image(format!(
            "it holds several images that could be meant: {}; build it for one device",
            kinds.join(", ")
        )));
    };
    Ok(image)
}

/// What `file` or else its `image` declares about some `globals`, and the kernels that `kernel` may have become.
pub(super) fn declarations(
    file: &[u8],
    image: &[u8],
    kernel: &str,
    globals: &HashSet<&str>,
) -> Declarations {
    let wanted = family(kernel);
    let is_wanted = |symbol: &str| {
        symbol == kernel || globals.contains(symbol) || wanted.is_some() && family(symbol) == wanted
    };
    let read = |file| Declarations::read(file, &is_wanted);
    if file.len() == image.len() { read(file) } else { read(file).or(read(image)) }
}

/// The name that `kernel`, which is from `source_file`, has in `image`.
pub(crate) fn find_kernel(
    image: &[u8],
    recorded: Option<&[u8]>,
    kernel: &str,
    source_file: Option<&str>,
    declarations: &Declarations,
) -> Result<String> {
    let is_from_its_file =
        |symbol: &str| Some(is_same_file(source_file?, declarations.file_of(symbol)?));
    counterpart(
        kernel,
        &recorded.map(functions).unwrap_or_default(),
        &functions(image),
        is_from_its_file,
    )
}

/// The other kernels of `image` that are in the same function as `kernel`, or in one that differs by a lambda's number.
///
/// # Errors
/// If `image` lacks `kernel` itself.
pub(super) fn similar_kernels(image: &[u8], kernel: &str) -> Result<Vec<String>> {
    let mut kernels = functions(image);
    kernels.retain(|symbol| TargetRegion::of_symbol(symbol).is_some() || symbol == kernel);
    if !kernels.is_empty() {
        check_has_kernel(&kernels, kernel)?;
    }
    let function = |symbol: &str| {
        TargetRegion::of_symbol(symbol).map(|it| without_lambda_numbers(it.function()))
    };
    kernels.retain(|symbol| symbol != kernel && function(symbol) == function(kernel));
    Ok(kernels)
}

/// What the symbol of a kernel's function keeps when C++'s mangling changes with its signature, a template's arguments or a lambda's number.
fn family(kernel: &str) -> Option<String> {
    let function = TargetRegion::of_symbol(kernel)?.function();
    Some(
        without_signature(function)
            .map_or_else(|| without_constants(&without_lambda_numbers(function)), str::to_owned),
    )
}

/// What a kernel's symbol shares with that of any kernel that it may become in another build.
pub(crate) fn lasting_name(kernel: &str) -> String {
    family(kernel).unwrap_or_else(|| unnamespaced(kernel))
}

/// The mangled scopes and name of a C++ function, unless it is a template or the like.
pub(super) fn without_signature(function: &str) -> Option<&str> {
    let (names, rest) = split_names(function)?;
    // In a nested name, an `E` ends the scopes. An `I` begins a template's arguments.
    let is_plain = if function.starts_with("_ZN") {
        rest.starts_with('E')
    } else {
        !rest.is_empty() && !rest.starts_with('I')
    };
    is_plain.then_some(names)
}

/// The mangled scopes and name of a C++ template.
fn template_name(function: &str) -> Option<&str> {
    let (names, rest) = split_names(function)?;
    rest.starts_with('I').then_some(names)
}

/// The names that a C++ symbol starts with, each after its length, and the rest of it.
fn split_names(function: &str) -> Option<(&str, &str)> {
    let names = function.strip_prefix("_Z")?.trim_start_matches(['N', 'K', 'L']);
    let mut rest = names;
    loop {
        let name = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        rest = name.get(rest[..rest.len() - name.len()].parse().ok()?..)?;
        if !function.starts_with("_ZN") || rest.starts_with(['E', 'I']) {
            return Some(names.split_at(names.len() - rest.len()));
        }
    }
}

/// clang numbers the lambdas of a function in their order, as `3$_0` or as `Ul…E0_`.
fn without_lambda_numbers(function: &str) -> String {
    let has_signature = function.contains("Ul");
    without_numbers(function, |before, after| {
        before.ends_with("$_")
            || after.starts_with("$_")
            || has_signature && before.ends_with('E') && after.starts_with('_')
    })
}

/// An integer among a template's arguments is mangled with a letter for its type, as `Li8E`.
fn without_constants(function: &str) -> String {
    without_numbers(function, |before, after| {
        before.strip_suffix(|it: char| it.is_ascii_lowercase()).is_some_and(|it| it.ends_with('L'))
            && after.starts_with('E')
    })
}

/// A C++ symbol without the numbers for which `is_removed` is true, given the text before and after them.
fn without_numbers(function: &str, is_removed: impl Fn(&str, &str) -> bool) -> String {
    if !function.starts_with("_Z") {
        return function.to_owned();
    }
    let is_digit = |it: char| it.is_ascii_digit();
    let is_kept = |&(at, letter): &(usize, char)| {
        let (before, after) = function.split_at(at);
        !is_digit(letter)
            || !is_removed(before.trim_end_matches(is_digit), after.trim_start_matches(is_digit))
    };
    function.char_indices().filter(is_kept).map(|(_, letter)| letter).collect()
}

/// The symbol that `function`, which has kernels among the `old`, has among the `new`.
fn follow_function<'a>(function: &'a str, old: &'a [String], new: &'a [String]) -> Result<&'a str> {
    let [before, now] = [old, new].map(|kernels| {
        kernels
            .iter()
            .filter_map(|it| Some(TargetRegion::of_symbol(it)?.function()))
            .collect::<BTreeSet<_>>()
    });
    // Its instances for all lambdas of one function, which only their numbers tell apart.
    let template = |symbol: &str| without_constants(&without_lambda_numbers(symbol));
    let [lambdas_before, lambdas_now] = [&before, &now].map(|functions| {
        let instances = functions.iter().filter(|it| template(it) == template(function));
        instances.map(|it| without_constants(it)).collect::<BTreeSet<_>>()
    });
    if !lambdas_before.is_empty() && !lambdas_now.is_empty() && lambdas_before != lambdas_now {
        return Err(Error::bad_image(format!(
            "lambdas have been added or removed around the one of `{function}`, and they are known by their numbers only, so nothing \
             tells which is which; keep the function's lambdas, or record the rebuilt program"
        )));
    }
    if now.contains(function) {
        return Ok(function);
    }
    let name = without_signature(function);
    let is_alike = |other: &&&str| {
        without_constants(other) == without_constants(function)
            || name.is_some() && without_signature(other) == name
    };
    let removed = before.difference(&now).filter(is_alike).count();
    let added: Vec<_> = now.difference(&before).filter(is_alike).collect();
    match added[..] {
        [only] if removed <= 1 => Ok(only),
        _ if old.is_empty() => Ok(function),
        _ => match now
            .difference(&before)
            .find(|it| template_name(it).is_some() && template_name(it) == template_name(function))
        {
            Some(other) => Err(Error::bad_image(format!(
                "it lacks `{function}`, and has that template with other arguments, as `{other}`; keep the types that it is \
                 called with, or record the rebuilt program"
            ))),
            None => Ok(function),
        },
    }
}

/// A build may be in another directory, so this goes by the name alone.
pub(crate) fn is_same_file(one: &str, other: &str) -> bool {
    Path::new(one).file_name() == Path::new(other).file_name()
}

/// What cannot be parsed has none, and is refused with a better message when it is loaded.
pub(crate) fn functions(image: &[u8]) -> Vec<String> {
    if ImageKind::of(image) == ImageKind::Ptx {
        return ptx::kernels(image);
    }
    GpuImage::parse(image).map(|image| image.functions()).unwrap_or_default()
}

/// Keeps those that are `preferred`, if there are any.
fn prefer<T>(items: &mut Vec<T>, preferred: impl Fn(&T) -> bool) {
    if items.iter().any(&preferred) {
        items.retain(preferred);
    }
}

/// An OpenMP kernel's name holds its line and numbers for its source file, all of which change.
pub(crate) fn counterpart(
    kernel: &str,
    old: &[String],
    new: &[String],
    is_from_its_file: impl Fn(&str) -> Option<bool>,
) -> Result<String> {
    let Some(wanted) = TargetRegion::of_symbol(kernel) else {
        let mut alike = new.iter().filter(|name| unnamespaced(name) == unnamespaced(kernel));
        let only = alike.next().filter(|_| alike.next().is_none());
        return Ok(only.map_or(kernel, String::as_str).to_owned());
    };
    let file_of = |symbol: &'_ str| symbol.splitn(7, '_').skip(4).take(2).collect::<String>();
    let function_now = follow_function(wanted.function(), old, new)?;
    let in_function = |symbols: &[String], function: &str| {
        let regions =
            symbols.iter().filter_map(|symbol| Some((TargetRegion::of_symbol(symbol)?, symbol)));
        let mut found: Vec<_> =
            regions.filter(|(region, _)| region.function() == function).collect();
        found.sort_by_key(|(region, _)| (region.line(), region.ordinal()));
        found.into_iter().map(|(_, symbol)| symbol.clone()).collect::<Vec<_>>()
    };
    let (mut old, mut candidates) =
        (in_function(old, wanted.function()), in_function(new, function_now));
    // Static functions of several files may share a name. The numbers are a file's inode, which an editor may change.
    let had_namesakes = old.iter().any(|symbol| file_of(symbol) != file_of(kernel));
    old.retain(|symbol| file_of(symbol) == file_of(kernel));
    if had_namesakes {
        candidates.retain(|symbol| {
            is_from_its_file(symbol).unwrap_or_else(|| file_of(symbol) == file_of(kernel))
        });
    }
    prefer(&mut candidates, |symbol| is_from_its_file(symbol) == Some(true));
    prefer(&mut candidates, |symbol| file_of(symbol) == file_of(kernel));
    let is_one_file = candidates.iter().all(|symbol| file_of(symbol) == file_of(&candidates[0]));

    let position = match old.iter().position(|symbol| symbol == kernel) {
        // Lines added above a function move all of its kernels, perhaps one onto another's old line.
        Some(position) => (old.len() == candidates.len()).then_some(position),
        // The recording has no image, so this one is the program's own, or a build of the same source.
        None if candidates.len() == 1 => Some(0),
        None => {
            candidates.iter().position(|symbol| TargetRegion::of_symbol(symbol) == Some(wanted))
        }
    };
    match (position.filter(|_| is_one_file), in_function(new, function_now)) {
        (Some(position), _) => Ok(candidates.swap_remove(position)),
        // Loading says that there is none, and what there is instead.
        (None, all) if all.is_empty() => Ok(kernel.to_owned()),
        (None, all) => Err(Error::bad_image(format!(
            "nothing tells which of its kernels is the one from line {} of `{}`: {}; give that function as many target regions as it had, \
             and build with -g if other files have a function of that name, or record the rebuilt program",
            wanted.line(),
            wanted.function(),
            all.join(", ")
        ))),
    }
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::gpu_images::read;

    use super::*;

    /// Kernels are written as file, function and line. The recorded one is `1_f_l12`.
    fn find(old: &[&str], new: &[&str]) -> Result<String> {
        let symbols = |names: &[&str]| {
            names.iter().map(|name| format!("__omp_offloading_0_{name}")).collect::<Vec<_>>()
        };
        counterpart("__omp_offloading_0_1_f_l12", &symbols(old), &symbols(new), |symbol| {
            symbol.contains("_7_").then_some(true)
        })
        .map(|name| name["__omp_offloading_0_".len()..].to_owned())
    }

    #[test]
    fn kernels_that_moved_together_keep_their_order() {
        assert_eq!(
            find(&["1_f_l10", "1_f_l12"], &["1_f_l12", "1_f_l14", "1_g_l12"]).unwrap(),
            "1_f_l14"
        );
    }

    #[test]
    fn otherwise_nothing_is_guessed() {
        for (old, new) in [
            (&["1_f_l12"][..], &["2_f_l12", "2_f_l14"][..]),
            (&["1_f_l10", "1_f_l12"], &["1_f_l12"]),
            (&["1_f_l12", "2_f_l30"], &["3_f_l12", "4_f_l30"]),
        ] {
            let refusal = find(old, new).unwrap_err().to_string();
            assert!(new.iter().all(|candidate| refusal.contains(candidate)), "{refusal}");
        }
    }

    #[test]
    fn a_function_may_get_another_signature_but_a_lambda_no_other_number() {
        let follow = |old: &[&str], new: &[&str]| {
            let [before, now] = [old, new].map(|all| {
                all.iter().map(|it| format!("__omp_offloading_0_1_{it}_l9")).collect::<Vec<_>>()
            });
            follow_function(old[0], &before, &now).map(str::to_owned).ok()
        };
        assert_eq!(
            follow(&["_Z4axpyPd", "_Z4axpyPf"], &["_Z4axpyPKd", "_Z4axpyPf"]).unwrap(),
            "_Z4axpyPKd"
        );
        assert_eq!(
            follow(&["_ZN4Mesh4stepEv"], &["_ZNK4Mesh4stepEi", "_ZN4Mesh4stopEv"]).unwrap(),
            "_ZNK4Mesh4stepEi"
        );
        assert_eq!(follow(&["_Z1fIdEvT_"], &["_Z1fIfEvT_"]), None);
        let tiled = |tile: u32, lambda: u32| format!("_Z3forILi{tile}EZ4mainE3$_{lambda}EviT0_");
        assert_eq!(
            follow(&[&tiled(8, 1), &tiled(4, 0)], &[&tiled(4, 0), &tiled(16, 1)]),
            Some(tiled(16, 1))
        );
        assert_eq!(follow(&[&tiled(8, 0)], &[&tiled(4, 0), &tiled(8, 1)]), None);
        let [first, second, third] =
            [0, 1, 2].map(|number| format!("_Z6forallIZ4mainE3$_{number}EviT_"));
        assert_eq!(follow(&[&second, &first], &[&first, &second]).unwrap(), second);
        assert_eq!(follow(&[&second, &first], &[&second, &third]), None);
    }

    #[test]
    fn static_functions_of_one_name_go_by_their_files() {
        assert_eq!(find(&["1_f_l12", "2_f_l30"], &["1_f_l40", "4_f_l12"]).unwrap(), "1_f_l40");
        assert_eq!(find(&["1_f_l12", "2_f_l30"], &["1_f_l12", "7_f_l40"]).unwrap(), "7_f_l40");
    }

    #[test]
    fn among_a_programs_images_the_one_for_the_recorded_gpu_is_taken() {
        let container = |name: &str| {
            let (image, len) = (read(name), read(name).len() as u64);
            let header = [0x1_ad10_ff10, 72 + len, 32, 40, 0, 0, 0, 72, len].map(u64::to_le_bytes);
            [header.as_flattened(), &image].concat()
        };
        let chosen = |recorded: &str, built: &[&'static str]| {
            let program: Vec<u8> = built.iter().flat_map(|name| container(name)).collect();
            let image = choose_image(&program, Some(&read(recorded))).unwrap();
            *built.iter().find(|name| read(name) == image).unwrap()
        };
        let [sm_80, sm_90, newer, sm_100a] = [
            "nvcc12-sm_80.cubin",
            "nvcc12-sm_90.cubin",
            "nvcc13-sm_90.cubin",
            "nvcc13-sm_100a.cubin",
        ];
        let (sm_90a, for_amd) = ("nvcc12-sm_90a.cubin", "clang19-gfx90a.hsaco");
        assert_eq!(chosen(sm_90, &[for_amd, sm_80, newer, sm_100a]), newer);
        assert_eq!(chosen(newer, &[sm_80, sm_90a]), sm_90a);
        assert_eq!(chosen(newer, &[sm_90a, sm_90]), sm_90);
        assert_eq!(chosen("clang19-gfx90a-xnack.hsaco", &[sm_90, for_amd]), for_amd);
    }

    #[test]
    fn a_kernel_in_an_anonymous_namespace_is_found_in_a_build_from_another_directory() {
        let image = read("nvcc13-sm_90.cubin");
        let elsewhere = "_ZN42_GLOBAL__N__0123abcd_10_kernels_cu_counter16anonymous_kernelEPi";
        let kernel = find_kernel(&image, None, elsewhere, None, &Declarations::default()).unwrap();
        assert!(
            kernel != elsewhere && GpuImage::parse(&image).unwrap().defines(&kernel),
            "{kernel}"
        );
    }
}
