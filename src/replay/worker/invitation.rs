//! How a parent proves that it has started a program as its worker.
//!
//! A worker runs whatever it is sent, so an argument must not be enough to make one: arguments often come from somebody else. Nor do
//! bytes on standard input count, which may be relayed from anywhere. The proof is an object of the kernel's that the parent has made
//! and named. The environment has no part in it, so a worker's own children inherit nothing.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::SocketAddrUnix;

use super::os;
use crate::error::Result;
use crate::os::memory_file::MemoryFile;

/// How the abstract name of the worker's end of the socket starts.
const SOCKET_PREFIX: &str = "offload-rr-worker-";

const TASK_NAME: &str = "offload-rr-task";

/// Returns the parent's end of a new socket, and the end that is to be the worker's standard input.
pub(super) fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    // Names have to be unique on the machine. The socket never listens, so nobody can connect to it.
    let name = format!("{SOCKET_PREFIX}{:016x}", RandomState::new().hash_one(std::process::id()));
    rustix::net::bind(&theirs, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok((ours, theirs))
}

/// Whether standard input is the worker's end of a [`socket_pair`]. Nothing is read from it.
pub(super) fn is_on_standard_input() -> bool {
    let Ok(address) = rustix::net::getsockname(rustix::stdio::stdin()) else { return false };
    let Ok(address) = SocketAddrUnix::try_from(address) else { return false };
    let is_ours =
        address.abstract_name().is_some_and(|name| name.starts_with(SOCKET_PREFIX.as_bytes()));
    is_ours && !os::has_gained_privileges()
}

/// A file for a worker under a tool, which leaves standard input to the tool. Its path works for as long as the parent holds it.
pub(super) fn task_file(content: &[u8]) -> Result<MemoryFile> {
    MemoryFile::holding(TASK_NAME, content)
}

/// Whether `path` leads to a [`task_file`]. A copy of one does not count.
pub(super) fn is_task_file(path: &Path) -> bool {
    let expected = format!("/memfd:{TASK_NAME} (deleted)");
    let has_name =
        fs::read_link(path).is_ok_and(|file| file.as_os_str().as_bytes() == expected.as_bytes());
    // Any link can have that text, but only one of the kernel's then leads to a file.
    has_name && path.is_file() && !os::has_gained_privileges()
}
