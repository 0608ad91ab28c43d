//! What a recorded program and its recorder say to each other.
//!
//! For each [`Message`], the program opens a connection of its own, so that it holds no descriptor
//! for `fork` to share or for its own code to close. The recorder then gives any number of
//! [`Order`]s to copy memory into the ring, and ends with an answer. It decides everything, and
//! serves one connection at a time. No kernel runs while one is open.

use super::wire::{Wire, wire};

/// That of each chunk of a span, 0 for one of zeros.
pub(crate) type Hashes = Vec<u128>;

/// Where a GPU's memory is mapped if the driver's own addresses will not do. It is far from programs,
/// heaps and libraries in any process.
pub(crate) const FIXED_RANGE: std::ops::Range<usize> = 0x3000_0000_0000..0x3100_0000_0000;

/// A launch lists at most this many of the host's accesses since the launch before.
pub(crate) const MAX_HOST_ACCESSES: usize = 16 << 10;

wire! {
    #[derive(Debug)]
    enum Message {
        /// A process has loaded the runtime. The answer is a [`Welcome`].
        Hello = 0,
        /// Counts a launch. `device` is `None` if it falls back to the host. The answer is a [`Choice`].
        Choose { kernel: Kernel, device: Option<u32>, shape: Shape, origin: Origin } = 1,
        /// A launch that was chosen cannot be recorded, or not to its end. The answer is `true`.
        Failed { kernel: String, obstacle: Obstacle } = 2,
        /// A device has loaded an image. The answer is the image's number, if it can be used.
        Loaded { bytes: Span, place: ImagePlace } = 3,
        /// The answer is the launch's number, if its output is wanted or its time.
        Before { launch: Box<Launch>, trace: Trace } = 4,
        /// The answer is `true`.
        After { launch: usize, time_ns: u64 } = 5,
        /// The answer is whether more steps are wanted.
        Traced { trace: Trace } = 6,
        /// The host plugin is about to create the file whose name has this end. The answer is `true`.
        Creating { suffix: String } = 7,
        /// The answer is as for `Before`.
        BeforeCuda { launch: Box<CudaLaunch>, trace: Trace } = 8,
        /// In place of `After`: the driver has refused the launch, or other threads have used the device meanwhile. The answer is `true`.
        Withdrawn { launch: usize, was_refused: bool } = 9,
        /// The answer is the offset and the size of each of a kernel's parameters, if its image tells.
        Parameters { image: usize, kernel: String } = 10,
        /// The answer is the row of the board that counts such copies.
        Copying { copied: Copied } = 11,
        /// The answer is the path of a new [log of results](super::result_log) for the process, if there can be one.
        OpenResults = 12,
        /// That log is to be read. The answer is whether its entries have been kept.
        TakeResults = 13,
    }
}

wire! {
    #[derive(Debug)]
    enum Order {
        /// Fills the ring from `offset` on with these spans, back to back, and replies whether that worked.
        Copy { offset: usize, spans: Vec<Span> } = 0,
        /// Replies with the number of a new `userfaultfd`, if there are such, and keeps that open until the end.
        ShareFaults = 1,
        /// The answer follows.
        Finish = 2,
        /// Replies with the [`Span`] of a variable of the module that has been loaded, if the driver finds it.
        Locate { variable: String } = 3,
        /// Replies with 8 bytes of one of its variables, if they can be read.
        ReadWord { addr: usize } = 4,
        /// Replies with the text of `/proc/self/maps`.
        ListMappings = 5,
        /// Replies with the cubin that the driver makes of this PTX, if it does.
        Compile { text: Vec<u8> } = 6,
        /// Replies with the [`Hashes`] of each span, if the device can make them.
        Hash { spans: Vec<Span> } = 7,
        /// Replies with the cubin that the driver makes of what the loaded module was linked from, if it does.
        LinkParts = 8,
    }
}

wire! {
    /// Two libraries may build one header's region differently, and give both kernels the same symbol.
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    struct Kernel {
        symbol: String,
        /// A hash of the images that were registered with it.
        images_hash: u64,
    }
}

wire! {
    /// Where an OpenMP kernel comes from.
    #[derive(Debug, Default)]
    struct Origin {
        source_file: Option<String>,
        /// The path of the program or the library that launches it.
        host_file: Option<String>,
    }
}

wire! {
    #[derive(Debug)]
    struct Welcome {
        shared_memory: String,
        patience_ms: u64,
        /// How long work may be held back while a kernel runs.
        hold_ms: u64,
        /// Whether CUDA's allocations come from a fixed range. `None` leaves it to a trial of the driver.
        fixed_addresses: Option<bool>,
        /// Whether nothing is recorded, so that the program is only watched.
        is_profile: bool,
        /// How many bytes of the results' content may be kept, by all processes together.
        result_budget: u64,
    }
}

wire! {
    #[derive(Clone, Copy, Debug)]
    struct Choice {
        record: bool,
        /// How many launches the counter had counted before.
        occurrence: u64,
        /// The kernel's row of the board. Until its count for the site has reached `ask_again_at`, such launches only add to that.
        row: usize,
        site: Site,
        ask_again_at: u64,
        /// Whether a launch of another shape may get another answer.
        is_for_this_shape: bool,
    }
}

wire! {
    /// Where a launch runs. Only those on a chosen device count for `skip` and `limit`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    enum Site {
        ChosenDevice = 0,
        OtherDevice = 1,
        /// It has fallen back to the host's own code.
        Host = 2,
    }
}

wire! {
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    struct Copied {
        variable: Variable,
        is_to_device: bool,
    }
}

wire! {
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    enum Variable {
        Unnamed = 0,
        /// What a `map` clause calls it, as the compiler spells that.
        Mapped { name: String } = 1,
        /// Whatever `omp_target_memcpy` and its variants copy.
        Explicit = 2,
        /// A [`CudaBlock`].
        Block { kind: CudaMemory, number: u64 } = 3,
        /// A variable of a CUDA module.
        Global { name: String } = 4,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    enum Obstacle {
        UnifiedMemory = 0,
        NoTool = 1,
        OtherTool = 2,
        UnknownVersion { version: u32 } = 3,
        UnknownFlags { flags: u64 } = 4,
        UnknownMapType { bits: u64 } = 5,
        UnknownImage = 6,
        /// The launch came from a thread that was running another kernel.
        Nested = 7,
        /// Other work needed the device, and could not be held back for so long.
        Contended = 8,
        NoDeviceMemory = 9,
        /// The runtime prints its steps, and recording would add some.
        Logging = 10,
        BadMapping = 11,
        NoFixedAddresses = 12,
        /// The runtime has ended the OMPT connection, as it does in a hard pause.
        ToolEnded = 13,
        /// The runtime maps data to the host's own addresses.
        ZeroCopy = 14,
        /// The device's work did not end in time.
        Busy = 15,
        DeviceFailed = 16,
        /// Another stream was being captured into a graph.
        Capturing = 17,
        UnknownAttribute { id: u32 } = 18,
        UnknownArguments = 19,
        /// The CUDA driver got the kernel's image in a way that we do not see, or the recorder has no use for it.
        UnseenImage = 20,
    }
}

wire! {
    /// Bytes of the host's memory, or of the device's if the message is about a launch.
    #[derive(Clone, Copy, Debug)]
    struct Span {
        addr: usize,
        len: usize,
    }
}

impl Span {
    /// The address after the last byte.
    pub(crate) fn end(self) -> usize {
        self.addr.saturating_add(self.len)
    }
}

wire! {
    /// A launch's configuration, as the program asks for it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    struct Shape {
        teams: [i32; 3],
        threads: [i32; 3],
        dynamic_memory: u32,
    }
}

wire! {
    #[derive(Debug)]
    enum ImagePlace {
        Host { image: HostImage } = 0,
        /// A module of the CUDA driver's, which can be asked about its variables.
        Module = 1,
        /// Any other GPU. AMD's loader tells where its newest code object is, and else only the runtime's table of globals is known.
        Gpu { code_object: Option<Span> } = 2,
        /// The same as `Module`, of a fat binary, a cubin or PTX, on a GPU with this capability, as in `sm_90`.
        Cuda { capability: u32, allows_cubins: bool } = 3,
    }
}

wire! {
    #[derive(Debug)]
    struct HostImage {
        bias: u64,
        /// The paths of the process's shared objects.
        objects: Vec<String>,
        /// The text of `/proc/self/maps`.
        memory_map: String,
    }
}

wire! {
    #[derive(Debug)]
    struct Launch {
        kernel: Kernel,
        occurrence: u64,
        /// The system's number of the thread that makes it.
        thread_id: u32,
        runtime: String,
        device: u32,
        shape: Shape,
        trip_count: u64,
        version: u32,
        flags: u64,
        args: Vec<Argument>,
        /// Those on the device, the kernel's first.
        images: Vec<Image>,
        /// By address.
        allocations: Vec<Allocation>,
        environment: Vec<(String, String)>,
        thread: Option<Caller>,
        /// Those since the process's last recorded launch, in order.
        accesses: Vec<HostAccess>,
    }
}

wire! {
    #[derive(Debug)]
    struct Allocation {
        /// It is unique to the process, as in a [`Trace`].
        number: u64,
        span: Span,
        label: Label,
        /// The ascending parts that nothing can have written.
        undefined: Vec<Span>,
        /// The ascending parts that a copy or a fill was seen to write.
        copied: Vec<Span>,
        /// The addresses outside it that stand for it, as the base of a section like `a[40:10]` does.
        bases: Vec<usize>,
        /// Whether the program got it elsewhere, and gave it to `omp_target_associate_ptr`.
        is_foreign: bool,
    }
}

wire! {
    /// What the `map` clause that made an allocation calls it, as the compiler spells that.
    #[derive(Clone, Debug)]
    enum Label {
        None = 0,
        Whole { name: String } = 1,
        /// It holds the structure that this is a member of.
        Member { name: String } = 2,
        /// It holds Fortran's descriptor of this array.
        Descriptor { name: String } = 3,
    }
}

wire! {
    #[derive(Debug)]
    struct Argument {
        word: usize,
        /// A mask of the bits that hold its value.
        used_bits: usize,
        origin: ArgumentKind,
        /// What the compiler calls it, between semicolons, or nothing.
        name: String,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    enum ArgumentKind {
        Literal = 0,
        /// It leads to device memory, of which `begin` is the first byte that is mapped, or 0 if that is not known.
        Mapped { begin: usize } = 1,
        /// It is a pointer of the host's, for which the device has nothing.
        Unmapped = 2,
    }
}

wire! {
    #[derive(Debug)]
    struct Image {
        number: usize,
        /// The path of the program or the library that holds it.
        host_file: Option<String>,
        /// On a GPU, those that the runtime knows. A host image's file tells them all.
        globals: Vec<(String, Span)>,
    }
}

wire! {
    /// The thread that makes a launch: see `HostThread`.
    #[derive(Debug)]
    struct Caller {
        processors: i32,
        configured_processors: i32,
        max_threads: i32,
        max_teams: i32,
        teams_thread_limit: i32,
        max_active_levels: i32,
        dynamic: i32,
        thread_limit: i32,
        default_device: i32,
        stack_limit: u64,
        schedule: (i32, i32),
        ancestry: Vec<(i32, i32)>,
        floating_point_mode: u64,
    }
}

wire! {
    /// Allocations and frees, each as a number that is unique to the process and a size, 0 for a free.
    #[derive(Debug)]
    struct Trace {
        process: u32,
        alignment: u64,
        steps: Vec<(u64, usize)>,
    }
}

wire! {
    /// What the host has done to device memory.
    #[derive(Clone, Copy, Debug)]
    enum HostAccess {
        /// An allocation, a fill, or a copy from the host's memory.
        Write { span: Span } = 0,
        /// A copy to the host's memory.
        Read { span: Span } = 1,
        /// A copy within device memory.
        Copy { to: Span, from: usize } = 2,
        /// It may have read or written this memory by means that are not intercepted.
        Unseen { span: Span } = 3,
    }
}

wire! {
    /// A launch through the CUDA driver.
    #[derive(Debug)]
    struct CudaLaunch {
        kernel: Kernel,
        occurrence: u64,
        /// The system's number of the thread that makes it.
        thread_id: u32,
        device: u32,
        device_name: String,
        /// As in `sm_90`.
        capability: u32,
        shape: Shape,
        image: usize,
        /// The bytes of each.
        args: Vec<Vec<u8>>,
        attributes: CudaAttributes,
        /// By address.
        blocks: Vec<CudaBlock>,
        /// The ascending parts of the blocks that nothing can have written.
        undefined: Vec<Span>,
        /// The ascending parts of the blocks that a copy or a fill was seen to write, or that the host defines.
        copied: Vec<Span>,
        /// The words among the arguments that the driver knows as addresses, and that lie in no block.
        unseen: Vec<usize>,
        /// The live texture and surface objects.
        textures: Vec<u64>,
        /// Where the tensor maps among the arguments lead.
        mapped_tensors: Vec<usize>,
        /// Those since the process's last recorded launch, in order.
        accesses: Vec<HostAccess>,
    }
}

wire! {
    /// See `LaunchAttributes`. A cluster that is not given is all zeros.
    #[derive(Debug)]
    struct CudaAttributes {
        cooperative: bool,
        cluster: [u32; 3],
        preferred_cluster: [u32; 3],
        cluster_policy: u32,
        large_clusters: bool,
        shared_memory_carveout: Option<u32>,
        stack_size: u64,
        heap_size: u64,
    }
}

wire! {
    #[derive(Clone, Copy, Debug)]
    struct CudaBlock {
        /// It is unique to the process, as in a [`Trace`].
        number: u64,
        span: Span,
        kind: CudaMemory,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    enum CudaMemory {
        Device = 0,
        /// Stream-ordered.
        Pool = 1,
        /// From `cuMemMap`.
        Mapped = 2,
        Managed = 3,
        Pinned = 4,
        /// A variable of any module, whose address the program has asked for.
        Variable = 5,
    }
}

impl CudaMemory {
    /// Whether such memory gets its content without a copy: from the host's own stores, or from its image.
    pub(crate) fn is_defined_by_host(self) -> bool {
        matches!(self, Self::Managed | Self::Pinned | Self::Variable)
    }
}
