# Holds each pull request against its base. Copy it to .github/workflows/, and set the variables.
name: samerun
on: pull_request
permissions:
  contents: read

env:
  SAMERUN: git+GIT_URL # where samerun's repository is
  MODEL: net.py:build
  INPUT_SHAPE: 3,32,32
  TIME_BUDGET: 50
  THREADS: 1 # on a shared runner, threads that wait for each other are the largest noise

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge that GitHub has made, and the base as its first parent
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install # and add your own project, with `pip install -e .`
        run: pip install "$SAMERUN"
      - name: Compare
        run: >
          samerun compare --base HEAD^1 --model "$MODEL" --input-shape "$INPUT_SHAPE"
          --time-budget "$TIME_BUDGET" --threads "$THREADS"
          --markdown "$RUNNER_TEMP/comment.md" --check
      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: |
          if [ -f "$RUNNER_TEMP/comment.md" ]; then
            cat "$RUNNER_TEMP/comment.md" >> "$GITHUB_STEP_SUMMARY"
          fi
