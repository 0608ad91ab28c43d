//! The results of globals that a recording lacks, as LLVM's do: taking them from a run of the recorded kernel, and expecting them of another.

use super::bindings::{Bindings, Unrecorded, read_all};
use super::experiment::GlobalResult;
use crate::device::{Kernel, Memory};
use crate::error::{Error, Result};
use crate::image::{GpuImage, is_of_rust_runtime, stable_name};
use crate::recording::{Content, Snapshot};
use crate::verify::{Binding, Part, Place};

/// The device runtime's own variables are listed whether or not an image has them, and older recordings list those of Rust's.
pub(crate) fn is_of_runtime(name: &str) -> bool {
    name.starts_with("__omp_rtl_") || is_of_rust_runtime(name)
}

/// The variables that `kernel` uses, and that the driver does not find.
pub(super) fn hidden_globals(kernel: &Kernel) -> Vec<String> {
    let mut hidden = kernel.program().unreachable_variables().to_vec();
    if !hidden.is_empty()
        && let Ok(image) = GpuImage::parse(kernel.program().image())
    {
        let reach = image.reaches()(kernel.name());
        hidden.retain(|name| reach.uses(name) == Some(true));
    }
    hidden
}

impl Bindings {
    /// The names of the variables that kernels can write, and for which no result is known.
    pub(super) fn uncompared_globals(&self) -> Vec<String> {
        let listed = self.without_result().map(|(name, _)| name);
        let unlisted = self.unrecorded.iter().filter_map(|it| it.name.as_deref());
        listed.chain(unlisted).map(str::to_owned).collect()
    }

    /// What the last run has left in those variables.
    pub(super) fn global_results(&self) -> Result<Vec<GlobalResult>> {
        let mut results = Vec::new();
        let mut add = |name: &str, input: &[u8], mut changed_to: Vec<u8>| {
            if changed_to == input {
                changed_to.clear();
            }
            results.push(GlobalResult { name: name.to_owned(), changed_to });
        };
        for (name, Binding { part, memory }) in self.without_result() {
            add(name, &part.snapshot.before().to_vec()?, read_all(memory)?);
        }
        for Unrecorded { name, memory, initial } in &self.unrecorded {
            if let Some(name) = name {
                add(name, initial, read_all(memory)?);
            }
        }
        Ok(results)
    }

    /// Makes `results` part of what is compared.
    pub(super) fn expect(&mut self, results: &[GlobalResult]) -> Result<()> {
        for GlobalResult { name, changed_to } in results {
            let Some(Binding { part, .. }) = self.binding_for(name) else {
                if changed_to.is_empty() {
                    continue;
                }
                return Err(Error::bad_image(format!(
                    "the recorded kernel changed the global `{name}`, and this image has no such variable, or several"
                )));
            };
            let result = match changed_to.len() as u64 {
                0 => part.snapshot.before().clone(),
                len if len == part.len() => Content::in_memory(changed_to.clone()),
                len => return Err(Error::resized_global(name, part.len(), len)),
            };
            part.snapshot.after = Some(result);
        }
        Ok(())
    }

    fn without_result(&self) -> impl Iterator<Item = (&str, &Binding<Memory>)> {
        let lacking =
            self.recorded[self.in_regions..].iter().filter(|it| it.part.snapshot.after().is_none());
        lacking
            .filter_map(|it| Some((it.part.place.name()?, it)))
            .filter(|(name, _)| !is_of_runtime(name))
    }

    /// The binding of the recorded image's variable `name`. One that the recording does not list gets one, with its initial value as its input.
    fn binding_for(&mut self, name: &str) -> Option<&mut Binding<Memory>> {
        let place = Place::Global { name: name.to_owned(), image_index: 0 };
        if let Some(index) = self.recorded.iter().position(|it| it.part.place == place) {
            return Some(&mut self.recorded[index]);
        }
        let find = |is_it: &dyn Fn(&str) -> bool| -> Vec<usize> {
            let names = self.unrecorded.iter().map(|it| it.name.as_deref());
            names
                .enumerate()
                .filter(|(_, it)| it.is_some_and(is_it))
                .map(|(index, _)| index)
                .collect()
        };
        let alike = find(&|other| stable_name(other) == stable_name(name));
        let candidates = if alike.len() > 1 { find(&|other| other == name) } else { alike };
        let [index] = candidates[..] else { return None };
        let Unrecorded { memory, initial, .. } = self.unrecorded.remove(index);
        let snapshot = Snapshot { before: Content::in_memory(initial), after: None };
        self.recorded
            .push(Binding { part: Part { place, layout: None, addr: None, snapshot }, memory });
        self.recorded.last_mut()
    }
}
