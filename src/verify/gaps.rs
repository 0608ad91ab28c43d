//! What a launch on a GPU depends on, and its recording cannot bring back.
//!
//! A GPU's image comes back at other addresses. An AMD code object moves as a whole, if its place was recorded. Otherwise
//! variables follow by name, if the driver found them when the launch was recorded, and nothing tells where a function is.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{KnownUses, Part};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Content, Global, Launch};
use crate::support::bytes::{self, to_usize};

const POINTER_LEN: u64 = 8;

#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub(crate) prevents: Prevents,
    /// The cause and the remedy.
    pub(crate) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Prevents {
    /// The recording does not show whether the kernel depends on it.
    Nothing,
    /// If the launch differs as it was recorded, that says nothing about its kernel.
    Blaming,
    Verifying,
    Running,
}

impl Gap {
    /// This goes by the recorded image, even if another replaces it.
    pub(crate) fn all_in(launch: &Launch, known: &mut KnownUses) -> Result<Vec<Self>> {
        let Some(recorded) = launch.recorded_images.first() else { return Ok(Vec::new()) };
        if recorded.kind()? == ImageKind::NATIVE {
            return Self::of_rust_image(launch, recorded);
        }
        if ![ImageKind::Cuda, ImageKind::AmdGpu].contains(&recorded.kind()?) {
            return Ok(Vec::new());
        }
        let image = known.of(recorded.content(), launch.kernel_name())?;
        let kernel = &image.kernels[launch.kernel_name()];

        let own = launch.globals().iter().filter(|global| global.image_index() == 0);
        let saved: BTreeSet<&str> = own.map(Global::name).collect();
        let used = |answer| -> Vec<&str> {
            let variables =
                image.state.iter().zip(&kernel.state).filter(|(_, is_used)| **is_used == answer);
            // All of a code object has been saved if its place is known.
            let lost = variables.filter(|((name, has_namesake), _)| {
                recorded.extent.is_none() && (*has_namesake || !saved.contains(name.as_str()))
            });
            lost.map(|((name, _), _)| name.as_str()).collect()
        };
        let mut gaps = Vec::new();
        // LLVM's recorder never saves a `static` variable, and its files verify without.
        let if_used = if launch.is_captured() { Prevents::Verifying } else { Prevents::Nothing };
        gaps.extend(Self::of_variables(&used(Some(true)), "uses", if_used));
        gaps.extend(Self::of_variables(&used(None), "may use", Prevents::Nothing));

        let sources: BTreeSet<&String> =
            recorded.external_pointers.iter().map(|it| &it.source).collect();
        let tracked: BTreeSet<&String> = image
            .stored_functions
            .iter()
            .filter(|(source, _)| sources.contains(source))
            .map(|(_, it)| it)
            .collect();
        let [called, taken] = [&kernel.called, &kernel.taken]
            .map(|all| all.iter().find(|it| !tracked.contains(it)).map(String::as_str));
        gaps.extend(Self::of_functions(launch, called, taken)?);
        let lacks = launch.call.driver_request().into_iter().flat_map(|it| &it.lacks);
        gaps.extend(
            lacks.map(|reason| Self { prevents: Prevents::Blaming, reason: reason.clone() }),
        );
        // What the recorded image may use says little about another.
        gaps.retain(|gap| gap.prevents != Prevents::Nothing || !launch.images()[0].is_replacement);
        Ok(gaps)
    }

    /// Fails if one of `gaps` prevents just this.
    pub(crate) fn check(gaps: &[Self], step: Prevents) -> Result<()> {
        let gap = gaps.iter().find(|gap| gap.prevents == step);
        gap.map_or(Ok(()), |gap| Err(Error::Unrecorded { reason: gap.reason.clone() }))
    }

    /// As a note or a finding.
    pub(crate) fn sentence(&self) -> String {
        let consequence = match self.prevents {
            Prevents::Nothing | Prevents::Blaming => "The result may differ",
            Prevents::Verifying => "The result cannot be verified",
            Prevents::Running => "The launch cannot be replayed",
        };
        format!("{consequence}: {}.", self.reason)
    }

    fn of_variables(names: &[&str], verb: &str, prevents: Prevents) -> Option<Self> {
        (!names.is_empty()).then(|| Self {
            prevents,
            reason: format!(
                "the kernel {verb} variables that were not recorded, and so start afresh and are not compared: `{}`; \
                 do not make them `static`, and record again",
                names.join("`, `")
            ),
        })
    }

    /// Each argument is a function that the kernel may call through a pointer, or takes the address of.
    fn of_functions(
        launch: &Launch,
        called: Option<&str>,
        taken: Option<&str>,
    ) -> Result<Option<Self>> {
        let Some(function) = called.or(taken) else { return Ok(None) };
        let gap = |prevents, what: &str| {
            let reason = format!(
                "{what}, and a GPU's functions have other addresses in each process; call `{function}` directly, \
                 or through a table or a virtual function that the image defines, and record again"
            );
            Ok(Some(Self { prevents, reason }))
        };
        let parts = if launch.code_space.is_empty() { Vec::new() } else { Part::all(launch)? };
        if called.is_some() {
            // The pointer for a section of an array leads to before its data, and so to anywhere.
            let at_data = launch.args_at_their_data();
            let mut words =
                launch.current_parameters().possible_pointers().map(|(index, offset, word)| {
                    (index, if offset == 0 { at_data[index] } else { word })
                });
            if let Some((index, _)) =
                words.find(|(_, it)| is_code(launch, DeviceAddr::new(it.to_bits())))
            {
                return gap(
                    Prevents::Running,
                    &format!("argument {index} is the address of a function"),
                );
            }
            for part in &parts {
                let before = part.snapshot.before();
                if let Some(offset) = find_code(launch, before, before.stored_ranges()?)? {
                    let what = format!(
                        "{} holds the address of a function at offset {offset}",
                        part.place
                    );
                    return gap(Prevents::Running, &what);
                }
            }
        }
        for part in &parts {
            let Some(after) = part.snapshot.after() else { continue };
            if let Some(offset) =
                find_code(launch, after, part.snapshot.changed_ranges(POINTER_LEN)?)?
            {
                let what = format!(
                    "the kernel stores the address of a function at offset {offset} of {}",
                    part.place
                );
                return gap(Prevents::Verifying, &what);
            }
        }
        // No driver promises that its functions' addresses look as `is_code` expects.
        gap(Prevents::Nothing, "the kernel uses pointers to functions, which memory may hold")
    }
}

/// The offset of the first pointer to code that has a byte in one of the `ranges`. It need not be aligned.
fn find_code(launch: &Launch, content: &Content, ranges: Vec<Range<u64>>) -> Result<Option<u64>> {
    content.search_words(ranges, |offset, bytes| {
        let mut words = bytes.windows(to_usize(POINTER_LEN)).map(bytes::word);
        words
            .position(|word| is_code(launch, DeviceAddr::new(word)))
            .map(|index| offset + index as u64)
    })
}

/// Drivers also reserve gigabytes at low addresses, which pairs of small integers would seem to point into.
fn is_code(launch: &Launch, addr: DeviceAddr) -> bool {
    let (high, low) = (addr.get() >> 32, addr.get() & 0xffff_ffff);
    (1 << 8..1 << 16).contains(&high)
        && low >= 1 << 16
        && low.is_multiple_of(POINTER_LEN)
        && AddrRange::find(&launch.code_space, addr).is_some()
        && launch.is_lost(addr)
}
