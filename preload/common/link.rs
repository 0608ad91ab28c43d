//! This process's one connection to the recorder.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use crate::common::fork_local::ForkLocal;
use crate::common::gate::Patience;
use crate::common::recorder::Recorder;
use crate::common::threads;
use crate::shared::protocol::{Copied, Welcome};

unsafe extern "C" {
    pub(crate) safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> c_int;
}

static LINK: OnceLock<Option<Link>> = OnceLock::new();

pub(crate) struct Link {
    pub(crate) recorder: Recorder,
    pub(crate) welcome: Welcome,
    /// The rows of the board that the recorder has given out for copies.
    pub(super) copy_rows: ForkLocal<Mutex<HashMap<Copied, usize>>>,
}

impl Link {
    /// The first call tells the recorder that this process has a runtime. Returns `None` if there is no recorder.
    pub(crate) fn get() -> Option<&'static Self> {
        let greet = || {
            let (recorder, welcome) = Recorder::greet()?;
            pthread_atfork(None, None, Some(in_child));
            Some(Self { recorder, welcome, copy_rows: ForkLocal::new(Mutex::default()) })
        };
        LINK.get_or_init(greet).as_ref()
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience {
            in_all: Duration::from_millis(self.welcome.patience_ms),
            while_kernel_runs: Duration::from_millis(self.welcome.hold_ms),
        }
    }
}

extern "C" fn in_child() {
    threads::forget_this_thread();
    if let Some(Some(link)) = LINK.get() {
        link.recorder.forget_other_threads();
        link.copy_rows.replace(Mutex::default());
    }
}
