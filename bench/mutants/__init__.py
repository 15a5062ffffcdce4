"""The parts of bench/mutation.py. None of them imports Shakeout, whose verdicts they check."""
