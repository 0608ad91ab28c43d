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

# Debian's main archive has no CUDA, so this takes conda-forge's. The directory must not exist yet.
install_cuda_12() {
    has_command micromamba || return
    echo "Installing CUDA 12 into $1" >&2
    micromamba create --quiet --yes --prefix "$PWD/$1" --channel conda-forge cuda-version=12.4 cuda-nvcc-tools \
        cuda-nvvm-impl cuda-nvcc-dev_linux-64 cuda-crt-dev_linux-64 cuda-cudart-dev >/dev/null ||
        { rm -rf "$1" && return 1; }
    # clang expects NVIDIA's own layout.
    ln -s targets/x86_64-linux/include "$1/include"
}

# Debian puts ROCm's headers where hip-runtime-sys looks only if it is told to.
find_hip_headers() {
    for root in "${HIP_PATH:-}" "${ROCM_PATH:-}" /opt/rocm /usr; do
        [ -n "$root" ] && [ -e "$root/include/hip/hip_runtime_api.h" ] && export HIP_PATH=$root && return
    done
    return 1
}

# Installs what the tests need, as far as it can, and sets `cargo_features` to what can be built.
install_for_tests() {
    has_command cc && has_command make || need build-essential
    has_command setarch || need util-linux
    has_library libomp.so.5 || need libomp5-19 libomp5
    has_library libLLVMOffload.so.22.1 || need liboffload-22
    find_hip_headers || need libamdhip64-dev
    has_command mpirun || need openmpi-bin
    has_command chromium || need chromium

    # What builds tests/programs.
    [ -e /usr/lib/llvm-19/bin/clang-linker-wrapper ] || need clang-tools-19
    [ -e /usr/lib/llvm-22/bin/clang-linker-wrapper ] || need clang-tools-22
    [ -e /usr/lib/llvm-22/bin/llvm-offload-binary ] || need llvm-22
    [ -e /usr/lib/llvm-22/lib/clang/22/include/omp.h ] || need libomp-22-dev
    [ -e /usr/lib/llvm-22/lib/libomptarget.so ] || need liboffload-22-dev
    [ -e /usr/lib/llvm-22/bin/flang ] || need flang-22
    [ -d target/libomp-19-dev ] || unpack_libomp_19_dev target/libomp-19-dev ||
        echo "Cannot download libomp-19-dev here." >&2

    [ -d target/cuda-12 ] || install_cuda_12 target/cuda-12 ||
        echo "Cannot install CUDA's assembler and linker here. That takes micromamba." >&2

    cargo_features=()
    if find_hip_headers; then
        cargo_features=(--features offload-rr-cli/hip)
    fi
}
