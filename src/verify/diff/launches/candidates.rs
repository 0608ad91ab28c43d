//! Which launches of the second recording may be the counterpart of one of the first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::survey::{Entry, Survey};

/// So many launches before and after its own number are tried for one whose kernel several threads launch.
const NEIGHBOURS: usize = 8;

/// A launch's number among those of its kernel, and its index.
type Key = (u64, usize);

/// The launches of one kernel in one rank that have no counterpart yet.
#[derive(Default)]
pub(super) struct Waiting {
    /// By device and thread.
    queues: BTreeMap<(u32, Option<u32>), BTreeSet<Key>>,
    /// The thread whose launch each of the first run's threads was last paired with.
    partners: HashMap<Option<u32>, Option<u32>>,
    /// Whether several threads launch the kernel, in either run.
    pub(super) is_threaded: bool,
    /// Whether both recordings have each of its launches.
    pub(super) is_whole: bool,
}

impl Waiting {
    pub(super) fn add(&mut self, entry: &Entry, key: Key) {
        self.queues.entry((entry.device, entry.thread)).or_default().insert(key);
    }

    /// The most likely comes first. `number` is the launch's own among those of its kernel.
    pub(super) fn candidates(&self, entry: &Entry, number: u64) -> Vec<Key> {
        let has_device = self.queues.keys().any(|&(device, _)| device == entry.device);
        let queues =
            self.queues.iter().filter(|((device, _), _)| !has_device || *device == entry.device);
        let all = || queues.clone().map(|(_, queue)| queue);
        let same_number =
            |queue: &BTreeSet<Key>| queue.range((number, 0)..=(number, usize::MAX)).next().copied();
        let is_on_one_device =
            self.queues.keys().map(|(device, _)| device).collect::<BTreeSet<_>>().len() == 1;
        if !self.is_threaded && (is_on_one_device || !self.is_whole) {
            return self.queues.values().find_map(same_number).into_iter().collect();
        }
        let partner = self.partners.get(&entry.thread);
        let mut heads: Vec<_> = queues
            .clone()
            .filter_map(|((_, thread), it)| Some((Some(thread) != partner, *it.first()?)))
            .collect();
        heads.sort_unstable();
        let mut near: Vec<_> = all()
            .flat_map(|it| {
                it.range(..(number, 0))
                    .rev()
                    .take(NEIGHBOURS)
                    .chain(it.range((number, 0)..).take(NEIGHBOURS))
            })
            .copied()
            .collect();
        near.sort_by_key(|&(other, _)| other.abs_diff(number));
        near.truncate(if self.is_threaded { 2 * NEIGHBOURS } else { 0 });
        // In a sample, the next launch of a thread may be far from this one.
        let mut keys: Vec<_> =
            heads.into_iter().filter(|_| self.is_whole).map(|(_, key)| key).collect();
        near.retain(|it| !keys.contains(it));
        keys.extend(near);
        keys
    }

    pub(super) fn pair(&mut self, ours: &Entry, theirs: &Entry, key: Key) {
        self.queues.entry((theirs.device, theirs.thread)).or_default().remove(&key);
        self.partners.insert(ours.thread, theirs.thread);
    }

    pub(super) fn indices(&self) -> impl Iterator<Item = usize> {
        self.queues.values().flatten().map(|&(_, index)| index)
    }
}

impl Survey<'_> {
    /// Each launch's number among those of its kernel: in the run if `by_occurrence`, and else in the recording.
    pub(super) fn numbers(&self, by_occurrence: bool) -> Vec<u64> {
        let mut counts = HashMap::<_, u64>::new();
        let mut number = |entry: &Entry| {
            let count = counts.entry((entry.rank, entry.symbol.clone())).or_default();
            *count += 1;
            entry.occurrence.filter(|_| by_occurrence).unwrap_or(*count - 1)
        };
        self.entries.iter().map(&mut number).collect()
    }
}
