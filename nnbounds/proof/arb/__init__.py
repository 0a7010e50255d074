"""The Arb checker: both meanings are evaluated again, and each claim is compared with the results."""
