# Instruments a whole build tree for tests/fuzz. `./dev` keeps such a tree beside the usual one.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR HCASIM_BUILD_TESTS)
  message(FATAL_ERROR "HCASIM_BUILD_FUZZERS needs Clang, and HCASIM_BUILD_TESTS=OFF")
endif()

set(instruments -fsanitize=address,undefined,fuzzer-no-link -fprofile-instr-generate)
add_compile_options(${instruments} -fno-sanitize-recover=all -fcoverage-mapping
                    -O1 -gline-tables-only -UNDEBUG -D_GLIBCXX_ASSERTIONS)
add_link_options(${instruments})
