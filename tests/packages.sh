# Finding and installing Debian packages, for `tests/run` and `.ci/run` to source.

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

# This package conflicts with libomp-22-dev, so it goes into a directory, which must not exist yet.
unpack_libomp_19_dev() (
    has_command apt-get || return
    echo "Unpacking libomp-19-dev into $1" >&2
    scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
    download() { (cd "$scratch" && apt-get download -qq libomp-19-dev); }
    download 2>/dev/null || { as_root apt-get update -qq && download; } || return
    dpkg -x "$scratch"/*.deb "$scratch/files" || return
    # Its links and programs expect the libraries of libomp5-19 beside them.
    ln -s /usr/lib/llvm-19/lib/{libomp.so.5,libomptarget.so.19.1} "$scratch/files/usr/lib/llvm-19/lib"
    mkdir -p "$(dirname "$1")" && mv "$scratch/files" "$1"
)

# Debian puts ROCm's headers where hip-runtime-sys looks only if it is told to.
find_hip_headers() {
    for root in "${HIP_PATH:-}" "${ROCM_PATH:-}" /opt/rocm /usr; do
        [ -n "$root" ] && [ -e "$root/include/hip/hip_runtime_api.h" ] && export HIP_PATH=$root && return
    done
    return 1
}
