#!/bin/bash
# Builds the C and OpenMP libraries, and installs them with their headers, Fortran source and package files.
# Usage: install.sh PREFIX [CARGO_PROFILE]
set -euo pipefail
if [ $# -lt 1 ] || [ $# -gt 2 ] || [ -z "$1" ] || [[ $1 == -* ]]; then
    echo "usage: $0 PREFIX [CARGO_PROFILE]" >&2
    exit 2
fi
mkdir -p "$1"
prefix=$(cd "$1" && pwd) profile=${2:-release}
cd "$(dirname "$0")"

# Cargo names the files, wherever its settings put them.
libraries=$(cargo build --locked --profile "$profile" --package forebay-c --package forebay-omp \
    --message-format json-render-diagnostics | grep -F '"cdylib"' | grep -oE '[^"]*/libforebay(_omp)?\.(so|dylib)')
version=$(cargo pkgid --package forebay-c | sed 's/.*[#@]//')
source=crates/forebay-c

mkdir -p "$prefix"/{include/forebay,lib/pkgconfig,lib/cmake/Forebay,share/forebay/fortran}
while read -r library; do install -m 755 "$library" "$prefix/lib"; done <<<"$libraries"
install -m 644 $source/include/*.h* crates/forebay-hal/kernels/forebay_kernel.h "$prefix/include"
install -m 644 $source/include/forebay/* "$prefix/include/forebay"
install -m 644 $source/fortran/* "$prefix/share/forebay/fortran"
for file in "$source"/install/*; do
    case $file in *.pc) folder=pkgconfig ;; *) folder=cmake/Forebay ;; esac
    sed "s/@VERSION@/$version/" "$file" >"$prefix/lib/$folder/${file##*/}"
done
echo "Installed Forebay $version under $prefix"
