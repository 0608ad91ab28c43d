//! Following the calls that load and unload images, and look functions up in them.

use super::hook::Call;
use super::images::{Entry, Image};
use super::observer::Observer;
use super::queries::Function;
use crate::shared::cuda::{Handle, Status};

impl Observer {
    pub(super) fn add_image(&self, owner: Handle, image: Option<Image>) {
        self.state().images.add(owner, image);
    }

    pub(super) fn add_function_of(&self, function: Handle, kernel: Handle) {
        let entry = Entry { is_kernel: false, ..self.entry_of(Function(kernel)) };
        self.state().images.add_entry(function, entry);
    }

    /// The driver is asked about a handle that did not come through us, as from an enumeration.
    pub(super) fn entry_of(&self, function: Function) -> Entry {
        if let Some(entry) = self.state().images.entry(function.0) {
            return entry.clone();
        }
        let (name, owner, is_kernel) =
            function.identify().unwrap_or_else(|| ("(unknown)".to_owned(), None, false));
        let images = &mut self.state().images;
        let entry = Entry {
            name: name.into(),
            image: owner.and_then(|it| images.of(it)).cloned(),
            is_kernel,
        };
        images.add_entry(function.0, entry.clone());
        entry
    }
}

impl Call<'_> {
    pub(super) fn unload(self, owner: Handle) -> Status {
        let _pass = self.observer.gate.pass();
        self.observer.state().images.remove(owner);
        self.forward()
    }
}
