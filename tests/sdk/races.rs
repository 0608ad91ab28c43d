//! The mock's queues: the races that it finds between them, and the orders in which it runs them.
#![expect(unsafe_code, reason = "loading and launching are unsafe on every device")]

use std::collections::BTreeSet;

use offload_rr::device::Event;
use offload_rr::testing::{MockCall, MockDevice};
use offload_rr::{Buffer, DeviceAddr, Grid, Kernel, Queue};
use offload_rr_test_support::assert_mentions;
use proptest::prelude::{any, prop, prop_assert_eq, proptest};

struct Scene {
    mock: MockDevice,
    queues: [Queue; 3],
    bytes: Buffer<u8>,
    /// It reads the byte at its argument.
    peek: Kernel,
}

impl Scene {
    fn new(mock: MockDevice) -> Self {
        let mock = mock.kernel("peek", |memory, args| {
            memory.read::<u8>(DeviceAddr::new(args[0].to_bits())).map(drop)
        });
        let device = mock.device();
        // SAFETY: the mock runs no foreign code.
        let peek = unsafe { device.load(b"any") }.unwrap().kernel("peek").unwrap();
        let queues = [(); 3].map(|()| device.queue().unwrap());
        Self { queues, bytes: device.alloc(8).unwrap(), peek, mock }
    }

    fn write(&self, queue: usize, index: usize, value: u8) {
        self.queues[queue].fill(&self.bytes.slice(index..=index).unwrap(), value).unwrap();
    }

    fn read(&self, queue: usize, index: u64) {
        self.read_at(queue, self.bytes.addr().checked_add(index).unwrap());
    }

    fn read_at(&self, queue: usize, addr: DeviceAddr) {
        // SAFETY: the mock runs no foreign code.
        unsafe { self.queues[queue].launch(&self.peek, Grid::new(1, 1), (addr,)) }.unwrap();
    }

    fn problems(&self) -> Vec<String> {
        self.mock.device().synchronize().ok();
        self.mock.problems_besides_leaks()
    }
}

#[test]
fn a_race_names_both_calls_whichever_ran_first() {
    let reports = [0, 1].map(|waited_for| {
        let scene = Scene::new(MockDevice::new());
        scene.write(0, 3, 1);
        scene.read(1, 3);
        scene.queues[waited_for].wait().unwrap();
        scene.problems()
    });
    assert_eq!(reports[0], reports[1]);
    assert_eq!(
        reports[0],
        [
            "race on 0x100000003..0x100000004: #2 (fill 1 bytes at 0x100000003 on queue 0) writes and #3 (launch `peek` on queue 1) \
          reads, and nothing orders the two; have one queue wait for an event of the other's"
        ]
    );
}

#[test]
fn an_event_orders_only_what_came_before_it_and_only_once_it_is_known_to_be_complete() {
    let races_with = |order: &dyn Fn(&Scene, &Event)| {
        let scene = Scene::new(MockDevice::new());
        scene.write(0, 0, 1);
        let event = scene.queues[0].event().unwrap();
        scene.write(0, 1, 1);
        order(&scene, &event);
        (0..2).for_each(|index| scene.write(1, index, 2));
        scene.problems().len()
    };
    assert_eq!(races_with(&|_, event| assert!(!event.is_complete().unwrap())), 2);
    assert_eq!(races_with(&|_, event| while !event.is_complete().unwrap() {}), 1);
    assert_eq!(races_with(&|_, event| event.wait().unwrap()), 1);
    assert_eq!(races_with(&|scene, event| scene.queues[1].wait_for(event).unwrap()), 1);
    assert_eq!(races_with(&|scene, event| scene.queues[2].wait_for(event).unwrap()), 2);
    assert_eq!(races_with(&|scene, _| scene.queues[0].wait().unwrap()), 0);
}

#[test]
fn a_seed_decides_the_order_and_events_are_kept_to() {
    let last_writer = |seed, is_ordered| {
        let scene = Scene::new(MockDevice::new().seed(seed));
        for (queue, value) in [0, 1, 2].into_iter().enumerate() {
            if is_ordered && queue > 0 {
                scene.queues[queue].wait_for(&scene.queues[queue - 1].event().unwrap()).unwrap();
            }
            (0..20).for_each(|_| scene.write(queue, 0, value));
        }
        scene.bytes.to_vec().unwrap()[0]
    };
    let outcomes =
        |is_ordered| -> Vec<_> { (0..30).map(|seed| last_writer(seed, is_ordered)).collect() };
    assert_eq!(outcomes(false), outcomes(false));
    assert_eq!(BTreeSet::from_iter(outcomes(false)), [0, 1, 2].into());
    assert_eq!(outcomes(true), [2; 30]);
}

#[test]
fn the_log_has_each_calls_queue() {
    let scene = Scene::new(MockDevice::new());
    let [first, second, _] = &scene.queues;
    second.wait_for(&first.event().unwrap()).unwrap();
    let entries = scene.mock.log_entries().into_iter().skip(1).map(|it| (it.call, it.queue));
    let allocation = MockCall::Allocate { len: 8, granted: Some(scene.bytes.addr()) };
    assert_eq!(
        entries.collect::<Vec<_>>(),
        [
            (allocation, None),
            (MockCall::Event, Some(first.id())),
            (MockCall::WaitFor { event: 2 }, Some(second.id()))
        ]
    );
}

#[test]
fn a_fault_is_a_problem_and_fails_the_events_behind_it() {
    let scene = Scene::new(MockDevice::new());
    let before = scene.queues[0].event().unwrap();
    scene.read_at(0, DeviceAddr::new(8));
    let after = scene.queues[0].event().unwrap();
    assert_mentions(&after.wait().unwrap_err(), &["peek", "not live"]);
    assert!(before.is_complete().unwrap() && after.is_complete().is_err());
    assert_mentions(&scene.queues[0].wait().unwrap_err(), &["peek", "not live"]);
    scene.queues[0].wait().unwrap();
    assert_eq!(
        scene.problems(),
        ["fault: #3 (launch `peek` on queue 0) reads 1 bytes at 0x8, where there is no memory"]
    );
}

#[test]
fn a_failure_that_an_event_has_reported_is_not_lost() {
    let mock = MockDevice::new().kernel_with("fails", |_, _| Err("as planned".into()));
    let queue = mock.device().queue().unwrap();
    // SAFETY: the mock runs no foreign code.
    let kernel = unsafe { mock.device().load(b"any") }.unwrap().kernel("fails").unwrap();
    // SAFETY: as above.
    unsafe { queue.launch(&kernel, Grid::new(1, 1), ()) }.unwrap();
    assert_mentions(&queue.event().unwrap().wait().unwrap_err(), &["as planned"]);
    drop((queue, kernel));
    mock.assert_clean();
}

#[test]
fn an_access_may_span_mappings_but_not_allocations() {
    let mock = MockDevice::new().kernel("store", |memory, args| {
        memory.write(DeviceAddr::new(args[0].to_bits() - 4), u64::MAX)
    });
    let (device, queue) = (mock.device(), mock.device().queue().unwrap());
    // SAFETY: the mock runs no foreign code.
    let kernel = unsafe { device.load(b"any") }.unwrap().kernel("store").unwrap();
    let store_around = |addr| {
        // SAFETY: as above.
        unsafe { queue.launch(&kernel, Grid::new(1, 1), (addr,)) }.and_then(|()| queue.wait())
    };

    let [_lower, upper] = [(); 2].map(|()| device.va_map(None, 1).unwrap());
    store_around(upper.addr()).unwrap();
    assert_eq!(upper.buffer::<u32>(0, 2).unwrap().to_vec().unwrap(), [u32::MAX, 0]);
    let [_lower, upper] = [(); 2].map(|()| device.alloc::<u8>(256).unwrap());
    assert!(store_around(upper.addr()).is_err());
    assert_mentions(&mock.problems_besides_leaks().concat(), &["writes 8 bytes", "run past"]);
}

proptest! {
    /// The model keeps, for each queue, event and the host, the set of all accesses that come before it.
    #[test]
    fn a_byte_has_a_race_if_and_only_if_the_full_order_says_so(
        seed in any::<Option<u64>>(),
        steps in prop::collection::vec((0..12_u8, 0..3_usize, 0..4_u8, any::<prop::sample::Index>()), 0..40),
    ) {
        let scene = Scene::new(seed.map_or_else(MockDevice::new, |seed| MockDevice::new().seed(seed)));
        let (mut host, mut queues) = (BTreeSet::new(), [(); 3].map(|()| BTreeSet::new()));
        let (mut accesses, mut events, mut racy) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (kind, queue, byte, choice) in steps {
            queues[queue].extend(&host);
            let event: Option<&(Event, BTreeSet<usize>)> = events.get(choice.index(events.len().max(1)));
            match (kind, event) {
                (0..5, _) => {
                    let is_write = kind < 2;
                    if is_write { scene.write(queue, byte.into(), 1) } else { scene.read(queue, byte.into()) }
                    let conflicts = |(index, &(other, writes)): (usize, &(u8, bool))| other == byte && (writes || is_write) && !queues[queue].contains(&index);
                    racy.extend(accesses.iter().enumerate().any(conflicts).then_some(byte));
                    queues[queue].insert(accesses.len());
                    accesses.push((byte, is_write));
                }
                (5..7, Some((event, before))) => {
                    scene.queues[queue].wait_for(event).unwrap();
                    queues[queue].extend(before);
                }
                (7, Some((event, before))) => {
                    if event.is_complete().unwrap() {
                        host.extend(before);
                    }
                }
                (8, _) => {
                    scene.queues[queue].wait().unwrap();
                    host.extend(&queues[queue]);
                }
                _ => events.push((scene.queues[queue].event().unwrap(), queues[queue].clone())),
            }
        }
        let problems = scene.problems();
        let is_reported = |&byte: &u8| problems.iter().any(|it| it.starts_with(&format!("race on 0x10000000{byte}..")));
        prop_assert_eq!((0..4).filter(is_reported).collect::<BTreeSet<_>>(), racy);
    }
}
