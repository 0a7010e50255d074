"""Error bounds for every runtime in a profile, by linearisation. docs/profiles.md states the proof."""
