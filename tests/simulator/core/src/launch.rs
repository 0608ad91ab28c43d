//! Launches.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, iter, mem, slice};

use libffi::middle::{Arg, Cif, CodePtr, Ret, Type};

use crate::image::Body;
use crate::memory::{engine, pointer, with_open};
use crate::module::{self, Function};
use crate::{Handle, Outcome, device, graph, is_hip, library, require, state, stream};

/// An OpenMP kernel does not say how many words it takes, and more than that do no harm.
const OPENMP_WORDS: usize = 32;

/// The size of a parameter with the letter `s`. It is too large to be passed in registers.
pub(crate) const STRUCTURE_WORDS: usize = 5;

/// The same for `t`.
pub(crate) const TENSOR_MAP_WORDS: usize = 16;

const COOPERATIVE_TOO_LARGE: u32 = 720;
const INVALID_CLUSTER_SIZE: u32 = 912;

/// The threads that a device runs at once.
const RESIDENT_THREADS: u64 = 2 * 2048;

/// What a CUDA launch may have besides its sizes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Attributes {
    /// The teams in a cluster, or zeros.
    pub cluster: [u32; 3],
    /// 1 if all teams run at once.
    pub cooperative: u32,
}

/// The sizes of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The number of teams.
    pub teams: [u32; 3],
    /// The number of threads in each.
    pub threads: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
}

/// `orr_thread` of `offload_rr.h`, so that the host's test kernels run here too, and then what only this driver tells.
#[repr(C)]
struct Thread {
    index: [u32; 3],
    team: [u32; 3],
    threads: [u32; 3],
    teams: [u32; 3],
    shared: *mut u128,
    attributes: Attributes,
    stack_size: usize,
    textures: u64,
    microseconds: *mut u32,
}

/// How long the last kernel says that it has taken, or 0.
pub(crate) static STATED_MICROSECONDS: AtomicU32 = AtomicU32::new(0);

/// Queues a kernel. Its arguments are packed into `extra`, or `parameters` points to each.
pub unsafe fn launch(
    handle: Handle,
    shape: Shape,
    stream: Handle,
    parameters: *const c_void,
    extra: *const usize,
) -> Outcome {
    // SAFETY: the contract is the same.
    unsafe { launch_with(handle, (shape, Attributes::default()), stream, parameters, extra) }
}

/// The same with attributes.
pub unsafe fn launch_with(
    handle: Handle,
    (shape, attributes): (Shape, Attributes),
    stream: Handle,
    parameters: *const c_void,
    extra: *const usize,
) -> Outcome {
    let handle = library::as_function(handle)?;
    let (function, (stream, device)) = (module::function_of(handle)?, stream::resolve(stream)?);
    device::require_current_if_strict(device, "a stream")?;
    require(function.device == device, "a kernel is launched on another device's stream")?;
    require(parameters.is_null() || extra.is_null(), "arguments are given in both ways")?;
    check(shape, &function)?;
    check_attributes(shape, attributes, &function)?;
    // SAFETY: the caller passes null or a list of options, or a pointer for each parameter.
    let args = unsafe {
        if parameters.is_null() {
            read_args(&function, extra)?
        } else {
            read_pointed_to(&function, parameters.cast())
        }
    };
    let Shape { teams, threads, shared } = shape;
    state().log("launch", &function.name);
    state()
        .launches
        .push(format!("{} on {device}: {teams:?} x {threads:?}, {shared} shared", function.name));

    let run = move || {
        let _engine = engine();
        if module::function_of(handle).is_ok() {
            let guarded = state()
                .blocks
                .iter()
                .filter(|(_, block)| block.is_guarded && block.device == device)
                .map(|(&addr, block)| (addr, block.len))
                .collect::<Vec<_>>();
            // SAFETY: tests launch their own kernels with the right arguments.
            with_open(&guarded, || unsafe { execute(&function, shape, attributes, &args) });
        }
    };
    graph::add_or_enqueue(stream, Arc::new(run));
    Ok(())
}

fn check(Shape { teams, threads, shared }: Shape, function: &Function) -> Outcome {
    let fits = |sizes: [u32; 3], limits: [i32; 3]| {
        iter::zip(sizes, limits).all(|(size, limit)| (1..=limit.cast_unsigned()).contains(&size))
    };
    require(
        fits(teams, device::TEAMS) && fits(threads, device::THREADS),
        "a launch's sizes are 0 or over the device's limits",
    )?;
    require(
        threads.iter().product::<u32>() <= function.max_threads().cast_unsigned(),
        "a team is too large for its kernel",
    )?;
    require(
        !is_hip() || iter::zip(teams, threads).all(|(a, b)| a.checked_mul(b).is_some()),
        "a launch has 2^32 threads along an axis",
    )?;
    require(
        shared <= function.shared_memory.cast_unsigned(),
        "a launch has more shared memory than its kernel may",
    )
}

/// Programs find these limits by trying, so passing one is no breach.
fn check_attributes(
    Shape { teams, threads, .. }: Shape,
    attributes: Attributes,
    function: &Function,
) -> Outcome {
    let count = |sizes: [u32; 3]| sizes.map(u64::from).iter().product::<u64>();
    let most = if function.attributes.get(&module::LARGE_CLUSTERS) == Some(&1) { 16 } else { 8 };
    let divides =
        iter::zip(teams, attributes.cluster).all(|(all, each)| all.is_multiple_of(each.max(1)));
    if count(attributes.cluster) > most || !divides {
        return Err(INVALID_CLUSTER_SIZE);
    }
    if attributes.cooperative != 0 && count(teams) * count(threads) > RESIDENT_THREADS {
        Err(COOPERATIVE_TOO_LARGE)
    } else {
        Ok(())
    }
}

/// Each argument in as many words of its own as it needs.
unsafe fn read_args(function: &Function, extra: *const usize) -> Outcome<Vec<u64>> {
    let (mut buffer, mut size) = (0, 0);
    if !extra.is_null() {
        // SAFETY: the list has a pointer to the buffer and one to its size, and then its end.
        unsafe {
            let [first_key, data, second_key, size_pointer, end] =
                extra.cast::<[usize; 5]>().read();
            require(
                [first_key, second_key, end] == [1, 2, if is_hip() { 3 } else { 0 }],
                "the extra options are not buffer, size and end",
            )?;
            (buffer, size) =
                (data, usize::from_ne_bytes(pointer(size_pointer).cast::<[u8; 8]>().read()));
        }
    }
    if matches!(function.kernel.body, Body::OpenMp { .. }) {
        return Ok(read_what_is_there(buffer));
    }
    let layout = &function.kernel.layout;
    let declared = layout.last().map_or(0, |(offset, size)| offset + size);
    // HIP never reads the size, and so reads past too few.
    require(
        if is_hip() { declared <= size } else { declared == size },
        "the arguments have another size than the kernel's parameters",
    )?;
    let words = layout.iter().flat_map(|&(offset, size)| {
        // SAFETY: the buffer has the size that was checked.
        unsafe { slice::from_raw_parts(pointer(buffer + offset), size) }.chunks(8).map(word)
    });
    Ok(words.collect())
}

/// The same from a pointer to each.
unsafe fn read_pointed_to(function: &Function, pointers: *const usize) -> Vec<u64> {
    if matches!(function.kernel.body, Body::OpenMp { .. }) {
        let pointers = read_what_is_there(pointers.addr());
        return read_words(pointers.into_iter().map(|addr| addr.try_into().unwrap()));
    }
    let words = function.kernel.layout.iter().enumerate().flat_map(|(index, &(_, size))| {
        // SAFETY: there is a pointer for each parameter, to a value of its size.
        unsafe { slice::from_raw_parts(pointer(pointers.add(index).read()), size) }
            .chunks(8)
            .map(word)
    });
    words.collect()
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// liboffload passes the size that the kernel reports, which is 0 for these. So this reads a fixed
/// number of words through the system, which stops at an unmapped page instead of faulting.
fn read_what_is_there(buffer: usize) -> Vec<u64> {
    read_words((0..OPENMP_WORDS).map(|word| buffer + 8 * word))
}

/// Those from the first that cannot be read on are 0.
fn read_words(addrs: impl Iterator<Item = usize>) -> Vec<u64> {
    let mut words = vec![0_u64; OPENMP_WORDS];
    let local = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: 8 * OPENMP_WORDS };
    let remote: Vec<_> =
        addrs.map(|addr| libc::iovec { iov_base: pointer(addr).cast(), iov_len: 8 }).collect();
    // SAFETY: the destination is the vector, and the system checks the source.
    let read = unsafe {
        libc::process_vm_readv(
            libc::getpid(),
            &raw const local,
            1,
            remote.as_ptr(),
            OPENMP_WORDS as _,
            0,
        )
    };
    assert!(
        read > 0 || io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT),
        "process_vm_readv is not allowed here"
    );
    words
}

unsafe fn execute(
    function: &Function,
    Shape { teams, threads, shared }: Shape,
    attributes: Attributes,
    words: &[u64],
) {
    let call = |addr: usize, parameters: Vec<(Type, usize)>| {
        let (types, lens): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
        let signature = Cif::new(types, Type::void());
        move |words: &[u64]| {
            let args: Vec<_> = lens
                .iter()
                .scan(0, |next, len| Some(Arg::new(&words[mem::replace(next, *next + len)..])))
                .collect();
            // SAFETY: there are enough words for each type, and the caller vouches for the kernel.
            unsafe {
                signature.call_return_into(CodePtr(pointer(addr).cast()), &args, Ret::void());
            }
        }
    };
    let (addr, letters) = match &function.kernel.body {
        Body::PerThread { addr, parameters } => (*addr, parameters),
        Body::OpenMp { addr, takes_array: true } => {
            let pointers: Vec<_> = words.iter().collect();
            return call(*addr, vec![(Type::u64(), 1)])(&[
                pointers.as_ptr().expose_provenance() as u64
            ]);
        }
        Body::OpenMp { addr, takes_array: false } => {
            return call(*addr, vec![(Type::u64(), 1); words.len()])(words);
        }
        Body::Foreign => return,
    };
    let types = letters.iter().map(|letter| match letter {
        b'f' => (Type::f32(), 1),
        b'd' => (Type::f64(), 1),
        b's' => (Type::structure(vec![Type::u64(); STRUCTURE_WORDS]), STRUCTURE_WORDS),
        b't' => (Type::structure(vec![Type::u64(); TENSOR_MAP_WORDS]), TENSOR_MAP_WORDS),
        _ => (Type::u64(), 1),
    });
    let call = call(addr, types.chain([(Type::pointer(), 1)]).collect());
    let indices = |[x, y, z]: [u32; 3]| {
        (0..z).flat_map(move |k| (0..y).flat_map(move |j| (0..x).map(move |i| [i, j, k])))
    };
    let stack_size = device::limit(0);
    let textures = state().textures;
    let mut microseconds = 0;
    for team in indices(teams) {
        let mut memory = vec![0_u128; (shared as usize).div_ceil(16)];
        for index in indices(threads) {
            let thread = Thread {
                index,
                team,
                threads,
                teams,
                shared: memory.as_mut_ptr(),
                attributes,
                stack_size,
                textures,
                microseconds: &raw mut microseconds,
            };
            call(&[words, &[(&raw const thread).expose_provenance() as u64]].concat());
        }
    }
    STATED_MICROSECONDS.store(microseconds, Ordering::Relaxed);
}
