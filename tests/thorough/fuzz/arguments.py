"""Pieces of the fuzzer's commands."""

ONE_CORE = ["--jobs", "1"]
AT_ONCE = [*ONE_CORE, "--budget", "0"]


def shown(rng):
    return rng.choice([[], ["--json"]])
