#!/usr/bin/env bash
# Runs Python with Mesa's OpenCL driver, Rusticl, as the default device. Its llvmpipe needs no GPU.
#
#     tools/mesa.sh 26 -m pytest -m 'kernels and not slow'
#     tools/mesa.sh 25 -m clconv check
#
# It needs Debian on x86-64, and no privileges. The first run unpacks that Mesa (100 MB to download) from the Debian
# suite that has it into $MESA_FOLDER, by default ~/.cache/clconv-mesa. Nothing is installed. A process that Python
# starts does not get Mesa, so use pytest's --shard and not -n.
set -euo pipefail
case ${1:-} in
    22) suite=bookworm ;;
    25) suite=trixie ;;
    26) suite=sid ;;
    *) echo "usage: $0 22|25|26 PYTHON_ARGUMENTS..." >&2 && exit 2 ;;
esac
version=$1 && shift
root=$(realpath -m "${MESA_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/clconv-mesa}/$version")
libraries=$root/usr/lib/x86_64-linux-gnu

# Downloads Mesa with all that it needs, down to the C library, through an apt that has a state of its own.
unpack() {
    local state=$root/apt mirror
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p) ||
        { echo "$0: apt knows no Debian mirror" >&2 && exit 1; }
    rm -rf "$state" && mkdir -p "$state"/{lists,archives}/partial "$state/none" "$root/vendors" && : >"$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
    local apt=(
        apt-get -qq -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/none"
        -o APT::Update::Error-Mode=any -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1
    )
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends mesa-opencl-icd
    if ! compgen -G "$state/archives/mesa-opencl-icd_$version.*" >/dev/null; then
        echo "$0: Debian's $suite no longer has Mesa $version" >&2 && exit 1
    fi
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$root"; done
    rm -rf "$state"
    # Mesa reads libclc and Clang's headers from fixed paths. Others of the same length lead through descriptor 9.
    LC_ALL=C sed -i --follow-symlinks 's|/usr/lib/clc/|/dev/fd/9/cl/|g; s|/usr/lib/llvm-|/dev/fd/9/llv-|g' \
        "$libraries/libRusticlOpenCL.so.1"
    (cd "$root/usr/lib" && ln -sfn clc cl && for llvm in llvm-*; do ln -sfn "$llvm" "llv-${llvm#llvm-}"; done)
    echo "$libraries/libRusticlOpenCL.so.1" >"$root/vendors/rusticl.icd"
}
[[ -e $root/vendors/rusticl.icd ]] || unpack

python=$(python3 -c 'import sys; print(sys.executable)')
export OCL_ICD_VENDORS=$root/vendors RUSTICL_ENABLE=llvmpipe CLCONV_DEVICE=rusticl
# That suite's loader runs Python, since its Mesa needs its C library.
loader=$(find "$root"/{usr/,}lib/x86_64-linux-gnu -name ld-linux-x86-64.so.2 -print -quit 2>/dev/null || true)
exec "$loader" --library-path "$libraries:${loader%/*}" "$python" "$@" 9<"$root/usr/lib"
