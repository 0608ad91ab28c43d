//! The same mutations of each subject's seeds in every run.

use proptest::prelude::{Strategy, any, prop, prop_oneof};
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::Subject;

/// The numbers at which arithmetic goes wrong.
const EXTREMES: [u64; 9] = [0, 1, 7, 1 << 16, 1 << 31, u32::MAX as u64, 1 << 45, 1 << 63, u64::MAX];

#[derive(Clone, Debug)]
enum Mutation {
    Byte(u8),
    Word(u64),
    /// Replaces the next run of digits, which keeps JSON well-formed.
    Number(u64),
    Remove(usize),
}

impl Mutation {
    fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            1 => any::<u8>().prop_map(Self::Byte),
            2 => select(&EXTREMES).prop_map(Self::Word),
            6 => select(&EXTREMES).prop_map(Self::Number),
            1 => (1..64_usize).prop_map(Self::Remove),
        ]
    }

    fn apply(&self, at: usize, input: &mut Vec<u8>) {
        let (start, len, replacement) = match *self {
            Self::Byte(byte) => (at, 1, vec![byte]),
            Self::Remove(len) => (at, len, Vec::new()),
            Self::Number(number) if !input.contains(&0) => {
                let start =
                    at + input[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
                let len = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (start, len, number.to_string().into_bytes())
            }
            Self::Word(word) | Self::Number(word) => (at / 8 * 8, 8, word.to_le_bytes().to_vec()),
        };
        input.splice(start..input.len().min(start + len), replacement);
    }
}

fn survives_mutation(subject: &Subject, cases: u32) {
    let (seeds, scratch) = ((subject.seeds)(), tempfile::tempdir().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let inputs = (0..seeds.len(), prop::collection::vec((any::<Index>(), Mutation::any()), 0..4));
    let outcome = TestRunner::new(config).run(&inputs, |(seed, mutations)| {
        let mut input = seeds[seed].clone();
        for (at, mutation) in mutations {
            mutation.apply(at.index(input.len() + 1), &mut input);
        }
        (subject.run)(&input, scratch.path());
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn images() {
    survives_mutation(&super::IMAGE, 5000);
}

#[test]
fn llvm_s_files() {
    survives_mutation(&super::LLVM, 1000);
}

#[test]
fn native_documents() {
    survives_mutation(&super::NATIVE, 1000);
}

#[test]
fn text() {
    survives_mutation(&super::TEXT, 10_000);
}

#[test]
fn traces() {
    survives_mutation(&super::TRACE, 10_000);
}

#[test]
fn tuning_results() {
    survives_mutation(&super::TUNING, 1000);
}

#[test]
#[cfg(feature = "capture")]
fn messages() {
    survives_mutation(&super::WIRE, 5000);
}

#[test]
fn replies() {
    survives_mutation(&super::WORKER, 2000);
}
