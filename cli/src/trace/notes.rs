//! What a trace's figures leave out.

use offload_rr::strategy::Trace;

use super::source::Source;
use crate::print;

/// A damaged file may have a new action in each event.
const MAX_ACTIONS_NAMED: usize = 8;

pub(super) fn on(source: Source, trace: &Trace, peak_live: u64) -> Vec<String> {
    let blocks = |count: usize| print::count(count as u64, "block", "blocks");
    let mut notes = Vec::new();
    if matches!(source, Source::Recording { is_unfinished: true, .. }) {
        notes
            .push("the recording is unfinished, so its trace ends with its last launch".to_owned());
    }
    if let Source::Recording { last_allocated, .. } = source
        && last_allocated > peak_live
    {
        notes.push(format!(
            "the last launch has {}, which is more than the peak; the figures leave out what the recorder has not allocated, such as included buffers and reservations",
            print::size(last_allocated)
        ));
    }
    match trace.earlier_blocks() {
        0 => {}
        all if all == trace.steps().len() => notes.push(
            "the snapshot has no history, so the figures are those of the moment when it was taken; call `torch.cuda.memory._record_memory_history()` before the work".to_owned(),
        ),
        some => notes.push(format!(
            "the events start in mid-run, with {} live in an unknown order; the figures leave out any earlier peak",
            blocks(some)
        )),
    }
    if let count @ 1.. = trace.unmatched_frees() {
        notes.push(format!(
            "the figures leave out {} that the file frees without allocating, and so are too low; give each free its size",
            blocks(count)
        ));
    }
    if let count @ 1.. = trace.unexplained_blocks() {
        notes.push(format!(
            "the events and the segments disagree on {}, so events are missing and the figures may be wrong; take the snapshot while the history is on",
            blocks(count)
        ));
    }
    notes.extend(on_skipped_actions(trace));
    notes
}

fn on_skipped_actions(trace: &Trace) -> Option<String> {
    let events: usize = trace.skipped_actions().map(|(_, count)| count).sum();
    let mut actions =
        trace.skipped_actions().map(|(action, _)| format!("`{}`", print::name(action)));
    let mut named: Vec<_> = actions.by_ref().take(MAX_ACTIONS_NAMED).collect();
    named.extend(actions.next().map(|_| "others".to_owned()));
    (events > 0).then(|| {
        format!(
            "skipped {} whose action is unknown ({}); the figures leave out whatever such events allocate or free",
            print::count(events as u64, "event", "events"),
            named.join(", ")
        )
    })
}
