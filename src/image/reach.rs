//! Which variables and function pointers a kernel can get at, as far as its image tells.
//!
//! A linked cubin keeps a relocation for each reference from code, and lists its indirect calls in
//! `.nv.callgraph`. One that nvcc compiled whole finds variables through a bank of constants that all
//! kernels share, and its function pointers are the same in any process. A code object tells nothing.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use object::{Object, ObjectSection, ObjectSymbol, SymbolIndex};

use super::GpuImage;
use super::loader_pointers::LoaderPointers;

/// OpenMP passes functions with these in their names to its runtime, which keeps none beyond a launch.
const OUTLINED: [&str; 4] = ["_omp_outlined", "_omp_reduction_", ".omp_", "_ZN4ompx"];

#[derive(Debug, Default)]
pub(crate) struct Reach<'data> {
    symbols: BTreeSet<&'data str>,
    /// The variables that some kernel uses, without the image saying which. `None` stands for all.
    shared: Option<Rc<BTreeSet<&'data str>>>,
    /// The program's functions whose addresses the kernel takes.
    pub(crate) taken: BTreeSet<&'data str>,
    /// Those that it may call through a pointer.
    pub(crate) called: BTreeSet<&'data str>,
}

impl Reach<'_> {
    /// Whether the kernel refers to a variable, if the image tells.
    pub(crate) fn uses(&self, variable: &str) -> Option<bool> {
        if self.symbols.contains(variable) {
            return Some(true);
        }
        self.shared.as_ref().filter(|shared| !shared.contains(variable)).map(|_| false)
    }
}

/// The parts of `.nv.callgraph` that relocations do not repeat.
#[derive(Default)]
struct CallGraph<'data> {
    /// The functions whose address is taken anywhere, by the number of their prototype.
    pointed_to: HashMap<i32, Vec<&'data str>>,
    /// The prototypes that each function calls through pointers.
    indirect_calls: HashMap<&'data str, Vec<i32>>,
    addresses_taken: HashMap<&'data str, Vec<&'data str>>,
}

impl<'data> GpuImage<'data> {
    /// A function that gives each kernel's reach. Making it takes most of the work.
    pub(crate) fn reaches(&self) -> impl Fn(&str) -> Reach<'data> {
        let (pointers, graph) = (LoaderPointers::of(&self.0), self.call_graph());
        let mut references = HashMap::<&str, Vec<&str>>::new();
        for symbol in self.0.symbols().filter(|_| pointers.covers_code()) {
            let targets = pointers.inside(&symbol).flat_map(|(_, targets)| targets);
            let name = symbol.name().unwrap_or_default();
            references.entry(name).or_default().extend(targets.map(|&(target, _)| target));
        }
        let banks = self.0.sections().filter(|it| it.name() == Ok(".nv.constant4"));
        let shared = banks.flat_map(|bank| pointers.in_section(bank.index().0));
        let shared = pointers.covers_code().then(|| Rc::new(shared.collect()));
        let names: BTreeSet<&str> =
            self.0.symbols().filter_map(|symbol| symbol.name().ok()).collect();
        move |kernel| {
            let mut reach = Reach { shared: shared.clone(), ..Reach::default() };
            let mut pending = Vec::from_iter(names.get(kernel).copied());
            while let Some(name) = pending.pop() {
                if !reach.symbols.insert(name) {
                    continue;
                }
                let prototypes = graph.indirect_calls.get(name).into_iter().flatten();
                let called = prototypes.filter_map(|it| graph.pointed_to.get(it)).flatten();
                reach.called.extend(called.clone());
                reach.taken.extend(graph.addresses_taken.get(name).into_iter().flatten());
                // What OpenMP's runtime calls, the kernel has named itself.
                pending.extend(called.filter(|name| !is_outlined(name)));
                pending.extend(references.get(name).into_iter().flatten());
            }
            reach.taken.retain(|name| !is_outlined(name));
            reach.called.retain(|name| !is_outlined(name));
            reach
        }
    }

    /// The functions whose addresses the loader stores, each after the source of its external pointer.
    pub(crate) fn stored_functions(&self) -> Vec<(String, &'data str)> {
        let words = self.filled_words();
        words
            .iter()
            .flat_map(|word| word.targets.iter().map(|&target| (word.source(), target)))
            .collect()
    }

    /// The section holds pairs of 32-bit numbers. One of 0 and a negative number starts each list.
    fn call_graph(&self) -> CallGraph<'data> {
        const POINTED_TO: i32 = -2;
        const INDIRECT_CALLS: i32 = -3;
        const ADDRESSES_TAKEN: i32 = -4;
        let section = self.0.section_by_name(".nv.callgraph").and_then(|it| it.data().ok());
        let name_of = |index: i32| {
            self.0.symbol_by_index(SymbolIndex(index.try_into().ok()?)).ok()?.name().ok()
        };
        let (mut graph, mut list) = (CallGraph::default(), 0);
        for pair in section.unwrap_or_default().chunks_exact(8) {
            let [first, second]: [i32; 2] = bytemuck::pod_read_unaligned(pair);
            match (list, name_of(first)) {
                _ if first == 0 => list = second,
                (POINTED_TO, Some(name)) => graph.pointed_to.entry(second).or_default().push(name),
                (INDIRECT_CALLS, Some(name)) => {
                    graph.indirect_calls.entry(name).or_default().push(second);
                }
                (ADDRESSES_TAKEN, Some(name)) => {
                    graph.addresses_taken.entry(name).or_default().extend(name_of(second));
                }
                _ => {}
            }
        }
        graph
    }
}

fn is_outlined(function: &str) -> bool {
    OUTLINED.iter().any(|part| function.contains(part))
}
