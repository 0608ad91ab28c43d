//! The combinations that a sweep tries, in an order that every shard agrees on.

use std::collections::{HashMap, HashSet};

use twox_hash::XxHash3_128;

use super::build::OWN_NAMES;
use super::candidate::Assignments;
use super::subject::Subject;
use super::template::{self, Template};
use super::{Build, Parameter, Shard, Sizes, Tuning, defaults};
use crate::error::{Error, Result, Setting};
use crate::recording::{Formula, Resize};

/// Even the shortest kernel takes hours for more.
const MAX_CANDIDATES: u128 = 10_000;

/// A candidate whose image may have yet to be built.
#[derive(Clone, Debug)]
pub(super) struct Point {
    pub(super) code: Code,
    pub(super) parameters: Assignments,
    pub(super) sizes: Vec<Sizes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Code {
    Recorded,
    /// The user's image with this index.
    Given(usize),
    /// What the command makes with these values.
    Built(Assignments),
}

/// The formulas to try for each size. An empty list leaves it as recorded.
#[derive(Clone, Debug, Default)]
pub(super) struct Formulas {
    pub(super) teams: Vec<Template>,
    pub(super) threads: Vec<Template>,
    pub(super) shared_memory: Vec<Template>,
}

impl Formulas {
    fn all(&self) -> impl Iterator<Item = &Template> {
        self.teams.iter().chain(&self.threads).chain(&self.shared_memory)
    }

    fn uses(&self, name: &str) -> bool {
        self.all().flat_map(Template::placeholders).any(|placeholder| placeholder == name)
    }
}

/// Each of some codes with each value of some parameters and each formula. Its points have numbers, so it can be sampled however large it is.
struct Product<'a> {
    /// `None` stands for the one that is built.
    codes: Vec<Option<Code>>,
    parameters: Vec<&'a Parameter>,
    formulas: Formulas,
}

impl Product<'_> {
    /// The length of each dimension, from the one that changes slowest.
    fn lengths(&self) -> Vec<usize> {
        let Formulas { teams, threads, shared_memory } = &self.formulas;
        let mut lengths = vec![self.codes.len()];
        lengths.extend(self.parameters.iter().map(|parameter| parameter.values.len()));
        lengths.extend([teams, threads, shared_memory].map(|list| list.len().max(1)));
        lengths
    }

    fn len(&self) -> u128 {
        self.lengths().into_iter().map(|len| len as u128).fold(1, u128::saturating_mul)
    }

    fn point(&self, mut number: u128, tuning: &Tuning, subject: &Subject) -> Result<Point> {
        let mut choices = Vec::new();
        for len in self.lengths().into_iter().rev() {
            choices.push(usize::try_from(number % len as u128).expect("it is below a length"));
            number /= len as u128;
        }
        let mut next_choice = || choices.pop().expect("each dimension has one");

        let code = self.codes[next_choice()].clone();
        let assign = |it: &&Parameter| (it.name.clone(), it.values[next_choice()].clone());
        let parameters: Assignments = self.parameters.iter().map(assign).collect();
        let Formulas { teams, threads, shared_memory } = &self.formulas;
        let mut resize = Resize::new();
        let setters: [fn(Resize, Formula) -> Resize; 3] =
            [Resize::teams, Resize::threads, Resize::shared_memory];
        for (list, set) in [teams, threads, shared_memory].into_iter().zip(setters) {
            if let Some(template) = list.get(next_choice()) {
                resize = set(resize, template.fill(&parameters).parse()?);
            }
        }
        let sizes =
            subject.examples().map(|launch| Ok(Sizes::of(launch, resize.apply_to(launch)?)));
        let sizes = sizes.collect::<Result<_>>()?;
        let code = code.unwrap_or_else(|| {
            Code::Built(
                parameters.iter().filter(|(name, _)| tuning.builds_with(name)).cloned().collect(),
            )
        });
        Ok(Point { code, parameters, sizes })
    }
}

/// All but the recorded configuration, or a sample of them. `given` are the indices of the user's images that are tried.
pub(super) fn list(tuning: &Tuning, subject: &Subject, given: &[usize]) -> Result<Vec<Point>> {
    check_names(tuning)?;
    let mut chosen = Chosen::new(subject, tuning);
    if tuning.build.is_none() && tuning.images.is_empty() && tuning.formulas.all().next().is_none()
    {
        let all = defaults::list(subject, tuning.ignores_limits)?;
        let point = |number: u128| {
            let sizes = all[usize::try_from(number).expect("it is below a length")].clone();
            Ok(Point { code: Code::Recorded, parameters: Vec::new(), sizes })
        };
        chosen.take_from(all.len() as u128, point)?;
    } else {
        let [unbuilt, built] = products(tuning, given);
        chosen.take_from(unbuilt.len().saturating_add(built.len()), |number| {
            match number.checked_sub(unbuilt.len()) {
                None => unbuilt.point(number, tuning, subject),
                Some(number) => built.point(number, tuning, subject),
            }
        })?;
    }
    Ok(chosen.points)
}

/// The candidates whose images exist, and those whose images are built.
fn products<'a>(tuning: &'a Tuning, given: &[usize]) -> [Product<'a>; 2] {
    let parameters: Vec<_> = tuning.parameters.iter().collect();
    let codes = [Code::Recorded].into_iter().chain(given.iter().copied().map(Code::Given));
    let mut unbuilt = Product {
        codes: codes.map(Some).collect(),
        parameters: Vec::new(),
        formulas: Formulas::default(),
    };
    // Sizes that go with what a build is told are of no use to other code.
    let is_tied = |it: &&Parameter| tuning.builds_with(&it.name) && tuning.formulas.uses(&it.name);
    if !parameters.iter().any(is_tied) {
        unbuilt.formulas = tuning.formulas.clone();
        unbuilt.parameters.extend(parameters.iter().filter(|it| tuning.formulas.uses(&it.name)));
    }
    let codes = tuning.build.iter().map(|_| None).collect();
    [unbuilt, Product { codes, parameters, formulas: tuning.formulas.clone() }]
}

struct Chosen<'a> {
    tuning: &'a Tuning,
    points: Vec<Point>,
    known: HashSet<(Code, Vec<Sizes>)>,
}

impl<'a> Chosen<'a> {
    fn new(subject: &Subject, tuning: &'a Tuning) -> Self {
        let known = HashSet::from([(Code::Recorded, subject.recorded_sizes())]);
        Self { tuning, points: Vec::new(), known }
    }

    /// Takes all of the `count` points, or as many as the budget allows.
    fn take_from(&mut self, count: u128, point: impl Fn(u128) -> Result<Point>) -> Result<()> {
        let budget =
            self.tuning.sample.map_or(count, |(budget, _)| budget.get() as u128).min(count);
        if budget > MAX_CANDIDATES + 1 {
            return Err(Error::invalid_for(
                Setting::Budget,
                format!(
                    "there are {budget} combinations to try, and the limit is {MAX_CANDIDATES}; take a sample of them"
                ),
            ));
        }
        let mut shuffle = self.tuning.sample.map(|(_, seed)| Shuffle::new(count, seed));
        // A large space may hold hardly anything but repetitions.
        for step in 0..count.min(100 * MAX_CANDIDATES) {
            let point = point(shuffle.as_mut().map_or(step, |shuffle| shuffle.draw(step)))?;
            if self.known.insert((point.code.clone(), point.sizes.clone())) {
                self.points.push(point);
            }
            if self.points.len() as u128 == budget {
                break;
            }
        }
        Ok(())
    }
}

/// A Fisher-Yates shuffle of the numbers below `count`, which stores only those that have moved. A larger budget goes on
/// from a smaller one, and each release draws the same numbers.
struct Shuffle {
    count: u128,
    seed: u64,
    moved: HashMap<u128, u128>,
}

impl Shuffle {
    fn new(count: u128, seed: u64) -> Self {
        Self { count, seed, moved: HashMap::new() }
    }

    /// The steps have to be taken in order, from 0.
    fn draw(&mut self, step: u128) -> u128 {
        let random = XxHash3_128::oneshot_with_seed(self.seed, &step.to_le_bytes());
        let place = step + random % (self.count - step);
        let at_step = self.moved.get(&step).copied().unwrap_or(step);
        self.moved.insert(place, at_step).unwrap_or(place)
    }
}

/// Every Nth of the `points`. All that share a build count as one, so that only one shard makes it, and the same one for each kernel.
pub(super) fn share(points: Vec<Point>, shard: Shard) -> Vec<Point> {
    let mut turns = (0..shard.count()).cycle();
    let mut build_turns = turns.clone();
    let mut owners = HashMap::new();
    let is_ours = |point: &Point| {
        let owner = match &point.code {
            Code::Built(values) => {
                *owners.entry(values.clone()).or_insert_with(|| build_turns.next())
            }
            Code::Recorded | Code::Given(_) => turns.next(),
        };
        owner == Some(shard.index())
    };
    points.into_iter().filter(is_ours).collect()
}

/// A misspelt name would otherwise give many candidates that are all the same.
fn check_names(tuning: &Tuning) -> Result<()> {
    let is_parameter =
        |name: &str| tuning.parameters.iter().any(|parameter| parameter.name == name);
    let is_own = |name: &str| OWN_NAMES.contains(&name) || name.starts_with(template::ARGUMENT);
    let mut in_command = tuning.build.iter().flat_map(Build::placeholders);
    if let Some(name) = in_command.find(|name| !is_parameter(name) && !is_own(name)) {
        return Err(Error::invalid(format!(
            "the build's command has {{{name}}}, and there is no such parameter; add one, or write {{{{{name}}}}} for that very text"
        )));
    }
    let mut in_formulas = tuning.formulas.all().flat_map(Template::placeholders);
    if let Some(name) = in_formulas.find(|name| !is_parameter(name)) {
        return Err(Error::invalid(format!(
            "a size has {{{name}}}, and there is no such parameter; add one"
        )));
    }
    let is_used = |name: &str| tuning.builds_with(name) || tuning.formulas.uses(name);
    match tuning.parameters.iter().find(|parameter| !is_used(&parameter.name)) {
        Some(Parameter { name, .. }) => Err(Error::invalid(format!(
            "nothing uses the parameter `{name}`; write {{{name}}} in the build's command or in a size"
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(count: u128, seed: u64, steps: u128) -> Vec<u128> {
        let mut shuffle = Shuffle::new(count, seed);
        (0..steps).map(|step| shuffle.draw(step)).collect()
    }

    #[test]
    fn a_shuffle_gives_each_number_once_in_an_order_that_goes_by_the_seed() {
        let mut all = drawn(100, 1, 100);
        assert_ne!(all, drawn(100, 2, 100));
        all.sort_unstable();
        assert!(all.into_iter().eq(0..100));
        assert!(drawn(u128::MAX, 1, 3).into_iter().all(|number| number > u64::MAX.into()));
    }
}
