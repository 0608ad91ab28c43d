//! This end of the conversations with the recorder.

use std::ffi::{c_int, c_long, c_void};
use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use crate::common::fork_local::ForkLocal;
use crate::common::{children, loader};
use crate::lock::lock;
use crate::shared::board::{Board, RING_START};
use crate::shared::cuda::Module;
use crate::shared::protocol::{Choice, Hashes, Message, Order, Span, Welcome};
use crate::shared::wire::Wire;

const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const MSG_NOSIGNAL: c_int = 0x4000;

unsafe extern "C" {
    fn mmap(
        addr: *mut c_void,
        len: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    safe fn __errno_location() -> *mut c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn send(socket: c_int, bytes: *const u8, len: usize, flags: c_int) -> isize;
    fn getsockopt(
        socket: c_int,
        level: c_int,
        option: c_int,
        value: *mut c_void,
        len: &mut u32,
    ) -> c_int;
    safe fn geteuid() -> u32;
}

/// Copies a span to an address in the ring, and says whether that worked.
type Copier<'a> = &'a dyn Fn(Span, usize) -> bool;

/// What the recorder may read during one conversation.
#[derive(Clone, Copy)]
pub(crate) struct Readable<'a> {
    pub(crate) copy: Copier<'a>,
    /// The one that the message is about. It stays loaded meanwhile.
    pub(crate) module: Option<Module>,
    pub(crate) hash: &'a dyn Fn(&[Span]) -> Vec<Option<Hashes>>,
    /// Makes a cubin of PTX.
    pub(crate) compile: fn(&[u8]) -> Option<Vec<u8>>,
    /// Makes a cubin of what the module was linked from.
    pub(crate) link_parts: &'a dyn Fn() -> Option<Vec<u8>>,
}

impl Readable<'_> {
    pub(crate) const NONE: Self = Self {
        copy: &|_, _| false,
        module: None,
        hash: &|spans| vec![None; spans.len()],
        compile: |_| None,
        link_parts: &|| None,
    };

    fn locate(self, variable: &str) -> Option<Span> {
        // SAFETY: the module is loaded.
        let (addr, len) = unsafe { self.module?.variable(variable) }.ok()??;
        Some(Span { addr, len })
    }

    fn read_word(self, addr: usize) -> Option<u64> {
        // SAFETY: the module is loaded.
        unsafe { self.module?.read_word(addr) }.ok()
    }
}

pub(crate) struct Recorder {
    address: SocketAddr,
    /// The address of the shared memory, which is never unmapped.
    shared: usize,
    shared_len: usize,
    /// Held by the thread that is in a conversation.
    turn: ForkLocal<Mutex<()>>,
    is_gone: AtomicBool,
}

impl Recorder {
    pub(crate) fn greet() -> Option<(Self, Welcome)> {
        let address = SocketAddr::from_abstract_name(children::socket_name()?).ok()?;
        let mut recorder = Self {
            address,
            shared: 0,
            shared_len: 0,
            turn: ForkLocal::new(Mutex::default()),
            is_gone: false.into(),
        };
        let welcome: Welcome = recorder.ask(&Message::Hello)?;
        let shared = map_shared(&welcome.shared_memory).filter(|it| it.len >= RING_START)?;
        (recorder.shared, recorder.shared_len) = (shared.addr, shared.len);
        Some((recorder, welcome))
    }

    pub(crate) fn board(&self) -> &'static Board {
        // SAFETY: the shared memory starts with it, and every process treats it as atomics.
        unsafe { &*ptr::with_exposed_provenance(self.shared) }
    }

    pub(crate) fn ring(&self) -> Span {
        Span { addr: self.shared + RING_START, len: self.shared_len - RING_START }
    }

    /// Counts a launch, unless it is time to ask again.
    pub(crate) fn count_without_asking(&self, choice: &Choice) -> bool {
        let add_one = |count| (count < choice.ask_again_at).then(|| count + 1);
        self.board().kernels[choice.row]
            .launches(choice.site)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add_one)
            .is_ok()
    }

    /// Returns `None` if the recorder is gone.
    pub(crate) fn ask<T: Wire>(&self, message: &Message) -> Option<T> {
        self.converse(Readable::NONE, message)
    }

    /// Like [`ask`](Self::ask), while the recorder reads memory from `source`.
    pub(crate) fn converse<T: Wire>(&self, source: Readable<'_>, message: &Message) -> Option<T> {
        self.take_turn(lock(self.turn.get()), source, message)
    }

    /// Like [`converse`](Self::converse), for a caller that holds the runtime's locks: another
    /// conversation may be waiting for those, so this does nothing if there is one.
    pub(crate) fn try_converse<T: Wire>(
        &self,
        source: Readable<'_>,
        message: impl FnOnce() -> Message,
    ) -> Option<T> {
        self.take_turn(self.turn.get().try_lock().ok()?, source, &message())
    }

    /// For the child of a `fork`, which has only one thread.
    pub(crate) fn forget_other_threads(&self) {
        self.turn.replace(Mutex::default());
    }

    fn take_turn<T: Wire>(
        &self,
        _turn: MutexGuard<'_, ()>,
        source: Readable<'_>,
        message: &Message,
    ) -> Option<T> {
        let errno = __errno_location();
        // SAFETY: it is this thread's own. The program must not find an error of ours there.
        unsafe {
            let saved = *errno;
            let answer = if self.is_gone.load(Ordering::Relaxed) {
                None
            } else {
                self.exchange(source, message).map_err(|error| self.note(&error)).ok()
            };
            *errno = saved;
            answer
        }
    }

    /// Unless the recorder is gone, it has to learn that it has missed something.
    fn note(&self, error: &io::Error) {
        const EPIPE: i32 = 32;
        self.is_gone.store(error.kind() == ErrorKind::ConnectionRefused, Ordering::Relaxed);
        if self.shared != 0 {
            self.board().missed.lost_contact.store(
                error.raw_os_error().unwrap_or(EPIPE).unsigned_abs().into(),
                Ordering::Relaxed,
            );
        }
    }

    fn exchange<T: Wire>(&self, source: Readable<'_>, message: &Message) -> io::Result<T> {
        let socket = loop {
            match UnixStream::connect_addr(&self.address) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                connected => break connected?,
            }
        };
        check_is_same_user(&socket)?;
        send_all(&socket, &message.to_bytes())?;
        let mut orders = BufReader::new(&socket);
        let mut faults = None;
        loop {
            let reply = match Order::take(&mut orders)? {
                Order::Hash { spans } => (source.hash)(&spans).to_bytes(),
                Order::Copy { offset, spans } => self.fill(offset, spans, source.copy).to_bytes(),
                Order::Locate { variable } => source.locate(&variable).to_bytes(),
                Order::ReadWord { addr } => source.read_word(addr).to_bytes(),
                Order::ShareFaults => faults
                    .get_or_insert_with(open_faults)
                    .as_ref()
                    .map(OwnedFd::as_raw_fd)
                    .to_bytes(),
                Order::ListMappings => loader::memory_map().to_bytes(),
                Order::Compile { text } => (source.compile)(&text).to_bytes(),
                Order::LinkParts => (source.link_parts)().to_bytes(),
                Order::Finish => return T::take(&mut orders),
            };
            send_all(&socket, &reply)?;
        }
    }

    fn fill(&self, offset: usize, spans: Vec<Span>, copy: Copier<'_>) -> bool {
        let len = spans.iter().map(|span| span.len).fold(offset, usize::saturating_add);
        if len > self.ring().len {
            return false;
        }
        let mut end = self.ring().addr + offset;
        spans.into_iter().all(|span| {
            end += span.len;
            copy(span, end - span.len)
        })
    }
}

/// Maps all of a file in the recorder's memory, for good.
pub(crate) fn map_shared(path: &str) -> Option<Span> {
    let file = File::options().read(true).write(true).open(path).ok()?;
    let len = usize::try_from(file.metadata().ok()?.len()).ok()?;
    // SAFETY: a new mapping replaces nothing, and the recorder has sealed the file at this length.
    let mapped =
        unsafe { mmap(ptr::null_mut(), len, PROT_READ_WRITE, MAP_SHARED, file.as_raw_fd(), 0) };
    Some(Span { addr: mapped.expose_provenance(), len }).filter(|it| it.addr != usize::MAX)
}

/// The recorder names addresses to read and a library to load, and once it is gone, anybody may take
/// the name of its socket.
fn check_is_same_user(socket: &UnixStream) -> io::Result<()> {
    const SOL_SOCKET: c_int = 1;
    const SO_PEERCRED: c_int = 17;
    const EACCES: i32 = 13;
    // A `ucred`, which is a process, a user and a group, and its size.
    let (mut peer, mut len) = ([0_u32; 3], 12);
    // SAFETY: the value has as many bytes as the length says.
    let status = unsafe {
        getsockopt(socket.as_raw_fd(), SOL_SOCKET, SO_PEERCRED, peer.as_mut_ptr().cast(), &mut len)
    };
    match status {
        0 if peer[1] == geteuid() => Ok(()),
        0 => Err(io::Error::from_raw_os_error(EACCES)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Only a process itself can open the descriptor through which others watch its pages.
fn open_faults() -> Option<OwnedFd> {
    const USERFAULTFD: c_long = if cfg!(target_arch = "aarch64") { 282 } else { 323 };
    const CLOEXEC_AND_USER_MODE_ONLY: c_int = 0x8_0001;
    // SAFETY: the call takes flags, and gives a new descriptor or -1.
    unsafe {
        let descriptor = c_int::try_from(syscall(USERFAULTFD, CLOEXEC_AND_USER_MODE_ONLY)).ok();
        descriptor
            .filter(|&descriptor| descriptor >= 0)
            .map(|descriptor| OwnedFd::from_raw_fd(descriptor))
    }
}

/// `write` would raise `SIGPIPE` in the program if the recorder had died.
fn send_all(socket: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and the length are those of a slice.
        let sent = unsafe { send(socket.as_raw_fd(), bytes.as_ptr(), bytes.len(), MSG_NOSIGNAL) };
        match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
