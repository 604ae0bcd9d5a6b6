#!/bin/sh
# A CI step: builds the target, and fuzzes from a fixed seed so that every run is the same.
# Arguments go to the compiler. A finding fails the step, and leaves its input in crash-*.
set -eu

# shellcheck disable=SC2046  # pkg-config prints several words.
clang -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all "$@" \
  encoder.c fuzz_encoder.c $(pkg-config --cflags --libs hcasim) -o fuzz_encoder
./fuzz_encoder -seed=1 -runs=200000
