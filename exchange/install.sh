#!/bin/bash
# Builds libforebay_exchange against the MPI of `mpicc`, and installs it with its header and Fortran source.
set -euo pipefail
prefix=$(realpath --canonicalize-missing -- "${1:?usage: install.sh PREFIX [CARGO_PROFILE]}")
cd "$(dirname "$0")"

library=$(cargo build --locked --profile "${2:-release}" --message-format json-render-diagnostics |
    grep -oE '[^"]*/libforebay_exchange_c\.so')
install -D -m 755 "$library" "$prefix/lib/libforebay_exchange.so"
install -D -m 644 -t "$prefix/include" c/include/*
install -D -m 644 -t "$prefix/share/forebay/fortran" c/fortran/*
sed "s/@VERSION@/$(cargo pkgid --package forebay-exchange | sed 's/.*[#@]//')/" c/forebay-exchange.pc |
    install -D -m 644 /dev/stdin "$prefix/lib/pkgconfig/forebay-exchange.pc"
echo "Installed Forebay's exchange under $prefix"
