//! The reasons for the answer "cannot tell".

use std::fmt;

use super::NoControl;
use crate::error::{Error, Setting};
use crate::verify::Place;

/// What keeps a run that differs in nothing else from being a match. `Display` also says what would settle it.
#[derive(Clone, Debug)]
pub(super) enum Doubt {
    /// Padding or a union of this place differs, and may or may not be data.
    Slack(Place),
    /// The change needs zeros that an earlier kernel may have written. Without them, this place differs, or it crashes.
    UnconfirmedZeros(Option<Place>),
    /// The change needs the zeros of undefined memory, or those next to its allocations.
    UndefinedZeros(NoControl),
    /// The change leaves this pinned memory alone, which either the recorded kernel or the host wrote to.
    HostWrite(Place, NoControl),
    /// The change stores into this allocation, which the recorded launch left as it was.
    Store(Place, NoControl),
    /// The same, where the recorded kernel stores there on other input, or could not be watched.
    ConditionalStore(Place),
    /// The recording has no result for these globals.
    Globals(Vec<String>, NoControl),
    /// The driver gives no access to these variables.
    HiddenGlobals(Vec<String>),
    /// The host has read a result of a sequence that differs, or may have.
    HostMayDiffer,
    /// The same, and the sequence goes wrong afterwards, in the launch with this index.
    HostMayAvert { launch: usize },
    /// The launch with this index matches in its sequence, and not on its recorded input.
    NeedsCarriedInput { launch: usize },
    /// A sequence differs, in this place if in any, only if the host did not store values that were there already.
    InvisibleWrites(Option<Place>),
}

impl From<Doubt> for Error {
    fn from(doubt: Doubt) -> Self {
        let is_about_host = matches!(doubt, Doubt::HostMayDiffer | Doubt::HostMayAvert { .. });
        let setting = is_about_host.then_some(Setting::SameHost);
        Self::CannotTell { reason: doubt.to_string(), setting }
    }
}

const BY_DIFF: &str = "record the rebuilt program, and compare the two runs with `diff`";
const IF_SAME_HOST: &str =
    "If the host's launches and writes do not depend on that result, assume the same host";
const ELSEWHERE: &str = "replay it where the recorded kernel runs";

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Slack(place) => write!(
                f,
                "all matches but padding or a union in the {place}, and nothing shows whether those bytes hold data; clear each structure \
                 before its members are set, or give the place the tolerance `ignore`"
            ),
            Self::UnconfirmedZeros(place) => {
                f.write_str("this kernel needs zeros of its input that the recorded one does not, and that nothing was seen to write")?;
                match place {
                    Some(place) => write!(f, ": without them, the {place} differs")?,
                    None => f.write_str(": without them, it crashes, hangs or overruns")?,
                }
                write!(
                    f,
                    ". That is right only if an earlier kernel writes them; judge a later launch, or {BY_DIFF}"
                )
            }
            Self::UndefinedZeros(why) => write!(
                f,
                "this kernel needs the zeros of undefined memory, or those next to its allocations, and {why} to show whether it does too; {ELSEWHERE}"
            ),
            Self::HostWrite(place, why) => write!(
                f,
                "all matches but the {place}, which this kernel leaves alone and either the recorded one or the host wrote to, and {why}; \
                 {ELSEWHERE}, or give that memory the tolerance `ignore`"
            ),
            Self::Store(place, why) => write!(
                f,
                "this kernel stores into the {place}, which the recorded launch left as it was, and {why} to show whether it does too; \
                 {ELSEWHERE}, or give that memory the tolerance `ignore`"
            ),
            Self::ConditionalStore(place) => write!(
                f,
                "this kernel stores into the {place}, which the recorded launch left as it was, and nothing shows whether that is a stray store; \
                 judge a launch that writes there, or {BY_DIFF}"
            ),
            Self::Globals(names, why) => write!(
                f,
                "the recording has no result for the globals `{}`, and {why} to give one; {ELSEWHERE}, or capture the program",
                names.join("`, `")
            ),
            Self::HostMayDiffer => write!(
                f,
                "each launch matches, but the host had access to a result that differs, and its code was not run again. What it computes \
                 from that result, or copies back, may make the error grow; keep the data on the device, or {BY_DIFF}. {IF_SAME_HOST}"
            ),
            Self::HostMayAvert { launch } => write!(
                f,
                "the error has grown too large in launch {launch}, but the host had access to a result that differs before, and its code \
                 was not run again. It might have corrected the error, or stopped; {BY_DIFF}. {IF_SAME_HOST}"
            ),
            Self::NeedsCarriedInput { launch } => write!(
                f,
                "each launch matches, but launch {launch} does so only on what the changed launches before it have left, so it could \
                 not be tried alone for races and stray stores; {BY_DIFF}"
            ),
            Self::InvisibleWrites(place) => {
                match place {
                    Some(place) => write!(f, "the {place} differs")?,
                    None => f.write_str("the sequence differs")?,
                }
                write!(
                    f,
                    " only if errors add up in values that the recorded launches leave unchanged, and the recording does not show \
                     whether the host stores those again in between; {BY_DIFF}"
                )
            }
            Self::HiddenGlobals(names) => write!(
                f,
                "the kernel uses variables that the driver does not find, and that cannot be compared: `{}`; do not make them `static`, and record again",
                names.join("`, `")
            ),
        }
    }
}
