"""Whether round-off explains what another runtime computed."""
