# Checks a short training run against the baseline known.json. It assumes that requirements.txt has
# PyTorch, and that gradsan's wheel is in vendor/. Use a runner with the device that you train on.
name: Gradients
on: pull_request
permissions:
  contents: read
jobs:
  gradsan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt vendor/gradsan-*.whl
      - run: gradsan run --strict --baseline known.json --html gradsan.html short_train.py
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gradsan
          path: gradsan.html
