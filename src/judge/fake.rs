//! A lab whose kernels are Rust functions on one allocation, with a clock of its own.

use std::path::Path;
use std::time::{Duration, Instant};

use super::case::Case;
use super::inquiry::{Depth, Finding, Inquiry, Knowledge};
use super::lab::{Lab, Subject};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, Grid, Layout};
use crate::recording::{
    Allocation, Content, Launch, MemorySource, Reading, Recording, Region, Snapshot,
};
use crate::replay::experiment::{Conditions, Observation, Threads};
use crate::support::bytes::to_usize;
use crate::verify::{Binding, ByteSet, Comparison, Part, STACK_PAINT, Sieve, Survey, Window};

const ADDR: DeviceAddr = DeviceAddr::new(0x1000);

/// What a kernel finds besides its memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Machine {
    /// What an uninitialised variable holds.
    pub(super) stack: u8,
    /// How many earlier runs had their threads contend.
    pub(super) contended: u32,
}

/// It crashes if it returns `None`.
pub(super) type Kernel = fn(&mut [u8], Machine) -> Option<()>;

pub(super) struct Fake {
    pub(super) launch: Launch,
    /// `None` if it cannot run here.
    pub(super) control: Option<Kernel>,
    /// How the threads of each aligned run do, over and over.
    pub(super) threads: &'static [Threads],
    pub(super) run_time: Duration,
    /// Each run so far.
    pub(super) runs: Vec<Subject>,
    change: Kernel,
    machine: Machine,
    now: Instant,
}

impl Fake {
    /// Records `kernel` on `input`. Nothing has been seen to write that.
    pub(super) fn recording(input: &[u8], layout: Option<Layout>, kernel: Kernel) -> Self {
        let mut result = input.to_vec();
        kernel(&mut result, Machine::default()).unwrap();
        let snapshot = Snapshot {
            before: Content::in_memory(input.to_vec()),
            after: Some(Content::in_memory(result)),
        };
        let range = AddrRange::new(ADDR, input.len() as u64).unwrap();
        let name = Some("x".to_owned());
        let allocation = Allocation {
            range,
            name,
            layout,
            byte_layout: None,
            undefined: Vec::new(),
            copied: Vec::new(),
        };
        let fixture =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2/structures.rr");
        let launch = Launch {
            is_captured: true,
            globals: Vec::new(),
            recorded_images: Vec::new(),
            regions: vec![Region { addr: Some(ADDR), snapshot, allocations: vec![allocation] }],
            ..Recording::open(fixture).unwrap().launch(0).unwrap()
        };
        Self {
            launch,
            control: Some(kernel),
            threads: &[Threads::One],
            run_time: Duration::from_micros(100),
            runs: Vec::new(),
            change: kernel,
            machine: Machine::default(),
            now: Instant::now(),
        }
    }

    /// Says that nothing can have written the input.
    pub(super) fn undefined(mut self) -> Self {
        let allocation = &mut self.launch.regions[0].allocations[0];
        allocation.undefined = vec![allocation.range];
        self
    }

    /// Says that a copy was seen to write the input.
    pub(super) fn copied(mut self) -> Self {
        let allocation = &mut self.launch.regions[0].allocations[0];
        allocation.copied = vec![allocation.range];
        self
    }

    /// Gives the replays another stack than the program had.
    pub(super) fn with_stack(mut self, stack: u8) -> Self {
        self.machine.stack = stack;
        self
    }

    pub(super) fn judge_change(&mut self, change: Kernel) -> Result<Finding> {
        self.change = change;
        self.launch.changes.geometry = Some(Grid::new(12_345, 1).into());
        self.judge()
    }

    pub(super) fn judge(&mut self) -> Result<Finding> {
        self.runs.clear();
        self.machine.contended = 0;
        let launch = self.launch.clone();
        let first = self.run(Subject::Change, &Conditions::default())?;
        let case = Case { launch: &launch, is_relocated: false };
        Inquiry::new(self, case, &mut Knowledge::default()).judge(first, Depth::Experiments)
    }
}

impl Lab for Fake {
    fn run(&mut self, subject: Subject, conditions: &Conditions) -> Result<Observation> {
        let kernel = match subject {
            Subject::Change => self.change,
            _ => self.control.ok_or_else(|| Error::bad_image("it is for another device"))?,
        };
        let part = Part::all(&self.launch)?.remove(0);
        let mut memory = part.snapshot.before().to_vec()?;
        if let Some(poison) = &conditions.poison {
            for offset in poison.bytes.ranges(&part.place, 0..part.len()).flatten() {
                memory[to_usize(offset)] = poison.value;
            }
        }
        let threads = self.threads[self.runs.len() % self.threads.len()];
        let is_contended = conditions.threads.aligns && threads == Threads::ContendedBriefly;
        self.machine.contended += u32::from(is_contended);
        let machine = Machine {
            stack: if conditions.threads.paints_stacks { STACK_PAINT } else { self.machine.stack },
            contended: if is_contended { self.machine.contended } else { 0 },
        };
        self.runs.push(subject);
        self.now += self.run_time;
        kernel(&mut memory, machine).ok_or(Error::Exited { status: 1 })?;

        let launch = if subject == Subject::Change {
            self.launch.clone()
        } else {
            self.launch.as_recorded()
        };
        let sieve = Sieve {
            launch: &launch,
            poison: conditions.poison.as_ref(),
            is_stack_painted: conditions.threads.paints_stacks,
            excused: conditions.excused.as_ref(),
        };
        let bindings = [Binding { part, memory }];
        let mut survey = Survey::default();
        let mut wrong = ByteSet::default();
        let sift = |_: &_, window: &mut Window<'_>| sieve.sift(window, &mut survey);
        let verification = Comparison::plan(&launch, &bindings, &[])?.run(
            &InMemory,
            &bindings,
            |_, _| false,
            sift,
            conditions.is_disturbed().then_some(&mut wrong),
        )?;
        Ok(Observation {
            survey: Survey { wrong, ..survey },
            time: self.run_time,
            threads,
            bytes_poisoned: conditions.poison.as_ref().map_or(0, |poison| poison.bytes.len()),
            ..Observation::of(verification)
        })
    }

    fn adopt_global_results(&mut self) -> Result<()> {
        unreachable!("the launch has no globals")
    }

    fn now(&self) -> Instant {
        self.now
    }
}

struct InMemory;

impl MemorySource for InMemory {
    type Piece = Vec<u8>;

    fn plan(&mut self, pieces: &[Vec<u8>]) -> Result<Vec<Reading>> {
        Ok(pieces.iter().map(|piece| Reading::Whole(piece.len() as u64)).collect())
    }

    fn read(&self, piece: &Vec<u8>, offset: u64, to: &mut [u8]) -> Result<()> {
        to.copy_from_slice(&piece[to_usize(offset)..][..to.len()]);
        Ok(())
    }
}
