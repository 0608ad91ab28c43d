//! The files that LLVM's own recorders write, in all four generations. `docs/llvm.md` has the facts.

mod descriptor;
mod export;
mod export_23;
mod fastrr;
mod fields;
mod files;
mod globals;
mod output_path;
mod report;
mod variables;

use std::path::Path;

pub(super) use fastrr::{refuse_fastrr, refuse_fastrr_beside};
pub(super) use files::{find_descriptors, is_descriptor_name};

pub(super) use export::write_launches;
pub(super) use output_path::replay_output_path;
pub(crate) use report::{Report, ReportRow};
pub(crate) use variables::Variables;

use super::{
    Call, Changes, Content, Format, Image, Launch, Origin, RecordedDevice, Region, Snapshot, file,
};
use crate::error::{Error, Missing, Result};
use crate::model::{AddrRange, Value};
use crate::recording::Declaration;
use descriptor::Descriptor;
use files::Files;

const NO_GLOBALS: &str = "LLVM 16 and 17 store no globals: the kernel sees the values in the image, not those that the program had set.";

pub(super) fn read_launch(path: &Path, index: usize) -> Result<Launch> {
    let descriptor = Descriptor::read(path)?;
    let files = Files::beside(path, &descriptor);
    let snapshot = read_snapshot(path, &descriptor, &files)?;
    let format = descriptor.format(snapshot.len());
    let no_output = snapshot.after.is_none().then(|| {
        let switch = if format == Format::Llvm23 {
            "LIBOMPTARGET_RECORD_OUTPUT"
        } else {
            "LIBOMPTARGET_RR_SAVE_OUTPUT"
        };
        format!("{} is absent; record again with {switch}=1", files.output.display())
    });

    let fingerprint =
        file::fingerprint(&[path, &files.input, &files.output, &files.image, &files.globals]);
    let mut missing = Vec::new();
    let image = read_image(&files.image)?;
    if image.is_none() {
        missing.push(Missing::Image { path: files.image });
    }
    let region = (snapshot.len() > 0).then(|| Region {
        addr: descriptor.base,
        snapshot,
        allocations: Vec::new(),
    });
    if region.is_some() && descriptor.base.is_none() {
        missing.push(Missing::Base);
    }
    let mut slots = descriptor.slots;
    if format == Format::Llvm19 {
        missing.push(Missing::Args { count: slots.len() });
        slots.fill(0);
    }

    let (globals, note) = if format == Format::Llvm16 {
        (Vec::new(), Some(NO_GLOBALS))
    } else {
        (globals::read(&files.globals, files.globals_layout)?, None)
    };

    Ok(Launch {
        origin: Origin { path: path.to_owned(), index, fingerprint, is_native: false },
        index,
        rank: None,
        format,
        kernel: descriptor.name,
        declaration: Some(Declaration::default()),
        occurrence: None,
        history: None,
        buffer_args: Vec::new(),
        changes: Changes::default(),
        call: Call::OpenMp {
            geometry: descriptor.geometry,
            includes_hidden_arg: format != Format::Llvm16,
        },
        is_captured: false,
        recorded_parameters: slots.into_iter().map(Value::Raw).collect(),
        openmp: descriptor.openmp,
        device: RecordedDevice { name: None, index: descriptor.device_index, description: None },
        recorded_images: image.into_iter().collect(),
        globals,
        regions: region.into_iter().collect(),
        address_space: Vec::new(),
        code_space: Vec::new(),
        reservations: Vec::new(),
        time: None,
        no_output,
        missing,
        notes: note.into_iter().map(str::to_owned).collect(),
    })
}

/// The files have no checksums, so their sizes are all that can be checked.
fn read_snapshot(path: &Path, descriptor: &Descriptor, files: &Files) -> Result<Snapshot> {
    refuse_fastrr(&files.input)?;
    refuse_fastrr(&files.output)?;
    let len = file::size(&files.input)?;
    if !descriptor.snapshot_len.contains(&len) {
        let (bound, stated) =
            (if descriptor.is_rewrite { "at most " } else { "" }, descriptor.snapshot_len.end());
        return Err(Error::damaged(
            &files.input,
            format!("it has {len} bytes, and its descriptor says {bound}{stated}"),
        ));
    }
    if let Some(base) = descriptor
        .base
        .filter(|&base| len > 0 && (base.get() == 0 || AddrRange::new(base, len).is_none()))
    {
        return Err(Error::damaged(
            path,
            format!("{len} bytes cannot have been at its base address, {base}"),
        ));
    }
    let after = match file::size_if_present(&files.output)? {
        // LLVM 23 states no length, so either may be wrong, and comparing the shorter could give a false match.
        Some(size) if size != len => {
            let input = files.input.display();
            let other_cause = if descriptor.is_rewrite && size > len {
                format!(" (if another thread allocated during the launch, cut the output to {len})")
            } else {
                String::new()
            };
            return Err(Error::damaged(
                &files.output,
                format!(
                    "it has {size} bytes and {input} has {len}, so one of them is cut short or too long{other_cause}"
                ),
            ));
        }
        size => size.map(|_| Content::in_file(&files.output, len)),
    };
    Ok(Snapshot { before: Content::in_file(&files.input, len), after })
}

fn read_image(path: &Path) -> Result<Option<Image>> {
    match file::size_if_present(path)? {
        Some(len) if len > Image::MAX_LEN => Err(Error::damaged(
            path,
            format!("it has {len} bytes, and the limit is {}", Image::MAX_LEN),
        )),
        len => Ok(len.map(|len| Image::new(Content::in_file(path, len)))),
    }
}
