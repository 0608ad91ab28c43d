# Finding and installing packages, for the scripts that run tests to source.

has_command() { command -v "$1" >/dev/null; }
has_library() { PATH=$PATH:/sbin:/usr/sbin ldconfig -p | grep -F "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

# Installs the first of these packages that this release of Debian has.
install_one_of() {
    has_command apt-get && as_root apt-get update -qq || return
    for package in "$@"; do
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "$package" >/dev/null && return
    done
}

need() {
    echo "Installing $1" >&2
    install_one_of "$@" || echo "Cannot install it here. On Debian, run: apt-get install $1" >&2
}

# Saves the package $1 as the file $2.
download() (
    scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
    fetch() { (cd "$scratch" && apt-get download -qq "$1"); }
    fetch "$1" 2>/dev/null || { as_root apt-get update -qq && fetch "$1"; } || return
    mv "$scratch"/*.deb "$2"
)

# This package conflicts with libomp-22-dev, so it goes into a directory, which must not exist yet.
unpack_libomp_19_dev() (
    has_command apt-get || return
    echo "Unpacking libomp-19-dev into $1" >&2
    scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
    download libomp-19-dev "$scratch/package.deb" || return
    dpkg -x "$scratch/package.deb" "$scratch/files" || return
    # Its links and programs expect the libraries of libomp5-19 beside them.
    ln -s /usr/lib/llvm-19/lib/{libomp.so.5,libomptarget.so.19.1} "$scratch/files/usr/lib/llvm-19/lib"
    mkdir -p "$(dirname "$1")" && mv "$scratch/files" "$1"
)

# Debian's main archive has no CUDA, so this takes conda-forge's. It installs packages of the version $2 into the
# directory $1, which must not exist yet.
install_cuda() {
    has_command micromamba || return
    echo "Installing CUDA $2 into $1" >&2
    micromamba create --quiet --yes --prefix "$PWD/$1" --channel conda-forge "cuda-version=$2" "${@:3}" >/dev/null ||
        { rm -rf "$1" && return 1; }
    # clang expects NVIDIA's own layout.
    ln -s targets/x86_64-linux/include "$1/include"
}

# LLVM 23 is only in Debian's unstable suite, and needs that suite's C library. All of it goes into the directory $1,
# which must not exist yet, through a configuration of apt that leaves the system's alone.
unpack_llvm_23() (
    has_command apt-get && [ "$(uname -m)" = x86_64 ] || return
    has_command patchelf || need patchelf
    echo "Unpacking LLVM 23 into $1" >&2
    root=$PWD/$1 scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    cd "$scratch" && mkdir -p lists/partial parts || return
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >sources.list
    apt=(apt-get -qq -o "Dir::Etc::sourcelist=$scratch/sources.list" -o "Dir::Etc::sourceparts=$scratch/parts"
        -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update && "${apt[@]}" download liboffload-23 liboffload-23-dev clang-23 clang-tools-23 libclang-cpp23 \
        libclang-common-23-dev libllvm23 llvm-23 llvm-23-linker-tools libomp-23-dev libomp5 libc6 libstdc++6 libgcc-s1 \
        libedit2 libffi8 libxml2-16 libz3-4 libzstd1 zlib1g libtinfo6 libbsd0 libmd0 || return
    for package in *.deb; do dpkg -x "$package" files || return; done
    # The hardware bundle takes these as they are.
    mkdir files/packages && for name in libllvm23 liboffload-23 libomp5; do mv "$name"_*.deb "files/packages/$name.deb"; done
    libraries=$root/usr/lib/x86_64-linux-gnu
    # LLVM's libraries look beside themselves, and then among the system's, which are too old.
    for library in files/usr/lib/x86_64-linux-gnu/*.so.*; do
        link=files/usr/lib/llvm-23/lib/${library##*/}
        [ -e "$link" ] || ln -sr "$library" "$link" || return
    done
    for program in clang clang-linker-wrapper clang-nvlink-wrapper llvm-offload-binary llvm-omp-kernel-replay; do
        patchelf --set-interpreter "$libraries/ld-linux-x86-64.so.2" --force-rpath \
            --set-rpath "$root/usr/lib/llvm-23/lib:$libraries" "files/usr/lib/llvm-23/bin/$program" || return
    done
    mkdir -p "$(dirname "$root")" && mv files "$root"
)

# Debian puts ROCm's headers where hip-runtime-sys looks only if it is told to.
find_hip_headers() {
    for root in "${HIP_PATH:-}" "${ROCM_PATH:-}" /opt/rocm /usr; do
        [ -n "$root" ] && [ -e "$root/include/hip/hip_runtime_api.h" ] && export HIP_PATH=$root && return
    done
    return 1
}

# Installs what the tests need, as far as it can.
install_for_tests() {
    has_command cc && has_command c++ && has_command make || need build-essential
    has_command setarch || need util-linux
    has_library libomp.so.5 || need libomp5-19 libomp5
    has_library libLLVMOffload.so.22.1 || need liboffload-22
    has_command mpirun || need openmpi-bin
    has_command chromium || need chromium
    has_command gdb || need gdb
    has_command valgrind || need valgrind
    has_command perf || need linux-perf
    has_command zstd || need zstd
    has_command python3 || need python3

    # What builds tests/programs.
    [ -e /usr/lib/llvm-19/bin/clang-linker-wrapper ] || need clang-tools-19
    [ -e /usr/lib/llvm-22/bin/clang-linker-wrapper ] || need clang-tools-22
    [ -e /usr/lib/llvm-22/bin/llvm-offload-binary ] || need llvm-22
    [ -e /usr/lib/llvm-22/lib/clang/22/include/omp.h ] || need libomp-22-dev
    [ -e /usr/lib/llvm-22/lib/libomptarget.so ] || need liboffload-22-dev
    [ -e /usr/lib/llvm-22/bin/flang ] || need flang-22
    [ -d target/libomp-19-dev ] || unpack_libomp_19_dev target/libomp-19-dev ||
        echo "Cannot download libomp-19-dev here." >&2

    [ -d target/llvm-23 ] || unpack_llvm_23 target/llvm-23 || echo "Cannot download LLVM 23 here." >&2

    [ -d target/cuda-12 ] || install_cuda target/cuda-12 12.4 \
        cuda-nvcc-tools cuda-nvvm-impl cuda-nvcc-dev_linux-64 cuda-crt-dev_linux-64 cuda-cudart-dev ||
        echo "Cannot install CUDA's assembler and linker here. That takes micromamba." >&2
    [ -d target/cuda-13 ] || install_cuda target/cuda-13 13.0 cuda-cudart-dev_linux-64 ||
        echo "Cannot install CUDA 13's headers here. That takes micromamba." >&2

    # NVIDIA's Python bindings are a client of the driver that we did not write, and numpy reads what `dump` writes.
    [ -d target/python/numpy ] || python3 -m pip install --quiet --target target/python 'cuda-bindings>=12.9,<14' numpy >/dev/null 2>&1 ||
        echo "Cannot install Python packages here." >&2
}
