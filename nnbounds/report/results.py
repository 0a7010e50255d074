"""The summary of each kind of result that the Python interface gives."""

from functools import singledispatch

from nnbounds.analysis.compare.results import Comparison
from nnbounds.analysis.diagnose import Advice
from nnbounds.analysis.fix.result import FixResult
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.proof.result import CheckResult
from nnbounds.report.advice import advice_summary
from nnbounds.report.certificate import certificate_summary
from nnbounds.report.checked import check_summary
from nnbounds.report.compare import comparison_summary
from nnbounds.report.fixed import conversion_summary
from nnbounds.report.generated import generation_summary
from nnbounds.report.properties import property_summary
from nnbounds.report.region import region_summary
from nnbounds.report.summary import Summary


@singledispatch
def summarise(result: object) -> Summary:
    raise TypeError(f"{type(result).__name__} has no summary")


summarise.register(Advice, advice_summary)
summarise.register(Certificate, certificate_summary)
summarise.register(RegionCertificate, region_summary)
summarise.register(GenerationCertificate, generation_summary)
summarise.register(PropertyCertificate, property_summary)
summarise.register(CheckResult, check_summary)
summarise.register(Comparison, comparison_summary)
summarise.register(FixResult, lambda result: conversion_summary(result, summarise(result.certificate)))
