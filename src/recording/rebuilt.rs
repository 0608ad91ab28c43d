//! Finding a recorded kernel and its variables again in an image that has been rebuilt.

use crate::error::{Error, Result};
use crate::image::{Architecture, GpuImage, ImageKind, embedded_images, unnamespaced};
use crate::openmp::TargetRegion;

/// The device image in `file`, which is one or holds some, and the kernel's name there.
pub(crate) fn find_kernel<'a>(
    file: &'a [u8],
    recorded: Option<&[u8]>,
    kernel: &str,
) -> Result<(&'a [u8], String)> {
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
    let old = recorded.map(functions).unwrap_or_default();
    Ok((image, counterpart(kernel, &old, &functions(image))?))
}

/// What cannot be parsed has none, and is refused with a better message when it is loaded.
fn functions(image: &[u8]) -> Vec<String> {
    GpuImage::parse(image).map(|image| image.functions()).unwrap_or_default()
}

/// Keeps those that are `preferred`, if there are any.
fn prefer<T>(items: &mut Vec<T>, preferred: impl Fn(&T) -> bool) {
    if items.iter().any(&preferred) {
        items.retain(preferred);
    }
}

/// An OpenMP kernel's name holds its line and numbers for its source file, all of which change.
fn counterpart(kernel: &str, old: &[String], new: &[String]) -> Result<String> {
    let Some(wanted) = TargetRegion::of_symbol(kernel) else {
        let mut alike = new.iter().filter(|name| unnamespaced(name) == unnamespaced(kernel));
        let only = alike.next().filter(|_| alike.next().is_none());
        return Ok(only.map_or(kernel, String::as_str).to_owned());
    };
    let file_of = |symbol: &'_ str| symbol.splitn(7, '_').skip(4).take(2).collect::<String>();
    let in_function = |symbols: &[String]| {
        let regions =
            symbols.iter().filter_map(|symbol| Some((TargetRegion::of_symbol(symbol)?, symbol)));
        let mut found: Vec<_> = regions
            .filter(|(region, _)| region.function() == wanted.function())
            .map(|(region, symbol)| (region.line(), region.ordinal(), symbol.clone()))
            .collect();
        // Static functions of several files may share a name.
        prefer(&mut found, |(.., symbol)| file_of(symbol) == file_of(kernel));
        found.sort();
        found
    };
    let (old, mut candidates) = (in_function(old), in_function(new));
    let is_one_file = candidates.windows(2).all(|pair| file_of(&pair[0].2) == file_of(&pair[1].2));
    // Lines added above a function move all of its kernels, perhaps one onto another's old line.
    if let Some(position) = old
        .iter()
        .position(|(.., symbol)| symbol == kernel)
        .filter(|_| is_one_file && old.len() == candidates.len())
    {
        return Ok(candidates.swap_remove(position).2);
    }
    let distance = |&(line, ordinal, _): &(u32, u32, String)| {
        (line.abs_diff(wanted.line()), ordinal.abs_diff(wanted.ordinal()))
    };
    let nearest = candidates.iter().map(distance).min();
    candidates.retain(|candidate| Some(distance(candidate)) == nearest);
    let mut names: Vec<String> = candidates.into_iter().map(|(.., symbol)| symbol).collect();
    if names.len() > 1 {
        return Err(Error::bad_image(format!(
            "several of its kernels are equally near line {} of `{}`: {}; move the others away, or record again",
            wanted.line(),
            wanted.function(),
            names.join(", ")
        )));
    }
    Ok(names.pop().unwrap_or_else(|| kernel.to_owned()))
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
        counterpart("__omp_offloading_0_1_f_l12", &symbols(old), &symbols(new))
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
    fn otherwise_the_nearest_line_counts_and_a_tie_is_an_error() {
        assert_eq!(find(&["1_f_l12"], &["2_f_l5", "2_f_l14", "2_f_l100"]).unwrap(), "2_f_l14");
        assert_eq!(find(&[], &["1_f_l30", "2_f_l12"]).unwrap(), "1_f_l30");
        let tie = find(&["1_f_l12"], &["2_f_l10", "2_f_l14"]).unwrap_err().to_string();
        assert!(tie.contains("2_f_l10, __omp_offloading_0_2_f_l14"), "{tie}");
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
            let (image, _) = find_kernel(&program, Some(&read(recorded)), "mixed").unwrap();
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
        let (_, kernel) = find_kernel(&image, None, elsewhere).unwrap();
        assert!(
            kernel != elsewhere && GpuImage::parse(&image).unwrap().defines(&kernel),
            "{kernel}"
        );
    }
}
