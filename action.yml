name: Shakeout
description: Replays an agent's saved findings, explores it for new ones, and writes the summary.

inputs:
  scenario:
    description: The scenario file. Leave it empty to only replay.
    default: shakeout.yaml
  findings:
    description: The folder of saved findings. If there is none, nothing is replayed.
    default: shakeout-out/chaos
  arguments:
    description: More flags for `shakeout explore`, such as `--strict --time 10m`.
    default: ""
  out:
    description: Where the reports and new findings are saved.
    default: shakeout-out
  working-directory:
    description: The folder from which the other paths start.
    default: .
  shakeout:
    description: The command of a Shakeout that is installed. By default this one is installed.
    default: ""

runs:
  using: composite
  steps:
    - name: Install Shakeout
      if: inputs.shakeout == ''
      shell: bash
      # It stays off the PATH, so that `python` is still the agent's own.
      run: |
        python3 -m venv "$RUNNER_TEMP/shakeout"
        "$RUNNER_TEMP/shakeout/bin/pip" install --quiet "${GITHUB_ACTION_PATH}[postgres]"

    - name: Replay and explore
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_SHAKEOUT: ${{ inputs.shakeout }}
        INPUT_SCENARIO: ${{ inputs.scenario }}
        INPUT_FINDINGS: ${{ inputs.findings }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_OUT: ${{ inputs.out }}
      run: |
        shakeout=("$RUNNER_TEMP/shakeout/bin/shakeout")
        if [ -n "$INPUT_SHAKEOUT" ]; then read -ra shakeout <<< "$INPUT_SHAKEOUT"; fi
        read -ra arguments <<< "${INPUT_ARGUMENTS//$'\n'/ }"
        replayed=0 explored=0
        if [ ! -e "$INPUT_FINDINGS" ] && [ -z "$INPUT_SCENARIO" ]; then
          echo "::error::There are no saved findings to replay, and no scenario to explore."
          exit 2
        fi
        if [ -e "$INPUT_FINDINGS" ]; then
          "${shakeout[@]}" run "$INPUT_FINDINGS" --env ci --annotations --out "$INPUT_OUT/replay" ||
            replayed=$?
          if [ "$replayed" = 0 ]; then verdict="all pass"; else verdict="do not all pass"; fi
          printf '**The saved findings %s.**\n\n' "$verdict" >> "$GITHUB_STEP_SUMMARY"
        fi
        if [ -n "$INPUT_SCENARIO" ]; then
          rm -f "$INPUT_OUT/summary.md"
          "${shakeout[@]}" explore "$INPUT_SCENARIO" --annotations --out "$INPUT_OUT" \
            ${arguments[@]+"${arguments[@]}"} || explored=$?
          if [ -f "$INPUT_OUT/summary.md" ]; then
            cat "$INPUT_OUT/summary.md" >> "$GITHUB_STEP_SUMMARY"
          fi
        fi
        exit $((replayed ? replayed : explored))
