# A workflow that runs your project's tests on simulated adapters. Copy it to .github/workflows/,
# and set the repository variables HCASIM_REPOSITORY (owner/name) and HCASIM_REF (a commit).
name: RDMA tests
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        device: [connectx6, "connectx6:eth", connectx3]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.HCASIM_REPOSITORY }}
          ref: ${{ vars.HCASIM_REF }}
          path: hcasim
      - name: Install hcasim
        run: hcasim/dev package && sudo apt-get install --yes ./hcasim/build-dev/packages/*.deb
      - name: Build
        run: cmake -S . -B build && cmake --build build --parallel
      - name: Test
        run: >
          hcasim run --private --strict --device ${{ matrix.device }} --
          ctest --test-dir build --output-on-failure
