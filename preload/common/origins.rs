//! What is known about who has written each byte of device memory.

use crate::common::span_set::SpanSet;
use crate::shared::loaded;
use crate::shared::protocol::Span;

/// A copy within the devices passes on the state of at most this many separate parts of its source.
const MAX_PARTS: usize = 1024;

/// The state of each byte on any device. The devices of a process share one address space.
///
/// A byte is *undefined* if nothing can have written it, *copied* if a copy or a fill was seen to write it, and *doubtful*
/// otherwise. Verdicts rest on the first two, so whatever cannot be followed makes bytes doubtful.
#[derive(Default)]
pub(crate) struct Origins {
    undefined: SpanSet,
    copied: SpanSet,
}

impl Origins {
    /// Marks new memory as undefined.
    pub(crate) fn add_fresh(&mut self, span: Span) {
        self.copied.remove(span);
        self.undefined.insert(span);
    }

    /// Makes all of `span` doubtful, as when it is freed, or overwritten with bytes of unknown origin.
    pub(crate) fn forget(&mut self, span: Span) {
        self.copied.remove(span);
        self.undefined.remove(span);
    }

    /// Something may have written to `span`. What was copied there stays defined.
    pub(crate) fn doubt(&mut self, span: Span) {
        self.undefined.remove(span);
    }

    /// Something may have written anywhere.
    pub(crate) fn doubt_all(&mut self) {
        self.undefined.clear();
    }

    /// A fill, or a copy from the host's memory, has written `span`.
    pub(crate) fn note_copy(&mut self, span: Span) {
        self.undefined.remove(span);
        self.copied.insert(span);
    }

    /// A copy from the device memory at `from` has written `to`, which is copied where that was, and doubtful elsewhere.
    pub(crate) fn note_device_copy(&mut self, to: Span, from: usize) {
        let source = Span { addr: from, len: to.len };
        let parts: Vec<_> = self.copied.parts_of(source).take(MAX_PARTS).collect();
        self.forget(to);
        for part in parts {
            self.copied.insert(Span { addr: to.addr.saturating_add(part.addr - from), ..part });
        }
    }

    /// The ascending parts of `span` that are undefined.
    pub(crate) fn undefined_in(&self, span: Span) -> impl Iterator<Item = Span> {
        self.undefined.parts_of(span)
    }

    /// The ascending parts of `span` that are copied.
    pub(crate) fn copied_in(&self, span: Span) -> impl Iterator<Item = Span> {
        self.copied.parts_of(span)
    }

    pub(crate) fn is_all_copied(&self, span: Span) -> bool {
        self.copied.encloses(span)
    }
}

/// Whether the process has a library that writes to device addresses by calls that are not intercepted, such as a GPU-aware MPI.
pub(crate) fn has_unseen_writer() -> bool {
    const LIBRARIES: [&str; 8] = [
        "libamdhip64",
        "libcufile",
        "libfabric",
        "libibverbs",
        "libmpi",
        "libnvoptix",
        "libnvshmem",
        "libucp",
    ];
    loaded::objects().iter().filter_map(|object| object.path.file_name()).any(|name| {
        LIBRARIES.iter().any(|library| name.as_encoded_bytes().starts_with(library.as_bytes()))
    })
}
