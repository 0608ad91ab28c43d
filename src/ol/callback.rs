//! Rust closures as part of a queue's work.

use std::any::Any;
use std::ffi::c_void;
use std::mem;

use super::call::ol;
use super::queue::PanicSlot;
use super::{Device, Queue};
use crate::error::Result;
use crate::support::guard::PutOff;
use crate::support::sync;

struct Callback {
    function: Box<dyn FnOnce() + Send>,
    panic: PanicSlot,
    device: Device,
}

impl Queue {
    /// Runs `function` on a thread of the driver's, after the work before it and before any after. The host plugin
    /// runs it at once, and no other thread can call liboffload meanwhile.
    ///
    /// Inside it, using any device gives an error, and what it drops is released by a later
    /// [`wait`](Self::wait). If it panics, that wait gives [`Error::CallbackPanicked`](crate::Error::CallbackPanicked).
    ///
    /// If `function` owns the queue's last clone, no wait can follow, so call [`Device::synchronize`].
    ///
    /// # Errors
    /// If the driver refuses. `function` is then leaked, since it might run all the same.
    #[doc(alias = "olLaunchHostFunction")]
    pub fn call(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        let callback = Box::new(Callback {
            function: Box::new(function),
            panic: self.panic_slot(),
            device: self.device().clone(),
        });
        // It may own guards, so it must not be dropped under the locks.
        let mut callback = Some(callback);
        self.turn()?.submit(|locked, queue| {
            let data = callback.take().map_or(std::ptr::null_mut(), Box::into_raw);
            // SAFETY: `run` gets the box that it expects, once.
            unsafe { ol!(locked, olLaunchHostFunction(queue, Some(run), data.cast())) }
        })
    }
}

/// # Safety
/// `data` is a leaked `Box<Callback>`, which this takes over.
unsafe extern "C" fn run(data: *mut c_void) {
    // SAFETY: the caller passes the box on.
    let Callback { function, panic, device } = *unsafe { Box::from_raw(data.cast::<Callback>()) };
    let mut put_off = PutOff::default();
    if let Err(payload) = put_off.call(function) {
        let message = message_of(payload);
        sync::lock(&panic).get_or_insert(message);
    }
    // The queue outlives its work and holds the device, so dropping `device` shuts nothing down.
    sync::lock(&device.state().put_off).append(put_off);
}

fn message_of(payload: Box<dyn Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => {
            let message =
                payload.downcast_ref::<&str>().map_or("(not text)", |message| message).to_owned();
            // Dropping a payload of unknown type could panic again.
            mem::forget(payload);
            message
        }
    }
}
