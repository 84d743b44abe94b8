#!/usr/bin/env bash
# usage: ./bazelw run //:install -- PREFIX
set -euo pipefail
if (($# != 1)) || [[ ! $1 || $1 == -* ]]; then echo "usage: ./bazelw run //:install -- PREFIX" >&2 && exit 2; fi
tree=$PWD/tools/install/prefix
cd "${BUILD_WORKING_DIRECTORY:-.}"

find "$tree" ! -type d -printf '%P\n' | while read -r file; do
  mode=644
  [[ $file == bin/* || $file == *.so* ]] && mode=755
  install -D -m $mode "$tree/$file" "$1/$file"
done
echo "installed weft under $1"
