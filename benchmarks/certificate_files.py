"""The CPU time of writing and reading a large certificate. Its results are those of the example, repeated."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import nnbounds

EXAMPLES = Path(__file__).parent.parent / "examples"


def repeated(count: int) -> nnbounds.Certificate:
    certificate = nnbounds.certify(EXAMPLES / "max_of_two.onnx", EXAMPLES / "max_of_two_inputs.npz")
    results = certificate.inputs
    inputs = tuple(replace(results[index % len(results)], index=index) for index in range(count))
    return replace(certificate, inputs=inputs, input_set=replace(certificate.input_set, count=count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=409_600)
    certificate = repeated(parser.parse_args().inputs)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cert.json")
        start = time.process_time()
        certificate.save(path)
        written = time.process_time()
        loaded = nnbounds.Certificate.load(path)
        read = time.process_time()
        size = path.stat().st_size
    if loaded != certificate:
        raise SystemExit("the certificate that was read differs from the one written")
    print(f"| {len(loaded.inputs):,} | {size / 1e6:.0f} MB | {written - start:.2f} s | {read - written:.2f} s |")


if __name__ == "__main__":
    main()
