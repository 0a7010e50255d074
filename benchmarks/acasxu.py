"""`verify` and `check` on a folder of instances, such as ACAS Xu's from VNN-COMP.

    python benchmarks/acasxu.py FOLDER RESULTS [--budget 116] [--profile portable] [--jobs N] [--only REGEX]

FOLDER has the models, the properties and answers.csv, with the columns model, property and answer (holds or violated).
RESULTS is a folder for the certificates and the log. A second run goes on from there: it takes again only the instances
that are undecided and have not had this budget. Witnesses are also fed to onnxruntime. Times leave out Python's start.
"""

import argparse
import csv
import json
import re
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

import nnbounds

ANSWERS = {"proved": "holds", "refuted": "violated"}
CHECK_LIMIT = 300


def timed(work, *arguments, **options):
    wall, cpu = time.monotonic(), time.process_time()
    result = work(*arguments, **options)
    return result, {"wall": time.monotonic() - wall, "cpu": time.process_time() - cpu}


def violated_in_onnxruntime(certificate):
    witness, options = certificate.witness, onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(certificate.model.path, options)
    y = np.concatenate([x.ravel() for x in session.run(None, dict(witness.feeds))]).astype(np.float64)
    return any(
        all(np.dot(np.float64(one.factors), y[list(one.elements)]) >= one.bound for one in conjunction)
        for conjunction in certificate.property.boxes[witness.box].unsafe
    )


def measured(instance, options):
    model, path = options.folder / instance["model"], options.results / f"{name_of(instance)}.cert.json"
    settings = {"profile": options.profile, "budget": options.budget, "jobs": options.jobs}
    certificate, spent = timed(nnbounds.verify, model, options.folder / instance["property"], **settings)
    leaves = sum(len(proof.tree.leaves) for proof in certificate.proofs)
    found = instance | settings | {"status": certificate.status, "reason": certificate.reason, "leaves": leaves}
    found |= {"verify": spent, "in_onnxruntime": certificate.witness and violated_in_onnxruntime(certificate)}
    if certificate.status in ANSWERS:
        certificate.save(path)
        checked, spent = timed(nnbounds.check, path, jobs=options.jobs)
        found |= {"accepted": bool(checked), "check": spent, "bytes": path.stat().st_size}
    return found


def name_of(instance):
    return f"{Path(instance['model']).stem}.{Path(instance['property']).stem}"


def summary(rows):
    decided = [row for row in rows if row["status"] in ANSWERS]
    wrong = [name_of(row) for row in decided if ANSWERS[row["status"]] != row["answer"]]
    witnesses = [row["in_onnxruntime"] for row in decided if row["status"] == "refuted"]
    accepted = [row for row in decided if row["accepted"] and row["check"]["wall"] <= CHECK_LIMIT]
    yield f"{len(decided)} of {len(rows)} decided; against the answers: {', '.join(wrong) or 'none'}"
    yield f"{sum(witnesses)} of {len(witnesses)} witnesses violate the property in onnxruntime too"
    yield f"{len(accepted)} certificates accepted within {CHECK_LIMIT} s"
    for step, some in (("verify", rows), ("check", decided)):
        for clock in ("wall", "cpu") if some else ():
            times = [row[step][clock] for row in some]
            middle = statistics.median(times)
            yield f"{step}, {clock}: median {middle:.2f} s, longest {max(times):.1f} s, in all {sum(times):.0f} s"
    yield from (f"{name_of(row)}: {row['reason']}" for row in rows if row not in decided)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--budget", type=float, default=116)
    parser.add_argument("--profile", default="portable")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--only", default="", help="a pattern for MODEL.PROPERTY")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    with open(options.folder / "answers.csv", newline="") as stream:
        instances = [row for row in csv.DictReader(stream) if re.search(options.only, name_of(row))]
    with open(options.results / "log.jsonl", "a+") as log:
        log.seek(0)
        done = {name_of(row): row for row in map(json.loads, log) if row["profile"] == options.profile}
        for instance in instances:
            row = done.get(name_of(instance))
            if row is None or (row["status"] not in ANSWERS and row["budget"] < options.budget):
                done[name_of(instance)] = row = measured(instance, options)
                print(json.dumps(row), file=log, flush=True)
                print(f"{name_of(row)}: {row['status']} in {row['verify']['wall']:.1f} s", flush=True)
    print("\n".join(summary([done[name_of(instance)] for instance in instances])))


if __name__ == "__main__":
    main()
