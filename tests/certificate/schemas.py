"""The published schema of each kind of certificate."""

import json
from importlib import resources

from nnbounds import Certificate, GenerationCertificate, PropertyCertificate, RegionCertificate

FILES = {
    Certificate: "certificate.schema.json",
    GenerationCertificate: "generation.schema.json",
    PropertyCertificate: "property.schema.json",
    RegionCertificate: "region.schema.json",
}


def schema(kind):
    """The keys that several kinds have are described once, in the schema for a set of inputs."""
    folder = resources.files("nnbounds.certificate")
    common, own = (json.loads(folder.joinpath(name).read_bytes()) for name in (FILES[Certificate], FILES[kind]))
    shared = {key: common["properties"][key] for key in own["required"] if key not in own["properties"]}
    return own | {"properties": shared | own["properties"], "$defs": common["$defs"] | own["$defs"]}
