"""Certificates with some claims changed."""

from dataclasses import replace


def with_first(certificate, **changes):
    return replace(certificate, inputs=(replace(certificate.inputs[0], **changes), *certificate.inputs[1:]))


def without_bounds(region):
    """What is left is what a checker repeats."""
    return replace(region, max_error=None, output_errors=dict.fromkeys(region.output_errors))
