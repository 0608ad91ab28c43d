//! This process's end of its [log of results](crate::shared::result_log), and the budget for their content.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::common::fork_local::ForkLocal;
use crate::common::host_memory;
use crate::common::link::Link;
use crate::common::recorder::{self, Readable};
use crate::lock::lock;
use crate::shared::protocol::{Message, Span};
use crate::shared::result_log::{CopyBack, Entry, HEADER_LEN, Kept, MAX_INLINE_LEN, Name};
use crate::shared::wire::Wire;

/// A result of up to this size may use all of the budget, since sums and counts are those that need a tolerance most often.
const MAX_SMALL_LEN: usize = 256;

/// What the program calls a copy, without the cost of a string.
#[derive(Clone, Copy)]
pub(super) enum Named {
    Explicit,
    /// By the clause and the component, either of which may be empty.
    Clause([&'static CStr; 2]),
}

pub(crate) struct ResultLog {
    link: &'static Link,
    /// It is never unmapped.
    file: Span,
    /// The bytes of its entries.
    len: usize,
    numbers: HashMap<Name, u32>,
    /// The same by the addresses of the compiler's strings.
    by_address: BTreeMap<[usize; 2], u32>,
    /// By the number of a name, the hash of its last copy whose content was kept.
    kept_last: Vec<Option<u128>>,
    scratch: Vec<u8>,
    /// Counts the allocations that have been named for the pointers in results.
    pub(super) named_targets: usize,
}

/// The log of this process, which its first result opens.
pub(crate) struct LazyLog {
    link: &'static Link,
    log: ForkLocal<Mutex<Option<ResultLog>>>,
}

impl LazyLog {
    pub(super) fn new(link: &'static Link) -> Self {
        Self { link, log: ForkLocal::new(Mutex::default()) }
    }

    /// Returns `None` if the recorder is gone.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut ResultLog) -> Option<T>) -> Option<T> {
        let mut log = lock(self.log.get());
        if log.is_none() {
            *log = ResultLog::open(self.link);
        }
        work(log.as_mut()?)
    }

    /// Has the recorder take the results so far, while it knows the types of the allocations that they are from.
    pub(super) fn send(&self) {
        if let Some(log) = lock(self.log.get()).as_mut().filter(|it| it.len > 0) {
            log.send();
        }
    }

    /// For when a library is unloaded, since another may get its addresses.
    pub(super) fn forget_addresses(&self) {
        if let Some(log) = lock(self.log.get()).as_mut() {
            log.by_address.clear();
        }
    }

    /// For the child of a `fork`, which gets a log of its own.
    pub(super) fn leave_to_parent(&self) {
        self.log.replace(Mutex::default());
    }
}

impl ResultLog {
    fn open(link: &'static Link) -> Option<Self> {
        let path = link.recorder.ask::<Option<String>>(&Message::OpenResults)??;
        Some(Self {
            link,
            file: recorder::map_shared(&path)?,
            len: 0,
            numbers: HashMap::new(),
            by_address: BTreeMap::new(),
            kept_last: Vec::new(),
            scratch: Vec::new(),
            named_targets: 0,
        })
    }

    pub(super) fn number_of(&mut self, named: Named) -> Option<u32> {
        let addresses = match named {
            Named::Explicit => [0; 2],
            Named::Clause(texts) => texts.map(|it| it.as_ptr().addr()),
        };
        if let Some(&known) = self.by_address.get(&addresses) {
            return Some(known);
        }
        let number = self.number_of_name(&match named {
            Named::Explicit => Name::Explicit,
            Named::Clause([clause, _]) if clause.is_empty() => Name::None,
            Named::Clause(texts) => {
                let [clause, component] = texts.map(|it| it.to_string_lossy().into_owned());
                Name::Mapped { clause, component }
            }
        })?;
        self.by_address.insert(addresses, number);
        Some(number)
    }

    pub(super) fn number_of_name(&mut self, name: &Name) -> Option<u32> {
        if let Some(&known) = self.numbers.get(name) {
            return Some(known);
        }
        let number = self.numbers.len().try_into().ok()?;
        self.append(&Entry::Name { name: name.clone() }, [&[]; 2])?;
        self.numbers.insert(name.clone(), number);
        self.kept_last.push(None);
        Some(number)
    }

    /// Whether the budget has room for `len` bytes under this `name`, as of now.
    pub(super) fn has_room(&self, name: u32, len: usize) -> bool {
        let used = self.link.recorder.board().result_bytes.load(Ordering::Relaxed);
        self.after_keeping(used, name, len).is_some()
    }

    /// Takes the content of a copy out of the budget, if it is worth that and there is room.
    pub(super) fn may_keep(&mut self, copy: &CopyBack) -> bool {
        let (name, len) = (copy.name, copy.on_host.len);
        let is_repeated = self.kept_last[name as usize] == Some(copy.digest.whole);
        let is_costly = len > MAX_INLINE_LEN && self.link.welcome.result_budget != u64::MAX;
        if !copy.digest.is_new() && (is_repeated || is_costly) {
            return false;
        }
        let add = |used| self.after_keeping(used, name, len);
        let used = &self.link.recorder.board().result_bytes;
        let has_room = used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        if has_room {
            self.kept_last[name as usize] = Some(copy.digest.whole);
        }
        has_room
    }

    /// How much of the budget is used with `len` more bytes, if there is room for those.
    ///
    /// Large copies leave half of the budget to each clause's first, such as the one at the end of a run, and to small ones.
    fn after_keeping(&self, used: u64, name: u32, len: usize) -> Option<u64> {
        let budget = self.link.welcome.result_budget;
        let is_preferred = self.kept_last[name as usize].is_none() || len <= MAX_SMALL_LEN;
        used.checked_add(len as u64)
            .filter(|&it| it <= if is_preferred { budget } else { budget / 2 })
    }

    /// `content` is the copy's bytes, and then its mask with its pointers.
    pub(super) fn add(&mut self, mut copy: CopyBack, content: Option<[&[u8]; 2]>) -> Option<()> {
        match content {
            None => self.append(&Entry::Copy { copy }, [&[]; 2]),
            Some(content @ [bytes, notes]) if bytes.len() <= MAX_INLINE_LEN => {
                copy.content = Kept::Inline { notes_len: notes.len() };
                self.append(&Entry::Copy { copy }, content)
            }
            Some(content) => {
                let [bytes, notes] =
                    content.map(|it| Span { addr: it.as_ptr().expose_provenance(), len: it.len() });
                copy.content = Kept::Elsewhere { bytes, notes };
                self.append(&Entry::Copy { copy }, [&[]; 2])?;
                self.send()
            }
        }
    }

    fn append(&mut self, entry: &Entry, content: [&[u8]; 2]) -> Option<()> {
        self.scratch.clear();
        entry.put(&mut self.scratch);
        let len = self.scratch.len() + content[0].len() + content[1].len();
        let room = self.file.len.checked_sub(HEADER_LEN + len)?;
        if self.len > room {
            self.send()?;
        }
        for part in [&self.scratch[..]].into_iter().chain(content) {
            let to = ptr::with_exposed_provenance_mut(self.file.addr + HEADER_LEN + self.len);
            // SAFETY: there is room in the mapping, which only the holder of the log's lock writes to.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), to, part.len()) };
            self.len += part.len();
        }
        self.publish_len();
        Some(())
    }

    /// The log is empty afterwards, even if the recorder is gone.
    fn send(&mut self) -> Option<()> {
        // SAFETY: the recorder asks for the content that the last entry names, and `to` is in the ring.
        let copy = |from, to| unsafe { host_memory::read(from, to) };
        let source = Readable { copy: &copy, ..Readable::NONE };
        let is_taken = self.link.recorder.converse::<bool>(source, &Message::TakeResults);
        self.len = 0;
        self.publish_len();
        is_taken?.then_some(())
    }

    fn publish_len(&self) {
        // SAFETY: the mapping starts with this word, and lasts.
        let header =
            unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(self.file.addr)) };
        header.store(self.len as u64, Ordering::Release);
    }
}
