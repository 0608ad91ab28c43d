//! Replaying in a process of its own, so that a kernel that crashes or hangs is only an error.
//!
//! The worker is this program, started again. It turns into one where it calls [`enter`]. A program that
//! has not called that, such as a test, does so before its `main`. No argument alone has that effect, and a
//! program that uses no worker has none of this code.
//!
//! ```no_run
//! use offload_rr::{Recording, worker};
//!
//! fn main() -> offload_rr::Result<()> {
//!     worker::enter();
//!     for launch in Recording::open("run.rr")?.launches() {
//!         let mut replay = worker::Isolation::new().replay(&launch?)?;
//!         replay.restore()?;
//!         let time = replay.run()?;
//!         println!("{time:?}: {}", replay.verify()?);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! For many launches, [`IsolatedReplay::move_to`] is much faster than a worker for each.
//!
//! What a kernel prints goes to standard error, and a worker ends when its parent does. A worker is
//! no sandbox: the kernel can do whatever the user can.

pub use crate::judge::isolated::IsolatedReplay;
pub use crate::judge::replayer::{Replayer, TrustedReplay};
pub use crate::replay::worker::{Isolation, UnderTool, enter};
