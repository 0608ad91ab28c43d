//! Edits of three kernels, with the rebuilt program's own output as the oracle.

use offload_rr_test_support::openmp::{Clang, Program};

use crate::command::{replay, utf8};
use crate::run::record_unchanged;

/// For each kernel: its macro, its body, the edits that are right, and those that are wrong. Each edit
/// replaces one text by another.
type Kernel = (&'static str, &'static str, &'static [Edit], &'static [Edit]);
type Edit = (&'static str, &'static str);

const KERNELS: [Kernel; 3] = [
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

fn build(edit: Option<(&str, Edit)>, level: &str) -> Program {
    let bodies = KERNELS.map(|(name, body, ..)| match edit {
        Some((edited, (from, to))) if edited == name => {
            assert!(body.contains(from), "{from}");
            format!("-D{name}={}", body.replacen(from, to, 1))
        }
        _ => format!("-D{name}={body}"),
    });
    Clang::V22
        .build("mutants", &[&bodies[0], &bodies[1], &bodies[2], level, "-g", "-ffp-contract=off"])
}

fn output_of(program: &Program) -> Vec<u8> {
    program.plain().env("OMP_TARGET_OFFLOAD", "disabled").output().unwrap().stdout
}

fn judge(launch: usize) {
    if !Clang::V22.can_build() {
        return;
    }
    let (original, (name, _, right, wrong)) = (build(None, "-O2"), KERNELS[launch]);
    let (recorded, expected) = (record_unchanged(&original, &[]), output_of(&original));
    let edits =
        right.iter().map(|&edit| (edit, true)).chain(wrong.iter().map(|&edit| (edit, false)));
    for ((edit, is_right), level) in edits.zip(["-O2", "-O0", "-O3"].into_iter().cycle()) {
        let mutant = build(Some((name, edit)), level);
        assert_eq!(output_of(&mutant) == expected, is_right, "the oracle on {edit:?}");
        let flags =
            ["--verify", "--json", "--launch", &launch.to_string(), "--image", utf8(mutant.path())];
        let replayed = replay(recorded.path(), &flags);
        assert_eq!(
            replayed.each("verdict"),
            [if is_right { "match" } else { "mismatch" }],
            "{edit:?}: {replayed:#?}"
        );
    }
}

#[test]
fn a_stencil() {
    judge(0);
}

#[test]
fn a_histogram() {
    judge(1);
}

#[test]
fn an_array_of_structures() {
    judge(2);
}
