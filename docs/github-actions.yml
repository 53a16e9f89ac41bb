name: operator tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        backend: [torch, jax]
        shard: [1, 2, 3]
    env:
      BACKEND: ${{ matrix.backend }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # requirements.txt has whatever the cases import, and optest as a path or as `optest @ git+URL`.
      # It is not on PyPI, where its bare name may be somebody else's.
      # The runner has no GPU, and PyTorch's CUDA build is several gigabytes.
      - run: python -m pip install uv
      - run: uv pip install --system --torch-backend cpu -r requirements.txt "$BACKEND"
      # A cancelled step's signal goes to its shell alone. With exec, optest gets it, and writes what it has.
      - run: exec optest run cases --backend "$BACKEND" --shard "$SHARD/3" --out results
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: results-${{ matrix.backend }}-${{ matrix.shard }}
          path: results
          overwrite: true

  combine:
    needs: check
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install uv
      - run: uv pip install --system --torch-backend cpu -r requirements.txt
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: shards
      - name: Combine the shards and apply the gates
        run: >
          optest combine shards/* --out report --junit-xml report/junit.xml
          --fail-under 90 --ignore-gaps --require float64,grad
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
