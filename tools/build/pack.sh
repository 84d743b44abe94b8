#!/usr/bin/env bash
# usage: pack.sh ARCHIVE RUNNER [FILE PATH_IN_ARCHIVE]...
set -euo pipefail
archive=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
top=$work/weft-pack
mkdir -p "$top/lib"
install "$2" "$top"
shift 2

while (($#)); do
  if ! readelf -h "$1" &>/dev/null; then
    install -D "$1" "$top/$2" && shift 2 && continue
  fi
  install -D --strip "$1" "$top/$2"
  # The C library's parts and the GPU vendor's must be those of the machine that runs the programs.
  ldd "$1" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|anl|resolv|amdhip64|hsa.*)\.so/ { print $3 }' |
    xargs -r cp -L -u -t "$top/lib"
  shift 2
done
# The programs have most of their code in common, which only a long dictionary finds. Those of a size share the most.
find "$work" -type f -printf '%s %P\n' | sort -n | cut -d ' ' -f 2- | tar -C "$work" -c -T - |
  xz --lzma2=preset=1,dict=64MiB,mode=normal,nice=64,pb=0 >"$archive"
