//! Files that appear whole or not at all, even if the process is killed.
//!
//! ```
//! use std::io::Write;
//!
//! use offload_rr::output::NewFile;
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("times.csv");
//! let mut file = NewFile::create(&path)?;
//! writeln!(file, "kernel,time")?;
//! assert!(!path.exists());
//! file.publish()?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod new_directory;
mod new_file;

pub(crate) use new_directory::NewDirectory;
pub use new_file::NewFile;
