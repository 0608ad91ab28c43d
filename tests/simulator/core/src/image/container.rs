//! Getting an ELF file out of what else CUDA loads: a fat binary, the runtime's wrapper round one, and PTX.

use std::ffi::CStr;
use std::io::Read;
use std::process::Command;
use std::{env, fs, process, ptr, slice};

use crate::{INVALID_IMAGE, NO_BINARY_FOR_GPU, Outcome, is_hip, state};

const INVALID_PTX: u32 = 218;

/// What follows it on its line is the file that such PTX compiles to.
const SIMULATED: &str = "// simulated image: ";

pub(super) fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// `image` has no length, but each kind tells where it ends.
pub(crate) unsafe fn elf_in(image: *const u8) -> Outcome<Vec<u8>> {
    // SAFETY: the caller passes a whole image.
    unsafe {
        let field =
            |offset: usize, len: usize| number(slice::from_raw_parts(image.add(offset), len));
        match field(0, 4) {
            0x464c_457f => {
                let len = (field(40, 8) + field(60, 2) * 64).max(field(32, 8) + field(56, 2) * 56);
                Ok(slice::from_raw_parts(image, len).to_vec())
            }
            _ if is_hip() => Err(INVALID_IMAGE),
            0x4662_43b1 => match elf_in(image.with_addr(field(8, 8))) {
                // This version lists the fat binaries that its code was linked from.
                Err(NO_BINARY_FOR_GPU) if field(4, 4) == 2 => {
                    let list = ptr::with_exposed_provenance::<*const u8>(field(16, 8));
                    let parts =
                        (0..).map(|index| list.add(index).read()).take_while(|it| !it.is_null());
                    link(parts.map(|part| object_in(part)).collect::<Outcome<_>>()?)
                }
                found => found,
            },
            0xba55_ed50 => elf_in(best_entry(image)?.as_ptr()),
            _ => compile(&CStr::from_ptr(image.cast()).to_string_lossy()),
        }
    }
}

/// The code of a fat binary from `nvcc -dc`, ready to be linked.
pub(crate) unsafe fn object_in(fat_binary: *const u8) -> Outcome<Vec<u8>> {
    // SAFETY: the caller passes a whole fat binary.
    let entry = unsafe { best_entry(fat_binary) }?;
    if entry.starts_with(b"\x7fELF") {
        return Ok(entry);
    }
    let text = CStr::from_bytes_until_nul(&entry).unwrap().to_bytes();
    run("ptxas", &["--compile-only"], "ptx", &[text])
}

/// One input is taken to be linked already. Several go through the `nvlink` on the path.
pub(crate) fn link(mut inputs: Vec<Vec<u8>>) -> Outcome<Vec<u8>> {
    if inputs.len() == 1 {
        return Ok(inputs.remove(0));
    }
    run("nvlink", &[], "cubin", &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// It ends with a zero.
unsafe fn best_entry(fat_binary: *const u8) -> Outcome<Vec<u8>> {
    // SAFETY: the caller passes a whole fat binary, whose header has the length of its entries.
    let mut entries = unsafe {
        slice::from_raw_parts(
            fat_binary.add(16),
            number(slice::from_raw_parts(fat_binary.add(8), 8)),
        )
    };
    let (gpu, mut best) = (state().settings.capability, None);
    while !entries.is_empty() {
        let field = |offset: usize, len: usize| number(&entries[offset..][..len]);
        let (is_cubin, built_for, end) =
            (field(0, 2) == 2, field(28, 4), field(4, 4) + field(8, 8));
        let fits = built_for <= gpu && (!is_cubin || built_for / 10 == gpu / 10);
        best = best.max(fits.then_some((is_cubin, built_for, &entries[..end])));
        entries = &entries[end..];
    }
    let (.., entry) = best.ok_or(NO_BINARY_FOR_GPU)?;
    let field = |offset: usize, len: usize| number(&entry[offset..][..len]);
    let (payload, mut image) = (&entry[field(4, 4)..], Vec::new());
    match field(40, 8) & 0xa000 {
        0x2000 => {
            image = lz4_flex::block::decompress(&payload[..field(16, 4)], field(56, 8)).unwrap();
        }
        0x8000 => {
            _ = ruzstd::decoding::StreamingDecoder::new(payload)
                .unwrap()
                .read_to_end(&mut image)
                .unwrap();
        }
        _ => image.extend(payload),
    }
    image.push(0);
    Ok(image)
}

/// A shared object, as one for this GPU.
fn labelled(image: &[u8]) -> Vec<u8> {
    let mut image = image.to_vec();
    (image[8], image[18], image[48]) = (7, 190, state().settings.capability as u8);
    image
}

/// Real PTX goes through the `ptxas` on the path.
pub(crate) fn compile(text: &str) -> Outcome<Vec<u8>> {
    if !text.contains(".version") {
        return Err(INVALID_IMAGE);
    } else if text.contains(".entry offload_rr_accumulate") && !state().settings.assembles_all {
        return Ok(labelled(include_bytes!(concat!(env!("OUT_DIR"), "/hashing.so"))));
    } else if let Some(path) = text.lines().find_map(|line| line.strip_prefix(SIMULATED)) {
        return fs::read(path).map_err(|_| INVALID_PTX);
    }
    run("ptxas", &[], "ptx", &[text.as_bytes()])
}

/// The cubin that one of the toolkit's programs makes of `inputs`, which are files with this `extension`.
fn run(tool: &str, flags: &[&str], extension: &str, inputs: &[&[u8]]) -> Outcome<Vec<u8>> {
    let directory =
        env::temp_dir().join(format!("simulated-{}-{}", process::id(), state().new_handle()));
    fs::create_dir(&directory).unwrap();
    let mut command = Command::new(tool);
    command
        .current_dir(&directory)
        .arg(format!("-arch=sm_{}", state().settings.capability))
        .args(flags);
    for (index, input) in inputs.iter().enumerate() {
        let name = format!("{index}.{extension}");
        fs::write(directory.join(&name), input).unwrap();
        command.arg(name);
    }
    let ran = command.args(["-o", "made.cubin"]).output();
    let image = fs::read(directory.join("made.cubin")).map_err(|_| INVALID_PTX);
    fs::remove_dir_all(directory).ok();
    ran.expect("the toolkit is on the path");
    image
}
