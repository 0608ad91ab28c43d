//! This process's one connection to the recorder.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::Duration;

use crate::common::recorder::Recorder;
use crate::shared::protocol::Welcome;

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
}

impl Link {
    /// The first call tells the recorder that this process has a runtime. Returns `None` if there is no recorder.
    pub(crate) fn get() -> Option<&'static Self> {
        let greet = || {
            let (recorder, welcome) = Recorder::greet()?;
            pthread_atfork(None, None, Some(in_child));
            Some(Self { recorder, welcome })
        };
        LINK.get_or_init(greet).as_ref()
    }

    pub(crate) fn patience(&self) -> Duration {
        Duration::from_millis(self.welcome.patience_ms)
    }
}

extern "C" fn in_child() {
    if let Some(Some(link)) = LINK.get() {
        link.recorder.forget_other_threads();
    }
}
