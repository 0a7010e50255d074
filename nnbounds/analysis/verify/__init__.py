"""Proving or refuting a property of the outputs over boxes of inputs."""
