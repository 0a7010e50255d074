"""Certificates as Coq theorems. theory/ holds the library, and docs/coq.md describes it."""
