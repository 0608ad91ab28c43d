//! Making a chosen launch between the recorder's two snapshots of its device.

use std::time::Duration;

use crate::common::gate::Claim;
use crate::shared::protocol::{Message, Obstacle};
use crate::shared::wire::Wire;

/// A chosen launch that is ready to be made, through either runtime.
pub(crate) trait Bracketed {
    /// What the program's call returns.
    type Status;

    /// Holds a conversation in which the recorder may read the device.
    fn show_device<T: Wire>(&self, message: &Message) -> Option<T>;

    /// Makes the launch as the program would.
    fn run(&self) -> Self::Status;

    /// Makes the launch, and waits for the kernel.
    fn run_to_end(&self) -> (Self::Status, Ending);
}

pub(crate) enum Ending {
    /// The kernel has taken this long, and the device holds its output.
    Finished(Duration),
    /// The driver has refused the launch, so there was none.
    Refused,
    /// The output cannot be had.
    Lost(Obstacle),
}

/// Makes the launch whatever happens. Returns its status, and what has kept its input or its output from the recording.
/// `describe` gives the message for the first snapshot, while no other thread uses the device.
pub(crate) fn between_snapshots<L: Bracketed>(
    claim: &Claim<'_>,
    launch: &L,
    describe: impl FnOnce() -> Message,
) -> (L::Status, Option<Obstacle>) {
    let answer = claim.undisturbed(|| launch.show_device::<Option<usize>>(&describe()).flatten());
    let number = match answer {
        Some(Some(number)) => number,
        // The recorder knows why it has no use for the output.
        Some(None) => return (launch.run(), None),
        None => return (launch.run(), Some(Obstacle::Contended)),
    };
    let (status, ending) = launch.run_to_end();
    let withdraw = |was_refused| {
        launch.show_device::<bool>(&Message::Withdrawn { launch: number, was_refused });
    };
    let obstacle = match ending {
        Ending::Finished(time) => {
            let time_ns = time.as_nanos().try_into().unwrap_or(u64::MAX);
            let after = Message::After { launch: number, time_ns };
            let shown = claim.undisturbed(|| launch.show_device::<bool>(&after));
            shown.is_none().then_some(Obstacle::Contended)
        }
        Ending::Refused => {
            withdraw(true);
            None
        }
        Ending::Lost(obstacle) => Some(obstacle),
    };
    // What the kernel has read need not be the input that was stored.
    if obstacle == Some(Obstacle::Contended) {
        withdraw(false);
    }
    (status, obstacle)
}
