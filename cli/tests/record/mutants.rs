//! Edits of kernels in C, C++ and Fortran, with the rebuilt program's own output as the oracle.

use offload_rr_test_support::openmp::{Clang, Program};

use crate::command::{replay, utf8};
use crate::run::Output;

/// For each kernel: its macro, its body, the edits that are right, and those that are wrong. Each edit
/// replaces one text by another.
type Kernel = (&'static str, &'static str, &'static [Edit], &'static [Edit]);
type Edit = (&'static str, &'static str);

const PLAIN: [Kernel; 3] = [
    (
        "STENCIL",
        "for (int i = 0; i < n; i++) w[i] = a * u[i] - b * v[i];",
        &[
            ("a * u[i] - b * v[i]", "-(v[i] * b) + u[i] * a"),
            ("w[i] = a * u[i] - b * v[i];", "{ double t = b * v[i]; w[i] = a * u[i] - t; }"),
            ("i = 0; i < n; i++", "i = n - 1; i >= 0; i--"),
            ("for", "_Pragma(\"unroll 4\") for"),
            ("w[i] = a * u[i] - b * v[i];", "{ w[i] = a * u[i]; w[i] -= b * v[i]; }"),
        ],
        &[
            ("a * u[i] - b * v[i]", "b * v[i] - a * u[i]"),
            ("a * u[i] - b * v[i]", "b * u[i] - a * v[i]"),
            ("a * u[i] - b * v[i]", "a * v[i] - b * u[i]"),
            // The last results are zeros.
            ("i < n", "i < n - 1"),
            ("i++", "i += 2"),
            ("w[i] =", "w[i] +="),
            ("b * v[i];", "b * v[i]; w[n] = 0;"),
            ("b * v[i];", "b * v[i]; w[-1] = 0;"),
        ],
    ),
    (
        "HISTOGRAM",
        "for (int i = 0; i < n; i++) counts[(keys[i] + shift) % 8] += i;",
        &[
            ("keys[i] + shift", "shift + keys[i]"),
            ("% 8", "& 7"),
            (
                "counts[(keys[i] + shift) % 8] += i;",
                "{ int k = shift; k += keys[i]; counts[k % 8] += i; }",
            ),
            ("i = 0", "i = 1"),
            ("for", "_Pragma(\"unroll 3\") for"),
        ],
        &[
            ("+= i", "-= i"),
            ("+= i", "= i"),
            ("+ shift", "* shift"),
            ("i < n", "i < n - 1"),
            ("i++", "i += 3"),
            ("i < n; i++) counts[(keys[i] + shift)", "i < shift; i++) counts[(keys[i] + n)"),
            ("% 8", "% 7"),
        ],
    ),
    (
        "BODIES",
        "for (int i = 0; i < n; i++) { bodies[i].x += a * bodies[i].mass - b; bodies[i].hits += bodies[i].kind; }",
        &[
            ("a * bodies[i].mass - b", "-b + bodies[i].mass * a"),
            ("bodies[i].hits += bodies[i].kind", "if (bodies[i].kind) bodies[i].hits++"),
            (
                "bodies[i].x += a * bodies[i].mass - b;",
                "struct body t = bodies[i]; t.x += a * t.mass - b; bodies[i] = t;",
            ),
            (
                "bodies[i].hits +=",
                "bodies[i] = (struct body){bodies[i].kind, bodies[i].mass, bodies[i].x}; bodies[i].hits =",
            ),
            ("i = 0; i < n; i++", "i = n; i--;"),
        ],
        &[
            ("a * bodies[i].mass - b", "b * bodies[i].mass - a"),
            ("- b", "+ b"),
            ("bodies[i].hits += bodies[i].kind;", ""),
            ("].x +=", "].mass +="),
            ("i = 0", "i = 1"),
            ("i++", "i += 2"),
            ("+= bodies[i].kind", "+= bodies[0].kind"),
        ],
    ),
];

const MEMORY: [Kernel; 3] = [
    (
        "SUMS",
        "for (int i = 0; i < n; i++) { sums[i] = 0; for (int j = 0; j < i; j++) sums[i] += x[j]; }",
        &[
            (
                "sums[i] = 0; for (int j = 0; j < i; j++) sums[i] += x[j];",
                "sums[i] = i ? sums[i - 1] + x[i - 1] : 0;",
            ),
            ("sums[i] += x[j]", "if (x[j]) sums[i] += x[j]"),
            ("j = 0", "j = 1"),
        ],
        &[
            ("sums[i] = 0;", ""),
            ("sums[i] = 0;", "if (i > 1) sums[i] = 0;"),
            ("sums[i] = 0;", "if (sums[i] < 0) sums[i] = 0;"),
        ],
    ),
    (
        "POOL",
        "for (int i = 0; i < pool->count; i++) v[i] = pool->scale * i;",
        &[
            ("pool->scale * i", "i * pool->scale"),
            ("i = 0", "i = 1"),
            ("i = 0; i < pool->count; i++", "i = pool->count; i--;"),
        ],
        &[
            ("pool->scale * i", "i % 4 == 1 ? -i : pool->scale * i"),
            ("v[i] =", "if (i != 5) v[i] ="),
            // The element after the last is one of those that the header's type calls padding.
            ("i < pool->count", "i <= pool->count"),
        ],
    ),
    (
        "FLUX",
        "for (int i = 0; i < n; i++) { f[i] = 1 + u[i] * w[i]; u[i] += f[i] / 64; w[i] -= f[i] / 32; }",
        &[
            ("u[i] * w[i]", "w[i] * u[i]"),
            ("f[i] / 64", "f[i] * 0.015625"),
            ("i = 0; i < n; i++", "i = n; i--;"),
        ],
        &[
            ("u[i] * w[i]", "u[i] * u[i]"),
            ("1 + u", "1 - u"),
            ("f[i] = 1", "f[i] += 1"),
            ("u[i] +=", "u[i] ="),
        ],
    ),
];

const CLASSES: [Kernel; 3] = [
    (
        "DERIVED",
        "it.mass *= 2; it.charge = i + 1;",
        &[
            ("*= 2", "+= it.mass"),
            ("it.mass *= 2;", "it.id = 0; it.mass = 2;"),
            ("i + 1", "1.0f + i"),
        ],
        &[("i + 1", "-i - 1"), ("it.charge = i + 1;", ""), ("it.charge =", "if (i) it.charge =")],
    ),
    (
        "OPTIONAL",
        "for (int i = 0; i < N; i++) halves[i] = half(i);",
        &[
            ("i = 0; i < N; i++", "i = N; i--;"),
            ("half(i)", "half(i + 0)"),
            ("halves[i] = half(i);", "{ auto it = half(i); halves[i] = it; }"),
        ],
        &[("half(i)", "half(i + 3)"), ("i = 0", "i = 2"), ("half(i)", "i / 2.0")],
    ),
    (
        "TAGGED",
        "it.is_real = i & 1; if (it.is_real) it.real = i; else it.letter = i;",
        &[
            ("i & 1", "i % 2"),
            (
                "if (it.is_real) it.real = i; else it.letter = i;",
                "if (i % 2 == 0) it.letter = i; else it.real = i;",
            ),
            ("it.letter = i", "it.letter += i"),
        ],
        &[
            ("it.letter = i", "it.letter = -i"),
            ("it.real = i", "it.real = i + 0.5"),
            (" else it.letter = i;", ""),
        ],
    ),
];

const ARRAYS: [Kernel; 2] = [
    (
        "DIFFERENCE",
        "do i = 1, n; t = a(i); t = t - b(i); c(i) = scale * t; end do",
        &[
            ("t = a(i); t = t - b(i)", "t = -b(i); t = t + a(i)"),
            ("scale * t", "t * scale"),
            ("do i = 1, n", "do i = n, 1, -1"),
            (
                "t = a(i); t = t - b(i); c(i) = scale * t",
                "c(i) = scale; t = a(i) - b(i); c(i) = c(i) * t",
            ),
        ],
        &[
            ("t = a(i); t = t - b(i)", "t = b(i); t = t - a(i)"),
            ("1, n", "1, n - 1"),
            ("c(i) = scale * t", "c(i) = scale * t + a(i) * 0 + b(i)"),
        ],
    ),
    (
        "FLUX",
        "do i = 0, n; t = 1 + u(i) * w(i); u(i) = u(i) + t / 64; w(i) = w(i) - t / 32; end do",
        &[("u(i) * w(i)", "w(i) * u(i)"), ("u(i) + t / 64", "t / 64 + u(i)")],
        &[
            ("u(i) * w(i)", "u(i) * u(i)"),
            (
                "u(i) * w(i); u(i) = u(i) + t / 64; w(i) = w(i) -",
                "w(i) * u(i); w(i) = w(i) + t / 64; u(i) = u(i) -",
            ),
        ],
    ),
];

/// A program with its kernels.
struct Suite {
    program: &'static str,
    kernels: &'static [Kernel],
    /// Without offloading, the program also prints what lies next to its arrays.
    oracle_offloads: bool,
    /// The edits are built with each in turn, and the original with `-O2`.
    levels: [&'static str; 3],
}

impl Suite {
    /// Returns `None` if the compiler is missing.
    fn build(&self, edit: Option<(&str, Edit)>, level: &str) -> Option<Program> {
        let define = |&(name, body, ..): &Kernel| match edit {
            Some((edited, (from, to))) if edited == name => {
                assert!(body.contains(from), "{from}");
                format!("-D{name}={}", body.replacen(from, to, 1))
            }
            _ => format!("-D{name}={body}"),
        };
        let bodies: Vec<_> = self.kernels.iter().map(define).collect();
        let mut flags = vec![level, "-g", "-ffp-contract=off"];
        flags.extend(bodies.iter().map(String::as_str));
        if self.program == "mutant_arrays" {
            return Clang::V22.build_fortran_with(self.program, &flags);
        }
        Clang::V22.can_build().then(|| Clang::V22.build(self.program, &flags))
    }

    fn output_of(&self, program: &Program) -> Vec<u8> {
        let offloading = if self.oracle_offloads { "mandatory" } else { "disabled" };
        program.plain().env("OMP_TARGET_OFFLOAD", offloading).output().unwrap().stdout
    }

    /// Judges each edit on the default recording. No wrong one may pass, no right one may be called wrong, and at most
    /// one right one in ten may get no verdict. Returns how many wrong ones got none.
    fn judge(&self, kernels: &[Kernel]) -> usize {
        let Some(original) = self.build(None, "-O2") else { return 0 };
        let expected = self.output_of(&original);
        let recorded = Output::new();
        recorded.record(&[], &original, &[]).exits(0);
        let mut levels = self.levels.into_iter().cycle();
        let mut undecided = [Vec::new(), Vec::new()];
        for &(name, _, right, wrong) in kernels {
            for (&edit, level) in right.iter().chain(wrong).zip(&mut levels) {
                let is_right = right.contains(&edit);
                let mutant = self.build(Some((name, edit)), level).unwrap();
                assert_eq!(self.output_of(&mutant) == expected, is_right, "the oracle on {edit:?}");
                let replayed =
                    replay(recorded.path(), &["--verify", "--image", utf8(mutant.path())]);
                if replayed.status == Some(2) {
                    undecided[usize::from(is_right)].push((edit, level, replayed));
                } else {
                    assert_eq!(
                        replayed.status,
                        Some((!is_right).into()),
                        "{edit:?} {level}: {replayed:#?}"
                    );
                }
            }
        }
        let [wrong, right] = undecided;
        let right_edits: usize = kernels.iter().map(|(_, _, right, _)| right.len()).sum();
        assert!(right.len() <= right_edits / 10, "{right:#?}");
        wrong.len()
    }
}

const C: Suite = Suite {
    program: "mutants",
    kernels: &PLAIN,
    oracle_offloads: false,
    levels: ["-O2", "-O0", "-O3"],
};

#[test]
fn a_stencil() {
    assert_eq!(C.judge(&PLAIN[..1]), 0);
}

#[test]
fn a_histogram() {
    assert_eq!(C.judge(&PLAIN[1..2]), 0);
}

#[test]
fn an_array_of_structures() {
    assert_eq!(C.judge(&PLAIN[2..]), 0);
}

#[test]
fn allocated_memory_a_pool_and_a_fluid_at_rest() {
    let suite = Suite { program: "mutant_memory", kernels: &MEMORY, oracle_offloads: true, ..C };
    // Two differ only where the type has padding, and in a way that a compiler might.
    assert!(suite.judge(&MEMORY) <= 2);
}

#[test]
fn derived_classes_and_unions() {
    // Unoptimised code copies its stack's leftovers into unions, which leaves a doubt.
    let levels = ["-O2", "-O1", "-O3"];
    let suite =
        Suite { program: "mutant_classes", kernels: &CLASSES, oracle_offloads: true, levels };
    // Two leave a member unwritten where the type has padding.
    assert!(suite.judge(&CLASSES) <= 2);
}

#[test]
fn fortran() {
    let suite = Suite { program: "mutant_arrays", kernels: &ARRAYS, oracle_offloads: true, ..C };
    assert_eq!(suite.judge(&ARRAYS), 0);
}
