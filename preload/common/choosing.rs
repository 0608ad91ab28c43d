//! Counting a launch, and finding out whether the recorder wants it.

use std::collections::HashMap;

use crate::common::link::Link;
use crate::common::threads;
use crate::shared::protocol::{Choice, Kernel, Message, Obstacle, Origin, Shape, Site};

/// The recorder's last answers about one kernel on one device. An answer under `None` holds for every shape.
#[derive(Default)]
pub(crate) struct Answers(HashMap<Option<Shape>, Choice>);

impl Answers {
    fn about(&self, shape: Shape) -> Option<Choice> {
        self.0.get(&None).or_else(|| self.0.get(&Some(shape))).copied()
    }

    fn remember(&mut self, shape: Shape, choice: Choice) {
        self.0.remove(&None);
        self.0.insert(choice.is_for_this_shape.then_some(shape), choice);
    }
}

/// A launch that the program is making, through either runtime.
pub(crate) trait Candidate {
    fn shape(&self) -> Shape;

    /// Lends out the answers about its kernel and device, if there is a place for them.
    fn with_answers<T>(&self, use_them: impl FnOnce(&mut Answers) -> T) -> Option<T>;

    /// Returns `None` if the launch is not to be counted.
    fn identify(&self) -> Option<Identity>;
}

/// What the recorder chooses a launch by, besides its shape.
pub(crate) struct Identity {
    pub(crate) kernel: Kernel,
    /// `None` if the launch falls back to the host.
    pub(crate) device: Option<u32>,
    pub(crate) origin: Origin,
}

/// A launch that has been counted.
pub(crate) struct Counted {
    /// Its kernel's row of the board, unless it falls back to the host and so is not timed.
    pub(crate) row: Option<usize>,
    pub(crate) chosen: Option<Chosen>,
}

/// A launch that the recorder wants.
pub(crate) struct Chosen {
    pub(crate) kernel: Kernel,
    pub(crate) occurrence: u64,
    pub(crate) device: u32,
    pub(crate) shape: Shape,
}

impl Choice {
    fn timed_row(&self) -> Option<usize> {
        (self.site != Site::Host).then_some(self.row)
    }
}

impl Link {
    /// Counts a launch. Only now and then does that take a word with the recorder.
    pub(crate) fn choose(&self, launch: &impl Candidate) -> Option<Counted> {
        let counted = self.count(launch)?;
        if let Some(row) = counted.row {
            self.recorder.board().kernels[row].note_thread(threads::this_thread());
        }
        Some(counted)
    }

    fn count(&self, launch: &impl Candidate) -> Option<Counted> {
        let shape = launch.shape();
        if let Some(choice) = launch.with_answers(|answers| answers.about(shape)).flatten()
            && self.recorder.count_without_asking(&choice)
        {
            return Some(Counted { row: choice.timed_row(), chosen: None });
        }
        let Identity { kernel, device, origin } = launch.identify()?;
        let question = Message::Choose { kernel: kernel.clone(), device, shape, origin };
        let choice: Choice = self.recorder.ask(&question)?;
        launch.with_answers(|answers| answers.remember(shape, choice));
        let chosen = match device {
            Some(device) if choice.record => {
                Some(Chosen { kernel, occurrence: choice.occurrence, device, shape })
            }
            _ => None,
        };
        Some(Counted { row: choice.timed_row(), chosen })
    }

    /// Tells the recorder why a launch that it wanted is missing, or lacks its output.
    pub(crate) fn report(&self, chosen: &Chosen, obstacle: Obstacle) {
        self.recorder
            .ask::<bool>(&Message::Failed { kernel: chosen.kernel.symbol.clone(), obstacle });
    }
}
