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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # requirements.txt names optest, and whatever the cases import.
      - run: python -m pip install -r requirements.txt "$BACKEND"
      - run: optest run cases --backend "$BACKEND" --shard "$SHARD/3" --out results
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results-${{ matrix.backend }}-${{ matrix.shard }}
          path: results/results.jsonl
          overwrite: true

  combine:
    needs: check
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: shards
      - name: Combine the shards and apply the gates
        run: >
          optest combine shards/* --out report --junit-xml report/junit.xml
          --fail-under 90 --ignore-gaps --require float64,grad
      - name: Show the coverage tables
        if: ${{ !cancelled() && hashFiles('report/coverage.md') != '' }}
        run: cat report/coverage.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
