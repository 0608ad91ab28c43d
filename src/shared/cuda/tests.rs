//! Has a C++ compiler check every declaration against CUDA 13's headers.

use std::any::type_name;
use std::ffi::c_void;
use std::fmt::Write;

use offload_rr_test_support::cuda::{compile_with_header_13, header_13};

use super::{Status, Symbol, constants, functions, status, structures};

/// What has to be the same for a parameter in C.
#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    size: usize,
    target: Option<Target>,
}

/// The name and the size of the type that a pointer leads to.
type Target = (fn() -> &'static str, usize);

pub(super) trait Described: Sized {
    const PARAMETER: Parameter = Parameter { size: size_of::<Self>(), target: None };
}

impl Described for u8 {}
impl Described for u16 {}
impl Described for u32 {}
impl Described for i32 {}
impl Described for u64 {}
impl Described for usize {}
impl Described for Status {}

impl<T> Described for *const T {
    const PARAMETER: Parameter =
        Parameter { size: size_of::<Self>(), target: Some((type_name::<T>, size_of::<T>())) };
}

impl<T> Described for *mut T {
    const PARAMETER: Parameter = <*const T>::PARAMETER;
}

/// `Takes<F>::fits(sizes, targets)` compares the size of each parameter, and that of its target unless that is given as 0.
const PRELUDE: &str = "
#define __CUDA_API_VERSION_INTERNAL
#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <cuda.h>
#include <cudaTypedefs.h>

template <class T, class = void> constexpr long target = -1;
template <class T> constexpr long target<T *, std::void_t<decltype(sizeof(T))>> = sizeof(T);
template <class T> constexpr bool is(long size, long of_target) {
    return sizeof(T) == size && !std::is_floating_point_v<T> && (of_target == 0 || target<T> == of_target);
}
template <class F> struct Takes;
template <class... T> struct Takes<CUresult (*)(T...)> {
    static constexpr bool fits(std::initializer_list<long> sizes, std::initializer_list<long> targets) {
        [[maybe_unused]] auto size = sizes.begin(), of_target = targets.begin();
        return sizes.size() == sizeof...(T) && (is<T>(*size++, *of_target++) && ...);
    }
};
";

/// The header's type for what `cuGetProcAddress` gives by the symbol's plain name, at its version.
fn type_in_header(symbol: Symbol) -> String {
    let stream =
        if symbol.is_per_thread() { &symbol.text()[symbol.text().len() - 5..] } else { "" };
    format!("PFN_{}_v{}{stream}", symbol.plain_name(), symbol.since)
}

fn assertion_about(symbol: Symbol, parameters: &[Parameter]) -> String {
    let sizes: Vec<_> = parameters.iter().map(|it| it.size.to_string()).collect();
    let target = |parameter: &Parameter| match parameter.target {
        Some((name, size)) if name() != type_name::<c_void>() => size.to_string(),
        _ => "0".to_owned(),
    };
    let targets: Vec<_> = parameters.iter().map(target).collect();
    let fits = format!("fits({{{}}}, {{{}}})", sizes.join(", "), targets.join(", "));
    format!(
        "static_assert(Takes<{}>::{fits} && Takes<decltype(&{})>::{fits});\n",
        type_in_header(symbol),
        symbol.text()
    )
}

#[test]
fn each_declaration_is_that_of_the_header() {
    if header_13().is_none() {
        return;
    }
    let mut source = PRELUDE.to_owned();
    for &(symbol, parameters) in functions::DECLARED {
        source += &assertion_about(symbol, parameters);
    }
    for (name, size, fields) in structures::DECLARED {
        writeln!(source, "static_assert(sizeof({name}) == {size});").unwrap();
        for (field, offset) in *fields {
            writeln!(source, "static_assert(offsetof({name}, {field}) == {offset});").unwrap();
        }
    }
    // Some constants are pointers, which the compiler can fold but not assert.
    source += "void wrong() __attribute__((error(\"a constant differs\")));\nvoid constants() {\n";
    for (name, value) in constants::DECLARED.iter().chain(status::DECLARED) {
        writeln!(source, "if ((long) {name} != {value}) wrong();").unwrap();
    }
    source += "}\n";
    if let Err(errors) = compile_with_header_13(&source) {
        panic!("{errors}");
    }
}

#[test]
fn a_wrong_declaration_is_found() {
    if header_13().is_none() {
        return;
    }
    let (addr, len) = (<*mut usize>::PARAMETER, usize::PARAMETER);
    let compiles = |parameters: &[Parameter]| {
        let assertion = assertion_about(functions::cuMemAlloc_v2::SYMBOL, parameters);
        compile_with_header_13(&[PRELUDE, &assertion].concat()).is_ok()
    };
    assert!(compiles(&[addr, len]));
    assert!(!compiles(&[addr]));
    assert!(!compiles(&[addr, u32::PARAMETER]));
    assert!(!compiles(&[<*mut u32>::PARAMETER, len]));
}
