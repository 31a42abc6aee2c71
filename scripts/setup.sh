# shellcheck shell=bash
# What the scripts share: system packages, NVIDIA's libraries, Python environments and the build folder.
#
#   BORAX_INSTALL=no         never install system packages
#   BORAX_FETCH_CUDA=yes|no  answer the offer of NVIDIA's wheels in advance

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$root/build
cache=${XDG_CACHE_HOME:-$HOME/.cache}/borax
wheels=${XDG_DATA_HOME:-$HOME/.local/share}/borax/cuda

# Debian's and Ubuntu's packages, by purpose. Of a|b, either will do.
declare -A packages=(
    [build]="gcc libc6-dev cmake ninja-build pkgconf|pkg-config ca-certificates
             libjansson-dev zlib1g-dev libzip-dev libcsv-dev libxxhash-dev libutf8proc-dev
             libdnnl-dev libopenblas-openmp-dev libcurl4-openssl-dev|libcurl4-gnutls-dev nettle-dev
             libjpeg-dev libpng-dev libwebp-dev libheif-dev libgif-dev libtiff-dev libopenmpi-dev openmpi-bin
             libexpat1-dev libyaml-dev libfontconfig-dev libfreetype-dev
             libonnx-dev libprotobuf-c-dev protobuf-c-compiler"
    [test]="libcmocka-dev dataset-fashion-mnist libonnx-testdata"
    [clang]="clang libomp-dev libclang-rt-dev llvm"
    [cross]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
    [variants]="ccache"
    [python]="python3 python3-venv"
    [lint]="git g++ clang clang-format clang-tidy libomp-dev shellcheck dpkg-dev file man-db abigail-tools
            python3-dev"
)
# After Debian 12 and Ubuntu 22.04, libheif's decoders are packages of their own.
grep -qsE 'bookworm|jammy' /etc/os-release || packages[build]+=" libheif-plugin-libde265 libheif-plugin-dav1d"

note() { printf '%s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

fail() {
    note "error: $*"
    exit 1
}

# Prints the comment at the top of the calling script, and exits, if the argument asks for help.
offer_help() {
    if [[ ${1:-} == -h || ${1:-} == --help ]]; then
        sed -n '2,/^[^#]/s/^# \?//p' "$0"
        exit 0
    fi
}

is_installed() {
    local names
    IFS='|' read -ra names <<<"$1"
    [[ $(dpkg-query -W -f '${db:Status-Status};' "${names[@]}" 2>/dev/null) =~ (^|;)installed ]]
}

apt_install() {
    local package status=0 apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        have sudo && sudo true || return 1
        apt=(sudo "${apt[@]}")
    fi
    # One broken source fails the update, and need not fail the installation.
    "${apt[@]}" update >&2 || true
    apt+=(install --yes --no-install-recommends --no-remove -o Dpkg::Use-Pty=0)
    "${apt[@]}" "$@" >/dev/null && return
    # A package that this release lacks must not keep the others out.
    for package in "$@"; do "${apt[@]}" "$package" &>/dev/null || status=1; done
    return "$status"
}

# install_packages PURPOSE...: where that is impossible it says so and goes on, as most libraries are optional.
install_packages() {
    local purpose package missing=()
    if ! have apt-get; then
        note "This system has no apt-get, so nothing is installed; docs/install.md lists what Borax uses."
        return
    fi
    for purpose in "$@"; do
        for package in ${packages[$purpose]}; do
            is_installed "$package" || missing+=("${package%%|*}")
        done
    done
    ((${#missing[@]})) || return 0
    if [[ ${BORAX_INSTALL:-yes} == no ]]; then
        note "Going on without: ${missing[*]}"
        return
    fi
    note "Installing: ${missing[*]}"
    apt_install "${missing[@]}" ||
        note "Going on without some of them. To install them yourself, as root: apt-get install ${missing[*]}"
}

# python_environment NAME REQUIREMENTS: makes $cache/NAME-venv, or brings it up to date.
python_environment() {
    local folder=$cache/$1-venv
    cmp -s "$2" "$folder/requirements.txt" && "$folder/bin/python" -c '' && return
    install_packages python
    note "Installing the Python packages of ${2#"$root"/} into $folder"
    "$folder/bin/python" -m pip --version &>/dev/null || python3 -m venv --clear "$folder"
    "$folder/bin/python" -m pip install --quiet --requirement "$2" >&2
    cp "$2" "$folder/requirements.txt"
}

# Prints the driver's major version and the oldest GPU's compute capability, as "580 75", or nothing.
driver_and_oldest_gpu() {
    local gpus
    gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null) || return 0
    sed -nE 's/^([0-9]+)[0-9.]*, ([0-9]+)\.([0-9]).*/\1 \2\3/p' <<<"$gpus" | sort -k 2n | sed -n 1p
}

# Prints 13 or 12, whichever is the newest CUDA for this driver and its GPUs, or nothing.
cuda_version_for_driver() {
    local driver capability
    read -r driver capability < <(driver_and_oldest_gpu) || return 0
    if ((driver >= 580 && capability >= 75)); then
        echo 13
    elif ((driver >= 525)); then
        echo 12
    else
        note "NVIDIA's driver $driver is too old for CUDA 12, which needs 525. Building for the CPU."
    fi
}

wants_wheels() {
    local answer=${BORAX_FETCH_CUDA:-}
    if [[ -z $answer && -t 0 ]]; then
        read -rp "There is an NVIDIA GPU, but no CUDA libraries. Fetch NVIDIA's (about 3 GB) into $1? [Y/n] " answer
        answer=${answer:-yes}
    fi
    [[ $answer == [yY]* ]] && return
    note "Building for the CPU only. BORAX_FETCH_CUDA=yes fetches NVIDIA's libraries for the GPU."
    return 1
}

# fetch_wheels VERSION FOLDER. The folder appears only once it is whole.
fetch_wheels() {
    local capability cudnn_limit=10
    read -r _ capability < <(driver_and_oldest_gpu)
    # cuDNN 9.11 dropped the GPUs before Turing.
    ((capability >= 75)) || cudnn_limit=9.11
    local names=("nvidia-cudnn-cu$1>=9,<$cudnn_limit" "nvidia-nccl-cu$1")
    case $1 in
    12) names+=(nvidia-{cuda-runtime,cuda-nvrtc,cuda-nvcc,cuda-cccl,cublas,cusolver,cufft,nvjpeg}-cu12) ;;
    13) names+=(nvidia-{cuda-runtime,cuda-nvrtc,cuda-crt,cuda-cccl,cublas,nvjpeg}'>=13,<14' nvidia-{cusolver,cufft}'>=12,<13') ;;
    esac
    install_packages python
    note "Fetching: ${names[*]}"
    rm -rf "$2.partial"
    python3 -m venv "$2.partial/python" &&
        "$2.partial/python/bin/python" -m pip install --only-binary :all: --target "$2.partial" "${names[@]}" >&2 &&
        rm -rf "$2.partial/python" && mv "$2.partial" "$2"
}

is_configured_with_cuda() { grep -qs '^BORAX_FOUND_CUDA:INTERNAL=1' "$build/CMakeCache.txt"; }

configure() {
    local options=(-S "$root" -B "$build" -DCMAKE_BUILD_TYPE=Release "$@") output
    # A build folder that was copied from elsewhere would go on building the sources there.
    if ! grep -qsxF "CMAKE_CACHEFILE_DIR:INTERNAL=$(realpath -m "$build")" "$build/CMakeCache.txt"; then
        rm -rf "$build/CMakeCache.txt" "$build/CMakeFiles"
        if have ninja; then options+=(-G Ninja); fi
    fi
    output=$(cmake "${options[@]}" 2>&1) || fail "CMake failed:"$'\n'"$output"
    missing_parts=$(sed -n '/the tests/d; s/^-- \(Building without\)/\1/p' <<<"$output")
}

configure_cuda_from() { configure -U 'BORAX_CUDA_*' "-DBORAX_CUDA_ROOTS=$1"; }

# With a driver but no toolkit, uses wheels: those fetched before, those of python3, or new ones.
find_cuda_wheels() {
    local version folder
    if is_configured_with_cuda || grep -qsi '^BORAX_WITH_CUDA:BOOL=off' "$build/CMakeCache.txt"; then return; fi
    version=$(cuda_version_for_driver)
    [[ $version ]] || return 0
    for folder in "$wheels-$version" "$(python3 -c 'import nvidia; print(nvidia.__path__[0])' 2>/dev/null)"; do
        [[ -d $folder ]] || continue
        configure_cuda_from "$folder"
        if is_configured_with_cuda; then return; fi
    done
    [[ ! -d $wheels-$version ]] || fail "$wheels-$version is incomplete: remove it, and run this again"
    wants_wheels "$wheels-$version" || return 0
    fetch_wheels "$version" "$wheels-$version" || fail "could not fetch NVIDIA's libraries"
    configure_cuda_from "$wheels-$version"
}

# set_up PURPOSE...: installs what is missing, and configures an optimised build in build/.
set_up() {
    install_packages "$@"
    have cmake || fail "CMake 3.22 or later is needed, and is not installed"
    configure
    find_cuda_wheels
    [[ -z $missing_parts ]] || note "$missing_parts"
}

# Ninja's line for every file would bury the diagnostics.
quietly() { "$@" 2>&1 | { grep -vE '^\[[0-9]+/[0-9]+\] ' || true; }; }

build_targets() {
    cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@" >&2
}
