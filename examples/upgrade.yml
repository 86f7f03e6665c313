# Audits the PyTorch of a pull request against that of its base, on the same machine. It assumes that
# requirements.txt pins torch and includes gradsan. Use a runner with the device that you train on.
name: PyTorch upgrade
on:
  pull_request:
    paths: [requirements.txt]
permissions:
  contents: read
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # The merge commit, whose first parent is the base.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Audit the base
        run: |
          git show HEAD^1:requirements.txt > "$RUNNER_TEMP/base.txt"
          pip install -r "$RUNNER_TEMP/base.txt"
          gradsan audit --json old.json
      - name: Audit the upgrade
        run: |
          pip install -r requirements.txt
          gradsan audit --baseline old.json --json new.json --html audit.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: audit
          path: |
            old.json
            new.json
            audit.html
