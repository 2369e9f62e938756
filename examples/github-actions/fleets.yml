# Comments the fleets' plan on each pull request, and checks for drift every night.
# Copy it to .github/workflows/, and see docs/guides/ci.md for what to set.
name: Fleets

on:
  # Never pull_request_target: a preview runs the pull request's own program.
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: fleets-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  STACK: prod

jobs:
  plan:
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: pulumi/actions@v6
      - name: Install
        run: python -m pip install --requirement requirements.txt
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.READ_ONLY_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - name: Preview
        id: preview
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          APPROVED: ${{ contains(github.event.pull_request.labels.*.name, 'fleet-change-approved') }}
        run: |
          gates=(--fail-on replace --fail-on delete --max-hourly-increase 50)
          if [ "$APPROVED" = true ]; then gates=(); fi
          code=0
          pulumi-fleet preview --stack "$STACK" --markdown "${gates[@]}" > "$RUNNER_TEMP/plan.md" || code=$?
          cat "$RUNNER_TEMP/plan.md" >> "$GITHUB_STEP_SUMMARY"
          # 0 is no change and 2 is changes. 1 is an error, and 3 a failed gate.
          if [ "$code" != 2 ]; then exit "$code"; fi
      - name: Comment
        if: ${{ !cancelled() && steps.preview.outcome != 'skipped' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: gh pr comment "$PULL_REQUEST" --body-file "$RUNNER_TEMP/plan.md" --edit-last --create-if-none

  # A fork gets no secrets, so it cannot read the stack, and its token cannot comment.
  files:
    if: >-
      github.event_name == 'pull_request' &&
      (github.event.pull_request.head.repo.full_name != github.repository || github.actor == 'dependabot[bot]')
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          # The merge commit and its parents. The first parent is the base branch.
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: python -m pip install --requirement requirements.txt
      - name: Compare the fleet files
        run: |
          failed=0
          report=$RUNNER_TEMP/report.txt
          : > "$report"
          while IFS= read -r -d '' change && IFS= read -r -d '' file; do
            code=0
            printf '%s\n' "$file"
            case $change in
              A) echo "a new file"; pulumi-fleet validate "./$file" || code=$? ;;
              D) echo "the file is deleted" ;;
              *) git show "HEAD^1:$file" > "$RUNNER_TEMP/old.yml"
                 pulumi-fleet diff "$RUNNER_TEMP/old.yml" "./$file" || code=$? ;;
            esac
            if [ "$code" != 0 ] && [ "$code" != 2 ]; then failed=1; fi
          done < <(git diff -z --name-status --no-renames HEAD^1 HEAD -- 'fleets/*.yml') >> "$report" 2>&1
          {
            printf '### Fleet files\n\nNot checked: the program, the stack, policy, capacity and cost.\n\n'
            # Indented, a file's name stays text.
            tr '\r' ' ' < "$report" | sed 's/^/    /'
          } >> "$GITHUB_STEP_SUMMARY"
          exit "$failed"

  drift:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: pulumi/actions@v6
      - name: Install
        run: python -m pip install --requirement requirements.txt
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.READ_ONLY_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - name: Check for drift
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
        run: pulumi-fleet preview --stack "$STACK" --markdown -- --refresh | tee --append "$GITHUB_STEP_SUMMARY"
