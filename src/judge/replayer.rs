//! One interface over both kinds of replay.
#![expect(unsafe_code, reason = "a replay in this process runs foreign code")]

use std::path::Path;
use std::time::Duration;

use bytemuck::Pod;

use super::isolated::IsolatedReplay;
use crate::error::Result;
use crate::model::{Geometry, Value};
use crate::placement::Placement;
use crate::replay::{MovedPointers, Replay};
use crate::verify::{Location, Tolerance, Verification};

/// The steps of an [`IsolatedReplay`] and of a [`TrustedReplay`], for a tool that takes either. Each is the
/// method of [`Replay`] with its name.
///
/// ```no_run
/// use offload_rr::{Recording, Replayer, worker::Isolation};
///
/// fn matches_with(replay: &mut impl Replayer, factor: f32) -> offload_rr::Result<bool> {
///     replay.restore()?;
///     replay.write("factor", &[factor])?;
///     replay.run()?;
///     Ok(replay.verify()?.is_match())
/// }
///
/// matches_with(&mut Isolation::new().replay(&Recording::open("run.rr")?.launch(0)?)?, 2.0)?;
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[expect(
    clippy::missing_errors_doc,
    reason = "they are those of the step that each method links to"
)]
pub trait Replayer: Sealed {
    /// See [`Replay::restore`].
    fn restore(&mut self) -> Result<()>;
    /// See [`Replay::run`].
    fn run(&mut self) -> Result<Duration>;
    /// See [`Replay::run_and_save`].
    fn run_and_save(&mut self, path: impl AsRef<Path>) -> Result<Duration>;
    /// See [`Replay::repeat`].
    fn repeat(&mut self, repetitions: u32) -> Result<Vec<Duration>>;
    /// See [`Replay::verify`] and [`IsolatedReplay::verify`], which makes further runs.
    fn verify(&mut self) -> Result<Verification>;
    /// See [`Replay::read`].
    fn read<T: Pod>(&mut self, at: impl Into<Location>, len: usize) -> Result<Vec<T>>;
    /// See [`Replay::write`].
    fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()>;
    /// See [`Replay::args`].
    fn args(&self) -> &[Value];
    /// See [`Replay::set_arg`].
    fn set_arg(&mut self, index: usize, value: impl Into<Value>) -> Result<()>;
    /// See [`Replay::set_structure_arg`].
    fn set_structure_arg<T: Pod>(&mut self, index: usize, value: T) -> Result<()>;
    /// See [`Replay::set_geometry`].
    fn set_geometry(&mut self, geometry: impl Into<Geometry>) -> Result<()>;
    /// See [`Replay::set_tolerances`].
    fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()>;
    /// See [`Replay::notes`].
    fn notes(&self) -> &[String];
    /// See [`Replay::placements`].
    fn placements(&self) -> &[Placement];
    /// See [`Replay::moved_pointers`].
    fn moved_pointers(&self) -> MovedPointers;
}

/// Keeps others from implementing [`Replayer`], so that it can gain methods.
pub trait Sealed {}

/// A [`Replay`] whose kernel has been [vouched for](Replay::trust) once, so that its steps are safe.
#[derive(Debug)]
pub struct TrustedReplay(Replay);

impl Replay {
    /// Loads the images, and gives a [`Replayer`].
    ///
    /// # Safety
    /// As for [`load`](Self::load), and for [`run`](Self::run) with every patch that will be made.
    ///
    /// # Errors
    /// As for `load`.
    pub unsafe fn trust(mut self) -> Result<TrustedReplay> {
        // SAFETY: the caller vouches for the images and their libraries.
        unsafe { self.load() }.map(|()| TrustedReplay(self))
    }
}

impl TrustedReplay {
    /// The replay again, to [finish](Replay::finish) it.
    pub fn into_inner(self) -> Replay {
        self.0
    }
}

/// Implements the steps that are safe in both kinds, by those of `$inner`.
macro_rules! forward_safe_steps {
    ($inner:ty $(, $field:tt)?) => {
        fn restore(&mut self) -> Result<()> {
            <$inner>::restore(&mut (*self)$(.$field)?)
        }

        fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()> {
            <$inner>::write(&mut (*self)$(.$field)?, at, elements)
        }

        fn args(&self) -> &[Value] {
            <$inner>::args(&(*self)$(.$field)?)
        }

        fn set_arg(&mut self, index: usize, value: impl Into<Value>) -> Result<()> {
            <$inner>::set_arg(&mut (*self)$(.$field)?, index, value)
        }

        fn set_structure_arg<T: Pod>(&mut self, index: usize, value: T) -> Result<()> {
            <$inner>::set_structure_arg(&mut (*self)$(.$field)?, index, value)
        }

        fn set_geometry(&mut self, geometry: impl Into<Geometry>) -> Result<()> {
            <$inner>::set_geometry(&mut (*self)$(.$field)?, geometry)
        }

        fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()> {
            <$inner>::set_tolerances(&mut (*self)$(.$field)?, tolerances)
        }

        fn notes(&self) -> &[String] {
            <$inner>::notes(&(*self)$(.$field)?)
        }

        fn placements(&self) -> &[Placement] {
            <$inner>::placements(&(*self)$(.$field)?)
        }

        fn moved_pointers(&self) -> MovedPointers {
            <$inner>::moved_pointers(&(*self)$(.$field)?)
        }
    };
}

impl Sealed for TrustedReplay {}

impl Replayer for TrustedReplay {
    forward_safe_steps!(Replay, 0);

    fn run(&mut self) -> Result<Duration> {
        // SAFETY: the caller of `trust` has vouched for every run.
        unsafe { self.0.run() }
    }

    fn run_and_save(&mut self, path: impl AsRef<Path>) -> Result<Duration> {
        // SAFETY: the caller of `trust` has vouched for every run.
        unsafe { self.0.run_and_save(path) }
    }

    fn repeat(&mut self, repetitions: u32) -> Result<Vec<Duration>> {
        // SAFETY: the caller of `trust` has vouched for the images and for every run.
        unsafe { self.0.repeat(repetitions) }
    }

    fn verify(&mut self) -> Result<Verification> {
        self.0.verify()
    }

    fn read<T: Pod>(&mut self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        self.0.read(at, len)
    }
}

impl Sealed for IsolatedReplay {}

impl Replayer for IsolatedReplay {
    forward_safe_steps!(Self);

    fn run(&mut self) -> Result<Duration> {
        Self::run(self)
    }

    fn run_and_save(&mut self, path: impl AsRef<Path>) -> Result<Duration> {
        Self::run_and_save(self, path)
    }

    fn repeat(&mut self, repetitions: u32) -> Result<Vec<Duration>> {
        Self::repeat(self, repetitions)
    }

    fn verify(&mut self) -> Result<Verification> {
        Self::verify(self)
    }

    fn read<T: Pod>(&mut self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        Self::read(self, at, len)
    }
}
